"""Scoring classes with no Transformer: a vector for each token, their sum for a text, and a linear layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from clozekit.data.examples import Row
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.words import WordTokenizer

Tokens = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Some texts' ids end to end, and how many each text has."""


@dataclass(frozen=True, eq=False)
class TokenVectors:
    """It reads a text of any length whole, and always on the CPU, since tokenising is most of its work."""

    tokenizer: Tokenizer
    vectors: Tensor
    """A row for each token. Its length is that token's weight in a text."""
    weight: Tensor
    bias: Tensor

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        """The logits, and the features that they come from."""
        features = features_of(tokenised(self._words, rows), self.vectors)
        advance(len(rows))
        return Outputs(F.linear(features, self.weight, self.bias).numpy(), [features.numpy()])

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return {}

    @property
    def backbones(self) -> list[Any]:
        return []

    def describe(self) -> dict[str, Any]:
        return {}

    def state(self) -> dict[str, Any]:
        """The vectors were rounded to 16 bits in the fit, so storing them that way loses nothing."""
        return {
            "tokenizer": self.tokenizer,
            "vectors": self.vectors.half(),
            "weight": self.weight,
            "bias": self.bias,
        }

    @cached_property
    def _words(self) -> WordTokenizer:
        return WordTokenizer(self.tokenizer)


def features_of(columns: Sequence[Tokens], vectors: Tensor) -> Tensor:
    """A text's summed token vectors, scaled to length 1. For a pair u and v: u, v, |u - v| and u v."""
    first, *others = (F.normalize(_sums(*column, vectors), dim=1) for column in columns)
    if not others:
        return first
    (second,) = others
    return torch.cat([first, second, (first - second).abs(), first * second], dim=1)


def tokenised(words: WordTokenizer, rows: Sequence[Row]) -> list[Tokens]:
    """The rows' first texts, and their second if they are pairs."""
    return [words(texts) for texts in zip(*rows, strict=True)]


def _sums(ids: NDArray[np.int64], counts: NDArray[np.int64], vectors: Tensor) -> Tensor:
    starts = counts.cumsum() - counts
    return F.embedding_bag(torch.from_numpy(ids), vectors, torch.from_numpy(starts), mode="sum")
