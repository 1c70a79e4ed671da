"""What the classes' logits mean: from labels to targets, and to the loss."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.labels import Label
from clozekit.metrics import indicator_matrix


class Objective(Protocol):
    def targets(self, labels: Sequence[Any], classes: Sequence[Label]) -> Tensor: ...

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

    def targets(self, labels: Sequence[Any], classes: Sequence[Label]) -> Tensor:
        """A row of 0 and 1 for each row."""
        return torch.from_numpy(indicator_matrix(labels, classes)).float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)

    def is_right(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ((logits >= 0) == (targets >= 0.5)).all(1)


SINGLE_LABEL, MULTI_LABEL = SingleLabel(), MultiLabel()
