"""Rare labels that are probably slips of the keyboard for a commoner class."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher

from clozekit.data.repeats import is_typo
from clozekit.evaluation.cross_validation import OutOfFold
from clozekit.labels import Label, class_key

_MOST_ROWS, _RARER_BY = 2, 10
"""A misspelling has at most so many rows, or so many times fewer than the right spelling."""
_LONG_WORD = 5
_LEAST_SIMILARITY = 0.75


def misspellings(outcome: OutOfFold, counts: Mapping[Label, int]) -> dict[Label, Label]:
    """The class that each misspelt label probably means. `counts` holds each label's number of rows."""
    answers: dict[Label, set[Label]] = {label: set() for label in counts}
    for pair in zip(outcome.examples.labels, outcome.predicted.labels, strict=True):
        labels, predicted = pair if outcome.examples.is_multi_label else ([each] for each in pair)
        for label in labels:
            answers[label].update(predicted)
    words = {
        label: re.findall(r"[^\W_]+|[+#<>]", class_key(label)) for label in counts if isinstance(label, str)
    }
    commonest_first = sorted(words, key=counts.__getitem__, reverse=True)
    meant: dict[Label, Label] = {}
    for label in words:
        for other in commonest_first:
            if counts[other] < counts[label] * (2 if counts[label] <= _MOST_ROWS else _RARER_BY):
                break
            if _is_misspelling(words[label], words[other], other in answers[label]):
                meant[label] = other
                break
    return meant


def _is_misspelling(words: list[str], right: list[str], is_predicted: bool) -> bool:
    """Where the names alone leave doubt, as "cat" and "car" do, the model must have answered `right` too."""
    if any(map(str.isalpha, "".join(words))) and "".join(words) == "".join(right):
        return True
    differing = [pair for pair in zip(words, right, strict=False) if pair[0] != pair[1]]
    if len(words) != len(right) or len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    if is_typo(short, long):
        return is_predicted or len(short) >= _LONG_WORD
    # A prefix makes another word, often the opposite: "unverified", "deactivate".
    is_alike = (short + long).isalpha() and short[0] == long[0] and not long.endswith(short)
    return is_predicted and is_alike and SequenceMatcher(None, short, long).ratio() >= _LEAST_SIMILARITY
