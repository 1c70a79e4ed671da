"""The two things that hold nearly all of a model's weights, a table and a linear layer, in each precision."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from clozekit.deploy.export.graphs.graph import Value, applied
from clozekit.models.backbone import Backbone
from clozekit.models.fast.kernels import SAMPLE_TEXT
from clozekit.models.fast.packed import PackedForwardPass
from clozekit.templates.pattern import Pattern

_LEVELS = 127
_ZERO = 128
"""The level that stands for 0 in an input, since x86's products take unsigned inputs and signed weights."""


class Kernels:
    """In fp32."""

    def lookup(self, table: Tensor, ids: Value) -> Value:
        return ids.graph.constant(table).take(ids)

    def linears(self, x: Value, *layers: nn.Linear) -> list[Value]:
        """The outputs of several layers that read one input, which has a row for each token."""
        return [applied(x, layer) for layer in layers]


class Int8Kernels(Kernels):
    """As the library's own `Int8Linear`: a scale for each token and each output, and SmoothQuant.

    ONNX Runtime's ready-made quantisation has one scale for a whole batch, so a row's answer would depend
    on its neighbours.
    """

    def __init__(self, backbone: Backbone | None = None) -> None:
        """`backbone` is in fp32, and holds the layers that `linears` will be given."""
        self._sample_inputs = _sample_inputs(backbone) if backbone else {}

    def lookup(self, table: Tensor, ids: Value) -> Value:
        levels, steps = map(ids.graph.constant, quantised(table))
        return levels.take(ids).to(np.float32) * steps.take(ids)

    def linears(self, x: Value, *layers: nn.Linear) -> list[Value]:
        sample = self._sample_inputs[layers[0]]
        largest = sample.abs().amax(0)
        smoothing = (largest / largest.median().clamp(min=1e-6)).clamp(min=1).sqrt()
        x = x * smoothing.reciprocal()
        magnitudes = x.op("ReduceMax", [1]).op("Max", x.op("ReduceMin", [1]).op("Neg"), 1e-12)
        steps = magnitudes / float(_LEVELS)
        zero = numpy_helper.from_array(np.array([_ZERO], np.uint8))
        zeros = x.op("Shape", end=1).op("ConstantOfShape", value=zero)
        levels = x.op("QuantizeLinear", steps.reshape(-1), zeros, axis=0)
        outputs = []
        for layer in layers:
            weight, weight_steps = quantised(layer.weight * smoothing)
            # The weights' zero point is optional, but ONNX Runtime before 1.30 can abort without it.
            zero_points = np.uint8(_ZERO), np.int8(0)
            products = levels.op("MatMulIntegerToFloat", weight.T, 1.0, weight_steps[:, 0], *zero_points)
            # Rounding the weights shifts every token's outputs by much the same, which the bias can undo.
            shift = (weight * weight_steps / smoothing - layer.weight) @ sample.mean(0)
            outputs.append(products * steps + (layer.bias - shift))
        return outputs


def quantised(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as whole numbers, and the step that they count."""
    steps = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / _LEVELS
    return (rows / steps).round_().to(torch.int8), steps


def _sample_inputs(backbone: Backbone) -> dict[nn.Linear, Tensor]:
    """Return each linear layer's inputs for the tokens of a sample text."""
    found = {}

    def recorded(layer: nn.Linear, inputs: Tensor) -> Tensor:
        found[layer] = inputs.clone()
        return layer(inputs)

    def recorder(layer: nn.Linear) -> Callable[[Tensor], Tensor]:
        return partial(recorded, layer)

    encoder = PackedForwardPass.of(backbone.model)
    encoder = replace(encoder, layers=[layer.with_linears(recorder) for layer in encoder.layers])
    watched = Backbone(backbone.model, backbone.tokenizer, backbone.hardware, encoder)
    rows = Pattern(backbone.tokenizer, ["text"], backbone.longest_input).encode([(SAMPLE_TEXT,)])
    watched.infer(watched.mean_states, rows)
    return found
