"""The record of a labelling session: a line of JSON for each step, which is only ever appended to."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from clozekit import atomic
from clozekit.errors import InputError
from clozekit.text import JsonObject

Event = JsonObject
"""Its "do" says what kind of step it is. `answers.py` has the kinds."""

_FIRST_LINE = {"format": "clozekit-labels", "format_version": 2}
_FORMAT_1 = _FIRST_LINE | {"format_version": 1}
"""Its events are all valid in format 2, so only this line changes when a step is added."""


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        content = path.read_bytes() if path.exists() else b""
        # A last line with no end was being written when the process died, so it was never acknowledged.
        self._size = content.rfind(b"\n") + 1
        self.events = self._parsed(content[: self._size].splitlines()) if content else []
        self._is_current = _event(content.partition(b"\n")[0]) == _FIRST_LINE

    def append(self, event: Event) -> None:
        """When this returns, the event will outlast a kill or a power cut."""
        line = _line(event)
        with atomic.write_errors_explained(self.path):
            if not self._is_current:
                self._create()
            with self.path.open("rb+") as file:
                file.truncate(self._size)  # Drops whatever a failed write has left.
                file.seek(self._size)
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        self._size += len(line)
        self.events.append(event)

    def _create(self) -> None:
        with atomic.replacing(self.path) as draft:
            size = draft.write_bytes(b"".join(map(_line, [_FIRST_LINE, *self.events])))
        if os.name == "posix":  # A new file's name is on disk only once its folder is.
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        self._size, self._is_current = size, True

    def _parsed(self, lines: list[bytes]) -> list[Event]:
        first, *events = [_event(line) for line in lines] or [{}]
        if first not in (_FIRST_LINE, _FORMAT_1):
            raise InputError(f"{self.path} is no journal that this clozekit can read. Choose another --out.")
        for number, event in enumerate(events, 2):
            if "do" not in event:
                raise InputError(f"Line {number} of {self.path} is damaged. Delete that line to go on.")
        return events


@contextmanager
def open_journal(out: Path) -> Iterator[Journal]:
    """The journal beside `out`, for this process alone. The system frees the lock if it is killed."""
    place = out.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(place.with_name(f".{place.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another `clozekit label` is writing to {out}. Use its page, or stop it first."
        ) from None
    try:
        yield Journal(place.with_name(f"{place.name}.journal"))
    finally:
        lock.release()


def _line(event: Event) -> bytes:
    return json.dumps(event).encode() + b"\n"


def _event(line: bytes) -> Event:
    """Empty if the line is damaged."""
    try:
        event = json.loads(line)
    except ValueError:
        return {}
    return event if isinstance(event, dict) else {}
