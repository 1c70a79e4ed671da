"""The lowest confidence at which rows may pass without review, from rows that the model did not learn.

The estimate passes as many rows as it can while their expected accuracy reaches the target. The strict cutoff
passes only as many as an exact binomial test proves to reach it. It tests ever more rows, in an order that
their labels play no part in, and stops at the first failure, so trying many cutoffs adds no risk
(Angelopoulos et al. 2021, "Learn then Test", arXiv:2110.01052).
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clozekit.errors import InputError
from clozekit.runtime.encoder import Arrays

Floats = NDArray[np.float64]

_RISK = 0.05
"""The chance that the strict cutoff's rows fall short of the target."""
_ROWS_TO_TRUST_A_COUNT = 100
"""Among n rows, the share that was right has the weight n / (n + this), and their chances have the rest."""
FEWEST_AUDIT_ROWS = 10
"""Fewer can tell neither how right the rows that pass would be, nor how many."""
_FEW_PASS = 0.25
_MOST_GROWTH = 20
"""A proof that would take more than so many times the labels rests on too few of today's rows to foretell."""


@dataclass(frozen=True)
class Cutoff:
    """What `review_cutoff` gives.

    Attributes
    ----------
    confidence : float
        A row whose confidence is lower needs review. It is infinite if no row may pass.
    coverage : float
        The share of the fit's unlabelled texts, or else of its held-out rows, that are this confident.
    accuracy : float or None
        The accuracy to expect of the rows that pass. None if none does.
    labels_needed : int or None
        The fewest more labelled rows that could prove the target, at the model's present accuracy. Where it
        has audit rows, these must be audit rows too. It is 0 if the target is proven, and None if nothing
        suggests that it can be.
    message : str
        All this in words: what it rests on, and what to do if few rows pass.
    """

    confidence: float
    coverage: float
    accuracy: float | None
    labels_needed: int | None
    message: str


class Basis(IntEnum):
    """What an estimate rests on. Saved models hold the numbers."""

    LABELLED_ROWS = 0
    AUDIT_ROWS = 1
    EVEN_ROWS = 2
    """Labelled rows with about as many in each class, which were probably not drawn at random."""
    TEACHER = 3
    CONFIDENCE = 4


@dataclass(frozen=True)
class Evidence:
    """The cutoffs that a model could use: one for each row that it did not learn from, the highest first."""

    confidence: Floats
    coverage: Floats
    """The share of all rows that are at least this confident."""
    expected: Floats
    """A cautious estimate of their accuracy."""
    right: Floats
    """1 or 0, for the row itself. It is empty if the rows have no labels, and so is `margin`."""
    margin: Floats
    """How much lower than these rows show the accuracy may be, because the classes' mix is unknown."""
    labelled_rows: int
    """How many labels the fit had, since it may have held out only some."""
    basis: Basis

    def state(self) -> Arrays:
        """Return its part of an estimator's `review_`."""
        return {
            "confidence": self.confidence,
            "coverage": self.coverage,
            "expected": self.expected,
            "right": self.right,
            "margin": self.margin,
            "labelled_rows": np.array(self.labelled_rows),
            "basis": np.array(self.basis),
        }

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        labelled_rows, basis = int(state["labelled_rows"]), Basis(int(state["basis"]))
        confidence, coverage, expected = state["confidence"], state["coverage"], state["expected"]
        return cls(confidence, coverage, expected, state["right"], state["margin"], labelled_rows, basis)

    @property
    def are_cutoffs(self) -> NDArray[np.bool_]:
        """Rows of equal confidence pass together, so only the last of them is a cutoff."""
        return np.diff(self.confidence, append=-1) != 0

    @property
    def risk(self) -> float:
        """A test's level. Even rows are worth half as many of another mix, so a proof needs twice as many."""
        return _RISK**2 if self.basis is Basis.EVEN_ROWS else _RISK

    @property
    def source(self) -> str:
        """What it rests on, in words."""
        count, rows = len(self.right), "row" if len(self.right) == 1 else "rows"
        return {
            Basis.LABELLED_ROWS: f"{count:,} held-out {rows}",
            Basis.AUDIT_ROWS: f"{count:,} audit {rows}",
            Basis.EVEN_ROWS: f"{count:,} held-out rows that are even by class",
            Basis.TEACHER: "its teacher's held-out rows",
            Basis.CONFIDENCE: "probabilities alone",
        }[self.basis]


def expected_accuracies(right: Floats, chance: Floats) -> Floats:
    """Of the rows up to each one: between the share that was right, and the mean of their chances."""
    sizes = np.arange(1, len(right) + 1)
    pooled = right.cumsum() + _ROWS_TO_TRUST_A_COUNT * chance.cumsum() / sizes
    return pooled / (sizes + _ROWS_TO_TRUST_A_COUNT)


def check_target(target_accuracy: object) -> None:
    if not isinstance(target_accuracy, Real) or not 0 < float(target_accuracy) < 1:
        raise InputError(
            f"The target accuracy must be above 0 and below 1, such as 0.95, not {target_accuracy!r}."
        )


def choose_cutoff(evidence: Evidence, target_accuracy: float, strict: bool = False) -> Cutoff:
    check_target(target_accuracy)
    target = float(target_accuracy)
    proven = _proven_rows(evidence, target)
    estimated = 1 + np.flatnonzero(evidence.are_cutoffs & (evidence.expected >= target)).max(initial=-1)
    # What is proven passes in any case, so the strict cutoff is never the laxer one.
    passed = proven if strict else max(proven, estimated)
    coverage = float(evidence.coverage[passed - 1]) if passed else 0.0
    needed = 0 if proven else _labels_needed(evidence, target)
    message = _message(evidence, target, strict, coverage if passed else None, needed)
    if not passed:
        return Cutoff(math.inf, coverage, None, needed, message)
    accuracy = evidence.right[:passed].mean() if passed == proven else evidence.expected[passed - 1]
    return Cutoff(float(evidence.confidence[passed - 1]), coverage, float(accuracy), needed, message)


