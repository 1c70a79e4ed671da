"""Telling whether a sheet needs models that read more than English."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from clozekit.data.examples import Row

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_MOST_ROWS, _MOST_CHARACTERS = 300, 500
_LEAST_PROBABILITY = 0.5
"""Product titles and other fragments are given all sorts of languages, but seldom with this probability."""
_LEAST_SHARE = 0.15
"""Of the rows. No English data set that we tried has over 2% that seem to be in another language."""
_NOT_FOREIGN = ("en", "pcm", "zxx")
"""English, Nigerian Pidgin, for which informal English is often taken, and no language at all."""
_ENGLISH_WORDS = re.compile(
    "the|and|you|your|my|it|its|they|their|this|that|these|there|what|how|why|when|where|which|who|with|from|"
    "about|are|were|been|have|had|does|did|can|could|would|should|not|get|need|please|of|if"
)
_WORDS_FOR_A_HIT = 12
"""A text is plainly English if one word in this many is such a word, which other languages seldom have."""


def foreign_languages(rows: Sequence[Row]) -> list[str]:
    """Return the codes of the languages other than English, commonest first. None, if few rows have one."""
    sample = rows[:: 1 + len(rows) // _MOST_ROWS]
    # The identifier takes half a second to load, which a sheet of plain English need not wait for.
    if sum(not _is_plain_english(" ".join(row)) for row in sample) < _LEAST_SHARE * len(sample):
        return []
    guesses = (_identifier().classify(" ".join(row)[:_MOST_CHARACTERS].lower()) for row in sample)
    counts = Counter(code for code, probability in guesses if probability > _LEAST_PROBABILITY)
    foreign = {code: count for code, count in counts.most_common() if code not in _NOT_FOREIGN}
    return list(foreign) if sum(foreign.values()) >= _LEAST_SHARE * len(sample) else []


def _is_plain_english(text: str) -> bool:
    words = re.findall(r"[^\W\d]+", text[:_MOST_CHARACTERS].lower())
    hits = sum(bool(_ENGLISH_WORDS.fullmatch(word)) for word in words)
    return hits * _WORDS_FOR_A_HIT >= max(len(words), 1) and all(map(str.isascii, words))


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # benchmarks/gpu.py runs without it.

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
