"""The `X`, `y` and weights that callers pass, checked and made plain. Rows count from 0, as Python does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clozekit.data.examples import Examples, Row
from clozekit.data.label_inputs import as_labels
from clozekit.data.sequences import as_list, has_column_names, is_missing, to_pandas
from clozekit.errors import InputError, listing
from clozekit.io.layout.names import INDEXES, LABELS, PAIRS, TEXTS, name_key
from clozekit.io.layout.texts import joined
from clozekit.labels import Label
from clozekit.progress import log
from clozekit.text import normalised


def matching_columns(columns: Sequence[str], fields: Sequence[str], name: str, by_name: bool) -> list[str]:
    """A column for each of `fields`, found as the command line finds it.

    That is its namesake, whatever the case and punctuation, or else one with a usual name for a text. Where
    `fields` are only placeholders, `by_name` is false, and any other names are taken in their order.
    """
    found = {field: column for field in fields if (column := namesake(field, columns)) is not None}
    if len(found) == len(fields):
        return list(found.values())
    if not by_name:
        found = {}  # A column called "text" may be either half of a pair.
        if len(columns) == len(fields) and not set(map(name_key, columns)) & (LABELS[0] | INDEXES):
            return list(columns)
    missing = [field for field in fields if field not in found]
    spare = [column for column in columns if column not in found.values()]
    stand_ins = _usual_texts(spare, len(missing))
    if not stand_ins and len(columns) != len(fields):
        raise wrong_number_of_texts(columns, fields, name)
    if not stand_ins:
        raise InputError(
            f"The model was fitted on the column {listing(fields)}, but {name} has {listing(columns)}. If "
            "those are the right texts, rename the columns, or pass the texts as a list."
        )
    if by_name:
        log.warning(f"{name} has no column {listing(missing)}, so {listing(stand_ins)} is read instead.")
    found |= zip(missing, stand_ins, strict=True)
    return [found[field] for field in fields]


def wrong_number_of_texts(columns: Sequence[str], fields: Sequence[str], name: str) -> InputError:
    return InputError(
        f"Expected {len(fields)} text(s) a row, {listing(fields)}, but {name} has {len(columns)}: "
        f"{listing(columns)}."
    )


def namesake(field: str, columns: Sequence[str]) -> str | None:
    alike = [field] if field in columns else [each for each in columns if name_key(each) == name_key(field)]
    return alike[0] if len(alike) == 1 else None


def _usual_texts(columns: Sequence[str], count: int) -> list[str]:
    """The one column, or the one pair of them, with a usual name for a text. Otherwise none."""
    if count == 1:
        named = ([column for column in columns if name_key(column) in names] for names in TEXTS)
        choices = [[column] for column in next(filter(None, named), [])]
    else:
        pairs = ([column for name in pair if (column := namesake(name, columns))] for pair in PAIRS)
        choices = [pair for pair in pairs if len(pair) == count]
    return choices[0] if len(choices) == 1 else []


Texts: TypeAlias = Iterable[str] | Iterable[Iterable[str]] | pd.DataFrame
"""An estimator's `X`: texts, pairs of texts, or a table."""
Labels = Iterable[Label] | Iterable[Iterable[Label]]
"""An estimator's `y`: a label for each row, or in a multi-label task any number."""
SomeLabels = Iterable[Label | Iterable[Label] | None]
"""As `Labels`, with None for a row that has none."""
Validation = tuple[Texts, Labels]

UNNAMED_FIELDS = ("text", "text_pair")


def as_table(X: Texts, name: str = "X") -> pd.DataFrame:
    """Texts, pairs, or a table from pandas, Polars, Arrow or Datasets, as a table with named columns."""
    if has_column_names(X) or (isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex)):
        table = X if isinstance(X, pd.DataFrame) else to_pandas(X, name)
        if table.columns.has_duplicates:
            raise InputError(f"{name} has two columns of one name, among {listing(table.columns)}.")
        return table.rename(columns=str)
    if isinstance(X, pd.DataFrame):
        X = X.to_numpy()
    items = as_list(X, name, "texts, or of pairs of texts")
    rows = [tuple(item) if isinstance(item, list | tuple | np.ndarray) else (item,) for item in items]
    width = len(rows[0]) if rows else 1
    for number, row in enumerate(rows):
        if len(row) != width or width not in (1, 2):
            raise InputError(
                f"Row {number} of {name} has {len(row)} texts. Every row must be one text, or every row a "
                "pair. For more, pass a DataFrame and name its columns in a template."
            )
    return pd.DataFrame(rows, columns=list(UNNAMED_FIELDS[:width]), dtype=object)


