"""What a student keeps for `novelty` and `needs_review`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.data.audit import audit_mask
from clozekit.data.examples import Examples
from clozekit.data.splits import independent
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
    state = _cutoff_state(lesson, trained, held_out, probabilities)
    return state | network_novelty(network, lesson.task, rows, classes, unseen, is_other)


def _cutoff_state(lesson: Lesson, trained: Taught, held_out: Taught, probabilities: Floats) -> review.State:
    """By the held-out rows' true labels if half of them have one, and else by what tested the teacher."""
    multi_label, labelled = lesson.teacher.multi_label, lesson.task.examples
    if held_out.has_label.float().mean() < 0.5:
        state = getattr(lesson.teacher.classifier, "review_", None)
        tested = Evidence.from_state(state) if isinstance(state, dict) else None
        evidence = review.student_evidence(
            probabilities, held_out.answers.double().numpy(), tested, multi_label
        )
        return review.cutoff_state(evidence, multi_label)

    places = {row: position for position, row in enumerate(held_out.rows)}
    marked = replace(labelled, audit=audit_mask(labelled).tolist())
    candidates = marked.take(number for number, row in enumerate(marked.rows) if row in places)
    if not (tests := independent(candidates, apart_from=Examples(labelled.fields, trained.rows, []))):
        return review.cutoff_state(review.untested_evidence(np.empty(0)), multi_label)
    positions = [places[row] for row in tests.rows]
    answers = review.HeldOut.of(probabilities[positions], lesson.task.targets(tests).numpy(), tests.audit)
    return review.cutoff_state(review.evidence_of(answers, len(labelled)), multi_label, answers)
