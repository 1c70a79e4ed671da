"""Estimating a method's accuracy from the rows that it is to be trained on."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from logging import LogRecord
from numbers import Integral
from operator import add, eq
from threading import get_ident

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from clozekit.data import splits
from clozekit.data.audit import checked_audit
from clozekit.data.examples import Examples
from clozekit.data.inputs import as_examples, as_table
from clozekit.data.repeats import representatives
from clozekit.errors import InputError, first_line
from clozekit.evaluation.adapter import (
    accepts_multi_label,
    components,
    labels_for,
    takes_unlabelled,
    texts_for,
)
from clozekit.evaluation.evaluate import all_scores, matched_labels
from clozekit.evaluation.predictions import Predictions, concatenated, label_set, predictions_of
from clozekit.labels import Label, matching_class
from clozekit.metrics import VARIANCE_INFLATION, wilson_interval
from clozekit.progress import bar, log
from clozekit.text import JsonObject

Folds = list[tuple[Examples, Examples]]
"""For each fold, the rows to train on and the rows to score."""


@dataclass(frozen=True)
class Estimate:
    """The outcome of `cross_validate`.

    Attributes
    ----------
    accuracy : float
        The share of the rows that were right, over all folds. In a multi-label task, a row is right if its
        whole set of labels is.
    interval : tuple of float
        The ends of the 95% interval for the accuracy of a fit on all the rows.
    rows : int
        The number of rows that the accuracy rests on: the audit rows if there are any, or else all.
    macro_f1 : float
        The mean of the classes' F1, on all rows.
    micro_f1 : float or None
        In a multi-label task, the F1 of all yes-or-no decisions together, on the accuracy's rows.
    guessing : float
        The accuracy of always answering with the commonest label of the accuracy's rows.
    audited : bool
        Whether the accuracy's rows are audit rows. If not, it holds only if the rows were drawn at random.
    """

    accuracy: float
    interval: tuple[float, float]
    rows: int
    macro_f1: float
    micro_f1: float | None
    guessing: float
    audited: bool


@dataclass(frozen=True)
class OutOfFold:
    """Each scored row, and what the fit that did not see it answered."""

    examples: Examples
    """Their labels are spelt as the estimator's classes are."""
    predicted: Predictions
    training_rows: int
    """How many rows a fold's fit had, on average."""
    training_share: float
    """The share of the rows that each fold left to train on."""

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return np.array(list(map(eq, self.examples.labels, self.predicted.labels)))

    @cached_property
    def counted(self) -> "OutOfFold":
        """One row of each group of near repeats, since the others add no evidence."""
        return self._take(representatives(self.examples))

    @cached_property
    def measured(self) -> "OutOfFold":
        """The counted rows that a stated accuracy rests on: the audit rows if there are any, or else all."""
        audit_rows = np.flatnonzero(self.counted.examples.audit or []).tolist()
        return self.counted._take(audit_rows) if audit_rows else self.counted

    def scores(self) -> JsonObject:
        """Return the scores in the form that `evaluate` gives."""
        return all_scores(self.examples.labels, self.predicted.labels, self.predicted.classes)

    def interval(self, score: float, rows: float) -> tuple[float, float]:
        """Return the 95% interval for a fit on all the rows, from the `score` out of fold on `rows`.

        That fit has more rows than a fold's, so the top allows for errors that fall with their square root.
        """
        low, high = wilson_interval(score, rows / VARIANCE_INFLATION)
        return low, 1 - (1 - high) * math.sqrt(self.training_share)

    def estimate(self) -> Estimate:
        """Return the headline figures, which `check` states too."""
        scores, examples = self.measured.scores(), self.measured.examples
        return Estimate(
            accuracy=scores["accuracy"],
            interval=self.interval(scores["accuracy"], len(examples)),
            rows=len(examples),
            macro_f1=self.counted.scores()["macro_f1"],
            micro_f1=scores.get("micro_f1"),
            guessing=max(Counter(examples.labels).values()) / len(examples),
            audited=any(examples.audit or []),
        )

    def _take(self, positions: list[int]) -> "OutOfFold":
        given = self.predicted
        probabilities = None if given.probabilities is None else given.probabilities[positions]
        predicted = Predictions(given.classes, [given.labels[i] for i in positions], probabilities)
        return replace(self, examples=self.examples.take(positions), predicted=predicted)