def as_rows(X: Texts, fields: Sequence[str], name: str = "X", by_name: bool = True) -> list[Row]:
    """The normalised texts for `fields`. `by_name` says that those are columns' names, not placeholders."""
    # Making a table takes longer than a static student takes to predict, so plain lists skip it.
    rows = [row if type(row) is tuple else (row,) for row in X] if type(X) is list else []
    if set(map(len, rows)) == {len(fields)} and set(map(type, chain.from_iterable(rows))) == {str}:
        return [tuple(map(normalised, row)) for row in rows]
    table = as_table(X, name)
    columns = list(table.columns)
    if has_column_names(X) or (isinstance(X, pd.DataFrame) and set(fields) <= set(columns)):
        table = table[matching_columns(columns, fields, name, by_name)]
    elif len(table) and len(columns) != len(fields):
        raise wrong_number_of_texts(columns, fields, name)
    rows = list(table.itertuples(index=False, name=None))
    for number, row in enumerate(rows):
        for text in row:
            if not isinstance(text, str):
                problem = "is missing a text" if is_missing(text) else f"is not text but {text!r:.60}"
                raise InputError(f"Row {number} of {name} {problem}.")
    return [tuple(map(normalised, row)) for row in rows]


def with_joined_columns(X: Texts, columns: Sequence[str]) -> Texts:
    """The texts that `fit --join` made of these columns. An `X` with none of them holds the texts already."""
    if not columns or not has_column_names(X):
        return X
    table = as_table(X)
    found = [namesake(column, list(table.columns)) for column in columns]
    if not any(found):
        return X
    if missing := [column for column, match in zip(columns, found, strict=True) if match is None]:
        raise InputError(f"The model joins the columns {listing(columns)}, but X has no {listing(missing)}.")
    rows = table[found].itertuples(index=False, name=None)
    return [joined(cell for cell in row if not is_missing(cell)) for row in rows]


def as_training_rows(X: Texts, fields: Sequence[str], name: str = "X", by_name: bool = True) -> list[Row]:
    rows = as_rows(X, fields, name, by_name)
    if not rows:
        raise InputError(f"{name} has no rows.")
    for number, row in enumerate(rows):
        if not all(text.strip() for text in row):
            raise InputError(f"Row {number} of {name} is missing a text.")
    return rows


def as_examples(
    X: Texts, y: Labels | ArrayLike, fields: Sequence[str], prefix: str = "", by_name: bool = True
) -> Examples:
    """`prefix` goes before "X" and "y" in messages."""
    rows, labels = as_training_rows(X, fields, f"{prefix}X", by_name), as_labels(y, f"{prefix}y")
    if len(rows) != len(labels):
        raise InputError(f"{prefix}X has {len(rows)} rows, but {prefix}y has {len(labels)} labels.")
    for column, field in enumerate(fields if len(fields) > 1 else ()):
        if [row[column] for row in rows] == labels:
            raise InputError(f"The column {field!r} of {prefix}X holds the labels themselves. Leave it out.")
    return Examples(tuple(fields), rows, labels)


def weighted(examples: Examples, sample_weight: ArrayLike) -> Examples:
    """The rows whose weight is above zero. Only the weights' ratios count, so their mean becomes 1."""
    weights = as_list(sample_weight, "sample_weight", "numbers")
    if len(weights) != len(examples):
        raise InputError(f"X has {len(examples)} rows, but sample_weight has {len(weights)} weights.")
    for number, weight in enumerate(weights):
        if not isinstance(weight, Real | np.bool_) or not 0 <= float(weight) < np.inf:
            raise InputError(f"Row {number} of sample_weight must be a number from 0 up, not {weight!r}.")
    positions = [number for number, weight in enumerate(weights) if weight > 0]
    if not positions:
        raise InputError("sample_weight is 0 in every row.")
    kept = examples.take(positions)
    if weightless := set(examples.counts()) - set(kept.counts()):
        raise InputError(f"sample_weight is 0 in every row of the class {listing(sorted(weightless))}.")
    kept_weights = np.array([weights[i] for i in positions], dtype=float)
    return replace(kept, weights=(kept_weights / kept_weights.mean()).tolist())
