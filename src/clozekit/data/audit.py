"""Audit rows: labelled rows that were drawn at random, and so can measure a model.

The rows that `suggest` picks are good to learn from and bad to measure on: they are hard, and say nothing of
how common each class is. So a share of the rows that it offers are simply the next ones in the sorted order
of `audit_key`. That is a hash, so its order is a shuffle, which labelling or moving rows does not change.

A sheet records its audit rows as `AUDIT_MARK` in a column called `audit`, or `audit_2` if the user has a
column of that name. `ColumnFinder.audit_column` finds it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from clozekit.data.examples import Examples, text_id
from clozekit.data.sequences import as_list
from clozekit.errors import InputError

AUDIT_SHARE = 0.4
_LEAST_LOG_LIKELIHOOD_RATIO = 12.0
"""Rows that `suggest` did not draw reach it less than once in a thousand sheets."""


def audit_key(identifier: str) -> str:
    """What audit rows are sorted by, from a `text_id`. It is unrelated to the order that picks come from."""
    return identifier[::-1]


def is_audit_turn(offered: int, audited: int, share: float = AUDIT_SHARE) -> bool:
    """Whether the next row to offer is an audit row, after `offered` rows of which `audited` were."""
    return audited + 1 <= round(share * (offered + 1), 6)


def audit_turns(labelled: int, count: int, share: float) -> list[bool]:
    """Which of the next `count` rows to offer are audit rows. They are spread, so one may stop anywhere."""
    audited, turns = int(round(share * labelled, 6)), []
    for offered in range(labelled, labelled + count):
        turns.append(is_audit_turn(offered, audited, share))
        audited += turns[-1]
    return turns


def checked_audit(audit: object, rows: int) -> list[bool] | None:
    """A caller's mask of audit rows, as a list."""
    if audit is None:
        return None
    marks = as_list(audit, "audit", "booleans")
    if len(marks) != rows or not all(isinstance(mark, bool | np.bool_) for mark in marks):
        raise InputError(f"audit must hold True or False for each of the {rows:,} rows of X.")
    return list(map(bool, marks))


def audit_mask(examples: Examples) -> NDArray[np.bool_]:
    """Which of the labelled rows are audit rows: those that are marked, or else those that show it.

    The marks are lost when labels are copied to another sheet, or go through Python's `suggest`. But audit
    rows have the lowest keys of their sheet, while the keys of other rows are spread evenly. So they are the
    dense run at the start of the sorted keys, if there is one.
    """
    if examples.audit is not None:
        return np.array(examples.audit, dtype=bool)
    keys = np.array([int(audit_key(text_id(row)), 16) for row in examples.rows], dtype=float)
    distinct = np.unique(keys)
    if len(distinct) < 2:
        return np.zeros(len(keys), dtype=bool)
    expected, found = distinct[:-1] / distinct[-1], np.arange(1, len(distinct)) / (len(distinct) - 1)
    ratios = len(found) * (rel_entr(found, expected) + rel_entr(1 - found, 1 - expected)) * (found > expected)
    return (keys <= distinct[ratios.argmax()]) & (ratios.max() >= _LEAST_LOG_LIKELIHOOD_RATIO)