def cross_validate(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    folds: int = 5,
    seed: int = 13,
    *,
    unlabelled: ArrayLike | None = None,
    audit: ArrayLike | None = None,
) -> Estimate:
    """Estimate accuracy by stratified cross-validation, as `clozekit fit --cv` does.

    Repeats and near repeats share a fold, and count once. A class's only row is scored too, by a fit that
    lacks the class: such rows show how often a new row is of a class that has not been labelled yet.

    Parameters
    ----------
    estimator : estimator
        It is cloned for each fold, so it need not be fitted.
    X : list of str, list of pairs, or DataFrame
        The texts.
    y : list of str, int or bool
        Each row's label. For a multi-label task, a list of labels for each row, or an indicator matrix.
    folds : int, default=5
        The number of fits.
    seed : int, default=13
        Decides which rows go in which fold.
    unlabelled : list of str, list of pairs, or DataFrame, optional
        More texts for each fit, if the estimator's `fit` takes them.
    audit : list of bool, optional
        Which rows were drawn at random. If any were, the accuracy rests on those alone. They train too.

    Returns
    -------
    Estimate
        The accuracy, with its 95% interval.

    Examples
    --------
    >>> from clozekit import FewShotClassifier
    >>> clf = FewShotClassifier("distilbert/distilroberta-base", effort="quick")
    >>> cross_validate(clf, ["A joy.", "A treat.", "A bore.", "A mess."], ["good"] * 2 + ["bad"] * 2, 2).rows
    4
    """
    table = as_table(X)
    examples = replace(as_examples(table, y, list(table.columns)), audit=checked_audit(audit, len(table)))
    return estimate_on(checked_folds(estimator, examples, folds, seed, unlabelled), estimator, unlabelled)


def checked_folds(
    estimator: BaseEstimator, examples: Examples, count: int, seed: int, unlabelled: ArrayLike | None
) -> Folds:
    """Return the folds, once the arguments are known to be sound."""
    if not isinstance(count, Integral) or count < 2:
        raise InputError(f"folds must be a whole number, at least 2, not {count!r}.")
    parts = splits.folds(examples, count, seed)
    if unlabelled is not None and not takes_unlabelled(estimator):
        raise InputError(f"{type(estimator).__name__} does not learn from unlabelled texts.")
    return parts


def estimate_on(folds: Folds, estimator: BaseEstimator, unlabelled: ArrayLike | None = None) -> Estimate:
    """Cross-validate, and return the headline figures alone."""
    [outcome] = out_of_fold(folds, estimator, unlabelled)
    return outcome.estimate()


def out_of_fold(
    folds: Folds, estimator: BaseEstimator, unlabelled: ArrayLike | None, smaller: Sequence[Folds] = ()
) -> list[OutOfFold]:
    """Predict each row by a fit without its fold. `cross_validate`, `check` and `fit --cv` all call this.

    The outcome on `folds` comes first. Those on the `smaller` folds of a learning curve follow, for as long
    as the estimator can be fitted.
    """
    with _repeated_fits(estimator, len(folds) * (1 + len(smaller))) as advance:
        outcomes = [_outcome(folds, estimator, unlabelled, advance)]
        for each in smaller:
            try:
                outcomes.append(_outcome(each, estimator, unlabelled, advance))
            except ValueError as error:  # Such as five nearest neighbours among four rows.
                rows = len(each[0][0])
                log.warning(f"The learning curve has no point at {rows:,} rows: {first_line(error)}")
                break
    return outcomes


