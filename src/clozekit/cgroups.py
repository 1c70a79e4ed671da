"""The limits of a container or a batch job, which Linux keeps in cgroups of either version."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limits() -> Iterator[int]:
    """Yield each limit on this process's memory, in bytes."""
    for (limit,) in _settings(["memory.max"], ["memory.limit_in_bytes"]):
        yield limit


def cpu_limits() -> Iterator[float]:
    """Yield each limit on this process's CPU time, in cores."""
    for quota, period in _settings(["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        if quota > 0:  # Version 1 has -1 for no limit.
            yield quota / period


def _settings(files_in_v2: list[str], files_in_v1: list[str]) -> Iterator[list[int]]:
    """Yield the numbers in some files, for each of this process's groups that has them."""
    for line in _OWN.read_text("utf-8").splitlines() if _OWN.exists() else []:
        _, controllers, path = line.split(":", 2)
        own, files = Path(path.lstrip("/")), files_in_v1 if controllers else files_in_v2
        # A parent's limit holds too, and a container sees its own as the top.
        for group in (own, *own.parents):
            folder = _ROOT / controllers / group
            with suppress(OSError, ValueError):  # With no limit the file is missing, or says "max".
                yield [int(word) for file in files for word in (folder / file).read_bytes().split()]
