"""The table that every file format is read into, and conversions of its cells."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, time
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from clozekit.labels import Label
from clozekit.text import normalised

if TYPE_CHECKING:
    import pyarrow as pa

Cell: TypeAlias = Any
"""Whatever a format holds: a string, a number, a date, a list, a dict, or None."""
Cells = Sequence[Cell]
Rows = Callable[[], Iterator[tuple[int, Cells]]]
"""Starts a new pass over a file. Each row comes with the number that an editor shows for it."""

SAMPLE_ROWS = 1000
CHUNK_ROWS = 2000


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file. Columns go by name, or by number from 1."""

    text: tuple[str, ...] = ()
    label: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    quote: str | None = None
    """The character that a CSV file puts around texts, or "none" if quotes are plain text."""
    label_first: bool = False
    """Each line is a one-word label, then its text."""
    header_rows: int | None = None
    """How many rows of a spreadsheet are its header, not counting a title. None lets the rows show it."""
    join: bool = False
    """The `text` columns are joined into one text."""
    multi_label: bool = False
    """A row may have several labels, even if the file has no lists to show it."""
    indicators: tuple[str, ...] = ()
    """In place of `label`, a 0/1 column for each class, or columns that hold a label each."""
    trained_label: str | None = None
    """The label column that a model was trained on, to prefer where the file has it."""
    not_labels: tuple[str, ...] = ()
    """The columns that an earlier sheet has beside its labels, and that hold none here either."""
    trained_join: tuple[str, ...] = ()
    """The columns that were joined for a model, to join again where the file has them."""
    classes: tuple[Label, ...] = ()
    """The classes, where a model, a train split or the user has named them."""
    split: str = "train"
    """The split to read from a JSON file that has its splits under keys."""

    def column_names(self, fields: Sequence[str] = ()) -> list[str]:
        """The names that the header may hold, given a model's or another split's text `fields`."""
        joined = [name for name in self.trained_join if not name.isdecimal()]
        return [*self.text, *filter(None, [self.label]), *self.indicators, *joined, *fields]


@dataclass(frozen=True, kw_only=True)
class GivenOptions:
    """The `ReadOptions` that a user can give, as a command's options or a study file's keys."""

    text: Sequence[str] | None = None
    join: bool = False
    label: Sequence[str] | None = None
    """The label column. Several are 0/1 columns, or hold a label each."""
    multi_label: bool = False
    encoding: str | None = None
    sheet: str | None = None
    quote: str | None = None
    label_first: bool = False
    header_rows: int | None = None

    def read_options(self) -> ReadOptions:
        """Return the options as the file readers take them."""
        names = tuple(dict.fromkeys(self.label or ()))
        label, indicators = (names[0], ()) if len(names) == 1 else (None, names)
        given = {each.name: getattr(self, each.name) for each in fields(GivenOptions)}
        given |= {"text": tuple(self.text or ()), "label": label, "indicators": indicators}
        return replace(ReadOptions(**given), multi_label=self.multi_label or bool(indicators))


class Shown(str):
    """A spreadsheet's cell as it is shown, where something else is stored: "00042" for 42.

    A formula with no saved value shows nothing, and stores its text. An error, such as #N/A, stores itself.
    """

    stored: object

    @classmethod
    def of(cls, text: str, stored: object) -> Self:
        cell = cls(text)
        cell.stored = stored
        return cell


