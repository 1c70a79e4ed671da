"""A copy of a file's rows, with each one's row number and what was found about it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from clozekit.data.examples import Examples
from clozekit.io.label_sets import label_writer
from clozekit.io.layout.names import name_key
from clozekit.io.table import Cells, Table
from clozekit.io.writing import holds_lists, prepared_for, write_table
from clozekit.labels import Label


def examples_table(examples: Examples, numbers: Sequence[int]) -> Table:
    """For a named data set, which has no file."""
    cells = [[*row, label] for row, label in zip(examples.rows, examples.labels, strict=True)]
    header = (*examples.fields, "label")
    return Table("the data set", "data set", header, lambda: zip(numbers, cells, strict=True))


def write_sheet(
    table: Table,
    names: Sequence[str],
    findings: Mapping[int, Cells],
    classes: Sequence[Label],
    target: Path,
    verbatim: bool = False,
) -> None:
    """`findings` holds the cells of the new columns `names`, by row number. Other rows get blank ones."""
    written = label_writer(classes)

    def rows() -> Iterator[tuple[int, Cells]]:
        for number, cells in table.rows():
            found = findings.get(number, [None] * len(names))
            if not holds_lists(target):
                found = [written(cell) if isinstance(cell, list) else cell for cell in found]
            yield number, [*cells, *found, number]

    header = table.header + free_names((*names, "row"), table.header)
    sheet = replace(table, header=header, rows=rows)
    write_table(prepared_for(sheet, target), target, verbatim)


def free_names(names: Sequence[str], header: Sequence[str]) -> tuple[str, ...]:
    """All take the same suffix, so that they can be seen to belong together."""
    taken = set(map(name_key, header))
    suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
    candidates = (tuple(name + suffix for name in names) for suffix in suffixes)
    return next(each for each in candidates if taken.isdisjoint(map(name_key, each)))
