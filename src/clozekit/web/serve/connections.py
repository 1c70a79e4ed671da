"""Closes the connections of clients that keep the server waiting. Uvicorn would wait for them for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from clozekit.web.serve.settings import Limits

_MOST_HEADER_BYTES = 2**16
_MOST_PIPELINED = 100
_UPLOADS = 25
"""Unfinished uploads may hold as much as this many of the largest bodies."""
_SECONDS_AT_SHUTDOWN = 2

Idle = dict["Connection", asyncio.TimerHandle]
"""The connections that wait for a client to send a request or to read an answer, the oldest first."""


class Connection(HttpToolsProtocol):
    """At a limit it is the oldest that is closed, so that stalled clients cannot keep others out."""

    def __init__(self, limits: Limits, idle: Idle, **options: Any) -> None:
        super().__init__(**options)
        self._limits, self._idle, self._timeout = limits, idle, limits.read_timeout
        self._header_bytes = self._uploaded_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)  # The parser's calls take this back if it finds a body or an end.
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES or len(self.pipeline) > _MOST_PIPELINED:
            self._drop()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._header_bytes = 0
        if self.cycle.response_started or self not in self._idle:  # A refused body is not kept.
            return
        # A body over the limit is about to be refused, and its client should hear why.
        self._uploaded_bytes = min(self._uploaded_bytes + len(body), self._limits.max_bytes)
        while sum(each._uploaded_bytes for each in self._idle) > _UPLOADS * self._limits.max_bytes:
            next(each for each in self._idle if each._uploaded_bytes)._drop()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._header_bytes = 0
        if not (self.cycle.response_started or self.flow.write_paused):
            self._stop_waiting()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._start_waiting()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_waiting()

    def shutdown(self) -> None:
        super().shutdown()
        self._timeout = min(self._timeout, _SECONDS_AT_SHUTDOWN)
        if self in self._idle:
            self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_waiting()

    def _start_waiting(self) -> None:
        self._stop_waiting()
        self._idle[self] = self.loop.call_later(self._timeout, self._drop)
        if len(self._idle) > self._limits.max_idle:
            next(iter(self._idle))._drop()

    def _stop_waiting(self) -> None:
        if timer := self._idle.pop(self, None):
            timer.cancel()
        self._uploaded_bytes = 0

    def _drop(self) -> None:
        self._stop_waiting()
        self.transport.abort()
