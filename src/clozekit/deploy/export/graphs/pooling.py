"""From token vectors to a sentence embedding, as `blend/views/pooling.py` has it."""

import numpy as np

from clozekit.blend.views.pooling import ACTIVATIONS
from clozekit.deploy.export.graphs.encoder import EncoderGraph
from clozekit.deploy.export.graphs.graph import Value, applied, linear
from clozekit.runtime.manifest import State


def pooled(encoder: EncoderGraph, states: Value, modes: list[str], skipped: int = 0) -> Value:
    """Each row's vector in each of the modes, side by side. The first `skipped` tokens do not count."""
    positions, last = encoder.positions, encoder.mask.op("ReduceSum", [1]) - 1
    first = last.op("Min", skipped)  # An empty text may leave nothing after its prompt.
    counts = positions.op("GreaterOrEqual", first).op("And", encoder.mask.to(np.bool_))

    def total(weights: Value) -> Value:
        return (weights.to(np.float32).unsqueeze(1) @ states).op("Squeeze", [1])

    def size(weights: Value) -> Value:
        return weights.to(np.float32).op("ReduceSum", [1])

    def mean(weights: Value) -> Value:
        return total(weights) / size(weights)

    pooling = {
        "cls": lambda: total(positions.op("Equal", first)),
        "max": lambda: counts.unsqueeze(2).op("Where", states, -np.inf).op("ReduceMax", [1], keepdims=0),
        "mean": lambda: mean(counts),
        "mean_sqrt_len_tokens": lambda: total(counts) / size(counts).op("Sqrt"),
        "weightedmean": lambda: mean(counts.to(np.int64) * (positions + 1)),
        "lasttoken": lambda: total(positions.op("Equal", last)),
    }
    return encoder.graph.concat([pooling[mode]() for mode in modes])


def through_layer(layer: State, vectors: Value) -> Value:
    if layer["kind"] == "normalize":
        return vectors.normalised()
    if layer["kind"] == "truncate":
        return vectors.op("Slice", [0], [layer["width"]], [1])
    weights = {name: tensor.float() for name, tensor in layer["weights"].items()}
    outputs = linear(vectors, weights["linear.weight"], weights.get("linear.bias"))
    outputs = applied(outputs, ACTIVATIONS[layer["activation"]])
    if not layer["has_residual"]:
        return outputs
    return outputs + (
        linear(vectors, weights["residual.weight"]) if "residual.weight" in weights else vectors
    )
