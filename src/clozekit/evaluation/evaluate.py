"""Scoring one trained model on labelled rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import precision_recall_fscore_support
from sklearn.utils.validation import check_is_fitted

from clozekit.data.examples import Row
from clozekit.data.inputs import as_rows, as_table, with_joined_columns
from clozekit.data.label_inputs import as_labels
from clozekit.errors import InputError, listing
from clozekit.evaluation.adapter import Inputs
from clozekit.evaluation.predictions import encoded, label_set, predictions_of
from clozekit.evaluation.versions import SharedClasses, comparison
from clozekit.io.annotated_rows import examples_table, write_sheet
from clozekit.io.layout.names import prediction_columns
from clozekit.io.sources.datasets import evaluation_rows
from clozekit.io.table import ReadOptions, as_string, row_count
from clozekit.io.writing import check_target, prepared_for
from clozekit.labels import Label, RowLabel, matching_class
from clozekit.metrics import multi_label_scores, scores
from clozekit.progress import log
from clozekit.runtime.manifest import EXPORT, Manifest
from clozekit.saving.manifest import options_for_model, read_manifest
from clozekit.templates.truncation import one_truncation_report
from clozekit.text import JsonObject

_SCORES_AT_ONCE = 2**24
"""Rows times classes: with thousands of classes, all the probabilities may not fit in memory."""


def evaluate(classifier: BaseEstimator, X: ArrayLike, y: ArrayLike) -> JsonObject:
    """Score a fitted classifier on labelled rows, as `clozekit evaluate` does.

    Parameters
    ----------
    classifier : estimator
        A fitted one.
    X : list of str, list of pairs, or DataFrame
        The texts.
    y : list of str, int or bool
        Each row's label. Its type and case need not be the class's own. A label that is no class of the
        model's counts as an error. For a multi-label model, a list of labels for each row, or an indicator
        matrix.

    Returns
    -------
    dict
        The number of "rows", the "accuracy", the "macro_f1", and under "classes" each one's "rows",
        "precision", "recall" and "f1". A multi-label model also gets "micro_f1", and its "accuracy" is the
        share of rows whose whole set of labels is right. "confusions" lists each "label" and wrong
        "prediction" with its number of "rows", commonest first. "wrong" lists each wrong row's "position" in
        X, "text", "label", "prediction" and "confidence", most confident first. "trained_rows" is about
        how many of the rows a clozekit model trained on, or 0 if there is no sign of any.

    Examples
    --------
    >>> from clozekit import FewShotClassifier
    >>> clf = FewShotClassifier("distilbert/distilroberta-base", effort="quick")
    >>> clf = clf.fit(["A joy.", "A bore."], ["positive", "negative"])
    >>> evaluate(clf, ["A wonderful film."], ["Positive"])["accuracy"]
    1.0
    """
    check_is_fitted(classifier)
    known = np.asarray(classifier.classes_).tolist()
    labels, rows = as_labels(y, "y", known), len(as_table(X))
    if rows != len(labels) or not rows:
        raise InputError(f"X has {rows} rows, and y has {len(labels)} labels.")
    multi_label = getattr(classifier, "multi_label_", isinstance(labels[0], tuple))
    gold, classes = matched_labels(labels, known, multi_label)
    return _evaluation(_predicted(classifier, X, gold), gold, classes)


def evaluate_saved(
    folder: Path,
    source: str,
    options: ReadOptions,
    load: Callable[[Path], BaseEstimator],
    out: Path | None = None,
    against: Path | None = None,
    links: Sequence[str] = (),
) -> tuple[JsonObject, list[int]]:
    """Return the scores, and each example's row number. With `out`, the wrong rows are written there.

    `against` is an earlier model to compare with, and `links` say which of their classes go together.
    Loading is slow, so `load` is called only once the rows have been read and checked.
    """
    manifest = read_manifest(folder)
    known, multi_label = manifest["classes"], manifest["multi_label"]
    shared = _shared_classes(against, manifest, links) if against else None
    options = options_for_model(options, manifest)
    if out:
        check_target(out, Path(source))
    reading = evaluation_rows(source, options, tuple(manifest["fields"]))
    examples, numbers = reading.examples, reading.numbers
    if shared and links:  # The rows may have a class's earlier name.
        examples = examples.renamed({label: str(shared.renamed(label, known)) for label in examples.counts()})
    gold, classes = matched_labels(examples.labels, known, multi_label)
    table = reading.table or examples_table(examples, numbers)
    if prediction_columns(table.header) and reading.skipped.get("no label") and not examples.audit:
        log.warning("If the labelled rows are corrections, they score lower than rows drawn at random.")
    if out:
        prepared_for(table, out)
    new = _predicted(load(folder), examples.rows, gold)
    result = _evaluation(new, gold, classes)
    if against and shared:
        old = _predicted(load(against), examples.rows, gold, "The old model")
        result["against"] = _against(gold, old, new, shared)
    if out:
        wrong = {
            numbers[each["position"]]: (each["prediction"], each["confidence"]) for each in result["wrong"]
        }
        cells = dict(table.rows())
        table = replace(table, rows=lambda: ((number, cells[number]) for number in wrong))
        write_sheet(table, ("prediction", "confidence"), wrong, classes, out)
    return result, numbers


def _shared_classes(against: Path, manifest: Manifest, links: Sequence[str]) -> SharedClasses:
    old = EXPORT.read(against) if EXPORT.is_in(against) else read_manifest(against)
    if (len(old["fields"]), old["multi_label"]) != (len(manifest["fields"]), manifest["multi_label"]):
        raise InputError(
            f"The model in {against} is for another kind of task. Both must take as many texts in a row, and "
            "both must give it one label, or both several."
        )
    return SharedClasses.of(old["classes"], manifest["classes"], links)


def matched_labels(
    labels: Sequence[RowLabel], known: Sequence[Label], multi_label: bool
) -> tuple[list[RowLabel], list[Label]]:
    """Return the rows' labels as the model spells them, and its classes followed by any that it lacks."""
    if isinstance(labels[0], tuple) and not multi_label:
        raise InputError(
            "The rows have lists of labels, but the model gives each row one. Fit it on multi-label rows."
        )
    sets = [row if isinstance(row, tuple) else (row,) for row in labels]
    present = sorted(set(chain(*sets)))
    matches = matching_class(present, known)
    new = [label for label in present if label not in matches]
    if new and not matches:
        raise InputError(f"The labels are {listing(new)}, but the model's classes are {listing(known)}.")
    if new:
        log.warning(f"The model has no class {listing(new)}, so those rows count as wrong.")
    spelling = {label: label for label in new} | matches
    matched = [label_set(spelling[label] for label in row) for row in sets]
    return matched if multi_label else [label for (label,) in matched], [*known, *new]


