"""How fast this machine multiplies a model's matrices, and how many operations a prediction needs."""

import timeit
from functools import partial
from typing import Any

import torch
from torch import nn

from clozekit.models.fast.kernels import PrepackedLinear
from clozekit.models.hardware import Hardware


@torch.no_grad()
def operations_per_second(config: Any, hardware: Hardware) -> float:
    """One layer's products, in the best of several batch sizes and of the kernels that torch has."""
    width, inner = config.hidden_size, config.intermediate_size
    shapes = [(width, 3 * width), (width, width), (width, inner), (inner, width)]
    stock = [nn.Linear(*shape, device=hardware.device, dtype=hardware.dtype) for shape in shapes]
    choices: list[list[Any]] = [stock]
    if hardware.device.type == "cpu" and torch.backends.mkldnn.is_available():
        kernel = type("Kernel", (PrepackedLinear,), {"dtype": hardware.dtype})
        choices.append([kernel(linear) for linear in stock])

    def multiply(kernels: list[Any], inputs: list[torch.Tensor]) -> None:
        for kernel, rows in zip(kernels, inputs, strict=True):
            kernel(rows)[0, 0].item()  # Waits for a GPU.

    rates = []
    for tokens in (hardware.tokens_per_pass // 2, hardware.tokens_per_pass, hardware.tokens_per_pass * 2):
        inputs = [torch.randn(tokens, size).to(hardware.device, hardware.dtype) for size, _ in shapes]
        for kernels in choices:
            seconds = min(timeit.repeat(partial(multiply, kernels, inputs), number=1, repeat=8))
            rates.append(2 * tokens * sum(size * outputs for size, outputs in shapes) / seconds)
    return max(rates)


def operations_needed(config: Any, lengths: list[int]) -> int:
    """No padding and no vocabulary. In the last layer, all but the keys and values are for the mask alone."""
    width, layers = config.hidden_size, config.num_hidden_layers
    keys_and_values, the_rest = 2 * width**2, 2 * width**2 + 2 * width * config.intermediate_size
    return sum(
        2
        * (layers * length * keys_and_values + ((layers - 1) * length + 1) * (the_rest + 2 * length * width))
        for length in lengths
    )
