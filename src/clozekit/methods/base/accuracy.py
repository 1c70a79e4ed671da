"""How accurate a model's confident answers are, estimated from the rows that it did not learn from.

A few dozen rows are too few to count that for each cutoff. So a curve is fitted to them, as in Platt scaling:

    logit(the chance that an answer of confidence c is right) = a logit(c) + b.

The priors on log a and b are Student's t, so the model is nearly taken at its word until the rows say
otherwise. A cutoff that is too low costs more than one that is too high, so the curve is then lowered by one
standard deviation of its posterior, by Laplace's approximation. The fewer the rows, the more that is.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from clozekit.metrics import VARIANCE_INFLATION, are_even, beats_chance, wilson_interval
from clozekit.runtime.answers import confidences
from clozekit.runtime.cutoff import FEWEST_AUDIT_ROWS, Basis, Evidence, Floats, expected_accuracies
from clozekit.runtime.encoder import Arrays

MOST_ROWS = 2000
"""Of held-out rows."""
_PRIOR_MEANS, _PRIOR_SCALES = np.array([-0.1, -0.15]), np.array([0.3, 0.35])
"""Of log a and b. The means are below 0 because the confidences were calibrated on the same rows."""
_DEGREES_OF_FREEDOM = 3
_UNTESTED_SLOPE, _UNTESTED_INTERCEPT = 0.35, -0.4
"""a and b with no labelled row. They fit the tasks on which the classes' names alone did worst."""
_LARGEST_LOGIT = 6.0
"""A fine-tuned model claims 99.999% of many wrong answers, so logits are squeezed smoothly to within this."""
_MIX_DEVIATIONS, _MIX_ERRORS = 0.75, 0.2
"""How far the classes' true mix may lower the accuracy that even rows show: so many standard deviations, and
this part of their error rate, since a few rows of each class may not show which one is hard."""
_ERRORS_AFTER_TUNING = 0.6
"""The part of the errors that the interval's top expects tuning to leave. On trec's pool it left less."""
_LUCK = 20.0
"""A few rows can share some accident, and all look right when left out in turn: on training pools, 16 of 16
did for a model that was right on 71%. So this, over the square of their number, is taken off the estimate."""
_FEWEST_UNLABELLED = 30


@dataclass(frozen=True)
class HeldOut:
    """A model's answers to labelled rows that it did not learn from. A set of labels is a tuple."""

    confidence: Floats
    predicted: Sequence[Hashable]
    labels: Sequence[Hashable]
    audit: NDArray[np.bool_]
    """Whether each row was drawn at random."""

    @classmethod
    def of(cls, probabilities: Floats, targets: NDArray[Any], audit: Sequence[bool] | None) -> Self:
        """`targets` are class indices, or in a multi-label task rows of 0 and 1."""
        multi_label = targets.ndim == 2
        predicted, labels = (
            [tuple(np.flatnonzero(row)) for row in each] if multi_label else each.tolist()
            for each in (probabilities >= 0.5 if multi_label else probabilities.argmax(1), targets)
        )
        marks = np.array(audit or [False] * len(targets), dtype=bool)
        return cls(confidences(probabilities, multi_label), predicted, labels, marks)

    def with_errors(self, labels: Sequence[Hashable], audit: Sequence[bool]) -> Self:
        """With some more rows that count as wrong. Their confidences are unknown, so they span ours."""
        confidence = np.quantile(self.confidence, (np.arange(len(labels)) + 0.5) / max(1, len(labels)))
        return type(self)(
            np.append(self.confidence, confidence),
            [*self.predicted, *[None] * len(labels)],
            [*self.labels, *labels],
            np.append(self.audit, np.array(audit, dtype=bool)),
        )

    @property
    def right(self) -> Floats:
        return np.array([a == b for a, b in zip(self.predicted, self.labels, strict=True)], dtype=float)

    @property
    def measured(self) -> NDArray[np.intp]:
        """The positions of the audit rows if there are any, or else of all. The most confident come first."""
        order = np.argsort(-self.confidence, kind="stable")
        return order[self.audit[order]] if self.audit.any() else order

    @property
    def basis(self) -> Basis:
        if self.audit.any():
            return Basis.AUDIT_ROWS
        is_even = are_even(list(Counter(self.labels).values()))
        return Basis.EVEN_ROWS if is_even and not isinstance(self.labels[0], tuple) else Basis.LABELLED_ROWS


