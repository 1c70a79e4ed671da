"""Stand-ins for `nn.Linear`, which save memory in training and time in prediction."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class RoundedLinear:
    """Rounds its operands to bf16, sums their products in fp32 and rounds again, as the instructions do."""

    def __init__(self, linear: nn.Linear) -> None:
        self.linear = linear

    def __call__(self, inputs: Tensor) -> Tensor:
        operands = (each.bfloat16().float() for each in (inputs, self.linear.weight, self.linear.bias))
        with torch.autocast("cpu", enabled=False):
            return F.linear(*operands).bfloat16()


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


SAMPLE_TEXT = (
    "The train left at 9:40, an hour late. Did anyone mind? We had bread, a map and a long book about "
    "the sea. Prices rose again on Monday, the bank said, and few were surprised. What a strange, lovely day "
    "it was!"
)
"""`Int8Linear` calibrates on this text. It is always the same, so that a model's answers are too."""
_TYPICAL_ROWS = 1024
"""What oneDNN lays the weights out for. Any other number of rows works too."""


def padded(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """`rows` as `dtype`, with a few rows of zeros after them, so that passes come in few shapes.

    oneDNN compiles a kernel for each shape and keeps the last 1,024, which take hundreds of MB. Only
    environment variables could shrink that cache, and they would shrink it for the whole process.
    """
    step = 4 if len(rows) <= 64 else 16 if len(rows) <= 256 else 32
    if not (missing := -len(rows) % step):
        return rows.to(dtype)
    result = rows.new_empty(len(rows) + missing, rows.shape[1], dtype=dtype)
    result[: len(rows)], result[len(rows) :] = rows, 0
    return result


class ConvertedLinear:
    """Several layers that read one input, as one product with their outputs side by side."""

    def __init__(self, *linears: nn.Linear, then_gelu: bool = False) -> None:
        self.linears, self.then_gelu = linears, then_gelu

    def __call__(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def _convert(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    @cached_property
    def converted(self) -> tuple[Tensor, ...]:
        """Made at the first prediction, so that a model which is only trained and saved pays nothing."""
        weight = torch.cat([linear.weight.detach() for linear in self.linears])
        return self._convert(weight, torch.cat([linear.bias.detach() for linear in self.linears]))

    def __getstate__(self) -> dict[str, object]:
        """The layouts of oneDNN can be neither pickled nor copied."""
        return {name: value for name, value in vars(self).items() if name != "converted"}


class Bf16Linear(ConvertedLinear):
    """Keeps its weights in bf16, where autocast would cast them again for every pass."""

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = F.linear(inputs.bfloat16(), *self.converted)
        return F.gelu(outputs) if self.then_gelu else outputs

    def _convert(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        return weight.bfloat16(), bias.bfloat16()


class PrepackedLinear(ConvertedLinear):
    """In oneDNN's own layout, with the bias and the GELU applied while a tile is still in the cache."""

    dtype = torch.bfloat16

    def __call__(self, inputs: Tensor) -> Tensor:
        activation: tuple = ("gelu", [], "none") if self.then_gelu else ("none", [], "")
        outputs = torch.ops.mkldnn._linear_pointwise(padded(inputs, self.dtype), *self.converted, *activation)
        return outputs[: len(inputs)]

    def _convert(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(self.dtype), _TYPICAL_ROWS)
        return packed, bias.to(self.dtype)


class Int8Linear(ConvertedLinear):
    """Each output and each token has a scale of its own, so a row's answer never depends on its batch.

    A few of a Transformer's channels are always huge, and would leave the others hardly any levels. As in
    SmoothQuant (Xiao et al. 2023), the inputs are divided by a factor for each channel, and the weights
    multiplied by it. The first call sets the factors.
    """

    smoothing: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.smoothing is None:
            largest = inputs.abs().amax(0)
            self.smoothing = (largest / largest.median().clamp(min=1e-6)).clamp(min=1).sqrt()
        weight, scales, zeros, bias = self.converted
        inputs = inputs / self.smoothing
        steps = _steps(inputs, 127)
        # oneDNN wants unsigned inputs, and the extra half makes the cast round to the nearest. torch
        # vectorises neither a lone number here, nor a cast straight from floats to unsigned bytes.
        middle = torch.full_like(self.smoothing, 128.5)
        levels = padded(torch.addcmul(middle, inputs, steps.reciprocal(), out=inputs).short(), torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, weight, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )[: len(inputs)]
        outputs = torch.addcmul(bias, products, steps, out=products)
        return torch.ops.aten.gelu_(outputs) if self.then_gelu else outputs

    def _convert(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        # Without VNNI, pairs of products are summed in 16 bits, which full-range weights would overflow.
        has_vnni = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni"))
        weight = weight if self.smoothing is None else weight * self.smoothing
        steps = _steps(weight, 127 if has_vnni else 63)
        levels = (weight / steps).round().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(levels, [_TYPICAL_ROWS, weight.shape[1]])
        return packed, steps[:, 0], torch.zeros(len(steps), dtype=torch.int64), bias


def _steps(rows: Tensor, levels: int) -> Tensor:
    """For each row, the step that puts its largest magnitude at `levels`."""
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    return largest.clamp(min=1e-12) / levels