@contextmanager
def _repeated_fits(estimator: BaseEstimator, count: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves a bar on. The fits share frozen features, and give each notice once."""
    thread, seen = get_ident(), set()

    def is_new(record: LogRecord) -> bool:
        if record.thread != thread:
            return True
        kind = record.pathname, record.lineno  # The counts in its words differ from fold to fold.
        was_seen = kind in seen
        seen.add(kind)
        return not was_seen

    log.addFilter(is_new)
    try:
        with sharing_features(estimator), bar("Cross-validating", count) as advance:
            yield advance
    finally:
        log.removeFilter(is_new)


def _outcome(
    folds: Folds, estimator: BaseEstimator, unlabelled: ArrayLike | None, advance: Callable[[int], None]
) -> OutOfFold:
    """Fit once for each fold, and join the fits' predictions."""
    parts = []
    for train, test in folds:
        parts.append(_held_out_predictions(estimator, train, test, unlabelled))
        advance(1)
    scored = reduce(add, (test for _, test in folds))
    known = list(label_set(label for part in parts for label in part.classes))
    gold, classes = matched_labels(scored.labels, known, scored.is_multi_label)
    training_rows = round(np.mean([len(train) for train, _ in folds]))
    return OutOfFold(
        replace(scored, labels=gold), concatenated(parts, classes), training_rows, 1 - 1 / len(folds)
    )


def _held_out_predictions(
    estimator: BaseEstimator, train: Examples, test: Examples, unlabelled: ArrayLike | None
) -> Predictions:
    """Return the answers for `test` of a fit on `train`, which may lack some of their classes."""
    unseen = test.counts().keys() - train.counts().keys()
    try:
        return _predictions(estimator, train, test, unlabelled)
    except ValueError:
        if not unseen:
            raise
    # Some fits need every class: one is all that is left, or a verbalizer or class weights name them all.
    sets = test.labels if test.is_multi_label else [(label,) for label in test.labels]
    needed = test.take(i for i, labels in enumerate(sets) if unseen.intersection(labels))
    return _without_classes(_predictions(estimator, train + needed, test, unlabelled), unseen, train)


def _predictions(
    estimator: BaseEstimator, train: Examples, test: Examples, unlabelled: ArrayLike | None
) -> Predictions:
    known, multi_label = list((train + test).counts()), train.is_multi_label
    extra: dict[str, object] = {} if unlabelled is None else {"unlabelled": unlabelled}
    if has_fit_parameter(estimator, "audit"):
        extra["audit"] = train.audit
    fitted = clone(estimator).fit(texts_for(train, estimator), labels_for(train, estimator, known), **extra)
    if not multi_label or accepts_multi_label(estimator):  # Otherwise it saw an indicator matrix.
        known = np.asarray(getattr(fitted, "classes_", known)).tolist()
    return predictions_of(fitted, texts_for(test, estimator), known, multi_label)


def _without_classes(given: Predictions, unseen: set[Label], train: Examples) -> Predictions:
    """Return the best answers that are not among the `unseen` classes."""
    unseen = set(matching_class(unseen, given.classes).values())
    classes = [label for label in given.classes if label not in unseen]
    scores = given.probabilities
    scores = None if scores is None else scores[:, [label not in unseen for label in given.classes]]
    if train.is_multi_label:
        return Predictions(classes, [label_set(set(row) - unseen) for row in given.labels], scores)
    if scores is None:
        return Predictions(classes, [classes[0] if each in unseen else each for each in given.labels], None)
    scores = scores.clip(min=np.finfo(float).tiny)
    scores /= scores.sum(axis=1, keepdims=True)
    return Predictions(classes, [classes[column] for column in scores.argmax(axis=1)], scores)


def sharing_features(estimator: BaseEstimator) -> AbstractContextManager[None]:
    """Return a context in which fits share their frozen models and those models' vectors."""
    # An estimator with no pretrained model has nothing to share, and need not wait for torch's import.
    if not any(hasattr(part, "model_revision") for part in components(estimator)):
        return nullcontext()
    from clozekit.blend.views.reuse import reusing_features

    return reusing_features()