@dataclass(frozen=True)
class HeldOutAccuracy:
    """A fitted model's `accuracy_`: how it did on the labelled rows that it had not learnt from.

    Attributes
    ----------
    accuracy : float
        The share of those rows that were right. If some are audit rows, only those count.
    interval : tuple of float
        The ends of its 95% interval.
    rows : int
        The number of rows that it rests on.
    basis : str
        Those rows in words, such as "40 audit rows".
    guessing : float
        The accuracy of always answering with their commonest label.
    beats_chance : bool
        Whether the answers agree with the labels by more than luck would explain.
    """

    accuracy: float
    interval: tuple[float, float]
    rows: int
    basis: str
    guessing: float
    beats_chance: bool

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.accuracy:.0%} (95% interval {low:.0%} to {high:.0%}), on {self.basis}. Always guessing "
            f"the commonest label would be right for {self.guessing:.0%}."
        )


def held_out_accuracy(state: Arrays) -> HeldOutAccuracy | None:
    """From an estimator's `review_`. None if no labelled row has tested the model."""
    if "guessing" not in state:
        return None
    evidence = Evidence.from_state(state)
    accuracy, rows, margin = float(evidence.right.mean()), len(evidence.right), float(evidence.margin[-1])
    low, high = wilson_interval(accuracy, rows / VARIANCE_INFLATION)
    basis = evidence.source
    if state.get("before_tuning"):
        high, basis = 1 - _ERRORS_AFTER_TUNING * (1 - high), f"{basis}, mostly scored before tuning"
    interval = max(0.0, low - margin), min(1.0, high + margin)
    guessing, is_learnt = float(state["guessing"]), bool(state["beats_chance"])
    return HeldOutAccuracy(accuracy, interval, rows, basis, guessing, is_learnt)


def cutoff_state(evidence: Evidence, multi_label: bool, held_out: HeldOut | None = None) -> Arrays:
    """The part of an estimator's `review_` that cutoffs and `accuracy_` are read from."""
    state: dict[str, Any] = evidence.state() | {"multi_label": multi_label}
    if held_out:
        sizes = Counter(held_out.labels[row] for row in held_out.measured)
        state |= {"guessing": max(sizes.values()) / sizes.total()}
        state |= {"beats_chance": beats_chance(held_out.predicted, held_out.labels)}
    return {name: np.array(value) for name, value in state.items()}


def evidence_of(held_out: HeldOut, labelled_rows: int) -> Evidence:
    """`labelled_rows` is how many the fit had, since it may have held out only some."""
    measured, basis = held_out.measured, held_out.basis
    # Picked rows help to shape the curve, but together they never outweigh the audit rows.
    weights = np.full(len(held_out.labels), min(1, len(measured) / max(1, (~held_out.audit).sum())))
    weights[measured] = 1
    chance = _expected_accuracy(_logits(held_out.confidence), held_out.right, weights)[measured]
    right, sizes = held_out.right[measured], np.arange(1, len(measured) + 1)
    margin = np.zeros(len(right))
    if basis is Basis.EVEN_ROWS:
        margin = _MIX_DEVIATIONS * _mix_deviations(right, [held_out.labels[row] for row in measured])
        margin += _MIX_ERRORS * (1 - right.mean())
    # The curve may temper the rows' own count, but never promises more than they showed.
    expected = np.minimum(expected_accuracies(right, chance), _running_mean(right))
    expected -= margin + _LUCK / len(weights) ** 2
    if basis is Basis.AUDIT_ROWS and len(right) < FEWEST_AUDIT_ROWS:
        expected[:] = 0
    confidence, coverage = held_out.confidence[measured], sizes / len(right)
    return Evidence(confidence, coverage, expected, right, margin, labelled_rows, basis)


def untested_evidence(confidence: Floats) -> Evidence:
    """From a model's confidences about texts that have no labels."""
    confidence = np.sort(confidence)[::-1]
    chance = expit(_UNTESTED_SLOPE * _logits(confidence) + _UNTESTED_INTERCEPT)
    return _unlabelled_evidence(confidence, _running_mean(chance), Basis.CONFIDENCE)


