"""AutoPrompt: the paper's Auto."""

from dataclasses import dataclass
from typing import ClassVar, Self, cast

from numpy.typing import ArrayLike

from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.methods.autoprompt_search import search_triggers
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.label_words import search_label_words
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number
from clozekit.models.backbone import Backbone
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.runtime.tokens import Role
from clozekit.templates.verbalizer import Verbalizer


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class AutoPromptClassifier(PromptClassifier):
    """Searches for label words, then for trigger tokens, and then fine-tunes with that prompt.

    Parameters
    ----------
    template : str, optional
        It must hold {triggers}. By default "{text} {triggers} {mask}.", or for pairs "{text} {mask}
        {triggers} {text_pair}".
    verbalizer : dict, optional
        Each class's label word, or a list of them, in the place of the search for those.
    n_triggers : int, default=10
        The number of trigger tokens.
    n_label_words : int, default=1
        The number of words to find for each class.
    n_candidates : int, default=10
        Tokens that are tried in a round.
    search_rounds : int, default=20
        Rounds of the search for triggers. Each tries one position.
    search_rows : int, default=32
        Training rows that a round scores, so that its cost does not grow with their number.
    label_search_on_validation : bool, default=False
        Whether the search for label words sees the validation rows too.

    Attributes
    ----------
    triggers_ : list of str
        The trigger tokens.
    prompt_ : dict
        The "template", the "verbalizer" and the "triggers".

    References
    ----------
    Shin et al. 2020, "AutoPrompt: Eliciting Knowledge from Language Models with Automatically Generated
    Prompts", arXiv:2010.15980.

    Examples
    --------
    >>> clf = AutoPromptClassifier("distilbert/distilroberta-base", n_triggers=3, search_rounds=3)
    >>> len(clf.fit(["A joy.", "A bore."], ["positive", "negative"]).triggers_)
    3
    """

    n_triggers: int = number(10, at_least=1)
    n_label_words: int = number(1, at_least=1)
    n_candidates: int = number(10, at_least=1)
    search_rounds: int = number(20, at_least=0)
    search_rows: int = number(32, at_least=1)
    label_search_on_validation: bool = False

    takes_triggers: ClassVar[bool] = True
    """So `check_input` wants a template with {triggers}, and by default takes one."""
    searches_label_words: ClassVar[bool] = True

    def fit(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Search for a prompt with the model frozen, and then fine-tune the model with it."""
        task = self.check_input(X, y, validation, sample_weight)
        with self.fitting(task):
            backbone = task.load(self.model)
            pattern = task.pattern(backbone, self.initial_triggers(backbone))
            examples, held_out = task.split(pattern)

            # 1. Label words, while the triggers are still masks.
            if task.given_words:
                verbalizer = Verbalizer.from_words(task.given_words, pattern)
            else:
                searched = examples + held_out if held_out and self.label_search_on_validation else examples
                tokens = search_label_words(backbone, searched, self.n_label_words)
                verbalizer = Verbalizer.from_tokens(task.classes.tolist(), tokens, pattern)

            # 2. Triggers.
            triggers = search_triggers(
                ClozePrompt(backbone, pattern, verbalizer),
                examples,
                held_out,
                rounds=self.search_rounds,
                candidates=self.n_candidates,
                rows_per_round=self.search_rows,
            )
            pattern = pattern.with_ids(Role.TRIGGER, triggers)
            examples = examples.with_ids(Role.TRIGGER, triggers)
            held_out = held_out and held_out.with_ids(Role.TRIGGER, triggers)

            # 3. Fine-tuning, as with a written prompt.
            self.network_ = prompt = self.make_prompt(backbone, pattern, verbalizer)
            self.curve_ = self.train_prompt(prompt, examples, held_out)
        return self

    def initial_triggers(self, backbone: Backbone) -> list[int]:
        """Return masks, from which the search for triggers starts."""
        return [backbone.tokenizer.mask_token_id] * self.n_triggers

    @property
    def triggers_(self) -> list[str]:
        pattern = cast(ClozePrompt, self.network_).pattern
        return [pattern.pieces.decode(token) for token in pattern.ids(Role.TRIGGER)]
