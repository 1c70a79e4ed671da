"""Finds the header in a grid of cells, by statistics that tell columns of texts from those of labels."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile, zip_longest
from statistics import fmean

from clozekit.errors import InputError, listing
from clozekit.io.layout.names import KNOWN_NAMES, NAME_ENDINGS, name_key
from clozekit.io.table import Cells, Rows, Shown, Table, as_string, is_blank, non_blank, row_count, sample
from clozekit.labels import label_key

# Chinese, Japanese and Thai put no spaces between words, so two of their characters count as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")
_FRACTION_OR_DATE = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ t].*)?")
_DATE_WORDS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|"
    "(nov|dec)(ember)?|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|[ap]m|utc|gmt"
)
_DATE_LETTERS = re.compile(rf"(?<![a-z])({_DATE_WORDS})\b|(?<=\d)(t(?=\d)|z$)", re.IGNORECASE)
_SAMPLE_CHARACTERS = 200
"""Characters of a cell that are enough to judge it by."""


def count_words(text: str) -> int:
    """Return 0 for a number or a date, even one such as "4 Mar 2024 9:00 AM"."""
    text = text[:_SAMPLE_CHARACTERS]
    is_date = re.search(r"\d", text) and not _WORD.search(_DATE_LETTERS.sub("", text))
    return 0 if is_date else len(_WORD.findall(text))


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
    def is_codes(self) -> bool:
        """Ids or addresses: each value is one word, with a digit or a sign in it."""
        return all(re.fullmatch(r"(?=.*[\d@/])[!-~]+", value) for value in self.counts)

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


_MAX_TITLE_ROWS = _SURVEY_ROWS = 20


def grid_table(
    name: str,
    format: str,
    grid: Rows,
    expected: Sequence[str],
    header_rows: int | None,
    width: int = 0,
    guess_header: bool = True,
) -> Table:
    """`expected` are names that the header may hold. Without a `width`, no row may outgrow the header.

    With `guess_header`, a first row with no known name can be the header too, if it is unlike the rest.
    """
    numbered = sample(grid)
    if not numbered:
        raise InputError(f"{name} is empty.")
    top = [cells for _, cells in numbered]
    first = next((at for at, cells in enumerate(top[:_MAX_TITLE_ROWS]) if len(non_blank(cells)) > 1), 0)
    position, size, doubt = named_header(top, expected), header_rows or 1, None
    if header_rows is not None:
        position = None if not header_rows else position if position and position >= first + size else first
    elif survey := survey_header(top):
        position, size = survey
    else:
        if position is None and guess_header:
            position, doubt = _header_by_content(name, numbered, first, expected)
        if position is not None:
            doubt = _doubt_of_second_row(numbered[position:])
    subheader: list[Cells] = []
    if position is None:
        start, names = 0, []
        lengths = [len(cells) for cells in top if len(cells) > 1] or [1]
        width = width or max(sorted(set(lengths), reverse=True), key=lengths.count)
    else:
        start, names = numbered[: position + size][-1][0], [_name(cell) for cell in top[position]]
        subheader = top[position + 1 : position + size]
        width = width or max(map(len, [names, *subheader]))

    def padded(cells: Cells) -> Cells:
        return [*cells[:width], *[None] * (width - len(cells))]

    def rows() -> Iterator[tuple[int, Cells]]:
        for number, cells in grid():
            if number <= start or (not cells and width > 1):
                continue
            if non_blank(cells[width:]):
                raise InputError(
                    f"Row {number} of {name} has {len(cells)} cells, but the table has {width} columns. "
                    "In CSV, a text that holds the separator needs quotes around it."
                )
            yield number, padded(cells)

    notices: tuple[str, ...] = (f"left out {row_count(position)} above the header.",) if position else ()
    notices += (f"the header has {size} rows.",) if subheader and not header_rows else ()
    header = tuple(map(as_string, padded(names)))
    return Table(name, format, header, rows, notices, subheader=[*map(padded, subheader)], doubt=doubt)


def survey_header(top: Sequence[Cells]) -> tuple[int, int] | None:
    """Return the position and the size of a header of several rows, if no data row could look like them."""
    widest = 0
    for position, cells in enumerate(top[:_MAX_TITLE_ROWS][: len(top) - 1]):
        if len(non_blank(cells)) <= widest:  # Only a narrower row above a header is its title.
            continue
        widest = len(non_blank(cells))
        for size in 2, 3:  # Qualtrics ends its header with a row of {"ImportId":"QID1"}.
            last = top[position : position + size][-1]
            if any(re.match(r"""\{["']ImportId["']:""", as_string(cell)) for cell in last):
                return position, size
        columns = [[*map(as_string, each)] for each in zip_longest(*top[position : position + _SURVEY_ROWS])]
        is_copy = all(name == label for name, label, *_ in columns)
        if not is_copy and (_is_surveymonkey(columns) or _is_qualtrics(columns)):
            return position, 2
    return None


def _is_surveymonkey(columns: Sequence[Sequence[str]]) -> bool:
    """Its second row has each answer's kind or choice, and nothing below the ids that come first."""
    kinds = {name_key(kind) for _, kind, *_ in columns}
    named = (column for column in columns if column[0])  # pandas puts its nameless index before them.
    leading = takewhile(lambda column: not column[1] and column[2:] and all(column[2:]), named)
    ids = [name_key(name) for name, *_ in leading if "id" in name.lower()]
    return "openendedresponse" in kinds or "respondentid" in ids or len(ids) + ("response" in kinds) > 1


def _is_qualtrics(columns: Sequence[Sequence[str]]) -> bool:
    """Its second row labels the columns, in any language, as "Start Date" does "StartDate"."""
    for name, label, *rest in columns:
        is_above_ids = [cell.startswith("R_") for cell in (label, *rest[:1])] == [False, True]
        if name_key(name) in ("responseid", "v1") and label and (is_above_ids or label == "Response ID"):
            return True
    if any(_has_number([name]) or (label and label in rest) for name, label, *rest in columns):
        return False
    echoes = (rest for name, label, *rest in columns if name_key(name) == name_key(label) != "")
    return any(ColumnProfile(rest).is_numeric for rest in echoes)


def _name(cell: object) -> str:
    """Return a header's cell as a string. A worksheet's number or date is kept, to be written back."""
    return cell if isinstance(cell, str) else Shown.of(as_string(cell), cell)


def header_copies(table: Table, columns: Sequence[int]) -> set[int]:
    """Return the numbers of the rows that repeat a row of the header in these columns, as in joined files."""
    names = table.header_rows()
    # A survey that was converted to records has the rest of its header as its first rows.
    if table.format.startswith(("JSON", "Parquet")):
        top = [table.header, *(cells for _, cells in sample(table.rows))]
        position, size = survey_header(top) or (0, 1)
        names += top[1 : position + size]
    copies = [[row[column] for column in columns] for row in names]
    return {number for number, cells in table.rows() if [cells[column] for column in columns] in copies}


def _doubt_of_second_row(numbered: Sequence[tuple[int, Cells]]) -> str | None:
    """Return why the row below a header may be a part of it, if it is like no other row."""
    if len(numbered) < 3 or _has_number(numbered[1][1]):
        return None
    (_, header), (number, second), *others = numbered
    columns = _filled_columns(second, [cells for _, cells in others])
    classes = [(cell, profile) for cell, profile in columns if profile.is_categorical]
    if not classes or any(label_key(cell) in profile.counts for cell, profile in classes) or second == header:
        return None
    odd = [cell for cell, profile in columns if profile.is_numeric and _has_number([*profile.counts])]
    odd += [cell for cell, _ in classes if cell.endswith(("?", ":")) or name_key(cell) == "response"]
    if any(re.fullmatch(r"Q\d[\w.]*", as_string(name)) for name in header):
        odd += [cell for cell, _ in classes]
    if not odd:
        return None
    return (
        f"row {number} may be a second row of the header, since {odd[0][:40]!r} is unlike the rest of its "
        "column. If it is, add --header-rows 2. If it is not, add --header-rows 1."
    )


def _has_number(cells: Cells) -> bool:
    return any(re.search(r"\d", text) and not count_words(text) for text in map(as_string, cells))


def _filled_columns(row: Cells, below: Sequence[Cells]) -> list[tuple[str, ColumnProfile]]:
    """Return each cell of the row that is not blank, with the profile of the cells below it."""
    columns = zip_longest(row, *below)
    return [(as_string(cell).strip(), ColumnProfile(rest)) for cell, *rest in columns if not is_blank(cell)]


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


def _header_by_content(
    name: str, numbered: list[tuple[int, Cells]], position: int, expected: Sequence[str]
) -> tuple[int | None, str | None]:
    """Return `position` if its row is unlike those below it, or else any reason to doubt that it is data."""
    number, cells = numbered[position]
    first = non_blank(as_string(cell).strip() for cell in cells)
    if len(cells) > 1 and first == [str(column) for column in range(max(2, len(first)))]:
        return position, None  # As pandas writes columns that have no names.
    if set(first) & {name for name in expected if not name.isdecimal()}:
        return position, None
    columns = _filled_columns(cells, [cells for _, cells in numbered[position + 1 :]])
    if any(not count_words(cell) or label_key(cell) in profile.counts for cell, profile in columns):
        return None, None
    signs = _signs_of_names(columns)
    if signs > 1 or any(profile.is_numeric for _, profile in columns):
        return position, None
    texts = [(count_words(cell), profile) for cell, profile in columns if profile.mean_words >= 2]
    is_short = bool(texts) and all(words == 1 or words < min(4, *profile.words) for words, profile in texts)
    if not any(profile.is_categorical for _, profile in columns):
        is_short = is_short and (len(cells) > 1 or texts[0][0] == 1)  # A lone "Loved it" is a text.
        is_short = is_short and all(words < min(profile.words) for words, profile in texts)
        return position if is_short else None, None
    if is_short:
        return position, None
    shown = listing(cell[:40] for cell in first)
    if not signs and any(name.isdecimal() for name in expected):
        return None, f"row {number} ({shown}) is read as data. If it is a header, add --header-rows 1."
    raise InputError(
        f"Cannot tell whether row {number} of {name} is a header ({shown}). If it is, add --header-rows 1. "
        "If it is not, add --header-rows 0."
    )


def _signs_of_names(columns: Sequence[tuple[str, ColumnProfile]]) -> int:
    """Return how many cells end as columns' names do, as in "Product Name". 0 unless all are that short."""
    if any(count_words(cell) > 3 for cell, _ in columns):
        return 0
    return sum(name_key(re.split(r"[\s_]", cell)[-1]) in NAME_ENDINGS for cell, _ in columns)
