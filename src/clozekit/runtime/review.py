"""Which rows a person should look at: those that are unsure, and those that are novel.

A row is novel if it is further from the references, which are means of groups of typical rows, than
nearly all typical rows are. It is also novel if it is nearer to one of a few meaningless texts than to any
reference. That catches gibberish where the references are so varied that no distance from them is unusual.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clozekit.errors import InputError
from clozekit.runtime.answers import confidences
from clozekit.runtime.cutoff import Cutoff, Evidence, choose_cutoff
from clozekit.runtime.encoder import Arrays

Vectors = NDArray[np.floating]
NEIGHBOURS = 3
"""How many references count, in a model whose references are single texts."""
_GIBBERISH_MARGIN = 0.5
"""In standard deviations. A mean is nearer to any row than a text is, so the meaningless texts get this."""


def directions(views: Sequence[Vectors]) -> Vectors:
    """The views side by side, scaled so that the product of two rows is their mean cosine similarity."""
    parts = [view / np.linalg.norm(view, axis=1, keepdims=True).clip(1e-12) for view in views]
    return (np.concatenate(parts, axis=1) / np.sqrt(len(parts))).astype(np.float32)


def nearest_distances(rows: Vectors, references: Vectors, count: int = 1) -> Vectors:
    """From each row to its `count` nearest references, or to all if they are fewer. The nearest is first."""
    distances, count = 1 - rows @ references.astype(np.float32).T, min(count, len(references))
    return np.sort(np.partition(distances, count - 1, axis=1)[:, :count], axis=1)


def keeps_single_texts(state: Arrays) -> bool:
    """Whether the references are single texts, as older models have them, beside their classes' centres."""
    return "centres" in state


def novelty_distances(state: Arrays, vectors: Sequence[Vectors]) -> tuple[Vectors, Vectors]:
    """Each row's distance from the references, and how much nearer than those a meaningless text is.

    Both are 0 in a model that had too few texts to make a reference of.
    """
    rows = directions([vectors[view] for view in state["views"]])
    if not len(state["references"]):
        return np.zeros(len(rows)), np.zeros(len(rows))
    nearest = nearest_distances(rows, state["references"], NEIGHBOURS)
    nearer = nearest[:, 0] - nearest_distances(rows, state["gibberish"])[:, 0]
    if keeps_single_texts(state):
        return (nearest.mean(1) + nearest_distances(rows, state["centres"])[:, 0]) / 2, nearer.clip(min=0)
    return nearest[:, 0], (nearer + _GIBBERISH_MARGIN * state["distance_deviation"]).clip(min=0)


_GIBBERISH_WEIGHT = 2.0
"""In the novelty score: how much it counts that a row is nearer to a meaningless text than to a reference."""


class Review:
    """`state` is an estimator's `review_`: a flat dict of numeric arrays, from `methods/base/accuracy.py`.

    The methods take the `vectors` of a batch, which are one array for each of the network's views.
    """

    def __init__(self, state: Arrays) -> None:
        self._state = state

    def cutoff(self, target_accuracy: float, strict: bool = False) -> Cutoff:
        return choose_cutoff(Evidence.from_state(self._state), target_accuracy, strict)

    def novelty(self, vectors: Sequence[Vectors], probabilities: NDArray[np.floating]) -> NDArray[np.float64]:
        """The distance in standard deviations of a typical row's, plus the doubt of the likeliest class."""
        if "references" not in self._state:
            raise InputError("This method gives no vector for a row, so it cannot judge novelty.")
        distance, nearer_to_gibberish = novelty_distances(self._state, vectors)
        excess = distance + _GIBBERISH_WEIGHT * nearer_to_gibberish - self._state["mean_distance"]
        likeliest = probabilities[:, ~self._state["is_other"]].max(1, initial=0)
        return excess / self._state["distance_deviation"] + 1 - likeliest

    def reasons(
        self, vectors: Sequence[Vectors], probabilities: NDArray[np.floating], cutoff: Cutoff
    ) -> list[str | None]:
        """Return why each row needs review: "novel", or else "unsure". None for a row that passes."""
        reasons = np.full(len(probabilities), None)
        reasons[confidences(probabilities, bool(self._state["multi_label"])) < cutoff.confidence] = "unsure"
        if "references" in self._state:
            distance, nearer_to_gibberish = novelty_distances(self._state, vectors)
            is_novel = (distance > self._state["distance_limit"]) | (nearer_to_gibberish > 0)
            # Novelty is no reason to doubt the answer "other".
            reasons[is_novel & ~self._state["is_other"][probabilities.argmax(1)]] = "novel"
        return reasons.tolist()
