"""Turning a ridge head's scores into probabilities, by a fit on their leave-one-out values.

With one label a row, this is temperature scaling (Guo et al. 2017): the probabilities are
softmax(scores / T + s z), where z are the logits that the classes' names give, if those are used. With
r = log(T₀ / T), T and s minimise

    the left-out rows' cross-entropy  +  2 log(1 + (r / a)² / 3)  +  (s - s₀)² / 2b².

The second term is a Student's t prior with 3 degrees of freedom around T₀. So a few rows leave T near T₀,
while its heavy tails give way to many.

With several labels a row, it is Platt scaling: one sigmoid, shared by the classes since most have few rows.
"""

import math
from dataclasses import dataclass

import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

from clozekit.blend.ridge import RidgeFit

_TEMPERATURE_SCALE = 0.5
"""a: a typical task's temperature is within a factor of about 1.6 of T₀."""
_NAMES_SHARE = 0.2
"""s₀ once there are many rows. With no rows it is 1, since the names are then all that there is."""
_NAMES_SHARE_DEVIATION = 0.3
"""b: wide enough that a few rows can silence names that mislead."""
_LOG_RATIOS = [step / 20 for step in range(-60, 61)]
"""The values of r that are tried: steps of 5%, up to a factor of 20 either way."""
_SIGMOID = (8.0, -4.0)
"""The prior's slope and intercept: a score of 0.5 is an even chance, and one of 0 or 1 is 98% sure."""
_SIGMOID_DEVIATION = 3.0
_MOST_SCORES = 2**22
"""Rows times classes. Two numbers need no more to be fitted, and more would only cost memory."""


@dataclass(frozen=True)
class Calibration:
    temperature: float
    names_share: float = 0.0


def by_rows_per_class(with_none: float, with_many: float, rows_per_class: float) -> float:
    """Return a value that moves from the first to the second as the labelled rows grow in number."""
    return with_many + (with_none - with_many) / (1 + 2 * rows_per_class)


def prior_calibration(classes: int, rows: int) -> Calibration:
    """T₀ and s₀, by empirical rules.

    Ridge scores lie within about 1 of each other, and logits must spread further the more classes there are.
    """
    names_share = by_rows_per_class(1, _NAMES_SHARE, rows / classes)
    return Calibration(1 / (1 + 2.5 * math.sqrt(classes)), names_share)


def fit_calibration(
    fit: RidgeFit, prior: Calibration, usable: Tensor | None = None, by_name: Tensor | None = None
) -> Calibration:
    """`usable` marks the training rows whose left-out scores may be believed, and `by_name` holds their z."""
    # No temperature helps a row whose class is left out with it.
    has_classmate = ~alone_in_class(fit.targets, fit.groups)
    rows = _thinned((has_classmate if usable is None else has_classmate & usable).nonzero()[:, 0], fit)
    logits, targets = fit.left_out_scores(rows).double() / prior.temperature, fit.targets[rows]
    named = 0.0 if by_name is None else by_name[rows]

    def cost(log_ratio: float, names_share: float) -> float:
        losses = F.cross_entropy(
            math.exp(log_ratio) * logits + names_share * named, targets, reduction="none"
        )
        penalty = 2 * math.log1p((log_ratio / _TEMPERATURE_SCALE) ** 2 / 3)
        penalty += ((names_share - prior.names_share) / _NAMES_SHARE_DEVIATION) ** 2 / 2
        return torch.dot(fit.row_weights[rows].double(), losses).item() + penalty

    share = prior.names_share
    if by_name is not None:
        simplex = [[0, share], [0.3, share], [0, share + 0.2]]
        bounds = [(_LOG_RATIOS[0], _LOG_RATIOS[-1]), (0, None)]
        options = {"initial_simplex": simplex, "xatol": 1e-4}
        best = minimize(lambda x: cost(*x), simplex[0], method="Nelder-Mead", bounds=bounds, options=options)
        share = float(best.x[1])
    log_ratio = min(_LOG_RATIOS, key=lambda each: cost(each, share))
    return Calibration(prior.temperature / math.exp(log_ratio), share)


def alone_in_class(targets: Tensor, groups: Tensor) -> Tensor:
    """Whether each row's class has no row outside the row's group of near repeats."""
    classes_of_groups = torch.stack([targets, groups]).unique(dim=1)[0] if len(targets) else targets
    return classes_of_groups.bincount()[targets] == 1


def fit_sigmoid(fit: RidgeFit) -> tuple[float, float]:
    """The slope and the intercept that turn a multi-label fit's scores into logits."""
    rows = _thinned(torch.arange(len(fit.targets)), fit)
    scores, labels = fit.left_out_scores(rows).double(), fit.targets[rows].double()
    weights = fit.row_weights[rows, None].double()

    def cost(line: tuple[float, float]) -> float:
        loss = F.binary_cross_entropy_with_logits(
            line[0] * scores + line[1], labels, weights, reduction="sum"
        )
        return loss.item() + (math.dist(line, _SIGMOID) / _SIGMOID_DEVIATION) ** 2 / 2

    slope, intercept = minimize(cost, _SIGMOID, bounds=[(0.1, None), (None, None)]).x
    return float(slope), float(intercept)


def _thinned(rows: Tensor, fit: RidgeFit) -> Tensor:
    return rows[:: max(1, math.ceil(len(rows) * len(fit.head.bias) / _MOST_SCORES))]
