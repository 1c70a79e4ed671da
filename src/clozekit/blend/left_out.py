"""Testing a fit on its own labelled rows, by the answer that each would have got had it been left out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from clozekit.blend.training_set import Stage, TrainingSet, Tuning
from clozekit.data.examples import Examples
from clozekit.data.repeats import conflicts
from clozekit.methods.base.accuracy import MOST_ROWS
from clozekit.runtime.encoder import Floats

_MOST_SCORES = 2**22
"""Rows times classes."""
_NO_SUCH_CLASS = -1e4
"""The logit of a class that the fit would not have had."""
_LEAST_GAIN, _STANDARD_ERRORS = 0.05, 2.0
"""A fall in the Brier score is clear if it is over both of these."""


@dataclass(frozen=True)
class LeftOut:
    """One row of each group of near repeats. A row that was tuned on is scored with its earlier vectors."""

    examples: Examples
    targets: NDArray[np.int64]
    logits: Floats
    are_alone: NDArray[np.bool_]
    """Whether a row is its class's only one. Such rows are the evidence for classes not yet seen."""
    _positions: list[torch.Tensor]
    """The rows' places in the supervised stage, and then in the tuning."""
    _offsets: Floats

    @classmethod
    def of(cls, data: TrainingSet, supervised: Stage, tuning: Tuning | None) -> Self | None:
        """Return None if no row has a classmate to be judged by."""
        is_multi_label = data.examples.is_multi_label
        groups = len(supervised.features.groups.unique())
        if groups < 2 or (not is_multi_label and supervised.features.are_alone.all()):
            return None
        stages = [supervised, tuning] if tuning else [supervised]
        positions = _one_of_each_group(stages, data)
        examples, are_alone = data.examples.take([]), np.zeros(0, bool)
        for stage, rows in zip(stages, positions, strict=True):
            examples += stage.examples.take(rows.tolist())
            alone = np.zeros(len(rows), bool) if is_multi_label else stage.features.are_alone[rows].numpy()
            are_alone = np.append(are_alone, alone)
        logits = _logits(stages, positions) + data.offsets
        return cls(examples, data.task.targets(examples).numpy(), logits, are_alone, positions, data.offsets)

    def logits_from(self, supervised: Stage, tuning: Tuning | None) -> Floats:
        """Return these rows' left-out logits under another head."""
        return _logits([supervised, tuning] if tuning else [supervised], self._positions) + self._offsets

    def logits_of_known_classes(self) -> Floats:
        """Return the logits where a class exists only through its rows, so a lone row must be missed."""
        logits = self.logits.copy()
        if self.are_alone.any():
            logits[self.are_alone, self.targets[self.are_alone]] = _NO_SUCH_CLASS
        return logits


def clearly_better(logits: Floats, than: Floats, targets: NDArray[np.int64]) -> bool:
    """Whether some left-out logits beat others by enough to be worth a slower model."""
    truth = targets[:, None] == np.arange(logits.shape[1])
    new, old = (np.square(softmax(each, axis=1) - truth).sum(1) for each in (logits, than))
    gains = old - new
    return bool(gains.mean() > max(_LEAST_GAIN, _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))))


def _logits(stages: list[Stage], positions: list[torch.Tensor]) -> Floats:
    pairs = zip(stages, positions, strict=True)
    return np.concatenate([stage.fit.left_out_logits(stage.features.views, rows) for stage, rows in pairs])


def _one_of_each_group(stages: list[Stage], data: TrainingSet) -> list[torch.Tensor]:
    """Return the positions of the rows to score in each stage. The second scores those that it tuned on."""
    groups = [stage.features.groups.tolist() for stage in stages]
    rows = [(number, row) for number, stage in enumerate(stages) for row in range(len(stage.examples))]
    rows = [rows[i] for i in np.random.RandomState(data.task.seed).permutation(len(rows))]
    # Audit rows come first: to stand for their groups, and to be kept if there are too many rows.
    rows.sort(key=lambda each: not stages[each[0]].examples.is_audit(each[1]))
    outvoted = [_outvoted(stage.examples) for stage in stages]
    tuned = set(groups[1]) if len(stages) > 1 else set()
    chosen: dict[int, tuple[int, int]] = {}
    for number, row in rows:
        if row not in outvoted[number] and (number or groups[number][row] not in tuned):
            chosen.setdefault(groups[number][row], (number, row))
    kept = list(chosen.values())[: min(MOST_ROWS, _MOST_SCORES // len(data.task.classes))]
    return [
        torch.tensor([row for each, row in kept if each == number], dtype=torch.int64)
        for number in range(len(stages))
    ]


def _outvoted(examples: Examples) -> set[int]:
    """Return the rows whose label loses the vote among the copies of their text."""
    weights = examples.row_weights()
    return {row for rows in conflicts(examples) for row in sorted(rows, key=weights.__getitem__)[:-1]}
