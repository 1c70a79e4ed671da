"""Labelled texts, as every layer passes them around."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from clozekit.errors import InputError, listing
from clozekit.labels import Label, RowLabel
from clozekit.text import without_formula

if TYPE_CHECKING:
    import pandas as pd

Row = tuple[str, ...]
"""One example's text fields: one for a single text, two for a pair."""


@dataclass(frozen=True)
class Examples:
    fields: tuple[str, ...]
    rows: list[Row]
    labels: list[RowLabel]
    """A `Label` for each row, or in a multi-label task a `LabelSet` for each."""
    weights: list[float] | None = None
    """How much each row counts in a fit. None stands for 1 each."""
    audit: list[bool] | None = None
    """Whether each row was drawn at random. None if nothing has said."""

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Examples") -> "Examples":
        weights = self.row_weights() + other.row_weights() if self.weights or other.weights else None
        marks = [mark for each in (self, other) for mark in each.audit or [False] * len(each)]
        audit = None if self.audit is None and other.audit is None else marks
        return Examples(self.fields, self.rows + other.rows, self.labels + other.labels, weights, audit)

    def take(self, indices: Iterable[int]) -> "Examples":
        chosen = list(indices)
        weights = self.weights and [self.weights[i] for i in chosen]
        audit = self.audit and [self.audit[i] for i in chosen]
        rows, labels = [self.rows[i] for i in chosen], [self.labels[i] for i in chosen]
        return Examples(self.fields, rows, labels, weights, audit)

    def renamed(self, names: Mapping[Label, Label]) -> "Examples":
        """With `names[label]` in the place of each label."""
        if self.is_multi_label:
            return replace(self, labels=[tuple(sorted({names[each] for each in row})) for row in self.labels])
        return replace(self, labels=[names[label] for label in self.labels])

    def row_weights(self) -> list[float]:
        return self.weights or [1.0] * len(self)

    def is_audit(self, position: int) -> bool:
        return bool(self.audit and self.audit[position])

    def counts(self) -> dict[Label, int]:
        """Rows per class, in the classes' sorted order."""
        return dict(sorted(Counter(chain(*self.labels) if self.is_multi_label else self.labels).items()))

    @property
    def is_multi_label(self) -> bool:
        return bool(self.labels) and isinstance(self.labels[0], tuple)

    def frame(self) -> "pd.DataFrame":
        """The texts as an estimator's `X`, with the fields' names for templates to use."""
        import pandas as pd  # `predict` starts sooner without it.

        return pd.DataFrame(self.rows, columns=list(self.fields), dtype=object)

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.rows, self.labels])


def text_or_pair(columns: Sequence[str]) -> tuple[str, ...]:
    """The columns, if they can be read with no template to choose among them."""
    if len(columns) not in (1, 2):
        raise InputError(
            f"Expected one text column, or two for pairs, but X has {len(columns)}: {listing(columns)}."
        )
    return tuple(columns)


def digest(value: object) -> str:
    """A short name for a JSON value, the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def text_key(row: Row) -> Row:
    """Equal for rows that differ only in case or spacing: such rows count as repeats."""
    return tuple(" ".join(text.casefold().split()) for text in row)


def text_id(row: Row) -> str:
    """A name that repeats share. A text that had to be marked as no formula in a CSV file keeps it."""
    return digest(text_key(tuple(map(without_formula, row))))
