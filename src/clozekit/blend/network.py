"""The default method's network as an estimator holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.view import View, row_vectors
from clozekit.data.examples import Row
from clozekit.models.backbone import Backbone
from clozekit.runtime.blend import Blend, Cascade, Reranker
from clozekit.runtime.encoder import Floats
from clozekit.runtime.head import Head
from clozekit.runtime.manifest import State
from clozekit.runtime.predictor import Advance, no_progress
from clozekit.runtime.shortlist import Shortlist
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer
from clozekit.text import JsonObject

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class FittedBlend(Blend):
    """The runtime's `Blend`, with what an estimator adds: its models, its prompt and its saved state."""

    views: list[View]
    head: Head

    def view_vectors(self, view: int, rows: Sequence[Row]) -> Floats:
        """Return a view's vectors, checked, since the view may be the user's own."""
        return row_vectors(self.views[view], rows)

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return truncated_in_any(self.views, rows)

    def describe(self) -> JsonObject:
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
        return [*self.views, cast(View, self.reranker.judge)] if self.reranker else self.views

    @property
    def backbones(self) -> list[Backbone]:
        return [backbone for view in self.all_views for backbone in view.backbones]

    def state(self) -> State:
        reranker = self.reranker and {
            "view": self.reranker.judge,
            "shortlist": self.reranker.shortlist.state(),
        }
        cascade = self.cascade and self.cascade.arrays()
        return {"views": self.views, "head": self.head.arrays(), "reranker": reranker, "cascade": cascade}

    @classmethod
    def from_state(cls, state: State) -> Self:
        stored = state["reranker"]
        reranker = stored and Reranker(stored["view"], Shortlist.from_state(stored["shortlist"]))
        cascade = Cascade.from_arrays(arrays) if (arrays := state.get("cascade")) else None
        return cls(state["views"], Head.from_arrays(state["head"]), reranker, cascade)


def first_cloze(views: Sequence[View]) -> ClozeView | None:
    return next((view for view in views if isinstance(view, ClozeView)), None)


def read_rows(views: Sequence[View], rows: Sequence[Row], advance: Advance = no_progress) -> list[Floats]:
    """Each view's vectors for `rows`."""
    chunks = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chunk = rows[start : start + _ROWS_AT_ONCE]
        chunks.append([row_vectors(view, chunk) for view in views])
        advance(len(chunk))
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def truncated_in_any(views: Sequence[View], rows: Sequence[Row]) -> dict[int, int]:
    """The rows that some view cuts short, each with the fewest tokens that a view reads of it."""
    shortest: dict[int, int] = {}
    for view in views:
        for row, length in view.truncated(rows).items():
            shortest[row] = min(length, shortest.get(row, length))
    return shortest
