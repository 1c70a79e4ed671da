"""Several runs on one GPU, with the CPU standing in for it."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import clozekit
import tiny
from clozekit.models import checkpoint
from clozekit.models.backbone import Backbone
from clozekit.models.batch import passes_may_shrink
from clozekit.models.weight_cache import WeightCache
from clozekit.study.running import gpu, runner
from clozekit.study.running.gpu import GB, Gpu
from clozekit.study.storage.store import Store
from made_up_gpu import MadeUpGpu


@pytest.fixture
def study(model, tmp_path):
    def study(name, method="manual", seeds=(1, 2, 3)):
        settings = {"max_epochs": 2, "learning_rate": 3e-3, "device": "cpu", "precision": "fp32"}
        out = tmp_path / name
        outcome = clozekit.compare(
            tiny.reviews(60), method, k=4, seeds=seeds, model=model, settings=settings, out=out
        )
        assert not outcome.failures
        return {run.seed: run for run in Store(out).current()}

    return study


@pytest.fixture
def on_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(Gpu, "of", lambda job: MadeUpGpu("cpu"))


@pytest.fixture
def reads(monkeypatch):
    """The models that are read from disk."""
    names, read = [], checkpoint._read_weights
    monkeypatch.setattr(checkpoint, "_read_weights", lambda *a, **k: names.append(a[1]) or read(*a, **k))
    return names


def test_runs_after_the_first_go_to_other_processes_and_give_the_same_results(study, on_gpu):
    class Own(clozekit.ManualPromptClassifier):  # As in a notebook, no process can import it.
        @property
        def hardware_(self):
            return {"process": os.getpid()}

    alone = study("alone")
    on_gpu()
    shared = study("shared", Own)
    assert [shared[seed].hardware["process"] == os.getpid() for seed in (1, 2, 3)] == [True, False, False]
    assert [shared[seed].curve for seed in alone] == [run.curve for run in alone.values()]


def test_a_run_short_of_memory_beside_others_runs_again_alone(study, on_gpu, reads, monkeypatch):
    class OneThread(ThreadPoolExecutor):
        def __init__(self, count, env):
            super().__init__(1)

        def shutdown(self, kill_workers):
            super().shutdown()

    def features(self, batch, vectors=None):
        if not passes_may_shrink.get():
            failures.append(len(batch.lengths))
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(self, batch, vectors)

    alone, real, failures = study("alone"), Backbone.features, []
    on_gpu()
    reads.clear()
    monkeypatch.setattr(runner, "ProcessPoolExecutor", OneThread)
    monkeypatch.setattr(Backbone, "features", features)
    shared = study("shared")
    assert [shared[seed].curve for seed in alone] == [run.curve for run in alone.values()]
    assert (len(failures), len(reads)) == (2, 1)  # No pass shrank, and five fits read the model once.


def test_each_fit_gets_its_own_copy_of_kept_weights_and_its_own_random_ones(model, tmp_path, reads):
    headless = tiny.save_model(tmp_path, head="SequenceClassification")
    with WeightCache(torch.device("cpu")).in_use():
        first = checkpoint.load_model(model)
        with torch.no_grad():
            first.lm_head.dense.weight.zero_()
        second = checkpoint.load_model(model)
        heads = [checkpoint.load_model(headless, needs_mlm_head=False).lm_head.dense for _ in range(2)]
    assert reads == [model, headless, headless] and not heads[0].weight.equal(heads[1].weight)
    torch.testing.assert_close(second.state_dict(), checkpoint.load_model(model).state_dict())
    assert second.get_input_embeddings().weight is second.get_output_embeddings().weight


@pytest.mark.parametrize(
    ("peak", "free", "host", "cores", "runs"),
    [
        (8, 40, 99, 16, 3),
        (8, 9, 99, 16, 1),
        (1, 80, 99, 16, 8),
        (1, 80, 9, 16, 2),
        (1, 80, 99, 4, 4),
        (0, 80, 99, 16, 1),
    ],
)
def test_as_many_runs_as_fit(monkeypatch, peak, free, host, cores, runs):
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda device: peak * GB)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free * GB, 80 * GB))
    monkeypatch.setattr(gpu.psutil, "virtual_memory", lambda: SimpleNamespace(available=host * GB))
    monkeypatch.setattr(gpu, "cpu_count", lambda: cores)
    assert Gpu("cuda").runs_that_fit() == runs
