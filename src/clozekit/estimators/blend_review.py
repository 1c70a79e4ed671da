"""What the default method keeps for `novelty` and `needs_review`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.engine.task import Task
from clozekit.estimators.blend_held_out import Stage, held_out_logits
from clozekit.estimators.network_review import gibberish_rows
from clozekit.heads import novelty, review
from clozekit.heads.novelty import References
from clozekit.heads.review import State
from clozekit.views.blend import Blend
from clozekit.views.cloze import ClozeView
from clozekit.views.embedding import EmbeddingView
from clozekit.views.view import View, row_vectors

_FEWEST_TO_RANK_AMONG = 30


def blend_review(task: Task, blend: Blend, final: Stage, untuned: Stage | None) -> State:
    """`untuned` has the rows that the views were tuned on, as they were read before that."""
    unlabelled = final.head([view.rows[len(final.examples) :] for view in final.data.views])
    guesses = task.objective.probabilities(blend.reranked(task.unlabelled, unlabelled))
    multi_label = task.examples.is_multi_label
    if held_out := held_out_logits(task, final, untuned):
        rows, logits, targets = held_out
        probabilities = task.objective.probabilities(blend.reranked(rows, logits))
        right = review.are_right(probabilities, targets.numpy(), multi_label)
        state = review.cutoff_state(probabilities, right, len(final.examples), multi_label)
        if untuned and len(guesses) >= _FEWEST_TO_RANK_AMONG:
            state["confidence"] = _at_the_same_ranks(state["confidence"], guesses.max(1))
    else:
        state = review.cutoff_state(guesses, None, 0, multi_label)
    return state | _novelty_state(task, blend.views, final, untuned, guesses)


def _at_the_same_ranks(held_out: NDArray[Any], unlabelled: NDArray[Any]) -> NDArray[Any]:
    """Tuning narrows the range of confidences, so a cutoff from before it would pass too few rows.

    So each held-out row, most confident first, takes the confidence at its rank among the unlabelled rows.
    """
    return np.quantile(unlabelled, 1 - np.arange(1, len(held_out) + 1) / (len(held_out) + 1))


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