def student_evidence(
    student: Floats, teacher: Floats, tested: Evidence | None, multi_label: bool
) -> Evidence:
    """From a student's and its teacher's probabilities for the same texts, and the teacher's own evidence.

    The student's surest rows are expected to be as right as the same number of the teacher's, times the part
    of the teacher's probability that its answers keep. That part is at most 1, so it is never the bolder.
    """
    teacher_confidence = np.sort(confidences(teacher, multi_label))[::-1]
    tested = tested or untested_evidence(teacher_confidence)
    # The best that the teacher expects of any cutoff that passes a row. Below its lowest it passes none.
    best = np.maximum.accumulate(np.append(np.where(tested.are_cutoffs, tested.expected, 0), 0)[::-1])[::-1]
    # The teacher is too sure of texts that it trained on, so it must also pass that share of new texts.
    shares = np.arange(1, len(teacher) + 1) / len(teacher)
    by_confidence = np.searchsorted(-tested.confidence, -teacher_confidence)
    ceiling = best[np.maximum(by_confidence, np.searchsorted(tested.coverage, shares))]

    confidence = confidences(student, multi_label)
    order = np.argsort(-confidence, kind="stable")
    kept = _probability_of_answers(student, teacher, multi_label)[order].cumsum()
    whole = np.sort(_probability_of_answers(teacher, teacher, multi_label))[::-1].cumsum()
    basis = Basis.CONFIDENCE if tested.basis is Basis.CONFIDENCE else Basis.TEACHER
    return _unlabelled_evidence(confidence[order], ceiling * kept / whole, basis)


def among_unlabelled(evidence: Evidence, unlabelled: Floats, by_rank: bool) -> Evidence:
    """The evidence with each cutoff's coverage counted on a model's confidences about unlabelled texts.

    Tuning changes the range of confidences, so those from before it are first moved `by_rank` to these.
    """
    if len(unlabelled) < _FEWEST_UNLABELLED:
        return evidence
    confidence, rows = evidence.confidence, len(evidence.confidence)
    if by_rank:
        confidence = np.quantile(unlabelled, 1 - np.arange(1, rows + 1) / (rows + 1))
    coverage = (unlabelled >= confidence[:, None]).mean(1)
    return replace(evidence, confidence=confidence, coverage=coverage)


def _unlabelled_evidence(confidence: Floats, expected: Floats, basis: Basis) -> Evidence:
    coverage = np.arange(1, len(confidence) + 1) / max(1, len(confidence))
    return Evidence(confidence, coverage, expected, np.empty(0), np.empty(0), 0, basis)


def _probability_of_answers(answering: Floats, judging: Floats, multi_label: bool) -> Floats:
    """The probability that one model gives to each of another's answers."""
    if multi_label:
        return np.where(answering >= 0.5, judging, 1 - judging).prod(1)
    return judging[np.arange(len(judging)), answering.argmax(1)]


def _running_mean(values: Floats) -> Floats:
    return values.cumsum() / np.arange(1, len(values) + 1)


def _mix_deviations(right: Floats, labels: list[Hashable]) -> Floats:
    """How much the accuracy of the rows up to each one would vary, if any mix of the classes were as likely.

    Rows that were drawn evenly by class say nothing of that mix. It matters as far as the classes' accuracies
    differ: the deviation is the root of the sum of the squares of each class's pull on the accuracy.
    """
    members = pd.get_dummies(pd.Series(labels)).to_numpy(float)
    pulls = (members * right[:, None]).cumsum(0) - members.cumsum(0) * _running_mean(right)[:, None]
    return np.linalg.norm(pulls, axis=1) / np.arange(1, len(right) + 1)


def _logits(confidence: Floats) -> Floats:
    return _LARGEST_LOGIT * np.tanh(logit(confidence) / _LARGEST_LOGIT)


def _expected_accuracy(claimed: Floats, right: Floats, weights: Floats) -> Floats:
    """The lowered curve at each logit. The parameters are log a and b, in units of their priors' scales."""

    def curve(parameters: Floats) -> tuple[Floats, Floats]:
        """Its logits, and their gradients."""
        log_slope, intercept = _PRIOR_MEANS + _PRIOR_SCALES * parameters
        scaled = np.exp(log_slope) * claimed
        return scaled + intercept, _PRIOR_SCALES * np.column_stack([scaled, np.ones(len(claimed))])

    def cost(parameters: Floats) -> float:
        logits, _ = curve(parameters)
        penalty = (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(parameters**2 / _DEGREES_OF_FREEDOM).sum()
        return float(penalty - weights @ log_expit(np.where(right, logits, -logits)))

    logits, gradients = curve(minimize(cost, np.zeros(2), bounds=[(-15, 15)] * 2).x)
    precision = (gradients.T * weights * expit(logits) * expit(-logits)) @ gradients + np.eye(2)
    return expit(logits - np.sqrt((gradients @ np.linalg.inv(precision) * gradients).sum(1)))
