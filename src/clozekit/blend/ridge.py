"""Ridge regression on several views of a text, in closed form, starting from the classes' names.

Let X hold the rows' joined views and Y their labels as 0 and 1, both centred, with each row times the square
root of its weight. The head's coefficients W minimise

    ‖Y - X W‖² + λ ‖W - W₀‖²,    so    W = W₀ + (XᵀX + λI)⁻¹ Xᵀ (Y - X W₀).

The prior mean W₀ = Σ_v t_v N_v is what the classes' names predict: N_v scores a row by its likeness to each
name in view v, and t_v, the trust in that view's names, is learnt from the rows.

With the thin SVD X = U S Vᵀ and the shrinkage F = S² / (S² + λ), the fit is

    W = W₀ + V (S / (S² + λ)) Uᵀ (Y - X W₀).

The bias is b = β f - x̄ W, with f the classes' frequencies and x̄ the mean row. Had row i been left out,
with W₀ and the views' centres kept as they are, its error would be its error now over 1 - h_i, where the
leverage is h_i = w_i / Σw + Σ_k U_ik² F_k. Near repeats would give a row away, so they are left out with it:
their errors e become (I - H)⁻¹ e, where H_ij = w_j / Σw + √(w_j / w_i) Σ_k U_ik U_jk F_k among those rows.
Everything is computed in U's basis, so no matrix has a cell for every row and class.

The constants are fixed, because a few dozen rows would overfit any search for them.

Before the fit, the directions in which the unlabelled texts vary most are stretched, since classes tend to
differ there. This is the opposite of whitening. Ridge regression on stretched rows penalises those directions
less, so a few labelled rows are not spent on their own accidents. The map is linear, so it folds into the
coefficients.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.runtime import head as runtime_head
from clozekit.runtime.encoder import Floats
from clozekit.runtime.head import RidgeHead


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


def fit_stretch(rows: Tensor, strength: float) -> Stretch | None:
    """Return None if the centred `rows` are too few or alike to show a direction. `strength` is up to 1."""
    singular, directions = _principal_axes(rows.numpy().tobytes(), rows.shape[1])
    rank = int((singular > 1e-3 * singular[0]).sum())
    if not (count := min(_MOST_DIRECTIONS, rank // _ROWS_FOR_A_DIRECTION)):
        return None
    factors = (singular[:count] / singular[count]) ** (_POWER * strength)
    stretched = torch.cat([factors * singular[:count], singular[count:]])
    return Stretch(directions[:count], factors, singular.norm() / stretched.norm())


@lru_cache(2)
def _principal_axes(rows: bytes, width: int) -> tuple[Tensor, Tensor]:
    """Return the singular values and the first directions.

    The folds of `check` are separate fits on the same unlabelled rows, and the cache saves them a third.
    """
    matrix = torch.frombuffer(bytearray(rows), dtype=torch.float32).view(-1, width)
    _, singular, ut_x = _thin_svd(matrix.double())  # Squares in 32 bits are too coarse to tell the rank.
    return singular.float(), F.normalize(ut_x[:_MOST_DIRECTIONS]).float()


def _thin_svd(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, S and S Vᵀ. They come from the smaller Gram matrix, in a fraction of an SVD's time."""
    if len(rows) <= rows.shape[1]:
        squares, u = _eigen(rows @ rows.T)
        return u, squares.clamp(min=0).sqrt(), u.T @ rows
    _, v = _eigen(rows.T @ rows)
    s = (u_s := rows @ v).norm(dim=0)
    return u_s / s.clamp(min=1e-12), s, s[:, None] * v.T


