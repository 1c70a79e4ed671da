"""Prediction in each precision, beside ONNX Runtime: python benchmarks/precision.py [MODEL]

The contenders take turns on the same rows, and each one's median over the rounds counts. To see a processor
with neither bf16 nor VNNI, set ONEDNN_MAX_CPU_ISA=AVX2, MKL_ENABLE_INSTRUCTIONS=AVX2 and
ATEN_CPU_CAPABILITY=avx2. ONNX Runtime has no such setting.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

import clozekit
from clozekit.data.splits import stratified_sample
from clozekit.deploy.export.folder import write_manifest
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions
from clozekit.models.hardware import Hardware
from clozekit.runtime.exported import ExportedModel
from clozekit.runtime.graphs import import_onnxruntime
from clozekit.runtime.manifest import EXPORT, MODEL_FOLDER

WORKLOADS = {"short": ("sst2", 192), "long": ("enron-spam", 16)}
ROUNDS = 3
HARDWARE = Hardware.choose("cpu")


def contenders(model: str, folder: Path) -> dict[str, Any]:
    classifier = clozekit.ZeroShotClassifier(model, device="cpu", precision="fp32")
    classifier.fit(["A joy.", "A bore."], ["good", "bad"]).save(folder / "saved")
    precisions = ["bf16", "int8"] if HARDWARE.precision == "bf16" else ["int8"]
    found = {"fp32": classifier} | {name: clozekit.load(folder / "saved", "cpu", name) for name in precisions}
    for precision in "int8", "fp32":
        clozekit.export(classifier, folder / precision, precision)
    found["ONNX Runtime, our int8 export"] = ExportedModel(folder / "int8")
    found["ONNX Runtime, its own int8"] = ExportedModel(quantised_in_place(folder / "fp32"))
    return found


def quantised_in_place(export: Path) -> Path:
    """With ONNX Runtime's fused dynamic quantisation, which has one scale for a whole batch."""
    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    for graph in (export / MODEL_FOLDER).glob("*.onnx"):
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(graph, graph, ["MatMul"], per_channel=True, extra_options=options)
    write_manifest(export, EXPORT.read(export))
    return export


def measure(models: dict[str, Any], rows: list[Any]) -> dict[str, tuple[float, float]]:
    """For each contender, its rows a second and its mean distance from the probabilities of fp32."""
    seconds, probabilities = defaultdict(list), {}
    for _ in range(ROUNDS):
        for name, model in models.items():
            start = time.perf_counter()
            probabilities[name] = model.predict_proba(rows)
            seconds[name].append(time.perf_counter() - start)
    return {
        name: (len(rows) / median(seconds[name]), np.abs(probabilities[name] - probabilities["fp32"]).mean())
        for name in models
    }


def main(model: str = "FacebookAI/roberta-base") -> None:
    with TemporaryDirectory() as folder:
        models = contenders(model, Path(folder))
        results = {
            name: measure(models, stratified_sample(load_dataset(data, ReadOptions()).test, count).rows)
            for name, (data, count) in WORKLOADS.items()
        }
    usual = HARDWARE.precision
    print(f"{model}, {HARDWARE.description()}. Rows a second, and the ratio to {usual}.\n")
    print("| Precision | Short rows | Long rows | Mean change in a probability |\n|---|--:|--:|--:|")
    for name in models:
        speeds = [f"{each[name][0]:.3g} ({each[name][0] / each[usual][0]:.2f}x)" for each in results.values()]
        print(
            f"| {name} | {' | '.join(speeds)} | {np.mean([each[name][1] for each in results.values()]):.4f} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
