"""Several views under one linear head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from clozekit.data.examples import Row
from clozekit.engine.backbone import Backbone
from clozekit.heads.blend import BlendHead
from clozekit.prompts.pattern import Pattern
from clozekit.prompts.verbalizer import Verbalizer
from clozekit.views.cloze import ClozeView
from clozekit.views.embedding import EmbeddingView
from clozekit.views.reranker import Reranker
from clozekit.views.view import View, row_vectors

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Blend:
    views: list[View]
    head: BlendHead
    reranker: Reranker | None = None

    def logits(self, rows: Sequence[Row], advance: Callable[[int], None]) -> Tensor:
        return self.read(rows, advance)[0]

    def read(self, rows: Sequence[Row], advance: Callable[[int], None]) -> tuple[Tensor, list[Tensor]]:
        """The logits, and each view's vectors."""
        logits, vectors = [], []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            chunk = rows[start : start + _ROWS_AT_ONCE]
            vectors.append([row_vectors(view, chunk) for view in self.views])
            logits.append(self.reranked(chunk, self.head(vectors[-1])))
            advance(len(chunk))
        return torch.cat(logits), [torch.cat(parts) for parts in zip(*vectors, strict=True)]

    def reranked(self, rows: Sequence[Row], logits: Tensor) -> Tensor:
        return self.reranker(rows, logits) if self.reranker else logits

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return truncated_in_any(self.views, rows)

    def describe(self) -> dict[str, Any]:
        if self.verbalizer is None:
            return {}
        words = {str(label): words for label, words in self.verbalizer.words.items()}
        return {"template": self.pattern.template, "verbalizer": words}

    @property
    def pattern(self) -> Pattern:
        """The first masked LM's, or else the first embedder's."""
        if cloze := first_cloze(self.views):
            return cloze.pattern_
        return next(view for view in self.views if isinstance(view, EmbeddingView)).pattern

    @property
    def verbalizer(self) -> Verbalizer | None:
        cloze = first_cloze(self.views)
        return cloze.verbalizer_ if cloze else None

    @property
    def all_views(self) -> list[View]:
        """The head's views, and the reranker's."""
        return [*self.views, self.reranker.view] if self.reranker else self.views

    @property
    def backbones(self) -> list[Backbone]:
        return [backbone for view in self.all_views for backbone in view.backbones]

    def state(self) -> dict[str, Any]:
        return {
            "views": self.views,
            "head": self.head.state(),
            "reranker": self.reranker and self.reranker.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Blend":
        reranker = Reranker.from_state(state["reranker"]) if state.get("reranker") else None
        return cls(state["views"], BlendHead.from_state(state["head"]), reranker)


def first_cloze(views: Sequence[View]) -> ClozeView | None:
    return next((view for view in views if isinstance(view, ClozeView)), None)


def read_rows(views: Sequence[View], rows: Sequence[Row], advance: Callable[[int], None]) -> list[Tensor]:
    """Each view's vectors for `rows`."""
    chunks = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chunk = rows[start : start + _ROWS_AT_ONCE]
        chunks.append([row_vectors(view, chunk) for view in views])
        advance(len(chunk))
    return [torch.cat(parts) for parts in zip(*chunks, strict=True)]


def truncated_in_any(views: Sequence[View], rows: Sequence[Row]) -> dict[int, int]:
    """The rows that some view cuts short, each with the fewest tokens that a view reads of it."""
    shortest: dict[int, int] = {}
    for view in views:
        for row, length in view.truncated(rows).items():
            shortest[row] = min(length, shortest.get(row, length))
    return shortest
