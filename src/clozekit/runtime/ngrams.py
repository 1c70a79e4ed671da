"""Hashed character n-grams. The buckets are those of scikit-learn's `HashingVectorizer`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.encoder import Floats
from clozekit.runtime.rows import CHARACTERS_AT_ONCE, Row, in_groups

_SIZES = range(3, 6)
_BUCKETS = 2**20


@dataclass(frozen=True)
class Ngrams:
    """TF-IDF at length 1, with a column for each of some hash `buckets`."""

    buckets: NDArray[Any]
    idf: NDArray[Any]

    def transform(self, rows: Sequence[Row]) -> Floats:
        width = len(self.buckets)
        columns = np.full(_BUCKETS, width, dtype=np.int32)  # A last column counts all other n-grams.
        columns[self.buckets] = np.arange(width)
        vectors = np.zeros((len(rows), width), dtype=np.float32)
        for vector, buckets in zip(vectors, ngram_buckets([" ".join(row) for row in rows]), strict=True):
            counts = np.bincount(columns[buckets], minlength=width + 1)[:-1]
            found = counts.nonzero()[0]
            weights = (1 + np.log(counts[found])) * self.idf[found]
            vector[found] = weights / max(np.linalg.norm(weights), 1e-12)
        return vectors


def ngram_buckets(texts: Sequence[str]) -> Iterator[NDArray[np.int64]]:
    """Yield for each text the buckets of its words' n-grams. A word that recurs is hashed only once.

    Of a huge text only the start is read, which is still far more than any other view reads.
    """
    for group in in_groups([(text[:CHARACTERS_AT_ONCE],) for text in texts]):
        split = [text.lower().split() for (text,) in group]
        ngrams = {word: _ngrams(f" {word} ") for word in set(chain.from_iterable(split))}
        buckets = abs(_murmur3(list(chain.from_iterable(ngrams.values()))).astype(np.int64)) % _BUCKETS
        ends = pairwise([0, *accumulate(map(len, ngrams.values()))])
        by_word = {word: buckets[first:last] for word, (first, last) in zip(ngrams, ends, strict=True)}
        for words in split:
            yield np.concatenate([buckets[:0], *map(by_word.__getitem__, words)])


def _ngrams(word: str) -> list[bytes]:
    return [
        word[start : start + size].encode(errors="replace")
        for size in _SIZES
        for start in range(len(word) - size + 1)
    ]


def _murmur3(keys: list[bytes]) -> NDArray[np.int32]:
    """Appleby's 32-bit MurmurHash3, with the seed 0, for all the keys at once."""
    lengths, hashes = np.array(list(map(len, keys)), dtype=np.uint32), np.zeros(len(keys), dtype=np.uint32)
    most_blocks = max(_SIZES)  # A character takes 4 bytes at most, and so does a block.
    blocks = np.array(keys, dtype=f"S{4 * most_blocks}").view("<u4").reshape(-1, most_blocks)
    for number, block in enumerate(blocks.T, start=1):
        hashes ^= _rotated(block * 0xCC9E2D51, 15) * 0x1B873593  # A block of padding changes nothing.
        hashes = np.where(lengths >= 4 * number, _rotated(hashes, 13) * 5 + 0xE6546B64, hashes)
    hashes ^= lengths
    hashes = (hashes ^ hashes >> 16) * 0x85EBCA6B
    hashes = (hashes ^ hashes >> 13) * 0xC2B2AE35
    return (hashes ^ hashes >> 16).view(np.int32)


def _rotated(values: NDArray[Any], bits: int) -> NDArray[Any]:
    return values << bits | values >> (32 - bits)
