"""The rows that `fit` learns from: several sheets, with any corrections that were typed over predictions.

Nothing in a sheet shows that a prediction was typed over. So the model that wrote it predicts the rows again.
That model is recognised by the sheet's confidences, which no other model would give.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clozekit.data.audit import audit_mask
from clozekit.data.examples import Examples, Row, text_id
from clozekit.errors import InputError, listing
from clozekit.io.formats.text_file import TextFile
from clozekit.io.layout.columns import ColumnFinder
from clozekit.io.layout.names import LABELS, name_key, prediction_columns
from clozekit.io.predicted import NoCorrectionsError, Prediction, is_remark, read_predictions
from clozekit.io.sources.datasets import TrainingData, training_data
from clozekit.io.table import ReadOptions, row_count
from clozekit.labels import Label, as_set, class_key, matching_class
from clozekit.progress import log
from clozekit.runtime.answers import Answers
from clozekit.runtime.manifest import EXPORT
from clozekit.runtime.predictor import Predictor
from clozekit.saving.loading import load
from clozekit.saving.manifest import SAVED

_SAMPLE = 16
_SAME_MODEL = 0.004
"""The median error of a model's confidences, at most, beyond a spreadsheet's rounding."""
_SAME_ODDS = 0.1
"""Likewise of their log odds, since every model is within `_SAME_MODEL` of a confidence near 1."""
_EXACT = 1e-4
"""`predict` writes four places."""
_SAME_TEXT = 0.02
"""A row whose confidence is further out than this has had its text edited."""


@dataclass(frozen=True)
class Sheets:
    later: Sequence[str]
    """The sheets after the first."""
    out: Path
    """Where the new model goes. The models that wrote the sheets are looked for beside it."""
    models: Sequence[str] = ()
    """Those models, where the user names them."""
    overwrite: bool = False

    def read(
        self, source: str, options: ReadOptions, keep_unlabelled: bool, needs_labels: bool = True
    ) -> TrainingData:
        """Return the rows of `source` and the later sheets, as `training_data` does for one."""
        named = options.label if self.later and not (options.label or "").isdecimal() else None
        if named:  # Corrections may be in a column of another name, so only some sheet must have it.
            options = replace(options, label=None, trained_label=named)
        own = _in_own_encoding(options, source) if self.later else options
        try:
            data = training_data(source, own, keep_unlabelled, needs_labels)
        except NoCorrectionsError:
            data = training_data(source, own, keep_unlabelled, needs_labels=False)
        data, headers = self._with_overtyped(data, own, source), [*_header(data)]
        for name in self.later:
            own = _in_own_encoding(_after(data, options), name)
            sheet = training_data(name, own, keep_unlabelled, False, data.examples.fields)
            sheet = self._with_overtyped(sheet, own, name)
            _log_changes(data.examples, sheet.examples, name)
            data, headers = _merged(data, sheet), [*headers, *_header(sheet)]
        if named and name_key(named) not in map(name_key, headers):
            raise InputError(f"None of the sheets has a column {named!r}. Correct --label.")
        if "prediction" in headers and data.examples and not data.examples.audit:
            log.info("Corrected rows are hard, so with no audit rows the held-out accuracy tends to be low.")
        if needs_labels and not data.examples:
            raise NoCorrectionsError(source)
        return replace(data, guessed_column=None) if named else data

    def _with_overtyped(self, data: TrainingData, options: ReadOptions, source: str) -> TrainingData:
        """Return a sheet's rows, with a label for each prediction that was typed over."""
        if not (table := data.table) or name_key(options.label or "").startswith("prediction"):
            return data
        options = replace(options, multi_label=options.multi_label or data.examples.is_multi_label)
        if not (predictions := read_predictions(table, options)):
            return data
        cells = dict(table.rows())
        texts = ColumnFinder(table, list(cells.values()), options).texts(data.examples.fields)
        rows = [(row, each) for at, each in predictions.items() if all(row := texts.read(at, cells[at]))]
        found = []
        for name, model in self._candidates(Path(source)):
            has_its_classes = any(_keys(each.label) <= _keys(model.classes_.tolist()) for _, each in rows)
            if not (self.models or has_its_classes) or (error := _confidence_error(model, rows)) is None:
                continue
            log.info(f"{source}: predicting its rows again with {name}, to find what was typed over.")
            typed = _overtyped(model, rows, data.examples)
            found.append((error, name, typed))
            if error == _EXACT and not typed:
                break
        if not found:
            log.warning(
                f"{source}: found no model that made its predictions, so any correction that was typed over "
                "one is not seen. Name that model with --predicted-by, or type corrections in a column "
                "called label."
            )
            return data
        # A version that only renames a class has the same confidences, but differs in more rows.
        _, name, typed = min(found, key=lambda each: (each[0], len(each[2])))
        if typed and Path(name).resolve() == self.out.resolve() and not self.overwrite:
            raise InputError(
                f"Will not replace the model in {name}, since no other can tell the corrections in "
                f"{source} from its predictions. Choose another --out, or add --overwrite."
            )
        log.info(f"{source}: predictions that were typed over: {len(typed):,}.")
        return _merged(data, TrainingData(typed)) if typed else data

    def _candidates(self, sheet: Path) -> Iterator[tuple[str, Predictor]]:
        """Yield the named models, or else those beside the new model or the sheet, the newest first."""
        for name in self.models:
            yield name, load(name)
        places = [] if self.models else {at.resolve(): at for at in (self.out.parent, sheet.parent)}.values()
        folders = {
            path.parent for at in places for kind in (SAVED, EXPORT) for path in at.glob(f"*/{kind.file}")
        }
        for folder in sorted(folders, key=lambda folder: -folder.stat().st_mtime):
            with suppress(InputError):  # A damaged model that the user has not named is no reason to stop.
                yield str(folder), load(folder)


