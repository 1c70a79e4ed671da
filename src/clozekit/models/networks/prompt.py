"""The part of a method that is trained, and that scores the classes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from clozekit.data.examples import Row
from clozekit.models.backbone import Backbone, TorchEncoder, TorchReader, as_floats, switch_off_dropout
from clozekit.models.batch import Batch
from clozekit.models.networks.trainable import TrainableNetwork
from clozekit.runtime.networks import OneModel
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern
from clozekit.text import JsonObject

if TYPE_CHECKING:
    from clozekit.templates.verbalizer import Verbalizer


class Prompt(TrainableNetwork):
    """A torch module that scores classes: its `forward` goes from a `Batch` to their logits.

    A subclass gives `class_logits` and perhaps `answer_vectors`, or else the whole `forward`.

    It keeps its three arguments as attributes of the same names. Its own parameters and buffers are saved
    with the model, and need no code for that.

    Parameters
    ----------
    backbone : Backbone
        The pretrained model.
    pattern : Pattern
        What turns a row of text into tokens, from `Task.pattern`.
    verbalizer : Verbalizer, optional
        The label words, from `choose_verbalizer`.
    """

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: "Verbalizer | None" = None) -> None:
        super().__init__(backbone)
        self.pattern, self.verbalizer = pattern, verbalizer

    def describe(self) -> JsonObject:
        """The prompt as plain data, for the estimator's `prompt_` and a study's report."""
        description: dict[str, object] = {}
        if self.pattern.template is not None:
            description["template"] = self.pattern.shown()
        if self.verbalizer:
            description["verbalizer"] = {str(label): words for label, words in self.verbalizer.words.items()}
        if triggers := self.pattern.ids(Role.TRIGGER):
            description["triggers"] = [self.pattern.pieces.decode(token) for token in triggers]
        return description

    def forward(self, batch: Batch) -> Tensor:
        return self.logits_and_vectors(batch)[0]

    def logits_and_vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the classes' logits and the `answer_vectors`, from one pass."""
        vectors = self.answer_vectors(batch)
        return self.class_logits(vectors), vectors

    def answer_vectors(self, batch: Batch) -> Tensor:
        """Return the vector at each answer slot. The classes are scored from it, and novelty is judged by it.

        By default it is `Backbone.features` for a prompt with label words, and else `Backbone.states`.

        Parameters
        ----------
        batch : Batch
            The rows.
        """
        return self.backbone.features(batch) if self.verbalizer else self.backbone.states(batch)

    def class_logits(self, features: Tensor) -> Tensor:
        """Return the classes' logits.

        Parameters
        ----------
        features : Tensor
            From `answer_vectors`.
        """
        raise NotImplementedError(f"{type(self).__name__} must give class_logits or forward.")

    @property
    def has_own_forward(self) -> bool:
        return type(self).forward is not Prompt.forward

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        """Return a batch's "logits" and "vectors". A prompt with its own `forward` takes a pass for each."""
        if self.has_own_forward:
            return {"vectors": self.answer_vectors(batch), "logits": self(batch)}
        logits, vectors = self.logits_and_vectors(batch)
        return {"logits": logits, "vectors": vectors}

    def logits(self, rows: Sequence[Row], advance: Advance = no_progress) -> Tensor:
        parts = map(self.pattern.encode, self.backbone.in_parts(rows))
        return torch.cat([self.infer(part, advance) for part in parts])

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        """Return the logits, and the `answer_vectors` if a row has just one."""
        has_own_logits = type(self).logits is not Prompt.logits  # It may take any number of passes.
        if not with_vectors or has_own_logits or len(self.pattern.ids(Role.ANSWER)) > 1:
            return Outputs(as_floats(self.logits(rows, advance)), [])
        switch_off_dropout(self)
        encoder = TorchEncoder(self.backbone, self.outputs, advance)
        return OneModel(TorchReader(self.pattern.row_tokenizer, encoder)).read(rows)

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return self.pattern.truncated(rows)

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone]

    def state(self) -> dict[str, object]:
        """What is saved: the constructor's arguments, and the weights that are not the backbone's."""
        parts = {"backbone": self.backbone, "pattern": self.pattern, "verbalizer": self.verbalizer}
        return parts | {"weights": self._own_weights()}

    def load_weights(self, weights: Mapping[str, Tensor]) -> Self:
        own = self.to(self.device)._own_weights()
        if _shapes(own) != _shapes(weights):
            raise ValueError(f"{type(self).__name__} has the weights {_shapes(own)}, not {_shapes(weights)}")
        for name, tensor in own.items():
            tensor.copy_(weights[name])
        return self.eval()

    def _own_weights(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.state_dict().items() if not name.startswith("backbone.")}


def words_in(rows: Sequence[Encoded], device: torch.device) -> Tensor:
    return torch.from_numpy(np.concatenate([row.ids for row in rows])).to(device)


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in weights.items()}
