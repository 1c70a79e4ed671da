"""A record of a model's training texts, too vague to confirm any one of them.

It is a Bloom filter with one hash. Every training text matches, and so does about one in three of all other
texts. So one match proves nothing, but a sheet with far more matches than that has training texts in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from clozekit.data.examples import Row, digest, text_id

_MOST_BITS_A_TEXT = 4
_FALSE_ALARMS = 0.001


@dataclass(frozen=True)
class TextFilter:
    bits: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        hashes = set(map(_hash, rows))
        # The sizes are powers of two, so that several versions' filters tell little more than the largest.
        bits = np.zeros(2 ** int(np.log2(_MOST_BITS_A_TEXT * max(len(hashes), 1))), dtype=bool)
        bits[[each % len(bits) for each in hashes]] = True
        return cls(bits)

    def matches(self, rows: Sequence[Row]) -> NDArray[np.bool_]:
        """Return for each row whether it may be a training text. One that does not match is none."""
        return self.bits[[_hash(row) % len(self.bits) for row in rows]]

    def overlap(self, rows: Sequence[Row]) -> int:
        """Return about how many of the rows are training texts, or 0 if chance explains their matches."""
        distinct = list({text_id(row): row for row in rows}.values())
        matches, chance = self.matches(distinct).sum(), self.bits.mean()
        if not matches or bdtrc(matches - 1, len(distinct), chance) > _FALSE_ALARMS:
            return 0
        return round(len(rows) * (matches / len(distinct) - chance) / (1 - chance))


def _hash(row: Row) -> int:
    """Hashed again, because audit rows are chosen by their ids and so would share their bits."""
    return int(digest(text_id(row)), 16)
