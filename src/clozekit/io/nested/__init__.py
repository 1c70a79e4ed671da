"""Brings values that are nested in a row's lists and objects out as columns of their own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from clozekit.io.nested.exports import EXPORTS, Record
from clozekit.io.nested.paths import lookup
from clozekit.io.table import Cells, Table, sample


def flattened(table: Table, names: Sequence[str], labels: bool = True) -> Table:
    """The table with columns added for a known export's texts, and for the dotted paths among `names`.

    With `labels`, an export's labels become columns too, and replace any column of the same name.
    Without, the table's own cells all stay as they are, in the first columns.
    """
    own = table.header
    records = [dict(zip(own, cells, strict=True)) for _, cells in sample(table.rows)]
    if paths := [name for name in names if name not in own and name.startswith(tuple(f"{c}." for c in own))]:
        table, _ = _with_columns(table, lambda record: {path: lookup(record, path) for path in paths})
    export = next((export for export in EXPORTS if records and export.matches(records)), None)
    if export is None:
        return table
    table = replace(table, format=f"{table.format} from {export.tool}")
    if export.texts:
        table, columns = _with_columns(table, export.texts)
        table = replace(table, text_columns=columns)
    if labels:
        table, columns = _with_columns(table, export.labels, overwrite=True)
        table = replace(table, label_columns=columns)
    return table


def _with_columns(
    table: Table, values: Callable[[Record], Record], overwrite: bool = False
) -> tuple[Table, list[int]]:
    """The table with a column for each name that `values` gives a value in some row, and their positions."""

    def found(cells: Cells) -> Record:
        return values(dict(zip(table.header, cells, strict=True)))

    names = {
        name: None for _, cells in table.rows() for name, cell in found(cells).items() if cell is not None
    }
    header = (*table.header, *(name for name in names if name not in table.header))
    columns = [header.index(name) for name in names]
    written = [column for column in columns if overwrite or column >= len(table.header)]

    def rows() -> Iterator[tuple[int, Cells]]:
        for number, cells in table.rows():
            new, row = found(cells), [*cells, *[None] * (len(header) - len(cells))]
            for column in written:
                row[column] = new.get(header[column])
            yield number, row

    return replace(table, header=header, rows=rows, edited=table.edited.union(written)), columns
