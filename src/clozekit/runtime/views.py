"""The built-in views, once fitted: from rows of text to vectors, through any `Encoder`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clozekit.runtime.encoder import Floats, Reader
from clozekit.runtime.rows import Row

Question = tuple[Row, int]
"""A row, and the index of a class that it may have."""

COSINE_WEIGHT = 2.0
"""Scales a pair's one cosine similarity so that it counts about half as much as all its differences."""


class FittedView(Protocol):
    def transform(self, rows: Sequence[Row]) -> Floats:
        """Return a vector for each row."""


@dataclass(frozen=True)
class Cloze:
    """A masked LM's vector at the mask."""

    reader: Reader

    def transform(self, rows: Sequence[Row]) -> Floats:
        return self.reader.means(rows)["vectors"]


@dataclass(frozen=True)
class Embedding:
    """A text's embedding. For a pair: how the two differ, and how alike they are."""

    reader: Reader
    prompt: str
    lower_case: bool
    cosine_weight: float = COSINE_WEIGHT

    def transform(self, rows: Sequence[Row]) -> Floats:
        first, *others = (self.reader.means(column)["vectors"] for column in self.columns(rows))
        comparisons = []
        for other in others:  # A template may read more than two columns.
            comparisons += [abs(first - other), self.cosine_weight * (first * other).sum(1, keepdims=True)]
        return np.concatenate(comparisons, axis=1) if others else first

    def columns(self, rows: Sequence[Row]) -> list[list[Row]]:
        """Return each column's texts as the model reads them: each by itself, after the prompt."""
        return [[(self.prompted(text),) for text in texts] for texts in zip(*rows, strict=True)]

    def prompted(self, text: str) -> str:
        text = self.prompt + self.reader.tokenizer.folded(text.strip())
        return text.lower() if self.lower_case else text


@dataclass(frozen=True)
class Entailment:
    """The log-odds of each class's hypothesis. With none, the vector from which the model judges a pair."""

    reader: Reader
    hypotheses: list[str]

    def transform(self, rows: Sequence[Row]) -> Floats:
        if not self.hypotheses:
            return self.reader.means(as_pairs(rows))["vectors"]
        classes = range(len(self.hypotheses))
        return self.log_odds([(row, label) for row in rows for label in classes]).reshape(len(rows), -1)

    def log_odds(self, questions: Sequence[Question]) -> Floats:
        pairs = [(text, self.hypotheses[label]) for (text,), label in questions]
        return self.reader.maxima(pairs)["log_odds"][:, 0]  # A text entails whatever any part of it does.


def as_pairs(rows: Sequence[Row]) -> list[Row]:
    """Return each row's first text, with the others joined. A template may read more than two columns."""
    return [(first, " ".join(others)) for first, *others in rows]
