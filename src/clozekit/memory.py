"""Refusing work that cannot fit in memory, and explaining an allocation that failed."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil

from clozekit import cgroups
from clozekit.errors import InputError

_WORTH_CHECKING = 10**8
"""Bytes. A check reads several files, which a prediction of a few rows should not wait for."""
# Below these sizes, that part of the input takes too little memory to be worth a user's attention.
_MANY_CLASSES, _MANY_ROWS, _MANY_CHARACTERS = 500, 10_000, 500


def require_memory(size: int, purpose: str, advice: str) -> None:
    """Refuse if `size` more bytes cannot fit. The system would kill the process later, without a word."""
    if size > _WORTH_CHECKING and size > (room := _room()):
        raise InputError(
            f"{purpose} needs about {size / 1e9:,.1f} GB more memory, and this machine has room for "
            f"{max(room, 0) / 1e9:,.1f} GB. {advice}"
        )


@contextmanager
def memory_errors_explained(rows: Sequence[Sequence[str]] = (), classes: int = 0) -> Iterator[None]:
    """The advice names only what is large about the block's input: its rows of text, and its classes."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        longest = max((sum(map(len, row)) for row in rows), default=0)
        remedies = {
            "fewer classes": classes > _MANY_CLASSES,
            "fewer rows": len(rows) > _MANY_ROWS,
            "a lower max_length": longest > _MANY_CHARACTERS,
            "a smaller model": True,
        }
        size = f" on {len(rows):,} rows in {classes:,} classes" if rows else ""
        advice = ", or ".join(remedy for remedy, helps in remedies.items() if helps)
        raise MemoryError(f"Out of memory{size}. Try {advice}.") from error


def is_out_of_memory(error: Exception) -> bool:
    # On a CPU and on MPS, torch reports a failed allocation as a plain RuntimeError.
    signs = (
        "out of memory",
        "can't allocate memory",
        "cannot allocate memory",
        "not enough memory",
        "bad_alloc",
    )
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def _room() -> int:
    """How much this process could grow. What others hold counts as room, since they may free it or swap."""
    used = psutil.Process().memory_info()
    room = min([psutil.virtual_memory().total, *cgroups.memory_limits()]) - used.rss
    if sys.platform == "linux":
        address_space = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]  # As `ulimit -v` sets it.
        if address_space != psutil.RLIM_INFINITY:
            return min(room, address_space - used.vms)
    return room
