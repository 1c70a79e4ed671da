"""Studies on Ray: on one real cluster of unequal nodes, and on a stand-in for what that cannot show."""

import secrets
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import tiny
from clozekit.deploy import ray_connection
from clozekit.errors import InputError
from clozekit.models.batch import passes_may_shrink
from clozekit.study.running import cluster
from clozekit.study.storage.store import Store
from made_up_gpu import MadeUpGpu

GB = 2**30
HEAD = {"CPU": 64, "memory": 256 * GB}
GPU_WORKER = {"CPU": 2, "GPU": 1, "memory": 12 * GB}

OWN_METHOD = """
import ray
from own_helper import first

class Own:
    model = "a pretrained one"
    def __init__(self, device="cpu"): self.device = device
    def get_params(self, deep=True): return {"device": self.device}
    def set_params(self, device): self.device = device
    def predict(self, X): return [self.label_] * len(X)
    def fit(self, X, y):
        self.label_ = first(y)
        self.hardware_ = ray.get_runtime_context().get_assigned_resources()
"""


def test_own_modules_reach_a_small_gpu_worker_behind_a_large_head(start, reviews_csv, tmp_path, monkeypatch):
    # Off the driver's folder, which Ray would put on the path of workers that share its disk.
    (own := tmp_path / "own").mkdir()
    (own / "own_method.py").write_text(OWN_METHOD)
    (own / "own_helper.py").write_text("def first(y): return y[0]")
    command = ["compare", reviews_csv, "--methods", "own_method:Own", "--device", "cuda", "--out", "study"]
    script = [sys.executable, Path(tiny.__file__).with_name("unequal_cluster.py")]
    with TemporaryDirectory() as logs:  # tmp_path is too long for Ray's sockets.
        variables = {"RAY_TMPDIR": logs, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        for name, value in (ray_connection.LOCAL_VARIABLES | variables).items():
            monkeypatch.setenv(name, value)
        with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as nodes:
            for seed, address in enumerate(nodes.stdout.readline().split()):
                driver = start(*command, "--seeds", seed, "--ray", address, PYTHONPATH=str(own))
                output, _ = driver.communicate(timeout=300)
                heads_log = Path(logs, "ray/session_latest/logs/ray_client_server.err")
                assert driver.returncode == 0, output + heads_log.read_text()
            nodes.communicate(timeout=120)
        assert not list(Path(logs).glob("ray/session_latest/logs/dashboard.*"))
    reserved = [run.hardware for run in Store(tmp_path / "study").current()]
    assert reserved == [{"CPU": 1, "GPU": 1, "memory": 3 * GB}] * 2


class RayError(Exception):
    pass


class OutOfMemoryError(RayError):
    pass


class FakeRay:
    """Runs a task in this process once a node can hold it. `spare` nodes join as an autoscaler's would."""

    exceptions = SimpleNamespace(
        RayError=RayError, OutOfMemoryError=OutOfMemoryError, RayTaskError=type("Task", (RayError,), {})
    )

    def __init__(self, alive, spare=(), memory_needed=0):
        self.alive, self.spare, self.memory_needed = list(alive), list(spare), memory_needed
        self.asked, self.cancelled, self.max_calls = [], [], []

    def nodes(self):
        dead = {"Alive": False, "Resources": {"CPU": 999, "GPU": 8}}
        return [dead, *({"Alive": True, "Resources": node} for node in self.alive)]

    def remote(self, num_cpus, num_gpus, memory, max_retries, max_calls=None):
        assert max_retries == 0  # Otherwise Ray retries memory kills without limit.
        self.max_calls.append(max_calls)
        shape = {"CPU": num_cpus, "GPU": num_gpus, "memory": memory}
        return lambda function: SimpleNamespace(remote=lambda *given: Task(function, given, shape))

    def wait(self, tasks, timeout):
        def holders(task, nodes):
            return [node for node in nodes if all(node.get(k, 0) >= n for k, n in task.shape.items())]

        if not (done := [task for task in tasks if holders(task, self.alive)]):
            self.alive += holders(tasks[0], self.spare)
        return done[:1], []

    def get(self, task):
        if task.function is cluster._precision:
            return "bf16" if task.shape["GPU"] else "fp32"
        if task.function is cluster._execute:
            self.asked.append((task.shape["CPU"], task.shape["GPU"], task.shape["memory"] / GB))
            if task.shape["memory"] < self.memory_needed:
                raise OutOfMemoryError("The node is low on memory.")
        return task.function(*task.arguments)

    def cancel(self, task):
        self.cancelled.append(task)


class Task:
    def __init__(self, function, arguments, shape):
        self.function, self.arguments, self.shape = function, arguments, shape


@pytest.fixture
def compare_on(cli, reviews_csv, tmp_path, monkeypatch):
    monkeypatch.setattr("clozekit.api.write_report", lambda *arguments: None)  # Plots are slow.

    def compare_on(ray, *options, method="probes:OnDevice", address="head:6379"):
        monkeypatch.setattr(cluster, "connected", lambda *arguments: nullcontext(ray))
        study = ["--methods", method, "--k", "2", "--seeds", "13", "--out", tmp_path / "study"]
        return cli("compare", reviews_csv, *study, "--ray", address, *options)

    return compare_on


@pytest.mark.parametrize(
    ("alive", "spare", "options", "reserved"),
    [
        ([HEAD, GPU_WORKER], [], [], (2, 1, 4)),
        ([HEAD, GPU_WORKER], [], ["--device", "cpu"], (4, 0, 4)),
        ([HEAD, GPU_WORKER, {"CPU": 32, "GPU": 2, "memory": GB}], [], [], (2, 1, 4)),
        ([HEAD, GPU_WORKER], [], ["--cpus-per-run", "1", "--memory-per-run", "7.5"], (1, 1, 7.5)),
        ([{"CPU": 2, "memory": 3 * GB}], [], [], (2, 0, 3)),
        ([HEAD], [GPU_WORKER], ["--device", "cuda"], (2, 1, 4)),
        ([{"memory": GB}], [GPU_WORKER], [], (2, 1, 4)),
    ],
)
def test_a_run_reserves_what_a_node_can_give(compare_on, alive, spare, options, reserved):
    ray = FakeRay(alive, spare)
    assert (compare_on(ray, *options).status, ray.asked) == (0, [reserved])


@pytest.mark.parametrize(("gpus", "max_calls"), [(1, 0), (2, None)])
def test_after_the_first_run_the_others_share_a_gpu_and_one_that_fails_runs_alone(
    compare_on, model, monkeypatch, gpus, max_calls
):
    def execute(job):
        is_short = job[0].record.seed == 3 and not passes_may_shrink.get()
        return cluster.failed(job, MemoryError()) if is_short else real(job)

    real, ray = cluster.execute, FakeRay([{"CPU": 16, "GPU": gpus, "memory": 64 * GB}])
    monkeypatch.setattr(cluster, "execute", execute)
    monkeypatch.setattr(cluster.Gpu, "of", lambda job: MadeUpGpu("cpu"))
    outcome = compare_on(ray, "--model", model, "--seeds", "1,2,3", method="zeroshot")
    assert (outcome.status, ray.asked) == (0, [(4, 1, 4), (2, 0.5, 4), (2, 0.5, 4), (4, 1, 4)]), outcome.err
    assert ray.max_calls[-4:] == [None, max_calls, max_calls, None]


def test_a_driver_with_no_gpu_plans_runs_for_one(compare_on, model):
    options = ["--model", model, "--device", "cuda", "--dry-run"]
    status, output, errors = compare_on(FakeRay([HEAD, GPU_WORKER]), *options, method="manual,dart")
    assert (status, output.splitlines()[-1:]) == (0, ["2 runs: 0 done, 2 to do."]), errors


@pytest.mark.parametrize(("needed", "status", "tried"), [(7, 0, [4, 8]), (99, 1, [4, 8, 12, 12])])
def test_a_run_killed_for_memory_gets_more_a_few_times(compare_on, needed, status, tried):
    ray = FakeRay([GPU_WORKER], memory_needed=needed * GB)
    assert (compare_on(ray).status, [memory for *_, memory in ray.asked]) == (status, tried)


@pytest.mark.parametrize(
    ("options", "address", "message"),
    [
        (["--cpus-per-run", "8"], "head:6379", "No node has a GPU and 8 CPU(s)"),
        (["--memory-per-run", "13"], "head:6379", "No node has a GPU and 2 CPU(s) and 13.0 GB"),
        (["--memory-per-run", "nan"], "head:6379", "must be above 0 GB"),
        ([], " ", "address is empty"),
    ],
)
def test_what_no_node_has_is_refused(compare_on, options, address, message):
    status, _, errors = compare_on(FakeRay([HEAD, GPU_WORKER]), *options, address=address)
    assert (status, message in errors) == (2, True)


def test_no_study_waits_for_ever_for_a_gpu(compare_on, monkeypatch):
    monkeypatch.setattr(cluster, "_MINUTES_TO_WAIT_FOR_A_NODE", 0)
    status, _, errors = compare_on(ray := FakeRay([HEAD]), "--device", "cuda")
    assert (status, "No node with a GPU" in errors, len(ray.cancelled)) == (2, True, 1)
    status, _, errors = compare_on(FakeRay([HEAD]), "--device", "cuda", address="local")
    assert (status, "This machine does not have a GPU" in errors) == (2, True)


def test_a_missing_client_names_its_install_command(cli, reviews_csv, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: False))
    monkeypatch.setitem(sys.modules, "grpc", None)
    options = ["--methods", "tfidf", "--ray", "ray://127.0.0.1:1", "--out", tmp_path / "study"]
    status, _, errors = cli("compare", reviews_csv, *options)
    assert (status, "pip install 'ray[client" in errors) == (2, True)


def test_a_client_whose_server_dies_tries_again_and_then_gives_the_heads_reason(monkeypatch):
    died = ConnectionAbortedError(
        "Initialization failure from server:\nTraceback\nRuntimeError: See the log.\n"
    )
    monkeypatch.setattr("ray.init", init := Mock(side_effect=[died, died, None, *[died] * 5]))
    with ray_connection.connected("ray://127.0.0.1:1", []):
        assert init.call_count == 3
    with (
        pytest.raises(InputError, match=r"could not take a client: RuntimeError: See the log\.$"),
        ray_connection.connected("ray://127.0.0.1:1", []),
    ):
        pass
