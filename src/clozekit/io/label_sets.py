"""Rows with several labels: a set in one cell, or a 0/1 column for each class."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from clozekit.errors import InputError, listing
from clozekit.io.labels import NO_CLASS, Unlabelled, clean_labels
from clozekit.io.table import Cell, Cells, Table, as_text, non_blank, row_count
from clozekit.labels import Label, LabelSet, class_key
from clozekit.progress import log

_YES = ("true", "yes", "y", "x", "\u2713", "\u2714")
_WORDS = dict.fromkeys(_YES, True) | dict.fromkeys(("false", "no", "n"), False)


def as_flag(cell: object) -> bool | None:
    """None for a cell that means neither yes nor no. A spreadsheet may write 1 as "1.00" or "1,0"."""
    key = class_key(cell)
    try:
        return {0.0: False, 1.0: True}.get(float(key.replace(",", ".")))
    except ValueError:
        return _WORDS.get(key)


def is_indicator(column: Iterable[object]) -> bool:
    """Most cells are enough, so that one typo is refused and does not silently cost a class."""
    cells = non_blank(column)
    return 2 * sum(as_flag(cell) is not None for cell in cells) > len(cells)


def marked_classes(table: Table, number: int, cells: Cells, columns: Sequence[int]) -> list[str] | Unlabelled:
    """The names of the columns that a row marks. A blank cell means no, unless all of them are blank."""
    flags = {}
    for column in columns:
        if text := as_text(cells[column]):
            if (flag := as_flag(text)) is None:
                raise InputError(
                    f"Row {number} of {table.name} has {text[:40]!r} in column {table.reference(column)!r}, "
                    "where 0 or 1 belongs. If that column is no class, give --label for each one that is."
                )
            flags[column] = flag
    marked = [table.header[column].strip() or str(column + 1) for column, flag in flags.items() if flag]
    return marked or (NO_CLASS if flags else Unlabelled())


_SEPARATORS = "|;,\n#"
"""A column is split at the first of these that it holds, since the later ones are likelier in a name."""
_ANY_SEPARATOR = f"[{_SEPARATORS}]"
_BRACKETED = re.compile(r"""\[(.*)\]|\{(.*)\}|\((['"].*)\)""", re.DOTALL)
_INTEGERS = r"(?:\d{1,18}+(?:\.0*+)?+(?!\d)|[\s,])*+"
_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,;]+))""")


def has_several(cell: object) -> bool:
    """For a cell from `label_cells`."""
    return isinstance(cell, list) and len(cell) > 1


def label_sets(
    cells: Cells, numbers: Sequence[int], name: str, classes: Collection[Label] = ()
) -> list[LabelSet]:
    """As `clean_labels`, for a multi-label column. A cell that is one of `classes` is never split."""
    known = set(map(class_key, classes))
    cells = [[] if isinstance(cell, Unlabelled) else _unbracketed(cell, known) for cell in cells]
    lists = _positions(cells) if _are_vectors(cells) else _split(cells, known, name)
    rows = [number for number, labels in zip(numbers, lists, strict=True) for _ in labels]
    cleaned = iter(clean_labels([label for labels in lists for label in labels], rows, name))
    sets = [tuple(sorted({next(cleaned) for _ in labels})) for labels in lists]
    if 2 * (empty := sets.count(())) > len(sets):
        log.warning(
            f"{name}: {empty:,} of {len(sets):,} rows say that no class applies. If they are only not "
            "labelled yet, leave their labels blank."
        )
    return sets


def joined_verdicts(
    rows: dict[int, Cells], texts: dict[int, tuple[str, ...]], column: int, name: str
) -> dict[int, Cells]:
    """Prodigy can give a text a row for each label, with a yes or a no. Its first row takes them all."""
    joined: dict[int, Cells] = {}
    first_rows: dict[tuple[str, ...], int] = {}
    for number, cells in rows.items():
        is_verdict = isinstance(cells[column], dict) and len(cells[column]) == 1 and all(texts[number])
        if is_verdict and (first := first_rows.setdefault(texts[number], number)) != number:
            earlier = joined[first]
            joined[first] = [*earlier[:column], earlier[column] | cells[column], *earlier[column + 1 :]]
        else:
            joined[number] = cells
    if count := len(rows) - len(joined):
        log.info(f"{name}: joined the answers of {row_count(count)} to an earlier row with the same text.")
    return joined


def label_writer(classes: Iterable[Label]) -> Callable[[list[Label]], str]:
    """Writes "a, b", or a JSON list where that would not read back. A blank cell would mean unlabelled."""
    is_plain = not any(re.search(_ANY_SEPARATOR, name) or name[0] in "[{(" for name in map(str, classes))
    return lambda labels: (
        ", ".join(map(str, labels)) if is_plain and labels else json.dumps(labels, ensure_ascii=False)
    )


def _unbracketed(cell: Cell, known: set[str]) -> Cell:
    """A list from the looser ways to write one, such as [a, b], {a,b}, ('a', 'b') and NumPy's [0 1]."""
    match = isinstance(cell, str) and class_key(cell) not in known and _BRACKETED.fullmatch(cell.strip())
    if not match:
        return cell
    inside = "".join(match.groups(""))
    if re.fullmatch(_INTEGERS, inside):
        return [int(digits) for digits in re.findall(r"(\d+)(?:\.0*)?", inside)]
    items = ("".join(groups).strip() for groups in _ITEM.findall(inside))
    return list(filter(None, items))


