"""Prompt tuning: trained vectors before the input of a frozen model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.networks.prompt import Prompt, words_in
from clozekit.models.objective import Labelled
from clozekit.models.training import Curve
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer


class SoftPrompt(ClozePrompt):
    """A free vector in the place of each of the pattern's triggers. The model is frozen."""

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        self.vectors = nn.Parameter(backbone.word_vectors(pattern.ids(Role.TRIGGER)).detach())

    def input_vectors(self, batch: Batch) -> Tensor:
        return batch.placed(self.backbone.word_vectors(batch.ids), Role.TRIGGER, self.vectors)

    def trained_parameters(self) -> list[nn.Parameter]:
        return [self.vectors]

    @torch.no_grad()
    def start_from_words(self, rows: Sequence[Encoded]) -> None:
        """The label words come first, and then the commonest tokens of the rows."""
        is_text = torch.cat([torch.from_numpy(row.roles == Role.TEXT) for row in rows]).to(self.device)
        tokens, counts = words_in(rows, self.device)[is_text].unique(return_counts=True)
        ids = torch.cat([self.class_words.ids, tokens[counts.argsort(descending=True, stable=True)]])
        self.vectors.copy_(self.backbone.word_vectors(ids[torch.arange(len(self.vectors)) % len(ids)]))

    def describe(self) -> dict[str, object]:
        """The triggers' tokens only hold the vectors' places, so they are left out."""
        return {part: value for part, value in super().describe().items() if part != "triggers"}


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class VectorPromptClassifier(PromptClassifier):
    """The base of a method that adds `prompt_length` trained vectors to a written prompt.

    Parameters
    ----------
    template : str, optional
        Such as "{text} It was {mask}.". The vectors go at its {triggers}, or else before it. By default
        "{text}. This is {mask}.", or for pairs "{text}? {mask}, {text_pair}".
    """

    prompt_length: int

    allows_triggers: ClassVar[bool] = True

    def initial_triggers(self, backbone: Backbone) -> list[int]:
        """Return masks that hold the vectors' places, so that a long text is cut to leave them room."""
        return [backbone.tokenizer.mask_token_id or 0] * self.prompt_length

    def make_prompt(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> SoftPrompt:
        return SoftPrompt(backbone, pattern, verbalizer)


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class SoftPromptClassifier(VectorPromptClassifier):
    """Adds some vectors to a written prompt, and trains those alone. The model and its head stay frozen.

    The vectors start as those of the label words and of common words.

    Parameters
    ----------
    prompt_length : int, default=20
        The number of vectors. With 0 nothing trains, and the written prompt answers as it is.
    learning_rate : float, default=3e-3
        AdamW's, for the vectors. It warms up over the first epoch, and then holds.

    References
    ----------
    Lester, Al-Rfou and Constant 2021, "The Power of Scale for Parameter-Efficient Prompt Tuning",
    arXiv:2104.08691.

    Examples
    --------
    >>> clf = SoftPromptClassifier("distilbert/distilroberta-base", prompt_length=5, max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["good", "bad"]).predict_proba(["A treat."]).shape
    (1, 2)
    """

    prompt_length: int = number(20, at_least=0)
    learning_rate: float = 3e-3

    accepts_decoders: ClassVar[bool] = True
    freezes_model: ClassVar[bool] = True

    def train_prompt(self, prompt: Prompt, examples: Labelled, held_out: Labelled | None) -> Curve:
        """Start the vectors from the label words and common words, and train them."""
        cast(SoftPrompt, prompt).start_from_words(examples.rows)
        return super().train_prompt(prompt, examples, held_out) if self.prompt_length else []
