"""The networks that have one model: a prompt or a student. `blend.py` has the default method's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.encoder import Floats, Reader
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.rows import Row
from clozekit.runtime.words import WordTokenizer


@dataclass(frozen=True)
class OneModel:
    """A prompt or a sequence classifier, whose encoder gives "logits" itself, and "vectors" if it can."""

    reader: Reader

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        outputs = self.reader.means(rows)
        advance(len(rows))
        return Outputs(outputs["logits"], [outputs["vectors"]] if "vectors" in outputs else [])


class Static:
    """The static student: a text's summed token vectors, under a linear layer."""

    def __init__(self, folder: Path, state: Mapping[str, str]) -> None:
        from tokenizers import Tokenizer

        self._words = WordTokenizer(Tokenizer.from_file(str(folder / state["tokenizer"])))
        with np.load(folder / state["arrays"]) as arrays:
            self._vectors = arrays["vectors"] * arrays["steps"]
            self._weight, self._bias = arrays["weight"], arrays["bias"]

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        features, *others = map(self._directions, zip(*rows, strict=True))
        if others:
            (second,) = others
            features = np.concatenate([features, second, abs(features - second), features * second], axis=1)
        return Outputs(features @ self._weight.T + self._bias, [features])

    def _directions(self, texts: Sequence[str]) -> Floats:
        ids, counts = self._words(texts)
        ends = counts.cumsum().tolist()
        sums = np.array([self._sum(ids[start:end]) for start, end in pairwise([0, *ends])])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)

    def _sum(self, ids: NDArray[np.int64]) -> Floats:
        if len(ids) > len(self._vectors):  # A vector for each token of a huge text would fill the memory.
            return np.bincount(ids, minlength=len(self._vectors)).astype(np.float32) @ self._vectors
        return self._vectors[ids].sum(0)
