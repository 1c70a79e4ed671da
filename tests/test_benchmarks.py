"""The benchmarks take hours and use private modules, so their smoke runs here show what has moved."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from torch.testing import assert_close

import clozekit
import tiny
from clozekit.registry import DEFAULT_DECODER, DEFAULT_STUDENT

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
SMOKE_RUNS = {
    "accuracy": ["natural", "unseen", "well-known", "names --methods zeroshot blend", "multi-label"],
    "review": ["suggest", "flips", "withheld", "novelty", "stated-accuracy", "explain"],
    "paper": ["score", "stopping-rules", "plain-loop", "zero-shot"],
    "topics": ["classes", "against", "cost"],
    "speed": ["setfit"],
    "decoders": ["cache"],
    "deployment": ["students"],
}
"""The others start processes, or need a peer."""


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("harness")


@pytest.fixture
def toy_tasks(tmp_path, monkeypatch):
    """The toy reviews, under the names and with the columns of the tasks that the smoke runs read."""
    for seed, split in enumerate(["train", "test"]):
        texts, labels = tiny.reviews(60, seed)
        kinds = ["human", "place", "number", "entity"] * 15
        for task, columns in {
            "sst2": {"sentence": texts, "label": labels},
            "qnli": {
                "question": texts,
                "sentence": texts[::-1],
                "label": ["entailment", "not_entailment"] * 30,
            },
            "trec": {"text": texts, "label": kinds},
            "clinc150": {"text": texts, "label": ["oos", "alarm", "timer"] * 20},
            "nlupp-banking": {
                "text": texts,
                "labels": [list(pair) for pair in zip(labels, kinds, strict=True)],
            },
        }.items():
            (tmp_path / task).mkdir(exist_ok=True)
            pd.DataFrame(columns).to_json(tmp_path / task / f"{split}.jsonl.gz", orient="records", lines=True)
    monkeypatch.setenv("CLOZEKIT_DATA", str(tmp_path))


@pytest.mark.parametrize(
    ("script", "line"), [(name, line) for name in SMOKE_RUNS for line in SMOKE_RUNS[name]]
)
def test_a_smoke_run_prints_a_table(
    script, line, harness, toy_tasks, tiny_hub, embedder, decoder, tmp_path, capsys
):
    shutil.copytree(decoder, tmp_path / DEFAULT_DECODER)
    shutil.copytree(embedder, tmp_path / DEFAULT_STUDENT, dirs_exist_ok=True)
    harness.main(vars(importlib.import_module(script)), [*line.split(), "--smoke"])
    printed = capsys.readouterr().out
    assert "--: |" in printed or "trec" in printed  # A study prints its own table.


def test_the_gpu_benchmark_passes_on_a_cpu_with_no_download_and_no_unusual_package(monkeypatch):
    script = (
        "import runpy, sys\n"
        "sys.modules.update(dict.fromkeys(['datasets', 'model2vec_rs', 'openpyxl', 'py3langid', 'ray']))\n"
        "runpy.run_path('gpu.py', run_name='__main__')"
    )
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "-c", script, "--device", "cpu", "--tiny"]
    done = subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"| {row} |" in done.stdout for row in ("dart on roberta", "step", "prediction", "study"))


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_skipping_setfits_padding_changes_no_output_or_gradient(kind, harness):
    def outputs_and_gradients(model):
        states = model(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
        states.sin().sum().backward()
        return states, [each.grad for each in model.encoder.parameters()]

    tokenizer = tiny.wordpiece_tokenizer()
    inputs = tokenizer(tiny.reviews(6)[0], padding=True, return_token_type_ids=False, return_tensors="pt")
    padded, unpadded = (tiny.build_model(kind, tokenizer).base_model for _ in range(2))
    importlib.import_module("rival").skip_padding(unpadded)
    assert not inputs["attention_mask"].all()
    assert_close(outputs_and_gradients(unpadded), outputs_and_gradients(padded), atol=1e-4, rtol=1e-4)


def test_records_resume_until_the_revision_changes(harness, tmp_path, monkeypatch):
    ran, path = [], tmp_path / "records.csv"

    def run(task, seed):
        ran.append(seed)
        return {"score": seed / 10}

    harness.recorded(path, run, task=["a"], seed=[1])
    assert harness.recorded(path, run, task=["a"], seed=[1, 2])["score"].tolist() == [0.1, 0.2]
    monkeypatch.setattr(clozekit.FewShotClassifier, "revision", 1000)
    assert len(harness.recorded(path, run, task=["a"], seed=[1])) == 3
    assert ran == [1, 2, 1]
