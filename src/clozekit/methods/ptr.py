"""PTR: a template with several masks, whose answers are joined by rules."""

from dataclasses import dataclass, replace
from typing import ClassVar

from numpy.typing import ArrayLike

from clozekit.data.class_names import class_texts
from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.ptr_prompt import RulePrompt
from clozekit.models.backbone import Backbone
from clozekit.models.task import Task
from clozekit.templates.pattern import Pattern
from clozekit.templates.template import Template
from clozekit.templates.verbalizer import Verbalizer, checked_words


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class PTRClassifier(PromptClassifier):
    """A class is one word at each of the template's masks, and scores the sum of their logits.

    Classes that share a word learn it together. With one mask there is nothing to share, and it trains as the
    manual prompt does, on twice the loss.

    Parameters
    ----------
    template : str, optional
        It may have several masks, such as "{text}. I want to {mask} a {mask}.". By default "{text}. This is
        {mask}.", or for pairs "{text}? {mask}, {text_pair}".
    verbalizer : dict, optional
        With several masks, each class's list of one word for each. By default the words of its name, as in
        "play_song". With one mask it is as in the other methods.

    References
    ----------
    Han et al. 2021, "PTR: Prompt Tuning with Rules for Text Classification", arXiv:2105.11259.

    Examples
    --------
    >>> template = "{text}. I want to {mask} a {mask}."
    >>> clf = PTRClassifier("distilbert/distilroberta-base", template=template, max_epochs=1)
    >>> texts = ["Put on some jazz", "Five stars for this tune", "Five stars for this novel"]
    >>> clf.fit(texts, ["play_song", "rate_song", "rate_book"]).verbalizer_["rate_book"]
    ['rate', 'book']
    """

    allows_several_masks: ClassVar[bool] = True

    def check_input(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Task:
        """Check the input. With several masks and no verbalizer, a class's name must have a word for each."""
        task = super().check_input(X, y, validation, sample_weight)
        masks, classes = len(Template(str(task.template)).mask_joints), task.classes.tolist()
        if masks == 1 or task.given_words:
            return task
        names = class_texts(classes, [None] * len(classes)) or list(map(str, classes))
        words = {label: name.split() for label, name in zip(classes, names, strict=True)}
        return replace(task, given_words=checked_words(words, classes, masks))

    def make_prompt(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> RulePrompt:
        return RulePrompt(backbone, pattern, verbalizer)

    @property
    def note(self) -> str | None:
        has_several = len(Template(self.template).mask_joints) > 1 if self.template else False
        return None if has_several else "Its template has one mask, so it has no rules to use."
