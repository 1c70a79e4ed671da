"""The default method's head, once fitted: from the views' vectors to the classes' logits.

With z the names' logits, a class that has rows gets the logit  ridge + s z,  where s is the names' share. The
rows say nothing about a class that has none. So such a class keeps the probability that softmax(z) gives it,
and the others divide the rest. With no rows at all that leaves the names alone, and each labelled row moves
the answer on from there.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from clozekit.runtime.encoder import Arrays, Floats


@dataclass(frozen=True)
class RidgeHead:
    """A linear layer on the joined views. It reads as many views as it has widths."""

    centre: Floats
    """The views' means, end to end."""
    widths: list[int]
    coefficients: Floats
    bias: Floats

    def __call__(self, views: Sequence[Floats]) -> Floats:
        centres = np.split(self.centre, np.cumsum(self.widths)[:-1])
        return joined(views[: len(self.widths)], centres) @ self.coefficients + self.bias

    def at_temperature(self, temperature: float) -> Self:
        return replace(self, coefficients=self.coefficients / temperature, bias=self.bias / temperature)


@dataclass(frozen=True)
class NameHead:
    """Scores each class by how alike a row and the class's name are."""

    coefficients: Floats
    bias: Floats

    def __call__(self, views: Sequence[Floats]) -> Floats:
        return np.concatenate(views, axis=1) @ self.coefficients + self.bias


@dataclass(frozen=True)
class Head:
    ridge: RidgeHead | None
    """None where fewer than two classes have rows."""
    names: NameHead | None = None
    names_share: float = 0.0
    ridge_classes: list[int] | None = None
    """The classes that `ridge` scores, if those are not all."""
    offsets: Floats | None = None
    """Added to the classes' logits."""

    def __call__(self, views: Sequence[Floats]) -> Floats:
        return self.combined(views, self.ridge(views) if self.ridge else None)

    def combined(self, views: Sequence[Floats], ridge_logits: Floats | None) -> Floats:
        """Return the classes' logits, given those of the ridge regression."""
        logits = ridge_logits if self.names is None else self._with_names(self.names(views), ridge_logits)
        assert logits is not None
        return logits if self.offsets is None else logits + self.offsets

    def arrays(self) -> Arrays:
        """Return the head as a saved model and an export store it. A part that it lacks is left out."""
        stored: dict[str, Any] = {
            "names_share": self.names_share,
            "ridge_classes": self.ridge_classes,
            "offsets": self.offsets,
        }
        if ridge := self.ridge:
            stored |= {"ridge_centre": ridge.centre, "ridge_widths": ridge.widths}
            stored |= {"ridge_coefficients": ridge.coefficients, "ridge_bias": ridge.bias}
        if names := self.names:
            stored |= {"names_coefficients": names.coefficients, "names_bias": names.bias}
        return {name: np.asarray(each) for name, each in stored.items() if each is not None}

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Any]) -> Self:
        arrays = {name: np.asarray(each) for name, each in stored.items()}
        ridge = names = None
        if "ridge_bias" in arrays:
            centre, widths = arrays["ridge_centre"], arrays["ridge_widths"].tolist()
            ridge = RidgeHead(centre, widths, arrays["ridge_coefficients"], arrays["ridge_bias"])
        if "names_bias" in arrays:
            names = NameHead(arrays["names_coefficients"], arrays["names_bias"])
        known = arrays["ridge_classes"].tolist() if "ridge_classes" in arrays else None
        return cls(ridge, names, float(arrays["names_share"]), known, arrays.get("offsets"))

    def _with_names(self, by_name: Floats, ridge_logits: Floats | None) -> Floats:
        if ridge_logits is None:
            return by_name
        if (known := self.ridge_classes) is None:
            return ridge_logits + self.names_share * by_name
        logits = ridge_logits + self.names_share * by_name[:, known]
        by_name[:, known] = logits - _log_sum_exp(logits) + _log_sum_exp(by_name[:, known])
        return by_name


def joined(views: Sequence[Floats], centres: Sequence[Floats]) -> Floats:
    """Return the views side by side, each centred and of the same length, so that a row has length 1."""
    centred = [view - centre for view, centre in zip(views, centres, strict=True)]
    parts = [view / np.linalg.norm(view, axis=1, keepdims=True).clip(1e-12) for view in centred]
    return np.concatenate(parts, axis=1) / math.sqrt(len(parts))


def _log_sum_exp(logits: Floats) -> Floats:
    largest = logits.max(1, keepdims=True)
    return largest + np.log(np.exp(logits - largest).sum(1, keepdims=True))
