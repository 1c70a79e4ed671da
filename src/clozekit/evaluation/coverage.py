"""Accuracy against coverage: how right the rows are that pass, when the least confident go to review."""

import numpy as np
import pandas as pd

from clozekit.evaluation.cross_validation import OutOfFold
from clozekit.methods.base.accuracy import HeldOut, evidence_of
from clozekit.runtime.cutoff import choose_cutoff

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
