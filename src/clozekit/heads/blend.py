"""The default method's head: ridge regression on the labelled rows, joined with what the names say.

With z the names' logits, a class that has rows gets the logit  ridge / T + s z,  where the temperature T
and the names' share s are calibrated together. The rows say nothing about a class that has none. So such a
class keeps the probability that softmax(z) gives it, and the others divide the rest. With no rows at all
that leaves the names alone, and each labelled row moves the answer on from there.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from clozekit.heads.calibration import (
    Calibration,
    alone_in_class,
    fit_calibration,
    fit_sigmoid,
    prior_calibration,
)
from clozekit.heads.features import ViewFeatures
from clozekit.heads.names import NameHead, fit_names
from clozekit.heads.ridge import LinearHead, RidgeFit, fit_ridge
from clozekit.heads.stretch import Stretch


@dataclass(frozen=True)
class BlendHead:
    ridge: LinearHead | None
    """None where fewer than two classes have rows. It reads as many views as it has widths."""
    names: NameHead | None = None
    names_share: float = 0.0
    ridge_classes: list[int] | None = None
    """The classes that `ridge` scores, if those are not all."""
    offsets: Tensor | None = None
    """Added to the classes' logits."""
    left_out: Callable[[Tensor], Tensor] | None = None
    """Only during a fit: what `ridge` would give some labelled rows, by index, had each been left out."""

    def __call__(self, views: Sequence[Tensor]) -> Tensor:
        return self._with_offsets(views, self.ridge(views[: len(self.ridge.widths)]) if self.ridge else None)

    def left_out_logits(self, views: Sequence[Tensor], rows: Tensor) -> Tensor:
        """The logits that some labelled rows, by index in `views`, would get from a fit without them."""
        return self._with_offsets(
            [view[rows] for view in views], self.left_out(rows) if self.left_out else None
        )

    def _with_offsets(self, views: Sequence[Tensor], ridge_logits: Tensor | None) -> Tensor:
        logits = self._with_names(views, ridge_logits)
        return logits if self.offsets is None else logits + self.offsets

    def _with_names(self, views: Sequence[Tensor], logits: Tensor | None) -> Tensor:
        if logits is None:
            assert self.names
            return self.names(views)
        if self.names is None:
            return logits
        by_name, known = self.names(views), self.ridge_classes
        if known is None:
            return logits + self.names_share * by_name
        among_known = (logits + self.names_share * by_name[:, known]).log_softmax(1)
        by_name[:, known] = among_known + by_name[:, known].logsumexp(1, keepdim=True)
        return by_name

    def state(self) -> dict[str, Any]:
        return {name: each for name, each in asdict(self).items() if name != "left_out"}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "BlendHead":
        parts: dict[str, Any] = {"ridge": LinearHead, "names": NameHead}
        return cls(
            **{name: parts[name](**each) if name in parts and each else each for name, each in state.items()}
        )


@dataclass(frozen=True)
class HeadData:
    """In each view, the labelled rows come first and any unlabelled ones after them."""

    views: list[ViewFeatures]
    targets: Tensor
    """Each labelled row's class index, or in a multi-label task a row of 0 and 1."""
    weights: Tensor
    classes: int
    uses_names: bool
    """Whether the names score the classes directly. They serve ridge regression as a prior either way."""
    groups: Tensor
    """A number for each labelled row, which near repeats share."""
    stretch: Stretch | None = None

    @property
    def are_alone(self) -> Tensor:
        """Whether each labelled row's class would have no row left, if its group were left out."""
        return alone_in_class(self.targets, self.groups)

    def with_labels(self, rows: Tensor, targets: Tensor, weights: Tensor) -> "HeadData":
        """The labelled rows, and some more that are given labels. `rows` are positions in the views."""
        kept = torch.cat([torch.arange(len(self.targets)), rows])
        targets, weights = torch.cat([self.targets, targets]), torch.cat([self.weights, weights])
        views = [view.take(kept) for view in self.views]
        return replace(self, views=views, targets=targets, weights=weights, groups=torch.arange(len(kept)))

    def names_head(self) -> NameHead | None:
        return fit_names(self.views, self.classes) if self.uses_names else None


def fit_head(
    data: HeadData, prior: Calibration | None = None, usable: Tensor | None = None
) -> tuple[BlendHead, Calibration]:
    """`usable` marks the labelled rows whose left-out scores may be believed. By default all may."""
    (fit, known), names = _ridge(data), data.names_head()
    calibration = _calibration(data, fit, known, names, prior, usable)
    return _head(data, fit, known, names, calibration), calibration


def refit_head(data: HeadData, names: NameHead | None, calibration: Calibration) -> BlendHead:
    """A head on other rows, with the names and the calibration of an earlier one."""
    return _head(data, *_ridge(data), names, calibration)


def fit_multi_label_head(data: HeadData) -> BlendHead:
    """Its logits are for a sigmoid, class by class."""
    fit = fit_ridge(_ridge_views(data), data.targets, data.weights, data.classes, groups=data.groups)
    slope, intercept = fit_sigmoid(fit)
    head = fit.head.at_temperature(1 / slope)
    ridge = replace(head, bias=head.bias + intercept)
    return BlendHead(ridge, left_out=lambda rows: slope * fit.left_out_scores(rows) + intercept)


def _ridge_views(data: HeadData) -> list[ViewFeatures]:
    return [replace(view, rows=view.rows[: len(data.targets)]) for view in data.views]


def _ridge(data: HeadData) -> tuple[RidgeFit | None, Tensor]:
    """The regression over the classes that have rows, and those classes."""
    known, targets = data.targets.unique(return_inverse=True)
    if len(known) < 2:
        return None, known
    views = [
        replace(view, names=None if view.names is None else view.names[known]) for view in _ridge_views(data)
    ]
    return fit_ridge(views, targets, data.weights, len(known), data.stretch, data.groups), known


def _calibration(
    data: HeadData,
    fit: RidgeFit | None,
    known: Tensor,
    names: NameHead | None,
    prior: Calibration | None,
    usable: Tensor | None,
) -> Calibration:
    prior = prior or prior_calibration(data.classes, len(data.targets))
    if fit is None:
        return prior
    labelled = [view.rows[: len(data.targets)] for view in data.views]
    return fit_calibration(fit, prior, usable, None if names is None else names(labelled)[:, known])


def _head(
    data: HeadData, fit: RidgeFit | None, known: Tensor, names: NameHead | None, calibration: Calibration
) -> BlendHead:
    ridge = fit.head.at_temperature(calibration.temperature) if fit else None
    left_out = (lambda rows: fit.left_out_scores(rows) / calibration.temperature) if fit else None
    ridge_classes = None if len(known) == data.classes else known.tolist()
    return BlendHead(ridge, names, calibration.names_share, ridge_classes, left_out=left_out)
