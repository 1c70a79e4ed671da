"""An exported model, which answers as the estimator did."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.errors import InputError, first_line
from clozekit.runtime.answers import Answers
from clozekit.runtime.cutoff import Cutoff
from clozekit.runtime.manifest import MODEL_FOLDER, NAME, check_model_files, damaged, read_manifest
from clozekit.runtime.networks import Floats, open_network
from clozekit.runtime.review import Review
from clozekit.runtime.rows import Row
from clozekit.text import normalised

_ROWS_AT_ONCE = 1024


class ExportedModel:
    """Its methods are the estimators'. `X` is a list of texts, or of pairs. Threads may share it.

    Opening a folder runs no code from it. `threads` is the number of cores to use: by default
    `OMP_NUM_THREADS`, or else all.
    """

    def __init__(self, folder: str | os.PathLike[str], threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"The number of threads must be at least 1, not {threads}.")
        folder = Path(folder)
        manifest = read_manifest(folder)
        if not find_spec("onnxruntime"):
            raise InputError(f"An export needs ONNX Runtime: pip install -r {folder / 'requirements.txt'}")
        check_model_files(folder, manifest)
        try:
            self.method, self.precision = manifest["method"], manifest["precision"]
            self.classes_ = np.array(manifest["classes"], dtype=manifest["class_type"])
            self.fields_, self.multi_label_ = tuple(manifest["fields"]), manifest["multi_label"]
            self.joined_columns_ = tuple(manifest["joined_columns"])
            self._network = open_network(folder / MODEL_FOLDER, manifest["network"], threads)
            self._review = _open_review(folder / MODEL_FOLDER, manifest["review"])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise damaged(folder, f"{NAME} does not describe it ({first_line(error)})") from error

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each class's probability, for each row. The columns follow `classes_`."""
        return np.concatenate([np.empty((0, len(self.classes_))), *(each for _, each in self._readings(X))])

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row, or in a multi-label task a list of those likelier than not."""
        return self.decide(self.predict_proba(X))

    def decide(self, probabilities: NDArray[np.float64]) -> Any:
        if self.multi_label_:
            return [self.classes_[row].tolist() for row in probabilities >= 0.5]
        return self.classes_[probabilities.argmax(1)]

    def answer(self, X: Any, target_accuracy: float | None = None, strict: bool = False) -> Answers:
        """Each row's prediction, its confidence and whether it needs review, from one pass over the texts."""
        if target_accuracy is None:
            return Answers.of(self, self.predict_proba(X))
        review, cutoff = self._required_review(), self.review_cutoff(target_accuracy, strict)
        parts = [
            Answers.of(self, probabilities, review.needs_review(vectors, probabilities, cutoff))
            for vectors, probabilities in self._readings(X)
        ]
        return Answers.joined(parts) if parts else Answers.of(self, self.predict_proba([]), np.empty(0, bool))

    def needs_review(self, X: Any, target_accuracy: float = 0.95, strict: bool = False) -> Any:
        """Whether each row is unsure or novel, such that the others reach the target."""
        return self.answer(X, target_accuracy, strict).needs_review

    def novelty(self, X: Any) -> NDArray[np.float64]:
        """A score for each row: the higher it is, the less the row is like any class."""
        review = self._required_review()
        return np.concatenate([np.empty(0), *(review.novelty(*reading) for reading in self._readings(X))])

    def review_cutoff(self, target_accuracy: float = 0.95, strict: bool = False) -> Cutoff:
        """The cutoff that `needs_review` uses, and what to expect of it."""
        return self._required_review().cutoff(target_accuracy, strict)

    def read(self, rows: list[Row]) -> tuple[list[Floats], NDArray[np.float64]]:
        """One batch's vectors, which novelty is judged by, and its probabilities."""
        logits, vectors = self._network.read(rows)
        return vectors, _probabilities(logits.astype(np.float64), self.multi_label_)

    def _required_review(self) -> Review:
        if self._review is None:
            raise InputError("This model holds nothing to review rows by. Fit it again, and export that.")
        return self._review

    def _readings(self, X: Any) -> Iterator[tuple[list[Floats], NDArray[np.float64]]]:
        rows = _as_rows(X, len(self.fields_))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            yield self.read(rows[start : start + _ROWS_AT_ONCE])


def _open_review(folder: Path, name: str | None) -> Review | None:
    if name is None:
        return None
    with np.load(folder / name) as arrays:
        return Review(dict(arrays))


def _probabilities(logits: NDArray[np.float64], multi_label: bool) -> NDArray[np.float64]:
    if multi_label:
        return np.exp(-np.logaddexp(0, -logits))
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def _as_rows(X: Any, width: int) -> list[Row]:
    # Looping over a string or a table would quietly classify its letters, or its columns' names.
    if isinstance(X, str | dict) or hasattr(X, "columns") or not hasattr(X, "__iter__"):
        raise InputError(f"X must be a list of texts, or of pairs of texts, not a {type(X).__name__}.")
    rows = [tuple(item) if isinstance(item, list | tuple | np.ndarray) else (item,) for item in X]
    for number, row in enumerate(rows):
        if len(row) != width or not all(isinstance(text, str) for text in row):
            expected = "one text" if width == 1 else f"{width} texts"
            raise InputError(f"Row {number} of X must be {expected}, not {row!r:.60}.")
    return [tuple(map(normalised, row)) for row in rows]
