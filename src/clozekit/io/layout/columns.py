"""Chooses the text columns: as the user says, by their usual names, or else by content."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import takewhile
from string import digits

from clozekit.errors import InputError, listing, unknown
from clozekit.io.layout.header import ColumnProfile
from clozekit.io.layout.names import (
    AUDIT_COLUMN,
    AUDIT_MARK,
    INDEXES,
    LABEL_LISTS,
    LABELS,
    PAIRS,
    TEXTS,
    name_key,
    prediction_columns,
)
from clozekit.io.layout.texts import Texts
from clozekit.io.nested.paths import leaf_paths
from clozekit.io.table import Cells, ReadOptions, Table, as_string, non_blank

# Tests for a text column, strictest first. The first test that any column passes is used.
_TEXT_TESTS: list[Callable[[ColumnProfile], bool]] = [
    lambda profile: profile.is_varied and profile.mean_words >= 3,
    lambda profile: profile.is_varied and profile.mean_words > 1,
    lambda profile: profile.mean_words >= 3,
    lambda profile: profile.is_varied and profile.mean_words > 0 and not profile.is_codes,
]


class ColumnFinder:
    """Finds a table's text columns. The constructor checks all the columns that `options` names."""

    def __init__(self, table: Table, rows: Sequence[Cells], options: ReadOptions) -> None:
        self.table, self.rows, self.options = table, rows, options
        self.keys = [name_key(name) for name in table.header]
        self.profile = cache(lambda column: ColumnProfile(cells[column] for cells in rows))
        self.given_texts = [self._resolve(name) for name in options.text]
        self.given_labels = [self._resolve(name) for name in options.indicators]
        if options.label is not None:
            self.given_labels = self._resolve_label(options.label)
        passed_over = set(map(name_key, options.not_labels))
        self.not_labels = [column for column, key in enumerate(self.keys) if key in passed_over]
        given = self.given_texts + self.given_labels
        if len(set(given)) < len(given):
            raise InputError("Each --text and --label must name a different column.")

    def texts(self, fields: tuple[str, ...] = ()) -> Texts:
        """`fields` are the texts that a model or another split had. As many are read from each row."""
        texts = self._joined() or Texts(self.table, self._separate(fields))
        if fields and len(texts.fields) != len(fields):
            advice = (
                "Give --text once for each." if len(self.keys) > 1 else "Put each in a column of its own."
            )
            if texts.join or len(fields) == 1:
                advice = "Leave out --join." if texts.join else "Give --text once, or add --join."
            raise InputError(
                f"Expected {'a pair of texts' if len(fields) == 2 else 'one text'} per row "
                f"({listing(fields)}), but {self.table.name} gives {listing(texts.references)}. {advice}"
            )
        return texts

    def _joined(self) -> Texts | None:
        """The columns to join. A file with none of those that a model joined is read as any other."""
        trained = self.options.trained_join
        if self.given_texts and (self.options.join or trained):
            return Texts(self.table, self.given_texts, join=True)
        if self.options.join and not trained:
            raise InputError("--join needs the columns to join. Give --text for each.")
        numbers = [] if self.table.has_header or len(self.keys) == 1 else range(1, len(self.keys) + 1)
        present = {*self.keys, *map(str, numbers)}
        missing = [name for name in trained if name_key(name) not in present]
        if len(missing) == len(trained):
            return None
        if missing:
            raise InputError(
                f"The model joins the columns {listing(trained)}, but {self.table.name} has no "
                f"{listing(missing)}. Give --text for each column to read."
            )
        return Texts(self.table, [self._resolve(name) for name in trained], join=True)

    def _separate(self, fields: tuple[str, ...]) -> list[int]:
        if len(self.given_texts) > 2:
            raise InputError(
                f"Give --text once, or twice for pairs, not {len(self.given_texts)} times. To read the "
                "columns as one text, add --join."
            )
        found = self.given_texts or self._texts_by_name(fields)
        if not found:
            found = self._texts_by_content()
            # Two long columns may be a pair in either order, or a text and a note.
            if len(found) > 1 and (self.table.has_header or not fields):
                raise self.ambiguous("text", found)
        if not found:
            raise self.missing("text", self._label_like())
        return found

    def _resolve_label(self, name: str) -> list[int]:
        named = [column for column, key in enumerate(self.keys) if key == name_key(name)]
        repeats = self.repeats(named[0]) if named and not name.isdecimal() else []
        # "Q1.1" may be a question of its own, so it joins "Q1" only where several labels are asked for.
        is_whole = self.options.multi_label or not any(self.keys[at] for at in repeats if at not in named)
        return repeats if len(repeats) > 1 and (is_whole or len(named) > 1) else [self._resolve(name)]

    def repeats(self, column: int) -> list[int]:
        """Return the columns that hold a label each under this one's name, as Jira's `Labels` do."""
        header = self.table.header
        # SurveyMonkey names a question once, and each of its checkboxes in the header's second row.
        question = takewhile(lambda at: at == column or not header[at], range(column, len(header)))
        if boxes := [at for at in question for row in self.table.subheader if self._only_holds(at, row[at])]:
            return boxes
        # pandas adds ".1" and ".2" to a repeated name, and `distinct_names` adds the column's number.
        names = [re.sub(rf"(\.\d+|_{number})$", "", name) for number, name in enumerate(header, 1)]
        return [other for other, name in enumerate(names) if name and name == header[column]]

    def _only_holds(self, column: int, value: object) -> bool:
        return set(non_blank(as_string(cells[column]) for cells in self.rows)) == {value}

    def _resolve(self, name: str) -> int:
        header = self.table.header
        further = [
            (name_key(name), [name_key(as_string(cell)) for cell in row]) for row in self.table.subheader
        ]
        for wanted, names in (name, header), (name_key(name), self.keys), *further * (not name.isdecimal()):
            matches = [column for column, other in enumerate(names) if other == wanted]
            if len(matches) == 1:
                return matches[0]
            if matches:
                numbers = listing(column + 1 for column in matches)
                raise InputError(
                    f"Columns {numbers} of {self.table.name} are all {name!r}. Give one's number."
                )
        if name.isdecimal() and 1 <= int(name) <= len(header):
            return int(name) - 1
        if not self.table.has_header:
            raise InputError(
                f"Found no header with {name!r} in {self.table.name}. "
                f"Give a column number from 1 to {len(header)}."
            )
        raise unknown("column", name, [str(choice) for choice in self._choices(range(len(header)))])

    def _named(self, names: set[str]) -> list[int]:
        """The columns with one of these names that may hold a text."""
        return [
            column
            for column in self.free(self.table.text_columns, self.given_labels)
            if self.keys[column] in names
        ]

    def free(self, allowed: Sequence[int] | None, taken: Collection[int]) -> list[int]:
        return [
            column
            for column in (range(len(self.keys)) if allowed is None else allowed)
            if column not in taken
        ]

    def _texts_by_name(self, fields: tuple[str, ...]) -> list[int]:
        if fields and all("." in field and field in self.table.header for field in fields):
            return [self.table.header.index(field) for field in fields]  # The model was trained with paths.
        hinted = [self._named({name_key(field)}) for field in fields]
        if hinted and all(len(matches) == 1 for matches in hinted):
            return [matches[0] for matches in hinted]
        pairs = [[self._named({name}) for name in pair] for pair in PAIRS]
        paired = [column for first, second in pairs if first and second for column in first + second]
        if len(paired) > 2:
            raise self.ambiguous("text", sorted(set(paired)))
        if paired or len(fields) == 2:
            return paired
        # A column called "review" or "feedback" may hold a score or a class.
        found = self._named(TEXTS[0]) or self._most_like_text(self._named(TEXTS[1]), _TEXT_TESTS[:3])
        if len(found) > 1:
            raise self.ambiguous("text", found)
        return found

    def _texts_by_content(self) -> list[int]:
        free = self.free(self.table.text_columns, self._label_like())
        # A text column that is still blank must not lose to one of names or places.
        blank = [column for column in self._named(TEXTS[1]) if not self.profile(column).counts]
        return self._most_like_text(self.by_content(free), _TEXT_TESTS[: 1 if blank else None]) or blank

    def _label_like(self) -> set[int]:
        lists = LABEL_LISTS if self.options.multi_label else set()
        return {*self.given_labels, *self._named(lists.union(*LABELS))}

    def _most_like_text(self, columns: list[int], tests: list[Callable[[ColumnProfile], bool]]) -> list[int]:
        passing = ([column for column in columns if test(self.profile(column))] for test in tests)
        return next(filter(None, passing), [])

    def by_content(self, columns: list[int]) -> list[int]:
        """Those that may be chosen by content: none of ours or ids, and nameless ones only if all are."""
        ours = {column for each in prediction_columns(self.table.header) for column in each.values()}
        columns = [column for column in columns if column not in (*ours, self.audit_column())]
        named = [column for column in columns if self.keys[column]]
        return [column for column in named or columns if self.keys[column] not in INDEXES]

    def audit_column(self) -> int | None:
        """The column that marks the rows drawn at random. One with other values or none is the user's own."""
        named = (column for column, key in enumerate(self.keys) if key.rstrip(digits) == AUDIT_COLUMN)
        return next((column for column in named if set(self.profile(column).counts) == {AUDIT_MARK}), None)

    def ambiguous(self, role: str, columns: Sequence[int], advice: str = "") -> InputError:
        return InputError(
            f"Columns {listing(map(self.table.reference, columns))} of {self.table.name} could each be the "
            f"{role}. Choose with --{role}{' (twice for pairs, or for each with --join)' * (role == 'text')}."
            + advice
        )

    def missing(self, role: str, taken: Collection[int]) -> InputError:
        columns = [column for column in self.free(None, taken) if self.profile(column).counts]
        if role == "text":
            columns = [column for column in columns if not self.profile(column).is_numeric]
            columns = [column for column in columns if not self.profile(column).is_codes]
        choices = self._choices(columns)
        if len(self.keys) == 1:
            advice = _advice_on_lines([as_string(cells[0]) for cells in self.rows])
        elif choices:
            advice = f"Give --{role} one of {listing(choices)}, or add a column called {role}."
        else:
            advice = f"Add a column called {role}."
        named = (column for column in self.free(None, taken) if self.keys[column])
        if blank := [self.table.reference(column) for column in named if not self.profile(column).counts]:
            advice = f"Nothing is written in {listing(blank, most=5)}. {advice}"
        if role == "label" and self.table.label_columns == []:
            advice = f"No row has a finished annotation. {advice}"
        return InputError(f"Found no {role} column in {self.table.name} ({self.table.format}). {advice}")

    def _choices(self, columns: Iterable[int]) -> list[str | int]:
        """What --text and --label can name in these columns: each itself, or the paths into a nested one."""
        choices: dict[str | int, None] = {}
        for column in columns:
            name = self.table.reference(column)
            if isinstance(name, str) and self.profile(column).nested:
                choices |= {path: None for cells in self.rows for path in leaf_paths(cells[column], name)}
            else:
                choices[name] = None
        return list(choices)


def _advice_on_lines(lines: Sequence[str]) -> str:
    """How to get both a text and a label from a file that was read as one column."""
    for separator in ";|,":
        ends = [line.split(separator) for line in lines]
        if all(len(cells) == 2 for cells in ends) and any(
            ColumnProfile(column).is_categorical for column in zip(*ends, strict=True)
        ):
            return f"To split it at {separator!r}, give --text and --label the columns' numbers."
    words = [line.split(maxsplit=1) for line in lines]
    firsts = Counter(each[0] for each in words if len(each) == 2)
    # The first words of sentences repeat too, but many of them occur only once.
    are_classes = sum(count == 1 for count in firsts.values()) <= max(4, 0.02 * len(lines))
    are_classes = are_classes and not any(re.search("[,;'\"]", word) for word in firsts)
    if are_classes and firsts.total() > 0.9 * len(lines) and 1 < len(firsts) < firsts.total():
        return f"If each line's first word ({listing(firsts, most=3)}) is its label, add --label-first."
    return "Save the texts and their labels as two columns of a CSV file."
