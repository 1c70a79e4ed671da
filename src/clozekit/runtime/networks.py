"""The networks that have one model: a prompt or a student. `blend.py` has the default method's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

from clozekit.runtime.encoder import Floats, Reader
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.rows import Row
from clozekit.runtime.words import WordTokenizer

_PASSAGE_CHARACTERS = 4096
_PASSAGE = re.compile(rf".{{1,{_PASSAGE_CHARACTERS}}}\S{{0,16384}}", re.DOTALL)
"""A piece of a long text. It runs on to the end of a word, unless that is absurdly far."""


@dataclass(frozen=True)
class OneModel:
    """A prompt or a sequence classifier, whose encoder gives "logits" itself, and "vectors" if it can."""

    reader: Reader

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        outputs = self.reader.means(rows)
        advance(len(rows))
        return Outputs(outputs["logits"], [outputs["vectors"]] if "vectors" in outputs else [])


class Static:
    """The static student: a text's summed token vectors, under a linear layer. It cuts no text short.

    `vectors` has a row for each token, whose length is that token's weight in a text.
    """

    def __init__(self, tokenizer: Tokenizer, vectors: ArrayLike, weight: ArrayLike, bias: ArrayLike) -> None:
        self.tokenizer, self._words = tokenizer, WordTokenizer(tokenizer)
        self.vectors, self.weight, self.bias = (
            np.asarray(each).astype(np.float32, copy=False) for each in (vectors, weight, bias)
        )

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        features = features_of([list(map(self._sum, texts)) for texts in zip(*rows, strict=True)])
        advance(len(rows))
        return Outputs(features @ self.weight.T + self.bias, [features])

    def _sum(self, text: str) -> Floats:
        if len(text) <= _PASSAGE_CHARACTERS:
            return summed(self.vectors, self._words(text))
        # Each token takes a kilobyte or two until it is added, so a huge text would fill the memory.
        return np.sum([summed(self.vectors, self._words(part)) for part in _PASSAGE.findall(text)], axis=0)


def summed(vectors: Floats, ids: NDArray[np.int64]) -> Floats:
    """Return the sum of the tokens' vectors, as a product, which is a third quicker than `sum`."""
    return _ones(len(ids)).dot(vectors.take(ids, 0))


@lru_cache(256)
def _ones(count: int) -> Floats:
    return np.ones(count, np.float32)


def features_of(sums: Sequence[Sequence[Floats]]) -> Floats:
    """Return each text's sum, scaled to length 1. For a pair u and v: u, v, |u - v| and u v.

    `sums` has those of the rows' first texts, and then of their second if they are pairs.
    """
    directions = np.array(sums)
    directions /= np.sqrt(np.vecdot(directions, directions))[..., None].clip(1e-12)
    if len(directions) == 1:
        return directions[0]
    first, second = directions
    return np.concatenate([first, second, abs(first - second), first * second], axis=1)
