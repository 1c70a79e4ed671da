"""From logits to probabilities, and to what users are told about each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Answers:
    """What `answer` gives. Each attribute has an entry for each row.

    Attributes
    ----------
    prediction : list
        The likeliest class, or in a multi-label task a list of classes.
    confidence : ndarray of float
        Its probability. In a multi-label task, that of the least certain yes or no.
    needs_review : ndarray of bool or None
        Whether the row is unsure or novel. None where no `target_accuracy` was given.
    reason : list or None
        Why it needs review: "novel", or else "unsure". None for a row that needs none.
    """

    prediction: list[Any]
    confidence: NDArray[np.float64]
    needs_review: NDArray[np.bool_] | None = None
    reason: list[str | None] | None = None

    @classmethod
    def of(cls, model: Any, probabilities: ArrayLike, needs_review: NDArray[np.bool_] | None = None) -> Self:
        """`model` has `classes_`, and may have `multi_label_` with `decide`."""
        probabilities, classes = np.asarray(probabilities), model.classes_
        if not getattr(model, "multi_label_", False):
            return cls(classes[probabilities.argmax(1)].tolist(), confidences(probabilities), needs_review)
        decisions = [list(row) for row in model.decide(probabilities)]
        chosen = np.array([np.isin(classes, row) for row in decisions]).reshape(probabilities.shape)
        return cls(decisions, np.where(chosen, probabilities, 1 - probabilities).min(1), needs_review)

    @classmethod
    def joined(cls, parts: Sequence[Self], reasons: list[str | None]) -> Self:
        """Return the parts end to end, with each row's reason for review."""
        return cls(
            [prediction for part in parts for prediction in part.prediction],
            np.concatenate([np.empty(0), *(part.confidence for part in parts)]),
            np.array([reason is not None for reason in reasons], dtype=bool),
            reasons,
        )

    def records(self) -> list[dict[str, Any]]:
        """A dict of plain values for each row, with the confidence to four places."""
        columns = {
            "prediction": self.prediction,
            "confidence": [round(each, 4) for each in self.confidence.tolist()],
        }
        if self.needs_review is not None:
            columns["needs_review"] = self.needs_review.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def probabilities_from(logits: NDArray[np.floating], multi_label: bool = False) -> NDArray[np.float64]:
    """Return the softmax of each row's logits, or in a multi-label task the sigmoid of each logit."""
    values = logits.astype(np.float64)
    if multi_label:
        return np.exp(-np.logaddexp(0, -values))
    values -= values.max(1, keepdims=True)
    odds = np.exp(values, out=values)
    return np.divide(odds, odds.sum(1, keepdims=True), out=odds)


def confidences(probabilities: NDArray[np.floating], multi_label: bool = False) -> NDArray[np.float64]:
    """The probability of each row's likeliest class, or of its least certain yes or no."""
    return np.maximum(probabilities, 1 - probabilities).min(1) if multi_label else probabilities.max(1)
