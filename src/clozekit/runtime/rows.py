"""Rows of text to token ids, in a fixed layout that truncation never breaks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from clozekit.errors import InputError
from clozekit.runtime.pieces import Pieces, Spacing
from clozekit.runtime.tokens import Encoded, Role

Row = tuple[str, ...]
Text = TypeVar("Text", str, list[int])

CLOSING_PUNCTUATION = ".,;:!?\u2026\u3001\u3002\uff0c\uff1b\uff1a\uff01\uff1f"

# Far above what real text has. Cutting here first makes a huge text as cheap as a long one.
_MOST_CHARACTERS_PER_TOKEN = 32
_CHARACTERS_FOR_CASE = 1000
CHARACTERS_AT_ONCE = 2**17
"""Tokenising or hashing takes a hundred times a text's size, so it is done for this much at a time."""


@dataclass(frozen=True)
class Fixed:
    """Tokens that every row has."""

    ids: list[int]
    role: Role
    segment: int = 0


@dataclass(frozen=True)
class Field:
    """The place of one of a row's texts."""

    column: int
    spacing: Spacing
    segment: int = 0
    before_punctuation: bool = False
    role = Role.TEXT


Layout = list[Fixed | Field]


def layout_state(layout: Layout) -> list[dict[str, Any]]:
    """Return the layout as plain values, under the names that the export format gives them."""

    def stored(part: Fixed | Field) -> dict[str, Any]:
        if isinstance(part, Fixed):
            return {"ids": part.ids, "role": part.role.name, "segment": part.segment}
        place = {"column": part.column, "joint": part.spacing.name, "segment": part.segment}
        return place | {"before_punctuation": part.before_punctuation}

    return list(map(stored, layout))


def layout_from_state(state: list[dict[str, Any]]) -> Layout:
    def restored(part: dict[str, Any]) -> Fixed | Field:
        if "ids" in part:
            return Fixed(part["ids"], Role[part["role"]], part["segment"])
        return Field(part["column"], Spacing[part["joint"]], part["segment"], part["before_punctuation"])

    return list(map(restored, state))


