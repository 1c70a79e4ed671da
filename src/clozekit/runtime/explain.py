"""What is behind a prediction: the words that mattered, and the nearest labelled rows.

A word matters if the model is less sure without it, which is called occlusion. Reading a long text again for
each of its words would take too long, so it is first narrowed to the passages that matter, in the same way.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.review import Vectors
from clozekit.runtime.rows import Row

_MOST_NAMED = 3
_LEAST_SHARE = 0.5
"""A word is named only if it matters at least this much, beside the word that matters most."""
_MOST_WORDS = 24
"""A text with more is narrowed, before its words are left out in turn."""
_MOST_CHARACTERS = 20_000
_NEAREST = 3

_PUNCTUATION = r"!-/:-@\[-`{-~\xa1\xab\xbb\xbf\u060c\u0964\u2010-\u205e\u3000-\u303f\uff01-\uff20"
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
"""Chinese and Japanese, in which two characters stand for a word."""
_LETTERS = rf"[^\s{_PUNCTUATION}{_UNSPACED}]+"  # `\w` would leave out emoji, and vowel signs such as Hindi's.
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|{_LETTERS}(?:['\u2019.-]{_LETTERS})*")


def important_words(
    row: Row, chosen: NDArray[np.bool_], predict_proba: Callable[[list[Row]], NDArray[np.float64]]
) -> list[str]:
    """Return the words without which the `chosen` classes would be far less likely, most important first."""

    def log_odds(rows: list[Row]) -> NDArray[np.float64]:
        probabilities = predict_proba(rows)[:, chosen].clip(1e-15, 1 - 1e-15)
        return np.log(probabilities / (1 - probabilities)).sum(1)

    if not chosen.any():
        return []
    row = tuple(text[:_MOST_CHARACTERS] for text in row)
    for field in range(len(row)):
        while len(_WORD.findall(row[field])) > _MOST_WORDS:
            row = _halved(row, field, log_odds)
    words = words_of(row)
    whole, *without = log_odds([row, *(without_words(row, [word]) for word in words)])
    drops = whole - np.array(without)
    least = max(_LEAST_SHARE * drops.max(initial=0), 1e-4)  # Less is only rounding.
    return [words[i] for i in np.argsort(-drops, kind="stable")[:_MOST_NAMED] if drops[i] >= least]


def words_of(row: Row) -> list[str]:
    """Return the row's different words, each as it is first spelt."""
    words: dict[str, str] = {}
    for word in _WORD.findall(" ".join(row)):
        words.setdefault(word.casefold(), word)
    return list(words.values())


def without_words(row: Row, words: Sequence[str]) -> Row:
    """Return the row with every use of the words taken out, whatever its case."""
    unwanted = set(map(str.casefold, words))
    spaced = re.compile(rf" ?({_WORD.pattern})")
    return tuple(
        spaced.sub(lambda match: "" if match[1].casefold() in unwanted else match[0], text).strip()
        for text in row
    )


def _halved(row: Row, at: int, log_odds: Callable[[list[Row]], NDArray[np.float64]]) -> Row:
    """Return the row with its text `at` cut to the two quarters that the answer can least do without."""
    starts = [match.start() for match in _WORD.finditer(row[at])]
    cuts = [0, *(starts[len(starts) * number // 4] for number in (1, 2, 3)), None]
    quarters = [row[at][cuts[number] : cuts[number + 1]] for number in range(4)]

    def without(numbers: Sequence[int]) -> Row:
        text = "".join(quarter for number, quarter in enumerate(quarters) if number not in numbers)
        return (*row[:at], text.strip(), *row[at + 1 :])

    by_importance = np.argsort(log_odds([without([number]) for number in range(4)]), kind="stable")
    return without(by_importance[2:].tolist())


@dataclass(frozen=True)
class ExampleIndex:
    """Labelled rows with their vectors, from `Predictor.index_examples`. No model stores one."""

    rows: list[Row]
    labels: list[object]
    vectors: Vectors

    def nearest(self, rows: Vectors) -> list[list[dict[str, object]]]:
        """Return for each row the most similar examples' texts and labels, the nearest first."""
        ranks = (np.argsort(-(self.vectors @ row), kind="stable")[:_NEAREST] for row in rows)
        return [[{"text": "\n".join(self.rows[i]), "label": self.labels[i]} for i in each] for each in ranks]
