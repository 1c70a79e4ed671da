"""Telling whether a sheet needs models that read more than English."""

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


def foreign_languages(rows: Sequence[Row]) -> list[str]:
    """Return the codes of the languages other than English, commonest first. None, if few rows have one."""
    sample = rows[:: 1 + len(rows) // _MOST_ROWS]
    guesses = (_identifier().classify(" ".join(row)[:_MOST_CHARACTERS].lower()) for row in sample)
    counts = Counter(code for code, probability in guesses if probability > _LEAST_PROBABILITY)
    foreign = {code: count for code, count in counts.most_common() if code not in _NOT_FOREIGN}
    return list(foreign) if sum(foreign.values()) >= _LEAST_SHARE * len(sample) else []


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # benchmarks/gpu.py runs without it.

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
