"""Fitting what `runtime/novelty.py` goes by."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clozekit.runtime.answers import confidences
from clozekit.runtime.novelty import NEIGHBOURS, Vectors, directions, nearest_distances, remoteness

GIBBERISH = ("...", "-", "!!", "???", "n/a", "x", "0000", "2021-03-04", "kjhgf", "xkcd qpwo eiru", "aaaaaa")
"""What sheets hold in the place of a text. Models read such strings much alike, so a few stand for all."""
_MOST_REFERENCES = 2000
_NOVEL_SHARE = 0.05
"""The share of typical rows that are taken for novel by their distance."""
_TYPICAL_SHARE = 0.75
"""Of the rows with no label that are predicted as a class. Those of no class tend to be among the rest."""
_OTHER = re.compile(r"others?|oos|out[ _-]of[ _-]scope", re.IGNORECASE)


@dataclass(frozen=True)
class References:
    """Typical rows of the classes."""

    views: Sequence[Vectors]
    classes: NDArray[np.int64]

    def sums(self) -> tuple[Vectors, NDArray[np.int64]]:
        """The sum of each class's directions, and for each row the position of its own class's."""
        rows, (present, own) = directions(self.views), np.unique(self.classes, return_inverse=True)
        sums = np.zeros((len(present), rows.shape[1]), np.float32)
        np.add.at(sums, own, rows)
        return sums, own


def novelty_state(
    views: Sequence[int],
    references: References,
    gibberish: Sequence[Vectors],
    typical_distances: Vectors,
    is_other: NDArray[np.bool_],
) -> dict[str, NDArray[Any]]:
    """`views` are the positions, among the network's, of those that the vectors are from."""
    return {
        "views": np.array(views),
        "references": directions(references.views).astype(np.float16),
        "centres": directions([references.sums()[0]]).astype(np.float16),
        "gibberish": directions(gibberish).astype(np.float16),
        "mean_distance": np.array(typical_distances.mean()),
        "distance_deviation": np.array(max(typical_distances.std(), 1e-3)),
        "distance_limit": np.array(np.quantile(typical_distances, 1 - _NOVEL_SHARE, method="weibull")),
        "is_other": is_other,
    }


def typical_distances(references: References, unseen: Sequence[Vectors] | None = None) -> Vectors:
    """From `unseen` rows to the references, or else from each reference to the others."""
    known, (sums, own) = directions(references.views), references.sums()
    if unseen is not None:
        rows = directions(unseen)
        return remoteness(nearest_distances(rows, known), nearest_distances(rows, directions([sums]), 1))
    if len(known) == 1:
        return np.ones(1)
    to_centres = 1 - known @ directions([sums]).T
    to_centres[np.arange(len(known)), own] = 1 - (known * directions([sums[own] - known])).sum(1)
    return remoteness(nearest_distances(known, known, 1 + NEIGHBOURS)[:, 1:], to_centres)


def other_classes(classes: Sequence[Any], multi_label: bool) -> NDArray[np.bool_]:
    """Which of the classes is for the rows that belong to none."""
    return np.array([not multi_label and bool(_OTHER.fullmatch(str(label))) for label in classes])


def surer_rows(probabilities: NDArray[Any], multi_label: bool) -> NDArray[np.bool_]:
    """Of rows with no label: those that may stand for the class that they are predicted as."""
    confidence = pd.Series(confidences(probabilities, multi_label))
    return confidence.groupby(probabilities.argmax(1)).rank(pct=True).to_numpy() > 1 - _TYPICAL_SHARE


def reference_rows(classes: NDArray[Any], is_other: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The positions of the rows to keep, given each one's class index. The classes take turns."""
    turns = pd.Series(classes).groupby(classes).cumcount().to_numpy()
    order = np.argsort(turns, kind="stable")
    in_scope = order[~is_other[classes[order]]]
    return (in_scope if len(in_scope) else order)[:_MOST_REFERENCES]
