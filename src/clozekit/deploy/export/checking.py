"""Comparing an export with its original."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray

from clozekit import progress
from clozekit.data.examples import Row
from clozekit.deploy.export.graphs.modules import DISTIL
from clozekit.errors import InputError
from clozekit.models.backbone import Backbone
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.exported import ExportedModel

_ROWS_AT_ONCE = 256
_MOST_IN_FP32 = 1e-3
"""In any one probability. Rounding makes about a hundredth of this."""
_MOST_IN_INT8 = 0.05
"""In the mean over the rows of each one's largest difference. Rounding to 8 bits may move one row far."""


@dataclass(frozen=True)
class Comparison:
    """How an export's answers compare with those of the original in fp32."""

    rows: int
    largest_difference: float
    """In any probability."""
    agreement: float
    """The share of the rows that get the same prediction."""

    def __str__(self) -> str:
        return (
            f"Compared with the original on {self.rows:,} texts: the largest difference in a probability is "
            f"{self.largest_difference:.2g}, and {self.agreement:.1%} of the predictions agree."
        )


def in_fp32(classifier: Any) -> Any:
    """A copy that shares the weights. bf16 moves a probability by up to 0.03, which would hide a fault."""
    stand_ins = {}
    for backbone in classifier.network_.backbones:
        hardware = replace(backbone.hardware, precision="fp32")
        stand_ins[id(backbone)] = Backbone(backbone.model, backbone.tokenizer, hardware)
        stand_ins[id(backbone.tokenizer)] = backbone.tokenizer
    return copy.deepcopy(classifier, stand_ins)


def compare(original: Any, exported: ExportedModel, rows: list[Row]) -> Comparison:
    """Raises `InputError` if they differ by more than rounding explains."""
    parts = []
    with progress.bar("Comparing with the original", len(rows)) as advance:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            parts.append(_differences(original, exported, rows[start : start + _ROWS_AT_ONCE], advance))
    in_probabilities, in_vectors, are_same = map(np.concatenate, zip(*parts, strict=True))
    if exported.precision == "int8":
        _require("a probability, on average,", in_probabilities.mean(), _MOST_IN_INT8, "Export it in fp32.")
    else:
        _require("a probability", in_probabilities.max(), _MOST_IN_FP32, DISTIL)
        _require("a vector that novelty is judged by", in_vectors.max(), _MOST_IN_FP32, DISTIL)
    return Comparison(len(rows), float(in_probabilities.max()), float(are_same.mean()))


def _differences(
    original: Any, exported: ExportedModel, rows: list[Row], advance: Callable[[int], None]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each row: the largest in a probability and in a vector, and whether the predictions agree."""
    outputs = exported.network_.read(rows), original.network_.read(rows, advance)
    found, expected = (probabilities_from(each.logits, original.multi_label_) for each in outputs)
    in_vectors = np.zeros(len(rows))
    for ours, theirs in zip(*(each.vectors for each in outputs), strict=True):
        in_vectors = np.maximum(in_vectors, norm(ours - theirs, axis=1) / norm(theirs, axis=1).clip(1))
    predictions = zip(exported.decide(found), original.decide(expected), strict=True)
    return (
        abs(found - expected).max(1),
        in_vectors,
        np.array([ours == theirs for ours, theirs in predictions]),
    )


def _require(what: str, difference: float, most: float, advice: str) -> None:
    if not difference <= most:  # So that NaN fails too.
        raise InputError(
            f"The export differs from the original, so it was not written: {what} is off by "
            f"{difference:.2g}, and {most} is allowed. {advice}"
        )
