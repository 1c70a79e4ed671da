"""The one predictor: from a network's logits and vectors to probabilities, labels and review.

A fitted estimator and an export are both a `Predictor`, so they cannot disagree. They differ only in their
network's `Encoder`, and in the forms of `X` that they take.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from clozekit.errors import InputError
from clozekit.runtime.answers import Answers, probabilities_from
from clozekit.runtime.cutoff import Cutoff
from clozekit.runtime.encoder import Arrays, Floats
from clozekit.runtime.explain import ExampleIndex, important_words
from clozekit.runtime.review import Review, Vectors, directions
from clozekit.runtime.rows import Row

if TYPE_CHECKING:
    import pandas as pd

Texts = Iterable[str] | Iterable[Iterable[str]]
Advance = Callable[[int], None]
"""Moves a progress bar on by a number of rows."""

_USUAL_TARGET = 0.95
_ROWS_AT_ONCE = 4096
_SCORES_AT_ONCE = 2**23
"""Rows times classes: with thousands of classes, a chunk has fewer rows."""


def no_progress(rows: int) -> None:
    """The `Advance` of a caller that shows no bar."""


class Outputs(NamedTuple):
    logits: Floats
    vectors: list[Floats]
    """What novelty is judged by: an array for each view that reads every row. It may have none."""


class Network(Protocol):
    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        """Return the rows' logits and vectors. Without `with_vectors`, it may skip the vectors."""


class Predictor:
    """Answers with `network_`, and judges the answers by `review_`. A subclass sets the attributes."""

    classes_: NDArray[Any]
    multi_label_: bool
    fields_: tuple[str, ...]
    has_column_names_: bool = False
    joined_columns_: Sequence[str] = ()
    """The columns of a table that `clozekit fit --join` made one text of."""
    network_: Network
    review_: Arrays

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
            if strict:
                raise InputError("strict needs a target_accuracy, such as 0.95.")
            return Answers.of(self, self.predict_proba(X))
        review = self._review()
        cutoff = review.cutoff(target_accuracy, strict)
        parts, reasons = [], []
        for _, vectors, probabilities in self._readings(self._rows_to_predict(X), with_vectors=True):
            parts.append(Answers.of(self, probabilities))
            reasons += review.reasons(vectors, probabilities, cutoff)
        return Answers.joined(parts, reasons)

    def explain(
        self,
        X: Texts,
        target_accuracy: float | None = None,
        strict: bool = False,
        examples: tuple[Texts, Iterable[object]] | None = None,
    ) -> "pd.DataFrame":
        """Return each row's prediction with what is behind it. It reads each text about a dozen times.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        target_accuracy : float, optional
            As in `needs_review`. By default 0.95, if the model can judge rows for review.
        strict : bool, default=False
            As in `needs_review`.
        examples : tuple (X, y), optional
            Labelled rows, among which to find each row's three nearest.

        Returns
        -------
        DataFrame
            In X's order, and with its index: the "prediction", the "runner_up", the "reason" for review
            ("novel", "unsure" or None), and up to three "words" without which the prediction would be far
            less likely. With `examples`, also the nearest "examples", each a "text" and its "label".
        """
        import pandas as pd  # An export's own scripts call `explanations`, and so do without it.

        index = self.index_examples(*examples) if examples else None
        return pd.DataFrame(
            self.explanations(X, target_accuracy, strict, index),
            index=X.index if isinstance(X, pd.Series | pd.DataFrame) else None,
            columns=["prediction", "runner_up", "reason", "words", *(["examples"] if index else [])],
            dtype=object,
        )

    def explanations(
        self,
        X: Texts,
        target_accuracy: float | None = None,
        strict: bool = False,
        examples: ExampleIndex | None = None,
    ) -> list[dict[str, Any]]:
        """Return for each row the record that `answer` gives, with the columns of `explain` added."""
        rows, records = self._rows_to_predict(X), []
        is_judged = target_accuracy is not None
        cutoff = None
        if is_judged or hasattr(self, "review_"):
            cutoff = self.review_cutoff(_USUAL_TARGET if target_accuracy is None else target_accuracy, strict)
        for part, vectors, probabilities in self._readings(rows, with_vectors=True):
            answers = Answers.of(self, probabilities).records()
            reasons = self._review().reasons(vectors, probabilities, cutoff) if cutoff else None
            nearest = examples.nearest(self._comparable(vectors)) if examples else None
            with self._predicting(rows[part]) as advance:
                for at, (row, record) in enumerate(zip(rows[part], answers, strict=True)):
                    reason = reasons[at] if reasons else None
                    chosen = np.isin(self.classes_, record["prediction"])
                    others = self.classes_[~chosen].tolist()
                    record |= {"needs_review": reason is not None} if is_judged else {}
                    record["runner_up"] = others[probabilities[at, ~chosen].argmax()] if others else None
                    record |= {"reason": reason, "words": self.words_behind(row, chosen)}
                    records.append(record | ({"examples": nearest[at]} if nearest else {}))
                    advance(1)
        return records

    def words_behind(self, row: Row, chosen: NDArray[np.bool_]) -> list[str]:
        """Return the words of a row that most favour the classes which `chosen` marks."""

        def predict_proba(rows: list[Row]) -> NDArray[np.float64]:
            # Straight from the network, since these rows are not the user's and should count in no report.
            return probabilities_from(self.network_.read(rows, with_vectors=False).logits, self.multi_label_)

        return important_words(row, chosen, predict_proba)

    def index_examples(self, X: Texts, y: Iterable[object]) -> ExampleIndex:
        """Read labelled rows once, so that `explanations` can find the nearest of them."""
        rows, labels = self._rows_to_predict(X), list(y)
        if len(rows) != len(labels) or not rows:
            raise InputError(f"The examples have {len(rows)} rows and {len(labels)} labels.")
        parts = [self._comparable(vectors) for _, vectors, _ in self._readings(rows, with_vectors=True)]
        return ExampleIndex(rows, labels, np.concatenate(parts))

    def _comparable(self, vectors: list[Floats]) -> Vectors:
        """Return the rows' directions, in the views that novelty is judged by."""
        if not vectors:
            raise InputError("This method gives no vector for a row, so it cannot find the nearest examples.")
        views = getattr(self, "review_", {}).get("views", range(len(vectors)))
        return directions([vectors[view] for view in views])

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

    def placements(self, rows: list[Row]) -> tuple[Vectors, NDArray[np.float64], NDArray[np.float64]]:
        """Return the rows' directions, in half precision, and their probabilities and novelty."""
        review = self._review()
        parts = [
            (review.novelty(vectors, each), self._comparable(vectors).astype(np.float16), each)
            for _, vectors, each in self._readings(rows, with_vectors=True)
        ]
        novelty, places, probabilities = map(np.concatenate, zip(*parts, strict=True))
        return places, probabilities, novelty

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
