"""The steps of an export, which end by comparing it with its original."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.linalg import norm
from numpy.typing import NDArray

from clozekit import __version__, progress, registry
from clozekit.atomic import replacing
from clozekit.data.examples import Row
from clozekit.data.inputs import Texts, as_rows, with_joined_columns
from clozekit.deploy.export.folder import write_code, write_manifest
from clozekit.deploy.export.graphs.graph import DISTIL
from clozekit.deploy.export.networks import check_supported, write_network
from clozekit.deploy.export.readers import Writer
from clozekit.deploy.export.samples import sample_rows
from clozekit.errors import InputError
from clozekit.memory import memory_errors_explained
from clozekit.methods.base.classifier import Classifier
from clozekit.models.backbone import Backbone
from clozekit.models.lora import merged
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.exported import ExportedModel
from clozekit.runtime.manifest import MODEL_FOLDER, task_state
from clozekit.saving.card import licences
from clozekit.saving.privacy import privacy_notice, stored_review

_ROWS_AT_ONCE = 256
_MOST_IN_FP32 = 1e-3
"""In any one probability. Rounding makes about a hundredth of this."""
_MOST_IN_INT8 = 0.05
"""In the mean over the rows of each one's largest difference. Rounding to 8 bits may move one row far."""


@dataclass(frozen=True)
class ExportComparison:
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


def in_fp32(classifier: Classifier) -> Classifier:
    """A copy that shares the weights. bf16 moves a probability by up to 0.03, which would hide a fault."""
    stand_ins = {}
    for backbone in classifier.network_.backbones:
        hardware = replace(backbone.hardware, precision="fp32")
        stand_ins[id(backbone)] = Backbone(merged(backbone.model), backbone.tokenizer, hardware)
        stand_ins[id(backbone.tokenizer)] = backbone.tokenizer
    return copy.deepcopy(classifier, stand_ins)


def compare(original: Classifier, exported: ExportedModel, rows: list[Row]) -> ExportComparison:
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
    return ExportComparison(len(rows), float(in_probabilities.max()), float(are_same.mean()))


def _differences(
    original: Classifier, exported: ExportedModel, rows: list[Row], advance: Callable[[int], None]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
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


def write_export(
    classifier: Classifier, folder: Path, precision: str, texts: Texts | None
) -> ExportComparison:
    check_supported(classifier)
    rows = sample_rows(len(classifier.fields_))
    if texts is not None:
        texts = with_joined_columns(texts, classifier.joined_columns_)
        rows += as_rows(texts, classifier.fields_, "texts", classifier.has_column_names_)
    method = registry.method_id(type(classifier)) or type(classifier).__name__
    with replacing(folder) as draft, memory_errors_explained(), torch.no_grad():
        original, model_folder = in_fp32(classifier), draft / MODEL_FOLDER
        model_folder.mkdir(parents=True)
        contents = {
            "clozekit_version": __version__,
            "method": method,
            "precision": precision,
            **task_state(original),
            "network": write_network(original.network_, Writer(model_folder, precision)),
            "review": _write_review(original, model_folder),
        }
        write_code(
            draft,
            method=method,
            precision=precision,
            privacy=privacy_notice(original),
            licences=licences(original),
        )
        write_manifest(draft, contents)
        return compare(original, ExportedModel(draft, torch.get_num_threads()), rows)


def _write_review(classifier: Classifier, folder: Path) -> str | None:
    if not hasattr(classifier, "review_"):
        return None
    arrays: dict[str, Any] = stored_review(classifier)
    np.savez(folder / "review.npz", **arrays)
    return "review.npz"
