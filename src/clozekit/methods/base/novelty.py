"""Fitting what `runtime/review.py` goes by.

A text can be read back from its vector, so none is kept. Each reference is the mean of a group of similar
texts, which statisticians call microaggregation.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clozekit.data.examples import Row
from clozekit.data.repeats import near_repeat_groups
from clozekit.labels import Label
from clozekit.runtime.answers import confidences
from clozekit.runtime.encoder import Arrays
from clozekit.runtime.review import Vectors, directions, nearest_distances

Positions = NDArray[np.intp]

GIBBERISH = ("...", "-", "!!", "???", "n/a", "x", "0000", "2021-03-04", "kjhgf", "xkcd qpwo eiru", "aaaaaa")
"""What sheets hold in the place of a text. Models read such strings much alike, so a few stand for all."""
_FEWEST_IN_A_GROUP = 4
_FEWEST_IN_A_GROUP_OF_TOKEN_SUMS = 8
_SAME_VECTOR = 1e-3
"""Rows count as one where their distance is within this share of the mean distance between rows."""
_FOLDS = 10
_POWER_ITERATIONS = 10
_MOST_TYPICAL_ROWS = 2000
_NOVEL_SHARE = 0.05
"""The share of typical rows that are taken for novel by their distance."""
_TYPICAL_SHARE = 0.75
"""Of the rows with no label that are predicted as a class. Those of no class tend to be among the rest."""
_OTHER = re.compile(r"others?|oos|out[ _-]of[ _-]scope", re.IGNORECASE)


@dataclass(frozen=True)
class References:
    """Typical rows of the classes, with no repeats, from which a model's references are made."""

    rows: Vectors
    """Their directions."""
    classes: NDArray[np.int64]
    sums_tokens: bool = False
    """Whether a vector is a sum of token vectors. Sparse coding finds every token in a mean of a few such
    sums, so their groups are larger, and only the signs of a mean are kept."""

    @classmethod
    def of(
        cls,
        views: Sequence[Vectors],
        classes: NDArray[np.int64],
        texts: Sequence[Row] | None,
        sums_tokens: bool = False,
    ) -> Self:
        """The rows without their repeats and near repeats, whose mean would be one text's vector."""
        rows = directions(views)
        # Different texts have one vector where they differ only in what the model does not read.
        distances = 1 - rows.astype(np.float64) @ rows.T
        is_repeat = np.tril(distances <= max(_SAME_VECTOR * distances.mean(), 1e-6), -1).any(1)
        if texts is not None:
            is_repeat |= pd.Series(near_repeat_groups(texts)).duplicated().to_numpy()
        return cls(rows[~is_repeat], classes[~is_repeat], sums_tokens)

    @cached_property
    def means(self) -> Vectors:
        """The direction of each group's mean. There is none if the rows are too few for one group."""
        return self._group_means(np.arange(len(self.rows)), self._fewest)

    def held_out_distances(self) -> Vectors:
        """From each row to the nearest mean, where the groups were made without that row's fold."""
        by_class, distances = np.argsort(self.classes, kind="stable"), []
        for fold in range(min(_FOLDS, len(by_class))):
            held_out = by_class[fold::_FOLDS]
            # A class that just fills a group must still have one when a row of it is held out.
            means = self._group_means(np.setdiff1d(by_class, held_out), self._fewest - 1)
            distances.append(nearest_distances(self.rows[held_out], means)[:, 0])
        return np.concatenate(distances)

    def stored_form(self, vectors: Vectors) -> Vectors:
        """The vectors' directions, as coarse as the references are, so that distances to them compare."""
        return directions([np.sign(vectors) if self.sums_tokens else vectors])

    @property
    def _fewest(self) -> int:
        return _FEWEST_IN_A_GROUP_OF_TOKEN_SUMS if self.sums_tokens else _FEWEST_IN_A_GROUP

    @cached_property
    def _similarities(self) -> Vectors:
        return self.rows @ self.rows.T

    def _group_means(self, positions: Positions, fewest: int) -> Vectors:
        if len(positions) < fewest:
            return self.rows[:0]
        pools = [positions[pool] for pool in _class_pools(self.classes[positions], fewest)]
        groups = [group for pool in pools for group in _bisected(pool, self._similarities, fewest)]
        sums = np.array([self.rows[group].sum(0) for group in groups])
        return self.stored_form(sums)


