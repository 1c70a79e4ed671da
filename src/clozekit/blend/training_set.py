"""What the steps of the default method's fit hand to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from clozekit.blend.class_weights import ClassWeight, class_weights, reweighted
from clozekit.blend.head import HeadData, HeadFit, fit_head
from clozekit.blend.views.view import View, features
from clozekit.data.examples import Examples, Row, text_key
from clozekit.data.label_inputs import ClassLabels
from clozekit.data.repeats import merged, near_repeat_groups
from clozekit.labels import Label
from clozekit.models.task import Task
from clozekit.models.training import Curve
from clozekit.runtime.encoder import Floats


@dataclass(frozen=True)
class TrainingSet:
    """The rows that the head learns from, with the settings that say how."""

    task: Task
    examples: Examples
    """The training and validation rows, with repeats merged, and weighted by class."""
    class_weights: dict[Label, float] | None
    follows_mix: bool
    """Whether common classes are to be likelier. Otherwise the user has said how much each counts."""
    classes_are_named: bool
    """Whether the user listed the classes, so that one exists even with no row."""

    @classmethod
    def of(cls, task: Task, class_weight: ClassWeight | None, labels: ClassLabels | None) -> Self:
        examples = merged(task.examples + task.validation if task.validation else task.examples)
        weights = class_weights(class_weight, examples, task.classes.tolist(), labels)
        follows_mix = class_weight is None and not examples.is_multi_label
        return cls(task, reweighted(examples, weights), weights, follows_mix, labels is not None)

    @property
    def rows(self) -> list[Row]:
        """The labelled rows, and then the unlabelled."""
        return self.examples.rows + self.task.unlabelled

    @property
    def offsets(self) -> Floats:
        """What each class's logit gains from its weight w: log √w."""
        weights = list(self.class_weights.values()) if self.class_weights else [1] * len(self.task.classes)
        return (np.log(weights) / 2).astype(np.float32)

    def head_data(
        self, examples: Examples, views: list[View], vectors: list[Floats], names: list[Floats | None]
    ) -> HeadData:
        each = [features(*parts) for parts in zip(views, vectors, names, strict=True)]
        groups = torch.tensor([self._groups[text_key(row)] for row in examples.rows], dtype=torch.int64)
        targets, weights = self.task.targets(examples), self.task.weights(examples)
        return HeadData(each, targets, weights, len(self.task.classes), groups)

    @cached_property
    def _groups(self) -> Mapping[Row, int]:
        """A number for each text, which near repeats share."""
        rows = self.examples.rows
        return dict(zip(map(text_key, rows), near_repeat_groups(rows), strict=True))


@dataclass(frozen=True)
class Stage:
    """A head's fit, with the labelled rows and the vectors that it was fitted on."""

    examples: Examples
    features: HeadData
    fit: HeadFit


@dataclass(frozen=True)
class Tuning(Stage):
    """The rows that the views were tuned on, as they were read before: afterwards they look too easy."""

    curve: Curve

    def in_one_view(self, view: int) -> Self:
        data = self.features.in_one_view(view)
        return replace(self, features=data, fit=fit_head(data))
