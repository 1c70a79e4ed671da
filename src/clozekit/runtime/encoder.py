"""The one seam in predicting: an `Encoder` runs a model on token windows, with torch or with ONNX Runtime."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.rows import Row, RowTokenizer
from clozekit.runtime.tokens import Encoded

Floats = NDArray[np.float32]
Arrays = dict[str, NDArray[Any]]
"""Arrays by name, as a file of them stores them."""


class Encoder(Protocol):
    def __call__(self, windows: Sequence[Encoded], /) -> dict[str, Floats]:
        """Return the model's outputs by name, each with a row for each window."""


@dataclass(frozen=True)
class Reader:
    """An encoder with its tokenizer: rows of text in, and the encoder's outputs for each row out."""

    tokenizer: RowTokenizer
    encoder: Encoder

    def means(self, rows: Sequence[Row]) -> dict[str, Floats]:
        """Return each output's mean over each row's windows."""
        outputs, counts = self._encode(rows)
        return {name: window_means(each, counts) for name, each in outputs.items()}

    def maxima(self, rows: Sequence[Row]) -> dict[str, Floats]:
        """Return each output's maximum over each row's windows."""
        outputs, counts = self._encode(rows)
        return {name: np.maximum.reduceat(each, _starts(counts)) for name, each in outputs.items()}

    def _encode(self, rows: Sequence[Row]) -> tuple[dict[str, Floats], list[int]]:
        """Return the outputs for every window, and how many windows each row has."""
        by_row = self.tokenizer.windows(rows)
        return self.encoder([window for row in by_row for window in row]), list(map(len, by_row))


def window_means(outputs: Floats, counts: Sequence[int]) -> Floats:
    """Return the mean of each row's outputs, given how many windows each row has."""
    if len(outputs) == len(counts):
        return outputs
    return np.divide(np.add.reduceat(outputs, _starts(counts)), np.array(counts)[:, None], dtype=np.float32)


def passes(windows: Sequence[Encoded], tokens: int, padded: bool = False) -> Iterator[list[int]]:
    """Yield the windows' indices in groups of about `tokens`, counting the padding if there is any.

    The longest come first, so that a lack of memory shows at once.
    """
    group: list[int] = []
    size = 0
    for index in sorted(range(len(windows)), key=lambda i: -len(windows[i])):
        if group and size + len(windows[group[0] if padded else index]) > tokens:
            yield group
            group, size = [], 0
        group.append(index)
        size += len(windows[group[0] if padded else index])
    if group:
        yield group


def _starts(counts: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *counts[:-1]])
