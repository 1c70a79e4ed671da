"""Reads a sheet that `predict` wrote: its predictions, and the labels that were typed beside or over them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from clozekit.errors import InputError, listing
from clozekit.io.label_sets import as_flag, has_several, is_indicator, label_sets
from clozekit.io.labels import Unlabelled, label_cells, single_labels
from clozekit.io.layout.columns import ColumnFinder
from clozekit.io.layout.label_columns import label_columns
from clozekit.io.layout.names import LABEL_LISTS, LABELS, ORIGINAL, name_key, prediction_columns
from clozekit.io.table import Cell, Cells, ReadOptions, Table, as_string, is_blank, non_blank, row_count
from clozekit.labels import Label, RowLabel, class_key
from clozekit.progress import log

CORRECTIONS = {"correction", "corrections", "corrected", "correctlabel", "correctedlabel", "newlabel"}
_ADDED_LABELS = re.compile(
    "(actual|correct|corrected|final|fixed|gold|human|manual|my|new|right|true)(category|class|intent|label)"
    "|actual|correctedprediction|gold|shouldbe|truth"
)
"""Names that leave no doubt, for a column that was added after the predictions."""
_BETWEEN_NAMES = r"""[,;|\[\]"']"""
_REMARKS = {"ok", "okay", "correct", "right", "wrong", "incorrect", "?", "-", "\u2717", "\u2718"}


class NoCorrectionsError(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has predictions, which are never taken for labels, and no labels. Type the right ones "
            "in a column called label, give their column to --label, or run `clozekit label` on it."
        )


@dataclass(frozen=True)
class SheetPrediction:
    label: RowLabel
    confidence: float | None
    needs_review: bool
    """True for every row of a sheet that does not say."""
    words: list[str]


def read_predictions(table: Table, options: ReadOptions) -> dict[int, SheetPrediction]:
    """Return by row number the predictions of the last model that wrote any. Most sheets have none."""
    if not (written := prediction_columns(table.header)) or "confidence" not in written[-1]:
        return {}
    rows = {number: {name: cells[at] for name, at in written[-1].items()} for number, cells in table.rows()}
    cells = dict(zip(rows, label_cells([_said(each, written[-1]) for _, each in table.rows()]), strict=True))
    multi_label = options.multi_label or any(map(has_several, cells.values()))
    numbers = [
        number
        for number, cell in cells.items()
        if not isinstance(cell, Unlabelled) or (multi_label and cell.is_empty_set)
    ]
    # Each different cell is read once, so that a rare prediction is not reported as a typo.
    distinct = list({repr(cells[number]): number for number in numbers}.values())
    kept, name = [cells[number] for number in distinct], f"{table.name}'s predictions"
    read: Sequence[RowLabel] = (
        label_sets(kept, distinct, name, options.classes)
        if multi_label
        else single_labels(kept, distinct, name)
    )
    labels = dict(zip(map(repr, kept), read, strict=True))

    def prediction(label: object, row: dict[str, Cell]) -> SheetPrediction:
        words = row.get("words") or []
        words = words if isinstance(words, list) else as_string(words).split(", ")
        needs_review = as_flag(row.get("needs_review")) is not False
        return SheetPrediction(label, _share(row["confidence"]), needs_review, words)

    return {number: prediction(labels[repr(cells[number])], rows[number]) for number in numbers}


def _said(cells: Cells, columns: dict[str, int]) -> Cell:
    """Return what the model predicted for a row, whatever has been typed over it."""
    is_kept = ORIGINAL in columns and not is_blank(cells[columns[ORIGINAL]])
    return cells[columns[ORIGINAL if is_kept else "prediction"]]


def typed_over(table: Table) -> dict[int, dict[int, Cell]]:
    """Return by column and row number the predictions that were typed over, as the model made them."""
    found: dict[int, dict[int, Cell]] = {}
    for columns in prediction_columns(table.header):
        for number, cells in table.rows() if ORIGINAL in columns else ():
            said, typed = _said(cells, columns), cells[columns["prediction"]]
            if typed != said and not is_blank(typed) and _keys(typed) != _keys(said):
                found.setdefault(columns["prediction"], {})[number] = said
    return found


def _keys(cell: object) -> set[str]:
    """Return what is equal for cells that name the same classes, however they list them."""
    return set(map(class_key, non_blank(re.split(_BETWEEN_NAMES, as_string(cell)))))


def _share(cell: object) -> float | None:
    """Return a number from 0 to 1, which a spreadsheet may have saved as "0,93" or "93%"."""
    match = re.fullmatch(r"(\d*\.?\d+) ?(%?)", as_string(cell).strip().replace(",", "."))
    return float(match[1]) / (100 if match[2] else 1) if match else None


@dataclass(frozen=True)
class TypedColumns:
    """Where a sheet with predictions has its labels."""

    table: Table
    labels: list[int]
    """One column, a 0/1 column for each class, or none."""
    corrections: list[int]
    """Further columns, whose cells replace those labels."""
    classes: list[Label]

    @classmethod
    def find(cls, finder: ColumnFinder, texts: Sequence[int]) -> "TypedColumns | None":
        """Return None if the sheet has no predictions, or if the user names them as the labels.

        The input's other columns, such as a ticket's channel, must not be taken for labels. So a column
        needs a name that leaves no doubt, or cells that are mostly the model's classes.
        """
        table, options, written = finder.table, finder.options, prediction_columns(finder.table.header)
        own = {column for each in written for column in each.values()}
        if not written or own.intersection(finder.given_labels):
            return None
        first, predicted = written[0]["prediction"], [_said(cells, written[-1]) for cells in finder.rows]
        _warn_of_no_original(table, written[-1])
        classes = [
            *options.classes,
            *{name for cell in predicted for name in _names(cell, options.multi_label)},
        ]
        names_class = class_test(classes, options.multi_label)
        others = [at for at in finder.not_labels if at < first and finder.keys[at] not in CORRECTIONS]
        taken = {*texts, *own, *finder.given_labels, *others, finder.audit_column()}
        filled = {
            column: non_blank(cells[column] for cells in finder.rows)
            for column in range(len(table.header))
            if column not in taken
        }

        def is_likely(column: int) -> bool:
            cells, key = filled[column], finder.keys[column]
            if key in {*LABELS[0], *CORRECTIONS, name_key(options.trained_label or "label")}:
                return True
            if column > first and _ADDED_LABELS.fullmatch(key):
                return True
            if key in LABELS[1] | LABEL_LISTS:
                return not cells or any(map(names_class, cells))
            if is_indicator(cells):  # It may say whether a prediction is right, and not what the class is.
                return options.multi_label and names_class(table.header[column])
            return 2 * sum(map(names_class, cells)) > len(cells)

        def corrects(column: int) -> bool:
            is_sparse = 0 < len(filled[column]) < len(non_blank(predicted))
            is_added = column > first and is_sparse and not names_class(table.header[column])
            return is_added or finder.keys[column] in CORRECTIONS

        def is_from_input(column: int) -> bool:
            """Whether it came with every row, as a quantity or another system's guess does."""
            names = {*CORRECTIONS, name_key(options.trained_label or "")}.union(LABEL_LISTS, *LABELS)
            is_named = finder.keys[column] in names or names_class(table.header[column])
            return column < first and len(filled[column]) >= len(non_blank(predicted)) and not is_named

        possible = list(filter(is_likely, filled))
        # With no earlier sheet or model to name the labels' column, such a column is the best guess.
        likely = [column for column in possible if not (options.trained_label and is_from_input(column))]
        corrections = list(filter(corrects, likely))
        narrowed = replace(table, label_columns=[column for column in likely if column not in corrections])
        labels = label_columns(
            ColumnFinder(narrowed, finder.rows, replace(options, classes=tuple(classes))),
            texts,
            required=False,
        )
        unused = (column for column in filled if filled[column] and column not in labels + corrections)
        if doubtful := [table.reference(column) for column in unused if column > first or column in possible]:
            log.warning(
                f"{table.name}: took no labels from {listing(doubtful)}. If that has the right ones, name "
                "the column correction."
            )
        if not labels:
            labels, corrections = corrections[:1], corrections[1:]
        return cls(table, labels, corrections, classes)

    def corrected(self, given: dict[int, RowLabel], rows: dict[int, Cells]) -> dict[int, RowLabel]:
        """Return the label cells that were `given`, by row number, with the corrections in their places."""
        remark = Unlabelled("a remark in the place of a class")
        labels = {number: remark if is_remark(cell, self.classes) else cell for number, cell in given.items()}
        labels |= self._typed_over(labels, rows)
        for column in self.corrections:
            for number, cell in zip(rows, label_cells([each[column] for each in rows.values()]), strict=True):
                if cell != Unlabelled() and not is_remark(cell, self.classes):
                    labels[number] = cell
        return labels

    def _typed_over(self, labels: dict[int, RowLabel], rows: dict[int, Cells]) -> dict[int, RowLabel]:
        """Return what was typed over predictions, unless the row has a label that corrects it otherwise."""
        name, found, overruled = self.table.name, {}, []
        for column, predictions in typed_over(self.table).items():
            for number, said in predictions.items():
                label, typed = labels[number], rows[number][column]
                if is_remark(typed, self.classes):
                    continue
                if isinstance(label, Unlabelled) or _keys(label) in (_keys(said), _keys(typed)):
                    [found[number]] = label_cells([typed])
                else:
                    overruled.append(number)
        if found:
            log.info(f"{name}: labels that were typed over predictions: {len(found):,}.")
        if overruled:
            log.warning(
                f"{name}: kept the label of {row_count(len(overruled))} ({listing(overruled, most=5)}), and "
                "not the class that was typed over the prediction. If that is right, change the label."
            )
        return found


def _warn_of_no_original(table: Table, columns: dict[str, int]) -> None:
    """Say where corrections could be lost. The sheets of `check` and `evaluate` have labels to correct."""
    if "confidence" in columns and "row" not in columns:
        rows = (cells for _, cells in table.rows() if not is_blank(cells[columns["prediction"]]))
        if count := sum(ORIGINAL not in columns or is_blank(cells[columns[ORIGINAL]]) for cells in rows):
            log.warning(
                f"{table.name}: {ORIGINAL} is missing for {row_count(count)}, so a class that was typed over "
                "the prediction there cannot be told from the model's. Type it in a column called correction."
            )


def has_typed_labels(sheet: Table, source: Table) -> bool:
    """Return whether labels were typed into a sheet that `predict` wrote, which the `source` lacks."""
    if not (written := prediction_columns(sheet.header)):
        return False
    if typed_over(sheet) not in ({}, typed_over(source)):
        return True
    start, usual = written[-1]["prediction"], CORRECTIONS.union(LABEL_LISTS, *LABELS)
    keys = enumerate(map(name_key, sheet.header))
    columns = [at for at, key in keys if key in usual or _ADDED_LABELS.fullmatch(key)]
    added, columns = [at for at in columns if at > start], [at for at in columns if at < start]
    if added and any(non_blank(cells[at] for at in added) for _, cells in sheet.rows()):
        return True
    if not columns or sheet.header[:start] != source.header:
        return False
    rest = [at for at in range(start) if at not in columns]
    return any(
        any(is_blank(own[at]) and not is_blank(cells[at]) for at in columns)
        and all(as_string(own[at]) == as_string(cells[at]) for at in rest)
        for (_, cells), (_, own) in zip(sheet.rows(), source.rows(), strict=False)
    )


def is_remark(cell: object, classes: Iterable[Label]) -> bool:
    """Whether a cell such as "ok" or "x" only judges a prediction. Beside the class "no", "yes" does not."""

    def is_verdict(each: object) -> bool:
        return class_key(each) in _REMARKS or (not class_key(each).isdecimal() and as_flag(each) is not None)

    return isinstance(cell, str) and is_verdict(cell) and not any(map(is_verdict, classes))


def class_test(classes: Iterable[Label], multi_label: bool) -> Callable[[object], bool]:
    """Return a function that says whether a cell is one of the classes, or a list with one of them."""
    keys = set(map(class_key, classes))
    return lambda cell: not keys.isdisjoint(map(class_key, _names(cell, multi_label)))


def _names(cell: object, multi_label: bool) -> list[str]:
    """Return a cell's text, and the names in it if it may be a list."""
    text = as_string(cell)
    parts = re.split(_BETWEEN_NAMES, text) if multi_label or isinstance(cell, list) else []
    return non_blank([text, *parts])
