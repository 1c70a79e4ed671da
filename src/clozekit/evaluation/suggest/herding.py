"""Choosing the rows to label, by uncertainty herding (Bae, Oliveira and Sutherland 2025).

A labelled row j covers a row i by their similarity k(i, j) = exp((cos(i, j) - 1) / τ). With u_i the model's
uncertainty about row i, the rows are chosen one by one, each to add the most to

    Σ_i u_i max_j k(i, j).

Before there is a model every u_i is 1, so the choice falls on the middles of the largest clusters. Later it
moves to the uncertain regions. A cluster with no labelled row is covered least, and that is where a class
that has not been seen would be.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.blend import margins

Vectors = NDArray[np.floating]

_BANDWIDTH = 0.3
"""τ. On training pools, anything from 0.25 to 0.5 did about as well."""
_SHORTLIST = 2000
"""Only the most uncertain rows are compared, since that takes a similarity for each pair of them."""
_LEAST_UNCERTAINTY = 1e-4
"""So that rows are still spread out where a model is certain of them all."""


def uncertainties(probabilities: NDArray[np.float64], multi_label: bool) -> NDArray[np.float64]:
    """One minus the margin between the two likeliest answers. With several labels, the margins multiply."""
    if multi_label:
        return 1 - np.abs(2 * probabilities - 1).prod(axis=1)
    return 1 - margins(probabilities)


def herd(views: Sequence[Vectors], uncertainty: NDArray[np.float64], count: int) -> list[int]:
    """The positions of up to `count` rows, best first.

    In each view, the rows to choose from come first, one for each `uncertainty`. Any others are labelled.
    """
    rows, labelled = np.split(_directions(views), [len(uncertainty)])
    shortlist = np.argsort(-uncertainty, kind="stable")[: max(_SHORTLIST, count)]
    rows, weights = rows[shortlist], uncertainty[shortlist].clip(_LEAST_UNCERTAINTY).astype(np.float32)
    similarity = _similarity(rows, rows)
    covered = _similarity(rows, labelled).max(axis=1, initial=0)
    gains = (similarity - covered).clip(0) @ weights

    chosen: list[int] = []
    while len(chosen) < min(count, len(rows)):
        # Gains only fall as rows are chosen, so just the leader's needs to be brought up to date.
        row = gains.argmax()
        gains[row] = (similarity[row] - covered).clip(0) @ weights
        if gains[row] == gains.max():
            chosen.append(int(shortlist[row]))
            covered, gains[row] = np.maximum(covered, similarity[row]), -np.inf
    return chosen


def _directions(views: Sequence[Vectors]) -> Vectors:
    """The views side by side, so that the product of two rows is their mean cosine about the centre."""
    centred = (view - view.mean(axis=0) for view in views)
    parts = [view / np.linalg.norm(view, axis=1, keepdims=True).clip(1e-12) for view in centred]
    return np.concatenate(parts, axis=1, dtype=np.float32) / len(parts) ** 0.5


def _similarity(rows: Vectors, others: Vectors) -> Vectors:
    return np.exp((rows @ others.T - 1) / _BANDWIDTH)
