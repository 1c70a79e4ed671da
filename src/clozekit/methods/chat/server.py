"""A model on an OpenAI-compatible server, as a `LanguageModel`."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import numpy as np

from clozekit.blend.views.reuse import VectorCache
from clozekit.errors import InputError, first_line
from clozekit.methods.chat.model import Chat
from clozekit.methods.chat.replies import Reply, Step
from clozekit.models.backbone import Backbone
from clozekit.progress import log
from clozekit.runtime.encoder import Floats
from clozekit.runtime.predictor import Advance, no_progress
from clozekit.text import JsonObject

if TYPE_CHECKING:
    from openai import OpenAI

Request = JsonObject
"""The arguments of a chat completion."""

STYLES = ("logprobs", "schema", "reasoning", "plain")
"""The ways to ask for a class, the best first. "reasoning" is "schema" with no limit and no temperature."""
_RETRIES = 5
_REFUSALS = (400, 403, 413, 422, 501)
"""The statuses that blame one request, and not the server or the key."""
_BYTES_PER_TOKEN, _TOKENS_PER_MESSAGE = 3, 5
"""A cautious estimate, since the server's tokenizer is unknown."""
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")

_is_announced = ContextVar("is_announced", default=False)


class RefusedError(InputError):
    """The server will not answer one request as it stands."""


class StoredAddress(str):
    """An address that came with a saved model, which may be a stranger's, and not from the user.

    As a setting it keeps its type, so a clone or another fit of that model asks for consent too.
    """


