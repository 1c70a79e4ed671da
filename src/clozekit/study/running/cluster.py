"""Running a plan on Ray. Workers get their rows with the task, and only the driver touches the store."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from clozekit.deploy.ray_connection import LOCAL, connected
from clozekit.errors import InputError, first_line
from clozekit.progress import log
from clozekit.study.planning.plan import Run
from clozekit.study.running.execution import execute, failed
from clozekit.study.running.gpu import GB, MEMORY_WITH_MODEL, Gpu, device_asked, kind_of
from clozekit.study.running.options import RayOptions
from clozekit.study.running.runner import Backend, Local
from clozekit.study.storage.record import Record
from clozekit.study.storage.store import Store

if TYPE_CHECKING:
    from ray import ObjectRef

Result = TypeVar("Result")
_RETRIES = 3
_MOST_CPUS_BY_DEFAULT = 4
_MEMORY_WITHOUT_MODEL = GB // 2
_POLL_SECONDS = 10
_MINUTES_TO_WAIT_FOR_A_NODE = 15
"""Time for an autoscaler to start a machine. Ray has no public way to ask whether a cluster has one."""

Node = dict[str, float]
"""A node's resources, by Ray's names for them."""


@contextmanager
def backend(payload: list[object], options: RayOptions) -> Iterator[Backend]:
    """Ray, or this process if the options have no address. Tasks will carry the objects in `payload`."""
    if options.address is None:
        yield Local()
        return
    with connected(options.address, payload) as ray:
        yield Cluster(ray, options)


@dataclass(frozen=True)
class Reservation:
    """What one task asks Ray for."""

    cpus: int
    gpus: float
    """0, 1, or the share of one GPU."""
    memory: int = 0

    @property
    def shares_gpu(self) -> bool:
        return 0 < self.gpus < 1

    def fits(self, node: Node) -> bool:
        asked = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return all(node.get(resource, 0) >= amount for resource, amount in asked.items())

    def __str__(self) -> str:
        memory = f" and {self.memory / GB:.1f} GB" if self.memory else ""
        return f"{'a GPU and ' * bool(self.gpus)}{self.cpus} CPU(s){memory}"


@dataclass(frozen=True)
class _Attempt:
    job: Sequence[Run]
    reservation: Reservation
    retries_left: int = _RETRIES


class Cluster:
    def __init__(self, ray: ModuleType, options: RayOptions) -> None:
        self.ray, self.options = ray, options
        self._processors: dict[str, Reservation] = {}
        self._precisions: dict[tuple[str, str], str] = {}
        self._runs_that_fit: dict[tuple[str, str], int] = {}
        """On one GPU, for each kind of job that has had it alone."""

    def precision(self, device: str, precision: str) -> str:
        """Asks a worker, because the driver's hardware may differ."""
        if (device, precision) not in self._precisions:
            reservation = self._processors_for(device)
            self._precisions[device, precision] = self._call(_precision, reservation, device, precision)
        return self._precisions[device, precision]

    def complete(self, jobs: list[Sequence[Run]], store: Store) -> Iterator[Record]:
        def submit(attempt: _Attempt) -> None:
            pending[self._submit(_execute, attempt.reservation, attempt.job, attempt.reservation)] = attempt

        def start(job: Sequence[Run]) -> None:
            """Submit a job, unless it must wait for the first of its kind to show how many fit on a GPU."""
            reservation, kind = self._reservation(job[0]), kind_of(job)
            if not (reservation.gpus and job[0].record.precision):
                submit(_Attempt(job, reservation))
            elif kind in self._runs_that_fit:
                submit(_Attempt(job, self._shared(reservation, self._runs_that_fit[kind])))
            elif kind in waiting:
                waiting[kind].append(job)
            else:
                waiting[kind] = []
                submit(_Attempt(job, reservation))

        pending: dict[ObjectRef, _Attempt] = {}
        waiting: dict[tuple[str, str], list[Sequence[Run]]] = {}
        for job in jobs:
            self._reservation(job[0])  # One that no node can hold is refused before any starts.
        for job in jobs:
            start(job)
        while pending:
            done = self._first_done(list(pending), {each.reservation for each in pending.values()})
            attempt, runs_that_fit = pending.pop(done), 1
            try:
                records, runs_that_fit = self.ray.get(done)
            except self.ray.exceptions.RayTaskError as error:
                records = [replace(each, traceback=str(error)) for each in failed(attempt.job, error.cause)]
            except self.ray.exceptions.RayError as error:  # The worker or its node died.
                if attempt.retries_left:
                    submit(self._retry(attempt, error))
                    continue
                records = failed(attempt.job, error)
            if records[0].error and attempt.reservation.shares_gpu:
                log.info(f"{records[0].title} will run alone: {records[0].error}")
                submit(_Attempt(attempt.job, self._reservation(attempt.job[0])))
                continue
            if (kind := kind_of(attempt.job)) in waiting:
                self._runs_that_fit[kind] = runs_that_fit
                for job in waiting.pop(kind):
                    start(job)
            for record in records:
                store.put(record)
                yield record

    def _retry(self, attempt: _Attempt, error: Exception) -> _Attempt:
        reservation = attempt.reservation
        if isinstance(error, self.ray.exceptions.OutOfMemoryError):
            reservation = self._with_memory(reservation, 2 * reservation.memory)
        log.warning(
            f"{attempt.job[0].record.title}: {type(error).__name__}. Trying again with {reservation}."
        )
        return _Attempt(attempt.job, reservation, attempt.retries_left - 1)

    # What to reserve.

    def _reservation(self, run: Run) -> Reservation:
        processors = self._processors_for(device_asked(run))
        if self.options.memory_per_run:
            return self._checked(replace(processors, memory=int(self.options.memory_per_run * GB)))
        return self._with_memory(processors, MEMORY_WITH_MODEL if run.record.model else _MEMORY_WITHOUT_MODEL)

    def _shared(self, whole: Reservation, runs: int) -> Reservation:
        """Return one of so many runs' share of a GPU. Ray counts in ten-thousandths, so it rounds down."""
        cpus = self.options.cpus_per_run or max(1, whole.cpus // runs)
        return replace(whole, cpus=cpus, gpus=10_000 // runs / 10_000)

    def _processors_for(self, device: str) -> Reservation:
        """Decided once, so that the runs get the kind of node that their precision was chosen on."""
        if device not in self._processors:
            gpus = self._gpus_for(device)
            nodes = self._nodes_for(Reservation(1, gpus))
            # The least CPUs per GPU on any node, so that every GPU can be in use.
            share = min(n["CPU"] // n["GPU"] for n in nodes) if gpus else max(n["CPU"] for n in nodes)
            cpus = self.options.cpus_per_run or max(1, min(int(share), _MOST_CPUS_BY_DEFAULT))
            self._processors[device] = self._checked(Reservation(cpus, gpus))
        return self._processors[device]

    def _gpus_for(self, device: str) -> int:
        if device == "cpu" or device.startswith("cuda"):
            return int(device != "cpu")
        if any(node.get("GPU") for node in self._nodes_for(Reservation(1, 0))):
            return 1
        if self.options.address != LOCAL:
            log.info(
                "No node has a GPU now, so runs use CPUs. To ask an autoscaler for one, give --device cuda."
            )
        return 0

    def _with_memory(self, reservation: Reservation, memory: int) -> Reservation:
        """As much of `memory` as some node can give."""
        most = max(node.get("memory", 0) for node in self._nodes_for(replace(reservation, memory=0)))
        return replace(reservation, memory=int(min(memory, most)))

    def _checked(self, reservation: Reservation) -> Reservation:
        if not self._nodes(reservation):
            raise InputError(
                f"No node has {reservation} for a run. Lower --cpus-per-run or --memory-per-run."
            )
        return reservation

    def _nodes_for(self, reservation: Reservation) -> list[Node]:
        """The nodes that can hold it. If there is none yet, an empty task makes an autoscaler start one."""
        while not (nodes := self._nodes(reservation)):
            if self.options.address == LOCAL:
                raise InputError(f"This machine does not have {reservation} for a run. Try --device cpu.")
            self._call(_nothing, reservation)
        return nodes

    def _nodes(self, reservation: Reservation) -> list[Node]:
        alive = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        return list(filter(reservation.fits, alive))

    # Tasks.

    def _submit(self, function: Callable, reservation: Reservation, *arguments: object) -> "ObjectRef":
        # Ray ends a worker after each task on a GPU. One that stays keeps its pretrained models, but CUDA
        # binds it to its first GPU, so it may stay only where a node has no other.
        stays = reservation.shares_gpu and all(node["GPU"] == 1 for node in self._nodes(reservation))
        task = self.ray.remote(
            num_cpus=reservation.cpus,
            num_gpus=reservation.gpus,
            memory=reservation.memory,
            max_retries=0,  # With any other, Ray repeats a task that it killed for memory without limit.
            **{"max_calls": 0} if stays else {},
        )
        return task(function).remote(*arguments)

    def _call(self, function: Callable[..., Result], reservation: Reservation, *arguments: object) -> Result:
        for _ in range(1 + _RETRIES):
            task = self._first_done([self._submit(function, reservation, *arguments)], [reservation])
            try:
                return self.ray.get(task)
            except self.ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or error
            if isinstance(cause, InputError):
                raise cause
        raise InputError(f"Ray's workers cannot run clozekit: {first_line(cause)}")

    def _first_done(self, tasks: list["ObjectRef"], reservations: Collection[Reservation]) -> "ObjectRef":
        """Waits for a task to end, but only for a limited time while no node could hold any of them."""
        deadline = math.inf
        while not (done := self.ray.wait(tasks, timeout=_POLL_SECONDS)[0]):
            wanted = " or ".join(map(str, reservations))
            if any(map(self._nodes, reservations)):
                deadline = math.inf
            elif deadline == math.inf:
                deadline = time.monotonic() + 60 * _MINUTES_TO_WAIT_FOR_A_NODE
                log.warning(f"Waiting up to {_MINUTES_TO_WAIT_FOR_A_NODE} minutes for a node with {wanted}.")
            elif time.monotonic() >= deadline:
                for task in tasks:
                    self.ray.cancel(task)
                raise InputError(f"No node with {wanted} has joined the cluster. The same command resumes.")
        return done[0]


def _execute(job: Sequence[Run], reservation: Reservation) -> tuple[list[Record], int]:
    """Return the records, and how many such jobs fit on the GPU if this one had it alone."""
    if job[0].record.precision:
        import torch

        torch.set_num_threads(reservation.cpus)
    gpu = Gpu.of(job) if reservation.gpus else None
    if reservation.shares_gpu and not gpu:  # A GPU in exclusive mode takes one process.
        return failed(job, RuntimeError("The GPU cannot be shared.")), 1
    with gpu.running(reservation.shares_gpu) if gpu else nullcontext():
        records = execute(job)
    return records, gpu.runs_that_fit() if gpu and not records[0].error else 1


def _precision(device: str, precision: str) -> str:
    return Local().precision(device, precision)


def _nothing() -> None:
    pass
