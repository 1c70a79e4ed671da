"""Finds the header in a grid of cells, by statistics that tell columns of texts from those of labels."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from statistics import fmean

from clozekit.errors import InputError, listing
from clozekit.io.layout.names import KNOWN_NAMES, name_key
from clozekit.io.table import Cells, Rows, Table, as_string, is_blank, non_blank, row_count, sample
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


_MAX_TITLE_ROWS = 20


def grid_table(
    name: str, format: str, grid: Rows, expected: Sequence[str], width: int = 0, guess_header: bool = True
) -> Table:
    """`expected` are names that the header may hold. Without a `width`, no row may outgrow the header.

    With `guess_header`, a first row with no known name can be the header too, if it is unlike the rest.
    """
    numbered = sample(grid)
    if not numbered:
        raise InputError(f"{name} is empty.")
    top = [cells for _, cells in numbered]
    position = named_header(top, expected)
    if position is None and guess_header:
        position = _header_by_content(name, numbered, expected)
    if position is None:
        start, names = 0, []
        lengths = [len(cells) for cells in top if len(cells) > 1] or [1]
        width = width or max(sorted(set(lengths), reverse=True), key=lengths.count)
    else:
        start, names = numbered[position][0], [as_string(cell) for cell in top[position]]
        width = width or len(names)

    def rows() -> Iterator[tuple[int, Cells]]:
        for number, cells in grid():
            if number <= start or (not cells and width > 1):
                continue
            if non_blank(cells[width:]):
                raise InputError(
                    f"Row {number} of {name} has {len(cells)} cells, but the table has {width} columns. "
                    "In CSV, a text that holds the separator needs quotes around it."
                )
            yield number, [*cells[:width], *[None] * (width - len(cells))]

    notices = (f"left out {row_count(position)} above the header.",) if position else ()
    return Table(name, format, (*names, *[""] * (width - len(names))), rows, notices)


def named_header(top: Sequence[Cells], expected: Sequence[str]) -> int | None:
    """The position of the row with the most known names, if there is one that can be the header."""
    known = KNOWN_NAMES | {name_key(name) for name in expected if not name.isdecimal()}
    one_column = sum(len(non_blank(cells)) == 1 for cells in top) > 0.8 * len(top)
    scores = {}
    for position, cells in enumerate(top[:_MAX_TITLE_ROWS]):
        names = [
            column
            for column, cell in enumerate(cells)
            if isinstance(cell, str) and name_key(cell[:500]) in known and not _recurs(top, cells, column)
        ]
        size = len(non_blank(cells))
        widest_above = max((len(non_blank(above)) for above in top[:position]), default=0)
        prose = any(count_words(as_string(cell)) > 3 for at, cell in enumerate(cells) if at not in names)
        # One known name alone is weak evidence: "Feedback" may be a title, and "question" a class.
        if len(names) > 1 or (names and not prose and size > widest_above and (size > 1 or one_column)):
            scores[position] = (len(names), size)
    return max(scores, key=scores.__getitem__, default=None)


def _recurs(top: Sequence[Cells], row: Cells, column: int) -> bool:
    """Whether other rows hold this cell's value. Copies of the row, as in joined files, do not count."""
    return any(other[column : column + 1] == row[column : column + 1] and other != row for other in top)


def _header_by_content(name: str, numbered: list[tuple[int, Cells]], expected: Sequence[str]) -> int | None:
    """The first full row is the header if it is unlike the rows below it."""
    top = [cells for _, cells in numbered]
    position = next((at for at, cells in enumerate(top[:_MAX_TITLE_ROWS]) if len(non_blank(cells)) > 1), 0)
    first = [as_string(cell).strip() for cell in top[position]]
    if len(first) > 1 and non_blank(first) == [
        str(column) for column in range(max(2, len(non_blank(first))))
    ]:
        return position  # As pandas writes columns that have no names.
    if set(non_blank(first)) & {name for name in expected if not name.isdecimal()}:
        return position
    below = [ColumnProfile(column) for column in zip_longest(*top[position + 1 :])]
    columns = [(cell, profile) for cell, profile in zip(first, below, strict=False) if not is_blank(cell)]
    if any(not count_words(cell) or label_key(cell) in profile.counts for cell, profile in columns):
        return None
    if any(profile.is_numeric for _, profile in columns):
        return position
    texts = [(count_words(cell), profile) for cell, profile in columns if profile.mean_words >= 2]
    is_short = bool(texts) and all(words == 1 or words < min(4, *profile.words) for words, profile in texts)
    if not any(profile.is_categorical for _, profile in columns):
        is_short = is_short and (len(first) > 1 or texts[0][0] == 1)  # A lone "Loved it" is a text.
        return position if is_short and all(words < min(profile.words) for words, profile in texts) else None
    if is_short:
        return position
    if any(name.isdecimal() for name in expected):
        return None
    raise InputError(
        f"Cannot tell whether row {numbered[position][0]} of {name} is a header "
        f"({listing(cell[:40] for cell in non_blank(first))}). If it is, give the columns' names to --text "
        "and --label. If it is not, give their numbers."
    )
