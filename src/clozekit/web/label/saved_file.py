"""Reads the output as a spreadsheet saved it, and writes labels into it with the rest left as it is."""

import codecs
import csv
import gzip
import io
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from clozekit.errors import InputError
from clozekit.io import limits
from clozekit.io.formats.text_file import extension, is_gzipped, open_text
from clozekit.io.sources.sheet import Sheet, read_sheet
from clozekit.io.table import Style, Table, as_string, is_blank
from clozekit.io.writing import delimited_lines, prepared_for, write_table
from clozekit.text import without_formula

_SEPARATORS = ",;\t|"
_CODE_PAGE = "cp1252"
"""What Excel saves a CSV file in, in western Europe and the Americas."""


class SavedFile:
    """`path` is a copy of the output, of the same name, which this may change. `source` is the input."""

    def __init__(self, path: Path, source: Sheet, classes: Collection[str], encoding: str | None) -> None:
        self._path, self._source = path, source
        self._options = replace(source.options, classes=tuple(classes))
        self._title: str | None = None
        self.worksheet: str | None = None
        """The title of the worksheet with the labels, if there are several."""
        self._grid: list[list[str]] = []
        self.was_repaired = False
        """Whether it must be written again even if no label changes."""
        if extension(path) == ".xlsx":
            from clozekit.io.formats.xlsx_cells import worksheets

            titles = list(worksheets(path))
            self._title, self.sheet = self._labelled_worksheet(titles)
            self.worksheet = self._title if len(titles) > 1 else None
        elif extension(path) in (".csv", ".tsv"):
            self._read_grid(encoding)
            self.sheet = read_sheet(path, replace(self._options, quote='"'))
        else:
            self.sheet = read_sheet(path, self._options)

    def write(
        self, table: Table, changed: Mapping[int, Collection[int]], target: Path, verbatim: bool
    ) -> None:
        """`table` is the sheet's with more labels, marks and rows. `changed` has their columns by row."""
        rows = dict(table.rows())
        cells = {number: {at: rows[number][at] for at in columns} for number, columns in changed.items()}
        own = (self.sheet.label_column, *range(len(self.sheet.table.header), len(table.header)))
        cells[min(rows) - len(table.header_rows())] = {at: table.header[at] for at in own}
        if self._title is not None:
            from clozekit.io.formats.xlsx_cells import write_cells

            from_1 = {number: {at + 1: cell for at, cell in row.items()} for number, row in cells.items()}
            write_cells(self._path, self._title, from_1, target)
        elif self._grid:
            self._grid += [[] for _ in range(max(rows) - len(self._grid))]
            for row in self._grid:
                row += [""] * (len(table.header) - len(row))
            for number, values in cells.items():
                for at, cell in values.items():
                    text = as_string(cell)
                    self._grid[number - 1][at] = text if verbatim else without_formula(text)
            self._write_grid(target)
        else:
            write_table(prepared_for(table, target), target, verbatim)

    def _labelled_worksheet(self, titles: list[str]) -> tuple[str, Sheet]:
        """The one that was written, or if that has another name now, the one with the most of its texts."""
        sheets, errors = {}, []
        own = [title for title in (self._source.table.style.sheet, Style.sheet) if title in titles]
        for title in own[:1] or titles:
            try:
                sheets[title] = read_sheet(self._path, replace(self._options, sheet=title))
            except InputError as error:
                errors.append(error)
        if not sheets:
            raise errors[0]
        ours = self._source.first_rows.keys()
        return max(sheets.items(), key=lambda pair: len(pair[1].first_rows.keys() & ours))

    def _read_grid(self, encoding: str | None) -> None:
        """Also turns the copy into UTF-8, which is what the other commands expect of the output."""
        content = self._path.read_bytes()
        try:
            content = gzip.decompress(content) if is_gzipped(self._path) else content
            text = _decoded(content, encoding)
            self._encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
            self._separator = max(_SEPARATORS, key=lambda each: self._header_size(text, each))
            csv.field_size_limit(limits.MAX_FIELD_CHARACTERS)
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=self._separator, strict=True)
            grid = [row for row in reader if row]
        except (csv.Error, UnicodeError, EOFError, gzip.BadGzipFile) as error:
            raise InputError(f"It is no whole CSV file: {error}.") from error
        restored = _restorer(self._source.table, self._options.classes)
        width = max(map(len, grid), default=0)
        grid = [row + [""] * (width - len(row)) for row in grid]  # A note may stand beyond the header.
        self._grid = [restored(number, row) for number, row in enumerate(grid, 1)]
        self.was_repaired = self._grid != grid or text.encode(self._encoding) != content
        self._write_grid(self._path)

    def _header_size(self, text: str, separator: str) -> int:
        """How many of the input's columns a line near the top names, when it is split at `separator`."""
        names = {_in_code_page(name) for name in self._source.table.header}
        lines = ({_in_code_page(cell.strip(' "')) for cell in line.split(separator)} for line in _top(text))
        return max((len(names & cells) * (len(cells) > 1) for cells in lines), default=0)

    def _write_grid(self, target: Path) -> None:
        with open_text(target, "w", is_gzipped(target), encoding=self._encoding) as file:
            file.writelines(delimited_lines(self._grid, self._separator, self._source.table.style.line_end))


def _top(text: str) -> list[str]:
    return re.split("[\r\n]+", text, maxsplit=20)[:20]


def _decoded(content: bytes, encoding: str | None) -> str:
    """The text of a file in UTF-16, in UTF-8, in the input's `encoding`, or in Windows' code page."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    text = content.decode("utf-8-sig", "surrogateescape")
    strays = re.compile("[\udc80-\udcff]+")
    if encoding and strays.search(text) and not codecs.lookup(encoding).name.startswith("utf"):
        return content.decode(encoding)
    # Excel may leave the UTF-8 that it found as it was, and save only what was typed in the code page.
    return strays.sub(lambda match: match[0].encode(errors="surrogateescape").decode(_CODE_PAGE), text)


def _in_code_page(text: str) -> str:
    return text.encode(_CODE_PAGE, "replace").decode(_CODE_PAGE)


def _restorer(table: Table, classes: Collection[object]) -> Callable[[int, Sequence[str]], list[str]]:
    """A function that gives a row back the characters which the code page lacks, and saved as "?"."""
    rows = [table.header, *(cells for _, cells in table.rows()), list(classes)]
    strings = [[as_string(cell) for cell in cells if not is_blank(cell)] for cells in rows]
    intact = {cell for cells in strings for cell in cells}
    sources = defaultdict(list)
    for number, cells in enumerate(strings, 1):
        for cell in cells:
            # Excel saves two marks for a character such as an emoji.
            for damaged in {_in_code_page(cell), _in_code_page(re.sub("[^\0-\uffff]", "??", cell))} - intact:
                sources[damaged].append((number, cell))

    def restored(number: int, row: Sequence[str]) -> list[str]:
        def original(cell: str) -> str:
            """If several cells would look like this, that of the likeliest row. If in doubt, no other."""
            scores: dict[str, tuple[int, bool]] = {}
            for at, each in sources.get(cell, ()):
                score = len(set(row).intersection(strings[at - 1])), at == number
                scores[each] = max(score, scores.get(each, score))
            best = [each for each, score in scores.items() if score == max(scores.values())]
            return best[0] if len(best) == 1 else cell

        return list(map(original, row))

    return restored
