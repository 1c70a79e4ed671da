"""Whatever is written is read back, cell for cell."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clozekit.io.formats import open_tables
from clozekit.io.table import ReadOptions, Table, as_string
from clozekit.io.writing import prepared_for, write_table

HEADER = ("id", "text", "label")
AWKWARD = [*"\"',;|\t\r\n\0 =\\\ufeff\u2028", "\r\n", "NA", "007", "_x000D_", "text", "label"]
CHARACTERS = (st.integers(0, 0x7F) | st.integers(0x80, 0xD7FF) | st.integers(0xE000, 0x10FFFF)).map(chr)
CELLS = st.lists(st.sampled_from(AWKWARD) | CHARACTERS, max_size=8).map("".join)


@pytest.mark.parametrize("kind", ["csv", "tsv", "csv.gz", "json", "jsonl", "jsonl.gz", "parquet", "xlsx"])
@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(texts=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6))
def test_written_cells_are_read_back(tmp_path_factory, kind, texts):
    rows = [[str(number), *cells] for number, cells in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / f"round-trip.{kind}"
    write_table(
        prepared_for(Table("rows", "memory", HEADER, lambda: enumerate(rows, 1)), path), path, verbatim=True
    )
    with open_tables(path, ReadOptions()) as table_with:
        table = table_with(())
        assert table.header == HEADER
        assert [[as_string(cell) for cell in cells] for _, cells in table.rows()] == rows
