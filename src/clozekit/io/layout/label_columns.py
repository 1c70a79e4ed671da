"""Chooses the label column, or a 0/1 column for each class: as the user says, by name, or else by content."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from clozekit.errors import InputError, listing
from clozekit.io.label_sets import has_several, is_indicator
from clozekit.io.labels import parsed_list
from clozekit.io.layout.columns import ColumnFinder
from clozekit.io.layout.names import LABEL_LISTS, LABELS, name_key
from clozekit.labels import Label, class_key
from clozekit.progress import log


def label_columns(
    finder: ColumnFinder, texts: Sequence[int], classes_known: bool = False, required: bool = True
) -> list[int]:
    """One column, or several that are each a class's. If labels are not `required`, perhaps none.

    With `classes_known`, from a model or a train split, the labels need not repeat.
    """
    if len(finder.given_labels) > 1 and not finder.options.multi_label:
        raise InputError(
            f"Columns {listing(column + 1 for column in finder.given_labels)} of {finder.table.name} are all "
            f"{finder.options.label!r}. Give one's number, or add --multi-label to read them all."
        )
    if finder.given_labels:
        return finder.given_labels
    free = finder.free(finder.table.label_columns, [*texts, *finder.not_labels])
    found = _by_name(finder, free)
    are_repeats = (
        bool(found) and len(finder.repeats(found[0])) > 1 and {*found} <= {*finder.repeats(found[0])}
    )
    if finder.options.multi_label:
        if are_repeats:
            return finder.repeats(found[0])
        indicators = _indicators(finder, free)
        # A class may be called "topic" or "emotion", as label columns are.
        if len(indicators) > 1 and set(found) <= set(indicators):
            return _of_classes(finder, indicators)
    if not found and not required:
        naming = [
            column for column in free if _mentions(finder.profile(column).counts, finder.options.classes)
        ]
        if not naming and (passed_over := _by_content(finder, free, classes_known=False)):
            _warn_of_unused(finder, passed_over[0])
        free = naming
    found = found or _by_content(finder, free, classes_known or not required)
    if len(found) > 1:
        advice = " If each is a class's 0/1 column, add --multi-label." * (
            len(_indicators(finder, found)) > 1
        )
        advice = " To read them all, add --multi-label." if are_repeats else advice
        raise finder.ambiguous("label", found, advice)
    if required and not found:
        raise finder.missing("label", texts)
    return found


def columns_of_classes(finder: ColumnFinder, texts: Sequence[int]) -> list[int]:
    """As `label_columns`, among the columns that are blank or hold one of the classes. Perhaps none.

    Answers will be written into the column, so a likely name is not enough.
    """
    table, classes = finder.table, finder.options.classes
    free = finder.free(None, texts)
    allowed = [
        column
        for column in free
        if not (values := finder.profile(column).counts)
        or _mentions([*values, *table.class_names.get(column, ())], classes)
    ]
    indicators = _indicators(finder, free) if finder.options.multi_label else []
    if _mentions([table.header[column] for column in indicators], classes):
        allowed = sorted({*allowed, *indicators})
    narrowed = ColumnFinder(replace(table, label_columns=allowed), finder.rows, finder.options)
    found = label_columns(narrowed, texts, required=False)
    if not found and (likeliest := _by_name(finder, free) or _by_content(finder, free, classes_known=False)):
        _warn_of_unused(finder, likeliest[0])
    return found


def _warn_of_unused(finder: ColumnFinder, column: int) -> None:
    log.warning(
        f"{finder.table.name}: the column {finder.table.reference(column)!r} could hold labels, but has none "
        "of the classes that you name, so it is not used. To use it, give it to --label."
    )


def _by_name(finder: ColumnFinder, free: list[int]) -> list[int]:
    options = finder.options
    trained = {name_key(options.trained_label)} if options.trained_label else set()
    ranks = [trained, LABELS[0], LABEL_LISTS if options.multi_label else set(), LABELS[1]]
    return _first([[column for column in free if finder.keys[column] in names] for names in ranks])


def _by_content(finder: ColumnFinder, free: list[int], classes_known: bool) -> list[int]:
    filled = [column for column in finder.by_content(free) if finder.profile(column).counts]
    repeated = [column for column in filled if finder.profile(column).is_categorical]
    varying = [column for column in repeated if len(finder.profile(column).counts) > 1]
    # Sets of labels seldom repeat, so a column of lists need not look categorical.
    lists = [column for column in filled if _holds_label_lists(finder, column)]
    if finder.options.multi_label:
        return _first([lists, varying, repeated, filled])
    return _first([varying, repeated, filled if classes_known or finder.table.label_columns else [], lists])


def _first(candidates: list[list[int]]) -> list[int]:
    return next(filter(None, candidates), [])


def _holds_label_lists(finder: ColumnFinder, column: int) -> bool:
    lists = filter(has_several, (parsed_list(cells[column]) for cells in finder.rows))
    items = [item for each in lists for item in each]
    return all(isinstance(item, str | int) for item in items) and len(set(items)) < len(items)


def _indicators(finder: ColumnFinder, free: list[int]) -> list[int]:
    return [
        column for column in finder.by_content(free) if is_indicator(cells[column] for cells in finder.rows)
    ]


def _of_classes(finder: ColumnFinder, indicators: list[int]) -> list[int]:
    """If every known class has its column, other 0/1 columns are no classes."""
    classes = {name_key(str(label)) for label in finder.options.classes}
    own = [column for column in indicators if finder.keys[column] in classes]
    return own if 1 < len(own) == len(classes) else indicators


def _mentions(values: Collection[str], classes: Collection[Label]) -> bool:
    """Whether a column holds any of the classes, alone or in a list."""
    parts = (part for value in values for part in [value, *re.split("[,;|#:\n]", value)])
    keys = {name_key(class_key(label)) for label in classes}
    return any(name_key(class_key(part)) in keys for part in parts)
