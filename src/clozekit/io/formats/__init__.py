"""Opens any supported file as a `Table`. Each format has a module here."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from clozekit.atomic import write_errors_explained
from clozekit.errors import InputError
from clozekit.io.formats.arff import arff_table, looks_like_arff
from clozekit.io.formats.delimited import delimited_table, looks_delimited
from clozekit.io.formats.folders import folder_table
from clozekit.io.formats.json_files import json_table, looks_like_json
from clozekit.io.formats.lines import fasttext_table, label_first_table, lines_table, looks_like_fasttext
from clozekit.io.formats.text_file import TextFile, extension
from clozekit.io.table import ReadOptions, Table

STANDARD_INPUT = Path("-")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz")
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".docx", ".pdf", ".spacy", ".arrow", ".feather", ".pkl")


@contextmanager
def open_tables(path: Path, options: ReadOptions) -> Iterator[Callable[[Sequence[str]], Table]]:
    """Yield a function from the names that the header may hold to a table, readable inside the block."""
    name = "standard input" if path == STANDARD_INPUT else str(path)
    kind = extension(path)
    if path != STANDARD_INPUT and not path.exists():
        raise InputError(f"There is no file or folder {name}.")
    if options.sheet is not None and kind not in _WORKBOOKS:
        raise InputError(f"--sheet is for xlsx files, and {name} is not one.")
    if options.label_first and (path.is_dir() or kind in _WORKBOOKS + _PARQUET):
        raise InputError(f"--label-first is for text files, and {name} is not one.")

    def table(fields: Sequence[str]) -> Table:
        expected = options.column_names(fields)
        if parts := sorted(path.glob("part-*.parquet")) if path.is_dir() else [path] * (kind in _PARQUET):
            from clozekit.io.formats.parquet import parquet_table

            return parquet_table(path, parts)
        if path.is_dir():
            return folder_table(path, options.encoding)
        if kind in _ARCHIVES + _UNSUPPORTED:
            advice = "Unpack it first" if kind in _ARCHIVES else "Save it as CSV or xlsx"
            raise InputError(f"Cannot read {kind} files such as {name}. {advice}.")
        if kind in _WORKBOOKS:
            from clozekit.io.formats.xlsx import open_sheet

            return stack.enter_context(open_sheet(path, options, expected))
        return _text_table(TextFile(path, name, options.encoding), kind, options, expected)

    with ExitStack() as stack:
        if path == STANDARD_INPUT or not (path.is_file() or path.is_dir()):
            path = stack.enter_context(_copy_of_pipe(path))
        yield table


def _text_table(file: TextFile, kind: str, options: ReadOptions, expected: Sequence[str]) -> Table:
    if not file.head.strip():
        raise InputError(f"{file.name} is empty.")
    if looks_like_arff(file):
        return arff_table(file)
    if options.label_first:
        return label_first_table(file)
    if kind in (".csv", ".tsv"):
        return delimited_table(file, expected, options)
    if kind in (".json", ".jsonl", ".ndjson") or looks_like_json(file):
        return json_table(file, expected, options)
    if looks_like_fasttext(file):
        return fasttext_table(file)
    if options.quote is not None or options.header_rows or looks_delimited(file, expected):
        return delimited_table(file, expected, options)
    return lines_table(file)


@contextmanager
def _copy_of_pipe(path: Path) -> Iterator[Path]:
    """A pipe can be read only once and a table is read several times, so it is copied to a file."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / path.name
        with ExitStack() as stack:
            pipe = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            stack.enter_context(write_errors_explained(tempfile.gettempdir()))
            shutil.copyfileobj(pipe, stack.enter_context(copy.open("wb")))
        yield copy