def _fewest_to_prove(target: float, risk: float) -> int:
    """Even with no error among them: 59 rows for 95%."""
    return math.ceil(math.log(risk) / math.log(target))


def _first_test(evidence: Evidence, target: float) -> int:
    """One error would fail a first test on few rows, so it takes all that claim the target, up to half."""
    return min(int((evidence.confidence >= target).sum()), len(evidence.right) // 2)


def _proven_rows(evidence: Evidence, target: float) -> int:
    sizes = 1 + np.flatnonzero(evidence.are_cutoffs[: len(evidence.right)])
    sizes = sizes[sizes >= max(_first_test(evidence, target), _fewest_to_prove(target, evidence.risk))]
    errors, proven, errors_allowed = (1 - evidence.right).cumsum()[sizes - 1].astype(int), 0, -1
    for rows, wrong in zip(sizes.tolist(), errors.tolist(), strict=True):
        if wrong > errors_allowed and not _proves(
            wrong, rows, target + evidence.margin[rows - 1], evidence.risk
        ):
            break
        proven, errors_allowed = rows, wrong
    return proven


def _proves(errors: int, rows: int, accuracy: float, risk: float) -> bool:
    """Whether so few errors would be unlikely at that accuracy, by the binomial distribution function."""
    if accuracy >= 1:
        return False
    counts = np.arange(errors + 1)
    log_ways = np.append(0, np.log((rows - counts[:-1]) / counts[1:]).cumsum())
    log_chances = counts * math.log1p(-accuracy) + (rows - counts) * math.log(accuracy)
    return bool(np.exp(log_ways + log_chances).sum() <= risk)


def _labels_needed(evidence: Evidence, target: float) -> int | None:
    """The fewest with which the first test would pass, if the new rows were like these."""
    if not (rows := len(evidence.right)):
        return None
    labelled = rows if evidence.basis is Basis.AUDIT_ROWS else evidence.labelled_rows
    first, sizes = _first_test(evidence, target), 1 + np.flatnonzero(evidence.are_cutoffs)
    for more in np.unique(np.geomspace(1, _MOST_GROWTH * labelled, 400).round()).astype(int).tolist():
        growth = (labelled + more) / labelled
        tested = max(round(first * growth), _fewest_to_prove(target, evidence.risk))
        # Today's rows stand for those that would be tested. If there would be too few, none does.
        for size in sizes[sizes >= round(tested / growth, 6)][:1]:
            errors = round(tested * (1 - evidence.right[:size].mean()))
            if _proves(errors, tested, target + evidence.margin[size - 1], evidence.risk):
                return more
    return None


def _message(
    evidence: Evidence, target: float, strict: bool, coverage: float | None, needed: int | None
) -> str:
    """`coverage` is None if no row may pass."""
    if not len(evidence.confidence):
        return (
            "Every row needs review, because the fit held out no labelled row to test its confidence on. "
            "Fit it on 100 rows or more, or give it validation rows. The default method needs two a class."
        )
    goal, source, has_labels = f"{100 * target:g}%", evidence.source, bool(len(evidence.right))
    share = f"about {max(coverage or 0, 0.01):.0%} of rows are confident enough to pass"
    if strict:
        found = f"{source} prove {goal}, with {1 - _RISK:.0%} confidence: {share}."
        failed = f"Every row needs review, because {source} cannot prove {goal}."
    else:
        found = f"The cutoff is an estimate, from {source}: {share}."
        failed = f"Every row needs review, because from {source} no cutoff is expected to reach {goal}."
    sentences = [failed if coverage is None else found]
    if evidence.basis is Basis.CONFIDENCE:
        sentences.append(
            "No labelled row has tested this model. Label the rows that `clozekit suggest` gives."
        )
    elif evidence.basis is Basis.AUDIT_ROWS and len(evidence.right) < FEWEST_AUDIT_ROWS:
        sentences.append(f"An estimate takes {FEWEST_AUDIT_ROWS}: `clozekit suggest` gives more to label.")
    elif evidence.basis is Basis.TEACHER and strict:
        sentences.append("A student's proof needs labelled rows that its teacher has not passed on to it.")
    elif (coverage or 0) < _FEW_PASS and not (strict and needed):
        if has_labels:
            sentences.append(f"The model was right on {evidence.right.mean():.0%} of them.")
        sentences.append(_advice(evidence))
    if evidence.basis is Basis.EVEN_ROWS:
        sentences.append(
            "Such rows do not show how common each class is, so this allows for any mix. Audit rows would: "
            "`clozekit suggest --audit-only` draws some to label."
        )
    if needed:
        kind = "audit" if evidence.basis is Basis.AUDIT_ROWS else "labelled"
        sentences.append(f"Proving {goal} takes at least {needed:,} more {kind} row{'s' * (needed > 1)}.")
    return " ".join(sentences)


def _advice(evidence: Evidence) -> str:
    advice = "Label the rows that `clozekit suggest` gives"
    for_half = math.floor(
        100 * evidence.expected[evidence.are_cutoffs & (evidence.coverage >= 0.5)].max(initial=0)
    )
    return (
        f"{advice}, or lower the target: at {for_half}%, half or more would pass."
        if for_half
        else f"{advice}."
    )
