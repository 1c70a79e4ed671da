"""Which rows a person should look at: those that are unsure, and those that are novel.

A row is novel if it is further from the references, which are means of groups of typical rows, than
nearly all typical rows are. It is also novel if it is nearer to one of a few meaningless texts than to any
reference. That catches gibberish where the references are so varied that no distance from them is unusual.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.errors import InputError
from clozekit.runtime.answers import confidences
from clozekit.runtime.cutoff import Cutoff, Evidence, choose_cutoff
from clozekit.runtime.novelty import Vectors, novelty_distances

_GIBBERISH_WEIGHT = 2.0
"""In the novelty score: how much it counts that a row is nearer to a meaningless text than to a reference."""


class Review:
    """`state` is an estimator's `review_`: a flat dict of numeric arrays, from `methods/base/accuracy.py`.

    The methods take the `vectors` of a batch, which are one array for each of the network's views.
    """

    def __init__(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._state = state

    def cutoff(self, target_accuracy: float, strict: bool = False) -> Cutoff:
        return choose_cutoff(Evidence.from_state(self._state), target_accuracy, strict)

    def novelty(self, vectors: Sequence[Vectors], probabilities: NDArray[Any]) -> NDArray[np.float64]:
        """The distance in standard deviations of a typical row's, plus the doubt of the likeliest class."""
        if "references" not in self._state:
            raise InputError("This method gives no vector for a row, so it cannot judge novelty.")
        distance, nearer_to_gibberish = novelty_distances(self._state, vectors)
        excess = distance + _GIBBERISH_WEIGHT * nearer_to_gibberish - self._state["mean_distance"]
        likeliest = probabilities[:, ~self._state["is_other"]].max(1, initial=0)
        return excess / self._state["distance_deviation"] + 1 - likeliest

    def needs_review(
        self, vectors: Sequence[Vectors], probabilities: NDArray[Any], cutoff: Cutoff
    ) -> NDArray[np.bool_]:
        is_unsure = confidences(probabilities, bool(self._state["multi_label"])) < cutoff.confidence
        if "references" not in self._state:
            return is_unsure
        distance, nearer_to_gibberish = novelty_distances(self._state, vectors)
        is_novel = (distance > self._state["distance_limit"]) | (nearer_to_gibberish > 0)
        # Novelty is no reason to doubt the answer "other".
        return is_unsure | (is_novel & ~self._state["is_other"][probabilities.argmax(1)])