def _are_vectors(cells: Cells) -> bool:
    """Lists of one length that hold only 0 and 1 are rows of an indicator matrix, as in Python's `y`."""
    return (
        all(map(has_several, cells))
        and len(set(map(len, cells))) == 1
        and all(class_key(flag) in ("0", "1") for cell in cells for flag in cell)
    )


def _positions(vectors: Sequence[list[Cell]]) -> list[list[Cell]]:
    return [[place for place, flag in enumerate(vector) if class_key(flag) == "1"] for vector in vectors]


def _split(cells: Cells, known: set[str], name: str) -> list[list[Cell]]:
    """Each cell as a list. In a column that has real lists, a text is taken for one label."""
    known = known | {class_key(label) for cell in cells if isinstance(cell, list) for label in cell}
    texts = {cell.strip() for cell in cells if isinstance(cell, str) and class_key(cell) not in known}
    used = (each for each in _SEPARATORS if any(each in text.strip("#") for text in texts))
    separator = None if any(map(has_several, cells)) else next(used, None)
    parts = {text: _parts(text, re.escape(separator)) if separator else [text] for text in texts}

    # People mix separators, so a part is split again if that gives only labels that occur elsewhere.
    names = {part for each in parts.values() for part in each if class_key(part) not in known}
    labels = known | set(map(class_key, names))
    pieces = {part: each for part in names if len(each := _parts(part, _ANY_SEPARATOR)) > 1}
    again = {part: each for part, each in pieces.items() if labels.issuperset(map(class_key, each))}
    if whole := sorted(pieces.keys() - again.keys()):
        reason = f"labels are separated by {separator!r}" if separator else "other rows hold lists"
        log.warning(f"{name}: {reason}, so each of these is one label: {listing(whole, most=5)}.")

    def as_list(cell: Cell) -> list[Cell]:
        if isinstance(cell, str) and cell.strip() in parts:
            return [label for part in parts[cell.strip()] for label in again.get(part, [part])]
        return cell if isinstance(cell, list) else [cell]

    return list(map(as_list, cells))


def _parts(text: str, separator: str) -> list[str]:
    """A "#" at either end is part of a name, as in "C#" and "#news"."""
    return [part.strip() for part in re.split(rf"(?!^#|#$){separator}", text) if part.strip()]
