"""What has changed since a model was fitted: the rows that it cannot place, and the classes' shares."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import fisher_exact

from clozekit.evaluation.topics.clustering import NeighbourGraph
from clozekit.runtime.answers import confidences
from clozekit.runtime.encoder import Arrays
from clozekit.runtime.review import Vectors, directions

_DOUBT_WEIGHT = 2.0
"""How much more the model's doubt counts than it already does in a row's novelty."""
_OWN_WEIGHT = 1 / 3
"""Of a row's own score beside its neighbours'. One odd row among familiar ones is no topic."""
_LEAST_SCORE, _LEAST_COMPANY = 0.6, 1 / 3
"""A row is unplaced if it has this score, and so do this share of its neighbours."""
LEAST_NEW = 0.35
"""The `topic_novelty` from which a group is announced."""
FEWEST_NEW = 5
"""Different texts, in a group that is announced."""
_SIGNIFICANCE = 0.05


def unplaced_scores(
    graph: NeighbourGraph, novelty: NDArray[np.float64], probabilities: NDArray[np.float64], multi_label: bool
) -> NDArray[np.float64]:
    """Return for each node how novel it and its neighbours are, and how unsure the model is of them."""
    # Tuning draws the known classes' rows nearer than the fit could measure, which lowers every novelty.
    novelty = novelty - min(0, np.median(novelty))
    doubt = 1 - confidences(probabilities, multi_label)
    # A weak model doubts every row, so only the doubt beyond its usual one counts.
    scores = (novelty + _DOUBT_WEIGHT * doubt - (1 + _DOUBT_WEIGHT) * np.median(doubt))[: len(graph.nodes)]
    return _OWN_WEIGHT * scores + (1 - _OWN_WEIGHT) * graph.neighbour_means(scores)


def are_unplaced(graph: NeighbourGraph, scores: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which nodes to group."""
    are_high = scores > _LEAST_SCORE
    return are_high & (graph.neighbour_means(are_high.astype(float)) > _LEAST_COMPANY)


def topic_novelty(
    graph: NeighbourGraph, scores: NDArray[np.float64], members: NDArray[np.bool_], references: Vectors
) -> float:
    """Return a group's mean score, lowered as far as it looks like the fringe of a known class.

    Such a fringe has its neighbours outside it, and lies in the direction of one of the model's references.
    """
    [direction] = directions([graph.nodes[members].mean(0, keepdims=True)])
    distance = 1 - max((directions([references - graph.centre]) @ direction).tolist(), default=0)
    return float(scores[members].mean()) * (graph.closure(members) * distance) ** 2


def class_shares(review: Arrays, predicted: pd.DataFrame) -> pd.DataFrame:
    """Return each class's share at the fit and now. `predicted` has a boolean column for each class."""
    shares = pd.DataFrame({"at_fit": np.nan, "now": predicted.mean(), "changed": False})
    if "class_counts" not in review:
        return shares
    before, rows = review["class_counts"], int(review["counted_rows"])
    chances = [
        fisher_exact([[then, rows - then], [now, len(predicted) - now]]).pvalue
        for then, now in zip(before, predicted.sum(), strict=True)
    ]
    return shares.assign(at_fit=before / rows, changed=np.array(chances) < _SIGNIFICANCE / len(shares))
