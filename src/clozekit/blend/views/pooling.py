"""From a row's token vectors to its sentence embedding, as the modules of sentence-transformers do it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.models.batch import Layout
from clozekit.runtime.manifest import State


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    return (weights * states).sum(1) / weights.sum(1)


POOLING: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, places: states.take_along_dim((places > 0).int().argmax(1, keepdim=True), 1)[:, 0],
    "max": lambda states, places: states.masked_fill(places == 0, -torch.inf).amax(1),
    "mean": lambda states, places: _weighted_mean(states, places > 0),
    "mean_sqrt_len_tokens": lambda states, places: (
        _weighted_mean(states, places > 0) * (places > 0).sum(1) ** 0.5
    ),
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states, places: states.take_along_dim(places.argmax(1, keepdim=True), 1)[:, 0],
}
"""Each takes [row, token, width], and each token's place from 1, or 0 where the token does not count."""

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


def pool(states: Tensor, layout: Layout, modes: list[str], skipped: int = 0) -> Tensor:
    """Return each row's vector in each mode, side by side. Its first `skipped` tokens do not count."""
    places, lengths = torch.arange(1, layout.longest + 1, device=states.device), layout.starts.diff()[:, None]
    start = (lengths - 1).clamp(max=skipped)  # An empty text may leave nothing after its prompt.
    counted = places * ((start < places) & (places <= lengths))
    return torch.cat([POOLING[mode](states, counted[..., None]) for mode in modes], dim=1)


def apply_layer(layer: State, vectors: Tensor) -> Tensor:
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
