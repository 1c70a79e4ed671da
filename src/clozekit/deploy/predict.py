"""Copies a file's rows with a model's predictions added, a chunk at a time."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import ArrayLike

from clozekit.data.examples import Row
from clozekit.errors import InputError
from clozekit.io.annotated_rows import free_names
from clozekit.io.formats import open_tables
from clozekit.io.label_sets import label_writer
from clozekit.io.layout.columns import ColumnFinder
from clozekit.io.layout.names import LABEL_LISTS, LABELS, ORIGINAL, name_key
from clozekit.io.layout.texts import Texts
from clozekit.io.nested import flattened
from clozekit.io.predicted import CORRECTIONS, class_test, has_typed_labels, typed_over
from clozekit.io.sources.reading import log_notices, read_examples
from clozekit.io.table import Cell, Cells, ReadOptions, Table, chunks, non_blank, sample
from clozekit.io.writing import check_target, holds_lists, prepared_for, write_table
from clozekit.progress import bar, log
from clozekit.registry import Estimator
from clozekit.runtime.answers import Answers
from clozekit.runtime.cutoff import check_target as check_accuracy
from clozekit.runtime.explain import ExampleIndex
from clozekit.templates.truncation import one_truncation_report


class Model(Protocol):
    """It may also have `joined_columns_`, and `multi_label_` with `decide`.

    For a target accuracy it needs `review_cutoff` and `answer`, and to explain it must be a `Predictor`.
    """

    fields_: tuple[str, ...]
    classes_: Any

    def predict_proba(self, X: list[Row]) -> ArrayLike: ...


@dataclass(frozen=True)
class Request:
    """What is asked about each row, beside its prediction and confidence."""

    target_accuracy: float | None = None
    """What the rows that need no review should reach."""
    strict: bool = False
    explain: bool = False
    examples: Path | None = None
    """A labelled file, in which to find each row's nearest."""
    index: ExampleIndex | None = None
    """Its rows, once `prepared` has read them."""

    def __post_init__(self) -> None:
        if self.target_accuracy is not None:
            check_accuracy(self.target_accuracy)

    @property
    def columns(self) -> list[str]:
        names = ["prediction", "confidence", *["needs_review"] * (self.target_accuracy is not None)]
        return names + ["runner_up", "reason", "words"] * self.explain + ["examples"] * bool(self.examples)


Records = list[dict[str, Cell]]
"""For each row, the values of a request's `columns`."""


class NoRowsError(InputError):
    pass


@dataclass(frozen=True)
class Source:
    """An open file, with the columns that a model reads."""

    table: Table
    texts: Texts
    total: int
    model: Model
    label_columns: Sequence[int] = ()
    """The columns that, by their names, may hold labels."""

    def labelled_test(self) -> Callable[[int, Cells], bool]:
        """Return a function that says whether a row has a label or a correction, and so needs no review.

        A file in which every text has one is a test set, and its rows are judged as any others.
        """
        names_class = class_test(self.model.classes_.tolist(), getattr(self.model, "multi_label_", False))
        corrections = [at for at, name in enumerate(self.table.header) if name_key(name) in CORRECTIONS]
        typed = typed_over(self.table)

        def is_labelled(number: int, cells: Cells) -> bool:
            columns = *self.label_columns, *corrections, *(at for at in typed if number in typed[at])
            return any(names_class(cells[column]) for column in columns)

        rows = (cells for _, cells in self.texts.table.rows() if non_blank(cells))
        is_test_set = all(non_blank(cells[column] for column in self.label_columns) for cells in rows)
        return (lambda *_: False) if is_test_set else is_labelled

    def batches(self) -> Iterator[list[Row]]:
        """The rows that `write_predictions` will ask about, in the same batches."""
        for chunk in chunks(self.texts.table.rows()):
            rows = (self.texts.read(number, cells) for number, cells in chunk)
            if usable := list(filter(all, rows)):
                yield usable


def records(model: Estimator, request: Request, rows: list[Row]) -> Records:
    if request.explain:
        return model.explanations(rows, request.target_accuracy, request.strict, request.index)
    if request.target_accuracy is None:
        return Answers.of(model, model.predict_proba(rows)).records()
    return model.answer(rows, request.target_accuracy, request.strict).records()


def predict_file(
    path: Path,
    options: ReadOptions,
    target: Path | None,
    load: Callable[[], Model],
    verbatim: bool,
    request: Request,
) -> None:
    """Loading is slow, so `load` is called only once the input and the target have been checked."""
    with open_source(path, options, target, load) as source:
        if target and _holds_corrections(target, source.table):
            raise InputError(
                f"Will not overwrite {target}, since labels were typed into it. Choose another --out."
            )
        request = prepared(request, source.model, options)
        # A model on a server says what the whole file will take, and not each chunk.
        announced = getattr(source.model, "announced", None)
        with announced(source.total, request.explain) if announced else nullcontext():
            write_predictions(source, target, partial(records, source.model, request), verbatim, request)


def _holds_corrections(target: Path, source: Table) -> bool:
    if target.is_file():
        # A file that cannot be read is no sheet of predictions.
        with suppress(InputError), open_tables(target, ReadOptions()) as table_with:
            return has_typed_labels(table_with(()), source)
    return False


