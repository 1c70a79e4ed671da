"""Running what a store lacks of a plan, in this process or elsewhere."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Protocol

from filelock import Timeout

from clozekit import progress
from clozekit.study.planning.plan import Run, jobs
from clozekit.study.running.execution import execute
from clozekit.study.storage.record import Record
from clozekit.study.storage.store import Store


class Backend(Protocol):
    def precision(self, device: str, precision: str) -> str:
        """The precision that a run with these settings would use there."""

    def complete(self, jobs: list[Sequence[Run]], store: Store) -> Iterator[Record]:
        """Store a record for every run, and yield each one."""


class Local:
    def precision(self, device: str, precision: str) -> str:
        from clozekit.models.hardware import Hardware

        return Hardware.choose(device, precision).precision

    def complete(self, jobs: list[Sequence[Run]], store: Store) -> Iterator[Record]:
        """Processes on one folder share the work. Each skips locked jobs, and waits for those at the end."""
        taken = []
        for job in jobs:
            try:
                yield from self._complete(job, store, timeout=0)
            except Timeout:
                taken.append(job)
        for job in taken:
            yield from self._complete(job, store, timeout=-1)

    def _complete(self, job: Sequence[Run], store: Store, timeout: float) -> list[Record]:
        with store.lock(job[0].record.key).acquire(timeout):
            if missing := [run for run in job if not store.is_done(run.record)]:
                for record in execute(missing):
                    store.put(record)
        return stored(job, store)


def run_all(runs: list[Run], store: Store, backend: Backend) -> list[Record]:
    """The record of every run. Those that are missing, or failed before, are run first."""
    missing = [run for run in runs if not store.is_done(run.record)]
    if len(missing) < len(runs):
        progress.log.info(f"{len(runs) - len(missing)} of {len(runs)} runs are already done.")
    start, errors = time.monotonic(), set()
    with progress.bar("Runs", len(missing)) as advance:
        for count, record in enumerate(backend.complete(jobs(missing), store), 1):
            advance(1)
            left = timedelta(seconds=round((time.monotonic() - start) / count * (len(missing) - count)))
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
