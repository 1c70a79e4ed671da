"""Writing an ONNX graph as one would write the computation, and torch's small modules as its nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.errors import InputError

_MICROSOFT = "com.microsoft"
_OPSETS = {"": 20, _MICROSOFT: 1}
_FUSED = {"MatMulIntegerToFloat", "MultiHeadAttention"}
"""The operators that are ONNX Runtime's own."""
_MOST_INLINE_BYTES = 1024
"""A graph's file cannot pass 2 GB, so larger constants go in a file of weights beside it."""
_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Arithmetic on it adds nodes."""

    graph: "Graph"
    name: str

    def op(self, operator: str, *others: "Operand | None", **attributes: Any) -> "Value":
        return self.graph.op(operator, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: "Operand") -> "Value":
        return self.op("MatMul", other)

    def take(self, indices: "Operand", axis: int = 0) -> "Value":
        return self.op("Gather", indices, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        """A 0 keeps that axis as it is."""
        return self.op("Reshape", shape)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", axes)

    def permute(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def size(self, axis: int) -> "Value":
        return self.op("Shape").take(axis)

    def to(self, dtype: type) -> "Value":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def normalised(self) -> "Value":
        """Each row at length 1, as `torch.nn.functional.normalize` gives it."""
        return self / self.op("ReduceL2", [1]).op("Max", 1e-12)


Operand: TypeAlias = Value | Tensor | ArrayLike
"""An input of a node: a value of the graph, or a constant."""


class Graph:
    """Weights are written as they are added, so an export never holds a second copy of a model."""

    def __init__(self, path: Path) -> None:
        self._path, self._weights = path, path.with_suffix(".weights")
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[TensorProto] = []

    def input(self, name: str, dtype: type, *shape: int | str) -> Value:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name)

    def constant(self, values: Tensor | ArrayLike) -> Value:
        """Python's floats become 32 bits, and its ints 64."""
        array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"constant_{len(self._constants)}"
        is_small = array.nbytes <= _MOST_INLINE_BYTES
        self._constants.append(
            numpy_helper.from_array(array, name) if is_small else self._stored(array, name)
        )
        return Value(self, name)

    def op(self, operator: str, *inputs: Operand | None, **attributes: Any) -> Value:
        """An input that is no `Value` becomes a constant. None leaves an optional one out."""
        names = [
            "" if each is None else (each if isinstance(each, Value) else self.constant(each)).name
            for each in inputs
        ]
        output, domain = f"{operator}_{len(self._nodes)}", _MICROSOFT if operator in _FUSED else ""
        self._nodes.append(helper.make_node(operator, names, [output], output, domain=domain, **attributes))
        return Value(self, output)

    def concat(self, values: Sequence[Value], axis: int = 1) -> Value:
        return self.op("Concat", *values, axis=axis)

    def save(self, outputs: Mapping[str, Value]) -> None:
        """Each output is a matrix of floats, with a row for each row of input."""
        nodes = [helper.make_node("Identity", [value.name], [name]) for name, value in outputs.items()]
        described = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", None]) for name in outputs
        ]
        graph = helper.make_graph(
            self._nodes + nodes, self._path.stem, self._inputs, described, self._constants
        )
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name="clozekit")
        self._path.write_bytes(model.SerializeToString())

    def _stored(self, array: np.ndarray, name: str) -> TensorProto:
        with self._weights.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": self._weights.name, "offset": file.tell(), "length": array.nbytes}
            file.write(np.ascontiguousarray(array).data)
        return TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[
                onnx.StringStringEntryProto(key=key, value=str(each)) for key, each in place.items()
            ],
        )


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
