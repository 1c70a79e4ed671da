"""LM-BFF's demonstrations: after the query, one answered training row of each class (Gao et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clozekit.data.examples import Row, text_key
from clozekit.models.backbone import Backbone
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.objective import Labelled
from clozekit.runtime.predictor import Advance, no_progress
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer

_ROWS_AT_ONCE = 256
"""Each becomes several long inputs."""


class Embedder(Protocol):
    """A fitted view, whose vectors have length 1."""

    @property
    def backbones(self) -> list[Backbone]: ...

    def transform(self, rows: Sequence[Row]) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class Query(Encoded):
    """A row in the template, with what it takes to choose its demonstrations."""

    texts: Row
    vector: NDArray[np.float32] | None


@dataclass(frozen=True, eq=False)
class Pool:
    """The training rows, from which demonstrations are drawn."""

    rows: list[Row]
    targets: NDArray[np.int64]
    embedder: Embedder | None
    vectors: NDArray[np.float32] | None
    draws: NDArray[np.float32]
    """For each draw of a prediction, a random priority for each row. They are fixed at the fit, so that an
    answer is the same every time, and in any batch."""

    @classmethod
    def of(cls, rows: list[Row], targets: Tensor, embedder: Embedder | None, draws: int) -> "Pool":
        vectors = _embedded(embedder, rows) if embedder else None
        return cls(rows, targets.numpy(), embedder, vectors, torch.rand(draws, len(rows)).numpy())

    def queries(self, pattern: Pattern, rows: Sequence[Row]) -> list[Encoded]:
        vectors = _embedded(self.embedder, rows) if self.embedder else [None] * len(rows)
        return [
            Query(**vars(encoded), texts=row, vector=vector)
            for encoded, row, vector in zip(pattern.encode(rows), rows, vectors, strict=True)
        ]

    def choose(self, query: Query, draws: NDArray[np.float32]) -> NDArray[np.int64]:
        """For each draw, a row of each class: that of highest priority in the half nearest to the query.

        The query's own text is never chosen, so a class that has no other goes without.
        """
        is_other = self._texts != self._text_numbers.get(text_key(query.texts), -1)
        likeness = None if self.vectors is None or query.vector is None else self.vectors @ query.vector
        chosen = []
        for target in np.unique(self.targets[is_other]):
            rows = np.flatnonzero(is_other & (self.targets == target))
            if likeness is not None:
                rows = rows[np.argsort(-likeness[rows], kind="stable")[: max(1, len(rows) // 2)]]
            chosen.append(rows[draws[:, rows].argmax(1)])
        return np.array(chosen, dtype=np.int64).reshape(-1, len(draws)).T

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("rows", "targets", "embedder", "vectors", "draws")}

    @cached_property
    def _text_numbers(self) -> dict[Any, int]:
        """The repeats of a text share a number."""
        return {text_key(row): number for number, row in enumerate(self.rows)}

    @cached_property
    def _texts(self) -> NDArray[np.int64]:
        return np.array([self._text_numbers[text_key(row)] for row in self.rows])


class DemonstratedPrompt(ClozePrompt):
    """It trains and infers on rows from `Pool.queries`, to which it adds the demonstrations itself."""

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer, pool: Pool) -> None:
        super().__init__(backbone, pattern, verbalizer)
        self.pool = pool
        self.demonstrations = [
            _answered(row, verbalizer.tokens[target][0])
            for row, target in zip(pattern.encode(pool.rows), pool.targets, strict=True)
        ]

    def inputs(self, query: Encoded, draws: NDArray[np.float32]) -> list[Encoded]:
        """For each draw, the query with its demonstrations. What overflows is cut from the end."""
        assert isinstance(query, Query)
        inputs = []
        for chosen in self.pool.choose(query, draws):
            ids = np.concatenate([query.ids, *(self.demonstrations[row] for row in chosen)])
            if len(ids) > self.pattern.max_length:
                ids = np.append(ids[: self.pattern.max_length - 1], ids[-1])  # The end token stays.
            added = (0, len(ids) - len(query))
            roles = np.pad(query.roles, added, constant_values=Role.TEXT)
            inputs.append(Encoded(ids, roles, np.pad(query.segments, added), query.truncated))
        return inputs

    def loss(self, examples: Labelled) -> Tensor:
        """Every step draws afresh."""
        draws = torch.rand(len(examples), 1, len(self.pool.rows)).numpy()
        rows = [self.inputs(query, draw)[0] for query, draw in zip(examples.rows, draws, strict=True)]
        return super().loss(replace(examples, rows=rows))

    def infer(self, rows: Sequence[Encoded], advance: Advance = no_progress) -> Tensor:
        """For validation, which takes one draw so that it costs less than training."""
        return super().infer([self.inputs(query, self.pool.draws[:1])[0] for query in rows], advance)

    def logits(self, rows: Sequence[Row], advance: Advance = no_progress) -> Tensor:
        """The mean over the draws."""
        logits = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            queries = self.pool.queries(self.pattern, rows[start : start + _ROWS_AT_ONCE])
            inputs = [each for query in queries for each in self.inputs(query, self.pool.draws)]
            logits.append(super().infer(inputs).unflatten(0, (len(queries), -1)).mean(1))
            advance(len(queries))
        return torch.cat(logits)

    def state(self) -> dict[str, Any]:
        return super().state() | {"pool": self.pool.state()}

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone, *(self.pool.embedder.backbones if self.pool.embedder else [])]


def _embedded(embedder: Embedder, rows: Sequence[Row]) -> NDArray[np.float32]:
    """A pair is read as one text."""
    return embedder.transform([(" ".join(row),) for row in rows])


def _answered(row: Encoded, word: list[int]) -> NDArray[np.int64]:
    """A row's tokens with a label word in the mask's place, and with no start token."""
    start, mask = np.argmax(row.roles != Role.SPECIAL), np.argmax(row.roles == Role.ANSWER)
    return np.concatenate([row.ids[start:mask], word, row.ids[mask + 1 :]])
