"""What a student keeps for `novelty` and `needs_review`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.data.audit import audit_mask
from clozekit.engine.objective import MULTI_LABEL, SINGLE_LABEL
from clozekit.estimators.lesson import Lesson, Taught
from clozekit.estimators.network_review import network_novelty, read
from clozekit.heads import novelty, review
from clozekit.runtime.cutoff import Evidence, Floats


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
    chosen, unseen = typical(trained), [view[typical(held_out)] for view in vectors]
    rows, classes = [trained.rows[i] for i in chosen], trained.targets.numpy()[chosen].argmax(1)
    state = _cutoff_state(lesson, held_out, probabilities)
    return state | network_novelty(network, lesson.task, rows, classes, unseen, is_other)


def _cutoff_state(lesson: Lesson, held_out: Taught, probabilities: Floats) -> review.State:
    """By the held-out rows' true labels if half of them have one, and else by what tested the teacher."""
    multi_label, labelled = lesson.teacher.multi_label, lesson.task.examples
    if held_out.has_label.float().mean() < 0.5:
        state = getattr(lesson.teacher.classifier, "review_", None)
        tested = Evidence.from_state(state) if isinstance(state, dict) else None
        answers = held_out.answers.double().numpy()
        return review.cutoff_state(
            review.student_evidence(probabilities, answers, tested, multi_label), multi_label
        )

    positions = np.flatnonzero(held_out.has_label)
    targets, is_audit = (
        held_out.targets.numpy()[positions],
        dict(zip(labelled.rows, audit_mask(labelled), strict=True)),
    )
    audit = [is_audit[held_out.rows[position]] for position in positions]
    tests = review.HeldOut.of(probabilities[positions], targets if multi_label else targets.argmax(1), audit)
    return review.cutoff_state(review.evidence_of(tests, len(labelled)), multi_label, tests)
