"""What a student keeps for `novelty` and `needs_review`. Its teacher's probabilities stand in for labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.engine.objective import MULTI_LABEL, SINGLE_LABEL
from clozekit.estimators.lesson import Lesson, Taught
from clozekit.estimators.network_review import network_novelty, read
from clozekit.heads import novelty, review


def student_review(network: Any, lesson: Lesson, trained: Taught, held_out: Taught) -> review.State:
    multi_label = lesson.teacher.multi_label
    is_other = novelty.other_classes(lesson.task.classes.tolist(), multi_label)

    def typical(taught: Taught) -> NDArray[np.int64]:
        """Texts with no label may belong to no class, and those must not come to look familiar."""
        targets = taught.targets.numpy()
        surer = np.flatnonzero(novelty.surer_rows(targets, multi_label))
        return surer[novelty.reference_rows(targets[surer].argmax(1), is_other)]

    logits, vectors = read(network, held_out.rows, lambda rows: None)
    probabilities = (MULTI_LABEL if multi_label else SINGLE_LABEL).probabilities(logits)
    right = review.are_right(probabilities, held_out.targets.numpy(), multi_label)
    chosen, unseen = typical(trained), [view[typical(held_out)] for view in vectors]
    rows, classes = [trained.rows[i] for i in chosen], trained.targets.numpy()[chosen].argmax(1)
    state = review.cutoff_state(probabilities, right, 0, multi_label)
    return state | network_novelty(network, lesson.task, rows, classes, unseen, is_other)
