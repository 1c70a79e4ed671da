"""Parquet. A file's own columns are copied as Arrow has them, and never by way of Python's types."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clozekit.errors import InputError, first_line
from clozekit.io import limits
from clozekit.io.table import Cell, Cells, JsonNumber, Table, as_string, chunks

_ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_SPARK_TYPES = {"bool": "boolean", "int64": "long", "date32[day]": "date", "timestamp[us]": "timestamp"}


def parquet_table(path: Path, parts: Sequence[Path]) -> Table:
    """`parts` are the file itself, or the files in a folder that Spark wrote."""
    unit = "ns" if any(map(_needs_nanoseconds, parts)) else "us"
    with _opened(parts[0], unit) as file:
        schema = file.schema_arrow

    def pieces() -> Iterator[pa.Table]:
        yield pa.Table.from_batches([], schema)  # So that even a file with no rows gives its schema.
        for part in parts:
            with _opened(part, unit) as file:
                for batch in file.iter_batches(batch_size=1000, use_threads=False):
                    yield pa.Table.from_batches([batch], schema)

    def cells() -> Iterator[Cells]:
        for piece in pieces():
            with _reporting_damage(path):
                yield from zip(*map(_values, piece.columns), strict=True)

    table = Table(str(path), "Parquet", tuple(schema.names), lambda: enumerate(cells(), 1))
    return replace(table, arrow=pieces, class_names=_class_names(schema))


def _needs_nanoseconds(path: Path) -> bool:
    """Whether Spark's or Hive's timestamps have some. That unit overflows outside 1677 to 2262."""
    with _opened(path, "us") as coarse, _opened(path, "ns") as fine:
        pairs = zip(coarse.schema_arrow, fine.schema_arrow, strict=True)
        names = [one.name for one, other in pairs if one.type != other.type]
        micros, nanos = coarse.read(names), fine.read(names)
    try:
        return micros.cast(nanos.schema) != nanos
    except pa.ArrowInvalid:
        return False


def _values(column: pa.ChunkedArray) -> list[object]:
    if column.type != pa.time64("ns"):
        with suppress(OverflowError, ValueError):
            return column.to_pylist()
    return list(map(_value, column))


def _value(scalar: pa.Scalar) -> object:
    """Return as text what Python's types cannot hold: a year past 9999, or a time with nanoseconds."""
    if not (scalar.type == pa.time64("ns") and scalar.is_valid and scalar.value % 1000):
        with suppress(OverflowError, ValueError):
            return scalar.as_py()
    if isinstance(scalar, pa.StructScalar):
        return {name: _value(each) for name, each in scalar.items()}
    if isinstance(scalar, pa.ListScalar):
        return list(map(_value, scalar.values))
    return scalar.cast(pa.string()).as_py()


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
def _opened(path: Path, int96_unit: str) -> Iterator[pq.ParquetFile]:
    # By default a whole row group is read at once, and that may be the whole file.
    options = {"buffer_size": 1 << 20, "pre_buffer": False, "coerce_int96_timestamp_unit": int96_unit}
    with _reporting_damage(path), pq.ParquetFile(path, **options) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        limits.check_unpacked(sum(group.total_byte_size for group in groups), str(path))
        yield file


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}") from error


def with_schema(table: Table) -> Table:
    """A Parquet file's own columns keep their types. So does any other of one simple type, or of lists."""
    own, metadata = _own_fields(table), next(table.arrow()).schema.metadata if table.arrow else None
    kinds: dict[int, set[pa.DataType]] = {at: set() for at in range(len(table.header)) if at not in own}
    for _, cells in table.rows() if kinds else ():
        for at, seen in kinds.items():
            seen.add(_type_of(cells[at]))
    fields = [
        own[at] if at in own else pa.field(name, _common_type(kinds[at]))
        for at, name in enumerate(table.distinct_names())
    ]
    return replace(table, schema=pa.schema(fields, metadata))


def _own_fields(table: Table) -> dict[int, pa.Field]:
    """Return by position the columns that are still as a Parquet file has them."""
    schema = next(table.arrow()).schema if table.arrow else ()
    return {at: field for at, field in enumerate(schema) if at not in table.edited}


