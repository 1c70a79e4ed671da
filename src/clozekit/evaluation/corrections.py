"""The rows that `fit` learns from: those of several sheets, of which the later correct the earlier."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from clozekit.data.audit import audit_mask
from clozekit.data.examples import Examples, text_id
from clozekit.errors import InputError, listing
from clozekit.io.formats.text_file import TextFile
from clozekit.io.layout.names import LABELS, name_key, prediction_columns
from clozekit.io.predicted import NoCorrectionsError
from clozekit.io.sources.datasets import TrainingData, training_data
from clozekit.io.table import ReadOptions, row_count
from clozekit.labels import as_set, class_key, matching_class
from clozekit.progress import log


def read_sheets(
    source: str, later: Sequence[str], options: ReadOptions, keep_unlabelled: bool, needs_labels: bool = True
) -> TrainingData:
    """Return the rows of `source` and the `later` sheets, as `training_data` does for one."""
    if not later:
        return training_data(source, options, keep_unlabelled, needs_labels)
    if named := None if (options.label or "").isdecimal() else options.label:
        # Corrections may be in a column of another name, so only some sheet must have it.
        options = replace(options, label=None, trained_label=named)
    own = _in_own_encoding(options, source)
    try:
        data = training_data(source, own, keep_unlabelled, needs_labels)
    except NoCorrectionsError:
        data = training_data(source, own, keep_unlabelled, needs_labels=False)
    headers = [*_header(data)]
    for name in later:
        own = _in_own_encoding(_after(data, options), name)
        sheet = training_data(name, own, keep_unlabelled, False, data.examples.fields)
        _log_changes(data.examples, sheet.examples, name)
        data, headers = _merged(data, sheet), [*headers, *_header(sheet)]
    if named and name_key(named) not in map(name_key, headers):
        raise InputError(f"None of the sheets has a column {named!r}. Correct --label.")
    if needs_labels and not data.examples:
        raise NoCorrectionsError(source)
    if "prediction" in headers and not data.examples.audit:
        log.info("Corrected rows are hard, so with no audit rows the held-out accuracy tends to be low.")
    return replace(data, guessed_column=None) if named else data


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


def _log_changes(old: Examples, new: Examples, name: str) -> None:
    if not new:
        log.warning(f"{name} has no labels or corrections. Type them in a column called label.")
        return
    before, after = (
        {
            text_id(row): set(map(class_key, as_set(label)))
            for row, label in zip(each.rows, each.labels, strict=True)
        }
        for each in (old, new)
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
