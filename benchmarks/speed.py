"""`manual` beside the usual ways of writing it: python benchmarks/speed.py [WORKLOAD...]

Every contender gets the same rows and a process of its own, so that the peak memory is its own too.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import AutoConfig

import baselines
import ceiling
from clozekit import ManualPromptClassifier
from clozekit.data.examples import Examples
from clozekit.data.splits import Split, k_shot_split, stratified_sample
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions
from clozekit.models.checkpoint import load_tokenizer, quiet_transformers
from clozekit.models.hardware import Hardware
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer

BASE, LARGE = "FacebookAI/roberta-base", "FacebookAI/roberta-large"
WORKLOADS = {
    "short": {"data": "sst2", "model": BASE, "k": 16, "epochs": 6, "test_rows": 512},
    "pairs": {"data": "mnli-matched", "model": BASE, "k": 8, "epochs": 2, "test_rows": 160},
    "long": {"data": "enron-spam", "model": BASE, "k": 6, "epochs": 1, "test_rows": 96},
    "large": {"data": "sst2", "model": LARGE, "k": 8, "epochs": 2, "test_rows": 128},
}
HARDWARE = Hardware.choose()
STYLES = {
    "paper-style": baselines.Style(padded_to=512, fused_optimiser=False),
    "plain": baselines.Style(),
    # No expert would choose bf16 where it is emulated.
    "expert": baselines.Style(sorted_by_length=True, bf16=HARDWARE.precision == "bf16"),
}


@dataclass
class Task:
    model: str
    prompt: dict[str, Any]
    split: Split
    test: Examples
    epochs: int

    @classmethod
    def load(cls, data: str, model: str, k: int, epochs: int, test_rows: int) -> "Task":
        dataset = load_dataset(data, ReadOptions())
        test = stratified_sample(dataset.test, test_rows)
        return cls(model, dataset.entry.prompt, k_shot_split(dataset.pool, k, 13), test, epochs)

    def encoded(self, examples: Examples) -> tuple[list[torch.Tensor], torch.Tensor]:
        rows = [torch.from_numpy(row.ids) for row in self._pattern().encode(examples.rows)]
        return rows, torch.tensor([list(self.test.counts()).index(label) for label in examples.labels])

    def words(self) -> list[int]:
        verbalizer = {label: [self.prompt["verbalizer"][label]] for label in self.test.counts()}
        return [words[0][0] for words in Verbalizer.from_words(verbalizer, self._pattern()).tokens]

    def _pattern(self) -> Pattern:
        return Pattern(load_tokenizer(self.model), self.test.fields, 512, self.prompt["template"])


@dataclass
class Result:
    seconds: dict[str, float] = field(default_factory=dict)
    """Of a whole "fit", a training "step", and a "row" predicted."""
    probabilities: Any = None
    """From the pretrained weights, which every contender shares."""
    gigabytes: float = 0.0

    @contextmanager
    def timing_fit(self, rows: int) -> Iterator[None]:
        """A step lasts from one update to the next within an epoch."""
        start, updates, per_epoch = time.perf_counter(), [], -(-rows // baselines.TRAINING_BATCH)
        with register_optimizer_step_post_hook(lambda *_: updates.append(time.perf_counter())):
            yield
        self.seconds["fit"] = time.perf_counter() - start
        self.seconds["step"] = fmean(
            updates[i] - updates[i - 1] for i in range(len(updates)) if i % per_epoch
        )

    def time_prediction(self, predict: Callable[[list[Any]], Any], rows: list[Any]) -> None:
        predict(rows[:1])
        start = time.perf_counter()
        self.probabilities = np.asarray(predict(rows))
        self.seconds["row"] = (time.perf_counter() - start) / len(rows)


def stock(task: Task, name: str) -> Result:
    result, words = Result(), task.words()
    train, validation, (test, _) = map(task.encoded, (task.split.train, task.split.validation, task.test))
    epochs = task.epochs
    if name == "paper-style":  # Every row costs the same there, so a few are enough.
        train, validation, test, epochs = (train[0][:8], train[1][:8]), None, test[:4], 1
    with result.timing_fit(len(train[0])):
        baselines.Stock(task.model, words, STYLES[name], HARDWARE.device).fit(train, validation, epochs)
    if validation is None:
        del result.seconds["fit"]
    model = baselines.Stock(task.model, words, STYLES[name], HARDWARE.device)
    result.time_prediction(lambda rows: model.logits(rows).softmax(1), test)
    return result


def onnx(task: Task, path: Path) -> Result:
    result, model = Result(), baselines.Onnx(task.model, task.words(), path)
    result.time_prediction(lambda rows: model.logits(rows).softmax(1), task.encoded(task.test)[0])
    return result


def ours(task: Task, precision: str) -> Result:
    result, (train, validation) = Result(), (task.split.train, task.split.validation)
    estimator = ManualPromptClassifier(task.model, **task.prompt, precision=precision, patience=task.epochs)
    estimator.set_params(max_epochs=0).fit(train.frame(), train.labels)
    result.time_prediction(estimator.predict_proba, task.test.rows)
    if precision != "int8":
        estimator.set_params(max_epochs=task.epochs)
        with result.timing_fit(len(train)):
            estimator.fit(train.frame(), train.labels, validation=(validation.frame(), validation.labels))
    return result


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, *arguments).result()


def _with_peak_memory(function: Callable[..., Any], *arguments: Any) -> Any:
    torch.manual_seed(13)
    with quiet_transformers():
        result = function(*arguments)
    if isinstance(result, Result):
        unit = 1 if sys.platform == "darwin" else 1024
        result.gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    return result


def measure(task: Task, folder: Path) -> dict[str, Result]:
    results = {name: isolated(stock, task, name) for name in STYLES}
    results["clozekit"] = isolated(ours, task, "auto")
    if HARDWARE.device.type == "cpu":
        if not (path := folder / f"{Path(task.model).name}.onnx").exists():
            isolated(baselines.export, task.model, path)
        results["expert, ONNX Runtime"] = isolated(onnx, task, path)
        if torch.cpu.get_capabilities().get("avx2"):
            results["clozekit, int8"] = isolated(ours, task, "int8")
    return results


def print_table(task: Task, results: dict[str, Result]) -> None:
    plain = results["plain"]
    print("| Contender | Fit | Step | Predict | Peak memory | Largest gap in probability |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, result in results.items():
        ratios = [
            f"{plain.seconds[what] / result.seconds[what]:.3g}x" if what in result.seconds else ""
            for what in ("fit", "step", "row")
        ]
        gap = np.abs(result.probabilities - plain.probabilities[: len(result.probabilities)]).max()
        print(f"| {name} | {' | '.join(ratios)} | {result.gigabytes:.1f} GB | {gap:.4f} |")
    config, lengths = AutoConfig.from_pretrained(task.model), [len(row) for row in task.encoded(task.test)[0]]
    best = ceiling.operations_per_second(config, HARDWARE)
    reached = ceiling.operations_needed(config, lengths) / len(lengths) / results["clozekit"].seconds["row"]
    print(
        f"\nPlain takes {plain.seconds['fit']:.1f} s a fit, {plain.seconds['step']:.2f} s a step and "
        f"{1000 * plain.seconds['row']:.0f} ms a row of {fmean(lengths):.0f} tokens. "
        f"clozekit predicts at {reached / best:.0%} of the ceiling of {best / 1e9:.0f} GFLOP/s.",
        flush=True,
    )


def main(names: list[str]) -> None:
    print(f"{HARDWARE.description()}, {HARDWARE.precision}, torch {torch.__version__}. Speeds against plain.")
    with TemporaryDirectory() as folder:
        for name in names:
            print(f"\n{name}: {WORKLOADS[name]}\n", flush=True)
            task = Task.load(**WORKLOADS[name])
            print_table(task, measure(task, Path(folder)))


if __name__ == "__main__":
    main(sys.argv[1:] or list(WORKLOADS))
