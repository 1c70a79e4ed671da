"""Excel workbooks."""

import math
import re
import warnings
import zipfile
import zlib
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

import openpyxl
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.formula.translate import Translator
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange, MultiCellRange
from openpyxl.writer.excel import ExcelWriter

from clozekit.atomic import write_errors_explained
from clozekit.errors import InputError, first_line, listing, unknown
from clozekit.io import limits
from clozekit.io.layout.header import grid_table, named_header, survey_header
from clozekit.io.table import (
    Cells,
    JsonNumber,
    ReadOptions,
    Shown,
    Style,
    Table,
    as_string,
    non_blank,
    sample,
)

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet
    from openpyxl.worksheet._write_only import WriteOnlyWorksheet

# Excel spells the characters that XML cannot hold as _x000D_ and the like; openpyxl leaves them so.
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")

_NO_VALUES = (
    "some formulas have no saved value, so they count as blank. Save it in a spreadsheet to get them."
)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError)

MAX_ROWS = 1_048_576
MAX_CELL_CHARACTERS = 32_767


@contextmanager
def open_sheet(path: Path, options: ReadOptions, expected: Sequence[str]) -> Iterator[Table]:
    title = options.sheet
    with warnings.catch_warnings():
        # openpyxl warns about styles and drop-down lists, which do not affect the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        with reporting_damage(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_unpacked(sum(part.file_size for part in archive.infolist()), str(path))
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            sheet = _data_sheet(book, path, expected) if title is None else _named_sheet(book, title)
            name = f"sheet {sheet.title!r} of {path}" if len(book.worksheets) > 1 else str(path)
            parser = _Parser(sheet)
            width, height = 0, 0
            for number, cells in parser.grid(path):
                width, height = max(width, len(cells)), number
            style = parser.style(width, height)
            table_with = partial(grid_table, name, "xlsx", partial(_grid, sheet, path), expected, width=width)
            table = table_with(options.header_rows)
            if options.header_rows is None and _is_merged_with_header(table, style):
                table = table_with(2)
            notices = table.notices + ((_NO_VALUES,) if parser.lacks_values else ())
            yield _unmerged(replace(table, notices=notices, style=style))


def _is_merged_with_header(table: Table, style: Style) -> bool:
    """Whether the first row is a second row of the header, since a name's cell reaches down to it."""
    first = next((number for number, cells in table.rows() if non_blank(cells)), 0)
    names = range(len(table.header)) if table.has_header and not table.subheader else ()
    return any((first, at) in style.merged and (first + 1, at) not in style.merged for at in names)


def _unmerged(table: Table) -> Table:
    """Return the table with a merged cell's value in each of its rows, other than those that are blank."""
    merged = table.style.merged

    def rows() -> Iterator[tuple[int, Cells]]:
        above: Cells = [None] * len(table.header)
        for number, cells in table.rows():
            above = [above[at] if (number, at) in merged else cell for at, cell in enumerate(cells)]
            filled = [value if cell is None else cell for cell, value in zip(cells, above, strict=True)]
            yield number, filled if non_blank(cells) else cells

    return replace(table, rows=rows) if merged else table


def _named_sheet(book: openpyxl.Workbook, title: str) -> "ReadOnlyWorksheet":
    for sheet in book.worksheets:
        if sheet.title.strip().casefold() == title.strip().casefold():
            return sheet
    raise unknown("sheet", title, [sheet.title for sheet in book.worksheets])


def _data_sheet(book: openpyxl.Workbook, path: Path, expected: Sequence[str]) -> "ReadOnlyWorksheet":
    """The only visible sheet with cells, or the only one among them with a known header."""
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tops = {sheet: [cells for _, cells in sample(partial(_grid, sheet, path))] for sheet in visible}
    used = [sheet for sheet, top in tops.items() if top]
    if not used:
        raise InputError(f"{path} is empty.")
    named = [
        sheet
        for sheet in used
        if named_header(tops[sheet], expected) is not None or survey_header(tops[sheet])
    ]
    # A sheet that only describes the classes has known names too, so ask if another sheet is longer.
    if len(used) > 1 and (len(named) != 1 or any(len(tops[sheet]) > len(tops[named[0]]) for sheet in used)):
        raise InputError(
            f"{path} has the sheets {listing(sheet.title for sheet in used)}. Choose with --sheet."
        )
    return (named or used)[0]


def _grid(sheet: "ReadOnlyWorksheet", path: Path) -> Iterator[tuple[int, Cells]]:
    return _Parser(sheet).grid(path)


