"""The labels and class names that callers pass, checked and made plain.

That includes undoing scikit-learn's recoding. Voting, stacking and
`cross_val_predict(method="predict_proba")` hand an estimator each label's index among the sorted classes, in
place of the label. A verbalizer that names the classes has to work there too.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clozekit.data.sequences import as_list, has_column_names, is_blank_label, to_pandas
from clozekit.errors import InputError, listing
from clozekit.labels import MAX_CLASSES, Label, RowLabel, class_key, matching_class


def as_labels(y: Any, name: str, classes: Sequence[Label] = ()) -> list[RowLabel]:
    """A `Label` for each row, or a `LabelSet` if `y` holds lists of labels or is an indicator matrix.

    A matrix's columns stand for `classes`, if there are as many and the columns have no names.
    """
    if columns := indicator_columns(y):
        if columns == list(range(len(classes))):
            columns = list(classes)
        return [tuple(sorted(columns[i] for i in np.flatnonzero(row))) for row in _as_matrix(y, name)]
    if has_column_names(y) or isinstance(y, pd.DataFrame):
        y = _as_matrix(y, name)
    if getattr(y, "ndim", 1) == 2:
        if y.shape[1] != 1:
            raise InputError(
                f"{name} has {y.shape[1]} columns, so it must hold only 0 and 1, with a column for each "
                "class. Or give a list of labels for each row."
            )
        y = y[:, 0]
    cells = as_list(y, name, "labels")
    if not any(map(_is_list, cells)):
        return _checked(enumerate(cells), name)
    for number, cell in enumerate(cells):
        if not _is_list(cell):
            raise InputError(
                f"Some rows of {name} hold a list of labels, but row {number} holds {cell!r}. Give every "
                "row a list, which may be empty."
            )
    lists = [
        list(cell) if isinstance(cell, set | frozenset) else as_list(cell, name, "labels") for cell in cells
    ]
    plain = iter(_checked(((number, label) for number, each in enumerate(lists) for label in each), name))
    return [tuple(sorted({next(plain) for _ in each})) for each in lists]


def indicator_columns(y: Any) -> list[Label] | None:
    """If `y` is a matrix of 0 and 1, each column's class: its name, or else its position."""
    is_table = has_column_names(y) or isinstance(y, pd.DataFrame)
    if not is_table and getattr(y, "ndim", 1) != 2:
        # Lists of one length that hold only 0 and 1 are a matrix too, as in scikit-learn.
        has_rows = isinstance(y, list | tuple) and all(
            isinstance(row, list | tuple | np.ndarray) for row in y
        )
        if not has_rows or len(set(map(len, y))) != 1 or any(_is_list(cell) for row in y for cell in row):
            return None
    matrix = _as_matrix(y, "y")
    if matrix.shape[1] < 2 or not pd.DataFrame(matrix).isin([0, 1]).all(axis=None):
        return None
    names = getattr(y, "column_names", getattr(y, "columns", None)) if has_column_names(y) else None
    return list(range(matrix.shape[1])) if names is None else [str(name) for name in names]


def as_classes(labels: object, name: str) -> list[Label]:
    return checked_classes(_checked(enumerate(as_list(labels, name, "labels")), name))