def in_groups(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Yield the rows in order, in groups of about `CHARACTERS_AT_ONCE`."""
    start = size = 0
    for end, row in enumerate(rows, start=1):
        size += sum(map(len, row))
        if size >= CHARACTERS_AT_ONCE or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


class RowTokenizer:
    """Puts each row's texts in their places in a layout, in up to `max_windows` inputs of `max_length`.

    With `keeps_end`, a text that is too long loses a part of its middle, since a verdict often comes last.
    With `folds_capitals`, a text in capitals is read in sentence case, which models know far better.
    """

    def __init__(
        self,
        pieces: Pieces,
        layout: Layout,
        max_length: int,
        max_windows: int = 1,
        keeps_end: bool = False,
        folds_capitals: bool = False,
    ) -> None:
        self.pieces, self.layout = pieces, layout
        self.max_length, self.max_windows = max_length, max_windows
        self.keeps_end, self.folds_capitals = keeps_end, folds_capitals
        self._texts = [part for part in self.layout if isinstance(part, Field)]
        fixed = sum(len(part.ids) for part in self.layout if isinstance(part, Fixed))
        self._room = max_length - fixed
        if self._room < len(self._texts):
            raise InputError(
                f"The prompt takes {fixed} tokens, which leaves no room for the text within {max_length}. "
                "Shorten the template or raise max_length."
            )

    def encode(self, rows: Sequence[Row]) -> list[Encoded]:
        """Each row as one input, cut to fit."""
        return [windows[0] for group in in_groups(rows) for windows in self._encode(group, max_windows=1)]

    def windows(self, rows: Sequence[Row]) -> list[list[Encoded]]:
        """Each row as up to `max_windows` inputs, which share its texts evenly and each have the template."""
        return [windows for group in in_groups(rows) for windows in self._encode(group, self.max_windows)]

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        """The positions of the rows that are too long, each with the number of tokens that it is cut to."""

        def is_short(row: Row) -> bool:
            # A byte makes one token at most, and SentencePiece may add a space for each. So most rows
            # need no tokenising to tell.
            size = sum(len(row[text.column].encode(errors="replace")) for text in self._texts)
            return 2 * size < self._room

        doubtful = [position for position, row in enumerate(rows) if not is_short(row)]
        encoded = zip(doubtful, self.windows([rows[position] for position in doubtful]), strict=True)
        return {position: self.max_windows * self.max_length for position, row in encoded if row[0].truncated}

    def _encode(self, rows: Sequence[Row], max_windows: int) -> list[list[Encoded]]:
        most = max_windows * self._room * _MOST_CHARACTERS_PER_TOKEN
        texts = [[_tidy(row[field.column], field) for row in rows] for field in self._texts]
        tokenised = [
            self.pieces.encode([self._prepared(text, most) for text in column], field.spacing)
            for field, column in zip(self._texts, texts, strict=True)
        ]
        encoded = []
        for number in range(len(rows)):
            row = [column[number] for column in tokenised]
            windows, was_cut = _windows(row, self._room, max_windows, self.keeps_end)
            was_cut = was_cut or any(len(column[number]) > most for column in texts)
            encoded.append([self._assemble(window, was_cut) for window in windows])
        return encoded

    def folded(self, text: str) -> str:
        return text.capitalize() if self.folds_capitals and _is_in_capitals(text) else text

    def _prepared(self, text: str, most_characters: int) -> str:
        return self.folded(_cut(text, most_characters, self.keeps_end))

    def _assemble(self, texts: list[list[int]], truncated: bool) -> Encoded:
        remaining = iter(texts)
        parts = [part.ids if isinstance(part, Fixed) else next(remaining) for part in self.layout]
        sizes = [len(ids) for ids in parts]
        return Encoded(
            ids=np.array([i for ids in parts for i in ids], dtype=np.int64),
            roles=np.array([part.role for part in self.layout], dtype=np.int8).repeat(sizes),
            segments=np.array([part.segment for part in self.layout], dtype=np.int8).repeat(sizes),
            truncated=truncated,
        )


def _tidy(text: str, field: Field) -> str:
    """Where the template puts punctuation after a text, the text's own closing punctuation is dropped."""
    text = text.strip()
    return (text.rstrip(CLOSING_PUNCTUATION + " ") or text) if field.before_punctuation else text


def _is_in_capitals(text: str) -> bool:
    """Whether over two thirds of its letters are, since a link or a user's name may be in lower case."""
    start = text[:_CHARACTERS_FOR_CASE]
    return 3 * sum(map(str.isupper, start)) > 2 * sum(map(str.isalpha, start))


def _cut(text: Text, length: int, keeps_end: bool) -> Text:
    """Return the start of a text or of its tokens. With `keeps_end`, a third of what is kept is its end."""
    end = length // 3 if keeps_end else 0
    return text if len(text) <= length else text[: length - end] + text[len(text) - end :]


def _windows(
    texts: list[list[int]], room: int, max_windows: int, keeps_end: bool
) -> tuple[list[list[list[int]]], bool]:
    """A row's texts in as few windows as hold them, and whether some tokens were left over.

    A text that fits its share of the room is in every window. A longer one is split into equal parts, so
    that its last sentence counts as much as its first.
    """
    shares = _shares([len(ids) for ids in texts], room)
    needed = max(math.ceil(len(ids) / share) if ids else 1 for ids, share in zip(texts, shares, strict=True))
    count = min(needed, max_windows)

    def part(ids: list[int], share: int, number: int) -> list[int]:
        if len(ids) <= share:
            return ids
        kept = _cut(ids, count * share, keeps_end)
        return kept[number * len(kept) // count : (number + 1) * len(kept) // count]

    windows = [
        [part(ids, share, number) for ids, share in zip(texts, shares, strict=True)]
        for number in range(count)
    ]
    return windows, needed > count


def _shares(lengths: list[int], room: int) -> list[int]:
    """How many tokens each field keeps: the longest is cut first."""
    shares = list(lengths)
    for done, index in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        shares[index] = min(lengths[index], room // (len(lengths) - done))
        room -= shares[index]
    return shares