def _header(data: TrainingData) -> Sequence[str]:
    return data.table.header if data.table else ["label"]


def _after(data: TrainingData, options: ReadOptions) -> ReadOptions:
    """Return how to read a later sheet: by the first one's columns, where it has them."""
    if not any(map(str.isdecimal, options.text)):
        options = replace(options, text=(), join=False, trained_join=tuple(map(str, data.joined_columns)))
    label, header = options.trained_label or str(data.guessed_column or "label"), _header(data)
    labels = {name_key(label), name_key(str(data.guessed_column)), *LABELS[0]}
    is_plain = data.guessed_column is not None and not prediction_columns(header)
    return replace(
        options,
        trained_label=label,
        not_labels=tuple(name for name in header if is_plain and name and name_key(name) not in labels),
        multi_label=options.multi_label or data.examples.is_multi_label,
        classes=(*options.classes, *data.examples.counts()),
    )


def _in_own_encoding(options: ReadOptions, name: str) -> ReadOptions:
    """Return the options without an encoding that was meant for another sheet, if this one is UTF-8."""
    if not options.encoding or not Path(name).is_file():
        return options
    broken, sound = TextFile(Path(name), name, None).lines_beyond_ascii()
    return replace(options, encoding=None) if sound and not broken else options


def _confidence_error(model: Predictor, rows: list[tuple[Row, Prediction]]) -> float | None:
    """Return the model's median error in the sheet's confidences, or None if it cannot have given them.

    Only the lowest are compared, which are where models differ most.
    """
    lowest = sorted((each.confidence, row) for row, each in rows if each.confidence)[:_SAMPLE]
    if not lowest or len(lowest[0][1]) != len(model.fields_):
        return None
    written = np.array([confidence for confidence, _ in lowest])
    errors = abs(model.answer([row for _, row in lowest]).confidence - written)
    places = next((each for each in (2, 3) if np.allclose(written, written.round(each), 0, 1e-9)), 4)
    allowed = 10.0**-places / 2 + np.minimum(_SAME_MODEL, _SAME_ODDS * written * (1 - written))
    return max(_EXACT, float(np.median(errors))) if np.median(errors - allowed) <= 0 else None


