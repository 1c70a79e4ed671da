"""Logistic regression and temperature scaling on soft targets, for a student to follow its teacher with."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from clozekit.models.objective import Objective

_MOST_ITERATIONS = 100
_TEMPERATURE_DEVIATION = 0.5
"""Of the prior on log T, which keeps T near 1 where there are few rows to fit it on."""


def fit_logistic(
    features: Tensor, targets: Tensor, objective: Objective, penalty: float
) -> tuple[Tensor, Tensor]:
    """The weight and the bias of a linear layer that minimises  Σ loss + penalty |W|² / 2.

    W is measured on the features once they are centred and scaled to a mean square length of 1.
    """
    centre = features.mean(0)
    scale = (features - centre).square().sum(1).mean().sqrt().clamp(min=1e-6)
    inputs = (features - centre) / scale
    weight = features.new_zeros(targets.shape[1], features.shape[1], requires_grad=True)
    bias = features.new_zeros(targets.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_MOST_ITERATIONS, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        optimiser.zero_grad()
        loss = objective.losses(inputs @ weight.T + bias, targets).sum()
        total = (loss + penalty * weight.square().sum() / 2) / len(inputs)
        total.backward()
        return total.detach()

    optimiser.step(cost)
    unscaled = weight.detach() / scale
    return unscaled, bias.detach() - unscaled @ centre


def fit_temperature(logits: Tensor, targets: Tensor, objective: Objective) -> float:
    """The T that minimises the loss of `logits / T`, with a normal prior on log T around 0."""

    def cost(log_temperature: float) -> float:
        loss = objective.losses(logits / math.exp(log_temperature), targets).sum().item()
        return loss + (log_temperature / _TEMPERATURE_DEVIATION) ** 2 / 2

    return math.exp(minimize_scalar(cost, bounds=(-3, 3), options={"xatol": 0.01}).x)