class JsonNumber(float):
    """A number that remembers its spelling, which may have more digits than a float."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __repr__(self) -> str:
        return self.spelling

    @property
    def fits_float(self) -> bool:
        return math.isfinite(self) and len(Decimal(self.spelling).as_tuple().digits) <= 17


@dataclass(frozen=True)
class Style:
    """How a CSV file or a worksheet was saved, so that a copy of it opens and looks the same."""

    separator: str = ","
    line_end: str = "\n"
    bom: bool = False
    sheet: str = "Predictions"
    widths: Mapping[int, float] = field(default_factory=dict)
    number_formats: Mapping[int, Sequence[tuple[int, str]]] = field(default_factory=dict)
    """By column, each row in which the format changes, and the new format."""
    merged: Collection[tuple[int, int]] = ()
    """The row and the column of each cell that is merged with the one above it."""


@dataclass(frozen=True)
class Table:
    """A file's rows, unchanged and all as wide as `header`. It holds none of them in memory."""

    name: str
    format: str
    header: tuple[str, ...]
    """A column with no name has an empty one."""
    rows: Rows
    notices: tuple[str, ...] = ()
    """What to tell the user about how the file was read."""
    schema: Any = None
    """The Arrow schema to write, once the table is prepared for a Parquet file."""
    arrow: Callable[[], Iterator["pa.Table"]] | None = None
    """Starts a pass over a Parquet file's own columns, as Arrow tables. Python's types hold less."""
    style: Style = Style()
    edited: frozenset[int] = frozenset()
    """The columns whose cells are no longer the file's."""
    class_names: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """By column, the names that the file gives its integer labels."""
    splits: tuple[str, ...] = ()
    """The splits of a JSON file that has them under keys."""
    text_columns: Sequence[int] | None = None
    """The columns that may hold the text, where a labelling tool's export says so. None allows any."""
    label_columns: Sequence[int] | None = None
    """The same for the label."""
    subheader: Sequence[Cells] = ()
    """The header's further rows, such as a survey's questions below their ids."""
    doubt: str | None = None
    """Why the first row may belong to the header, though it is read as a row."""

    @property
    def has_header(self) -> bool:
        return any(self.header)

    def in_memory(self) -> Self:
        """Return a table that outlasts its file, and whose rows can be written in any order."""
        rows = list(self.rows())
        if self.arrow is None:
            return replace(self, rows=lambda: iter(rows))
        import pyarrow as pa

        whole = pa.concat_tables(self.arrow())
        return replace(self, rows=lambda: iter(rows), arrow=lambda: iter([whole]))

    def header_rows(self) -> list[Cells]:
        """Return the header and its further rows, which are blank above any columns that were added."""
        return [self.header, *([*row, *[None] * (len(self.header) - len(row))] for row in self.subheader)]

    def reference(self, column: int) -> str | int:
        """How the user can name a column: by its name if that is its alone, or else by its number."""
        name = self.header[column].strip()
        return name if name and [other.strip() for other in self.header].count(name) == 1 else column + 1

    def distinct_names(self) -> list[str]:
        """The header for formats in which every column needs a name of its own."""
        names: list[str] = []
        for number, name in enumerate(self.header, 1):
            if not name or name in names:
                name = f"{name or 'column'}_{number}"
                while name in self.header or name in names:
                    name += "_"
            names.append(name)
        return names


def row_count(rows: int) -> str:
    return f"{rows:,} row{'s' * (rows > 1)}"


def chunks(rows: Iterator[tuple[int, Cells]]) -> Iterator[list[tuple[int, Cells]]]:
    return iter(lambda: list(islice(rows, CHUNK_ROWS)), [])


def sample(rows: Rows) -> list[tuple[int, Cells]]:
    """The first rows that hold anything: enough to tell a file's layout."""
    return list(islice(((number, cells) for number, cells in rows() if non_blank(cells)), SAMPLE_ROWS))


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def non_blank(cells: Iterable[Cell]) -> list[Cell]:
    return [cell for cell in cells if not is_blank(cell)]


def as_string(cell: object) -> str:
    """Any cell as a string."""
    if isinstance(cell, str):
        return cell
    if is_blank(cell):
        return ""
    if isinstance(cell, list | dict):
        return as_json(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def as_json(cell: object) -> str:
    """Any cell as valid JSON, which has no NaN and no infinite number."""
    if isinstance(cell, dict):
        pairs = zip(map(as_json, map(str, cell)), map(as_json, cell.values()), strict=True)
        return f"{{{', '.join(map(': '.join, pairs))}}}"
    if isinstance(cell, list | tuple):
        return f"[{', '.join(map(as_json, cell))}]"
    if isinstance(cell, JsonNumber):
        return cell.spelling
    if isinstance(cell, float) and not math.isfinite(cell):
        return "null" if math.isnan(cell) else f'"{json.dumps(cell)}"'
    return _ENCODER.encode(cell)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=as_string)


def as_text(cell: object) -> str:
    """A cell as the model should see it, whichever system saved the file."""
    return normalised(as_string(cell))