def prepared(request: Request, model: Estimator, options: ReadOptions) -> Request:
    """Say what to expect of the request's cutoff, and return it with its examples read."""
    if request.target_accuracy is not None:
        log.info("%s", model.review_cutoff(request.target_accuracy, request.strict).message)
    if request.examples is None:
        return request
    # The other options describe the file to predict, whose layout may differ.
    own = ReadOptions(
        trained_label=options.label,
        trained_join=tuple(model.joined_columns_),
        multi_label=model.multi_label_,
        classes=tuple(model.classes_.tolist()),
    )
    examples = read_examples(request.examples, own, fields=model.fields_)
    labels = [", ".join(map(str, each)) if model.multi_label_ else str(each) for each in examples.labels]
    return replace(request, index=model.index_examples(examples.rows, labels))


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
        fields = tuple(getattr(model, "fields_", ()))  # An unfitted model takes any.
        options = replace(options, trained_join=tuple(getattr(model, "joined_columns_", ())))
        names = options.column_names(fields)
        # The model's column names may reveal a header that was first taken for a row.
        if (
            not set(names) <= set(finder.table.header)
            and (informed := table_with(names)).header != table.header
        ):
            table, total = _checked(informed, target)
        finder = _column_finder(table, options, fields)
        texts, usual = finder.texts(fields), LABEL_LISTS.union(*LABELS)
        named = [column for column in finder.free(None, texts.columns) if finder.keys[column] in usual]
        yield Source(table, texts, total, model, finder.given_labels or named)


def write_predictions(
    source: Source,
    target: Path | None,
    answer: Callable[[list[Row]], Records],
    verbatim: bool,
    request: Request,
) -> None:
    log.info("%s (%s): %s.", source.table.name, source.texts.table.format, source.texts)
    log_notices(source.table)
    on_screen = target is None and sys.stdout.isatty()
    progress = nullcontext(lambda steps: None) if on_screen else bar("Predicting", source.total)
    with one_truncation_report(), progress as advance:
        write_table(_with_predictions(source, answer, request, target, advance), target, verbatim)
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
    request: Request,
    target: Path | None,
    advance: Callable[[int], None],
) -> Table:
    """The source's table with the answers as more columns. Reading its rows runs the model.

    A row with no text has no prediction, so it needs review. `texts.table` is the table with its nested
    values added as columns.
    """
    table, texts, model = source.table, source.texts, source.model
    width = len(table.header)
    classes, multi_label = model.classes_.tolist(), getattr(model, "multi_label_", False)
    columns = request.columns
    writers: dict[str, Callable[[Cell], str]] = {}
    # In a file for spreadsheets, a last column repeats the prediction, which may then be typed over.
    copies = int(target is not None and not holds_lists(target))
    if not holds_lists(target):
        writers = {"words": ", ".join, "examples": _example_lines}
        writers |= {"prediction": label_writer(classes)} if multi_label else {}
    is_labelled = source.labelled_test() if "needs_review" in columns else lambda *_: False
    no_answer: list[Cell] = [True if name == "needs_review" else None for name in columns]

    def rows() -> Iterator[tuple[int, Cells]]:
        blanks, first_blank, total, passed = 0, 0, 0, 0
        for chunk in chunks(texts.table.rows()):
            inputs = [texts.read(number, cells) for number, cells in chunk]
            usable = [row for row in inputs if all(row)]
            answers = answer(usable) if usable else []
            total, remaining = total + len(chunk), iter(answers)
            for (number, cells), row in zip(chunk, inputs, strict=True):
                if all(row):
                    found = next(remaining)
                    if found.get("needs_review") and is_labelled(number, cells):
                        found |= {"needs_review": False, "reason": None}
                    passed += not found.get("needs_review")
                    added = [
                        writers[name](found[name]) if name in writers else found[name] for name in columns
                    ]
                else:
                    blanks, first_blank = blanks + 1, first_blank or number
                    added = no_answer
                yield number, [*cells[:width], *added, *added[:copies]]
            advance(len(chunk))
        if blanks:
            log.warning(
                "Rows with no text, and so no prediction: %s (the first is row %d).",
                f"{blanks:,}",
                first_blank,
            )
        if "needs_review" in columns:
            log.info(
                "%s", f"Rows that need review: {total - passed:,} of {total:,} ({1 - passed / total:.0%})."
            )

    header = texts.header()[:width]
    added = _new_columns(header, columns + [ORIGINAL] * copies)
    schema = table.schema
    if schema is not None:
        import pyarrow as pa

        typical = {
            "prediction": classes if multi_label else classes[0],
            "confidence": 1.0,
            "needs_review": True,
            "runner_up": classes[0],
            "reason": "",
            "words": [""],
            "examples": [{"text": "", "label": ""}],
        }
        kinds = (pa.scalar(typical[name]).type for name in columns)
        schema = pa.schema([*schema, *zip(added, kinds, strict=True)], schema.metadata)
    return replace(table, header=header + added, rows=rows, schema=schema)


def _example_lines(examples: list[dict[str, str]]) -> str:
    """Return a line for each example, short enough to read in a spreadsheet's cell."""
    return "\n".join(f"{each['label']}: {' '.join(each['text'].split()):.200}" for each in examples)


def _new_columns(header: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    names = free_names(wanted, header)
    if names[0] != wanted[0]:
        *others, last = map(repr, names)
        log.warning(
            "The input has one of the usual names, so the new columns are %s and %s.", ", ".join(others), last
        )
    return names
