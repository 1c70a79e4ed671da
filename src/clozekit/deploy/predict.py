"""Copies a file's rows with a model's predictions added, a chunk at a time."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from clozekit.data.examples import Row
from clozekit.errors import InputError
from clozekit.io.annotated_rows import free_names
from clozekit.io.formats import open_tables
from clozekit.io.label_sets import label_writer
from clozekit.io.layout.columns import ColumnFinder
from clozekit.io.layout.texts import Texts
from clozekit.io.nested import flattened
from clozekit.io.sources.reading import log_notices
from clozekit.io.table import Cells, ReadOptions, Table, chunks, sample
from clozekit.io.writing import check_target, holds_lists, prepared_for, write_table
from clozekit.progress import bar, log
from clozekit.runtime.answers import Answers
from clozekit.runtime.cutoff import check_target as check_accuracy
from clozekit.templates.truncation import one_truncation_report


class Model(Protocol):
    """It may also have `joined_columns_`, and `multi_label_` with `decide`.

    For a target accuracy it needs `review_cutoff` and `answer`.
    """

    fields_: tuple[str, ...]
    classes_: Any

    def predict_proba(self, X: list[Row]) -> Any: ...


@dataclass(frozen=True)
class Goal:
    """What the rows that need no review should reach."""

    target_accuracy: float
    strict: bool = False

    def __post_init__(self) -> None:
        check_accuracy(self.target_accuracy)


Records = list[dict[str, Any]]
"""For each row: its prediction, its confidence, and with a goal whether it needs review."""


class NoRowsError(InputError):
    pass


@dataclass(frozen=True)
class Source:
    """An open file, with the columns that a model reads."""

    table: Table
    texts: Texts
    total: int
    model: Model

    def batches(self) -> Iterator[list[Row]]:
        """The rows that `write_predictions` will ask about, in the same batches."""
        for chunk in chunks(self.texts.table.rows()):
            rows = (self.texts.read(number, cells) for number, cells in chunk)
            if usable := list(filter(all, rows)):
                yield usable


def records(model: Any, goal: Goal | None, rows: list[Row]) -> Records:
    if goal is None:
        return Answers.of(model, model.predict_proba(rows)).records()
    return model.answer(rows, goal.target_accuracy, goal.strict).records()


def predict_file(
    path: Path,
    options: ReadOptions,
    target: Path | None,
    load: Callable[[], Model],
    verbatim: bool = False,
    goal: Goal | None = None,
) -> None:
    """Loading is slow, so `load` is called only once the input and the target have been checked."""
    with open_source(path, options, target, load) as source:
        report_cutoff(source.model, goal)
        write_predictions(source, target, partial(records, source.model, goal), verbatim, goal)


def report_cutoff(model: Any, goal: Goal | None) -> None:
    if goal:
        log.info("%s", model.review_cutoff(goal.target_accuracy, goal.strict).message)


@contextmanager
def open_source(
    path: Path, options: ReadOptions, target: Path | None, load: Callable[[], Model]
) -> Iterator[Source]:
    if target:
        check_target(target, path)
    options = replace(options, split="test")
    with open_tables(path, options) as table_with:
        table, total = _checked(table_with(()), target)
        finder = _column_finder(table, options, ())
        model = load()
        fields = tuple(model.fields_)
        options = replace(options, trained_join=tuple(getattr(model, "joined_columns_", ())))
        names = options.column_names(fields)
        # The model's column names may reveal a header that was first taken for a row.
        if (
            not set(names) <= set(finder.table.header)
            and (informed := table_with(names)).header != table.header
        ):
            table, total = _checked(informed, target)
        yield Source(table, _column_finder(table, options, fields).texts(fields), total, model)


def write_predictions(
    source: Source,
    target: Path | None,
    answer: Callable[[list[Row]], Records],
    verbatim: bool,
    goal: Goal | None,
) -> None:
    log.info("%s (%s): %s.", source.table.name, source.texts.table.format, source.texts)
    log_notices(source.table)
    on_screen = target is None and sys.stdout.isatty()
    progress = nullcontext(lambda steps: None) if on_screen else bar("Predicting", source.total)
    with one_truncation_report(), progress as advance:
        write_table(_with_predictions(source, answer, goal, holds_lists(target), advance), target, verbatim)
    if target:
        log.info("Wrote %s rows to %s.", f"{source.total:,}", target)


def _checked(table: Table, target: Path | None) -> tuple[Table, int]:
    if not sample(table.rows):
        raise NoRowsError(f"{table.name} has no rows.")
    total = sum(1 for _ in table.rows())  # This also finds a broken row before any is predicted.
    return prepared_for(table, target), total


def _column_finder(table: Table, options: ReadOptions, fields: Sequence[str]) -> ColumnFinder:
    flat = flattened(table, options.column_names(fields), labels=False)
    if flat.format != table.format:  # In an export, --label names a question, which only training reads.
        options = replace(options, label=None, indicators=())
    return ColumnFinder(flat, [cells for _, cells in sample(flat.rows)], options)


def _with_predictions(
    source: Source,
    answer: Callable[[list[Row]], Records],
    goal: Goal | None,
    as_lists: bool,
    advance: Callable[[int], None],
) -> Table:
    """The source's table with the answers as more columns. Reading its rows runs the model.

    A row with no text has no prediction, so it needs review. `texts.table` is the table with its nested
    values added as columns.
    """
    table, texts, model = source.table, source.texts, source.model
    width = len(table.header)
    classes, multi_label = model.classes_.tolist(), getattr(model, "multi_label_", False)
    written = label_writer(classes) if multi_label and not as_lists else lambda prediction: prediction
    no_answer = {"prediction": None, "confidence": None} | ({"needs_review": True} if goal else {})

    def rows() -> Iterator[tuple[int, Cells]]:
        blanks, first_blank, total, passed = 0, 0, 0, 0
        for chunk in chunks(texts.table.rows()):
            inputs = [texts.read(number, cells) for number, cells in chunk]
            usable = [row for row in inputs if all(row)]
            answers = answer(usable) if usable else []
            total, passed = total + len(chunk), passed + sum(not each.get("needs_review") for each in answers)
            remaining = iter(answers)
            for (number, cells), row in zip(chunk, inputs, strict=True):
                if all(row):
                    prediction, *rest = next(remaining).values()
                    yield number, [*cells[:width], written(prediction), *rest]
                else:
                    blanks, first_blank = blanks + 1, first_blank or number
                    yield number, [*cells[:width], *no_answer.values()]
            advance(len(chunk))
        if blanks:
            log.warning(
                "Rows with no text, and so no prediction: %s (the first is row %d).",
                f"{blanks:,}",
                first_blank,
            )
        if goal:
            log.info(
                "%s", f"Rows that need review: {total - passed:,} of {total:,} ({1 - passed / total:.0%})."
            )

    header = table.header
    if not table.has_header:
        named = {} if texts.join else dict(zip(texts.columns, texts.fields, strict=True))
        header = tuple(named.get(column, name) for column, name in enumerate(table.distinct_names()))
    added = _new_columns(header, list(no_answer))
    schema = table.schema
    if schema is not None:
        import pyarrow as pa

        kinds = pa.array([classes] if multi_label else classes).type, pa.float64(), pa.bool_()
        schema = pa.schema([*schema, *zip(added, kinds, strict=False)], schema.metadata)
    return replace(table, header=header + added, rows=rows, schema=schema)


def _new_columns(header: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    names = free_names(wanted, header)
    if names[0] != wanted[0]:
        *others, last = map(repr, names)
        log.warning(
            "The input already has predictions, so the new columns are %s and %s.", ", ".join(others), last
        )
    return names
