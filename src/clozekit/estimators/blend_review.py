"""What the default method keeps for `novelty` and `needs_review`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.engine.task import Task
from clozekit.estimators.blend_held_out import Stage, held_out_logits
from clozekit.estimators.network_review import gibberish_rows
from clozekit.heads import novelty, review
from clozekit.heads.novelty import References
from clozekit.heads.review import HeldOut, State
from clozekit.runtime.answers import confidences
from clozekit.views.blend import Blend
from clozekit.views.cloze import ClozeView
from clozekit.views.embedding import EmbeddingView
from clozekit.views.view import View, row_vectors


def blend_review(
    task: Task, blend: Blend, final: Stage, untuned: Stage | None, classes_are_named: bool
) -> State:
    """`final` is from before self-training, whose labels would give a left-out row's own back to it.

    `untuned` has the rows that the views were tuned on, as they were read before that.
    """
    unlabelled = blend.head([view.rows[len(final.examples) :] for view in final.data.views])
    guesses = task.objective.probabilities(blend.reranked(task.unlabelled, unlabelled))
    multi_label = task.examples.is_multi_label
    confidence = confidences(guesses, multi_label)
    if left_out := held_out_logits(task, final, untuned, classes_are_named):
        examples, logits = left_out
        probabilities = task.objective.probabilities(blend.reranked(examples.rows, logits))
        held_out = HeldOut.of(probabilities, task.targets(examples).numpy(), examples.audit)
        evidence = review.evidence_of(held_out, len(final.examples))
        evidence = review.among_unlabelled(evidence, confidence, by_rank=untuned is not None)
        state = review.cutoff_state(evidence, multi_label, held_out)
        state["before_tuning"] = np.array(untuned is not None)
    else:
        state = review.cutoff_state(review.untested_evidence(confidence), multi_label)
    return state | _novelty_state(task, blend.views, final, untuned, guesses)


def _novelty_state(
    task: Task, views: list[View], final: Stage, untuned: Stage | None, guesses: NDArray[Any]
) -> State:
    """It goes by the pretrained models' views, since distance may mean nothing in any other."""
    used = [number for number, view in enumerate(views) if isinstance(view, ClozeView | EmbeddingView)]
    is_other = novelty.other_classes(task.classes.tolist(), task.examples.is_multi_label)

    def typical(stage: Stage, guesses: NDArray[Any]) -> References:
        rows, classes = _typical_rows(stage.data.targets.numpy(), guesses, is_other)
        vectors = [stage.data.views[view].rows.numpy()[rows] for view in used]
        texts = stage.examples.rows + task.unlabelled
        return References.of(vectors, classes[rows], [texts[row] for row in rows])

    references = typical(final, guesses)
    distances = novelty.typical_distances(typical(untuned, guesses[:0]) if untuned else references)
    gibberish = [row_vectors(views[view], gibberish_rows(task)).numpy() for view in used]
    return novelty.novelty_state(used, references, gibberish, distances, is_other)


def _typical_rows(
    targets: NDArray[Any], guesses: NDArray[Any], is_other: NDArray[Any]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The positions of the labelled rows, and for a class that has none, of those that are guessed to be.

    Also every row's class.
    """
    if targets.ndim == 2:  # Each row counts for its rarest class.
        classes = (targets / targets.sum(0).clip(1)).argmax(1)
        return novelty.reference_rows(classes, is_other), classes
    guessed = guesses.argmax(1)
    stands_in = novelty.surer_rows(guesses, multi_label=False) & ~np.isin(guessed, targets)
    rows, classes = (
        np.flatnonzero(np.append(np.ones(len(targets), bool), stands_in)),
        np.append(targets, guessed),
    )
    return rows[novelty.reference_rows(classes[rows], is_other)], classes
