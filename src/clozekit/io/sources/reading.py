"""Reads the labelled rows of a user's file or folder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from clozekit.data.examples import Examples, Row
from clozekit.errors import InputError, listing
from clozekit.io.formats import open_tables
from clozekit.io.label_sets import has_several, is_indicator, joined_verdicts, label_sets, marked_classes
from clozekit.io.labels import Unlabelled, label_cells, single_labels
from clozekit.io.layout.columns import ColumnFinder
from clozekit.io.layout.header import header_copies
from clozekit.io.layout.label_columns import label_columns
from clozekit.io.layout.texts import Texts
from clozekit.io.nested import flattened
from clozekit.io.predicted import NoCorrectionsError, TypedColumns
from clozekit.io.table import Cells, ReadOptions, Table, is_blank, non_blank, row_count
from clozekit.labels import RowLabel
from clozekit.progress import log

_NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Reading:
    """A file's examples, and how they were found."""

    examples: Examples
    format: str
    text_columns: list[str | int]
    label_columns: list[str | int]
    """One, or a 0/1 column for each class."""
    numbers: list[int]
    """The row that each example came from."""
    skipped: dict[str, list[int]]
    """The rows left out, by reason."""
    splits: tuple[str, ...] = ()
    """The splits of a JSON file that has them under keys."""
    joined: bool = False
    """Whether the text columns were joined into one text."""
    unlabelled: list[Row] = field(default_factory=list)
    """The texts whose label is blank, if they were asked for."""
    table: Table | None = None
    """The file's rows that are not blank, held in memory. A named data set has none."""
    guessed_column: str | int | None = None
    """The labels' column, if neither the user nor the file's format said which it is."""
    corrections: Sequence[int] = ()
    """The positions of any columns whose cells replaced those labels."""


def read_examples(
    path: Path, options: ReadOptions = _NO_OPTIONS, *, fields: tuple[str, ...] = ()
) -> Examples:
    """The labelled rows of a file, or of a folder with one folder per class.

    `fields` are the text columns that a model or another split had. Columns of those names are preferred,
    and exactly as many texts per row are returned.
    """
    return read_file(path, options, fields=fields).examples


def read_file(
    path: Path,
    options: ReadOptions = _NO_OPTIONS,
    *,
    fields: tuple[str, ...] = (),
    keep_unlabelled: bool = False,
    needs_labels: bool = True,
) -> Reading:
    """With `keep_unlabelled`, rows with a blank label are not skipped, but kept apart."""
    table, rows = _non_blank_rows(path, options, fields)
    finder = ColumnFinder(table, list(rows.values()), options)
    texts = finder.texts(fields)
    if typed := TypedColumns.find(finder, texts.columns):
        columns, corrections = typed.labels, typed.corrections
    else:
        columns, corrections = label_columns(finder, texts.columns, bool(fields), needs_labels), []
    if table.doubt and table.has_header and non_blank(finder.rows[0][column] for column in columns):
        raise InputError(f"{table.name}: {table.doubt}")
    references = [table.reference(column) for column in columns]
    source = f"label from column{'s' * (len(columns) > 1)} {listing(references)}"
    source += f", corrected in {listing(map(table.reference, corrections))}" if corrections else ""
    log.info("%s: %s, %s.", table.name, texts, source if columns else "and no label column")
    log_notices(table)
    _warn_of_extra_cells(table, rows, [*texts.columns, *columns, *corrections])

    headers = header_copies(table, [*columns, *texts.columns])
    row_texts = {number: texts.read(number, cells) for number, cells in rows.items()}
    if options.multi_label and len(columns) == 1:
        rows = joined_verdicts(rows, row_texts, columns[0], table.name)
    given = _label_cells(finder, rows, columns, headers)
    given = typed.corrected(given, rows) if typed else given
    several = [number for number in rows if has_several(given[number]) and all(row_texts[number])]
    multi_label = options.multi_label or len(columns) > 1 or bool(several)
    if several and not options.multi_label:
        log.info("%s: read as multi-label, since row %d has several labels.", table.name, several[0])

    kept, unlabelled, skipped = [], [], defaultdict(list)
    for number, cell in given.items():
        row = row_texts[number]
        is_labelled = not isinstance(cell, Unlabelled) or (multi_label and cell.is_empty_set)
        if not is_labelled and not (keep_unlabelled and cell.reason == Unlabelled.reason):
            skipped[cell.reason].append(number)
        elif not all(row):
            skipped["no text"].append(number)
        elif number in headers:
            skipped["a copy of the header"].append(number)
        elif is_labelled:
            kept.append(number)
        else:
            unlabelled.append(row)
    if not kept and needs_labels:
        if typed:
            raise NoCorrectionsError(table.name)
        has_others = len(table.header) > len(texts.columns) + len(columns) and not path.is_dir()
        raise InputError(
            f"No row of {table.name} has both a {texts} and a {source}. "
            f"Label some rows{', or choose another column with --label' * has_others}."
        )
    _log_skipped(table, skipped)

    cells = [given[number] for number in kept]
    labels: list[RowLabel] = (
        label_sets(cells, kept, table.name, options.classes)
        if multi_label
        else single_labels(cells, kept, table.name)
    )
    if len(columns) == 1 and not multi_label and 1 < len(labels) == len(set(labels)):
        _warn_of_lone_labels(finder, texts, kept, list(rows))
    # In a file with only a text and one more column, and no header, there is nothing to guess between.
    is_only_choice = not table.has_header and len(table.header) == len(texts.columns) + 1
    is_guessed = len(columns) == 1 and not (finder.given_labels or table.label_columns or is_only_choice)
    audit_column = finder.audit_column()
    marks = [audit_column is not None and not is_blank(rows[number][audit_column]) for number in kept]
    examples = Examples(
        texts.fields, [row_texts[number] for number in kept], labels, audit=marks if any(marks) else None
    )
    return Reading(
        examples,
        table.format,
        texts.references,
        references,
        kept,
        dict(skipped),
        table.splits,
        texts.join,
        unlabelled,
        replace(table, header=texts.header(columns)),
        references[0] if is_guessed else None,
        corrections,
    )


