"""Clients that keep the server waiting."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from serving import Lengths, running, wait_until

POST = b"POST /predict HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
LARGE_FILES = b"GET /docs/files/swagger-ui-bundle.js HTTP/1.1\r\n\r\n" * 20
STALLS = [b"", b"POST /pre", POST % 100 + b'{"texts', HEALTH + b"GET /hea", LARGE_FILES]
NEVER = 10_000
"""A timeout that no test lasts for."""


@pytest.fixture
def connect():
    """Opens a connection, sends some bytes, and reads nothing."""
    with ExitStack() as stack:

        def connect(client, data=b""):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.port), 60))
            with suppress(ConnectionError):
                connection.sendall(data)
            return connection

        yield connect


def until_closed(connection):
    """Returns what the server sends. It times out if the server never closes the connection."""
    received = b""
    with suppress(ConnectionError):
        while block := connection.recv(2**20):
            received += block
    return received


def test_a_stalled_client_is_dropped_but_one_that_waits_for_the_model_is_not(connect):
    model = Lengths()
    with ThreadPoolExecutor() as pool, running(model, read_timeout=2) as client:
        slow = pool.submit(client.predictions, ["wait"])
        assert model.is_waiting.wait(60)
        for data in STALLS:
            connect(client, data)
        client.get("/health")  # By now the server has accepted the others.
        wait_until(lambda: len(client.server.server_state.connections) == 1)
        model.go.set()
        assert slow.result() == [{"prediction": "short", "confidence": 0.96}]


def test_stalled_clients_do_not_keep_the_server_from_stopping(connect):
    with running(Lengths(), read_timeout=NEVER) as client:
        for data in STALLS:
            connect(client, data)
        client.get("/health")
        client.server.should_exit = True
        wait_until(lambda: not client.server.server_state.connections)


def test_the_oldest_idle_connection_makes_room_for_a_new_one(connect):
    with running(Lengths(), read_timeout=NEVER, max_idle=3) as client:
        first, second, *_, last = [connect(client) for _ in range(5)]
        assert until_closed(first) == until_closed(second) == b""
        assert client.predictions(["a"])
        last.sendall(HEALTH)
        assert last.recv(12) == b"HTTP/1.1 200"


def test_unfinished_uploads_share_a_limit(connect):
    body = json.dumps({"texts": ["a"]}).ljust(1000).encode()
    with running(Lengths(), read_timeout=NEVER, max_bytes=1000) as client:
        oldest, *others = [connect(client, POST % 1000 + body[:-1]) for _ in range(26)]
        assert until_closed(oldest) == b""
        for connection in others:
            connection.sendall(body[-1:])
            assert connection.recv(12) == b"HTTP/1.1 200"


def test_a_body_larger_than_that_shared_limit_still_gets_its_refusal(connect):
    with running(Lengths(), max_bytes=1000) as client:
        assert connect(client, POST % 30_000 + b" " * 30_000).recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    "data",
    [b"GET /" + b"a" * 100_000, b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 20_000, HEALTH * 500 + b"GET"],
    ids=["address", "headers", "requests"],
)
def test_endless_headers_and_requests_are_cut_off(connect, data):
    with running(Lengths(), read_timeout=NEVER) as client:
        assert until_closed(connect(client, data)).count(b"200 OK") < 500
        assert client.predictions(["a"])
