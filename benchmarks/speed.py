"""How fast clozekit trains and predicts: beside Transformers and SetFit, and in each precision."""

import multiprocessing
import resource
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import AutoConfig, PreTrainedConfig

import clozekit
import rival
from clozekit.data.examples import Examples
from clozekit.data.splits import Split, k_shot_split, stratified_sample
from clozekit.deploy.export.folder import write_manifest
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions
from clozekit.models.checkpoint import load_tokenizer, quiet_transformers
from clozekit.models.fast.kernels import PrepackedLinear
from clozekit.models.hardware import Hardware
from clozekit.runtime.graphs import import_onnxruntime
from clozekit.runtime.manifest import EXPORT, MODEL_FOLDER
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer
from harness import command, main, partly_labelled, rows_a_second, show, shuffled, timed

BASE, LARGE = "FacebookAI/roberta-base", "FacebookAI/roberta-large"
WORKLOADS = {
    "short": {"data": "sst2", "model": BASE, "k": 16, "epochs": 6, "test_rows": 512},
    "pairs": {"data": "mnli-matched", "model": BASE, "k": 8, "epochs": 2, "test_rows": 160},
    "long": {"data": "enron-spam", "model": BASE, "k": 6, "epochs": 1, "test_rows": 96},
    "large": {"data": "sst2", "model": LARGE, "k": 8, "epochs": 2, "test_rows": 128},
    "smoke": {"data": "sst2", "model": BASE, "k": 4, "epochs": 1, "test_rows": 8},
}
HARDWARE = Hardware.choose()
STYLES = {
    "paper-style": rival.Style(padded_to=512, fused_optimiser=False),
    "plain": rival.Style(),
    # No expert would choose bf16 where it is emulated.
    "expert": rival.Style(sorted_by_length=True, bf16=HARDWARE.precision == "bf16"),
}


@command(methods=["default", "quick"], tasks=["trec"], per_class=2, unlabelled=12, test_rows=12)
def setfit(
    methods=("setfit", "default", "quick"),
    tasks=("complaints", "trec", "snips"),
    per_class=8,
    unlabelled=1000,
    test_rows=500,
    setfit_steps=-1,
):
    """Seconds to fit and to predict, beside SetFit at its defaults. A fit includes loading the models.

    To time predictions alone, `--setfit-steps 1` spares SetFit's long fit.
    """
    seconds = {task: {} for task in tasks}
    for task in tasks:
        rows, test = (
            partly_labelled(task, 3000, per_class),
            shuffled(task, "test", test_rows)["text"].tolist(),
        )
        train, others = rows.dropna(subset="label"), rows["text"][rows["label"].isna()][:unlabelled]
        for name in methods:
            peer = rival.SetFit(max_steps=setfit_steps)
            estimator = peer if name == "setfit" else clozekit.FewShotClassifier(effort=name)
            fit = estimator.fit if name == "setfit" else partial(estimator.fit, unlabelled=others)
            seconds[task][f"{name} fits"] = timed(fit, train["text"].tolist(), train["label"].tolist())[1]
            estimator.predict(test[:8])
            seconds[task][f"{name} predicts"] = timed(estimator.predict, test)[1]
    table = pd.DataFrame(seconds).T
    table.loc["Sum"] = table.sum()
    show(table, f"Seconds, on {HARDWARE.description()}")


@command(tasks=["sst2"], rows=[4], rounds=1)
def precisions(model=BASE, tasks=("sst2", "enron-spam"), rows=(192, 16), rounds=3):
    """Prediction in each precision, beside ONNX Runtime, on so many rows of each task.

    To see a processor with neither bf16 nor VNNI, set ONEDNN_MAX_CPU_ISA=AVX2, MKL_ENABLE_INSTRUCTIONS=AVX2
    and ATEN_CPU_CAPABILITY=avx2. ONNX Runtime has no such setting.
    """
    cpu, classifier = (
        Hardware.choose("cpu"),
        clozekit.ZeroShotClassifier(model, device="cpu", precision="fp32"),
    )
    with TemporaryDirectory() as folder:
        classifier.fit(["A joy.", "A bore."], ["good", "bad"]).save(saved := Path(folder, "saved"))
        models = {
            name: clozekit.load(saved, "cpu", name) for name in dict.fromkeys(["fp32", cpu.precision, "int8"])
        }
        for precision in "int8", "fp32":
            clozekit.export(classifier, Path(folder, precision), precision)
        models["ONNX Runtime, our int8 export"] = clozekit.load(Path(folder, "int8"))
        models["ONNX Runtime, its own int8"] = clozekit.load(quantised_in_place(Path(folder, "fp32")))
        predictors = {name: each.predict_proba for name, each in models.items()}
        for task, count in zip(tasks, rows, strict=True):
            texts = stratified_sample(load_dataset(task, ReadOptions()).test, count).rows
            speeds, exact = rows_a_second(predictors, texts, rounds), classifier.predict_proba(texts)
            table = {
                "Rows a second": speeds,
                f"Over {cpu.precision}": speeds / speeds[cpu.precision],
                "Mean change in a probability": {
                    name: np.abs(predict(texts) - exact).mean() for name, predict in predictors.items()
                },
            }
            show(pd.DataFrame(table), f"{model} on {task}, on {cpu.description()}")


