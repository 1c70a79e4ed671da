"""Fitting the head, a ridge regression joined with the classes' names, and the reranker's share.

The regression's temperature and the names' share are calibrated together. `runtime/head.py` has the result.

Scoring by the names needs texts but no labels. In each view, a class scores the product of a row's vector
with its name's. Those scores are scaled to vary alike over the texts, and then averaged over the views.
Models favour some names whatever the text, so part of each class's mean score is taken out. Taking out all of
it would assume that the classes are even.

The reranker is the second opinion of `runtime/shortlist.py`. Its scale and share minimise the cross-entropy
of the labelled rows' left-out logits, under normal priors. So names that mislead the second model soon
silence it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

from clozekit.blend.calibration import (
    Calibration,
    alone_in_class,
    by_rows_per_class,
    fit_calibration,
    fit_sigmoid,
    prior_calibration,
)
from clozekit.blend.ridge import RidgeFit, Stretch, ViewFeatures, as_arrays, fit_ridge
from clozekit.runtime.encoder import Floats
from clozekit.runtime.head import Head, NameHead
from clozekit.runtime.shortlist import Shortlist

_LOGIT_DEVIATION = 1.4
"""The standard deviation of the logits, at which their confidence is on average about their accuracy."""
_TEXTS_TO_TRUST_A_MEAN = 8
"""A mean over n texts is shrunk by n / (n + this), since that of a few is mostly their own meaning."""
_TEXTS_TO_TRUST_A_SCALE = 2
"""Likewise for the logits, since the scores of a text or two may vary little by chance."""


def fit_names(views: Sequence[ViewFeatures], classes: int) -> NameHead | None:
    """None if no view has the classes' names."""
    if all(view.names is None for view in views):
        return None
    blocks, bias = [], torch.zeros(classes)
    for view in views:
        names = torch.zeros(classes, view.rows.shape[1]) if view.names is None else view.names
        coefficients = (names - names.mean(0)).T
        scores, texts = view.rows @ coefficients, len(view.rows)
        offset = view.trust.centring * texts / (texts + _TEXTS_TO_TRUST_A_MEAN) * scores.mean(0)
        scale = view.trust.share / _deviation(scores - offset)
        blocks.append(scale * coefficients)
        bias -= scale * offset
    unscaled = torch.cat(blocks)
    scale = _LOGIT_DEVIATION / _deviation(torch.cat([view.rows for view in views], dim=1) @ unscaled + bias)
    scale *= (texts := len(views[0].rows)) / (texts + _TEXTS_TO_TRUST_A_SCALE)
    return NameHead((scale * unscaled).numpy(), (scale * bias).numpy())


def _deviation(scores: Tensor) -> float:
    return max(scores.square().mean().sqrt().item(), 1e-9)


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

    def in_one_view(self, view: int) -> "HeadData":
        return replace(self, views=[self.views[view]])


def fit_head(data: HeadData, prior: Calibration | None = None, usable: Tensor | None = None) -> HeadFit:
    """`usable` marks the labelled rows whose left-out scores may be believed. By default all may."""
    (fit, known), names = _ridge(data), fit_names(data.views, data.classes)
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


_LEAST_PROBABILITY, _MOST_CLASSES = 0.1, 3
"""On training pools this took a third of the passes that judging every class does, and lost nothing."""
_SCALE, _LOG_SCALE_DEVIATION = 0.85, 0.25
"""Below 1, because the two opinions partly repeat each other."""
_SHARES, _SHARE_DEVIATION = (0.6, 0.25), 0.2
"""The prior's share with no labelled rows, and with many."""


def prior_shortlist(classes: int, rows: int) -> Shortlist:
    return Shortlist(_LEAST_PROBABILITY, _MOST_CLASSES, _SCALE, by_rows_per_class(*_SHARES, rows / classes))


def fit_shortlist(prior: Shortlist, logits: Tensor, evidence: Tensor, targets: Tensor) -> Shortlist:
    def cost(parameters: tuple[float, float]) -> float:
        log_ratio, share = parameters
        scores = math.exp(log_ratio) * prior.scale * logits.double() + share * evidence.double()
        penalty = (log_ratio / _LOG_SCALE_DEVIATION) ** 2 + ((share - prior.share) / _SHARE_DEVIATION) ** 2
        return F.cross_entropy(scores, targets, reduction="sum").item() + penalty / 2

    log_ratio, share = minimize(cost, (0, prior.share), bounds=[(-2, 2), (0, None)]).x
    return replace(prior, scale=math.exp(log_ratio) * prior.scale, share=float(share))
