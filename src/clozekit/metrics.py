"""Scores over a whole test set, and their intervals."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import eq

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clozekit.labels import Label

Z_95 = 1.959963984540054
"""95% of a normal distribution lies within this many standard deviations of its mean."""
_Z_99 = 2.576
VARIANCE_INFLATION = 1.5
"""In cross-validation each row trains the fits that score the others, so their errors go together. On 50 to
120 rows of thirteen tasks, the accuracy's variance was about 1.4 times a share's."""
MCC = "matthews_corrcoef"
_UNLIKELY = 0.1


def scores(gold: ArrayLike, predicted: ArrayLike, n_classes: int, positive: int | None) -> dict[str, float]:
    """Accuracy, macro F1 and, where a class is `positive`, its F1. Labels are class indices."""
    gold, predicted = np.asarray(gold), np.asarray(predicted)
    counted = gold[gold == predicted], gold, predicted
    hits, actual, claimed = (np.bincount(labels, minlength=n_classes) for labels in counted)
    metrics = ["accuracy", "macro_f1"] if positive is None else ["accuracy", "macro_f1", "f1"]
    return {metric: float(from_margins(metric, hits, actual, claimed, positive)) for metric in metrics}


def multi_label_scores(gold: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """From indicator matrices. Accuracy is the share of rows whose whole set of labels is right."""
    gold, predicted = np.asarray(gold, dtype=bool), np.asarray(predicted, dtype=bool)
    margins = (gold & predicted).sum(axis=0), gold.sum(axis=0), predicted.sum(axis=0)
    f1 = {metric: float(from_margins(metric, *margins, None)) for metric in ("micro_f1", "macro_f1")}
    return f1 | {"accuracy": float((gold == predicted).all(axis=1).mean())}


def indicator_matrix(label_sets: Sequence[Iterable[Label]], classes: Sequence[Label]) -> NDArray[np.bool_]:
    """A row for each set of labels and a column for each class. Every label must be one of `classes`."""
    column = {label: number for number, label in enumerate(classes)}
    matrix = np.zeros((len(label_sets), len(classes)), dtype=bool)
    for row, labels in enumerate(label_sets):
        matrix[row, [column[label] for label in labels]] = True
    return matrix


def multi_label_calibration_error(probabilities: NDArray, gold: NDArray) -> float:
    """`calibration_error` over each row's likeliest class, and any other with a probability of 0.1 or more.

    Most classes plainly do not apply to a row. Counting those would give any model an error near zero.
    """
    counted = probabilities >= _UNLIKELY
    counted[np.arange(len(counted)), probabilities.argmax(axis=1)] = True
    return calibration_error(probabilities[counted], gold[counted])


def calibration_error(confidence: NDArray, is_right: NDArray) -> float:
    """The gap between confidence and accuracy, averaged over ten equal bins of confidence by their size."""
    gaps, _ = np.histogram(confidence, bins=10, range=(0, 1), weights=confidence - is_right)
    return float(np.abs(gaps).sum() / len(confidence))


def confusion(gold: ArrayLike, predicted: ArrayLike, n_classes: int) -> NDArray[np.int64]:
    """Counts of test rows, with the true class down and the predicted class across."""
    cells = np.ravel_multi_index((np.asarray(gold), np.asarray(predicted)), (n_classes, n_classes))
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def from_margins(
    metric: str, hits: NDArray, actual: NDArray, claimed: NDArray, positive: int | None
) -> NDArray:
    """A metric from each class's counts of right, true and predicted rows, along the last axis.

    Leading axes are kept, so that one call scores many resampled test sets.
    """
    if metric == "accuracy":
        return hits.sum(axis=-1) / actual.sum(axis=-1)
    if metric == MCC:
        return _matthews(hits, actual.astype(float), claimed.astype(float))
    mentions = actual + claimed
    if metric == "micro_f1":
        return 2 * hits.sum(axis=-1) / np.maximum(mentions.sum(axis=-1), 1)
    f1 = 2 * hits / np.maximum(mentions, 1)
    if metric == "f1":
        return f1[..., positive]
    # A class that is neither true nor predicted anywhere does not count: scikit-learn's zero_division=nan.
    return f1.sum(axis=-1) / np.maximum(np.count_nonzero(mentions, axis=-1), 1)


def _matthews(hits: NDArray, actual: NDArray, claimed: NDArray) -> NDArray:
    """The correlation of the true and the predicted classes, or zero if either never varies."""
    rows = actual.sum(axis=-1)
    covariance = hits.sum(axis=-1) * rows - (actual * claimed).sum(axis=-1)
    variances = (rows**2 - (actual**2).sum(axis=-1)) * (rows**2 - (claimed**2).sum(axis=-1))
    return covariance / np.sqrt(np.maximum(variances, 1))


def are_even(class_sizes: Sequence[int]) -> bool:
    """Whether the classes have so nearly the same number of rows that those were probably drawn by class."""
    return len(class_sizes) > 1 and max(class_sizes) <= 1.1 * float(np.median(class_sizes)) + 1


def beats_chance(predicted: Sequence[Hashable], labels: Sequence[Hashable]) -> bool:
    """Whether answers agree with the labels by more than luck would, in all but one case in a hundred.

    It tests Cohen's kappa (Fleiss, Cohen and Everitt 1969), which unlike accuracy is fair to uneven classes.
    """
    rows, answers = len(labels), Counter(predicted)
    shares = np.array([(size, answers[label]) for label, size in Counter(labels).items()]) / rows
    agreement, by_luck = sum(map(eq, predicted, labels)) / rows, shares.prod(1).sum()
    variance = (by_luck + by_luck**2 - shares.prod(1) @ shares.sum(1)) / rows
    return bool(agreement - by_luck >= _Z_99 * math.sqrt(max(variance, 1e-12)))


def wilson_interval(share: float, rows: float) -> tuple[float, float]:
    """The 95% interval for a share of some rows, whose number need not be whole."""
    centre = (rows * share + Z_95**2 / 2) / (rows + Z_95**2)
    half = Z_95 * math.sqrt(rows * share * (1 - share) + Z_95**2 / 4) / (rows + Z_95**2)
    return centre - half if share > 0 else 0.0, centre + half if share < 1 else 1.0


def f1_interval(
    gold: NDArray[np.bool_],
    predicted: NDArray[np.bool_],
    metric: str,
    interval: Callable[[float, float], tuple[float, float]] = wilson_interval,
) -> tuple[float, float]:
    """The 95% interval for "macro_f1" or "micro_f1", from indicator matrices.

    It is the `interval` of a share, for the number of rows at which that would vary as much as this F1 does
    by the delta method. A few rows that are all right show no variance, so the classes' sizes cap it.
    """
    hits, mentions = (gold & predicted).astype(np.int16), gold.astype(np.int16) + predicted
    if metric == "micro_f1":
        hits, mentions = hits.sum(axis=1, keepdims=True), mentions.sum(axis=1, keepdims=True)
    used = mentions.any(axis=0)
    if not used.any():
        return 0.0, 1.0
    hits, mentions = hits[:, used], mentions[:, used]
    totals = mentions.sum(axis=0)
    each = 2 * hits.sum(axis=0) / totals
    f1, variance = float(each.mean()), np.square(((2 * hits - each * mentions) / totals).mean(axis=1)).sum()
    most = min(len(gold), len(totals) ** 2 / (2 / totals).sum())
    return interval(f1, float(min(most, f1 * (1 - f1) / variance) if variance else most))
