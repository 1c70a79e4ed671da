"""A second opinion on each row's likeliest classes, from a model that is too slow to judge them all.

With p the first opinion's probabilities, a class is on a row's shortlist by the weight

    w = log₂(p / cut), kept between 0 and 1,

where the cut is `least_probability`, or if higher the probability of the first class beyond `most_classes`.
With e the second model's log-odds, the class's evidence is  w (e - Σ w e / Σ w),  and its new logit is

    scale · logit + share · evidence.

A row with one class on its shortlist has no evidence, and so costs nothing. The weights fade out, so rounding
cannot make an answer jump.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

LogOdds = Callable[[NDArray[np.intp], NDArray[np.intp]], Any]
"""From the positions of some rows, and a class for each, to the log-odds that the row has the class."""


@dataclass(frozen=True)
class Shortlist:
    least_probability: float
    most_classes: int
    scale: float
    share: float

    def state(self) -> dict[str, float]:
        """Return it as a saved model and an export store it."""
        return {
            "least_probability": self.least_probability,
            "most_classes": self.most_classes,
            "scale": self.scale,
            "share": self.share,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, float]) -> Self:
        return cls(state["least_probability"], int(state["most_classes"]), state["scale"], state["share"])

    def evidence(self, logits: NDArray[np.floating], judge: LogOdds) -> NDArray[np.floating]:
        weights, log_odds = self._weights(logits), np.zeros_like(logits)
        weights[np.count_nonzero(weights, axis=1) < 2] = 0
        if weights.any():
            log_odds[weights > 0] = judge(*weights.nonzero())
        mean = (weights * log_odds).sum(1, keepdims=True) / weights.sum(1, keepdims=True).clip(1e-9)
        return weights * (log_odds - mean)

    def _weights(self, logits: NDArray[np.floating]) -> NDArray[np.floating]:
        odds = np.exp(logits - logits.max(1, keepdims=True))
        probabilities, cut = odds / odds.sum(1, keepdims=True), np.array(self.least_probability, odds.dtype)
        if logits.shape[1] > self.most_classes:
            place = -1 - self.most_classes
            cut = np.partition(probabilities, place, axis=1)[:, [place]].clip(cut)
        return np.log2((probabilities / cut).clip(1, 2))