def check_server(base_url: object) -> None:
    """Refuse an address that is none, or that would put a secret in a saved model."""
    try:
        parts = urlsplit(base_url if isinstance(base_url, str) else "")
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise InputError("base_url must be an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query:
        raise InputError(
            "base_url is saved, so it takes no password or query. Put the key in OPENAI_API_KEY."
        )
    if not find_spec("openai"):
        raise InputError("base_url needs the extra `openai`: pip install 'clozekit[openai]'")


@dataclass(eq=False, kw_only=True)
class ServerModel:
    """It holds no key and no connection, so it can be pickled and saved."""

    name: str
    base_url: str
    concurrency: int
    timeout: float
    style: str = STYLES[0]
    backbones: list[Backbone] = field(default_factory=list)

    def choose_style(self, chat: Chat, answers: Sequence[str]) -> None:
        """Try each of the `STYLES` on one chat, and keep the first that the server honours."""
        for self.style in STYLES:
            [reply] = self._replies([self._request(chat, answers)])
            if isinstance(reply, RefusedError):
                if self.style == STYLES[-1]:
                    raise reply
            elif self.style == "logprobs":
                if reply.steps and reply.text.strip():
                    return
            elif reply.text.lstrip().startswith("{") and not np.isnan(reply.scores(answers)).any():
                break
        log.warning(f"{self.base_url} gives no log-probabilities, so all of its answers look equally sure.")

    def score(self, chats: Sequence[Chat], answers: Sequence[str], advance: Advance) -> Floats:
        replies = self._replies([self._request(chat, answers) for chat in chats], advance)
        refusals = [reply for reply in replies if isinstance(reply, RefusedError)]
        if len(refusals) == len(replies) > 1:
            raise refusals[0]
        scores = np.array(
            [(each if isinstance(each, Reply) else Reply("")).scores(answers) for each in replies]
        )
        if strays := int(np.isnan(scores[:, 0]).sum()):
            log.warning(
                f"{strays:,} of {len(chats):,} answers named no class. Those rows get even probabilities, "
                f"and always need review. {refusals[0] if refusals else ''}".rstrip()
            )
        return scores

    def write(self, chat: Chat, seeds: Sequence[int], most_tokens: int) -> list[str]:
        limits = {} if self.style == "reasoning" else {"temperature": 1, "max_tokens": most_tokens}
        texts = []
        for reply in self._replies([self._asking(chat) | limits | {"seed": seed} for seed in seeds]):
            if isinstance(reply, RefusedError):
                raise reply
            texts.append(reply.text)
        return texts

    def length(self, chat: Chat) -> int:
        return sum(len(each.content.encode()) // _BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE for each in chat)

    def state(self) -> dict[str, object]:
        return {"name": self.name, "base_url": str(self.base_url), "style": self.style}

    @contextmanager
    def announced(self, requests: int, further: str = "") -> Iterator[None]:
        """Say how many requests the block will take, unless it is part of a job that has said so."""
        if requests and not _is_announced.get():
            log.warning(
                f"This takes at most {requests:,} request{'s' * (requests > 1)} to {self.base_url}{further}. "
                "Cached answers are not asked for again."
            )
        token = _is_announced.set(True)
        try:
            yield
        finally:
            _is_announced.reset(token)

    def _asking(self, chat: Chat) -> Request:
        return {"model": self.name, "messages": [message._asdict() for message in chat]}

    def _request(self, chat: Chat, answers: Sequence[str]) -> Request:
        greedy = {"temperature": 0, "max_tokens": max(len(answer.encode()) for answer in answers) + 12}
        schema = {
            "type": "object",
            "properties": {"label": {"type": "string", "enum": list(answers)}},
            "required": ["label"],
            "additionalProperties": False,
        }
        form = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        options: dict[str, Request] = {
            "logprobs": greedy | {"logprobs": True, "top_logprobs": 20},
            "schema": greedy | {"response_format": form},
            "reasoning": {"response_format": form},
            "plain": greedy,
        }
        return self._asking(chat) | options[self.style]

    def _replies(self, requests: list[Request], advance: Advance = no_progress) -> list[Reply | RefusedError]:
        """Return each request's reply, from the cache or else from the server."""
        cache = _ReplyCache()
        keys = [hashlib.sha256(json.dumps([self.base_url, each]).encode()).digest() for each in requests]
        replies: dict[bytes, Reply | RefusedError] = {**cache.get(keys)}
        missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in replies}
        advance(len(keys) - len(missing))

        def ask(client: "OpenAI", key: bytes) -> None:
            try:
                replies[key] = reply = self._ask(client, missing[key])
                cache.put(key, reply)  # At once, so that a job which is stopped loses nothing.
            except RefusedError as refusal:
                replies[key] = refusal

        if missing:
            with self._client() as client, ThreadPoolExecutor(self.concurrency) as threads:
                try:
                    for future in as_completed([threads.submit(ask, client, key) for key in missing]):
                        future.result()
                        advance(1)
                finally:
                    threads.shutdown(cancel_futures=True)
        return [replies[key] for key in keys]

    def _client(self) -> "OpenAI":
        check_server(self.base_url)
        is_here = urlsplit(self.base_url).hostname in _THIS_MACHINE
        is_named = os.environ.get("OPENAI_BASE_URL", "").rstrip("/") == self.base_url.rstrip("/")
        if isinstance(self.base_url, StoredAddress) and not (is_here or is_named):
            raise InputError(
                f"This saved model would send your texts, and your OPENAI_API_KEY, to {self.base_url}. To "
                "allow that, set OPENAI_BASE_URL to that address."
            )
        import openai

        return openai.OpenAI(
            base_url=self.base_url,
            api_key=os.environ.get("OPENAI_API_KEY", "").strip() or "none",
            timeout=self.timeout,
            max_retries=_RETRIES,
            # A redirect, or a proxy for this machine's own address, would take the texts somewhere else.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_here),
        )

    def _ask(self, client: "OpenAI", request: Request) -> Reply:
        import openai

        try:
            choice = client.chat.completions.create(**request).choices[0]
            steps = [
                Step(
                    each.token, {top.token: float(top.logprob) for top in [*(each.top_logprobs or ()), each]}
                )
                for each in (choice.logprobs and choice.logprobs.content) or ()
            ]
            return Reply((choice.message.content or "").encode(errors="replace").decode(), steps)
        except openai.APIError as error:
            status, reason = getattr(error, "status_code", None), first_line(error)
            if key := os.environ.get("OPENAI_API_KEY", "").strip():  # A server may echo it.
                reason = reason.replace(key, "<key>")
            if status in _REFUSALS:
                raise RefusedError(f"{self.base_url} refused a request: {reason:.300}") from None
            advice = {401: "Check OPENAI_API_KEY.", 404: "Check the model's name, and the address's /v1."}
            raise InputError(
                f"{self.base_url} gave no answer ({f'status {status}: ' * bool(status)}{reason:.300}). "
                + advice.get(status or 0, "Run it again to go on from the cached answers.")
            ) from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.base_url} did not answer with a chat completion. Check the address."
            ) from error


class _ReplyCache:
    """Replies by a digest of their request, in a file beside the cached vectors. It holds no request."""

    def __init__(self) -> None:
        vectors = VectorCache.from_environment()
        self._file = vectors and replace(vectors, path=vectors.path.with_name("replies.sqlite"))

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Reply]:
        stored = {}
        with self._giving_up_on_errors():
            stored = self._file.get(keys) if self._file else {}
        return {key: Reply.from_bytes(each) for key, each in stored.items()}

    def put(self, key: bytes, reply: Reply) -> None:
        with self._giving_up_on_errors():
            if file := self._file:
                file.put({key: reply.to_bytes()})

    @contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if file := self._file:
                log.warning(
                    f"Going on without the cache {file.path}: {first_line(error)}. It is safe to delete."
                )
            self._file = None
