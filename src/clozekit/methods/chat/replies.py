"""Reading a server's reply as the probability of each class's name."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from clozekit.runtime.encoder import Floats

_LEAST_PROBABILITY = 1e-6
"""That of an answer which a reply does not mention."""
_OPENING = re.compile(r"""(<think>.*?</think>)?[\s"'*`{]*((label|answer)["*]*:[\s"'*]*)?""", re.DOTALL)
_CLOSING = re.compile(r"""[ "'*`]*($|[\n}(:]|[.!](\s|$))""")


class Step(NamedTuple):
    token: str
    likeliest: dict[str, float]
    """The log-probabilities of the likeliest tokens in this place, its own among them."""


class Reply(NamedTuple):
    text: str
    steps: Sequence[Step] = ()
    """One for each of its tokens, if the server gives log-probabilities."""

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Reply":
        text, steps = json.loads(stored)
        return cls(text, [Step(*each) for each in steps])

    def scores(self, answers: Sequence[str]) -> Floats:
        """Return each answer's log-probability, or NaN for all if the reply is none of them.

        At each step, a token that was passed over counts for the answers that it could have led to.
        """
        names = list(map(_plain, answers))
        if (given := _named(self.text, names)) is None:
            return np.full(len(answers), np.nan, np.float32)
        shares, said, so_far = np.zeros(len(answers)), "", 1.0
        for token, likeliest in self.steps:
            if _begun(said, names) == [given]:
                break
            for other, log_probability in likeliest.items():
                if other != token and (possible := _begun(said + other, names)):
                    shares[possible] += so_far * math.exp(log_probability) / len(possible)
            said, so_far = said + token, so_far * math.exp(likeliest[token])
        shares[given] += max(so_far, _LEAST_PROBABILITY)
        return np.log((shares / shares.sum()).clip(_LEAST_PROBABILITY)).astype(np.float32)


def _plain(text: str) -> str:
    return text.casefold().replace("_", " ")


def _forms(text: str) -> list[str]:
    """Return the text without, and then with, any quotes or "Label:" before it. A name may begin so too."""
    return [_OPENING.sub("", _plain(text), count=1), _plain(text).lstrip()]


def _named(text: str, names: Sequence[str]) -> int | None:
    """Return the position of the name that a text opens with, as a whole sentence or a JSON "label"."""
    with suppress(LookupError, TypeError, ValueError):
        text = str(json.loads(text)["label"])
    found = (
        position
        for form in _forms(text)
        for position, name in enumerate(names)
        if form.startswith(name) and _CLOSING.match(form, len(name))
    )
    return max(found, key=lambda position: len(names[position]), default=None)


def _begun(text: str, names: Sequence[str]) -> list[int]:
    """Return the positions of the names that an unfinished reply could still become."""
    start = _forms(text)[0]
    found = [position for position, name in enumerate(names) if start and name.startswith(start)]
    return found or ([] if (named := _named(text, names)) is None else [named])
