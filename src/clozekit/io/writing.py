"""Writes a `Table` row by row, in the format that the target's extension names."""

import csv
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

from clozekit import atomic
from clozekit.errors import InputError
from clozekit.io.formats.text_file import extension, is_gzipped, open_text
from clozekit.io.table import Cells, Shown, Table, as_json, as_string
from clozekit.progress import log
from clozekit.text import is_formula, printable, without_formula

_DELIMITED = (".csv", ".tsv")
_TEXT_FORMATS = (*_DELIMITED, ".json", ".jsonl", ".ndjson")
_LONE_SURROGATES = "backslashreplace"
"""A lone surrogate has no UTF-8 form, so it is written as the escape that JSON gave it."""


def check_target(target: Path, source: Path) -> None:
    """Refuse a target before any work is spent on it."""
    if extension(target) not in _TEXT_FORMATS and target.suffix.lower() not in (".parquet", ".xlsx"):
        raise InputError(
            f"Cannot tell a format from the name {target}. End it with .xlsx, .parquet, "
            f"or one of {', '.join(_TEXT_FORMATS)} with or without .gz."
        )
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give --out a file name.")
    if target.exists() and source.exists() and target.samefile(source):
        raise InputError(
            f"{target} is the input file, and writing it anew would lose its layout. Choose another."
        )
    atomic.check_writable(target.parent)


def holds_lists(target: Path | None) -> bool:
    return target is not None and extension(target) not in (*_DELIMITED, ".xlsx")


def prepared_for(table: Table, target: Path | None) -> Table:
    """The table with what the target's format must know in advance. Refuses cells that it cannot hold."""
    if target and extension(target) == ".xlsx":
        from clozekit.io.formats.xlsx import check_fits

        check_fits(table)
    if target and extension(target) == ".parquet":
        from clozekit.io.formats.parquet import with_schema

        return with_schema(table)
    return table


def write_table(table: Table, target: Path | None, verbatim: bool = False) -> None:
    """The file appears whole or not at all. With no target, CSV goes to standard output.

    In a CSV or TSV file, a cell that a spreadsheet would run is marked as text, unless `verbatim`.
    """
    if table.format.startswith("xlsx") and (target is None or extension(target) != ".xlsx"):
        table = _with_formulas_as_text(table)
    if target is None:
        with atomic.write_errors_explained("standard output"):
            _print(table, verbatim)
        return
    with atomic.replacing(target) as draft:
        if extension(target) == ".xlsx":
            from clozekit.io.formats.xlsx import write_sheet

            write_sheet(table, draft)
        elif extension(target) == ".parquet":
            from clozekit.io.formats.parquet import write_parquet

            write_parquet(table, draft)
        else:
            encoding = "utf-8-sig" if table.style.bom and extension(target) in _DELIMITED else "utf-8"
            with open_text(
                draft, "w", is_gzipped(target), encoding=encoding, errors=_LONE_SURROGATES
            ) as file:
                file.writelines(_lines(table, extension(target), verbatim))


def _with_formulas_as_text(table: Table) -> Table:
    """A formula with no saved value would leave no trace outside a workbook."""

    def shown(cells: Cells) -> Cells:
        return [cell.stored if isinstance(cell, Shown) and not cell else cell for cell in cells]

    return replace(table, rows=lambda: ((number, shown(cells)) for number, cells in table.rows()))


def _lines(table: Table, kind: str, verbatim: bool) -> Iterator[str]:
    if kind not in _DELIMITED:
        return _json_array(table) if kind == ".json" else (f"{line}\n" for line in _objects(table))
    separator, line_end = "\t" if kind == ".tsv" else table.style.separator, table.style.line_end
    if verbatim:
        return delimited_lines(_strings(table), separator, line_end)
    rows = _strings(table, "Each now starts with an apostrophe. To keep them, add --verbatim or write .xlsx.")
    return delimited_lines((map(without_formula, row) for row in rows), separator, line_end)


def _print(table: Table, verbatim: bool) -> None:
    """A pipe or a redirection gets every cell as it is. A terminal gets escapes for control characters."""
    rows = _strings(table, None if verbatim else "To open the result in one, write it with --out.")
    lines = delimited_lines((map(printable, row) for row in rows) if sys.stdout.isatty() else rows, ",")
    sys.stdout.buffer.writelines(line.encode(errors=_LONE_SURROGATES) for line in lines)
    sys.stdout.buffer.flush()


def _strings(table: Table, formula_advice: str | None = None) -> Iterator[list[str]]:
    """The header and the rows as strings. With `formula_advice`, a notice at the end counts the formulas."""
    formulas, first = 0, ""
    for number, cells in chain(((0, names) for names in table.header_rows()), table.rows()):
        row = [as_string(cell) for cell in cells]
        if formula_advice and (count := sum(map(is_formula, row))):
            formulas, first = formulas + count, first or (f"row {number}" if number else "the header")
        yield row
    if formulas:
        log.warning(
            f"Cells that a spreadsheet would run: {formulas:,} (the first is in {first}). {formula_advice}"
        )


def delimited_lines(rows: Iterable[Iterable[str]], separator: str, line_end: str = "\n") -> Iterator[str]:
    # With `str` as the file's `write`, `writerow` returns the line. CRLF makes it quote cells that hold a CR.
    line = csv.writer(SimpleNamespace(write=str), delimiter=separator, lineterminator="\r\n").writerow
    return (line(row).removesuffix("\r\n") + line_end for row in rows)


def _objects(table: Table) -> Iterator[str]:
    is_own = table.format.startswith("JSON") and len(set(table.header)) == len(table.header)
    keys = table.header if is_own else table.distinct_names()  # A JSON row's key may be empty.
    return (as_json(dict(zip(keys, cells, strict=True))) for _, cells in table.rows())


def _json_array(table: Table) -> Iterator[str]:
    yield "["
    for position, line in enumerate(_objects(table)):
        yield f"{',' if position else ''}\n{line}"
    yield "\n]\n"
