"""The part of a method that is trained, and that scores the classes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from clozekit.data.examples import Row
from clozekit.engine.backbone import Backbone, recording
from clozekit.engine.batch import Batch
from clozekit.engine.network import Network
from clozekit.prompts.pattern import Pattern
from clozekit.prompts.verbalizer import Verbalizer
from clozekit.runtime.tokens import Encoded, Role


class Prompt(Network):
    """A torch module that scores classes: a subclass gives `forward`, from a `Batch` to their logits.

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

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer | None = None) -> None:
        super().__init__(backbone)
        self.pattern, self.verbalizer = pattern, verbalizer

    def describe(self) -> dict[str, Any]:
        """The prompt as plain data, for the estimator's `prompt_` and a study's report."""
        description: dict[str, Any] = {}
        if self.pattern.template is not None:
            description["template"] = self.pattern.shown()
        if self.verbalizer:
            description["verbalizer"] = {str(label): words for label, words in self.verbalizer.words.items()}
        if triggers := self.pattern.ids(Role.TRIGGER):
            description["triggers"] = [self.pattern.pieces.decode(token) for token in triggers]
        return description

    def logits(self, rows: Sequence[Row], advance: Callable[[int], None]) -> Tensor:
        return self.infer(self.pattern.encode(rows), advance)

    def read(self, rows: Sequence[Row], advance: Callable[[int], None]) -> tuple[Tensor, list[Tensor]]:
        """The logits, and the vector that `forward` read from the backbone for each row, if it read one."""
        if type(self).logits is not Prompt.logits:  # It may take any number of passes, in any order.
            return self.logits(rows, advance), []
        classes = 0

        def side_by_side(batch: Batch) -> Tensor:
            nonlocal classes
            with recording() as outputs:
                logits = self(batch)
            classes = logits.shape[1]
            vectors = [each for each in outputs if len(each) == len(logits)]
            return torch.cat([logits, *vectors[-1:]], dim=1)

        outputs = self.eval().backbone.infer(side_by_side, self.pattern.encode(rows), advance)
        return outputs[:, :classes], [outputs[:, classes:]] if outputs.shape[1] > classes else []

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return self.pattern.truncated(rows)

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone]

    def state(self) -> dict[str, Any]:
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
