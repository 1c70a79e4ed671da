"""What labelled rows say of a method and of themselves, when each is predicted by a fit without it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from clozekit.data.audit import checked_audit
from clozekit.data.examples import Examples, text_key
from clozekit.data.inputs import as_examples, as_table, with_joined_columns
from clozekit.data.label_inputs import checked_classes
from clozekit.data.repeats import conflicts
from clozekit.data.sequences import as_list, is_blank_label
from clozekit.errors import InputError
from clozekit.evaluation.cross_validation import OutOfFold, checked_folds, out_of_fold
from clozekit.evaluation.curves import coverage_table, curve_table, cutoff_table, more_labels, smaller_folds
from clozekit.evaluation.evaluate import plain, scored_classes
from clozekit.evaluation.label_errors import error_probabilities, misspellings
from clozekit.evaluation.predictions import encoded
from clozekit.labels import Label, matching_class
from clozekit.metrics import f1_interval, indicator_matrix
from clozekit.text import JsonObject

SUSPECT_FROM = 0.2
"""The doubt at which a label is flagged. A needless look costs less than a wrong label, so it is under ½."""


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The outcome of `check`. In a multi-label task, a row is right if its whole set of labels is.

    If there are audit rows, the accuracy, `guessing`, `micro_f1`, the learning curve's accuracy, `coverage`
    and `cutoffs` rest on those alone. The rest is of all rows.

    Attributes
    ----------
    rows : DataFrame
        In X's order, and with its index: the "label", the "prediction" of the fit that did not see the row,
        its "confidence", the "doubt" (the estimated chance that the label is wrong), and whether that makes
        the label "suspect". A misspelt label has a doubt of 1, and the class that it means as its prediction.
        Any other class's only text has no doubt.
    scored : int
        The number of different texts that were scored. Near repeats count as one.
    audit_rows : int
        How many of those are audit rows. With none, the scores hold only if the rows were drawn at random.
    accuracy : float
        The share of the rows that were right.
    guessing : float
        The accuracy of always answering with the commonest label.
    macro_f1 : float
        The mean of the F1 in `classes`.
    micro_f1 : float or None
        In a multi-label task, the F1 of all yes-or-no decisions together.
    intervals : dict
        The ends of the 95% interval of "accuracy", "macro_f1" and any "micro_f1".
    classes : DataFrame
        The "rows", "precision", "recall" and "f1" of each class that has a row or was predicted.
    misspellings : dict
        The class that each misspelt label probably means. Such a label is not among `classes`.
    confusions : DataFrame
        Each "label" and wrong "prediction", with its number of "rows", commonest first.
    learning_curve : DataFrame
        For each number of training "rows": the "accuracy", its interval's "low" and "high", and "macro_f1".
    more_labels : dict or None
        Whether more labels would help: the "verdict" ("yes", "little" or "unclear"), from the "gain" in
        accuracy for each of the last two doublings, and its "interval". None if the curve has one point.
    coverage : DataFrame
        For each lowest "confidence" at which rows might pass without review: the share that would
        ("coverage"), and their "accuracy". It is empty if the estimator gives no scores.
    cutoffs : DataFrame
        For a "target" accuracy of 0.9, 0.95 and 0.99: the same three, at the cutoff that is estimated to
        reach it. Then the "strict_coverage" that the rows prove, and if that is 0 the "labels_needed" for it.
    """

    rows: pd.DataFrame
    scored: int
    audit_rows: int
    accuracy: float
    guessing: float
    macro_f1: float
    micro_f1: float | None
    intervals: dict[str, tuple[float, float]]
    classes: pd.DataFrame
    misspellings: dict[Label, Label]
    confusions: pd.DataFrame
    learning_curve: pd.DataFrame
    more_labels: JsonObject | None
    coverage: pd.DataFrame
    cutoffs: pd.DataFrame

    def __repr__(self) -> str:
        low, high = self.intervals["accuracy"]
        basis = f" on {self.audit_rows:,} audit rows" if self.audit_rows else ""
        return (
            f"<Check of {self.scored:,} texts: accuracy {self.accuracy:.1%} ({low:.0%} to {high:.0%})"
            f"{basis}, macro F1 {self.macro_f1:.1%}, {self.rows['suspect'].sum():,} suspect>"
        )


