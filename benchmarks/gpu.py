"""Check every method on a GPU against the CPU, and time it beside the plain and expert Transformers loops.

All weights are random, so nothing is downloaded, and clozekit need not be installed. The exit status is 1 if
a check fails. With --device cpu, the CPU runs the GPU's padded strategy.
"""

import sys
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[1] / folder) for folder in ("src", "tests/support"))

import argparse
import gc
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import transformers
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

import clozekit
import rival
import tiny
from clozekit.methods.base.classifier import Classifier
from clozekit.models.checkpoint import quiet_transformers
from clozekit.models.fast.architectures import MODEL_TYPES
from clozekit.models.hardware import Hardware, Strategy
from clozekit.registry import METHODS, method_class
from clozekit.templates.pattern import Pattern
from harness import show, timed

PROMPT = {"template": tiny.TEMPLATE, "verbalizer": tiny.VERBALIZER}
TOLERANCES = {"fp32 logits": 5e-3, "fp32 gradients": 5e-3, "bf16 logits": 0.2, "bf16 gradients": 0.1}
"""For the largest gap in a log-probability, and for the relative error of the first step's gradient."""
LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}


@dataclass(frozen=True)
class Workload:
    shape: dict[str, int]
    steps: int
    predicted_rows: int
    runs: int
    k: int
    epochs: int
    test_rows: int


FULL = Workload(LARGE | {"vocab_size": 50265}, 64, 4096, runs=12, k=16, epochs=3, test_rows=512)
TINY = Workload(tiny.SHAPE | {"vocab_size": 512}, 4, 8, runs=2, k=2, epochs=1, test_rows=8)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, mps or cpu. Default: cuda.")
    parser.add_argument("--tiny", action="store_true", help="Time a tiny model, on a few rows.")
    options = parser.parse_args(arguments)
    try:
        with gpu_strategy(options.device):
            hardware = Hardware.choose(options.device)
    except clozekit.InputError as error:
        parser.error(str(error))
    versions = f"torch {torch.__version__}, Transformers {transformers.__version__}"
    print(f"{hardware.description()}, {hardware.precision}, {hardware.strategy.name}, {versions}")
    with TemporaryDirectory() as folder, quiet_transformers():
        failures = check(hardware, Path(folder))
        with gpu_strategy(options.device):
            time_all(hardware, TINY if options.tiny else FULL, Path(folder, "large"))
    print(f"\nFailed: {', '.join(failures)}." if failures else "\nEvery check passed.")
    return int(bool(failures))


def gpu_strategy(device: str) -> AbstractContextManager:
    forced = patch("clozekit.models.hardware.strategy_for", return_value=Strategy.PADDED)
    return forced if device == "cpu" else nullcontext()


def reviews(count: int, seed: int = 0) -> tuple[list[str], list[str]]:
    """Return texts of 3 to 50 words, much like SST-2's in length, and their labels."""
    (texts, labels), random = tiny.reviews(count, seed), np.random.default_rng(seed)
    return [" ".join([text, *random.choice(tiny.FILLER, random.integers(42))]) for text in texts], labels


# Against the CPU.


def check(hardware: Hardware, folder: Path) -> list[str]:
    """Print the gaps of every method, and of `manual` on each kind of model. Return those that fail."""
    models = {kind: tiny.save_model(folder / kind, kind, **tiny.REAL_HEADS) for kind in MODEL_TYPES}
    models["llama"] = tiny.save_decoder(folder / "llama", **tiny.REAL_HEADS)
    short = {"max_epochs": 1, "batch_size": 8, "learning_rate": 1e-4, "embedder": models["mpnet"]}
    short |= {"n_candidates": 2, "distill_steps": 2, "n_draws": 1, "n_examples": 4}
    cases = [
        (method, "llama" if issubclass(method_class(method), clozekit.InContextClassifier) else "roberta")
        for method in METHODS
        if method != "tfidf"
    ]
    table, failures = {}, []
    for method, kind in dict.fromkeys(cases + [("manual", kind) for kind in models]):
        estimator, name = method_class(method)(model=models[kind]), f"{method} on {kind}"
        short["search_rounds"] = int(kind != "llama")  # A decoder's search samples, each device its own way.
        estimator.set_params(**{key: short[key] for key in short.keys() & estimator.get_params()})
        try:
            # Searches may choose other words in bf16, so only `manual` has gradients to compare in it.
            table[name] = gaps(estimator, str(hardware.device), folder / name, method == "manual")
            failures += [f"{name} ({key})" for key, gap in table[name].items() if not gap <= TOLERANCES[key]]
        except Exception:
            traceback.print_exc()
            failures.append(name)
    show(pd.DataFrame(table).T, f"Gaps from the CPU in fp32, which may be up to {TOLERANCES}")
    return failures


def gaps(estimator: Classifier, device: str, folder: Path, trains_in_bf16: bool) -> dict:
    def logit_gap(model: Classifier) -> float:
        return np.abs(np.log(model.predict_proba(texts)) - logits).max()

    def gradient_gap(precision: str) -> float:
        found = first_gradient(estimator.set_params(device=device, precision=precision))
        return ((found - gradient).norm() / gradient.norm()).item() if len(gradient) else 0.0

    texts = reviews(8, seed=1)[0]
    gradient = first_gradient(estimator.set_params(device="cpu", precision="fp32"))
    logits = np.log(estimator.predict_proba(texts))
    estimator.save(folder)
    with gpu_strategy(device):
        found = {"fp32 gradients": gradient_gap("fp32"), "fp32 logits": logit_gap(estimator)}
        found["bf16 logits"] = logit_gap(clozekit.load(folder, device, "bf16"))
        return found | ({"bf16 gradients": gradient_gap("bf16")} if trains_in_bf16 else {})


