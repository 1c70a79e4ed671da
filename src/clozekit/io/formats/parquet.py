"""Parquet."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clozekit.errors import InputError, first_line
from clozekit.io import limits
from clozekit.io.table import Cells, Table, as_string, chunks

_ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}


def parquet_table(path: Path) -> Table:
    with _opened(path) as file:
        schema, groups = file.schema_arrow, map(file.metadata.row_group, range(file.num_row_groups))
        limits.check_unpacked(sum(group.total_byte_size for group in groups), str(path))

    def cells() -> Iterator[Cells]:
        with _opened(path) as file:
            for batch in file.iter_batches(batch_size=1000, use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    table = Table(str(path), "Parquet", tuple(schema.names), lambda: enumerate(cells(), 1))
    return replace(table, schema=schema, class_names=_class_names(schema))


def _class_names(schema: pa.Schema) -> dict[int, list[str]]:
    """The names of Hugging Face's ClassLabel columns, which `datasets` keeps in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except (LookupError, TypeError, ValueError):
        return {}
    names = {}
    for column, field in enumerate(schema):
        feature, kind = features.get(field.name), field.type
        if pa.types.is_list(kind) and isinstance(feature, dict):
            feature, kind = feature.get("feature"), kind.value_type
        if pa.types.is_integer(kind) and isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            names[column] = feature.get("names") or []
    return names


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # By default a whole row group is read at once, and that may be the whole file.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}") from error


def with_schema(table: Table) -> Table:
    """A column of one simple type keeps it, and any other is written as strings."""
    if table.schema is not None:
        return table
    kinds: list[set[type]] = [set() for _ in table.header]
    for _, cells in table.rows():
        for seen, cell in zip(kinds, cells, strict=True):
            if cell is not None:
                seen.add(str if isinstance(cell, int) and abs(cell) > 2**53 else type(cell))
    types = [{float} if seen == {int, float} else seen for seen in kinds]
    arrow_types = [
        _ARROW_TYPES.get(seen.pop(), pa.string()) if len(seen) == 1 else pa.string() for seen in types
    ]
    return replace(table, schema=pa.schema(zip(table.distinct_names(), arrow_types, strict=True)))


def write_parquet(table: Table, path: Path) -> None:
    """The table must have a schema."""
    fields = [field.with_name(name) for field, name in zip(table.schema, table.distinct_names(), strict=True)]
    schema = pa.schema(fields, table.schema.metadata)
    with pq.ParquetWriter(path, schema) as writer:
        for chunk in chunks(table.rows()):
            columns = zip(*(cells for _, cells in chunk), strict=True)
            writer.write_batch(pa.record_batch(list(map(_array, columns, schema.types)), schema=schema))


def _array(column: Cells, kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        column = [
            None if cell is None else as_string(cell).encode(errors="backslashreplace") for cell in column
        ]
    return pa.array(column, kind)