def read_texts(path: Path, options: ReadOptions, fields: tuple[str, ...] = ()) -> tuple[Texts, list[Row]]:
    """The text columns, and every row that has a text, with a label or without."""
    table, rows = _non_blank_rows(path, options, fields)
    texts = ColumnFinder(table, list(rows.values()), options).texts(fields)
    log.info("%s: %s.", table.name, texts)
    log_notices(table)
    return texts, [row for number, cells in rows.items() if all(row := texts.read(number, cells))]


def log_notices(table: Table) -> None:
    for notice in filter(None, [*table.notices, table.doubt]):
        log.warning("%s: %s", table.name, notice)


def _non_blank_rows(
    path: Path, options: ReadOptions, fields: tuple[str, ...]
) -> tuple[Table, dict[int, Cells]]:
    with open_tables(path, options) as table_with:
        table = table_with(fields).in_memory()
    rows = [(number, cells) for number, cells in table.rows() if not all(map(is_blank, cells))]
    if not rows:
        raise InputError(f"{table.name} has no rows.")
    names = options.column_names([*fields, *filter(None, [options.trained_label])])
    table = flattened(replace(table, rows=lambda: iter(rows)), names)
    return table, dict(table.rows())


def _label_cells(
    finder: ColumnFinder, rows: dict[int, Cells], columns: Sequence[int], headers: set[int]
) -> dict[int, RowLabel]:
    """Each row's label, list of labels or `Unlabelled`. The rows in `headers` repeat the header."""
    table = finder.table
    if len(columns) == 1:
        column = [cells[columns[0]] for cells in rows.values()]
        return dict(zip(rows, label_cells(column, table.class_names.get(columns[0], ())), strict=True))
    # Each cell names a label where the columns repeat one name, as Jira's do, or where none holds marks.
    are_repeats = bool(columns) and {*columns} <= {*finder.repeats(min(columns))}
    groups = [columns] if are_repeats else [[column] for column in columns]
    if not any(is_indicator(cells[at] for cells in rows.values() for at in group) for group in groups):
        lists = [non_blank(cells[column] for column in columns) or None for cells in rows.values()]
        return dict(zip(rows, label_cells(lists), strict=True))
    return {
        number: None if number in headers else marked_classes(table, number, cells, columns)
        for number, cells in rows.items()
    }


def _log_skipped(table: Table, skipped: dict[str, list[int]]) -> None:
    for reason, numbers in skipped.items():
        count = row_count(len(numbers))
        log.warning("%s: skipped %s with %s (%s).", table.name, count, reason, listing(numbers, most=5))


def _warn_of_lone_labels(finder: ColumnFinder, texts: Texts, kept: list[int], numbers: list[int]) -> None:
    """Name the likely cause where no label is in more than one row."""
    if len(kept) > 3 and all(finder.profile(column).is_categorical for column in texts.columns):
        cause = "the texts repeat. Check that --text and --label are not swapped"
    elif kept[0] == numbers[0] and all(later - earlier > 1 for earlier, later in pairwise(kept)):
        cause = "the rows below it have none. If those cells were merged, fill the labels down"
    else:
        return
    log.warning("%s: each label is in one row only, and %s.", finder.table.name, cause)


def _warn_of_extra_cells(table: Table, rows: dict[int, Cells], used: Sequence[int]) -> None:
    """Cells to the right of the header's last name are often the rest of a badly quoted text."""
    named = (
        column for names in (table.header, *table.subheader) for column, name in enumerate(names) if name
    )
    end = 1 + max([*used, *named])
    if table.has_header and (numbers := [number for number, cells in rows.items() if non_blank(cells[end:])]):
        log.warning(
            "%s: ignored the cells that %s (%s) put in columns with no name.",
            table.name,
            row_count(len(numbers)),
            listing(numbers, most=5),
        )
