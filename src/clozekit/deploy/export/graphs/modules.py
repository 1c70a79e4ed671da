"""torch's small modules as nodes of a graph, in fp32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.deploy.export.graphs.graph import Value
from clozekit.errors import InputError

DISTIL = "Distil the model into a student with `clozekit distill`, and export that."
_ACTIVATIONS: list[tuple[Callable[[Tensor], Tensor], Callable[[Value], Value]]] = [
    (lambda x: x, lambda x: x),
    (F.gelu, lambda x: x.op("Gelu")),
    (partial(F.gelu, approximate="tanh"), lambda x: x.op("Gelu", approximate="tanh")),
    (F.relu, lambda x: x.op("Relu")),
    (F.leaky_relu, lambda x: x.op("LeakyRelu")),
    (F.elu, lambda x: x.op("Elu")),
    (F.silu, lambda x: x * x.op("Sigmoid")),
    (F.mish, lambda x: x.op("Mish")),
    (F.softplus, lambda x: x.op("Softplus")),
    (torch.tanh, lambda x: x.op("Tanh")),
    (torch.sigmoid, lambda x: x.op("Sigmoid")),
]


def unsupported(what: str) -> InputError:
    return InputError(f"Cannot export {what}. {DISTIL}")


def applied(x: Value, *steps: Any) -> Value:
    """`x` after each of the modules or activation functions in turn."""
    for step in steps:
        if isinstance(step, nn.Linear):
            x = linear(x, step.weight, step.bias)
        elif isinstance(step, nn.LayerNorm):
            x = x.op("LayerNormalization", step.weight, step.bias, epsilon=step.eps)
        elif isinstance(step, nn.Module) and (parts := list(step.children())):
            x = applied(x, *parts)  # The heads of the known models call their parts in order.
        elif not isinstance(step, nn.Dropout):
            x = _activated(x, step)
    return x


def linear(x: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    product = x @ weight.T
    return product if bias is None else product + bias


def _activated(x: Value, function: Callable[[Tensor], Tensor]) -> Value:
    """Transformers has several classes for each function, so one is recognised by its values."""
    points = torch.linspace(-12, 12, 97)
    for known, node in _ACTIVATIONS:
        if torch.allclose(function(points.clone()), known(points), atol=1e-5):
            return node(x)
    raise unsupported(f"the activation function {function}")
