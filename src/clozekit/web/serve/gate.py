"""What every request passes first: the token, the limits on its body, and the count for the metrics."""

import asyncio
import json
import time
from contextlib import suppress
from hmac import compare_digest

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clozekit.web.serve.metrics import Metrics
from clozekit.web.serve.settings import Limits

DOCS_FILES = "/docs/files"
"""The folder of the script and the style sheet of /docs."""
_OPEN_ROUTES = ("/health", "/docs", DOCS_FILES, "/openapi.json")
"""These need no token, and say nothing of the model's classes."""
_ROUTES = ("/", "/predict", "/model", "/metrics", *_OPEN_ROUTES)
_LINGER_SECONDS = 5


class Gate:
    """ASGI middleware. FastAPI would read a whole body before it ran a dependency that checks the token."""

    def __init__(self, app: ASGIApp, token: str | None, limits: Limits, metrics: Metrics) -> None:
        self._app, self._token, self._limits, self._metrics = app, token, limits, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        route, start = _route(scope["path"]), time.perf_counter()

        async def counting_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.request_seconds.labels(route).observe(time.perf_counter() - start)
            await send(message)

        headers = Headers(scope=scope)
        try:
            if route not in _OPEN_ROUTES:
                self._check_token(headers.get("authorization", ""))
            self._check_size(int(headers.get("content-length", 0)))
        except HTTPException as refusal:
            await _refuse(refusal, receive, counting_send)
        else:
            await self._app(scope, self._limited(receive), counting_send)

    def _check_token(self, authorization: str) -> None:
        if self._token is None:
            return
        scheme, _, given = authorization.partition(" ")
        if scheme.lower() != "bearer" or not compare_digest(given.strip().encode(), self._token.encode()):
            message = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > (most := self._limits.max_bytes):
            raise HTTPException(413, f"The body is over the limit of {most:,} bytes. Send less.")

    def _limited(self, receive: Receive) -> Receive:
        """A body that comes in chunks states no length, so it is measured as it is read."""
        chunks: list[bytes] = []
        size = 0

        async def measuring_receive() -> Message:
            nonlocal size
            message = await receive()
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            self._check_size(size)
            if not message.get("more_body"):
                _check_values(b"".join(chunks), self._limits.max_texts)
                chunks.clear()
            return message

        return measuring_receive


def _check_values(body: bytes, max_texts: int) -> None:
    """Refuse JSON with too many commas and opening brackets outside its strings.

    Parsing and checking a value takes up to a thousand times its size, and holds up other requests.
    """
    most = 1000 + 10 * max_texts
    text = body.decode(json.detect_encoding(body), "replace").replace("\\\\", "").replace('\\"', "")
    outside = "".join(text.split('"', 4 * most)[::2])  # A key and its value have four quotes at most.
    if sum(map(outside.count, ",[{")) > most:
        raise HTTPException(422, f"The body has too many values. Send at most {max_texts:,} texts.")


def _route(path: str) -> str:
    """The path's name in the metrics. An unknown one is "other", since it may hold a text."""
    if path.startswith(f"{DOCS_FILES}/"):
        return DOCS_FILES
    return path if path in _ROUTES else "other"


async def _refuse(refusal: HTTPException, receive: Receive, send: Send) -> None:
    """Answers at once, then discards the rest of the body: most clients read nothing until it is sent."""
    response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
    await send(
        {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
    )
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with suppress(TimeoutError):
        async with asyncio.timeout(_LINGER_SECONDS):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})
