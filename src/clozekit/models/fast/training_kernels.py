"""A stand-in for `nn.Linear` in training, which computes the same thing with less memory traffic."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class BufferedLinear:
    """Multiplies in `dtype`, as autocast would, but reuses the memory of the cast weight and the gradient.

    On a CPU, freed tensors go back to the system, and fetching those pages again is a good part of a step.
    A frozen weight is cast only once, and gets no gradient.
    """

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        self.linear, self.dtype = linear, dtype

    def __call__(self, inputs: Tensor) -> Tensor:
        weight = self.linear.weight
        inputs, bias = inputs.to(self.dtype), self.linear.bias.to(self.dtype)
        if not weight.requires_grad:
            return F.linear(inputs, self._cast, bias)
        if weight.dtype != self.dtype:
            self._cast.copy_(weight.detach())
        return _Buffered.apply(inputs, weight, bias, self._cast, self._gradient)

    @cached_property
    def _cast(self) -> Tensor:
        return self.linear.weight.detach().to(self.dtype)

    @cached_property
    def _gradient(self) -> Tensor:
        return torch.empty_like(self.linear.weight)


class _Buffered(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, cast: Tensor, buffer: Tensor
    ) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.cast, context.buffer = cast, buffer
        return F.linear(inputs, cast, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        # After a batch's first pass the buffer holds the gradient so far, and must not be overwritten.
        target = context.buffer.detach() if weight.grad is None else torch.empty_like(weight)
        if gradient.dtype == target.dtype:
            torch.mm(gradient.T, inputs, out=target)
        else:
            target.copy_(gradient.T @ inputs)
        return gradient @ context.cast, target, gradient.sum(0), None, None
