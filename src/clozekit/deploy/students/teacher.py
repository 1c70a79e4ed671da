"""Any fitted classifier as a teacher, read through its public face."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from clozekit.data.examples import Examples, Row
from clozekit.data.inputs import as_rows, as_table, text_or_pair, with_joined_columns
from clozekit.data.label_inputs import class_array
from clozekit.data.sequences import has_column_names
from clozekit.errors import InputError, listing
from clozekit.evaluation.adapter import (
    by_class,
    classes_of,
    predict_labels,
    predict_probabilities,
    texts_for,
)
from clozekit.models.objective import MULTI_LABEL, SINGLE_LABEL
from clozekit.progress import log


@dataclass(frozen=True, eq=False)
class Teacher:
    classifier: Any
    fields: tuple[str, ...]
    has_column_names: bool
    classes: NDArray[Any]
    multi_label: bool
    predicts_matrix: bool

    @classmethod
    def of(cls, classifier: Any, X: Any) -> "Teacher":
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

    def rows(self, X: Any) -> list[Row]:
        X = with_joined_columns(X, self.joined_columns)
        return as_rows(X, self.fields, "texts", self.has_column_names)

    def probabilities(self, rows: list[Row]) -> Tensor:
        X, classes = _inputs(self.classifier, self.fields, rows), self.classes.tolist()
        if not hasattr(self.classifier, "predict_proba"):
            log.warning("The teacher has no predict_proba, so the student's confidence means little.")
            return self.certain(predict_labels(self.classifier, X, classes, self.multi_label))
        given = predict_probabilities(self.classifier, X, self.multi_label)
        return torch.tensor(by_class(given, self.classifier, classes, self.multi_label), dtype=torch.float32)

    def certain(self, labels: list[Any]) -> Tensor:
        """Labels as probabilities of 0 and 1."""
        if self.multi_label:
            return MULTI_LABEL.targets(labels, self.classes.tolist())
        indices = SINGLE_LABEL.targets(labels, self.classes.tolist())
        return torch.zeros(len(labels), len(self.classes)).scatter_(1, indices[:, None], 1.0)


def _inputs(classifier: Any, fields: tuple[str, ...], rows: list[Row]) -> Any:
    examples = Examples(fields, rows, [])
    return examples.frame() if hasattr(classifier, "feature_names_in_") else texts_for(examples, classifier)


def _check_fitted(classifier: Any) -> None:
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
