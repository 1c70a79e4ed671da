"""Cosine distances between rows, averaged over the views that they are read in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def keeps_single_texts(state: Mapping[str, NDArray[Any]]) -> bool:
    """Whether the references are single texts, as older models have them, beside their classes' centres."""
    return "centres" in state


def novelty_distances(
    state: Mapping[str, NDArray[Any]], vectors: Sequence[Vectors]
) -> tuple[Vectors, Vectors]:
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
