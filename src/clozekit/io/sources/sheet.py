"""A file that is being labelled: all of its rows, which are written again with more labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path

from clozekit.data.examples import Row, text_id
from clozekit.errors import InputError
from clozekit.io.formats import STANDARD_INPUT, open_tables
from clozekit.io.label_sets import label_writer
from clozekit.io.layout.columns import ColumnFinder
from clozekit.io.layout.header import header_copies
from clozekit.io.layout.label_columns import columns_of_classes
from clozekit.io.layout.names import AUDIT_COLUMN, AUDIT_MARK, name_key
from clozekit.io.layout.texts import Texts
from clozekit.io.nested import flattened
from clozekit.io.predicted import SheetPrediction, read_predictions, typed_over
from clozekit.io.sources.reading import log_notices, read_file
from clozekit.io.table import ReadOptions, Table, is_blank, non_blank
from clozekit.io.writing import holds_lists
from clozekit.labels import Label, as_set
from clozekit.progress import log

Names = tuple[str, ...]
"""A row's labels, as a person reads them: one, or in a multi-label task any number."""


@dataclass(frozen=True)
class Sheet:
    table: Table
    """Held in memory. It has a header and a label column, even if the file has neither."""
    label_column: int
    options: ReadOptions
    """How to read the table back, once it is written."""
    fields: tuple[str, ...]
    rows: dict[int, Row]
    """The texts, by row number. A row with no text is left out."""
    labels: dict[int, Names]
    """Those that the file has, by row number."""
    classes: dict[str, Label]
    """The file's classes by name. They may be numbers."""
    audit_column: int | None = None
    predictions: dict[int, SheetPrediction] = field(default_factory=dict)
    """By row number, in a file that `predict` wrote."""

    @cached_property
    def audit(self) -> list[bool]:
        """For each of `rows`, in order, whether the file marks it as drawn at random."""
        at, cells = self.audit_column, dict(self.table.rows())
        return [at is not None and not is_blank(cells[number][at]) for number in self.rows]

    @cached_property
    def audit_name(self) -> str:
        """The name of the audit column, or the name that it would get."""
        if self.audit_column is not None:
            return self.table.header[self.audit_column]
        names = chain([AUDIT_COLUMN], (f"{AUDIT_COLUMN}_{number}" for number in count(2)))
        return next(name for name in names if name_key(name) not in map(name_key, self.table.header))

    @cached_property
    def ids(self) -> dict[int, str]:
        """By row number, an id that copies of a text share, and that outlasts sorting the file."""
        return {number: text_id(row) for number, row in self.rows.items()}

    @cached_property
    def first_rows(self) -> dict[str, int]:
        """By id, the first row that has the text."""
        first: dict[str, int] = {}
        for number, key in self.ids.items():
            first.setdefault(key, number)
        return first

    def text(self, key: str) -> Row:
        return self.rows[self.first_rows[key]]

    def labels_by_text(self) -> dict[str, Names]:
        """By id, the labels of the first copy that has any."""
        return {self.ids[number]: labels for number, labels in reversed(self.labels.items())}

    def with_labels(
        self, labels: Mapping[int, Names], target: Path, audit: Sequence[bool] | None = None
    ) -> Table:
        """The table to write to `target`. `labels` are by row number, and replace the file's own.

        So does `audit`, which is like the property. The column is added once a row needs it.
        """
        names = {name for each in labels.values() for name in each}
        # A column has one type, so numbers stay numbers only until a class with a name joins them.
        are_numbers = all(not isinstance(self.classes.get(name, name), str) for name in names)
        as_cell = list if holds_lists(target) else label_writer(names)
        column: dict[int, object] = dict.fromkeys(self.rows)
        for number, each in labels.items():
            typed = [self.classes[name] if are_numbers else name for name in each]
            column[number] = as_cell(typed) if self.options.multi_label else typed[0]

        table = _with_column(self.table, self.label_column, self.table.header[self.label_column], column)
        if audit is None or (self.audit_column is None and not any(audit)):
            return table
        marks = {number: AUDIT_MARK if mark else None for number, mark in zip(self.rows, audit, strict=True)}
        at = len(table.header) if self.audit_column is None else self.audit_column
        return _with_column(table, at, self.audit_name, marks)


def _with_column(table: Table, at: int, name: str, column: Mapping[int, object]) -> Table:
    """The table with these cells, by row number, in its column `at` or in a new last column."""
    rows = []
    for number, cells in table.rows():
        own = None if at == len(cells) else cells[at]
        rows.append((number, [*cells[:at], column.get(number, own), *cells[at + 1 :]]))
    header = (*table.header[:at], name, *table.header[at + 1 :])
    return replace(table, header=header, rows=lambda: iter(rows), edited=table.edited | {at})


