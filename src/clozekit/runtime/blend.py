"""The default method, once fitted: rows → views → head → reranker."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clozekit.runtime.encoder import Floats
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.rows import Row
from clozekit.runtime.shortlist import Shortlist
from clozekit.runtime.views import FittedView, Question

_ROWS_AT_ONCE = 512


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
class Blend:
    views: Sequence[FittedView]
    head: Callable[[Sequence[Floats]], Floats]
    reranker: Reranker | None = None

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        """Return the logits, and each view's vectors."""
        logits, vectors = [], []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            chunk = rows[start : start + _ROWS_AT_ONCE]
            vectors.append(self.vectors(chunk))
            logits.append(self.reranked(chunk, self.head(vectors[-1])))
            advance(len(chunk))
        return Outputs(np.concatenate(logits), [np.concatenate(each) for each in zip(*vectors, strict=True)])

    def vectors(self, rows: Sequence[Row]) -> list[Floats]:
        return [view.transform(rows) for view in self.views]

    def reranked(self, rows: Sequence[Row], logits: Floats) -> Floats:
        return self.reranker(rows, logits) if self.reranker else logits