def quantised_in_place(export: Path) -> Path:
    """Apply ONNX Runtime's fused dynamic quantisation, which has one scale for a whole batch."""
    import_onnxruntime()
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    for graph in (export / MODEL_FOLDER).glob("*.onnx"):
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(graph, graph, ["MatMul"], per_channel=True, extra_options=options)
    write_manifest(export, EXPORT.read(export))
    return export


@command(workloads=["smoke"])
def transformers(workloads=("short", "pairs", "long", "large")):
    """`manual` beside the usual ways of writing it, each on the same rows and in a process of its own."""
    print(f"{HARDWARE.description()}, {HARDWARE.precision}, torch {torch.__version__}")
    with TemporaryDirectory() as folder:
        for name in workloads:
            task = Task.load(**WORKLOADS[name])
            show_against_plain(task, run_contenders(task, Path(folder)), f"{name}: {WORKLOADS[name]}")


@dataclass
class Task:
    model: str
    prompt: dict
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
    probabilities: np.ndarray | None = None
    """From the pretrained weights, which every contender shares."""
    gigabytes: float = 0.0

    @contextmanager
    def timing_fit(self, rows: int) -> Iterator[None]:
        """A step lasts from one update to the next within an epoch."""
        start, updates, per_epoch = time.perf_counter(), [], -(-rows // rival.TRAINING_BATCH)
        with register_optimizer_step_post_hook(lambda *_: updates.append(time.perf_counter())):
            yield
        self.seconds["fit"] = time.perf_counter() - start
        self.seconds["step"] = fmean(
            updates[i] - updates[i - 1] for i in range(len(updates)) if i % per_epoch
        )

    def time_prediction(self, predict: Callable, rows: list) -> None:
        predict(rows[:1])
        start = time.perf_counter()
        self.probabilities = np.asarray(predict(rows))
        self.seconds["row"] = (time.perf_counter() - start) / len(rows)


def run_plain(task: Task, name: str) -> Result:
    result, words = Result(), task.words()
    train, validation, (test, _) = map(task.encoded, (task.split.train, task.split.validation, task.test))
    epochs = task.epochs
    if name == "paper-style":  # Every row costs the same there, so a few are enough.
        train, validation, test, epochs = (train[0][:8], train[1][:8]), None, test[:4], 1
    with result.timing_fit(len(train[0])):
        rival.PlainPrompt(task.model, words, STYLES[name], HARDWARE.device).fit(train, validation, epochs)
    if validation is None:
        del result.seconds["fit"]
    model = rival.PlainPrompt(task.model, words, STYLES[name], HARDWARE.device)
    result.time_prediction(lambda rows: model.logits(rows).softmax(1), test)
    return result


def run_onnx(task: Task, path: Path) -> Result:
    result, model = Result(), rival.OnnxPrompt(task.model, task.words(), path)
    result.time_prediction(lambda rows: model.logits(rows).softmax(1), task.encoded(task.test)[0])
    return result


def run_ours(task: Task, precision: str) -> Result:
    result, (train, validation) = Result(), (task.split.train, task.split.validation)
    estimator = clozekit.ManualPromptClassifier(
        task.model, **task.prompt, precision=precision, patience=task.epochs
    )
    estimator.set_params(max_epochs=0).fit(train.frame(), train.labels)
    result.time_prediction(estimator.predict_proba, task.test.rows)
    if precision != "int8":
        estimator.set_params(max_epochs=task.epochs)
        with result.timing_fit(len(train)):
            estimator.fit(train.frame(), train.labels, validation=(validation.frame(), validation.labels))
    return result


def isolated(function: Callable, *arguments: object) -> Result | None:
    """Call a function in a process of its own, so that the peak memory is its own too."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, *arguments).result()


def _with_peak_memory(function: Callable, *arguments: object) -> Result | None:
    torch.manual_seed(13)
    with quiet_transformers():
        result = function(*arguments)
    if isinstance(result, Result):
        unit = 1 if sys.platform == "darwin" else 1024
        result.gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    return result


def run_contenders(task: Task, folder: Path) -> dict[str, Result]:
    results = {name: isolated(run_plain, task, name) for name in STYLES}
    results["clozekit"] = isolated(run_ours, task, "auto")
    if HARDWARE.device.type == "cpu":
        if not (path := folder / f"{Path(task.model).name}.onnx").exists():
            isolated(rival.export_masked_lm, task.model, path)
        results["expert, ONNX Runtime"] = isolated(run_onnx, task, path)
        if torch.cpu.get_capabilities().get("avx2"):
            results["clozekit, int8"] = isolated(run_ours, task, "int8")
    return results


def show_against_plain(task: Task, results: dict[str, Result], title: str) -> None:
    plain, table = results["plain"], {}
    for name, result in results.items():
        gap = np.abs(result.probabilities - plain.probabilities[: len(result.probabilities)]).max()
        table[name] = {
            f"Speed of a {what}": plain.seconds[what] / each for what, each in result.seconds.items()
        }
        table[name] |= {"Peak GB": result.gigabytes, "Largest gap in probability": gap}
    show(pd.DataFrame(table).T, title)
    config, lengths = AutoConfig.from_pretrained(task.model), [len(row) for row in task.encoded(task.test)[0]]
    best = operations_per_second(config)
    reached = operations_needed(config, lengths) / len(lengths) / results["clozekit"].seconds["row"]
    print(
        f"\nPlain takes {plain.seconds['fit']:.1f} s a fit, {plain.seconds['step']:.2f} s a step and "
        f"{1000 * plain.seconds['row']:.0f} ms a row of {fmean(lengths):.0f} tokens. "
        f"clozekit predicts at {reached / best:.0%} of the ceiling of {best / 1e9:.0f} GFLOP/s.",
        flush=True,
    )


@torch.no_grad()
def operations_per_second(config: PreTrainedConfig) -> float:
    """Return this machine's best rate for one layer's products, over batch sizes and torch's kernels."""
    width, inner = config.hidden_size, config.intermediate_size
    shapes = [(width, 3 * width), (width, width), (width, inner), (inner, width)]
    linears = [nn.Linear(*shape, device=HARDWARE.device, dtype=HARDWARE.dtype) for shape in shapes]
    choices = [linears]
    if HARDWARE.device.type == "cpu" and torch.backends.mkldnn.is_available():
        kernel = type("Kernel", (PrepackedLinear,), {"dtype": HARDWARE.dtype})
        choices.append([kernel(linear) for linear in linears])

    def multiply(kernels: list, inputs: list[torch.Tensor]) -> None:
        for kernel, rows in zip(kernels, inputs, strict=True):
            kernel(rows)[0, 0].item()  # Waits for a GPU.

    rates = []
    for tokens in (HARDWARE.tokens_per_pass // 2, HARDWARE.tokens_per_pass, HARDWARE.tokens_per_pass * 2):
        inputs = [torch.randn(tokens, size).to(HARDWARE.device, HARDWARE.dtype) for size, _ in shapes]
        for kernels in choices:
            seconds = min(timeit.repeat(partial(multiply, kernels, inputs), number=1, repeat=8))
            rates.append(2 * tokens * sum(size * outputs for size, outputs in shapes) / seconds)
    return max(rates)


def operations_needed(config: PreTrainedConfig, lengths: list[int]) -> int:
    """Return the fewest operations that predict these rows. The last layer is mostly for the mask alone."""
    width, layers = config.hidden_size, config.num_hidden_layers
    keys_and_values, the_rest = 2 * width**2, 2 * width**2 + 2 * width * config.intermediate_size
    return sum(
        2
        * (layers * length * keys_and_values + ((layers - 1) * length + 1) * (the_rest + 2 * length * width))
        for length in lengths
    )


if __name__ == "__main__":
    main(globals())
