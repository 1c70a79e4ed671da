"""CSV and TSV. The `csv` module parses; this one finds the separator, and whether quotes are syntax."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from clozekit.errors import InputError
from clozekit.io import limits
from clozekit.io.formats.text_file import TextFile, extension
from clozekit.io.layout.header import ColumnProfile, grid_table, named_header
from clozekit.io.table import Cells, ReadOptions, Style, Table, non_blank

# If two separators fit equally well, the earlier wins. The comma is last because prose often holds one.
_SEPARATORS = {"\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars", ",": "CSV"}
_NO_SEPARATOR = "\x1f"
_MIN_CONSISTENCY = 0.75
_SINGLE_QUOTED = re.compile(r"(?:^|[\t;|,] ?)'(?:[^']|'')++'(?=[\t;|,]|\r?$)", re.MULTILINE)

Dialect = dict[str, Any]
"""Options of `csv.reader`."""
_NO_QUOTES: Dialect = {"quoting": csv.QUOTE_NONE}


def delimited_table(file: TextFile, expected: Sequence[str], options: ReadOptions) -> Table:
    quote = options.quote
    quoting = _quoting(quote)
    separator = _separator(file, expected, quoting)
    dialect: Dialect = {"delimiter": separator, **quoting}
    format = _SEPARATORS.get(separator, "CSV with one column")
    if separator == "\t" and quote is None and _quotes_are_text(file):
        dialect |= _NO_QUOTES
    elif separator != "\t":
        # As typed by hand: a space after each separator, perhaps before a quote.
        first = next((cells for cells in _first_rows(file, separator, quoting) if len(cells) > 1), [])
        dialect["skipinitialspace"] = bool(first) and all(cell.startswith(" ") for cell in first[1:])
    if dialect.get("quoting") == csv.QUOTE_NONE:
        format += " with quotes as plain text"
    notices = _check_single_quotes(file, expected, dialect) if quote is None else ()
    grid = partial(_records, file, dialect, advise=True)
    table = grid_table(file.name, format, grid, expected, options.header_rows)
    is_csv = separator in ";|" or (separator == "\t" and extension(file.path) == ".csv")
    line_end = "\r\n" if re.match(r'(?:"[^"]*"|[^\n])*+(?<=\r)', file.head) else "\n"  # Not one in quotes.
    style = Style(separator if is_csv else ",", line_end, file.needs_bom)
    return replace(table, notices=table.notices + notices, style=style)


def _quoting(quote: str | None) -> Dialect:
    if quote is None:
        return {}
    if quote.lower() in ("none", ""):
        return _NO_QUOTES
    if len(quote) > 1 or quote.isspace() or quote in _SEPARATORS:
        raise InputError(
            f"--quote takes one character that is no separator, or the word none, not {quote!r}."
        )
    return {"quotechar": quote}


def _check_single_quotes(file: TextFile, expected: Sequence[str], dialect: Dialect) -> tuple[str, ...]:
    """Refuse a file that parses only with single quotes. Return a notice if they just wrap its cells."""
    if not (wrapped := _SINGLE_QUOTED.findall(file.head)):
        return ()
    single = {"quotechar": "'", "skipinitialspace": True}
    single["delimiter"] = _separator(file, expected, single)
    if not _is_rectangular(file, single):
        return ()
    if not _is_rectangular(file, dialect):
        raise InputError(f"""{file.name} seems to have its texts in single quotes. Add --quote "'".""")
    is_common = len(wrapped) > file.head.count("\n") / 4
    return ("""many cells are in single quotes. To remove those, add --quote "'".""",) if is_common else ()


def _is_rectangular(file: TextFile, dialect: Dialect) -> bool:
    """Whether the whole file parses, into rows of one width from two cells up."""
    try:
        widths = {len(cells) for _, cells in _records(file, dialect) if non_blank(cells)}
    except InputError:
        return False
    return len(widths) == 1 and widths != {1}


def looks_delimited(file: TextFile, expected: Sequence[str]) -> bool:
    """For a file with no known extension. Plain lines hold commas too, so CSV needs a known header."""
    separator = _separator(file, expected, {})
    top = _first_rows(file, separator, {})
    if any(name.isdecimal() and int(name) > 1 for name in expected):  # The user counts several columns.
        return separator != _NO_SEPARATOR
    if separator == "\t":
        return _consistency(top) >= _MIN_CONSISTENCY or _has_names(top, expected)
    if _consistency(top) < _MIN_CONSISTENCY or (position := named_header(top, expected)) is None:
        return False
    # The sentence "Question, please" also holds a known name, so a header spaced like prose needs two.
    header = top[position]
    is_prose = any(cell.startswith(" ") for cell in header[1:])
    return len(header) > 1 and (not is_prose or sum(_is_name(cell, expected) for cell in header) > 1)


def _is_name(cell: str, expected: Sequence[str]) -> bool:
    return named_header([[cell]], expected) is not None


def _separator(file: TextFile, expected: Sequence[str], quoting: Dialect) -> str:
    tops = {separator: _first_rows(file, separator, quoting) for separator in _SEPARATORS}
    named = [separator for separator, top in tops.items() if _has_names(top, expected)]
    best = max(named or tops, key=lambda separator: _consistency(tops[separator]))
    if named:
        return best
    # If the whole first line is a name such as "text", then ", " below it is prose, not a separator.
    lone_name = (
        named_header([cells[:1] for cells in _first_rows(file, _NO_SEPARATOR, quoting)], expected) == 0
    )
    spaced = any(cell.startswith(" ") for cells in tops[best] for cell in cells[1:])
    if _consistency(tops[best]) >= _MIN_CONSISTENCY and not (lone_name and spaced):
        return best
    if partly_labelled := [separator for separator, top in tops.items() if _ends_in_labels(top)]:
        return partly_labelled[0]
    return "\t" if extension(file.path) == ".tsv" else _NO_SEPARATOR


def _first_rows(file: TextFile, separator: str, quoting: Dialect) -> list[list[str]]:
    """The first rows, read leniently."""
    csv.field_size_limit(limits.MAX_FIELD_CHARACTERS)
    lines = io.StringIO(file.head, newline="")
    rows = list(islice(filter(non_blank, csv.reader(lines, delimiter=separator, **quoting)), 200))
    if separator == "\t":  # An unclosed quote would swallow the later rows, so also try without quoting.
        plain = [line.split("\t") for line in file.head.split("\n")[:200] if line.strip()]
        return max(rows, plain, key=_consistency)
    return rows


def _has_names(top: list[list[str]], expected: Sequence[str]) -> bool:
    position = named_header(top, expected)
    return position is not None and len(top[position]) > 1


def _ends_in_labels(top: list[list[str]]) -> bool:
    """Whether the rows that split end in a few repeated values. Unlabelled rows may lack the separator."""
    lasts = [cells[-1] for cells in top if len(cells) > 1]
    return ColumnProfile(lasts).is_categorical and not any(cell.startswith(" ") for cell in lasts)


def _consistency(top: list[list[str]]) -> float:
    """The share of rows that split into the usual number of cells, not counting a title."""
    widths = Counter(len(cells) for cells in top if len(cells) > 1)
    title = next((position for position, cells in enumerate(top) if len(cells) > 1), 0)
    return max(widths.values()) / (len(top) - min(title, len(top) // 3)) if widths else 0


def _records(file: TextFile, dialect: Dialect, advise: bool = False) -> Iterator[tuple[int, Cells]]:
    csv.field_size_limit(limits.MAX_FIELD_CHARACTERS)
    reader = csv.reader(file.lines(), strict=True, **dialect)
    start = 1
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
            start = reader.line_num + 1
    except csv.Error as error:
        unquoted_works = advise and _is_rectangular(file, dialect | _NO_QUOTES)
        raise InputError(
            f"Cannot read the row that starts on line {start} of {file.name} ({error}). Close every quoted "
            "text, and double the quotes inside it."
            + " If quotes are plain text, add --quote none."
            * unquoted_works
        ) from error


def _quotes_are_text(file: TextFile) -> bool:
    """Spreadsheets quote TSV cells and most data sets do not, so the whole file is parsed both ways."""
    plain: Counter[int] = Counter()
    loose_quote = False
    for _, cells in _records(file, {"delimiter": "\t", **_NO_QUOTES}):
        plain[len(cells)] += bool(non_blank(cells))
        loose_quote = loose_quote or any('"' in cell and not cell.startswith('"') for cell in cells)
    try:
        quoted = Counter(len(cells) for _, cells in _records(file, {"delimiter": "\t"}) if non_blank(cells))
    except InputError:
        return True
    if quoted == plain:
        return loose_quote  # A program that quotes would have quoted that cell.
    return _ragged_rows(plain) <= _ragged_rows(quoted)


def _ragged_rows(widths: Counter[int]) -> int:
    return widths.total() - max(widths.values(), default=0)
