"""The default method, once fitted: rows → views → head → reranker. A cascade spares sure rows some views."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.encoder import Arrays, Floats
from clozekit.runtime.head import Head
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.rows import Row
from clozekit.runtime.shortlist import Shortlist
from clozekit.runtime.views import FittedView, Question

_ROWS_AT_ONCE = 512
_FADE = 0.2
"""The share of a cascade's `least_margin` over which the full answer fades in, so rounding causes no jump."""


class Judge(Protocol):
    def log_odds(self, questions: Sequence[Question]) -> Floats:
        """Return the log-odds that each row has the class that it is asked about."""


@dataclass(frozen=True)
class Reranker:
    """An entailment model's second opinion on the rows that the head is unsure of."""

    judge: Judge
    shortlist: Shortlist

    def __call__(self, rows: Sequence[Row], logits: Floats) -> Floats:
        return self.shortlist.scale * logits + self.shortlist.share * self.evidence(rows, logits)

    def evidence(self, rows: Sequence[Row], logits: Floats) -> Floats:
        """Return how far the judge favours each class over the others on its row's shortlist."""

        def log_odds(positions: Iterable[int], classes: Iterable[int]) -> list[float]:
            questions = [(rows[row], int(label)) for row, label in zip(positions, classes, strict=True)]
            distinct = list(dict.fromkeys(questions))
            verdicts = dict(zip(distinct, self.judge.log_odds(distinct).tolist(), strict=True))
            return [verdicts[question] for question in questions]

        return self.shortlist.evidence(logits, log_odds)


@dataclass(frozen=True)
class Cascade:
    """A head on one view, which answers the rows that it is sure of. The other views read only the rest."""

    view: int
    head: Head
    least_margin: float
    """A row is unsure if its two highest logits are closer than this."""

    def refined(self, logits: Floats, full_logits: Callable[[NDArray[np.intp]], Floats]) -> Floats:
        """Return its head's `logits`, with those of the unsure rows replaced by the full head's."""
        gaps, refined = margins(logits), logits.copy()
        if len(unsure := np.flatnonzero(gaps < self.least_margin)):
            weights = ((1 - gaps[unsure, None] / self.least_margin) / _FADE).clip(max=1)
            refined[unsure] += weights * (full_logits(unsure) - logits[unsure])
        return refined

    def arrays(self) -> Arrays:
        """Return it as a saved model and an export store it."""
        return self.head.arrays() | {"view": np.array(self.view), "least_margin": np.array(self.least_margin)}

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Any]) -> Self:
        return cls(int(stored["view"]), Head.from_arrays(stored), float(stored["least_margin"]))


def margins(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return how far each row's highest score is above its second."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return first - second


@dataclass(frozen=True)
class Blend:
    """The default method's `Network`."""

    views: Sequence[FittedView]
    head: Callable[[Sequence[Floats]], Floats]
    reranker: Reranker | None = None
    cascade: Cascade | None = None

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        """Return the logits, and the vectors of each view that reads every row."""
        logits, vectors = [], []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            chunk = rows[start : start + _ROWS_AT_ONCE]
            outputs = self.outputs(chunk)
            logits.append(outputs.logits)
            vectors.append(outputs.vectors if with_vectors else [])
            advance(len(chunk))
        return Outputs(np.concatenate(logits), [np.concatenate(each) for each in zip(*vectors, strict=True)])

    def outputs(self, rows: Sequence[Row], at_hand: Sequence[Floats] | None = None) -> Outputs:
        """Return what `read` does, for one chunk. `at_hand` has the rows' vectors, if they are known."""
        known = dict(enumerate(at_hand or ()))

        def vectors(view: int, positions: NDArray[np.intp]) -> Floats:
            if view in known:
                return known[view][positions]
            return self.view_vectors(view, [rows[row] for row in positions])

        def full_logits(positions: NDArray[np.intp]) -> Floats:
            return self.head([vectors(view, positions) for view in range(len(self.views))])

        every_row, cascade = np.arange(len(rows)), self.cascade
        first_views = [cascade.view] if cascade else range(len(self.views))
        known |= {view: vectors(view, every_row) for view in first_views}
        first = [known[view] for view in first_views]
        logits = cascade.refined(cascade.head(first), full_logits) if cascade else self.head(first)
        return Outputs(self.reranked(rows, logits), first)

    def view_vectors(self, view: int, rows: Sequence[Row]) -> Floats:
        return self.views[view].transform(rows)

    def reranked(self, rows: Sequence[Row], logits: Floats) -> Floats:
        return self.reranker(rows, logits) if self.reranker else logits
