"""Fitting an estimator's `review_`: what `novelty`, `needs_review` and `accuracy_` go by.

Every method calls `fit_review`. They differ only in which rows can test them, and which are typical.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from clozekit.data.examples import Row
from clozekit.data.splits import distinct, independent, stratified_sample
from clozekit.labels import as_set
from clozekit.methods.base import accuracy, novelty
from clozekit.methods.base.accuracy import MOST_ROWS, HeldOut
from clozekit.methods.base.novelty import GIBBERISH, References
from clozekit.models.networks.token_vectors import TokenVectors
from clozekit.models.task import Task
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.cutoff import Evidence
from clozekit.runtime.encoder import Arrays, Floats
from clozekit.runtime.predictor import Network

_FEWEST_FOR_SHARES = 20


@dataclass(frozen=True)
class AccuracyTest:
    """How right a model's confident answers are."""

    evidence: Evidence
    held_out: HeldOut | None = None
    """The answers to labelled rows that the evidence rests on, if it does."""
    before_tuning: bool = False
    """Whether most of those answers are from before the model was tuned."""

    @classmethod
    def on(cls, held_out: HeldOut, labelled_rows: int) -> "AccuracyTest":
        return cls(accuracy.evidence_of(held_out, labelled_rows), held_out)

    @classmethod
    def on_nothing(cls) -> "AccuracyTest":
        return cls(accuracy.untested_evidence(np.empty(0)))


@dataclass(frozen=True)
class TypicalRows:
    """The rows that novelty is measured from. Only means of groups of them are kept."""

    references: References
    distances: NDArray[np.floating]
    """How far from the references a new, typical row is."""
    views: Sequence[int]
    """The positions, among the network's views, of those that distances are measured in."""
    gibberish: list[Floats]
    """In those views, the vectors of `gibberish_rows`."""


def fit_review(
    task: Task,
    multi_label: bool,
    tested: AccuracyTest,
    typical: TypicalRows | None,
    guesses: NDArray[np.float64] | None = None,
) -> Arrays:
    """Return the `review_`. With nothing `typical`, rows are judged by their confidence alone.

    `guesses` are the model's probabilities for the rows that have no label.
    """
    state = accuracy.cutoff_state(tested.evidence, multi_label, tested.held_out)
    state |= _class_counts(task, multi_label, guesses)
    if tested.before_tuning:
        state["before_tuning"] = np.array(True)
    if typical is None:
        return state
    is_other = novelty.other_classes(task.classes.tolist(), multi_label)
    return state | novelty.novelty_state(
        typical.views, typical.references, typical.gibberish, typical.distances, is_other
    )


def _class_counts(task: Task, multi_label: bool, guesses: NDArray[np.float64] | None) -> Arrays:
    """Return how many rows of a sample had each class, for `topics` to compare later rows with.

    Labelled rows are often picked, so the sample is the audit rows or the guesses, if either are enough.
    """
    examples, classes = task.examples, task.classes.tolist()
    labels = [as_set(label) for label in examples.labels]
    samples = [[each for row, each in enumerate(labels) if examples.is_audit(row)]]
    if guesses is not None:
        chosen = guesses >= (0.5 if multi_label else guesses.max(1, keepdims=True))
        samples.append([task.classes[row].tolist() for row in chosen])
    sample = max(samples, key=len)
    if not (sample := sample if len(sample) >= _FEWEST_FOR_SHARES else labels):
        return {}
    counts = Counter(chain.from_iterable(sample))
    return {
        "class_counts": np.array([counts[each] for each in classes]),
        "counted_rows": np.array(len(sample)),
    }


def typical_of(
    network: Network, task: Task, rows: list[Row], classes: NDArray[np.int64], unseen: list[Floats] | None
) -> TypicalRows | None:
    """Return `rows` as a network reads them, or None if it gives no vectors.

    The rows are typical of their `classes`. `unseen` are the vectors of such rows that did not train.
    """
    if not (gibberish := network.read(gibberish_rows(task)).vectors):
        return None
    references = References.of(network.read(rows).vectors, classes, rows, isinstance(network, TokenVectors))
    return TypicalRows(
        references, novelty.typical_distances(references, unseen), range(len(gibberish)), gibberish
    )


def gibberish_rows(task: Task) -> list[Row]:
    return [(text,) * len(task.fields) for text in GIBBERISH]


def review_by_validation(network: Network, task: Task) -> Arrays:
    """Return a trained prompt's `review_`. It is sure of its own rows, so only held-out rows test it."""
    trained, held_out = task.split_examples()
    labelled_rows = len(trained) + len(held_out or ())
    held_out = held_out and independent(held_out, apart_from=trained)
    trained = distinct(trained)
    is_other = novelty.other_classes(task.classes.tolist(), multi_label=False)
    tested, unseen = AccuracyTest.on_nothing(), None
    if held_out:
        held_out = stratified_sample(held_out, MOST_ROWS)
        (logits, vectors), targets = network.read(held_out.rows), task.targets(held_out).numpy()
        answers = HeldOut.of(probabilities_from(logits), targets, held_out.audit)
        if task.validation is None:
            # A class too small to hold out a row stands for those not seen yet, so its share is errors.
            counts = held_out.counts()
            rare = trained.take(row for row, label in enumerate(trained.labels) if label not in counts)
            rare = rare.take(range(round(len(rare) * len(held_out) / (labelled_rows - len(rare)))))
            answers = answers.with_errors(
                task.targets(rare).tolist(), [rare.is_audit(i) for i in range(len(rare))]
            )
        tested = AccuracyTest.on(answers, labelled_rows)
        unseen = [view[novelty.reference_rows(targets, is_other)] for view in vectors]
    chosen = trained.take(novelty.reference_rows(task.targets(trained).numpy(), is_other).tolist())
    typical = typical_of(network, task, chosen.rows, task.targets(chosen).numpy(), unseen)
    return fit_review(task, False, tested, typical)