def all_scores(gold: list[RowLabel], predicted: list[RowLabel], classes: list[Label]) -> JsonObject:
    """Return the overall scores, each class's, and the confusions.

    Each row has one of `classes`, or a tuple of them.
    """
    actual, claimed = encoded(gold, classes), encoded(predicted, classes)
    is_multi_label = actual.ndim == 2
    overall = (
        multi_label_scores(actual, claimed) if is_multi_label else scores(actual, claimed, len(classes), None)
    )
    columns = precision_recall_fscore_support(actual, claimed, labels=range(len(classes)), zero_division=0)
    by_class = {
        str(label): {
            "rows": int(rows),
            "precision": float(precision),
            "recall": float(recall),
            "f1": float(f1),
        }
        for label, precision, recall, f1, rows in zip(classes, *columns, strict=True)
    }
    return {"rows": len(gold), **overall, "classes": by_class, "confusions": _confusions(gold, predicted)}


def scored_classes(scores: JsonObject, classes: Iterable[Label]) -> list[Label]:
    """Return the classes that macro F1 is the mean of: those that have a row, or were predicted for one."""
    predicted = {str(each["prediction"]) for each in scores["confusions"] if each["prediction"] is not None}
    return [label for label in classes if scores["classes"][str(label)]["rows"] or str(label) in predicted]


def plain(labels: RowLabel) -> Label | list[Label]:
    """Return a row's label, or its set of labels as the list that `predict` would give."""
    return list(labels) if isinstance(labels, tuple) else labels


