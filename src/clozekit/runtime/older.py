"""Reading what older formats stored in another way: an export of format 1, and a saved model of format 2."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clozekit.errors import InputError
from clozekit.runtime.cutoff import Basis, Evidence, expected_accuracies
from clozekit.runtime.encoder import Arrays, Floats
from clozekit.runtime.graphs import OnnxSession, import_onnxruntime, int8_can_overflow
from clozekit.runtime.manifest import Manifest


class GraphHead(OnnxSession):
    """The default method's head, which an export of format 1 holds as a graph."""

    def __call__(self, views: Sequence[Floats]) -> Floats:
        return self.run({f"view_{number}": each for number, each in enumerate(views)})["logits"]


def check_runtime(folder: Path, manifest: Manifest) -> None:
    """Raise `InputError` where ONNX Runtime would abort: format 1 left out the int8 weights' zero point."""
    has_graph = any(name.endswith(".onnx") for name in manifest["files"])
    if manifest["format_version"] == 1 and manifest.get("precision") == "int8" and has_graph:
        version = import_onnxruntime().__version__
        if int8_can_overflow() and list(map(int, version.split(".")[:2])) < [1, 30]:
            raise InputError(
                f"ONNX Runtime {version} cannot run the export in {folder} on this processor. Export the "
                "model again, or upgrade: pip install 'onnxruntime>=1.30'"
            )


def migrated_review(old: Arrays) -> Arrays:
    """Return an older `review_` as today's.

    It held each row's chance of being right, and had chances in "right" too if there were no labels.
    """
    right, labelled_rows = old["right"], int(old["labelled_rows"])
    coverage = np.arange(1, len(right) + 1) / max(1, len(right))
    expected = expected_accuracies(right, old["chance"])
    right, basis = (right, Basis.LABELLED_ROWS) if labelled_rows else (right[:0], Basis.CONFIDENCE)
    margin = np.zeros(len(right))
    evidence = Evidence(old["confidence"], coverage, expected, right, margin, labelled_rows, basis)
    return {name: each for name, each in old.items() if name != "chance"} | evidence.state()
