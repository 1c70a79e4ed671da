"""Scoring the classes by their names alone, which needs texts but no labels.

In each view, a class scores the product of a row's vector with its name's. Those scores are scaled to vary
alike over the texts, and then averaged over the views. Models favour some names whatever the text, so part
of each class's mean score is taken out. Taking out all of it would assume that the classes are even.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from clozekit.blend.features import ViewFeatures
from clozekit.runtime.head import NameHead

_LOGIT_DEVIATION = 1.4
"""The standard deviation of the logits, at which their confidence is on average about their accuracy."""
_TEXTS_TO_TRUST_A_MEAN = 8
"""A mean over n texts is shrunk by n / (n + this), since that of a few is mostly their own meaning."""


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
    return NameHead((scale * unscaled).numpy(), (scale * bias).numpy())


def _deviation(scores: Tensor) -> float:
    return max(scores.square().mean().sqrt().item(), 1e-9)
