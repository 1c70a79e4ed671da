"""What a trained prompt or a student keeps for `novelty` and `needs_review`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from clozekit.data.examples import Row
from clozekit.data.splits import distinct, hold_out, independent, stratified_sample
from clozekit.engine.task import Task
from clozekit.heads import novelty, review
from clozekit.heads.novelty import GIBBERISH
from clozekit.heads.review import MOST_ROWS, State
from clozekit.prompting.token_vectors import TokenVectors
from clozekit.runtime.novelty import Vectors


def read(network: Any, rows: Sequence[Row], advance: Callable[[int], None]) -> tuple[Tensor, list[Vectors]]:
    """The logits, and the vectors that novelty is judged by, if the network has any."""
    if not hasattr(network, "read"):
        return network.logits(rows, advance), []
    logits, vectors = network.read(rows, advance)
    return logits, [each.cpu().numpy() for each in vectors]


def gibberish_rows(task: Task) -> list[Row]:
    return [(text,) * len(task.fields) for text in GIBBERISH]


def prompt_review(network: Any, task: Task) -> State:
    """Training makes a model sure of its own rows, so only the validation rows can test its confidence."""
    trained, held_out = task.examples, task.validation
    if held_out is None and task.holds_out:
        trained, held_out = hold_out(trained, task.seed)
    labelled_rows = len(trained) + len(held_out or ())
    held_out = held_out and independent(held_out, apart_from=trained)
    trained = distinct(trained)
    is_other = novelty.other_classes(task.classes.tolist(), multi_label=False)
    typical = trained.take(novelty.reference_rows(task.targets(trained).numpy(), is_other).tolist())
    classes = task.targets(typical).numpy()
    if not held_out:
        state = review.cutoff_state(review.untested_evidence(np.empty(0)), multi_label=False)
        return state | network_novelty(network, task, typical.rows, classes, None, is_other)

    held_out = stratified_sample(held_out, MOST_ROWS)
    logits, vectors = read(network, held_out.rows, lambda rows: None)
    probabilities, targets = task.objective.probabilities(logits), task.targets(held_out).numpy()
    answers = review.HeldOut.of(probabilities, targets, held_out.audit)
    if task.validation is None:
        # A class too small to hold out any row stands for those not seen yet, so its share counts as errors.
        tested = held_out.counts()
        rare = trained.take(row for row, label in enumerate(trained.labels) if label not in tested)
        rare = rare.take(range(round(len(rare) * len(held_out) / (labelled_rows - len(rare)))))
        answers = answers.with_errors(
            task.targets(rare).tolist(), [rare.is_audit(i) for i in range(len(rare))]
        )
    unseen = [view[novelty.reference_rows(targets, is_other)] for view in vectors]
    state = review.cutoff_state(review.evidence_of(answers, labelled_rows), False, answers)
    return state | network_novelty(network, task, typical.rows, classes, unseen, is_other)


def network_novelty(
    network: Any,
    task: Task,
    rows: list[Row],
    classes: NDArray[np.int64],
    unseen: list[Vectors] | None,
    is_other: NDArray[np.bool_],
) -> State:
    """`rows` are typical of their `classes`. `unseen` are the vectors of such rows that did not train."""
    if not (gibberish := read(network, gibberish_rows(task), lambda rows: None)[1]):
        return {}
    vectors = read(network, rows, lambda rows: None)[1]
    references = novelty.References.of(vectors, classes, rows, isinstance(network, TokenVectors))
    distances = novelty.typical_distances(references, unseen)
    return novelty.novelty_state(range(len(gibberish)), references, gibberish, distances, is_other)
