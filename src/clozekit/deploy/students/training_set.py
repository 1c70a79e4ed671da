"""What a student learns from: its teacher's soft targets for some texts, a share of them held out."""

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from torch import Tensor

from clozekit.data.examples import Examples, Row, text_key, text_or_pair
from clozekit.data.inputs import SomeLabels, Texts, as_rows, as_table, with_joined_columns
from clozekit.data.label_inputs import as_labels, class_array, indicator_columns
from clozekit.data.sequences import as_list, has_column_names, is_blank_label
from clozekit.data.splits import distinct
from clozekit.errors import InputError, listing
from clozekit.evaluation.adapter import (
    by_class,
    classes_of,
    predict_labels,
    predict_probabilities,
    texts_for,
)
from clozekit.labels import RowLabel, matching_class
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.settings import check_settings
from clozekit.models.checkpoint import embedder_type
from clozekit.models.hardware import Hardware
from clozekit.models.objective import MULTI_LABEL, SINGLE_LABEL
from clozekit.models.task import Task
from clozekit.progress import log
from clozekit.registry import Estimator

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Teacher:
    classifier: Estimator
    fields: tuple[str, ...]
    has_column_names: bool
    classes: NDArray[Any]
    multi_label: bool
    predicts_matrix: bool

    @classmethod
    def of(cls, classifier: Estimator, X: Texts) -> "Teacher":
        """A classifier that is not ours has no `fields_`, and reads whatever columns `X` has."""
        _check_fitted(classifier)
        fields = tuple(getattr(classifier, "fields_", None) or text_or_pair(as_table(X, "texts").columns))
        if len(fields) > 2:
            raise InputError(
                f"A student reads one text or a pair, but the teacher reads {listing(fields)}. Fit the "
                "teacher with --join, or on two columns."
            )
        if hasattr(classifier, "multi_label_"):
            multi_label, is_matrix = classifier.multi_label_, getattr(classifier, "predicts_matrix_", False)
        else:  # Only an answer shows it.
            answer = classifier.predict(_inputs(classifier, fields, [("a text",) * len(fields)]))
            is_matrix = getattr(answer, "ndim", 1) == 2
            multi_label = is_matrix or isinstance(answer[0], list | tuple)
        by_name = getattr(classifier, "has_column_names_", has_column_names(X))
        classes = class_array(classes_of(classifier), None if is_matrix else classifier.classes_)
        return cls(classifier, fields, by_name, classes, multi_label, is_matrix)

    @property
    def joined_columns(self) -> list[str]:
        return list(getattr(self.classifier, "joined_columns_", ()))

    def rows(self, X: Texts) -> list[Row]:
        X = with_joined_columns(X, self.joined_columns)
        return as_rows(X, self.fields, "texts", self.has_column_names)

    def probabilities(self, rows: list[Row]) -> Tensor:
        X, classes = _inputs(self.classifier, self.fields, rows), self.classes.tolist()
        if not hasattr(self.classifier, "predict_proba"):
            log.warning("The teacher has no predict_proba, so the student's confidence means little.")
            return self.certain(predict_labels(self.classifier, X, classes, self.multi_label))
        given = predict_probabilities(self.classifier, X, self.multi_label)
        return torch.tensor(by_class(given, self.classifier, classes, self.multi_label), dtype=torch.float32)

    def certain(self, labels: list[RowLabel]) -> Tensor:
        """Labels as probabilities of 0 and 1."""
        if self.multi_label:
            return MULTI_LABEL.targets(labels, self.classes.tolist())
        indices = SINGLE_LABEL.targets(labels, self.classes.tolist())
        return torch.zeros(len(labels), len(self.classes)).scatter_(1, indices[:, None], 1.0)


def _inputs(classifier: Estimator, fields: tuple[str, ...], rows: list[Row]) -> "list[str] | pd.DataFrame":
    examples = Examples(fields, rows, [])
    return examples.frame() if hasattr(classifier, "feature_names_in_") else texts_for(examples, classifier)


def _check_fitted(classifier: Estimator) -> None:
    if isinstance(classifier, type) or not hasattr(classifier, "predict"):
        raise InputError(
            f"The teacher must be a fitted classifier, not {classifier!r:.60}. Open a saved one with "
            "clozekit.load."
        )
    if (
        not hasattr(classifier, "classes_")
        or not getattr(classifier, "__sklearn_is_fitted__", lambda: True)()
    ):
        raise InputError(f"The teacher, a {type(classifier).__name__}, has no classes_. Fit it first.")


FEWEST_TEXTS = 10
_ENOUGH_TEXTS = 1000
_ENOUGH_FOR_A_CLASS = 20
_MOST_HELD_OUT = 1000


