"""What a head learns from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from clozekit.runtime.encoder import Floats


@dataclass(frozen=True)
class NameTrust:
    """How far a view's vectors for the classes' names are believed, before any labelled row is seen."""

    in_ridge: float = 0.0
    """The mean of the ridge head's prior on its trust in them."""
    share: float = 1.0
    """Its weight among the views, where classes are scored by their names alone."""
    centring: float = 0.5
    """There, how much of a class's mean score is put down to the model's bias, and not to frequency."""


@dataclass(frozen=True)
class ViewFeatures:
    """One view's vectors."""

    rows: Tensor
    """A vector for each row."""
    names: Tensor | None = None
    """A vector for each class, from its name."""
    trust: NameTrust = NameTrust()

    def take(self, rows: Tensor) -> Self:
        return replace(self, rows=self.rows[rows])


def as_arrays(tensors: Iterable[Tensor]) -> list[Floats]:
    """Return the tensors of a fit as the fitted head takes them. They share their memory."""
    return [tensor.numpy() for tensor in tensors]
