"""The server's routes."""

import json
import logging
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, get_args

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect

from clozekit import __version__
from clozekit.errors import InputError
from clozekit.runtime.explain import ExampleIndex
from clozekit.runtime.predictor import Predictor
from clozekit.text import JsonObject
from clozekit.web.serve.batching import Batcher, Job, QueueFullError
from clozekit.web.serve.bodies import (
    InputsRequest,
    Parameters,
    PredictionsResponse,
    Problem,
    Score,
    explanation,
    request_examples,
    request_type,
)
from clozekit.web.serve.gate import DOCS_FILES, Gate
from clozekit.web.serve.metrics import Metrics
from clozekit.web.serve.questions import Record
from clozekit.web.serve.settings import Limits

log = logging.getLogger("uvicorn.error")


class _QuickRoute(APIRoute):
    """Hands a sound JSON body straight to the endpoint. FastAPI's slower way is left to explain any other."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        usual = super().get_route_handler()
        if not self.body_field:
            return usual
        body_type = get_args(self.endpoint.__annotations__["body"])[0]  # Without what FastAPI reads of it.
        bodies = TypeAdapter(body_type)

        async def handle(request: Request) -> Response:
            body = None
            if request.headers.get("content-type") == "application/json":
                with suppress(ValueError, RecursionError, ClientDisconnect):
                    body = bodies.validate_python(await request.json())
            return await (usual(request) if body is None else self.endpoint(body, request))

        return handle


def build_app(
    model: Predictor, limits: Limits, token: str | None = None, examples: ExampleIndex | None = None
) -> FastAPI:
    # FastAPI's own /docs would load Swagger UI from a CDN.
    app = FastAPIOffline(
        title="clozekit",
        version=__version__,
        summary="Classifies texts.",
        redoc_url=None,
        static_url=DOCS_FILES,
    )
    app.router.route_class = _QuickRoute
    metrics = Metrics(model.classes_.tolist())
    batcher = Batcher(model, limits.max_queue, metrics)
    app.add_middleware(Gate, token=token, limits=limits, metrics=metrics)
    # The gate checks the token. This only tells the OpenAPI document of it.
    security = [Depends(HTTPBearer(auto_error=False))] if token else []
    either_form: Any = request_type(len(model.fields_), limits.max_texts)
    bodies: Any = request_examples(len(model.fields_))

    @app.post("/", include_in_schema=False)  # Hugging Face's client posts to the address that it is given.
    @app.post("/predict", dependencies=security, responses=_responses(limits))
    async def predict(
        body: Annotated[either_form, Body(openapi_examples=bodies)], request: Request
    ) -> Response:
        """Classify each text, or each pair. The answers come in the same order."""
        if isinstance(body, InputsRequest):
            _check_function(body.parameters, model)
        job = Job(body.question(examples), body.rows(), len(await request.body()), request.is_disconnected)
        # In ASCII, since an id may hold half an emoji, which UTF-8 cannot.
        answer = json.dumps(
            body.response(await _records(batcher, job)), separators=(",", ":"), allow_nan=False
        )
        return Response(answer, media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready, however busy it is."""
        return {"status": "ok"}

    @app.get("/model", dependencies=security)
    async def describe() -> JsonObject:
        """The model's classes and text fields, and the server's limits."""
        return {
            "classes": model.classes_.tolist(),
            "fields": model.fields_,
            "multi_label": model.multi_label_,
            "limits": asdict(limits),
        }

    @app.get("/metrics", dependencies=security, response_class=PlainTextResponse)
    async def measure() -> Response:
        """Counts and timings for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    @app.exception_handler(RequestValidationError)
    async def refuse(request: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": explanation(error.errors())}, 422)

    return app


async def _records(batcher: Batcher, job: Job) -> list[Record]:
    if not job.rows:
        return []
    try:
        return await batcher.submit(job)
    except QueueFullError:
        raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": "1"}) from None
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    except Exception as error:
        # The error's message may quote a text, so the log gets only its type and where it was raised.
        where = "".join(traceback.format_tb(error.__traceback__))
        log.error("The model failed with %s:\n%s", type(error).__name__, where.rstrip())
        raise HTTPException(500, f"The model failed on this request ({type(error).__name__}).") from None


def _check_function(parameters: Parameters | None, model: Predictor) -> None:
    own = "sigmoid" if model.multi_label_ else "softmax"
    if parameters and parameters.function_to_apply not in (None, own):
        raise HTTPException(422, f"parameters.function_to_apply: This model's scores come from {own}.")


def _responses(limits: Limits) -> dict[int | str, JsonObject]:
    problems = {
        400: "The body cannot be read.",
        401: "The server has a token, and the request lacks it.",
        413: f"The body is over {limits.max_bytes:,} bytes.",
        422: f"The body has the wrong form, a blank text, or more than {limits.max_texts:,} texts.",
        503: f"The queue of {limits.max_queue:,} texts is full. Try again.",
    }
    answer = {
        "model": PredictionsResponse | list[list[Score]],
        "description": "`predictions` for `texts`. For `inputs`, a list of scores for each.",
    }
    responses: dict[int | str, JsonObject] = {200: answer}
    for code, why in problems.items():
        responses[code] = {"model": Problem, "description": why}
    return responses
