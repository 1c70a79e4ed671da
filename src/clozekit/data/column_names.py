"""Which columns of a caller's table hold the texts that a model was fitted on."""

from collections.abc import Sequence

from clozekit.errors import InputError, listing
from clozekit.io.layout.names import INDEXES, LABELS, PAIRS, TEXTS, name_key
from clozekit.progress import log


def matching_columns(columns: Sequence[str], fields: Sequence[str], name: str, by_name: bool) -> list[str]:
    """A column for each of `fields`, found as the command line finds it.

    That is its namesake, whatever the case and punctuation, or else one with a usual name for a text. Where
    `fields` are only placeholders, `by_name` is false, and any other names are taken in their order.
    """
    found = {field: column for field in fields if (column := namesake(field, columns)) is not None}
    if len(found) == len(fields):
        return list(found.values())
    if not by_name:
        found = {}  # A column called "text" may be either half of a pair.
        if len(columns) == len(fields) and not set(map(name_key, columns)) & (LABELS[0] | INDEXES):
            return list(columns)
    missing = [field for field in fields if field not in found]
    spare = [column for column in columns if column not in found.values()]
    stand_ins = _usual_texts(spare, len(missing))
    if not stand_ins and len(columns) != len(fields):
        raise wrong_number_of_texts(columns, fields, name)
    if not stand_ins:
        raise InputError(
            f"The model was fitted on the column {listing(fields)}, but {name} has {listing(columns)}. If "
            "those are the right texts, rename the columns, or pass the texts as a list."
        )
    if by_name:
        log.warning(f"{name} has no column {listing(missing)}, so {listing(stand_ins)} is read instead.")
    found |= zip(missing, stand_ins, strict=True)
    return [found[field] for field in fields]


def wrong_number_of_texts(columns: Sequence[str], fields: Sequence[str], name: str) -> InputError:
    return InputError(
        f"Expected {len(fields)} text(s) a row, {listing(fields)}, but {name} has {len(columns)}: "
        f"{listing(columns)}."
    )


def namesake(field: str, columns: Sequence[str]) -> str | None:
    alike = [field] if field in columns else [each for each in columns if name_key(each) == name_key(field)]
    return alike[0] if len(alike) == 1 else None


def _usual_texts(columns: Sequence[str], count: int) -> list[str]:
    """The one column, or the one pair of them, with a usual name for a text. Otherwise none."""
    if count == 1:
        named = ([column for column in columns if name_key(column) in names] for names in TEXTS)
        choices = [[column] for column in next(filter(None, named), [])]
    else:
        pairs = ([column for name in pair if (column := namesake(name, columns))] for pair in PAIRS)
        choices = [pair for pair in pairs if len(pair) == count]
    return choices[0] if len(choices) == 1 else []
