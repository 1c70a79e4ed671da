"""How a row's cells become the texts that a model reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from clozekit.errors import InputError, listing
from clozekit.io import limits
from clozekit.io.nested.paths import leaf_paths, lookup
from clozekit.io.table import Cells, Table, as_text


@dataclass(frozen=True)
class Texts:
    """A table's text columns: one, a pair, or any number that are joined into one text."""

    table: Table
    columns: Sequence[int]
    join: bool = False

    @property
    def references(self) -> list[str | int]:
        return [self.table.reference(column) for column in self.columns]

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the texts that `read` gives."""
        if self.join:
            return ("text",)
        names = tuple(reference for reference in self.references if isinstance(reference, str))
        return names if len(names) == len(self.columns) else ("text", "text_pair")[: len(self.columns)]

    def header(self, labels: Sequence[int] = ()) -> tuple[str, ...]:
        """Return the table's own, or else names by which a copy of the file is read as the file was."""
        if self.table.has_header:
            return self.table.header
        names = {} if self.join else dict(zip(self.columns, self.fields, strict=True))
        if len(labels) == 1:
            names[labels[0]] = "label"
        return tuple(names.get(column, name) for column, name in enumerate(self.table.distinct_names()))

    def __str__(self) -> str:
        plural = "s" * (len(self.columns) > 1)
        return f"text {'joined ' * self.join}from column{plural} {listing(self.references)}"

    def read(self, number: int, cells: Cells) -> tuple[str, ...]:
        """A row's texts. A blank one is empty."""
        texts = tuple(self._text(number, cells[column], column) for column in self.columns)
        if self.join:
            texts = (joined(texts),)
            limits.check_field(len(texts[0]), f"Row {number} of {self.table.name}")
        return texts

    def _text(self, number: int, cell: object, column: int) -> str:
        table = self.table
        if isinstance(cell, list | dict):
            name = str(table.reference(column))
            inner = f"{name}.0" if isinstance(cell, list) else name
            path = next(leaf_paths(lookup({name: cell}, inner), inner), None) if table.has_header else None
            raise InputError(
                f"Row {number} of {table.name} has a list or an object, not a text, in column {name!r}. "
                f"Give --text another column{f', or a path such as {path!r}' if path else ''}."
            )
        if isinstance(cell, str):
            limits.check_field(len(cell), f"Row {number} of {table.name}")
        return as_text(cell)


def joined(cells: Iterable[object]) -> str:
    """One text, with a blank line between the cells that are not blank."""
    return "\n\n".join(filter(None, map(as_text, cells)))