def check(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    folds: int = 5,
    seed: int = 13,
    *,
    unlabelled: ArrayLike | None = None,
    learning_curve: bool = True,
    audit: ArrayLike | None = None,
) -> Check:
    """Score a method on the labelled rows and find the labels that look wrong, as `clozekit check` does.

    The folds are those of `cross_validate`: repeats and near repeats share a fold and count once, and a
    class's only row is scored by a fit that lacks the class.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier of texts. It is cloned for each fit, so it need not be fitted.
    X : list of str, list of pairs, or DataFrame
        The texts.
    y : list of str, int or bool
        Each row's label. For a multi-label task, a list of labels for each row, or an indicator matrix. A row
        whose label is None, NaN or blank is left out.
    folds : int, default=5
        The number of parts that the rows are divided into.
    seed : int, default=13
        Decides which rows go in which fold.
    unlabelled : list of str, list of pairs, or DataFrame, optional
        More texts for each fit, if the estimator's `fit` takes them.
    learning_curve : bool, default=True
        Also fit on a half, a quarter and an eighth of each fold's training rows.
    audit : list of bool, optional
        For each row of X, whether it was drawn at random. If any was, the accuracy and the cutoffs rest on
        those rows alone. They train too. By default, the rows that `suggest` drew at random are recognised.

    Returns
    -------
    Check
        The scores, and a table with a row for each of X's.

    Examples
    --------
    >>> from clozekit import FewShotClassifier
    >>> clf = FewShotClassifier("distilbert/distilroberta-base", effort="quick")
    >>> result = check(clf, ["A joy.", "A treat.", "A bore.", "A mess."], ["good"] * 2 + ["bad"] * 2, 2)
    >>> list(result.rows)
    ['label', 'prediction', 'confidence', 'doubt', 'suspect']
    """
    table = as_table(with_joined_columns(X, getattr(estimator, "joined_columns_", ())))
    positions, examples = _labelled(table, y)
    if marks := checked_audit(audit, len(table)):
        examples = replace(examples, audit=[marks[position] for position in positions])
    result = check_examples(estimator, examples, folds, seed, unlabelled, learning_curve)
    rows = result.rows.set_axis(positions).reindex(range(len(table)))
    rows["suspect"] = rows["suspect"].eq(True)
    for column in "label", "prediction":
        rows[column] = rows[column].where(rows[column].notna(), None)
    rows.index = X.index if isinstance(X, pd.Series | pd.DataFrame) else rows.index
    return replace(result, rows=rows)


def check_examples(
    estimator: BaseEstimator,
    examples: Examples,
    folds: int,
    seed: int,
    unlabelled: ArrayLike | None,
    learning_curve: bool,
) -> Check:
    """Do what `check` does, on examples that all have a label."""
    checked_classes(examples.counts())
    parts = checked_folds(estimator, examples, folds, seed, unlabelled)
    points = out_of_fold(parts, estimator, unlabelled, smaller_folds(parts) if learning_curve else [])
    whole = points[0]
    found = list(examples.counts())
    examples = examples.renamed(
        {label: label for label in found} | matching_class(found, whole.predicted.classes)
    )
    meant = misspellings(whole, examples.counts())
    estimate, scores = whole.estimate(), whole.counted.scores()
    classes = [label for label in scored_classes(scores, whole.predicted.classes) if label not in meant]
    table = pd.DataFrame(
        [scores["classes"][str(label)] for label in classes], index=pd.Index(classes, name="class")
    )
    intervals = {"accuracy": estimate.interval, "macro_f1": _f1_interval(whole.counted, classes, "macro_f1")}
    if examples.is_multi_label:
        intervals["micro_f1"] = _f1_interval(whole.measured, whole.predicted.classes, "micro_f1")
    return Check(
        rows=_rows(examples, whole, meant),
        scored=scores["rows"],
        audit_rows=estimate.rows if estimate.audited else 0,
        accuracy=estimate.accuracy,
        guessing=estimate.guessing,
        macro_f1=float(table["f1"].mean()),
        micro_f1=estimate.micro_f1,
        intervals=intervals,
        classes=table,
        misspellings=meant,
        confusions=pd.DataFrame(
            scores["confusions"], columns=["label", "prediction", "rows"], dtype=object
        ).astype({"rows": int}),
        learning_curve=curve_table(points),
        more_labels=more_labels(points),
        coverage=coverage_table(whole.measured),
        cutoffs=cutoff_table(whole.measured),
    )


