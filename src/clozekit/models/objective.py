"""What training aims at: labelled rows, their targets, and the loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.labels import Label, LabelSet, RowLabel
from clozekit.metrics import indicator_matrix
from clozekit.runtime.tokens import Encoded, Role


class Objective(Protocol):
    def targets(self, labels: Sequence[RowLabel], classes: Sequence[Label]) -> Tensor: ...

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """One for each row."""

    def is_right(self, logits: Tensor, targets: Tensor) -> Tensor: ...


class SingleLabel:
    """Each row has one class, so its probabilities sum to 1."""

    def targets(self, labels: Sequence[Label], classes: Sequence[Label]) -> Tensor:
        """Each row's class index."""
        index = {label: number for number, label in enumerate(classes)}
        return torch.tensor([index[label] for label in labels], dtype=torch.int64)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each row's cross-entropy. A soft target, a row of probabilities, may stand for a class index."""
        return F.cross_entropy(logits, targets, reduction="none")

    def is_right(self, logits: Tensor, targets: Tensor) -> Tensor:
        return logits.argmax(1) == (targets if targets.ndim == 1 else targets.argmax(1))


class MultiLabel:
    """A row has any number of classes, each a yes-or-no question of its own."""

    def targets(self, labels: Sequence[LabelSet], classes: Sequence[Label]) -> Tensor:
        """A row of 0 and 1 for each row."""
        return torch.from_numpy(indicator_matrix(labels, classes)).float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)

    def is_right(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ((logits >= 0) == (targets >= 0.5)).all(1)


SINGLE_LABEL, MULTI_LABEL = SingleLabel(), MultiLabel()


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

    def between(self, start: int, stop: int) -> "Labelled":
        """Return some neighbouring rows. Unlike `take`, it sends no indices to a GPU."""
        part = slice(start, stop)
        return replace(self, rows=self.rows[part], targets=self.targets[part], weights=self.weights[part])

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