def _confusions(gold: list[RowLabel], predicted: list[RowLabel]) -> list[JsonObject]:
    """Count each label and wrong prediction, commonest first.

    Of a row's several labels, each missed one is paired with each added one, or None.
    """
    counts: Counter[tuple[Label | None, Label | None]] = Counter()
    for pair in zip(gold, predicted, strict=True):
        actual, claimed = (row if isinstance(row, tuple) else (row,) for row in pair)
        missed = [label for label in actual if label not in claimed]
        added = [label for label in claimed if label not in actual]
        if missed or added:
            counts.update(product(missed or [None], added or [None]))
    return [
        {"label": label, "prediction": other, "rows": rows} for (label, other), rows in counts.most_common()
    ]


class _Predicted(NamedTuple):
    rows: list[Row]
    labels: list[RowLabel]
    confidence: list[float]
    trained_among: Callable[[list[Row]], int]
    """Returns about how many of some rows the model trained on."""

    def text(self, position: int) -> str:
        return "\n".join(map(as_string, self.rows[position]))


def _predicted(
    model: BaseEstimator, X: ArrayLike, gold: list[RowLabel], name: str = "The model"
) -> _Predicted:
    """Return a model's answers, with a warning if it trained on many of the rows."""
    known = np.asarray(model.classes_).tolist()
    rows, chunks = _texts_and_chunks(model, X, max(1, _SCORES_AT_ONCE // len(known)))
    labels, confidence = [], []
    with one_truncation_report():
        for chunk in chunks:
            given = predictions_of(model, chunk, known, isinstance(gold[0], tuple))
            labels += given.labels
            confidence += given.confidence.tolist()
    trained_among = model.text_filter().overlap if hasattr(model, "text_filter") else lambda rows: 0
    if trained := trained_among(rows):
        share = "all" if trained == len(rows) else f"about {trained:,}"
        log.warning(
            f"{name} was trained on {share} of these {row_count(len(rows))}, so it scores higher on them "
            "than on new ones. Use rows that it has not seen, or `clozekit check` on its training sheet."
        )
    return _Predicted(rows, labels, confidence, trained_among)


def _evaluation(predicted: _Predicted, gold: list[RowLabel], classes: list[Label]) -> JsonObject:
    """Return `evaluate`'s result. `classes` are the model's, and any others of `gold`."""
    rows, labels, confidence, trained_among = predicted
    wrong = [
        {
            "position": position,
            "text": predicted.text(position),
            "label": plain(gold[position]),
            "prediction": plain(labels[position]),
            "confidence": None if np.isnan(confidence[position]) else round(confidence[position], 4),
        }
        for position in np.argsort(np.negative(confidence), kind="stable").tolist()
        if gold[position] != labels[position]
    ]
    return all_scores(gold, labels, classes) | {"wrong": wrong, "trained_rows": trained_among(rows)}


def _against(gold: list[RowLabel], old: _Predicted, new: _Predicted, shared: SharedClasses) -> JsonObject:
    found = comparison(gold, old.labels, new.labels, shared)
    changes = [each | {"text": new.text(each["position"])} for each in found["changes"]]
    fixed = [new.rows[each["position"]] for each in changes if each["change"] == "fixed"]
    # A few corrections are lost in a large sheet, but they stand out among the rows that they fixed.
    is_fair = not (old.trained_among(old.rows) or new.trained_among(new.rows) or new.trained_among(fixed))
    return found | {"changes": changes, "fair": is_fair}


def _texts_and_chunks(model: BaseEstimator, X: ArrayLike, size: int) -> tuple[list[Row], list[Inputs]]:
    """Return what the model reads of `X`, and `X` in parts. Another library's model gets it whole."""
    if not hasattr(model, "has_column_names_"):
        return list(as_table(X).itertuples(index=False, name=None)), [X]
    joined = with_joined_columns(X, getattr(model, "joined_columns_", ()))
    rows = as_rows(joined, model.fields_, by_name=model.has_column_names_)
    return rows, [rows[start : start + size] for start in range(0, len(rows), size)]
