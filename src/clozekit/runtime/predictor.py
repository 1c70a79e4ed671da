"""The one predictor: from a network's logits and vectors to probabilities, labels and review.

A fitted estimator and an export are both a `Predictor`, so they cannot disagree. They differ only in their
network's `Encoder`, and in the forms of `X` that they take.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from clozekit.errors import InputError
from clozekit.runtime.answers import Answers, probabilities_from
from clozekit.runtime.cutoff import Cutoff
from clozekit.runtime.encoder import Floats
from clozekit.runtime.review import Review
from clozekit.runtime.rows import Row

Texts = Iterable[str] | Iterable[Iterable[str]]
Advance = Callable[[int], None]
"""Moves a progress bar on by a number of rows."""

_ROWS_AT_ONCE = 4096
_SCORES_AT_ONCE = 2**23
"""Rows times classes: with thousands of classes, a chunk has fewer rows."""


def no_progress(rows: int) -> None:
    """The `Advance` of a caller that shows no bar."""


class Outputs(NamedTuple):
    logits: Floats
    vectors: list[Floats]
    """What novelty is judged by: an array for each of the network's views. It may have none."""


class Network(Protocol):
    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        """Return the rows' logits and vectors. Without `with_vectors`, it may skip the vectors."""


class Predictor:
    """Answers with `network_`, and judges the answers by `review_`. A subclass sets the attributes."""

    classes_: NDArray[Any]
    multi_label_: bool
    fields_: tuple[str, ...]
    joined_columns_: Sequence[str] = ()
    """The columns of a table that `clozekit fit --join` made one text of."""
    network_: Network
    review_: dict[str, NDArray[Any]]

    def predict_proba(self, X: Texts) -> NDArray[np.float64]:
        """Return each class's probability, for each row. The columns follow `classes_`.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts. A table's columns are found by the names in `fields_`.
        """
        return self._probabilities(self._rows_to_predict(X))

    def predict(self, X: Texts) -> Any:
        """Return the likeliest class of each row, or in a multi-label task those likelier than not."""
        if self.multi_label_ or type(self).predict_proba is not Predictor.predict_proba:
            return self.decide(self.predict_proba(X))
        # A chunk at a time, since with thousands of classes all the probabilities may not fit in memory.
        rows = self._rows_to_predict(X)
        labels = np.empty(len(rows), dtype=self.classes_.dtype)
        for part, _, probabilities in self._readings(rows):
            labels[part] = self.decide(probabilities)
        return labels

    def decide(self, probabilities: NDArray[np.float64]) -> Any:
        """Return the labels that `predict` gives for these probabilities, as lists in a multi-label task."""
        if self.multi_label_:
            return [self.classes_[row].tolist() for row in probabilities >= 0.5]
        return self.classes_[probabilities.argmax(1)]

    def answer(self, X: Texts, target_accuracy: float | None = None, strict: bool = False) -> Answers:
        """Return each row's prediction, its confidence and whether it needs review, from one pass.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        target_accuracy : float, optional
            As in `needs_review`. Without it, no row is judged.
        strict : bool, default=False
            As in `needs_review`.
        """
        if target_accuracy is None:
            return Answers.of(self, self.predict_proba(X))
        review = self._review()
        cutoff = review.cutoff(target_accuracy, strict)
        parts = [
            Answers.of(self, probabilities, review.needs_review(vectors, probabilities, cutoff))
            for _, vectors, probabilities in self._readings(self._rows_to_predict(X), with_vectors=True)
        ]
        return Answers.joined(parts) if parts else Answers([], np.empty(0), np.empty(0, bool))

    def needs_review(
        self, X: Texts, target_accuracy: float = 0.95, strict: bool = False
    ) -> NDArray[np.bool_]:
        """Return whether each row is unsure or novel, such that the rest reach the target."""
        return np.asarray(self.answer(X, target_accuracy, strict).needs_review)

    def review_cutoff(self, target_accuracy: float = 0.95, strict: bool = False) -> Cutoff:
        """Return the `Cutoff` that `needs_review` uses, with what to expect of it.

        Parameters
        ----------
        target_accuracy : float, default=0.95
            As in `needs_review`.
        strict : bool, default=False
            As in `needs_review`.
        """
        return self._review().cutoff(target_accuracy, strict)

    def novelty(self, X: Texts) -> NDArray[np.float64]:
        """Return a score for each row: the higher it is, the less the row is like any class.

        A typical row scores near 0, and few score above 3. A class called "other" does not count as a class.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        """
        review, readings = self._review(), self._readings(self._rows_to_predict(X), with_vectors=True)
        return np.concatenate(
            [np.empty(0), *(review.novelty(vectors, each) for _, vectors, each in readings)]
        )

    def _review(self) -> Review:
        if not hasattr(self, "review_"):
            raise InputError(
                "This model was saved by a release that kept nothing to judge novelty or a target accuracy "
                "by, so it needs a refit for those. It still predicts."
            )
        return Review(self.review_)

    def _probabilities(self, rows: list[Row]) -> NDArray[np.float64]:
        probabilities = np.empty((len(rows), len(self.classes_)))
        for part, _, chunk in self._readings(rows):
            probabilities[part] = chunk
        return probabilities

    def _readings(
        self, rows: list[Row], with_vectors: bool = False
    ) -> Iterator[tuple[slice, list[Floats], NDArray[np.float64]]]:
        """Yield for each chunk of rows its place among them, any vectors asked for, and its probabilities."""
        size = min(_ROWS_AT_ONCE, _SCORES_AT_ONCE // len(self.classes_))
        with self._predicting(rows) as advance:
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                logits, vectors = self._read(rows[part], advance, with_vectors)
                yield part, vectors, probabilities_from(logits, self.multi_label_)

    # What a subclass gives, or adds its reports to.

    def _rows_to_predict(self, X: Texts) -> list[Row]:
        """Return `X` as rows of normalised text, or raise `InputError`."""
        raise NotImplementedError

    def _predicting(self, rows: list[Row]) -> AbstractContextManager[Advance]:
        """Return the block in which all the rows are read."""
        return nullcontext(no_progress)

    def _read(self, chunk: list[Row], advance: Advance, with_vectors: bool) -> Outputs:
        return self.network_.read(chunk, advance, with_vectors)
