"""A fitted estimator's predictions and probabilities, in one form whichever library it comes from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from clozekit.evaluation.adapter import Inputs, by_class, predict, predict_probabilities
from clozekit.labels import Label, LabelSet, RowLabel
from clozekit.metrics import indicator_matrix
from clozekit.registry import Estimator


@dataclass(frozen=True)
class Predictions:
    classes: list[Label]
    labels: list[RowLabel]
    probabilities: NDArray[np.float64] | None
    """A column for each of `classes`. None if the estimator has no scores to give."""

    @property
    def confidence(self) -> NDArray[np.float64]:
        """Each prediction's probability: for several labels, that of the least certain yes or no."""
        if self.probabilities is None:
            return np.full(len(self.labels), np.nan)
        chosen = encoded(self.labels, self.classes)
        if chosen.ndim == 2:
            return np.where(chosen, self.probabilities, 1 - self.probabilities).min(axis=1)
        return self.probabilities[np.arange(len(chosen)), chosen]


def predictions_of(model: Estimator, X: Inputs, classes: list[Label], multi_label: bool) -> Predictions:
    """`classes` are the model's, and name the columns of a predicted indicator matrix."""
    labels, probabilities = predict(model, X, classes, multi_label)
    if probabilities is None:
        probabilities = probabilities_of(model, X, multi_label)
    if probabilities is not None:
        probabilities = by_class(probabilities, model, classes, multi_label)
    return Predictions(classes, list(map(label_set, labels)) if multi_label else labels, probabilities)


def concatenated(parts: Sequence[Predictions], classes: list[Label]) -> Predictions:
    """Several models' predictions, end to end. A class that a model lacks gets a probability of 0 from it."""
    labels = list(chain.from_iterable(part.labels for part in parts))
    blocks, column = [], {label: number for number, label in enumerate(classes)}
    for part in parts:
        if part.probabilities is None:
            return Predictions(classes, labels, None)
        blocks.append(np.zeros((len(part.labels), len(classes))))
        blocks[-1][:, [column[label] for label in part.classes]] = part.probabilities
    return Predictions(classes, labels, np.vstack(blocks))


def label_set(labels: Iterable[Label]) -> LabelSet:
    """A label that a model lacks may be of another type than its classes, so strings are sorted apart."""
    return tuple(sorted(set(labels), key=lambda label: (isinstance(label, str), label)))


def encoded(labels: Sequence[RowLabel], classes: Sequence[Label]) -> NDArray[Any]:
    """Each row's class index, or in a multi-label task an indicator matrix."""
    if isinstance(labels[0], tuple):
        return indicator_matrix(labels, classes)
    index = {label: number for number, label in enumerate(classes)}
    return np.array([index[label] for label in labels])


def probabilities_of(model: Estimator, X: Inputs, multi_label: bool) -> NDArray[np.float64] | None:
    """A support vector machine has only margins. Squashed, they rank the rows as probabilities would."""
    if hasattr(model, "predict_proba"):
        return predict_probabilities(model, X, multi_label)
    if not hasattr(model, "decision_function"):
        return None
    margins = np.asarray(model.decision_function(X), dtype=float)
    if multi_label:
        return expit(margins)
    if margins.ndim == 1:
        return expit(np.stack([-margins, margins], axis=1))
    # One-against-one margins have a column for each pair of classes.
    return softmax(margins, axis=1) if margins.shape[1] == len(model.classes_) else None
