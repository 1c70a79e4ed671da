"""The metrics that a study can go by: its own, and scikit-learn's by name. Higher is always better."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from inspect import signature

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics as sklearn_metrics
from sklearn.base import BaseEstimator, ClassifierMixin

from clozekit.errors import InputError, first_line, unknown
from clozekit.metrics import MCC, confusion, from_margins, multi_label_scores

SHARES = ("accuracy", "macro_f1", "micro_f1", "f1")
FROM_COUNTS = (*SHARES, MCC)
"""These follow from each class's counts, so clozekit computes them itself, and quickly."""
OF_ONE_CLASS = ("f1", "precision", "recall", "jaccard", "average_precision")
_ALIASES = {"mcc": MCC, "brier_score_loss": "neg_brier_score"}


@dataclass(frozen=True)
class Scorer:
    metric: str
    n_classes: int
    positive: int | None

    def __call__(self, gold: NDArray, answers: NDArray, undefined: float | None = None) -> float:
        """`answers` are predicted labels, or probabilities if the metric needs those.

        A score that these rows do not define is `undefined` if that is given, and otherwise an error.
        """
        if self.metric in FROM_COUNTS and gold.ndim == 2:
            return multi_label_scores(gold, answers)[self.metric]
        if self.metric in FROM_COUNTS:
            matrix = confusion(gold, answers, self.n_classes)
            margins = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
            return float(from_margins(self.metric, *margins, self.positive))
        replay = _Probabilities if needs_probabilities(self.metric) else _Labels
        try:
            with warnings.catch_warnings(action="ignore"):  # Such as of a class that is never predicted.
                score = float(_scorers()[self.metric](replay(self.n_classes), answers, gold.astype(int)))
            if not math.isfinite(score):
                raise ValueError(f"{self.metric} is not defined for these predictions.")
        except ValueError:
            if undefined is None:
                raise
            return undefined
        return score


def known_metric(given: object) -> str:
    """The name that a metric is stored under. Its function's name serves too, and a loss is negated."""
    name, known = str(given).lower(), [*FROM_COUNTS, *_scorers()]
    for spelling in (_ALIASES.get(name, name), name.removesuffix("_score"), f"neg_{name}"):
        if spelling in known:
            return spelling
    raise unknown("metric", str(given), dict.fromkeys(["mcc", *known]))


def positive_for(
    metric: str, classes: list[str], positive: str | None, multi_label: bool, dataset: str
) -> str | None:
    """The positive class: the second, for a metric of one class. Refuses a metric that cannot apply."""
    is_binary = len(classes) == 2 and not multi_label
    fault = None
    if metric in ("f1", "precision", "recall", "jaccard") and not is_binary:
        fault = f"It is for two classes. Try {'macro_f1' if metric == 'f1' else f'{metric}_macro'}."
    elif metric == MCC and multi_label:
        fault = "It is for one label a row."
    elif metric not in FROM_COUNTS:
        fault = _fault_on_a_sample(metric, len(classes), multi_label)
    if fault:
        raise InputError(f"The metric {metric} cannot score the {len(classes)} classes of {dataset}. {fault}")
    return classes[1] if is_binary and metric in OF_ONE_CLASS else positive


@cache
def needs_probabilities(metric: str) -> bool:
    if metric in FROM_COUNTS:
        return False
    try:
        _scorers()[metric](_Labels(2), np.array([0, 1, 1, 0]), np.array([0, 1, 0, 1]))
    except AttributeError:  # The scorer has asked for predict_proba.
        return True
    except ValueError:
        pass
    return False


def _fault_on_a_sample(metric: str, n_classes: int, multi_label: bool) -> str | None:
    gold = np.tile(np.arange(n_classes), 3)
    guesses = np.concatenate([gold[:-n_classes], np.roll(gold[-n_classes:], 1)])
    one_hot = np.eye(n_classes, dtype=bool)
    answers = one_hot[guesses] if multi_label else guesses
    if needs_probabilities(metric):
        answers = (one_hot[guesses] + 1 / n_classes) / 2
    try:
        Scorer(metric, n_classes, None)(one_hot[gold] if multi_label else gold, answers)
    except ValueError as error:
        hint = " Try roc_auc_ovr." if metric == "roc_auc" else ""
        return f"scikit-learn says: {first_line(error).rstrip('.')}.{hint}"
    return None


@cache
def _scorers() -> dict[str, Callable]:
    """scikit-learn's scorers, and its other functions from true and predicted labels to a score or a loss."""
    scorers = {name: sklearn_metrics.get_scorer(name) for name in sklearn_metrics.get_scorer_names()}
    for name in sklearn_metrics.__all__:
        function, is_loss = getattr(sklearn_metrics, name), name.endswith("_loss")
        stored = f"neg_{name}" if is_loss else name.removesuffix("_score")
        if (is_loss or name.endswith("_score")) and not {name, stored} & scorers.keys():
            needed = [
                each.name for each in signature(function).parameters.values() if each.default is each.empty
            ]
            if needed in (["y_true", "y_pred"], ["y1", "y2"]):
                scorers[stored] = sklearn_metrics.make_scorer(function, greater_is_better=not is_loss)
    return scorers


class _Labels(ClassifierMixin, BaseEstimator):
    """A scorer wants a classifier. This one is given stored answers as its `X`, and hands them back."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes, self.classes_ = n_classes, np.arange(n_classes)

    def predict(self, X: NDArray) -> NDArray:
        return X.astype(int)


class _Probabilities(_Labels):
    def predict_proba(self, X: NDArray) -> NDArray:
        return X
