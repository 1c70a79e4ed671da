"""Fitting the default method's `review_`, from its left-out rows and its typical ones."""

import numpy as np
from numpy.typing import NDArray

from clozekit.blend.left_out import LeftOut
from clozekit.blend.network import FittedBlend
from clozekit.blend.training_set import Stage, TrainingSet, Tuning
from clozekit.blend.views.view import row_vectors
from clozekit.methods.base import accuracy, novelty
from clozekit.methods.base.accuracy import HeldOut
from clozekit.methods.base.novelty import References
from clozekit.methods.base.review import AccuracyTest, TypicalRows, fit_review, gibberish_rows
from clozekit.models.task import Task
from clozekit.runtime.answers import confidences, probabilities_from
from clozekit.runtime.encoder import Arrays


def review_by_leaving_out(
    blend: FittedBlend, data: TrainingSet, supervised: Stage, tuning: Tuning | None, left_out: LeftOut | None
) -> Arrays:
    """Return the `review_`. It tests `supervised`, since self-training gives a left-out row's label back."""
    task, multi_label = data.task, data.examples.is_multi_label
    unlabelled = blend.outputs(task.unlabelled, supervised.features.unlabelled)
    guesses = probabilities_from(unlabelled.logits, multi_label)
    confidence = confidences(guesses, multi_label)
    if left_out:
        logits = left_out.logits if data.classes_are_named else left_out.logits_of_known_classes()
        probabilities = probabilities_from(blend.reranked(left_out.examples.rows, logits), multi_label)
        answers = HeldOut.of(probabilities, left_out.targets, left_out.examples.audit)
        evidence = accuracy.evidence_of(answers, len(data.examples))
        is_tuned = tuning is not None
        tested = AccuracyTest(
            accuracy.among_unlabelled(evidence, confidence, by_rank=is_tuned), answers, is_tuned
        )
    else:
        tested = AccuracyTest(accuracy.untested_evidence(confidence))
    return fit_review(
        task, multi_label, tested, _typical_rows(task, blend, supervised, tuning, guesses), guesses
    )


def _typical_rows(
    task: Task, blend: FittedBlend, supervised: Stage, tuning: Tuning | None, guesses: NDArray[np.float64]
) -> TypicalRows:
    """Return the typical rows in the pretrained models' views, since distance may mean nothing in others."""
    views = blend.views
    pretrained = [number for number, view in enumerate(views) if view.is_pretrained]
    used = [blend.cascade.view] if blend.cascade else pretrained
    is_other = novelty.other_classes(task.classes.tolist(), task.examples.is_multi_label)

    def references_of(stage: Stage, guesses: NDArray[np.float64]) -> References:
        rows, classes = _typical_positions(stage.features.targets.numpy(), guesses, is_other)
        vectors = [stage.features.views[view].rows.numpy()[rows] for view in used]
        texts = stage.examples.rows + task.unlabelled
        return References.of(vectors, classes[rows], [texts[row] for row in rows])

    references = references_of(supervised, guesses)
    distances = novelty.typical_distances(references)
    if tuning:
        # Tuned rows are closer to their classes than new rows will be. Before the tuning they were further,
        # once that is scaled to the new spread. Together the two stand for new rows, easy and hard.
        before = references_of(tuning, guesses[:0])
        scaled = novelty.typical_distances(before) * _spread(references) / _spread(before)
        distances = np.concatenate([distances, scaled])
    gibberish = [row_vectors(views[view], gibberish_rows(task)) for view in used]
    # A cascade gives the vectors of its first view alone.
    return TypicalRows(references, distances, [0] if blend.cascade else used, gibberish)


def _spread(references: References) -> float:
    """Return the mean distance between two of the rows."""
    return max(1 - float(np.square(references.rows.mean(0)).sum()), 1e-9)


def _typical_positions(
    targets: NDArray[np.int64], guesses: NDArray[np.float64], is_other: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the positions of the typical rows, and every row's class.

    They are the labelled rows, and for a class that has none, those that are guessed to have it.
    """
    if targets.ndim == 2:  # Each row counts for its rarest class.
        classes = (targets / targets.sum(0).clip(1)).argmax(1)
        return novelty.reference_rows(classes, is_other), classes
    guessed = guesses.argmax(1)
    stands_in = novelty.surer_rows(guesses, multi_label=False) & ~np.isin(guessed, targets)
    rows = np.flatnonzero(np.append(np.ones(len(targets), bool), stands_in))
    classes = np.append(targets, guessed)
    return rows[novelty.reference_rows(classes[rows], is_other)], classes