def read_sheet(path: Path, options: ReadOptions) -> Sheet:
    """As `fit` reads it, but no row needs a label, and `options.label` may name a column to add.

    Where `options.classes` are given, a column that holds none of them is never guessed to be the labels.
    """
    if path == STANDARD_INPUT or (path.exists() and not path.is_file() and not path.is_dir()):
        raise InputError("Labels need a file to belong to, and this is a pipe. Save it as a file first.")
    with open_tables(path, options) as table_with:
        own = table_with(()).in_memory()
    table = flattened(own, options.column_names())
    filled = [cells for _, cells in table.rows() if non_blank(cells)]
    if not filled:
        raise InputError(f"{table.name} has no rows.")

    wanted = options.label or "label"
    is_new = bool(options.label) and not wanted.isdecimal()
    is_new = is_new and name_key(wanted) not in map(name_key, table.header)
    finder = ColumnFinder(table, filled, replace(options, label=None) if is_new else options)
    texts = finder.texts()
    predictions = read_predictions(table, options)
    if any(isinstance(each.label, tuple) for each in predictions.values()):
        options = replace(options, multi_label=True)
    # A labelling tool's export says where its labels are, and predictions say what the classes are.
    if options.classes and not (is_new or finder.given_labels or predictions) and table.label_columns is None:
        names = tuple(str(table.reference(column)) for column in columns_of_classes(finder, texts.columns))
        options = replace(options, label=names[0]) if len(names) == 1 else replace(options, indicators=names)
        is_new = not names
    if is_new:
        reading = None
        log.info(f"{table.name}: {texts}. A column is added for the labels.")
        log_notices(table)
        headers = header_copies(table, texts.columns)
    else:
        reading = read_file(path, options, keep_unlabelled=True, needs_labels=False)
        headers = set(reading.skipped.get("a copy of the header", ()))
    rows = {number: texts.read(number, cells) for number, cells in table.rows()}
    rows = {number: row for number, row in rows.items() if all(row) and number not in headers}
    if not rows:
        raise InputError(f"No row of {table.name} has a {texts}. Choose another column with --text.")

    given = dict(zip(reading.numbers, reading.examples.labels, strict=True)) if reading else {}
    sets = {number: as_set(cell) for number, cell in given.items()}
    predicted = {label for each in predictions.values() for label in as_set(each.label)}
    references = reading.label_columns if reading else []
    audit_column = finder.audit_column()
    if table.format != own.format:  # A labelling tool's export would be read back with the tool's labels.
        texts, references, audit_column = _texts_alone(texts), [], None
    table, label_column = _with_label_column(texts, references, wanted)
    # Corrections move to the label column, or they would overrule the answers that are written there.
    for column in reading.corrections if reading else ():
        table = _with_column(table, column, table.header[column], dict.fromkeys(given))
    for column, said in typed_over(table).items():
        table = _with_column(
            table, column, table.header[column], {at: said[at] for at in said if at in given}
        )
    return Sheet(
        table,
        label_column,
        ReadOptions(
            text=tuple(str(table.reference(column)) for column in texts.columns),
            label=str(table.reference(label_column)),
            header_rows=1 + len(table.subheader),
            join=texts.join,
            multi_label=options.multi_label or bool(reading and reading.examples.is_multi_label),
        ),
        texts.fields,
        rows,
        labels={number: tuple(map(str, labels)) for number, labels in sets.items()},
        classes={str(label): label for label in (*sorted(predicted), *sorted(set().union(*sets.values())))},
        audit_column=audit_column,
        predictions={number: each for number, each in predictions.items() if number in rows},
    )


def _texts_alone(texts: Texts) -> Texts:
    rows = [(number, [cells[column] for column in texts.columns]) for number, cells in texts.table.rows()]
    header = tuple(texts.table.header[column] for column in texts.columns)
    table = Table(texts.table.name, texts.table.format, header, lambda: iter(rows))
    return replace(texts, table=table, columns=range(len(header)))


def _with_label_column(texts: Texts, references: list[str | int], name: str) -> tuple[Table, int]:
    """The table with a header, and the position of its label column. `references` are the file's own.

    If it has none, or a 0/1 column for each class, a blank column called `name` is added.
    """
    table = texts.table
    if len(references) == 1:
        column = [table.reference(each) for each in range(len(table.header))].index(references[0])
        return replace(table, header=texts.header([column])), column
    column, header = len(table.header), texts.header()
    name = name if table.has_header else "label"
    name = f"{name}_{column + 1}" if name_key(name) in map(name_key, header) else name
    rows = [(number, [*cells, None]) for number, cells in table.rows()]
    return replace(table, header=(*header, name), rows=lambda: iter(rows)), column
