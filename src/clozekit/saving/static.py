"""Predicting with a saved static student, without its estimator, whose imports take seconds."""

from pathlib import Path

from safetensors.numpy import load
from tokenizers import Tokenizer

from clozekit.runtime.exported import as_rows
from clozekit.runtime.manifest import Manifest, set_task
from clozekit.runtime.older import migrated_review
from clozekit.runtime.predictor import Predictor, Texts
from clozekit.runtime.rows import Row
from clozekit.runtime.static import Static
from clozekit.saving.manifest import SAVED, TENSORS


class SavedStaticStudent(Predictor):
    """`X` is a list of texts, or of pairs, as for an export."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        SAVED.check_files(folder, manifest["files"])
        arrays = load((folder / TENSORS).read_bytes())
        set_task(self, manifest)
        self.network_ = Static(
            Tokenizer.from_buffer((folder / "network.tokenizer.json").read_bytes()),
            *(arrays[f"network.{name}"] for name in ("vectors", "weight", "bias")),
        )
        review = {name: arrays[stored["$array"]] for name, stored in manifest["state"]["review"].items()}
        self.review_ = migrated_review(review) if manifest["format_version"] == 2 else review

    def _rows_to_predict(self, X: Texts) -> list[Row]:
        return as_rows(X, len(self.fields_))
