"""What every estimator on a pretrained model adds to a `Predictor`: the frame of a fit, and saving."""

import os
from collections.abc import Iterator, Sequence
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
from clozekit.data.text_filter import TextFilter
from clozekit.errors import InputError
from clozekit.labels import matching_class
from clozekit.memory import memory_errors_explained, require_memory
from clozekit.methods.base.accuracy import HeldOutAccuracy, held_out_accuracy
from clozekit.methods.base.review import review_by_validation
from clozekit.methods.base.settings import number
from clozekit.metrics import indicator_matrix
from clozekit.models.backbone import Backbone
from clozekit.models.hub import model_revision
from clozekit.models.task import Task
from clozekit.registry import DEFAULT_MODEL
from clozekit.runtime.encoder import Arrays
from clozekit.runtime.manifest import State
from clozekit.runtime.predictor import Advance, Network, Outputs, Predictor
from clozekit.runtime.review import Review
from clozekit.saving.estimator import save
from clozekit.templates.truncation import one_truncation_report, report_truncation
from clozekit.text import JsonObject


class FittedNetwork(Network, Protocol):
    """What a fit leaves in `network_`: a `Prompt`, or a `Blend` of views.

    `finish_network` also reads its `pattern` and its `verbalizer`.
    """

    @property
    def backbones(self) -> list[Backbone]: ...

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]: ...

    def describe(self) -> JsonObject: ...

    def state(self) -> State: ...


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(Predictor, ClassifierMixin, BaseEstimator):
    """The base of every estimator on a pretrained model. It predicts and saves, and a subclass fits.

    The dataclass fields are the constructor's arguments. `evaluation/adapter.py` says what a study reads.

    Parameters
    ----------
    model : str or path, default="FacebookAI/roberta-base"
        A masked LM or, for [some methods](methods.md#decoders), a decoder: a hub name or a folder.
    max_length : int, default=512
        A row is cut to this many tokens, or to the model's own limit.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" takes the first that works of CUDA, MPS and the CPU.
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
    model_is_optional: ClassVar[bool] = False
    takes_triggers: ClassVar[bool] = False
    """Whether its template must have {triggers}."""
    allows_triggers: ClassVar[bool] = False
    """Whether it adds triggers to a written template, which then need not have {triggers}."""
    allows_several_masks: ClassVar[bool] = False
    accepts_decoders: ClassVar[bool] = False
    freezes_model: ClassVar[bool] = False
    """Whether it leaves the pretrained weights as they are."""
    revision: ClassVar[int] = 1

    if TYPE_CHECKING:  # Or the dataclass would take it for a setting.
        network_: FittedNetwork = field(init=False)
        review_: Arrays = field(init=False)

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
        self._text_filter = TextFilter.of(task.rows + (task.validation.rows if task.validation else [])).bits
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
                    self.review_ = review_by_validation(self.network_, task)
        except BaseException:
            self.__dict__.pop("network_", None)  # A half-trained model must not predict.
            raise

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
        predicted = super().predict(X)
        if self.predicts_matrix_:
            return indicator_matrix(predicted, self.classes_.tolist()).astype(int)
        return predicted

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
        return super().needs_review(X, target_accuracy, strict)

    def _review(self) -> Review:
        check_is_fitted(self)
        if refusal := self._why_no_review():
            raise InputError(refusal)
        return super()._review()

    def _why_no_review(self) -> str | None:
        if type(self).predict_proba is not Classifier.predict_proba or not self.predict_is_argmax:
            return f"{type(self).__name__} predicts in its own way, so its rows cannot be judged for review."
        return None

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
        X = with_joined_columns(X, self.joined_columns_)
        return as_rows(X, self.fields_, by_name=self.has_column_names_)

    def _probabilities(self, rows: list[Row]) -> NDArray[np.float64]:
        classes = len(self.classes_)
        what = f"A probability for each of {len(rows):,} rows and {classes:,} classes"
        require_memory(8 * len(rows) * classes, what, "Give fewer rows at a time, or call predict.")
        with memory_errors_explained(rows, classes):
            return super()._probabilities(rows)

    @contextmanager
    def _predicting(self, rows: list[Row]) -> Iterator[Advance]:
        with (
            memory_errors_explained(rows, len(self.classes_)),
            one_truncation_report(),
            progress.bar("Predicting", len(rows)) as advance,
        ):
            yield advance

    def _read(self, chunk: list[Row], advance: Advance, with_vectors: bool) -> Outputs:
        report_truncation(self.network_.truncated(chunk), len(chunk))
        outputs = super()._read(chunk, advance, with_vectors)
        if outputs.logits.shape != (len(chunk), len(self.classes_)):
            raise InputError(f"{type(self.network_).__name__} must give a logit for each row and class.")
        return outputs

    def save(self, folder: str | os.PathLike[str], include_base: bool = False) -> None:
        """Write everything that `clozekit.load` needs.

        Parameters
        ----------
        folder : str or path
            A new or empty folder, or a saved model, which is replaced.
        include_base : bool, default=False
            Copy the weights of a frozen decoder or of LoRA's base, even if the hub has them.
        """
        check_is_fitted(self)
        save(self, Path(folder), include_base=include_base)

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

    def restore_network(self, state: State) -> FittedNetwork:
        """Rebuild the network whose `state()` was saved, for `clozekit.load`."""
        raise NotImplementedError

    def text_filter(self) -> TextFilter:
        """Return the vague record of its training texts. That of a model saved without one matches none."""
        return TextFilter(getattr(self, "_text_filter", np.zeros(1, dtype=bool)))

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
    def prompt_(self) -> JsonObject:
        return self.network_.describe()

    @property
    def hardware_(self) -> JsonObject:
        return self.network_.backbones[0].hardware.description()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = self.accepts_multi_label
        return tags
