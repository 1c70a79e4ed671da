"""The page's HTTP interface. Every request gets the whole state back, so the page holds none of its own."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.trustedhost import TrustedHostMiddleware

from clozekit.errors import InputError
from clozekit.web.label.session import Session

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Text = Annotated[str, Body(embed=True)]
"""A string under its parameter's name, in the request's JSON object."""


def build_app(session: Session) -> FastAPI:
    app = FastAPI(openapi_url=None)

    def do(action: Callable[..., None], *arguments: object) -> Response:
        with session.lock:
            if session.phase != "labelling":
                raise InputError("The labels cannot change once the model is training.")
            action(*arguments)
            return JSONResponse(session.state())

    @app.get("/api/state")
    def state() -> Response:
        with session.lock:
            return JSONResponse(session.state())

    @app.post("/api/label")
    def label(id: Text, labels: Annotated[list[str], Body()]) -> Response:
        return do(session.label, id, labels)

    @app.post("/api/name-group")
    def name_group(place: Annotated[int, Body()], name: Text, ids: Annotated[list[str], Body()]) -> Response:
        return do(session.name_group, place, name, ids)

    @app.post("/api/leave-groups")
    def leave_groups() -> Response:
        return do(session.leave_groups)

    @app.post("/api/skip")
    def skip(id: Text) -> Response:
        return do(session.skip, id)

    @app.post("/api/unskip")
    def unskip() -> Response:
        return do(session.unskip)

    @app.post("/api/revisit")
    def revisit(id: Text) -> Response:
        return do(session.revisit, id)

    @app.post("/api/undo")
    def undo() -> Response:
        return do(session.undo)

    @app.post("/api/add")
    def add(name: Text) -> Response:
        return do(session.add, name)

    @app.post("/api/rename")
    def rename(name: Text, to: Text) -> Response:
        return do(session.rename, name, to)

    @app.post("/api/remove")
    def remove(name: Text) -> Response:
        return do(session.remove, name)

    @app.post("/api/finish")
    def finish() -> Response:
        return do(session.finish)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    app.add_exception_handler(InputError, lambda _, error: _refusal(str(error), 400))
    app.add_exception_handler(OSError, lambda _, error: _refusal(f"Not saved. {error}", 507))
    app.middleware("http")(_own_page_only)
    # Another site can point its own name at this address, and its requests would then be of the same origin.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app


async def _own_page_only(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    """Any site that is open in the browser can send requests here. Browsers say which site it is."""
    own = f"http://{request.headers['host']}"
    if request.headers.get("origin", own) != own:
        return _refusal("Only the labelling page itself may ask.", 403)
    response = await respond(request)
    response.headers.update(_HEADERS)
    return response


def _refusal(message: str, status: int) -> Response:
    return JSONResponse({"detail": message}, status)
