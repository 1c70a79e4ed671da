"""Statistics of a column's cells, for guessing whether it holds texts or labels."""

import re
from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from clozekit.io.table import as_string, non_blank
from clozekit.labels import label_key

# Chinese, Japanese and Thai put no spaces between words, so two of their characters count as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")
_FRACTION_OR_DATE = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ t].*)?")
_SAMPLE_CHARACTERS = 200
"""Characters of a cell that are enough to judge it by."""


def count_words(text: str) -> int:
    return len(_WORD.findall(text[:_SAMPLE_CHARACTERS]))


class ColumnProfile:
    def __init__(self, column: Iterable[object]) -> None:
        cells = non_blank(column)
        self.nested = any(isinstance(cell, list | dict) for cell in cells)
        self.counts = Counter(label_key(as_string(cell)[:_SAMPLE_CHARACTERS]) for cell in cells)
        self.words = [count_words(value) for value in self.counts]

    @property
    def mean_words(self) -> float:
        """0 for a column of numbers, dates or lists."""
        return fmean(self.words) if self.words and not self.nested else 0

    @property
    def is_numeric(self) -> bool:
        return bool(self.words) and not any(self.words)

    @property
    def is_varied(self) -> bool:
        return len(self.counts) > 0.7 * self.counts.total()

    @property
    def is_categorical(self) -> bool:
        """A few repeated values that could be classes."""
        return (
            bool(self.counts)
            and not self.is_varied
            and not any(map(_FRACTION_OR_DATE.fullmatch, self.counts))
        )
