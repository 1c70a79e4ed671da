"""Excel workbooks."""

import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date, time, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.writer.excel import ExcelWriter

from clozekit.atomic import write_errors_explained
from clozekit.errors import InputError, first_line, listing, unknown
from clozekit.io import limits
from clozekit.io.layout.header import grid_table, named_header
from clozekit.io.table import Cells, ReadOptions, Table, as_string, sample

# Excel spells the characters that XML cannot hold as _x000D_ and the like; openpyxl leaves them so.
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")

MAX_ROWS = 1_048_576
MAX_CELL_CHARACTERS = 32_767


@contextmanager
def open_sheet(path: Path, options: ReadOptions, expected: Sequence[str]) -> Iterator[Table]:
    title = options.sheet
    with warnings.catch_warnings():
        # openpyxl warns about styles and drop-down lists, which do not affect the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        with _reporting_damage(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_unpacked(sum(part.file_size for part in archive.infolist()), str(path))
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            sheet = _data_sheet(book, path, expected) if title is None else _named_sheet(book, title)
            name = f"sheet {sheet.title!r} of {path}" if len(book.worksheets) > 1 else str(path)
            grid = partial(_grid, sheet, path)
            yield grid_table(
                name,
                "xlsx",
                grid,
                expected,
                options.header_rows,
                max((len(cells) for _, cells in grid()), default=0),
            )


def _named_sheet(book: Any, title: str) -> Any:
    for sheet in book.worksheets:
        if sheet.title.strip().casefold() == title.strip().casefold():
            return sheet
    raise unknown("sheet", title, [sheet.title for sheet in book.worksheets])


def _data_sheet(book: Any, path: Path, expected: Sequence[str]) -> Any:
    """The only visible sheet with cells, or the only one among them with known column names."""
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tops = {sheet: [cells for _, cells in sample(partial(_grid, sheet, path))] for sheet in visible}
    used = [sheet for sheet, top in tops.items() if top]
    if not used:
        raise InputError(f"{path} is empty.")
    named = [sheet for sheet in used if named_header(tops[sheet], expected) is not None]
    # A sheet that only describes the classes has known names too, so ask if another sheet is longer.
    if len(used) > 1 and (len(named) != 1 or any(len(tops[sheet]) > len(tops[named[0]]) for sheet in used)):
        raise InputError(
            f"{path} has the sheets {listing(sheet.title for sheet in used)}. Choose with --sheet."
        )
    return (named or used)[0]


def _grid(sheet: Any, path: Path) -> Iterator[tuple[int, Cells]]:
    """Stops at the last cell and the last row in use, since formatting often runs further."""
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    last = 0
    with _reporting_damage(path):
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = [_unescaped(value) if isinstance(value, str) else value for value in values]
            while cells and cells[-1] is None:
                cells.pop()
            if cells:
                yield from ((empty, [None]) for empty in range(last + 1, number))
                yield number, cells
                last = number


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"Cannot read {path} as xlsx ({first_line(error)}). Save it again as xlsx, with no password."
        ) from error


def check_fits(table: Table) -> None:
    """Refuse what a sheet cannot hold, because openpyxl would silently truncate a long text."""
    for position, (number, cells) in enumerate(table.rows(), 2 + len(table.subheader)):
        if position > MAX_ROWS:
            raise InputError(
                f"{table.name} has more than the {MAX_ROWS:,} rows of an xlsx sheet. Write CSV instead."
            )
        if any(len(_escaped(as_string(cell))) > MAX_CELL_CHARACTERS for cell in cells):
            raise InputError(
                f"Row {number} of {table.name} has a text longer than the {MAX_CELL_CHARACTERS:,} "
                "characters of an xlsx cell. Write CSV instead."
            )


def write_sheet(table: Table, path: Path) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Predictions")
    # Left to the garbage collector after an error, the sheet or the archive would print a traceback.
    with write_errors_explained(gettempdir()), closing(sheet):  # openpyxl keeps the sheet there at first.
        for cells in chain(table.header_rows(), (cells for _, cells in table.rows())):
            sheet.append([_cell(sheet, value) for value in cells])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        ExcelWriter(book, archive).save()


def _cell(sheet: Any, value: Any) -> Any:
    if isinstance(value, date | time | timedelta) and getattr(value, "tzinfo", None) is None:
        return value
    # Excel keeps 15 digits, so a longer id survives only as text.
    if (isinstance(value, int) and abs(value) < 10**15) or (
        isinstance(value, float) and math.isfinite(value)
    ):
        return value
    if not (text := as_string(value)):
        return None
    cell = WriteOnlyCell(sheet, _escaped(text))
    cell.data_type = "s"  # Otherwise a text that starts with "=" is saved as a formula.
    return cell


def _escaped(text: str) -> str:
    whole = text.encode(errors="backslashreplace").decode()
    return _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", whole)