def _labelled(table: pd.DataFrame, y: ArrayLike) -> tuple[list[int], Examples]:
    """Return the rows that have a label, with their positions."""
    fields = list(table.columns)
    cells = as_list(y, "y", "labels") if len(getattr(y, "shape", [0])) == 1 else []
    blank = list(map(is_blank_label, cells))
    if not any(blank):
        return list(range(len(table))), as_examples(table, cells or y, fields)
    positions = [position for position, is_blank in enumerate(blank) if not is_blank]
    if len(cells) != len(table):
        raise InputError(f"X has {len(table)} rows, but y has {len(cells)} labels.")
    if not positions:
        raise InputError("Every label in y is blank. Label some rows.")
    # A blank row is checked as a copy of a labelled one, so that a message's row number is the caller's own.
    filled = [positions[0] if is_blank else position for position, is_blank in enumerate(blank)]
    return positions, as_examples(table.iloc[filled], [cells[i] for i in filled], fields).take(positions)


def _f1_interval(outcome: OutOfFold, classes: list[Label], metric: str) -> tuple[float, float]:
    every, multi_label = outcome.predicted.classes, outcome.examples.is_multi_label
    columns = list(map(set(classes).__contains__, every))
    gold, predicted = (
        indicator_matrix(rows if multi_label else [[label] for label in rows], every)[:, columns]
        for rows in (outcome.examples.labels, outcome.predicted.labels)
    )
    return f1_interval(gold, predicted, metric, outcome.interval)


def _label_errors(outcome: OutOfFold) -> NDArray[np.float64]:
    """Return each row's doubt. A fit that lacks a class can say nothing against a label of it."""
    given, doubt = outcome.predicted, np.full(len(outcome.examples), np.nan)
    texts = outcome.counted.examples.counts()
    was_learnt = np.array([texts.get(label, 0) > 1 for label in given.classes])
    if given.probabilities is None or not was_learnt.any():
        return doubt
    targets = encoded(outcome.examples.labels, given.classes)
    if outcome.examples.is_multi_label:
        return error_probabilities(given.probabilities[:, was_learnt], targets[:, was_learnt])
    rows = was_learnt[targets]
    doubt[rows] = error_probabilities(given.probabilities[rows], targets[rows])
    return doubt


def _rows(examples: Examples, outcome: OutOfFold, meant: dict[Label, Label]) -> pd.DataFrame:
    """Return `Check.rows`: each scored text's answer, given to all the rows that have that text."""
    given, doubt = outcome.predicted, _label_errors(outcome)
    is_suspect = (doubt >= SUSPECT_FROM) & ~outcome.is_right
    each = zip(given.labels, given.confidence, doubt, is_suspect, strict=True)
    by_text = dict(zip(map(text_key, outcome.examples.rows), each, strict=True))
    records = [by_text[text_key(row)] for row in examples.rows]

    # A text has one right label. Where its rows disagree they vote, and the prediction has half a vote.
    for positions in conflicts(examples):
        votes = Counter(examples.labels[position] for position in positions)
        for position in positions:
            label, (prediction, confidence, *_) = examples.labels[position], records[position]
            against = 1 - (votes[label] + (label == prediction) / 2) / (len(positions) + 1 / 2)
            records[position] = prediction, confidence, against, against > 1 / 2

    respelt = examples.renamed({label: label for label in examples.counts()} | meant)
    for position, (label, correct) in enumerate(zip(examples.labels, respelt.labels, strict=True)):
        if label != correct:
            prediction, confidence, *_ = records[position]
            records[position] = correct, confidence if correct == prediction else np.nan, 1.0, True

    rows = pd.DataFrame(records, columns=["prediction", "confidence", "doubt", "suspect"], dtype=object)
    rows["prediction"] = pd.Series(map(plain, rows["prediction"]), dtype=object)
    rows.insert(0, "label", pd.Series(map(plain, examples.labels), dtype=object))
    return rows.astype({"confidence": float, "doubt": float, "suspect": bool})
