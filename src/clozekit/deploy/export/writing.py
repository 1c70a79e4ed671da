"""The steps of an export."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from clozekit import __version__, registry
from clozekit.atomic import replacing
from clozekit.data.inputs import as_rows, with_joined_columns
from clozekit.deploy.export.checking import Comparison, compare, in_fp32
from clozekit.deploy.export.folder import write_code, write_manifest
from clozekit.deploy.export.networks import check_supported, write_network
from clozekit.deploy.export.readers import Writer
from clozekit.deploy.export.samples import sample_rows
from clozekit.memory import memory_errors_explained
from clozekit.runtime.exported import ExportedModel
from clozekit.runtime.manifest import MODEL_FOLDER, task_state
from clozekit.saving.privacy import privacy_notice, stored_review


def write_export(classifier: Any, folder: Path, precision: str, texts: Any) -> Comparison:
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
        write_code(draft, method, precision, privacy_notice(original))
        write_manifest(draft, contents)
        return compare(original, ExportedModel(draft, torch.get_num_threads()), rows)


def _write_review(classifier: Any, folder: Path) -> str | None:
    if not hasattr(classifier, "review_"):
        return None
    arrays: dict[str, Any] = stored_review(classifier)
    np.savez(folder / "review.npz", **arrays)
    return "review.npz"
