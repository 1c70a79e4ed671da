"""Multi-label tables that have a 0/1 column for each class."""

from collections.abc import Iterable, Sequence

from clozekit.errors import InputError
from clozekit.io.labels import NO_CLASS, Unlabelled
from clozekit.io.table import Cells, Table, as_text, non_blank
from clozekit.labels import class_key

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
