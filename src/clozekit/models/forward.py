"""How a model's forward pass is run: on packed rows by `models/fast/`, or on padded rows by Transformers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.errors import InputError
from clozekit.models.batch import Batch
from clozekit.models.hardware import Hardware

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class WordSubset:
    """A copy of some words' vectors, which trains in the table's place.

    The table is a third of RoBERTa-base, and a fit reads few of its rows. The others get no gradient, so
    all that AdamW would do to them is decay, which `write_back` applies in one go.
    """

    def __init__(self, table: nn.Parameter, ids: Tensor) -> None:
        self.table, self.ids = table, ids.unique()
        self.vectors = nn.Parameter(table.detach()[self.ids])
        self._rows = self.ids.new_zeros(len(table))
        self._rows[self.ids] = torch.arange(len(self.ids), device=table.device)
        self._was_read = torch.zeros_like(self._rows, dtype=torch.bool)

    def __call__(self, ids: Tensor) -> Tensor:
        self._was_read.index_fill_(0, ids.flatten(), True)
        return F.embedding(self._rows[ids], self.vectors)

    def check(self) -> None:
        """Refuse if any other word was asked for. Checking at every call would wait for a GPU."""
        if others := self._was_read.index_fill(0, self.ids, False).nonzero()[:, 0].tolist():
            raise undeclared(f"the vector of token {others[0]}")

    @torch.no_grad()
    def write_back(self, decay: float) -> None:
        self.table.mul_(decay)
        self.table[self.ids] = self.vectors


def undeclared(what: str) -> InputError:
    return InputError(
        f"Training read {what}, which the prompt's words_used does not declare. Override words_used, and "
        "return None from it to train every word."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ForwardPass:
    """A forward pass is immutable. A method that speeds it up returns a new one over the same weights.

    The defaults here return the same one, for a path that has no such speed-up.
    """

    model: "PreTrainedModel"
    has_plain_decoder: bool
    """Whether the model ends in one linear layer, so that a word's logit is `features @ vector + bias`."""
    word_subset: WordSubset | None = None
    """What stands in for the word table, during training."""

    def states(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        """The last layer at the batch's wanted tokens. `vectors`, if given, replace the word embeddings."""
        raise NotImplementedError

    def lower_and_last_states(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Every token's states after the `lower_layers`, and after the last. For the fast path alone."""
        raise NotImplementedError

    @property
    def lower_layers(self) -> int:
        """How many layers lie below the upper third."""
        return 2 * self.model.config.num_hidden_layers // 3

    def features(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        """The `states` after the masked LM head's transform."""
        raise NotImplementedError

    def sequence_logits(self, batch: Batch) -> Tensor:
        """For a sequence classifier: the logits of its own head."""
        raise NotImplementedError

    @property
    def is_tied(self) -> bool:
        """Whether a word has one vector, for input and output alike."""
        table = self.model.get_input_embeddings().weight
        return self.has_plain_decoder and self.model.get_output_embeddings().weight is table

    def word_vectors(self, ids: Tensor) -> Tensor:
        return (self.word_subset or self.model.get_input_embeddings())(ids)

    def unfrozen_parameters(self) -> list[nn.Parameter]:
        return list(self.model.parameters())

    def upper_third(self, cache: bool) -> "ForwardPass":
        """A forward pass whose lower layers do not train. With `cache`, a row goes through them once."""
        return self

    def for_training(self, hardware: Hardware, words: Tensor | None) -> "ForwardPass":
        """A forward pass for one training run, which reads no other vectors than those of `words`."""
        return self

    def for_prediction(self, hardware: Hardware) -> "ForwardPass":
        """A forward pass for weights that will not change again."""
        return self
