"""A check's two curves: accuracy against coverage, and against the number of labels."""

import math

import numpy as np
import pandas as pd

from clozekit.data.splits import stratified_sample
from clozekit.evaluation.cross_validation import Folds, OutOfFold
from clozekit.methods.base.accuracy import HeldOut, evidence_of
from clozekit.metrics import Z_95
from clozekit.runtime.cutoff import choose_cutoff
from clozekit.text import JsonObject

TARGETS = (0.9, 0.95, 0.99)
_STEPS = 50
_COLUMNS = ["confidence", "coverage", "accuracy"]


def coverage_table(outcome: OutOfFold) -> pd.DataFrame:
    """From the most confident rows to all. Rows of equal confidence pass together."""
    confidence, is_right, rows = outcome.predicted.confidence, outcome.is_right, []
    if outcome.predicted.probabilities is not None:
        for lowest in np.unique(np.quantile(confidence, np.arange(_STEPS) / _STEPS, method="higher"))[::-1]:
            passes = confidence >= lowest
            rows.append((lowest, passes.mean(), is_right[passes].mean()))
    return pd.DataFrame(rows, columns=_COLUMNS, dtype=float)


def cutoff_table(outcome: OutOfFold) -> pd.DataFrame:
    """The accuracy is that of the rows that pass. Where none does, it and the confidence are missing."""
    rows = []
    if outcome.predicted.probabilities is not None:
        examples, confidence = outcome.examples, outcome.predicted.confidence
        audit = np.array(examples.audit or [False] * len(examples))
        evidence = evidence_of(
            HeldOut(confidence, outcome.predicted.labels, examples.labels, audit), len(examples)
        )
        for target in TARGETS:
            cutoff, strict = (choose_cutoff(evidence, target, strict) for strict in (False, True))
            passed = evidence.right[evidence.confidence >= cutoff.confidence]
            estimate = (cutoff.confidence, cutoff.coverage, passed.mean()) if len(passed) else (None, 0, None)
            rows.append((target, *estimate, strict.coverage, strict.labels_needed))
    columns = ["target", *_COLUMNS, "strict_coverage", "labels_needed"]
    return pd.DataFrame(rows, columns=columns, dtype=float).astype({"labels_needed": "Int64"})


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


def more_labels(points: list[OutOfFold]) -> JsonObject | None:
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
