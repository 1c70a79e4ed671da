"""Predicting with a saved student, without its estimator, whose imports take seconds."""

from pathlib import Path
from typing import TYPE_CHECKING

from safetensors.numpy import load
from tokenizers import Tokenizer

from clozekit.memory import memory_errors_explained
from clozekit.runtime.exported import as_rows
from clozekit.runtime.manifest import Manifest, set_task
from clozekit.runtime.older import migrated_review
from clozekit.runtime.predictor import Advance, Outputs, Predictor, Texts
from clozekit.runtime.rows import Row
from clozekit.runtime.static import Static
from clozekit.saving.manifest import SAVED, TENSORS
from clozekit.templates.truncation import report_truncation

if TYPE_CHECKING:
    from clozekit.models.networks.sequence_classifier import SequenceClassifier


def open_student(folder: Path, manifest: Manifest, device: str, precision: str) -> Predictor | None:
    """Return a saved student, or None if it takes its estimator to open it as asked."""
    SAVED.check_files(folder, manifest["files"])
    if manifest["method"] == "static":
        is_usual = device in ("auto", "cpu") and precision in ("auto", "fp32")
        return SavedStaticStudent(folder, manifest) if is_usual else None
    from clozekit.models.bare import is_plain

    return SavedBertStudent(folder, manifest, device, precision) if is_plain(folder) else None


class SavedStudent(Predictor):
    """`X` is a list of texts, or of pairs, as for an export."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        set_task(self, manifest)
        self._arrays = load((folder / TENSORS).read_bytes())
        stored = manifest["state"]["review"]
        review = {name: self._arrays[each["$array"]] for name, each in stored.items()}
        self.review_ = migrated_review(review) if manifest["format_version"] == 2 else review

    def _rows_to_predict(self, X: Texts) -> list[Row]:
        return as_rows(X, len(self.fields_))


class SavedStaticStudent(SavedStudent):
    """It needs no torch."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        self.network_ = Static(
            Tokenizer.from_buffer((folder / "network.tokenizer.json").read_bytes()),
            *(self._arrays.pop(f"network.{name}") for name in ("vectors", "weight", "bias")),
        )


class SavedBertStudent(SavedStudent):
    """It needs torch, but neither Transformers nor scikit-learn."""

    network_: "SequenceClassifier"

    def __init__(self, folder: Path, manifest: Manifest, device: str, precision: str) -> None:
        from clozekit.models import bare
        from clozekit.models.backbone import Backbone
        from clozekit.models.hardware import Hardware
        from clozekit.models.networks.sequence_classifier import SequenceClassifier
        from clozekit.templates.pattern import Pattern

        super().__init__(folder, manifest)
        with memory_errors_explained():
            backbone = Backbone(*bare.open_saved(folder), Hardware.choose(device, precision))
            backbone.prepare_to_predict()
        pattern = manifest["network"]["pattern"]["$pattern"]
        arguments = {name: each for name, each in pattern.items() if name != "folder"}
        self.network_ = SequenceClassifier(backbone, Pattern(backbone.tokenizer, **arguments)).eval()

    def _read(self, chunk: list[Row], advance: Advance, with_vectors: bool) -> Outputs:
        with memory_errors_explained(chunk, len(self.classes_)):
            report_truncation(self.network_.truncated(chunk), len(chunk))
            return super()._read(chunk, advance, with_vectors)
