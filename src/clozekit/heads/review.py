"""Fitting what `runtime/cutoff.py` goes by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.heads.chances import evidence_of
from clozekit.runtime.answers import confidences

State = dict[str, NDArray[Any]]

MOST_ROWS = 2000
"""Of held-out rows."""


def cutoff_state(probabilities: NDArray[Any], right: Any, labelled_rows: int, multi_label: bool) -> State:
    """From answers to held-out rows. The other arguments are as in `evidence_of`."""
    evidence = evidence_of(confidences(probabilities, multi_label), right, labelled_rows)
    return {name: np.array(value) for name, value in (vars(evidence) | {"multi_label": multi_label}).items()}


def are_right(probabilities: NDArray[Any], targets: NDArray[Any], multi_label: bool) -> NDArray[Any]:
    """Whether each answer is right. Where the `targets` are probabilities too, the chance that it is."""
    if multi_label:
        return np.where(probabilities >= 0.5, targets, 1 - targets).prod(1)
    predicted = probabilities.argmax(1)
    return predicted == targets if targets.ndim == 1 else targets[np.arange(len(targets)), predicted]
