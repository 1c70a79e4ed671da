"""The static student's network, with what an estimator asks of one. The runtime's `Static` predicts."""

from collections.abc import Sequence

import torch

from clozekit.data.examples import Row
from clozekit.models.backbone import Backbone
from clozekit.runtime.manifest import State
from clozekit.runtime.static import Static
from clozekit.text import JsonObject


class TokenVectors(Static):
    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return {}

    @property
    def backbones(self) -> list[Backbone]:
        return []

    def describe(self) -> JsonObject:
        return {}

    def state(self) -> State:
        """The vectors were rounded to 16 bits in the fit, so storing them that way loses nothing."""
        return {
            "tokenizer": self.tokenizer,
            "vectors": torch.tensor(self.vectors).half(),
            "weight": torch.from_numpy(self.weight),
            "bias": torch.from_numpy(self.bias),
        }