@dataclass(frozen=True, eq=False)
class StudentData:
    """The task's `examples` are the texts that have a true label, and its `unlabelled` the others."""

    task: Task
    teacher: Teacher

    def split(self) -> tuple["SoftLabelled", "SoftLabelled"]:
        """The rows to train on, and a tenth that are held out. This runs the teacher."""
        labelled, unlabelled = self.task.examples, self.task.unlabelled
        rows = labelled.rows + unlabelled
        answers = self.teacher.probabilities(rows)
        targets = answers.clone()
        targets[: len(labelled)] = self.teacher.certain(labelled.labels)
        # Labelled rows are held out last: they are the best to learn from, and the teacher has seen them.
        # So where one is held out, the student trains on true labels alone, and that row is a fair test.
        order = torch.cat([len(labelled) + torch.randperm(len(unlabelled)), torch.randperm(len(labelled))])
        count = min(len(rows) // 10, _MOST_HELD_OUT)
        held_out, trained = (
            SoftLabelled([rows[i] for i in part.tolist()], targets[part], answers[part], part < len(labelled))
            for part in (order[:count], order[count:])
        )
        return trained, held_out


@dataclass(frozen=True, eq=False)
class SoftLabelled:
    rows: list[Row]
    targets: Tensor
    """Each class's probability: by the true label where a row has one, and else by the teacher."""
    answers: Tensor
    """The teacher's own probabilities."""
    has_label: Tensor


def checked_training_set(
    student: Classifier, X: Texts, y: SomeLabels | None, classifier: Estimator
) -> StudentData:
    """No weights load here, and the teacher does not read the texts yet."""
    if classifier is None:
        raise InputError("A student learns from a teacher. Fit another method, and then distill that.")
    check_settings(student)
    teacher = Teacher.of(classifier, X)
    rows = teacher.rows(X)
    labels = _true_labels(y, len(rows), teacher)
    has_text = [all(text.strip() for text in row) for row in rows]
    kept = [position for position in labels if has_text[position]]
    labelled = distinct(Examples(teacher.fields, [rows[i] for i in kept], [labels[i] for i in kept]))
    # A repeated text counts once, or a held-out text would be trained on as well.
    unlabelled = {text_key(row): row for row, is_whole in zip(rows, has_text, strict=True) if is_whole}
    _check_enough(len(unlabelled), len(teacher.classes))
    for row in labelled.rows:
        del unlabelled[text_key(row)]
    task = Task(
        has_column_names=teacher.has_column_names,
        examples=labelled,
        classes=teacher.classes,
        unlabelled=list(unlabelled.values()),
        has_indicator_matrix=teacher.predicts_matrix,
        max_length=int(student.max_length),
        hardware=Hardware.choose(student.device, student.precision),
        seed=int(check_random_state(student.random_state).randint(2**31)),
    )
    embedder_type(student.model)
    return StudentData(task, teacher)


def _check_enough(texts: int, classes: int) -> None:
    enough = max(_ENOUGH_TEXTS, _ENOUGH_FOR_A_CLASS * classes)
    advice = f"Give at least {enough:,}, like those that it will meet. They need no labels."
    if texts < FEWEST_TEXTS:
        raise InputError(f"A student cannot learn from {texts} different text(s). {advice}")
    if texts < enough:
        log.warning(f"{texts:,} different texts are too few for a student to come near its teacher. {advice}")


def _true_labels(y: SomeLabels | None, rows: int, teacher: Teacher) -> dict[int, RowLabel]:
    """By the position of each row that has one, spelt as the teacher's classes are."""
    if y is None:
        return {}
    classes, is_matrix = teacher.classes.tolist(), getattr(y, "ndim", 1) == 2 or indicator_columns(y)
    cells = as_labels(y, "labels", classes) if is_matrix else as_list(y, "labels", "labels")
    if len(cells) != rows:
        raise InputError(
            f"There are {rows:,} texts, but {len(cells):,} labels. Give None for a text with none."
        )
    given = {number: cell for number, cell in enumerate(cells) if not is_blank_label(cell)}
    if not given:
        return {}
    labels = cells if is_matrix else as_labels(list(given.values()), "labels")
    if isinstance(labels[0], tuple) and not teacher.multi_label:
        raise InputError("The rows have lists of labels, but the teacher gives each row one.")
    sets = [row if isinstance(row, tuple) else (row,) for row in labels]
    spelling = matching_class(present := set(chain(*sets)), classes)
    if strangers := sorted(present - set(spelling)):
        raise InputError(
            f"The teacher has no class {listing(strangers)}, only {listing(classes)}. Fit it again with "
            "those rows, or leave their labels out (--no-labels ignores all)."
        )
    spelt = [tuple(sorted({spelling[label] for label in row})) for row in sets]
    return {number: row if teacher.multi_label else row[0] for number, row in zip(given, spelt, strict=True)}
