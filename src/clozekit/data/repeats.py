"""Texts that occur more than once, perhaps with different labels. Case and spacing do not count.

In a multi-label task, a row's whole set of labels counts as its label.

Near repeats differ by a little more, such as a full stop or a ticket number. They stay separate rows, but a
model that has seen one knows the others, so they may not be on both sides of a split.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from clozekit.data.examples import Examples, Row, text_key
from clozekit.errors import listing
from clozekit.progress import log

_Words = tuple[str, ...]

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Scripts without spaces, such as Thai and Chinese, in which each character counts as a word."""
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_NOISE = re.compile(
    r"""
      https?://\S+ | (?<!\w)@\w+ | ['\u2019\u0300-\u036f]  # links, handles, apostrophes, accents
    | (?: \b(?:ticket|case|ref|reference|issue|id|no) [\s.:\#-]{0,3} | \# ) (?:[a-z]{1,8}-?)? \d [\w-]*
    | \b [a-z]{2,8} - \d{3,} \b
    """,
    re.VERBOSE,
)
_OPENING = re.compile(
    r"""(?: \W*+ (?:
        (?:re|fwd?|aw|wg|tr|sv|rv|rt|subject|urgent) \s* : | (?:external|ext|urgent) \]
      | (?:hi|hello|hey|dear|hallo|hola|bonjour|greetings|good \s (?:morning|afternoon|evening)) \b
        (?: \ (?:there|team|all|sir\ or\ madam) \b | (?:\ [\w.]+){1,2} \ ? [,:!\r\n] )?
    ) )+""",
    re.VERBOSE,
)
_SIGNATURE = re.compile(
    r"""(?: \n -- \s | \b sent \ from \ my \b
      | \b (?: (?:many\ )? thanks | thank\ you | (?:(?:best|kind|warm)\ )? regards | cheers | sincerely )
        (?: \ in\ advance )? (?= \ ? [,.!\r\n-] | (?:\ \w+){0,2} \W* $ )
    ) .{0,100} $""",
    re.VERBOSE | re.DOTALL,
)
_LONG_NUMBER = re.compile(r"^\d{3}$|(?:\d\D?){4}")
_FEWEST_WORDS = 3
"""In a shorter text, a number or a letter may be the whole meaning: "error 404", "lock card"."""
_SENTENCE = 5
"""A run of so many words is seldom the whole of one text and most of another by chance."""
_WORDS_PER_CHANGE = 8
_KEY_WORDS, _MOST_CANDIDATES = 3, 30


def copies(examples: Examples) -> dict[Row, list[int]]:
    """The positions of each text's rows."""
    positions: dict[Row, list[int]] = {}
    for position, row in enumerate(examples.rows):
        positions.setdefault(text_key(row), []).append(position)
    return positions


def near_copies(examples: Examples) -> list[list[int]]:
    """The positions of the rows of each group of near repeats, in the order of their first rows."""
    positions: dict[int, list[int]] = {}
    for position, group in enumerate(near_repeat_groups(examples.rows).tolist()):
        positions.setdefault(group, []).append(position)
    return list(positions.values())


def representatives(examples: Examples) -> list[int]:
    """The position of one row of each group of near repeats: its first audit row, or else its first row."""
    is_audit = examples.audit or [False] * len(examples)
    return [max(rows, key=is_audit.__getitem__) for rows in near_copies(examples)]


def conflicts(examples: Examples) -> list[list[int]]:
    """The positions of the rows of each text that has more than one label."""
    return [rows for rows in copies(examples).values() if len({examples.labels[i] for i in rows}) > 1]


def report_conflicts(examples: Examples) -> None:
    if found := conflicts(examples):
        votes = Counter(examples.labels[i] for i in found[0])
        first = ", ".join(
            f"{count:,} of {list(label) if examples.is_multi_label else label!r}"
            for label, count in votes.most_common(5)
        )
        log.warning(
            f"{len(found):,} text(s) have different labels in different rows, and each row is a vote. "
            f"The first, {listing(text[:40] for text in examples.rows[found[0][0]])}, has {first}."
        )


def merged(examples: Examples) -> Examples:
    """One row for each text and label, weighted by its share of that text's votes.

    So repeating a text adds no evidence, and the commonest of its labels still wins.
    """
    weights, kept, audit = examples.row_weights(), {}, {}
    texts = copies(examples).values()
    for rows in texts:
        for label in dict.fromkeys(examples.labels[i] for i in rows):
            alike = [i for i in rows if examples.labels[i] == label]
            kept[alike[0]] = sum(weights[i] for i in alike) / len(rows)
            audit[alike[0]] = any(map(examples.is_audit, alike))
    order, scale = sorted(kept), len(texts) / (sum(kept.values()) or 1)
    marks = examples.audit and [audit[i] for i in order]
    return replace(examples.take(order), weights=[scale * kept[i] for i in order], audit=marks)


