"""The three-way merge of the output as it was saved, the version that it was opened from, and the answers.

A spreadsheet saves what it opened, however much the page has written since, and the file does not say which
version that was. So the journal has the labels of every version, and the base of the merge is the one from
which the likeliest edits lead to the saved file. Only what differs from the base was typed.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from clozekit.io.sources.sheet import Names, Sheet
from clozekit.labels import class_key
from clozekit.text import without_formula
from clozekit.web.label.answers import Copies, SheetAnswers, copies_in, from_json, renamed, standing_steps
from clozekit.web.label.journal import Event

_CHANGE_COST = -math.log(0.1)
"""A user changes perhaps one label in ten."""
_PRIOR_ROWS = 20
"""A small sheet says little of how often its user fills a blank cell, so assume once in this many rows."""


@dataclass(frozen=True)
class Version:
    copies: dict[str, Copies]
    events: int
    """How many of the journal's events it reflects."""
    place: int | None
    """That of its note in the journal. The input has none."""


def notes(events: Sequence[Event]) -> Iterator[tuple[int, Event]]:
    """The journal's notes of the versions that were written or read, with their places."""
    return ((place, event) for place, event in enumerate(events) if "changes" in event)


def changes(events: Sequence[Event], copies: Mapping[str, Copies]) -> dict[str, Copies]:
    """What a note records of a version: how it differs from the last one. A text that is gone has no copy."""
    last = _copies_at(events, len(events))
    return {key: copies.get(key, ()) for key in chain(copies, last) if copies.get(key) != last.get(key)}


def base_of(saved: Mapping[str, Copies], source: Sheet, events: Sequence[Event]) -> Version:
    """The version that `saved` was likeliest opened from. Of equals, the latest."""
    last = _copies_at(events, len(events))
    # A label that the page gave is evidence of a later version, unless the user typed labels everywhere.
    blank = [key for key in saved if not _labelled(last.get(key, ()))]
    typed = sum(bool(_labelled(saved[key])) for key in blank)
    typing_cost = -math.log((typed + 1) / (len(blank) + _PRIOR_ROWS))
    # It costs a little more than typing, so that in doubt an answer is put back rather than lost.
    clearing_cost = 1.01 * max(typing_cost, _CHANGE_COST)
    found = {key: _labelled(copies) for key, copies in saved.items()}

    def cost(key: str, copies: Copies) -> float:
        before = _labelled(copies)
        if found.get(key, before) == before:
            return 0
        return typing_cost if not before else _CHANGE_COST if found[key] else clearing_cost

    own = copies_in(source)
    costs = {key: cost(key, ()) for key in saved}
    best, least, total = None, sum(cost(key, own.get(key, ())) for key in saved), sum(costs.values())
    # A spreadsheet that has saved a version holds what it saved, and no longer what it opened.
    superseded = {note.get("base") for _, note in notes(events)}
    for place, note in notes(events):
        for key in note["changes"].keys() & saved.keys():
            total -= costs[key]
            costs[key] = cost(key, from_json(note["changes"][key]))
            total += costs[key]
        if place not in superseded and total <= least + 1e-6:
            best, least = place, total
    if best is None:
        return Version(own, 0, None)
    return Version(_copies_at(events, best + 1), events[best]["events"], best)


def edits(
    saved: Mapping[str, Copies], base: Version, answers: SheetAnswers, events: Sequence[Event]
) -> Event:
    """The step that takes in what was typed since `base`. `answers.py` has its keys."""
    renames = _unseen_renames(base, answers, events)

    def as_named_now(copies: Copies) -> Copies:
        for old, new in renames:
            copies = tuple(labels and renamed(labels, old, new) for labels in copies)
        return copies

    ever_written = {key for _, note in notes(events) for key in note["changes"]}
    step: Event = {"do": "edit", "labels": {}, "copies": {}, "replaced": {}}
    for key, copies in saved.items():
        before, ours = base.copies.get(key, ()), answers.copies.get(key, ())
        typed = _labelled(copies) - _labelled(before) if ours else _labelled(copies)
        is_answered_since = _labelled(ours) != _labelled(as_named_now(before))
        # Deleting a labelled copy clears nothing, and nor does adding a blank one.
        is_cleared = copies.count(None) > before.count(None) and _labelled(before) - _labelled(copies)
        if not typed and not (is_cleared and key in ever_written and not is_answered_since):
            continue
        new = [labels for labels in copies if labels is not None and _key(labels) in typed]
        label = as_named_now((*new, *(labels for labels in copies if labels is not None), None))[0]
        # A correction is for every copy, unless the user or the input tells the copies apart.
        is_for_all = len(typed) == 1 and len(set(before)) <= 1 and not is_cleared
        result = (label,) * max(len(ours), 1) if is_for_all else as_named_now(copies)
        if _labelled(result) != _labelled(ours):
            step["labels"][key], step["copies"][key] = label, result
            if is_answered_since and answers.labels.get(key) not in (None, label):
                step["replaced"][key] = answers.labels[key]

    ours_alone = answers.copies.keys() - saved.keys()
    step["copies"] |= dict.fromkeys(ours_alone - answers.sheet.first_rows.keys(), ())
    step["deleted"] = sorted(
        key
        for key in ours_alone & ever_written & answers.sheet.first_rows.keys()
        if key in answers.deleted
        or (
            key in base.copies and _labelled(answers.copies[key]) == _labelled(as_named_now(base.copies[key]))
        )
    )
    return step


def differing(saved: Mapping[str, Copies], other: Mapping[str, Copies]) -> set[str]:
    """The texts of both that have other labels in one than in the other."""
    shared = saved.keys() & other.keys()
    return {key for key in shared if _labelled(saved[key]).keys() != _labelled(other[key]).keys()}


def _unseen_renames(base: Version, answers: SheetAnswers, events: Sequence[Event]) -> list[tuple[str, str]]:
    """Those since `base`, and earlier ones that it does not show, because no row of it had the class."""
    shown = {name for copies in base.copies.values() for labels in copies for name in labels or ()}
    earlier: dict[str, str] = {}
    for old, new in _renames(events[: base.events]):
        earlier = {first: new if name == old else name for first, name in earlier.items()} | {old: new}
    hidden = [(old, new) for old, new in earlier.items() if new not in shown and not answers.existing(old)]
    return hidden + _renames(events[base.events :])


def _renames(events: Sequence[Event]) -> list[tuple[str, str]]:
    return [(step["name"], step["to"]) for step in standing_steps(events) if step["do"] == "rename"]


def _copies_at(events: Sequence[Event], end: int) -> dict[str, Copies]:
    latest = {key: copies for _, note in notes(events[:end]) for key, copies in note["changes"].items()}
    return {key: from_json(copies) for key, copies in latest.items() if copies}


def _labelled(copies: Copies) -> Counter[frozenset[str]]:
    """Equal for copies that differ only in order, in spelling, or in how many are blank."""
    return Counter(_key(labels) for labels in copies if labels is not None)


def _key(labels: Names) -> frozenset[str]:
    return frozenset(class_key(without_formula(name)) for name in labels)
