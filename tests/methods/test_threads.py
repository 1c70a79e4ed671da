"""Fits, loads, saves and predictions in several threads at once."""

import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars
from transformers.utils import logging as transformers_logging

import clozekit
import tiny
from clozekit import InputError, progress

TEXTS, LABELS = tiny.reviews(16)


def together(*jobs):
    """Each job's result. The threads start at one moment, and switch often."""
    barrier, interval = threading.Barrier(len(jobs)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(lambda job: (barrier.wait(), job())[1], jobs))
    finally:
        sys.setswitchinterval(interval)


def global_state():
    hook = transformers_logging.set_tqdm_hook(None)
    transformers_logging.set_tqdm_hook(hook)
    return {
        "random numbers": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()),
        "torch": (torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()),
        "init": dict(vars(torch.nn.init)),
        "bars": (transformers_logging.is_progress_bar_enabled(), are_progress_bars_disabled(), hook),
        "loggers": [
            (log.level, list(log.handlers)) for log in map(logging.getLogger, ["transformers", "clozekit"])
        ],
        "streams": (sys.stdout, sys.stderr),
    }


def test_threads_give_what_one_thread_does_and_leave_global_state_alone(make, tmp_path, request):
    reference = tiny.save_model(tmp_path / "reference", "modernbert")
    estimators = [
        make("blend"),
        make("finetune"),
        make("dart", model=reference),
        make("manual", random_state=1),
    ]

    def job(number):
        def run():
            with progress.shown():
                fitted = estimators[number].fit(TEXTS, LABELS)
                fitted.save(tmp_path / str(number))
                loaded = clozekit.load(tmp_path / str(number), precision="fp32")
                return fitted.predict_proba(TEXTS), loaded.predict_proba(TEXTS)

        return run

    jobs = [job(number) for number in range(len(estimators))]
    disable_progress_bars()  # The hub's, while those of Transformers are on.
    request.addfinalizer(enable_progress_bars)
    before = global_state()
    assert np.array_equal(together(*jobs), [run() for run in jobs])
    assert global_state() == before


@pytest.mark.parametrize(
    ("method", "kind", "precision"),
    [
        ("blend", "roberta", "int8"),
        ("blend", "bert", "bf16"),
        ("blend", "modernbert", "fp32"),
        ("dart", "electra", "fp32"),
    ],
)
def test_one_model_predicts_in_many_threads(make, tmp_path, method, kind, precision):
    make(method, model=tiny.save_model(tmp_path / "model", kind), max_epochs=0).fit(TEXTS, LABELS).save(
        tmp_path / "saved"
    )
    try:
        alone, shared = (clozekit.load(tmp_path / "saved", "cpu", precision) for _ in range(2))
    except InputError as error:
        assert "AVX2" in str(error)
        pytest.skip("This processor has no int8")
    batches = [[*TEXTS[start:], "a <mask> [MASK] </s> film"] for start in range(6)]
    jobs = [lambda batch=batch: [shared.predict_proba(batch) for _ in range(3)] for batch in batches]
    for batch, results in zip(batches, together(*jobs), strict=True):
        assert np.array_equal(results, [alone.predict_proba(batch)] * 3)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_threads_share_one_display(capsys, monkeypatch, is_terminal):
    if is_terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
    before, inside = global_state(), threading.Barrier(4, timeout=30)

    def job():
        with progress.shown(), progress.bar("Working", 2) as advance:
            inside.wait()
            progress.log.info("A notice.")
            advance(1)
            inside.wait()

    together(*[job] * 4)
    assert capsys.readouterr().err.count("A notice.") == 4
    assert global_state() == before


FIRST_USE = """
import sys, threading, clozekit, tiny
from concurrent.futures import ThreadPoolExecutor

saved, model = sys.argv[1:]
texts, labels = tiny.reviews(8)
load = lambda: clozekit.load(saved)
def fit(name):
    return lambda: getattr(clozekit, name)(model, max_epochs=1).fit(texts, labels)
jobs = [load, load, fit("ManualPromptClassifier"), fit("FineTuneClassifier")]
jobs += [lambda: clozekit.compare and load()]
barrier = threading.Barrier(len(jobs))
with ThreadPoolExecutor(len(jobs)) as pool:
    print(*pool.map(lambda job: (barrier.wait(), len(job().predict(texts)))[1], jobs))
"""


def test_the_first_use_in_a_process_may_be_in_threads(make, model, tmp_path):
    make("blend", effort="quick").fit(TEXTS, LABELS).save(tmp_path / "saved")
    command = [sys.executable, "-c", FIRST_USE, tmp_path / "saved", model]
    done = subprocess.run(
        command, cwd=Path(tiny.__file__).parent, capture_output=True, text=True, timeout=300
    )
    assert done.stdout.split() == ["8"] * 5, done.stderr
