"""PTR: a template with several masks, whose answers are joined by rules (Han et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.data.label_inputs import class_texts
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.cloze import ClassWords
from clozekit.models.networks.prompt import Prompt, words_in
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.template import Template
from clozekit.templates.verbalizer import LabelTokens, Verbalizer, checked_words


class MaskAnswers:
    """The distinct answers that the classes have at one mask."""

    def __init__(self, tokens: LabelTokens, device: torch.device) -> None:
        """`tokens` has each class's words at this mask."""
        distinct = [words for number, words in enumerate(tokens) if tokens.index(words) == number]
        self.words = ClassWords(distinct, device)
        self.of_class = torch.tensor([distinct.index(words) for words in tokens], device=device)


class RulePrompt(Prompt):
    """A class scores the sum of its answers' logits. Classes that share an answer learn it together."""

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        masks, tokens = len(pattern.ids(Role.ANSWER)), verbalizer.tokens
        # At a lone mask all of a class's words make up its answer, as in any other prompt.
        by_mask = [tokens] if masks == 1 else [[[words[mask]] for words in tokens] for mask in range(masks)]
        self.masks = [MaskAnswers(each, self.device) for each in by_mask]

    def class_logits(self, features: Tensor) -> Tensor:
        return self._summed(self._answer_logits(features))

    def loss(self, examples: Labelled) -> Tensor:
        """The classes' cross-entropy, plus the mean of the masks' own."""
        logits = self._answer_logits(self.answer_vectors(Batch.of(examples.rows, self.device)))
        at_masks = [
            F.cross_entropy(each, mask.of_class[examples.targets], reduction="none")
            for mask, each in zip(self.masks, logits, strict=True)
        ]
        class_losses = examples.losses(self._summed(logits))
        return (class_losses + examples.weights * torch.stack(at_masks).mean(0)).sum()

    def words_used(self, rows: Sequence[Encoded]) -> Tensor:
        return torch.cat([words_in(rows, self.device), *(mask.words.ids for mask in self.masks)])

    def _answer_logits(self, features: Tensor) -> list[Tensor]:
        by_mask = features.unflatten(0, (-1, len(self.masks))).unbind(1)
        return [
            F.linear(each, *mask.words.output_embeddings(self.backbone))
            for mask, each in zip(self.masks, by_mask, strict=True)
        ]

    def _summed(self, answer_logits: list[Tensor]) -> Tensor:
        pairs = zip(self.masks, answer_logits, strict=True)
        return torch.stack([logits[:, mask.of_class] for mask, logits in pairs]).sum(0)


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

    def _checked_task(self, task: Task) -> Task:
        """With several masks and no verbalizer, a class's name must have a word for each."""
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