def _overtyped(model: Predictor, rows: list[tuple[Row, Prediction]], labelled: Examples) -> Examples:
    """Return the rows whose prediction is not the model's, but for those that a label corrects already."""
    probabilities, classes = model.predict_proba([row for row, _ in rows]), model.classes_.tolist()
    answers, keys = Answers.of(model, probabilities), list(map(class_key, classes))
    errors = abs(answers.confidence - [each.confidence or np.nan for _, each in rows])
    labels = dict(zip(labelled.rows, labelled.labels, strict=True))
    noise, typed = 10 * np.nanmedian(errors), {}
    for at, (row, each) in enumerate(rows):
        own = _keys(answers.prediction[at])
        if not (differing := own ^ _keys(each.label)) or is_remark(each.label, classes):
            continue
        # On other hardware, a close call may go the other way.
        rivals = [*probabilities[at, np.isin(keys, list(differing))], *[0.5] * model.multi_label_]
        is_close = differing <= set(keys) and max(rivals) - min(rivals) < noise
        is_edited = errors[at] > _SAME_TEXT and each.confidence != 1
        is_corrected = row in labels and _keys(labels[row]) != own
        if not (is_close or is_edited or is_corrected):
            typed[row] = each.label
    found = Examples(labelled.fields, list(typed), list(typed.values()))
    spelling = matching_class(found.counts(), (label for label in classes if isinstance(label, str)))
    return found.renamed({label: spelling.get(label, label) for label in found.counts()})


def _log_changes(old: Examples, new: Examples, name: str) -> None:
    if not new:
        log.warning(f"{name} has no labels or corrections. Type them in a column called label.")
        return
    before, after = (
        dict(zip(map(text_id, each.rows), map(_keys, each.labels), strict=True)) for each in (old, new)
    )
    added = len(after.keys() - before)
    changed = sum(before.get(key, labels) != labels for key, labels in after.items())
    log.info(
        f"{name}: labels for {row_count(len(after))}, of which {added:,} are new and {changed:,} changed."
    )
    if classes := sorted(new.counts().keys() - matching_class(new.counts(), old.counts()), key=str):
        log.info(f"{name} adds the class {listing(classes)}.")


def _merged(earlier: TrainingData, later: TrainingData) -> TrainingData:
    """Return the rows of both, where a later label replaces those of every earlier copy of its text."""
    old, new = _in_one_form(earlier.examples, later.examples)
    old_ids, new_ids = list(map(text_id, old.rows)), list(map(text_id, new.rows))
    relabelled, labelled = set(new_ids), {*old_ids, *new_ids}
    kept = [at for at, key in enumerate(old_ids) if key not in relabelled]
    ids, examples = [*(old_ids[at] for at in kept), *new_ids], old.take(kept) + new
    # A correction makes no row an audit row, but a row that was drawn at random stays one.
    marks = zip(old_ids + new_ids, [*audit_mask(old), *audit_mask(new)], strict=True)
    audited = {key for key, mark in marks if mark}
    unlabelled = {text_id(row): row for row in earlier.unlabelled + later.unlabelled}
    return replace(
        earlier,
        examples=replace(examples, audit=[key in audited for key in ids] if audited else None),
        unlabelled=[row for key, row in unlabelled.items() if key not in labelled],
        numbers=[],
    )


def _in_one_form(old: Examples, new: Examples) -> tuple[Examples, Examples]:
    """Return both with one spelling for each class, one type of label, and the earlier one's fields."""
    names = {label: label for label in new.counts()} | matching_class(new.counts(), old.counts())
    is_mixed = len({type(label) for label in (*old.counts(), *names.values())}) > 1
    spelt = str if is_mixed else lambda label: label
    new = replace(new, fields=old.fields).renamed({label: spelt(name) for label, name in names.items()})
    old = old.renamed({label: spelt(label) for label in old.counts()})
    if old.is_multi_label or new.is_multi_label:
        old, new = (replace(each, labels=list(map(as_set, each.labels))) for each in (old, new))
    return old, new


def _keys(labels: Label | Iterable[Label]) -> set[str]:
    return set(map(class_key, as_set(labels)))
