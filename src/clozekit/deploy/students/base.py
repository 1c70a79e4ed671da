"""What the two students share: their input, and how they are judged against their teacher."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from clozekit.data.audit import audit_mask
from clozekit.data.examples import Examples
from clozekit.data.inputs import SomeLabels, Texts
from clozekit.data.splits import independent
from clozekit.deploy.students.training_set import SoftLabelled, StudentData, checked_training_set
from clozekit.methods.base import novelty
from clozekit.methods.base.accuracy import HeldOut, student_evidence
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.review import AccuracyTest, fit_review, typical_of
from clozekit.models.objective import MULTI_LABEL, SINGLE_LABEL, Objective
from clozekit.registry import DEFAULT_STUDENT, Estimator
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.cutoff import Evidence
from clozekit.runtime.encoder import Arrays


@dataclass(eq=False, repr=False, kw_only=True)
class Student(Classifier):
    """`clozekit.distill` makes one, and says what its attributes are."""

    model: str | os.PathLike[str] = field(default=DEFAULT_STUDENT, kw_only=False)

    accepts_multi_label: ClassVar[bool] = True

    def check_input(self, X: Texts, y: SomeLabels | None = None, teacher: Estimator = None) -> StudentData:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights."""
        return checked_training_set(self, X, y, teacher)

    @contextmanager
    def learning(self, data: StudentData) -> Iterator[Objective]:
        """`fitting`, for a student. It takes its texts, and gives its answers, in the teacher's form."""
        with self.fitting(data.task):
            self.multi_label_ = data.teacher.multi_label
            if data.teacher.joined_columns:
                self.joined_columns_ = data.teacher.joined_columns
            yield MULTI_LABEL if self.multi_label_ else SINGLE_LABEL

    def judge(
        self,
        data: StudentData,
        trained: SoftLabelled,
        held_out: SoftLabelled,
        logits: Tensor,
        objective: Objective,
    ) -> None:
        """`logits` are the student's, for the held-out rows."""
        task = data.task
        self.agreement_ = objective.is_right(logits, held_out.answers).double().mean().item()
        self.text_counts_ = {
            "all": len(task.examples) + len(task.unlabelled),
            "labelled": len(task.examples),
            "held_out": len(held_out.rows),
        }
        self.review_ = self._fit_review(data, trained, held_out)

    def _fit_review(self, data: StudentData, trained: SoftLabelled, held_out: SoftLabelled) -> Arrays:
        task, multi_label = data.task, self.multi_label_
        is_other = novelty.other_classes(task.classes.tolist(), multi_label)

        def typical_rows(examples: SoftLabelled) -> NDArray[np.int64]:
            """Texts with no label may belong to no class, and those must not come to look familiar."""
            targets = examples.targets.numpy()
            surer = np.flatnonzero(novelty.surer_rows(targets, multi_label))
            return surer[novelty.reference_rows(targets[surer].argmax(1), is_other)]

        logits, vectors = self.network_.read(held_out.rows)
        tested = _accuracy_test(data, trained, held_out, probabilities_from(logits, multi_label))
        chosen, unseen = typical_rows(trained), [view[typical_rows(held_out)] for view in vectors]
        rows, classes = [trained.rows[i] for i in chosen], trained.targets.numpy()[chosen].argmax(1)
        return fit_review(task, multi_label, tested, typical_of(self.network_, task, rows, classes, unseen))


def _accuracy_test(
    data: StudentData, trained: SoftLabelled, held_out: SoftLabelled, probabilities: NDArray[np.float64]
) -> AccuracyTest:
    """Test by the held-out rows' true labels if half have one, and else by what tested the teacher."""
    multi_label, labelled = data.teacher.multi_label, data.task.examples
    if held_out.has_label.float().mean() < 0.5:
        state = getattr(data.teacher.classifier, "review_", None)
        teachers = Evidence.from_state(state) if isinstance(state, dict) else None
        return AccuracyTest(
            student_evidence(probabilities, held_out.answers.double().numpy(), teachers, multi_label)
        )

    places = {row: position for position, row in enumerate(held_out.rows)}
    marked = replace(labelled, audit=audit_mask(labelled).tolist())
    candidates = marked.take(number for number, row in enumerate(marked.rows) if row in places)
    if not (tests := independent(candidates, apart_from=Examples(labelled.fields, trained.rows, []))):
        return AccuracyTest.on_nothing()
    positions = [places[row] for row in tests.rows]
    answers = HeldOut.of(probabilities[positions], data.task.targets(tests).numpy(), tests.audit)
    return AccuracyTest.on(answers, len(labelled))
