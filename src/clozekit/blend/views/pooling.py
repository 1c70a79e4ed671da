"""From a row's token vectors to its sentence embedding, as the modules of sentence-transformers do it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def _weighted_mean(states: Tensor, start: int) -> Tensor:
    positions = torch.arange(start + 1, start + len(states) + 1, dtype=states.dtype, device=states.device)
    return positions @ states / positions.sum()


POOLING: dict[str, Callable[[Tensor, int], Tensor]] = {
    "cls": lambda states, start: states[0],
    "max": lambda states, start: states.amax(0),
    "mean": lambda states, start: states.mean(0),
    "mean_sqrt_len_tokens": lambda states, start: states.sum(0) / len(states) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states, start: states[-1],
}
"""Each takes a row's vectors from the position `start` on."""

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda vectors: vectors,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "ReLU": F.relu,
    "LeakyReLU": F.leaky_relu,
    "ELU": F.elu,
    "GELU": F.gelu,
    "SiLU": F.silu,
    "Mish": F.mish,
    "Softplus": F.softplus,
}
"""By the name of their class in `torch.nn`. Nothing that a model's files name is ever imported."""


def pool(states: Tensor, modes: list[str], skipped: int) -> Tensor:
    """One row's vector in each of the modes, side by side. The first `skipped` tokens do not count."""
    start = min(skipped, len(states) - 1)  # An empty text may leave nothing after its prompt.
    return torch.cat([POOLING[mode](states[start:], start) for mode in modes])


def apply_layer(layer: dict[str, Any], vectors: Tensor) -> Tensor:
    """A layer is plain values and tensors, so that it is saved with its view."""
    if layer["kind"] == "normalize":
        return F.normalize(vectors, dim=1)
    if layer["kind"] == "truncate":
        return vectors[:, : layer["width"]]
    weights = {name: tensor.to(vectors) for name, tensor in layer["weights"].items()}
    activation = ACTIVATIONS[layer["activation"]]
    outputs = activation(F.linear(vectors, weights["linear.weight"], weights.get("linear.bias")))
    if not layer["has_residual"]:
        return outputs
    return outputs + (vectors @ weights["residual.weight"].T if "residual.weight" in weights else vectors)
