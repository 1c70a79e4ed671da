"""The static student's network, with what an estimator asks of one. The runtime's `Static` predicts."""

from collections.abc import Sequence
from typing import Any

import torch

from clozekit.data.examples import Row
from clozekit.models.backbone import Backbone
from clozekit.runtime.static import Static


class TokenVectors(Static):
    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return {}

    @property
    def backbones(self) -> list[Backbone]:
        return []

    def describe(self) -> dict[str, Any]:
        return {}

    def state(self) -> dict[str, Any]:
        """The vectors were rounded to 16 bits in the fit, so storing them that way loses nothing."""
        return {
            "tokenizer": self.tokenizer,
            "vectors": torch.tensor(self.vectors).half(),
            "weight": torch.from_numpy(self.weight),
            "bias": torch.from_numpy(self.bias),
        }
