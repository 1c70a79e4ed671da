"""Starting and stopping the server."""

import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from threading import Thread
from typing import Any

import uvicorn
from fastapi import FastAPI

from clozekit.runtime.explain import ExampleIndex
from clozekit.runtime.predictor import Predictor
from clozekit.web.listening import listening, until_stopped
from clozekit.web.serve.app import build_app
from clozekit.web.serve.connections import Connection
from clozekit.web.serve.questions import PredictionsQuestion
from clozekit.web.serve.settings import TOKEN_VARIABLE, Limits, token_from_environment

_SHUTDOWN_SECONDS = 300
"""Long enough for a slow model's full queue."""

Loaded = tuple[Predictor, ExampleIndex | None]
"""A model, and any labelled rows among which an explanation finds the nearest."""


def serve(load: Callable[[], Loaded], host: str, port: int, limits: Limits) -> None:
    """Answer until SIGTERM or Ctrl-C. Loading is slow, so `load` is called once all else is in order."""
    token = token_from_environment()
    if sys.platform != "win32":  # Each connection is an open file, and half are left for those at work.
        limits = replace(limits, max_idle=min(limits.max_idle, os.sysconf("SC_OPEN_MAX") // 2))
    # On a signal, Uvicorn finishes its requests and then raises the signal again.
    with listening(host, port) as listener, until_stopped():
        model, examples = _ready_model(load)
        server = http_server(build_app(model, limits, token, examples), limits)
        _announce(listener, has_token=token is not None)
        server.run([listener])


def http_server(app: FastAPI, limits: Limits) -> uvicorn.Server:
    """It keeps no access log, since a request's address may hold a text."""
    connection: Any = partial(Connection, limits, {})
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=connection,
            access_log=False,
            log_level="warning",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
    )


def _ready_model(load: Callable[[], Loaded]) -> Loaded:
    """Loads in a thread that then ends.

    Each thread that computes keeps a pool of OpenMP threads. With a second pool beside the batcher's there
    are more threads than cores, and OpenMP then lets them sleep between operations, which slows each batch.
    """
    ready = Future[Loaded]()

    def prepare() -> None:
        try:
            model, examples = load()
            # The first prediction is slow, and shows whether the model works at all.
            PredictionsQuestion().ask(model, [("Is it ready?",) * len(model.fields_)])
            ready.set_result((model, examples))
        except BaseException as error:
            ready.set_exception(error)

    # A daemon, so that Ctrl-C need not wait for a download.
    Thread(target=copy_context().run, args=[prepare], daemon=True).start()
    return ready.result()


def _announce(listener: socket.socket, has_token: bool) -> None:
    address, port = listener.getsockname()[:2]
    if not (has_token or ip_address(address).is_loopback):
        print(f"Anyone who can reach this machine can use the model. Set {TOKEN_VARIABLE}.", file=sys.stderr)
    host = f"[{address}]" if ":" in address else address
    print(f"Serving at http://{host}:{port} (POST /predict, or see /docs).", file=sys.stderr, flush=True)
