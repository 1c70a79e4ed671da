"""The lists, arrays and tables of other libraries, as Python's own lists and pandas' tables."""

from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import pandas as pd

from clozekit.errors import InputError


def has_column_names(X: object) -> bool:
    """Whether `X` is a table whose columns have names, and not merely numbers."""
    names = getattr(X, "column_names", getattr(X, "columns", None))  # Arrow's `columns` are its data.
    return names is not None and not all(isinstance(name, Integral) for name in names)


def as_list(values: object, name: str, expected: str) -> list[Any]:
    is_scalar = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, Mapping | Set) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list of {expected}, not a single {type(values).__name__}.")
    if hasattr(values, "to_pylist"):  # Iterating an Arrow array gives Arrow's own scalars.
        return values.to_pylist()
    return values.tolist() if hasattr(values, "tolist") else list(values)


def to_pandas(table: object, name: str) -> pd.DataFrame:
    if not hasattr(table, "to_pandas"):
        raise InputError(
            f"{name} is a {type(table).__name__}, which holds no rows yet. Collect or load them first."
        )
    return table.to_pandas()


def is_missing(value: object) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def is_blank_label(label: object) -> bool:
    return is_missing(label) or (isinstance(label, str) and not label.strip())
