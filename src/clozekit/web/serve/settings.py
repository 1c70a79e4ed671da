"""Where the server listens, what it accepts and from whom. Imports no web library, so `--help` is quick."""

import os
from dataclasses import asdict, dataclass

from clozekit.errors import InputError

HOST, PORT = "127.0.0.1", 8000
TOKEN_VARIABLE = "CLOZEKIT_TOKEN"
HELP = {
    "host": "The address to listen on. 0.0.0.0 lets other machines in.",
    "port": "The port. 0 takes any free one.",
    "max_bytes": "The largest request body. A larger one gets status 413.",
    "max_texts": "The most texts in one request. More get status 422.",
    "max_queue": "The most texts that may wait for the model. Further requests get status 503.",
    "max_idle": "The most connections that may be idle or still sending. Beyond it the oldest is closed.",
    "read_timeout": "The seconds that a client has to send a whole request, or to read its answer.",
}
"""For the options of both `clozekit serve` and an export's `serve.py`."""


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 4_000_000
    max_texts: int = 1000
    max_queue: int = 4000
    max_idle: int = 1000
    read_timeout: int = 20

    def __post_init__(self) -> None:
        for name, limit in asdict(self).items():
            if limit < 1:
                raise InputError(f"--{name.replace('_', '-')} must be at least 1, not {limit}.")


def token_from_environment() -> str | None:
    """An empty token is refused: it is most likely a secret that failed to arrive."""
    if (token := os.environ.get(TOKEN_VARIABLE)) is None:
        return None
    token = token.strip()  # A secret that is read from a file often ends in a line break.
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} is empty, or is not plain ASCII. Set it to a token, or unset it.")
    return token
