"""The interface of a view."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from clozekit.blend.ridge import NameTrust, ViewFeatures
from clozekit.data.examples import Examples, Row
from clozekit.errors import InputError
from clozekit.models.backbone import Backbone, as_floats
from clozekit.models.hub import model_revision
from clozekit.models.task import Task
from clozekit.models.training import Curve, Schedule
from clozekit.runtime.encoder import Floats


class Tuned(NamedTuple):
    vectors_before: Floats
    curve: Curve


class View(BaseEstimator):
    """A way of turning texts into vectors, for the head of a `FewShotClassifier` to learn from.

    A subclass gives `transform`. As in scikit-learn, its constructor's arguments are its settings, and
    `fit` keeps what it learns in attributes whose names end in an underscore. Those are saved with the
    model, and may be plain values, NumPy arrays, tensors, a `Backbone` or its patterns.

    Attributes
    ----------
    revision : int
        Raise it when a change to the code changes the vectors, so that studies do not reuse older runs. The
        weights of a model are noticed by themselves, if its name is in a setting called `model`.
    """

    revision = 1
    name_trust = NameTrust()
    is_pretrained = False
    """Whether it is a pretrained model's vector for the text, in which distances mean something."""

    def fit(self, task: Task) -> Self:
        """Load models, and learn whatever `transform` needs. By default there is nothing to do.

        The head's calibration takes the vectors to be independent of the labels, so use only the texts.

        Parameters
        ----------
        task : Task
            The classifier's input.
        """
        return self

    def transform(self, rows: Sequence[Row]) -> Any:
        """A vector for each row, as an array or a tensor. It must not depend on the other rows.

        The head centres each view and scales it to length 1, so only the vectors' directions count, and
        the size of a score is lost.

        Parameters
        ----------
        rows : list of tuple of str
            Each row's text, or its two texts.
        """
        raise NotImplementedError

    def class_vectors(self) -> Any:
        """What the head starts from, as far as the labelled rows bear it out.

        Returns
        -------
        array, Tensor or None
            A vector for each class in the space of `transform`, such as that of its name. A view that gives
            a score for each class returns the identity matrix. By default None.
        """
        return None

    # What the built-in views add.

    def check(self) -> None:
        """Raise InputError for any fault that shows before weights load."""

    def model_revision(self) -> str:
        """That of the pretrained model in its setting `model`, if it has one."""
        model = getattr(self, "model", None)
        return model_revision(model) if isinstance(model, str | os.PathLike) else ""

    def tune(self, task: Task, examples: Examples, validation: Examples | None, schedule: Schedule) -> Tuned:
        """Train on labelled rows. By default a view does not."""
        return Tuned(row_vectors(self, examples.rows), [])

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        """The positions of the rows that it cuts short, each with the number of tokens that it reads."""
        return {}

    @property
    def backbones(self) -> list[Backbone]:
        return [value for value in vars(self).values() if isinstance(value, Backbone)]


def model_names(views: Sequence[object]) -> list[str]:
    """The pretrained models that some views name in their setting `model`, each once."""
    names = (getattr(view, "model", None) for view in views)
    return list(dict.fromkeys(str(name) for name in names if isinstance(name, str | os.PathLike)))


def row_vectors(view: View, rows: Sequence[Row]) -> Floats:
    """What the view's `transform` gives, checked, as the head takes it."""
    return _checked(view.transform(rows), f"{type(view).__name__}.transform", len(rows), "rows")


def name_vectors(view: View, classes: int) -> Floats | None:
    """What the view's `class_vectors` gives, checked, as the head takes it."""
    if (vectors := view.class_vectors()) is None:
        return None
    return _checked(vectors, f"{type(view).__name__}.class_vectors", classes, "classes")


def features(view: View, rows: Floats, names: Floats | None) -> ViewFeatures:
    if names is not None and names.shape[1] != rows.shape[1]:
        raise InputError(f"{type(view).__name__}.class_vectors must be as wide as its rows' vectors.")
    return ViewFeatures(
        torch.from_numpy(rows), None if names is None else torch.from_numpy(names), view.name_trust
    )


def _checked(values: Any, source: str, count: int, things: str) -> Floats:
    dense = values.toarray() if hasattr(values, "toarray") else values  # scikit-learn's are often sparse.
    vectors = as_floats(dense) if isinstance(dense, Tensor) else np.array(dense, dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != count or not np.isfinite(vectors).all():
        raise InputError(
            f"{source} must give a vector of finite numbers for each of the {count} {things}. It gave an "
            f"array of shape {vectors.shape}."
        )
    return vectors
