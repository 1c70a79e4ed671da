"""Telling the user how many texts were cut short."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from clozekit.progress import log


@dataclass
class _Count:
    rows: int = 0
    truncated: int = 0
    lengths: set[int] = field(default_factory=set)


_running_count: ContextVar[_Count | None] = ContextVar("truncation", default=None)


def report_truncation(truncated: Mapping[int, int], rows: int, texts: str = "texts") -> None:
    """`truncated` maps the position of each row that was cut to the number of tokens that it was cut to."""
    with one_truncation_report(texts) as count:
        count.rows += rows
        count.truncated += len(truncated)
        count.lengths.update(truncated.values())


@contextmanager
def one_truncation_report(texts: str = "texts") -> Iterator[_Count]:
    """For predicting a chunk at a time: the reports inside the block become one notice, at its end."""
    if count := _running_count.get():
        yield count
        return
    token = _running_count.set(count := _Count())
    try:
        yield count
    finally:
        _running_count.reset(token)
    if count.truncated:
        lengths = " or ".join(map(str, sorted(count.lengths)))
        log.warning(f"Truncated {count.truncated:,} of {count.rows:,} {texts} to {lengths} tokens.")