def first_gradient(estimator: Classifier) -> Tensor:
    """Fit with no dropout, which each device draws its own way. Return the first step's clipped gradient."""

    def record(optimiser: torch.optim.Optimizer, *_: object) -> None:
        if not gradients:
            scale = getattr(optimiser, "grad_scale", 1)
            trained = (each for group in optimiser.param_groups for each in group["params"])
            gradients.extend((each.grad / scale).flatten().cpu() for each in trained if each.grad is not None)

    gradients: list[Tensor] = []
    stays_off = patch("torch.nn.Dropout.train", lambda self, mode=True: torch.nn.Module.train(self, False))
    with stays_off, register_optimizer_step_pre_hook(record):
        estimator.fit(*reviews(16))
    return torch.cat([torch.empty(0), *gradients])


# Beside Transformers.


def time_all(hardware: Hardware, workload: Workload, folder: Path) -> None:
    tokenizer = tiny.byte_tokenizer()
    with hardware.device:
        config = transformers.RobertaConfig(**workload.shape, max_position_embeddings=514, type_vocab_size=1)
        transformers.RobertaForMaskedLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    expert = rival.Style(sorted_by_length=True, bf16=hardware.precision == "bf16")
    contenders = {
        "plain": partial(time_loop, rival.Style()),
        "expert": partial(time_loop, expert),
        "clozekit": time_ours,
    }
    seconds = {}
    for name, contender in contenders.items():
        seconds[name] = contender(str(folder), hardware.device, workload)
        gc.collect()
        torch.cuda.empty_cache()
    table = pd.DataFrame(seconds)
    speeds = {f"Speed over {name}": table[name] / table["clozekit"] for name in ("plain", "expert")}
    show(table.assign(**speeds), f"Seconds for `manual`, with {workload}")


def time_loop(style: rival.Style, model: str, device: torch.device, workload: Workload) -> dict[str, float]:
    def encoded(count: int, seed: int = 0) -> tuple[list[Tensor], Tensor]:
        texts, labels = reviews(count, seed)
        rows = [torch.from_numpy(row.ids) for row in pattern.encode([(text,) for text in texts])]
        return rows, torch.tensor([list(tiny.VERBALIZER).index(label) for label in labels])

    def study() -> None:
        for seed in range(workload.runs):
            prompt = rival.PlainPrompt(model, words, style, device)
            prompt.fit(encoded(2 * workload.k, seed), encoded(2 * workload.k, seed + 100), workload.epochs)
            prompt.logits(test)

    pattern = Pattern(tiny.byte_tokenizer(), ["text"], 512, tiny.TEMPLATE)
    words = [pattern.tokenizer.convert_tokens_to_ids(f"\u0120{word}") for word in tiny.VERBALIZER.values()]
    prompt, test = rival.PlainPrompt(model, words, style, device), encoded(workload.test_rows)[0]
    with timing_steps(device, workload.steps) as seconds:
        prompt.fit(encoded(workload.steps * rival.TRAINING_BATCH), None, epochs=1)
    seconds["prediction"] = second_call(prompt.logits, encoded(workload.predicted_rows)[0])
    del prompt
    return seconds | {"study": timed(study)[1]}


def time_ours(model: str, device: torch.device, workload: Workload) -> dict[str, float]:
    settings = PROMPT | {"device": str(device), "batch_size": rival.TRAINING_BATCH}
    estimator = clozekit.ManualPromptClassifier(model, max_epochs=1, **settings)
    with timing_steps(device, workload.steps) as seconds:
        estimator.fit(*reviews(workload.steps * rival.TRAINING_BATCH), validation=reviews(4, seed=2))
    seconds["prediction"] = second_call(estimator.predict_proba, reviews(workload.predicted_rows)[0])
    del estimator
    parts = {"train": reviews(20 * workload.k), "test": reviews(workload.test_rows, seed=1)}
    study, seconds["study"] = timed(
        clozekit.compare,
        {name: pd.DataFrame({"text": texts, "label": labels}) for name, (texts, labels) in parts.items()},
        "manual",
        k=workload.k,
        seeds=range(workload.runs),
        model=model,
        settings=settings | {"max_epochs": workload.epochs},
        progress=False,
    )
    if study.failures:
        raise SystemExit(study.tracebacks[0])
    return seconds


@contextmanager
def timing_steps(device: torch.device, steps: int) -> Iterator[dict[str, float]]:
    """Yield a dict that gains the seconds of a "step", over the last three quarters of the block's steps."""

    def record(*_: object) -> None:
        if len(times) + 1 in (first, steps):  # Waiting at every step would hide what not waiting gains.
            torch.ones(1, device=device).item()
        times.append(time.perf_counter())

    seconds, times, first = {}, [], steps // 4
    with register_optimizer_step_post_hook(record):
        yield seconds
    seconds["step"] = (times[steps - 1] - times[first - 1]) / (steps - first)


def second_call(predict: Callable, rows: list) -> float:
    """Return its seconds. The first call prepares the weights and loads the kernels."""
    predict(rows)
    return timed(predict, rows)[1]


if __name__ == "__main__":
    sys.exit(main())
