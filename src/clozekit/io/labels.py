"""Turns a column of cells into labels of one type, with one spelling per class."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from clozekit.errors import InputError, listing
from clozekit.io.table import Cell, Cells, as_text, is_blank, non_blank
from clozekit.labels import MAX_CLASSES, Label, NumberedLabel, class_key, label_key
from clozekit.progress import log

_WRITTEN_LIST = re.compile(r"""\[\s*(['"].*['"]|[\d\s]+,[\d\s,]+)\s*\]""", re.DOTALL)
_WRITTEN_SPAN = re.compile(r"""[\[(]\d+, ?\d+, ?['"]""")
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_QUOTED_LIST = re.compile(rf"\[(?:{_QUOTED},?\s*)*\]")
_FORMULA_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


@dataclass(frozen=True)
class Unlabelled:
    """Stands in a cell that gives its row no label. The reason completes "skipped 3 rows with"."""

    reason: str = "no label"
    is_empty_set: bool = False
    """The cell says that no class applies, which in a multi-label task is an answer."""


NO_CLASS = Unlabelled(is_empty_set=True)


def label_cells(cells: Cells, class_names: Sequence[str] = ()) -> list[Cell]:
    """Each cell of a label column as one label, a list of one or more, or `Unlabelled`."""
    cells = [*map(parsed_nesting, cells)]
    scored = {class_key(name): name for cell in reversed(cells) if _is_scores(cell) for name in cell}
    named: dict[int, Label] = {
        number: NumberedLabel.of(name, number) for number, name in enumerate(class_names)
    }
    if all(name == str(number) for number, name in named.items()):  # Such names add nothing to the integers.
        named = {number: number for number in named}

    def resolved(cell: Cell) -> Cell:
        if _is_scores(cell):
            chosen = [name for name, score in cell.items() if score is not None and score >= 0.5]
            if not chosen and len(scored) == 1:  # A yes-or-no task: the "no" rows are its second class.
                return f"not {next(iter(scored.values()))}"
            rejects_all = len(non_blank(cell.values())) == len(scored)
            return resolved(chosen) if chosen else Unlabelled("no accepted label", rejects_all)
        if isinstance(cell := parsed_list(cell), list):
            items = [_unwrapped(resolved(item)) for item in cell]
            labels = [item for item in items if not isinstance(item, Unlabelled)]
            return labels or (items[0] if items else NO_CLASS)
        if is_blank(cell) or cell == {} or (named and cell == -1):  # -1 is Hugging Face's "no label".
            return Unlabelled()
        if cell in _FORMULA_ERRORS:
            return Unlabelled("a formula error as the label")
        return named.get(cell, cell) if named else cell

    return [resolved(cell) for cell in cells]


def parsed_list(cell: Cell) -> Cell:
    """A list from the text that JSON or pandas writes for it in a CSV file. Other cells are unchanged."""
    if not isinstance(cell, str):
        return cell
    if _WRITTEN_LIST.fullmatch(text := cell.strip()):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return [quoted[1:-1] for quoted in re.findall(_QUOTED, text)] if _QUOTED_LIST.fullmatch(text) else cell


def parsed_nesting(cell: Cell) -> Cell:
    """Return the objects or the lists of lists that a CSV cell spells, as JSON would have held them."""
    if isinstance(cell, str) and re.match(r"""\s*(\[\s*[\[({]|\{\s*['"])""", cell):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(value := parse(cell.strip()), list | dict):
                    return json.loads(json.dumps(value))  # Tuples become lists.
    return cell


def _unwrapped(cell: Cell) -> Cell:
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell


def _is_scores(cell: object) -> bool:
    """Whether the cell maps classes to scores from 0 to 1, as spaCy's `cats` does."""
    scores = non_blank(cell.values()) if isinstance(cell, dict) else []
    return bool(scores) and all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores)


def single_labels(cells: Cells, numbers: Sequence[int], name: str) -> list[Label]:
    """`cells` are from `label_cells`, less the unlabelled, and `numbers` are their rows' numbers."""
    cells = [*map(_unwrapped, cells)]
    _refuse_separated(cells, numbers, name)
    return clean_labels(cells, numbers, name)


def clean_labels(cells: Cells, numbers: Sequence[int], name: str) -> list[Label]:
    """Each cell holds one label, and `numbers` are their rows' numbers."""
    labels: list[Label]
    if any(all(isinstance(cell, kind) for cell in cells) for kind in (bool, NumberedLabel)):
        labels = list(cells)
    elif all(map(_is_integer, cells)):
        labels = [int(cell) for cell in cells]
    else:
        _refuse_objects(cells, numbers, name)
        labels = [*_merged([str(int(cell)) if _is_integer(cell) else cell for cell in cells], name)]
    if (classes := len(set(labels))) > MAX_CLASSES:
        raise InputError(
            f"{name} has {classes:,} classes, over the limit of {MAX_CLASSES:,}. "
            "Choose the label column with --label."
        )
    counts = Counter(labels)
    if (lone := [label for label, count in counts.items() if count == 1]) and max(counts.values()) > 3:
        log.warning("%s: only one row has the label %s. Check for a typo.", name, listing(lone, most=5))
    return labels


def _is_integer(cell: object) -> bool:
    """Whole floats count, because pandas stores integers that way once one is missing."""
    return type(cell) is int or (isinstance(cell, float) and cell.is_integer())


def _refuse_separated(cells: Cells, numbers: Sequence[int], name: str) -> None:
    distinct = {cell for cell in cells if isinstance(cell, str)}
    keys = {label_key(label) for label in distinct}

    def is_list(label: str) -> bool:
        parts = {label_key(part) for part in re.split("[,;|#]", label)}
        # doccano's "#" is in hardly any name, so one part that is a class is enough.
        is_doccanos = bool(re.search(r"\w#\w", label) and parts & keys)
        return (
            (len(parts) > 1 and parts <= keys) or is_doccanos or bool(_WRITTEN_LIST.fullmatch(label.strip()))
        )

    written_lists = set(filter(is_list, distinct))
    for number, cell in zip(numbers, cells, strict=True):
        if isinstance(cell, str) and cell in written_lists:
            raise InputError(
                f"Row {number} of {name} has a list of labels, {as_text(cell)[:60]}. If a row may have "
                "several, fit with --multi-label. Otherwise give each row one label."
            )


def _refuse_objects(cells: Cells, numbers: Sequence[int], name: str) -> None:
    for number, cell in zip(numbers, cells, strict=True):
        is_span = isinstance(cell, dict) and not cell.keys().isdisjoint({"start", "start_offset"})
        is_span = is_span or (isinstance(cell, str) and bool(_WRITTEN_SPAN.search(cell)))
        if isinstance(cell, list) or is_span:
            raise InputError(
                f"Row {number} of {name} has {'a span' if is_span else 'a list'} where one label belongs, "
                f"{as_text(cell)[:60]}. Spans inside a text are no classes. Give each row a label, or one "
                "flat list of labels."
            )
        if isinstance(cell, dict):
            raise InputError(
                f"Row {number} of {name} has an object as its label, {as_text(cell)[:60]}. "
                "Scores must be numbers from 0 to 1. If it holds the label, give --label COLUMN.KEY."
            )


def _merged(cells: Cells, name: str) -> list[str]:
    """Each class takes its commonest spelling."""
    cells = [float(cell) if isinstance(cell, float) else cell for cell in cells]  # In JSON, 1.50 is 1.5.
    typed = [cell if isinstance(cell, str) else as_text(cell) for cell in cells]
    classes = defaultdict(list)
    for spelling, _ in Counter(typed).most_common():
        classes[class_key(spelling)].append(spelling)
    chosen = {spelling: as_text(spellings[0]) for spellings in classes.values() for spelling in spellings}
    for spellings in classes.values():
        if len(spellings) > 1:
            log.warning("%s: merged the labels %s into %r.", name, listing(spellings), chosen[spellings[0]])
    return [chosen[spelling] for spelling in typed]