def _type_of(cell: object) -> pa.DataType:
    if cell is None:
        return pa.null()
    if isinstance(cell, list):
        if not all(isinstance(item, str | int) for item in cell):
            return pa.string()
        return pa.list_(_common_type(set(map(_type_of, cell))) if cell else pa.null())
    if isinstance(cell, JsonNumber):
        return pa.float64() if cell.fits_float else pa.string()
    is_too_long = isinstance(cell, int) and abs(cell) > 2**53
    return pa.string() if is_too_long else _ARROW_TYPES.get(type(cell), pa.string())


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """Return strings for a column of mixed types."""
    kinds = kinds - {pa.null()}
    if kinds and all(map(pa.types.is_list, kinds)):
        return pa.list_(_common_type({kind.value_type for kind in kinds}))
    if kinds == {pa.int64(), pa.float64()}:
        return pa.float64()
    return kinds.pop() if len(kinds) == 1 else pa.string()


def write_parquet(table: Table, path: Path) -> None:
    """The table must have a schema."""
    own = _own_fields(table)
    fields = [
        field if at in own else field.with_name(name)
        for at, (field, name) in enumerate(zip(table.schema, table.distinct_names(), strict=True))
    ]
    schema = pa.schema(fields, _footer(table, fields))
    take = _row_taker(table.arrow()) if table.arrow else None
    with pq.ParquetWriter(path, schema) as writer:
        for chunk in chunks(table.rows()):
            taken = take([number for number, _ in chunk]).columns if take else []
            arrays = [
                taken[at] if at in own else _array([cells[at] for _, cells in chunk], field.type)
                for at, field in enumerate(fields)
            ]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _row_taker(pieces: Iterator[pa.Table]) -> Callable[[Sequence[int]], pa.Table]:
    """Return a function from row numbers to those rows. It never goes back to an earlier piece."""
    piece, start = next(pieces), 1

    def take(numbers: Sequence[int]) -> pa.Table:
        nonlocal piece, start
        runs: list[tuple[pa.Table, int, int]] = []
        for number in numbers:
            while number >= start + len(piece):
                piece, start = next(pieces), start + len(piece)
            at = number - start
            first = runs.pop()[1] if runs and runs[-1][0] is piece and runs[-1][2] == at else at
            runs.append((piece, first, at + 1))
        return pa.concat_tables(each[first:end] for each, first, end in runs)

    return take


def _footer(table: Table, fields: Sequence[pa.Field]) -> dict[bytes, bytes]:
    """Return the file's metadata. Other programs keep their own list of the columns there, and trust it."""
    metadata = table.schema.metadata or {}
    footer = {key: value for key, value in metadata.items() if not key.endswith(b".schema")}
    if table.edited:
        footer.pop(b"pandas", None)
    # Spark's list is extended, since it alone says which columns are instants, intervals or vectors.
    with suppress(LookupError, TypeError, ValueError):
        spark, own = json.loads(footer.pop(_SPARK_SCHEMA)), _own_fields(table)
        known = {each["name"]: each for each in spark["fields"]}
        spark["fields"] = [
            known[each.name] if at in own else _spark_field(each) for at, each in enumerate(fields)
        ]
        footer[_SPARK_SCHEMA] = json.dumps(spark).encode()
    return footer


def _spark_field(field: pa.Field) -> dict[str, object]:
    def described(kind: pa.DataType) -> object:
        if pa.types.is_list(kind):
            return {"type": "array", "elementType": described(kind.value_type), "containsNull": True}
        if pa.types.is_struct(kind):
            return {"type": "struct", "fields": list(map(_spark_field, kind))}
        return _SPARK_TYPES.get(str(kind), str(kind))

    return {"name": field.name, "type": described(field.type), "nullable": True, "metadata": {}}


def _array(column: Cells, kind: pa.DataType) -> pa.Array:
    return pa.array([_converted(cell, kind) for cell in column], kind)


def _converted(cell: Cell, kind: pa.DataType) -> object:
    if cell is not None and pa.types.is_list(kind):
        return [_converted(item, kind.value_type) for item in cell]
    is_text = cell is not None and pa.types.is_string(kind)
    return as_string(cell).encode(errors="backslashreplace") if is_text else cell
