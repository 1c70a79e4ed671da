"""Rows as the training loop and the searches take them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from clozekit.models.objective import SINGLE_LABEL, Objective
from clozekit.runtime.tokens import Encoded, Role


@dataclass(frozen=True)
class Labelled:
    """Encoded rows, each with its target and its weight in the loss."""

    rows: list[Encoded]
    targets: Tensor
    weights: Tensor
    objective: Objective = SINGLE_LABEL

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Labelled") -> "Labelled":
        targets, weights = torch.cat([self.targets, other.targets]), torch.cat([self.weights, other.weights])
        return replace(self, rows=self.rows + other.rows, targets=targets, weights=weights)

    def take(self, indices: Sequence[int]) -> "Labelled":
        chosen = list(indices)
        rows = [self.rows[i] for i in chosen]
        return replace(self, rows=rows, targets=self.targets[chosen], weights=self.weights[chosen])

    def sample(self, most: int) -> "Labelled":
        return self.take(torch.randperm(len(self))[:most].tolist()) if len(self) > most else self

    def with_ids(self, role: Role, ids: Sequence[int]) -> "Labelled":
        """The same rows, with other tokens as their triggers or in their template."""
        return replace(self, rows=[row.with_ids(role, ids) for row in self.rows])

    def losses(self, logits: Tensor) -> Tensor:
        """Each row's loss, times its weight."""
        return self.weights * self.objective.losses(logits, self.targets)

    def accuracy(self, logits: Tensor) -> float:
        """The share of the rows' weight that is on right answers."""
        is_right = self.objective.is_right(logits, self.targets)
        return (self.weights[is_right].sum() / self.weights.sum()).item()