def near_repeat_groups(rows: Sequence[Row]) -> NDArray[np.intp]:
    """A group number for each row, equal for repeats and near repeats. Groups count up from 0 in row order.

    Rows are near repeats if each of their fields is the same but for case, spacing, punctuation, "RE:", a
    greeting, a signature, a ticket number, typos, or a few added words.
    """
    texts = {row: tuple(map(_words, row)) for row in dict.fromkeys(rows)}
    originals = _originals(list(dict.fromkeys(texts.values())))
    numbers: dict[tuple[_Words, ...], int] = {}
    return np.array([numbers.setdefault(originals[texts[row]], len(numbers)) for row in rows], dtype=np.intp)


def _words(text: str) -> _Words:
    """The words of a text, without what mail programs, ticket systems and good manners add to it."""
    text = unicodedata.normalize("NFKD", text).casefold().strip()
    core = _NOISE.sub("", text)
    if opening := _OPENING.match(core):
        core = core[opening.end() :]
    signature = _SIGNATURE.search(core, max(0, len(core) - 130))
    if signature and len(_WORD.findall(core[: signature.start()])) >= _FEWEST_WORDS:
        core = core[: signature.start()]
    words = _WORD.findall(core) or _WORD.findall(text) or text.split()
    unnumbered = [word for word in words if word.isalpha() or not _LONG_NUMBER.search(word)]
    return tuple(unnumbered if len(unnumbered) > _FEWEST_WORDS else words)


def _originals(texts: list[tuple[_Words, ...]]) -> dict[tuple[_Words, ...], tuple[_Words, ...]]:
    """For each text, the shortest one that it nearly repeats, or itself.

    A text is compared with originals only, never with their repeats, so that likenesses do not form chains.
    An original is looked up by the rarest of the words that it shares with any other text.
    """
    frequency = Counter(chain.from_iterable(set(chain(*text)) for text in texts))
    boilerplate = {word for word, count in frequency.items() if count > max(10, len(texts) / 5)}
    originals: dict[tuple[_Words, ...], tuple[_Words, ...]] = {}
    by_letters: dict[_Words, tuple[_Words, ...]] = {}
    by_key_word: dict[str, list[int]] = defaultdict(list)
    texts = sorted(texts, key=lambda text: (sum(map(len, chain(*text))), text))
    for position, text in enumerate(texts):
        words = sorted((frequency[word], word) for word in set(chain(*text)) if frequency[word] > 1)
        hits = Counter(chain.from_iterable(by_key_word[word][-_MOST_CANDIDATES:] for _, word in words))
        candidates = (texts[i] for i, count in hits.most_common(_MOST_CANDIDATES) if count >= _KEY_WORDS - 1)
        alike = (
            other
            for other in candidates
            if all(_is_near_repeat(*fields, boilerplate) for fields in zip(other, text, strict=True))
        )
        letters = tuple(map("".join, text))
        originals[text] = by_letters[letters] = by_letters.get(letters) or next(alike, text)
        if originals[text] is text:
            for _, word in words[:_KEY_WORDS]:
                by_key_word[word].append(position)
    return originals


def _is_near_repeat(original: _Words, text: _Words, boilerplate: set[str]) -> bool:
    """Whether `text` is `original` with typos, with a few words changed, or with a little added at an end."""
    if len(original) < _FEWEST_WORDS:
        return original == text
    shared = set(original).intersection(text)
    if 2 * len(shared) < len(set(text)):
        return False
    # Texts that share a template or a disclaimer may still say different things.
    telling = len(shared - boilerplate)
    if len(original) >= _SENTENCE and telling > 1 and f" {' '.join(original)} " in f" {' '.join(text)} ":
        return True
    lost, added = set(original) - shared, set(text) - shared
    allowed = max(telling // _WORDS_PER_CHANGE, len(shared) >= _WORDS_PER_CHANGE)
    if max(len(lost), len(added)) > allowed + 2:
        return False
    typos = min(2, sum(any(is_typo(word, other) for other in added) for word in lost))
    return len(lost) + len(added) - 2 * typos <= allowed


def is_typo(word: str, other: str) -> bool:
    """Whether two words differ by one letter, or by the order of two. Short words and numbers never do."""
    if max(len(word), len(other)) < 3 or not (word + other).isalpha():
        return False
    start = next((i for i, (a, b) in enumerate(zip_longest(word, other)) if a != b), 0)
    a, b = word[start:], other[start:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]
