"""Early stopping: which epoch of a learning curve to keep, and when to end it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

Curve = list[dict[str, float]]

CRITERIA: dict[str, Callable[[dict[str, float]], tuple[float, ...]]] = {
    "accuracy": lambda epoch: (-epoch["validation_accuracy"], epoch["validation_loss"]),
    "loss": lambda epoch: (epoch["validation_loss"],),
}
"""For each value of `select_by`, a key by which the best epoch sorts first."""


@dataclass(frozen=True)
class StoppingRule:
    select_by: str
    patience: int
    min_steps: int
    steps_per_epoch: int

    def best_epoch(self, curve: Curve) -> int:
        """Return the first of the best epochs, counted from 1, or 0 while none has a finite loss."""
        sound = [epoch for epoch in curve if math.isfinite(epoch.get("validation_loss", math.nan))]
        return int(min(sound, key=CRITERIA[self.select_by])["epoch"]) if sound else 0

    def last_epoch(self, curve: Curve) -> int:
        """Return the epoch at which training ends, unless a better epoch comes first."""
        return max(self.best_epoch(curve) + self.patience, math.ceil(self.min_steps / self.steps_per_epoch))