def _class_pools(classes: NDArray[np.int64], fewest: int) -> list[Positions]:
    """The positions of each class's rows. The smallest classes share one pool, so that each has `fewest`."""
    members = sorted((np.flatnonzero(classes == label) for label in np.unique(classes)), key=len)
    sizes = np.array([len(each) for each in members])
    pooled = max((sizes < fewest).sum(), 1 + (sizes.cumsum() < fewest).sum())
    return [np.concatenate(members[:pooled]), *members[pooled:]]


def _bisected(positions: Positions, similarities: Vectors, fewest: int) -> list[Positions]:
    """Groups of at least `fewest` rows, from cutting across the first principal component again and again."""
    if len(positions) < 2 * fewest:
        return [positions]
    gram = similarities[np.ix_(positions, positions)].astype(np.float64)
    component = gram[0] - gram[0].mean()
    for _ in range(_POWER_ITERATIONS):
        component = gram @ component
        component -= component.mean()
    smallest = max(fewest, len(positions) // 4)  # Uneven cuts would make the recursion deep.
    cut = np.clip((component < 0).sum(), smallest, len(positions) - smallest)
    halves = np.split(positions[component.argsort()], [cut])
    return [group for half in halves for group in _bisected(half, similarities, fewest)]


def novelty_state(
    views: Sequence[int],
    references: References,
    gibberish: Sequence[Vectors],
    typical_distances: Vectors,
    is_other: NDArray[np.bool_],
) -> Arrays:
    """The novelty part of `review_`. `views` are the positions, among the network's, of those it goes by."""
    state = reference_state(references, directions(gibberish), typical_distances)
    return state | {"views": np.array(views), "is_other": is_other}


def reference_state(references: References, gibberish: Vectors, distances: Vectors) -> Arrays:
    """Return the references, and what a typical row's `distances` from them are like."""
    if not len(references.means):
        distances = np.zeros(1)
    elif not len(distances):  # The rows that they were to come from were too few for a group.
        distances = references.held_out_distances()
    return {
        "references": references.means.astype(np.float16),
        "gibberish": references.stored_form(gibberish).astype(np.float16),
        "mean_distance": np.array(distances.mean()),
        "distance_deviation": np.array(max(distances.std(), 1e-3)),
        "distance_limit": np.array(np.quantile(distances, 1 - _NOVEL_SHARE, method="weibull")),
    }


def typical_distances(references: References, unseen: Sequence[Vectors] | None = None) -> Vectors:
    """To the nearest reference: from `unseen` rows, or else from the typical rows, each held out in turn."""
    if not len(references.means):
        return np.empty(0)
    if unseen is None:
        return references.held_out_distances()
    return nearest_distances(directions(unseen), references.means)[:, 0]


def other_classes(classes: Sequence[Label], multi_label: bool) -> NDArray[np.bool_]:
    """Which of the classes is for the rows that belong to none."""
    return np.array([not multi_label and bool(_OTHER.fullmatch(str(label))) for label in classes])


def surer_rows(probabilities: NDArray[np.floating], multi_label: bool) -> NDArray[np.bool_]:
    """Of rows with no label: those that may stand for the class that they are predicted as."""
    confidence = pd.Series(confidences(probabilities, multi_label))
    return confidence.groupby(probabilities.argmax(1)).rank(pct=True).to_numpy() > 1 - _TYPICAL_SHARE


def reference_rows(classes: NDArray[Any], is_other: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The positions of the rows to keep, given each one's class index. The classes take turns."""
    turns = pd.Series(classes).groupby(classes).cumcount().to_numpy()
    order = np.argsort(turns, kind="stable")
    in_scope = order[~is_other[classes[order]]]
    return (in_scope if len(in_scope) else order)[:_MOST_TYPICAL_ROWS]
