"""Whether more labels would help: the same rows are scored by fits on fewer and fewer of the others."""

import math
from typing import Any

import numpy as np
import pandas as pd

from clozekit.data.splits import stratified_sample
from clozekit.evaluation.cross_validation import Folds, OutOfFold
from clozekit.metrics import Z_95

_SHARES = (1 / 2, 1 / 4, 1 / 8)
_CLEAR_GAIN, _SMALL_GAIN = 0.03, 0.05
"""Accuracy for each doubling: the estimate from which more labels help, if its interval is above 0, and how
near to 0 the interval must stay for them to add little. Curves flatten, so the next doubling gains less."""


def smaller_folds(folds: Folds) -> list[Folds]:
    """Return the folds with a half, a quarter and an eighth of their rows, while each class keeps one."""
    fewest = max(len(train.counts()) for train, _ in folds)
    return [
        [(stratified_sample(train, math.ceil(share * len(train))), test) for train, test in folds]
        for share in _SHARES
        if share * min(len(train) for train, _ in folds) >= fewest
    ]


def curve_table(points: list[OutOfFold]) -> pd.DataFrame:
    """Return the scores at each number of training rows, smallest first."""
    rows = []
    for point in reversed(points):
        estimate = point.estimate()
        rows.append((point.training_rows, estimate.accuracy, *estimate.interval, estimate.macro_f1))
    return pd.DataFrame(rows, columns=["rows", "accuracy", "low", "high", "macro_f1"])


def more_labels(points: list[OutOfFold]) -> dict[str, Any] | None:
    """Return the gain in accuracy for each doubling of the rows, over the last two, since one is noisy."""
    if not (doublings := min(2, len(points) - 1)):
        return None
    changes = points[0].measured.is_right.astype(int) - points[doublings].measured.is_right
    # Half a row is added to each of the four outcomes, or rows that all agree would give no width.
    rows = len(changes) + 2
    centre = changes.sum() / rows
    margin = Z_95 * math.sqrt(((np.abs(changes).sum() + 1) / rows - centre**2) / rows)
    gain, low, high = (float(each / doublings) for each in (changes.mean(), centre - margin, centre + margin))
    helps = gain >= _CLEAR_GAIN and low > 0
    verdict = "yes" if helps else "little" if max(high, -low) < _SMALL_GAIN else "unclear"
    return {"verdict": verdict, "gain": gain, "interval": (low, high)}
