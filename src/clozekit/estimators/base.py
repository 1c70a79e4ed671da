"""What every estimator on a pretrained model shares: predicting and saving."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from clozekit import progress
from clozekit.data.examples import Row
from clozekit.data.inputs import Labels, Texts, as_rows, with_joined_columns
from clozekit.data.label_inputs import as_labels
from clozekit.engine.backbone import Backbone
from clozekit.engine.hub import model_revision
from clozekit.engine.objective import MULTI_LABEL, SINGLE_LABEL, Objective
from clozekit.engine.task import Task
from clozekit.errors import InputError
from clozekit.estimators.network_review import prompt_review, read
from clozekit.estimators.settings import number
from clozekit.heads.review import HeldOutAccuracy, held_out_accuracy
from clozekit.labels import matching_class
from clozekit.memory import memory_errors_explained, require_memory
from clozekit.metrics import indicator_matrix
from clozekit.prompts.truncation import one_truncation_report, report_truncation
from clozekit.registry import DEFAULT_MODEL
from clozekit.runtime.answers import Answers
from clozekit.runtime.cutoff import Cutoff
from clozekit.runtime.review import Review
from clozekit.saving.estimator import save

_ROWS_AT_ONCE = 4096
_SCORES_AT_ONCE = 2**23
"""Rows times classes: with thousands of classes, a chunk has fewer rows."""


class FittedNetwork(Protocol):
    """What a fit leaves in `network_`: a `Prompt`, or a `Blend` of views.

    `finish_network` also reads its `pattern` and its `verbalizer`.
    """

    @property
    def backbones(self) -> list[Backbone]: ...

    def logits(self, rows: Sequence[Row], advance: Callable[[int], None]) -> torch.Tensor: ...

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]: ...

    def describe(self) -> dict[str, Any]: ...

    def state(self) -> dict[str, Any]: ...


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, BaseEstimator):
    """The base of every estimator on a pretrained model. It predicts and saves, and a subclass fits.

    The dataclass fields are the constructor's arguments. `protocol.py` says what a study reads.

    Parameters
    ----------
    model : str or path, default="FacebookAI/roberta-base"
        A masked language model: a hub name or a folder.
    max_length : int, default=512
        A row is cut to this many tokens, or to the model's own limit.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" takes the first there is of CUDA, MPS and the CPU.
    precision : {"auto", "fp32", "bf16", "int8"}, default="auto"
        "auto" is bf16 where the hardware has instructions for it, and else fp32.
    random_state : int or None, default=13
        The seed.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    fields_ : tuple of str
        The names of a row's texts.
    max_length_ : int
        The number of tokens that a row is cut to.
    hardware_ : dict
        The processor, the device and the number of threads.
    """

    model: str | os.PathLike[str] = field(default=DEFAULT_MODEL, kw_only=False)
    max_length: int = number(512, at_least=1)
    device: str = "auto"
    precision: str = "auto"
    random_state: int | None = 13

    accepts_pairs: ClassVar[bool] = True
    accepts_multi_label: ClassVar[bool] = False
    takes_triggers: ClassVar[bool] = False
    """Whether its template must have {triggers}."""
    allows_triggers: ClassVar[bool] = False
    """Whether it adds triggers to a written template, which then need not have {triggers}."""
    allows_several_masks: ClassVar[bool] = False
    revision: ClassVar[int] = 1

    if TYPE_CHECKING:  # Or the dataclass would take it for a setting.
        network_: FittedNetwork = field(init=False)
        review_: dict[str, NDArray[Any]] = field(init=False)

    @contextmanager
    def fitting(self, task: Task) -> Iterator[None]:
        """Open the seeded block in which a fit works. The block must leave what it has fitted in `network_`.

        Parameters
        ----------
        task : Task
            From `check_input`.
        """
        self.__dict__.pop("network_", None)  # Frees the memory of an earlier fit.
        self.__dict__.pop("review_", None)
        self.__dict__.pop("joined_columns_", None)  # `clozekit fit --join` sets it after the fit.
        self.classes_, self.fields_, self.has_column_names_ = task.classes, task.fields, task.has_column_names
        self.multi_label_, self.predicts_matrix_ = task.examples.is_multi_label, task.has_indicator_matrix
        try:
            with (
                memory_errors_explained(task.rows, len(task.classes)),
                task.hardware.seeded(task.seed),
                torch.enable_grad(),
            ):
                yield
                if not self.__sklearn_is_fitted__():
                    raise InputError(f"{type(self).__name__}.fit must leave what it has fitted in network_.")
                self.finish_network()
                if not hasattr(self, "review_") and not self._why_no_review():
                    self.review_ = prompt_review(self.network_, task)
        except BaseException:
            self.__dict__.pop("network_", None)  # A half-trained model must not predict.
            raise

    def predict_proba(self, X: Texts) -> NDArray[np.float64]:
        """Return each class's probability, for each row. The columns follow `classes_`.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts. A table's columns are found by the names in `fields_`.
        """
        rows, classes = self._rows_to_predict(X), len(self.classes_)
        what = f"A probability for each of {len(rows):,} rows and {classes:,} classes"
        require_memory(8 * len(rows) * classes, what, "Give fewer rows at a time, or call predict.")
        with memory_errors_explained(rows, classes):
            probabilities = np.empty((len(rows), classes))
            for part, _, chunk in self._readings(rows):
                probabilities[part] = chunk
        return probabilities

    def predict(self, X: Texts) -> Any:
        """Return the likeliest class of each row.

        In a multi-label task, the classes that are likelier than not: a list for each row, or a matrix of
        0 and 1 if `y` was one.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts. A table's columns are found by the names in `fields_`.
        """
        check_is_fitted(self)
        if self.multi_label_ or type(self).predict_proba is not Classifier.predict_proba:
            decisions = self.decide(self.predict_proba(X))
            return (
                indicator_matrix(decisions, self.classes_.tolist()).astype(int)
                if self.predicts_matrix_
                else decisions
            )
        # A chunk at a time, since with thousands of classes all the probabilities may not fit in memory.
        rows = self._rows_to_predict(X)
        labels = np.empty(len(rows), dtype=self.classes_.dtype)
        with memory_errors_explained(rows, len(self.classes_)):
            for part, _, chunk in self._readings(rows):
                labels[part] = self.decide(chunk)
        return labels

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
        """Return a boolean for each row: whether it is unsure or novel, such that the rest reach the target.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        target_accuracy : float, default=0.95
            The accuracy that the rows which need no review should have.
        strict : bool, default=False
            Pass rows only as far as the labelled rows prove the target. By default the cutoff is an estimate.
        """
        cutoff = self.review_cutoff(target_accuracy, strict)
        (progress.log.info if cutoff.coverage else progress.log.warning)(cutoff.message)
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
        check_is_fitted(self)
        if refusal := self._why_no_review():
            raise InputError(refusal)
        if not hasattr(self, "review_"):
            raise InputError(
                "This model was saved by a release that kept nothing to judge novelty or a target accuracy "
                "by, so it needs a refit for those. It still predicts."
            )
        return Review(self.review_)

    def _why_no_review(self) -> str | None:
        if type(self).predict_proba is not Classifier.predict_proba or not self.predict_is_argmax:
            return f"{type(self).__name__} predicts in its own way, so its rows cannot be judged for review."
        return None

    def decide(self, probabilities: NDArray[np.float64]) -> Any:
        """Return the labels that `predict` gives for these probabilities, as lists in a multi-label task."""
        return self._objective.decisions(probabilities, self.classes_)

    def score(self, X: Texts, y: Labels, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. In a multi-label task, a row is right only if all of its labels are.

        As in `fit`, a label's case and type need not be the class's own.
        """
        predicted, classes = self.predict(X), self.classes_.tolist()
        gold = as_labels(y, "y", classes)
        if len(predicted) != len(gold):
            raise InputError(f"X has {len(predicted)} rows, but y has {len(gold)} labels.")
        if self.predicts_matrix_:
            predicted = [self.classes_[row > 0].tolist() for row in predicted]
        sets = [row if isinstance(row, tuple) else (row,) for row in gold]
        spelling = matching_class(set().union(*sets), classes)
        are_right = [
            set(ours if self.multi_label_ else [ours]) == {spelling.get(label, label) for label in theirs}
            for ours, theirs in zip(predicted, sets, strict=True)
        ]
        weights = None if sample_weight is None else np.asarray(sample_weight)
        return float(np.average(are_right, weights=weights))

    def _rows_to_predict(self, X: Texts) -> list[Row]:
        check_is_fitted(self)
        X = with_joined_columns(X, getattr(self, "joined_columns_", ()))
        return as_rows(X, self.fields_, by_name=self.has_column_names_)

    def _readings(
        self, rows: list[Row], with_vectors: bool = False
    ) -> Iterator[tuple[slice, list[Any], NDArray[np.float64]]]:
        """Yield for each chunk of rows its place among them, any vectors asked for, and its probabilities."""
        network, size = self.network_, min(_ROWS_AT_ONCE, _SCORES_AT_ONCE // len(self.classes_))
        with one_truncation_report(), progress.bar("Predicting", len(rows)) as advance:
            for start in range(0, len(rows), size):
                chunk = rows[part := slice(start, start + size)]
                report_truncation(network.truncated(chunk), len(chunk))
                logits, vectors = (
                    read(network, chunk, advance) if with_vectors else (network.logits(chunk, advance), [])
                )
                if logits.shape != (len(chunk), len(self.classes_)):
                    raise InputError(f"{type(network).__name__} must give a logit for each row and class.")
                yield part, vectors, self._objective.probabilities(logits)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write everything that `clozekit.load` needs.

        Parameters
        ----------
        folder : str or path
            A new or empty folder, or a saved model, which is replaced.
        """
        check_is_fitted(self)
        save(self, Path(folder))

    def finish_network(self) -> None:
        """Ready `network_` to predict after a fit or a load, and copy what users read from it."""
        network: Any = self.network_
        for backbone in network.backbones:
            backbone.prepare_to_predict()
        self.max_length_ = network.pattern.max_length
        if network.pattern.template is not None:
            self.template_ = network.pattern.template
        if network.verbalizer:
            self.verbalizer_ = network.verbalizer.words

    def restore_network(self, state: dict[str, Any]) -> FittedNetwork:
        """Rebuild the network whose `state()` was saved, for `clozekit.load`."""
        raise NotImplementedError

    def model_revision(self) -> str:
        """Return a string that changes whenever the pretrained weights do, for studies."""
        return model_revision(self.model)

    @property
    def predict_is_argmax(self) -> bool:
        return type(self).predict is Classifier.predict

    @property
    def accuracy_(self) -> HeldOutAccuracy | None:
        check_is_fitted(self)
        return held_out_accuracy(getattr(self, "review_", {}))

    @property
    def prompt_(self) -> dict[str, Any]:
        return self.network_.describe()

    @property
    def hardware_(self) -> dict[str, Any]:
        return self.network_.backbones[0].hardware.description()

    @property
    def _objective(self) -> Objective:
        return MULTI_LABEL if self.multi_label_ else SINGLE_LABEL

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = self.accepts_multi_label
        return tags
