"""Studies in real processes, some of which are killed."""

import secrets
import signal
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
import torch

from clozekit.study.running import runner
from clozekit.study.storage.store import Store


def outcomes(folder):
    return {
        each.key: (each.scores, each.predicted, each.curve, each.error) for each in Store(folder).current()
    }


@pytest.fixture
def command(model, reviews_csv):
    settings = ["--set", "max_epochs=3", "--set", "learning_rate=3e-3", "--device", "cpu"]
    return [
        "compare",
        reviews_csv,
        "--methods",
        "doomed:Doomed",
        "--model",
        model,
        "--seeds",
        "13,21,42",
        *settings,
    ]


@pytest.fixture
def unbroken(cli, command, tmp_path, monkeypatch):
    """The outcomes of an undisturbed study on one thread. It leaves the fuse laid for the next."""
    monkeypatch.setenv("FUSE", str(tmp_path / "fuse"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    assert cli(*command, "--out", tmp_path / "unbroken")[0] == 0
    (tmp_path / "fuse").touch()
    yield outcomes(tmp_path / "unbroken")
    torch.set_num_threads(threads)


def test_a_study_killed_outright_resumes_to_the_same_scores(cli, start, command, unbroken, tmp_path):
    killed = start(*command, "--out", "broken")
    output, _ = killed.communicate(timeout=300)
    assert killed.returncode == -signal.SIGKILL, output
    assert len(outcomes(tmp_path / "broken")) == 1
    status, _, errors = cli(*command, "--out", tmp_path / "broken")
    assert (status, "1 of 3 runs are already done" in errors) == (0, True)
    assert outcomes(tmp_path / "broken") == unbroken


def test_ray_gives_the_same_scores_though_a_worker_is_killed(start, command, unbroken, tmp_path):
    with TemporaryDirectory() as logs:  # tmp_path is too long for Ray's sockets.
        variables = {"RAY_TMPDIR": logs, "RAY_AUTH_TOKEN": secrets.token_hex()}  # Or Ray saves one at home.
        driver = start(*command, "--out", "on-ray", "--ray", "local", "--cpus-per-run", "1", **variables)
        output, _ = driver.communicate(timeout=600)
        assert driver.returncode == 0, output
        processes = {path.stem for path in Path(logs).glob("ray/session_latest/logs/*")}
    # The dashboard's process would ask cloud metadata services where it runs.
    assert ("raylet" in processes, "dashboard" in processes) == (True, False)
    assert "WorkerCrashedError. Trying again" in output
    assert not (tmp_path / "fuse").exists()
    assert outcomes(tmp_path / "on-ray") == unbroken


def test_the_time_left_allows_for_runs_that_another_process_has_done(cli, reviews_csv, tmp_path, monkeypatch):
    complete, clock = runner.Local.complete, iter([0, 60, 80, 80, 80])

    def with_help(self, jobs, store):
        list(complete(self, jobs[-2:], store))
        return complete(self, jobs, store)

    monkeypatch.setattr(runner.Local, "complete", with_help)
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=clock.__next__))
    _, _, errors = cli(
        "compare", reviews_csv, "--methods", "tfidf", "--seeds", "1,2,3,4", "--out", tmp_path / "s"
    )
    first, *others = (line for line in errors.splitlines() if line.startswith("["))
    assert first.endswith("about 0:00:20 left")
    assert [" left" in line for line in others] == [False] * 3


def test_two_processes_on_one_folder_do_each_run_once(start, reviews_csv, tmp_path):
    seeds = [str(seed) for seed in range(8)]
    command = [
        "compare",
        reviews_csv,
        "--methods",
        "probes:Slow",
        "--seeds",
        ",".join(seeds),
        "--out",
        "study",
    ]
    for process in [start(*command), start(*command)]:
        output, _ = process.communicate(timeout=300)
        assert process.returncode == 0, output
    assert sorted((tmp_path / "fits.log").read_text().split()) == seeds
    assert len((tmp_path / "study" / "results.csv").read_text().splitlines()) == 1 + len(seeds)