def checked_classes(labels: Iterable[Label]) -> list[Label]:
    """The sorted classes, if a classifier can be trained on them."""
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise InputError(f"Training needs at least two classes, but every label is {listing(classes)}.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The labels hold {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes


def class_array(classes: Sequence[Label], y: object) -> NDArray[np.generic]:
    """The classes, in the NumPy type that `y` had if it had one. Strings stay Python's own."""
    if isinstance(classes[0], str):
        return np.array(classes, dtype=object)
    is_numpy_like = isinstance(
        y, list | tuple | np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.Categorical
    )
    given = np.asarray(y).dtype if is_numpy_like else np.dtype(object)
    return np.array(classes, dtype=given if given.kind in "biuf" else None)


def _checked(numbered: Iterable[tuple[int, object]], name: str) -> list[Label]:
    """Each label comes with the number of its row."""
    labels: list[Label] = []
    first_row = 0
    for number, given in numbered:
        if _is_list(given):
            raise InputError(f"Row {number} of {name} holds a list where one label belongs.")
        # NumPy's scalars, and tensors with no dimensions, hold one of Python's.
        label = given.item() if hasattr(given, "item") else given
        if is_blank_label(label):
            raise InputError(f"Row {number} of {name} is missing its label.")
        if not isinstance(label, str | int) and not (isinstance(label, float) and label.is_integer()):
            raise InputError(
                f"Row {number} of {name} has the label {label!r}. Use strings, integers or booleans."
            )
        if not labels:
            first_row = number
        elif any(isinstance(label, kind) != isinstance(labels[0], kind) for kind in (str, bool)):
            raise InputError(
                f"Row {number} of {name} has the label {label!r}, but row {first_row} has {labels[0]!r}. "
                "Use one type for all labels."
            )
        labels.append(label)
    return labels


def _is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple | set | frozenset) or getattr(cell, "ndim", 0) > 0


def _as_matrix(y: Any, name: str) -> NDArray[np.generic]:
    if has_column_names(y) and not isinstance(y, pd.DataFrame):
        y = to_pandas(y, name)
    if hasattr(y, "toarray"):  # A sparse matrix.
        return y.toarray()
    return np.asarray(y.cpu() if hasattr(y, "cpu") else y)


ClassLabels = Iterable[Label] | Mapping[Label, str | None]
"""The setting `labels`: the classes' names, or their names and descriptions."""


def described_classes(labels: ClassLabels) -> dict[Label, str | None]:
    """From a list of names, or a dict of names and descriptions, to each class's description, sorted."""
    given = dict(labels) if isinstance(labels, Mapping) else {}
    classes = as_classes(list(given) if isinstance(labels, Mapping) else labels, "labels")
    for label, description in given.items():
        if description is not None and not (isinstance(description, str) and description.strip()):
            raise InputError(f"The description of {label!r} must be a text or None, not {description!r}.")
    return {label: given.get(label) for label in classes}


def are_codes(classes: Sequence[Label]) -> bool:
    """Whether the labels tell a model nothing: 0, A or LABEL_1."""
    letters = {"".join(filter(str.isalpha, label)) if isinstance(label, str) else "" for label in classes}
    return len(letters) == 1 or all(len(each) <= 1 and each.isascii() for each in letters)


def class_texts(names: Sequence[Label], descriptions: Sequence[str | None]) -> list[str] | None:
    """Each class's name as plain words, with its description. None if some class has neither."""
    words = [""] * len(names) if are_codes(names) else [_as_words(str(name)) for name in names]
    texts = [": ".join(filter(None, parts)) for parts in zip(words, descriptions, strict=True)]
    return texts if all(texts) else None


def _as_words(name: str) -> str:
    """So "card_lost", "CardLost" and "CARD LOST" all read "card lost"."""
    spaced = re.sub(r"(?<=[A-Za-z][a-z])(?=[A-Z][a-z])|[\s_]+", " ", name).strip()
    return spaced.lower() if spaced != name or name.isupper() else spaced


def are_class_indices(classes: Sequence[Label]) -> bool:
    return all(type(label) is int for label in classes) and list(classes) == list(range(len(classes)))


def recoded_names(classes: Sequence[Label], names: Sequence[Label]) -> dict[Label, Label] | None:
    """The name that each of `classes` stands for, or None if they do not look like indices into `names`."""
    if not are_class_indices(classes) or len(names) != len(classes):
        return None
    if len(matching_class(names, classes)) == len(names):
        return None  # They are the labels themselves.
    are_strings = {isinstance(name, str) for name in names}
    # "10" sorts before "2" as text and after it as a number, and there is no telling which the labels were.
    if len(are_strings) > 1 or all(isinstance(name, str) and name.strip("-").isdecimal() for name in names):
        return None
    ordered = sorted(names)
    # A key matches its label in any case, so where case decides the order, that is in doubt too.
    if are_strings == {True} and ordered != sorted(names, key=class_key):
        return None
    return dict(zip(classes, ordered, strict=True))
