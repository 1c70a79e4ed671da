"""Stretching the directions in which the unlabelled texts vary most, since classes tend to differ there.

This is the opposite of whitening. Ridge regression on stretched rows penalises those directions less, so a
few labelled rows are not spent on their own accidents. The map is linear, so it folds into the coefficients.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_MOST_DIRECTIONS = 64
_ROWS_FOR_A_DIRECTION = 4
"""The directions of a few rows are mostly those rows' own."""
_POWER = 0.4
"""A direction is stretched by its singular value, over that of the first one left alone, to this power."""


@dataclass(frozen=True)
class Stretch:
    """A symmetric map that keeps the rows' mean squared length."""

    directions: Tensor
    factors: Tensor
    scale: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return self.scale * (rows + (rows @ self.directions.T * (self.factors - 1)) @ self.directions)


def fit_stretch(rows: Tensor) -> Stretch | None:
    """`rows` are centred. None if they are too few or too alike to show any direction."""
    _, singular, directions = torch.linalg.svd(rows, full_matrices=False)
    rank = int((singular > 1e-3 * singular[0]).sum())
    if not (count := min(_MOST_DIRECTIONS, rank // _ROWS_FOR_A_DIRECTION)):
        return None
    factors = (singular[:count] / singular[count]) ** _POWER
    stretched = torch.cat([factors * singular[:count], singular[count:]])
    return Stretch(directions[:count], factors, singular.norm() / stretched.norm())