def _eigen(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors, the greatest first."""
    values, vectors = torch.linalg.eigh(gram.double())  # In 32 bits it may not converge if rows are alike.
    return values.flip(-1).to(gram.dtype), vectors.flip(-1).to(gram.dtype)


_PENALTY = 0.5
"""λ. Rows have length 1, so a direction that only one row has is fitted by two thirds."""
_TRUST_DEVIATION = 0.15
"""The standard deviation of the prior on each t_v: wide enough that a few rows can overrule the names."""
_FREQUENCY_SHARE = 0.5
"""β: how much of a class's frequency goes into its bias. With all of it rare classes are seldom predicted,
and with none of it accuracy falls."""


@dataclass(frozen=True)
class RidgeFit:
    head: RidgeHead
    views: list[Tensor]
    targets: Tensor
    row_weights: Tensor
    hat_root: Tensor
    """R, where R Rᵀ is the hat matrix of the rows that are scaled by the roots of their weights."""
    groups: Tensor
    """A number for each row, which near repeats share."""

    def left_out_scores(self, rows: Tensor) -> Tensor:
        """The scores that some training rows, by index, would get from a fit without their groups."""
        labels, errors = self._labels_and_errors(rows)
        errors /= 1 - self.hat_root[rows].square().sum(1, keepdim=True)
        groups = self.groups[rows]
        for group in groups[self.groups.bincount()[groups] > 1].unique():
            members = (self.groups == group).nonzero()[:, 0]
            places = torch.searchsorted(members, rows[groups == group])
            errors[groups == group] = self._left_out_errors(members)[places]
        return labels - errors

    def _left_out_errors(self, rows: Tensor) -> Tensor:
        """Of rows that are left out together. By the SVD of their part of R, since they may be thousands."""
        roots = self.row_weights[rows, None].sqrt().clamp(min=1e-6)
        errors = roots * self._labels_and_errors(rows)[1]
        u, s, _ = torch.linalg.svd(self.hat_root[rows], full_matrices=False)
        growth = s**2 / (1 - s**2).clamp(min=1e-6)
        return (errors + (u * growth) @ (u.T @ errors)) / roots

    def _labels_and_errors(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        classes = len(self.head.bias)
        scores = torch.from_numpy(self.head([view[rows].numpy() for view in self.views]))
        frequencies = _class_frequencies(self.targets, self.row_weights, classes)
        # The bias has only β of the frequencies, so the labels are shifted by the rest to compare.
        labels = self.targets[rows] if self.targets.ndim == 2 else F.one_hot(self.targets[rows], classes)
        exact = labels - (1 - _frequency_share(self.targets)) * frequencies
        return exact, exact - scores


def joined(views: Sequence[Tensor], centres: Sequence[Tensor]) -> Tensor:
    """Return the rows as the fitted head will read them."""
    return torch.from_numpy(runtime_head.joined(as_arrays(views), as_arrays(centres)))


def fit_ridge(
    views: Sequence[ViewFeatures],
    targets: Tensor,
    row_weights: Tensor,
    classes: int,
    stretch: Stretch | None = None,
    groups: Tensor | None = None,
) -> RidgeFit:
    """`targets` are class indices, or rows of 0 and 1. A row of weight 1 counts as one observation.

    With `stretch`, X holds the stretched rows, and the head that is returned reads plain ones. `groups` are
    as in `RidgeFit`. By default each row is its own.
    """
    total, roots = row_weights.sum(), row_weights.sqrt()[:, None]
    features = [view.rows for view in views]
    centres = [row_weights @ view / total for view in features]
    rows = stretch(joined(features, centres)) if stretch else joined(features, centres)
    mean_row, frequencies = row_weights @ rows / total, _class_frequencies(targets, row_weights, classes)

    u, s, ut_x = _thin_svd(roots * (rows - mean_row))
    shrinkage = s**2 / (s**2 + _PENALTY)
    ut_y = _class_sums(roots * u, targets, classes).T - torch.outer((roots * u).sum(0), frequencies)

    cells = total * classes - 1  # For the variance over all of Y's cells.
    label_variance = total * (frequencies * (1 - frequencies)).sum() / cells
    priors = _name_priors(views, classes, ut_x, label_variance, cells)
    expected = torch.tensor([view.trust.in_ridge for view in views])
    trusts = _trusts(ut_x @ priors, ut_y, shrinkage, label_variance, expected)
    prior = (trusts[:, None, None] * priors).sum(0)

    coefficients = prior + ut_x.T @ ((ut_y - ut_x @ prior) / (s**2 + _PENALTY)[:, None])
    bias = _frequency_share(targets) * frequencies - mean_row @ coefficients
    coefficients = stretch(coefficients.T).T if stretch else coefficients
    widths = [len(centre) for centre in centres]
    head = RidgeHead(torch.cat(centres).numpy(), widths, coefficients.contiguous().numpy(), bias.numpy())
    hat_root = torch.cat([roots / total.sqrt(), u * shrinkage.sqrt()], dim=1)
    return RidgeFit(
        head, features, targets, row_weights, hat_root, torch.arange(len(rows)) if groups is None else groups
    )


def ridge_memory(rows: int, widths: Sequence[int], classes: int) -> int:
    """The bytes that `fit_ridge` holds at its peak, with its input. It errs on the low side."""
    width, views = sum(widths), len(widths)
    rank = min(rows, width)
    throughout = rows * (2 * width + rank)  # The views, X and U.
    for_svd, for_names = 2 * rows * width, classes * ((views + 2) * width + 3 * views * rank)
    return 4 * (throughout + max(for_svd, for_names))


def _class_frequencies(targets: Tensor, row_weights: Tensor, classes: int) -> Tensor:
    return _class_sums(row_weights[:, None], targets, classes)[:, 0] / row_weights.sum()


def _class_sums(values: Tensor, targets: Tensor, classes: int) -> Tensor:
    if targets.ndim == 2:
        return targets.T @ values
    return values.new_zeros(classes, values.shape[1]).index_add_(0, targets, values)


def _frequency_share(targets: Tensor) -> float:
    """The classes of a multi-label task do not compete, so each can have all of its frequency."""
    return 1.0 if targets.ndim == 2 else _FREQUENCY_SHARE


def _name_priors(
    views: Sequence[ViewFeatures], classes: int, ut_x: Tensor, label_variance: Tensor, cells: Tensor
) -> Tensor:
    """Each N_v: a view's names as weights over all the views, scaled so that X N_v varies as much as Y."""
    names = [torch.zeros(classes, view.rows.shape[1]) if view.names is None else view.names for view in views]
    priors = []
    for block in torch.block_diag(*((each - each.mean(0)).T for each in names)).split(classes, dim=1):
        deviation = ((ut_x @ block).square().sum() / cells).sqrt()
        # A few rows may hardly vary along the names, so what a random direction would show is a floor.
        priors.append(block * label_variance.sqrt() / max(deviation.item(), block.std().item(), 1e-9))
    return torch.stack(priors)


def _trusts(
    scores: Tensor, ut_y: Tensor, shrinkage: Tensor, label_variance: Tensor, expected: Tensor
) -> Tensor:
    """The posterior mean of t in Y = Σ_v t_v X N_v + error. `scores` holds each Uᵀ X N_v.

    Ridge regression takes the errors' covariance for σ² (I + X Xᵀ / λ), whose inverse is (1 - F) / σ² in
    U's basis. Names that mislead get no trust, rather than a negative one.
    """
    classes = ut_y.shape[1]
    # A row's variance, σ² (1 + 1 / λ), is that of the labels. Only classes - 1 of Y's columns are free.
    noise_precision = (1 + 1 / _PENALTY) * (1 - 1 / classes) / label_variance.clamp(min=1e-12)
    whitened = (noise_precision * (1 - shrinkage)[:, None] * scores).flatten(1)
    precision = whitened @ scores.flatten(1).T + torch.eye(len(scores)) / _TRUST_DEVIATION**2
    evidence = whitened @ ut_y.flatten() + expected / _TRUST_DEVIATION**2
    return torch.linalg.solve(precision, evidence).clamp(min=0)
