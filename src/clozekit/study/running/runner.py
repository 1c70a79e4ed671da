"""Running what a store lacks of a plan, in this process or elsewhere."""

import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import nullcontext
from datetime import timedelta
from typing import Protocol

from filelock import Timeout
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from clozekit import progress
from clozekit.errors import first_line
from clozekit.study.planning.plan import Run, jobs
from clozekit.study.running.execution import execute
from clozekit.study.running.gpu import Gpu, kind_of, weights_on
from clozekit.study.storage.record import Record
from clozekit.study.storage.store import Store


class Backend(Protocol):
    def precision(self, device: str, precision: str) -> str:
        """The precision that a run with these settings would use there."""

    def complete(self, jobs: list[Sequence[Run]], store: Store) -> Iterator[Record]:
        """Store a record for every run, and yield each one."""


class Local:
    def __init__(self) -> None:
        self._runs_that_fit: dict[tuple[str, str], int] = {}
        """On one GPU, for each kind of job that has had it alone."""

    def precision(self, device: str, precision: str) -> str:
        from clozekit.models.hardware import Hardware

        return Hardware.choose(device, precision).precision

    def complete(self, jobs: list[Sequence[Run]], store: Store) -> Iterator[Record]:
        """Processes on one folder share the work. Each skips locked jobs, and waits for those at the end."""
        taken, sharing = [], []
        try:
            for job in jobs:
                if self._runs_that_fit.get(kind_of(job), 1) > 1 and (gpu := Gpu.of(job)):
                    sharing.append((job, gpu))
                    continue
                try:
                    yield from self._alone(job, store, timeout=0)
                except Timeout:
                    taken.append(job)
            left = yield from self._together(sharing, store)
            for job in left + taken:
                yield from self._alone(job, store, timeout=-1)
        finally:
            weights_on.cache_clear()

    def _alone(self, job: Sequence[Run], store: Store, timeout: float) -> list[Record]:
        with store.lock(job[0].record.key).acquire(timeout):
            if missing := [run for run in job if not store.is_done(run.record)]:
                gpu = Gpu.of(job)
                with gpu.running(is_shared=False) if gpu else nullcontext():
                    records = execute(missing)
                for record in records:
                    store.put(record)
                if gpu and not records[0].error:
                    self._runs_that_fit[kind_of(job)] = gpu.runs_that_fit()
        return stored(job, store)

    def _together(
        self, jobs: list[tuple[Sequence[Run], Gpu]], store: Store
    ) -> Generator[Record, None, list[Sequence[Run]]]:
        """Yield the records of jobs that share a GPU, each in a process. Return those to run alone."""
        if len(jobs) < 2:
            return [job for job, _ in jobs]
        count = min(len(jobs), *(self._runs_that_fit[kind_of(job)] for job, _ in jobs))
        progress.log.info(f"The GPU has room for {count} runs at a time.")
        # Unlike Python's own pool, this one takes a notebook's classes, and needs no guard in a script.
        pool = ProcessPoolExecutor(count, env={"OMP_NUM_THREADS": str(max(1, cpu_count() // count))})
        left = []
        try:
            futures = {pool.submit(_beside_others, job, gpu, store): job for job, gpu in jobs}
            for future in as_completed(futures):
                job = futures[future]
                if error := future.exception():
                    progress.log.info(f"{job[0].record.title} will run alone: {first_line(error)}")
                    left.append(job)
                else:
                    yield from stored(job, store)
        finally:
            pool.shutdown(kill_workers=True)
        return left


def _beside_others(job: Sequence[Run], gpu: Gpu, store: Store) -> None:
    """Store a job's records from a worker. Any failure is raised, since it may come of sharing."""
    with store.lock(job[0].record.key).acquire(timeout=0), gpu.running(is_shared=True):
        missing = [run for run in job if not store.is_done(run.record)]
        for record in execute(missing) if missing else []:
            if record.error:
                raise RuntimeError(record.error)
            store.put(record)


def run_all(runs: list[Run], store: Store, backend: Backend) -> list[Record]:
    """The record of every run. Those that are missing, or failed before, are run first."""
    missing = [run for run in runs if not store.is_done(run.record)]
    if len(missing) < len(runs):
        progress.log.info(f"{len(runs) - len(missing)} of {len(runs)} runs are already done.")
    start, errors = time.monotonic(), set()
    waiting, earlier = {store.path(run.record) for run in missing}, store.run_files()
    with progress.bar("Runs", len(missing)) as advance:
        for count, record in enumerate(backend.complete(jobs(missing), store), 1):
            advance(1)
            # Another process on the folder may have done runs that this one has not come to yet.
            waiting -= {store.path(record)} | (store.run_files() - earlier)
            seconds_a_run = (time.monotonic() - start) / (len(missing) - len(waiting))
            left = timedelta(seconds=round(seconds_a_run * len(waiting)))
            what = f"[{count}/{len(missing)}] {record.title}"
            if record.error:
                progress.log.warning(f"{what} failed. {record.error}")
                if record.error not in errors:  # One fault usually fails every seed alike.
                    errors.add(record.error)
                    for line in record.traceback.splitlines():
                        progress.log.info(f"  {line}")
            else:
                result = f"{record.metric} {100 * record.score:.1f} in {record.seconds:.0f} s"
                progress.log.info(f"{what}: {result}" + (f"; about {left} left" if left else ""))
    return stored(runs, store)


def stored(runs: Sequence[Run], store: Store) -> list[Record]:
    return [record for run in runs if (record := store.get(run.record))]
