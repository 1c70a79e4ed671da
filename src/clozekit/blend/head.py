"""Fitting the default method's head: ridge regression on the labelled rows, joined with what the names say.

The regression's temperature and the names' share are calibrated together. `runtime/head.py` has the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from clozekit.blend.calibration import (
    Calibration,
    alone_in_class,
    fit_calibration,
    fit_sigmoid,
    prior_calibration,
)
from clozekit.blend.features import ViewFeatures, as_arrays
from clozekit.blend.names import fit_names
from clozekit.blend.ridge import RidgeFit, fit_ridge
from clozekit.blend.stretch import Stretch
from clozekit.runtime.encoder import Floats
from clozekit.runtime.head import Head, NameHead


@dataclass(frozen=True)
class HeadFit:
    """A head, with what only its fit can tell."""

    head: Head
    left_out: Callable[[Tensor], Tensor] | None
    """What the regression would give some labelled rows, by index, had each been left out."""
    calibration: Calibration | None = None
    """None in a multi-label task."""

    def left_out_logits(self, views: Sequence[ViewFeatures], rows: Tensor) -> Floats:
        """Return the logits that some labelled rows, by index, would get from a fit without them."""
        ridge_logits = self.left_out(rows).numpy() if self.left_out else None
        return self.head.combined(as_arrays(view.rows[rows] for view in views), ridge_logits)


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

    @property
    def unlabelled(self) -> list[Floats]:
        """Each view's vectors for the rows with no label."""
        return as_arrays(view.rows[len(self.targets) :] for view in self.views)

    def names_head(self) -> NameHead | None:
        return fit_names(self.views, self.classes) if self.uses_names else None


def fit_head(data: HeadData, prior: Calibration | None = None, usable: Tensor | None = None) -> HeadFit:
    """`usable` marks the labelled rows whose left-out scores may be believed. By default all may."""
    (fit, known), names = _ridge(data), data.names_head()
    calibration = _calibration(data, fit, known, names, prior, usable)
    return _head(data, fit, known, names, calibration)


def refit_head(data: HeadData, names: NameHead | None, calibration: Calibration) -> Head:
    """A head on other rows, with the names and the calibration of an earlier one."""
    return _head(data, *_ridge(data), names, calibration).head


def fit_multi_label_head(data: HeadData) -> HeadFit:
    """Its logits are for a sigmoid, class by class."""
    fit = fit_ridge(_ridge_views(data), data.targets, data.weights, data.classes, groups=data.groups)
    slope, intercept = fit_sigmoid(fit)
    head = fit.head.at_temperature(1 / slope)
    ridge = replace(head, bias=head.bias + intercept)
    return HeadFit(Head(ridge), lambda rows: slope * fit.left_out_scores(rows) + intercept)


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
    labelled = as_arrays(view.rows[: len(data.targets)] for view in data.views)
    by_name = None if names is None else torch.from_numpy(names(labelled))[:, known]
    return fit_calibration(fit, prior, usable, by_name)


def _head(
    data: HeadData, fit: RidgeFit | None, known: Tensor, names: NameHead | None, calibration: Calibration
) -> HeadFit:
    ridge = fit.head.at_temperature(calibration.temperature) if fit else None
    left_out = (lambda rows: fit.left_out_scores(rows) / calibration.temperature) if fit else None
    ridge_classes = None if len(known) == data.classes else known.tolist()
    return HeadFit(Head(ridge, names, calibration.names_share, ridge_classes), left_out, calibration)