class _Parser(WorkSheetParser):
    """One pass over a worksheet. openpyxl's own has no merged cells, and either values or formulas."""

    def __init__(self, sheet: "ReadOnlyWorksheet") -> None:
        book = sheet.parent
        super().__init__(
            None, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        self.sheet, self.lacks_values = sheet, False
        self.formats: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self.format_of = cache(lambda style: ReadOnlyCell(sheet, 1, 1, None, style_id=style).number_format)

    def grid(self, path: Path) -> Iterator[tuple[int, Cells]]:
        """Stops at the last cell and the last row in use, since formatting often runs further."""
        last = 0
        with reporting_damage(path), self.sheet._get_source() as self.source:
            for number, cells in self.parse():
                if values := {each["column"]: each["value"] for each in cells if each["value"] is not None}:
                    yield from ((empty, [None]) for empty in range(last + 1, number))
                    yield number, [values.get(column + 1) for column in range(max(values))]
                    last = number

    def parse_cell(self, element: Element) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if cell["data_type"] == "e" and cell["value"] in ERROR_CODES:
            return cell | {"value": Shown.of(cell["value"], cell["value"])}
        if cell["value"] is None:
            # A formula whose saved value is an empty text has the type "str".
            if cell["data_type"] != "str" and element.find(FORMULA_TAG) is not None:
                formula = self.parse_formula(element)
                cell["value"], self.lacks_values = Shown.of("", getattr(formula, "text", formula)), True
            else:
                return cell
        number_format, changes = self.format_of(cell["style_id"] or 0), self.formats[cell["column"] - 1]
        if not changes or changes[-1][1] != number_format:
            changes.append((cell["row"], number_format))
        return cell | {"value": _shown(cell["value"], number_format)}

    def style(self, width: int, height: int) -> Style:
        """Return what a whole pass has shown, for the columns and the rows in use."""
        widths = {
            column: float(each["width"])
            for each in self.column_dimensions.values()
            for column in range(int(each["min"]) - 1, min(int(each["max"]), width))
            if "width" in each
        }
        merged = {
            (row, each.min_col - 1)
            for each in (self.merged_cells.mergeCell if self.merged_cells else ())
            for row in range(each.min_row + 1, min(each.max_row, height) + 1)
        }
        return Style(sheet=self.sheet.title, widths=widths, number_formats=self.formats, merged=merged)


def _shown(value: object, number_format: str) -> object:
    """Return a value as the sheet shows it, where that rounds nothing."""
    if type(value) is str:
        return _unescaped(value)
    if isinstance(value, datetime) and value.time() == time():
        return value if "h" in re.sub(r'\[.*?\]|".*?"', "", number_format.lower()) else value.date()
    if isinstance(value, timedelta) and value >= timedelta():
        hours, rest = divmod(value, timedelta(hours=1))
        return Shown.of(f"{hours}{str(rest)[1:]}", value)
    # Zeros with perhaps some text between them, as in 00000 or "AB"\-000.
    if type(value) is int and value >= 0 and re.fullmatch(r'(0|[-() ]|\\[^0]|"[^"0]*")+', number_format):
        first, *pieces = re.sub(r'\\(.)|"', r"\1", number_format).split("0")
        if pieces:
            digits = str(value).zfill(len(pieces))
            extra = len(digits) - len(pieces)
            text = first + digits[:extra] + "".join(map(str.__add__, digits[extra:], pieces))
            return value if text == str(value) else Shown.of(text, value)
    return value


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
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
        if any(len(escaped(as_string(cell))) > MAX_CELL_CHARACTERS for cell in cells):
            raise InputError(
                f"Row {number} of {table.name} has a text longer than the {MAX_CELL_CHARACTERS:,} "
                "characters of an xlsx cell. Write CSV instead."
            )


def write_sheet(table: Table, path: Path) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(table.style.sheet)
    for column, width in table.style.widths.items():
        sheet.column_dimensions[get_column_letter(column + 1)].width = width
    # Left to the garbage collector after an error, the sheet or the archive would print a traceback.
    with write_errors_explained(gettempdir()), closing(sheet):  # openpyxl keeps the sheet there at first.
        for names in table.header_rows():
            sheet.append([_cell(sheet, _stored(sheet, name, 0, 1)) for name in names])
        merged: dict[tuple[int, int], int] = {}  # By a merged cell's last row and its column, its first row.
        previous = None
        for position, (number, cells) in enumerate(table.rows(), 2 + len(table.subheader)):
            row = [_cell(sheet, _stored(sheet, cell, number, position)) for cell in cells]
            for at in range(len(row)):
                if at in table.edited:
                    continue
                if previous == number - 1 and (number, at) in table.style.merged:
                    row[at], merged[position, at] = None, merged.pop((position - 1, at), position - 1)
                elif row[at] is not None and (changes := table.style.number_formats.get(at)):
                    row[at].number_format = changes[bisect(changes, number, key=lambda each: each[0]) - 1][1]
            sheet.append(row)
            previous = number
        sheet.merged_cells = MultiCellRange(
            [CellRange(None, at + 1, first, at + 1, last) for (last, at), first in merged.items()]
        )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        ExcelWriter(book, archive).save()


def _stored(sheet: "WriteOnlyWorksheet", cell: object, number: int, position: int) -> object:
    """Return what to store for a cell of row `number`, which is now row `position`.

    A formula that might now mean other cells than it did is kept as text.
    """
    if not isinstance(cell, Shown) or not isinstance(formula := cell.stored, str):
        return cell.stored if isinstance(cell, Shown) else cell
    if formula in ERROR_CODES:
        return WriteOnlyCell(sheet, formula)
    rows = set(re.findall(r"\b[A-Z]{1,3}(\$?\d+)\b(?!\()", formula))
    if re.search(r"[!\[]", formula) or not (position == number or rows == {str(number)}):
        return formula
    return WriteOnlyCell(sheet, Translator(formula, f"A{number}").translate_formula(f"A{position}"))


def _cell(sheet: "WriteOnlyWorksheet", value: Any) -> Any:
    if isinstance(value, Cell):
        return value
    is_time = isinstance(value, date | time | timedelta) and getattr(value, "tzinfo", None) is None
    is_float = value.fits_float if isinstance(value, JsonNumber) else isinstance(value, float)
    # Excel keeps 15 digits, so a longer id survives only as text.
    if is_time or (isinstance(value, int) and abs(value) < 10**15) or (is_float and math.isfinite(value)):
        return WriteOnlyCell(sheet, float(value) if is_float else value)
    if not (text := as_string(value)):
        return None
    cell = WriteOnlyCell(sheet, escaped(text))
    cell.data_type = "s"  # Otherwise a text that starts with "=" is saved as a formula.
    return cell


def escaped(text: str) -> str:
    whole = text.encode(errors="backslashreplace").decode()
    return _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", whole)
