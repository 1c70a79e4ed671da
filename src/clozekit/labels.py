"""What a label is, and when two spellings of one mean the same class."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Label = str | int | float | bool
LabelSet = tuple[Label, ...]
"""A row's labels in a multi-label task: sorted, with no repeats, and perhaps none."""
RowLabel: TypeAlias = Any
"""A `Label`, or in a multi-label task a `LabelSet`. The task decides, which a type checker cannot follow."""

MAX_CLASSES = 10_000


class NumberedLabel(str):
    """A class's name from a file that stores the class as an integer, as Hugging Face's Parquet files do."""

    number: int

    @classmethod
    def of(cls, name: str, number: int) -> "NumberedLabel":
        label = cls(name)
        label.number = number
        return label


def as_set(labels: Label | Iterable[Label]) -> LabelSet:
    """Return a row's one label, or its several, as a tuple."""
    return (labels,) if isinstance(labels, str) or not isinstance(labels, Iterable) else tuple(labels)


def label_key(label: object) -> str:
    """Equal for labels that differ only in type, case or outer spaces."""
    return str(label).strip().casefold()


def class_key(label: object) -> str:
    """Also forgives a full stop, a double space, full-width letters, and pandas' "1.0" for 1."""
    key = " ".join(label_key(unicodedata.normalize("NFKC", str(label))).split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", key).removesuffix(".") or key


def matching_class(labels: Iterable[Label], classes: Iterable[Label]) -> dict[Any, Label]:
    """The class that each of `labels` means, where there is one: "1" for 1, or "Spam" for "spam".

    A `NumberedLabel`, on either side, also matches its integer, so that a model trained on a file's
    integers can be scored on that file's names.
    """
    labels, classes = list(labels), list(classes)
    by_name, by_number = _matches(labels, classes, str), _matches(labels, classes, _number_or_name)
    # Names can be digits too ("1" to "5" for 0 to 4), so the reading that matches more labels wins.
    integer_classes = all(isinstance(each, int) for each in classes)
    return max((by_number, by_name) if integer_classes else (by_name, by_number), key=len)


def _number_or_name(label: object) -> str:
    return str(label.number if isinstance(label, NumberedLabel) else label)


def _matches(labels: list[Label], classes: list[Label], name: Callable[[Label], str]) -> dict[Label, Label]:
    loosely = {class_key(name(each)): each for each in classes}
    exactly = {name(each): each for each in classes}
    matches = {label: exactly.get(name(label), loosely.get(class_key(name(label)))) for label in labels}
    return {label: match for label, match in matches.items() if match is not None}
