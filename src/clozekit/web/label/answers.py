"""What a journal's events add up to: the classes, and each text's labels. Texts go by their ids.

{"do": "label", "labels": {ID: ["billing"]}}     null in place of a list takes the labels away
{"do": "skip", "text": ID}    {"do": "unskip"}
{"do": "add", "name": NAME}   {"do": "remove", "name": NAME}   {"do": "rename", "name": NAME, "to": NAME}
{"do": "undo"}                                   takes back the last of the above that still stands
{"do": "edit", "labels": {ID: ["billing"]}, "copies": {ID: [["billing"], null]},
 "replaced": {ID: ["bug"]}, "deleted": [ID]}     what was typed in the output, which no undo takes back
{"do": "relabel", "name": NAME, "texts": [ID]}   asks about these again, until the next such step; no undo
{"do": "open", ...}                              a note on the input, which changes nothing
{"do": "write", ...}   {"do": "read", ...}       notes on the output's versions, for `merge.py`

A label or a skip of a text that the page chose has "audit", which says whether it was drawn at random.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

from clozekit.data.audit import audit_key
from clozekit.errors import InputError
from clozekit.io.labels import label_cells
from clozekit.io.sources.sheet import Names, Sheet
from clozekit.labels import class_key
from clozekit.text import is_formula, printable
from clozekit.web.label.journal import Event

_LONGEST_NAME = 200

Copies = tuple[Names | None, ...]
"""The labels of each row that has a text. None is a blank cell."""


class SheetAnswers:
    def __init__(self, sheet: Sheet, named: Iterable[str], events: Iterable[Event]) -> None:
        self.sheet, self.steps = sheet, standing_steps(events)
        self._classes: dict[str, str] = {}
        self.names_now = {name: self._class(name) for name in chain(named, sheet.classes)}
        """The present name of each class that the command or the sheet named."""
        self.labels = {key: self._renamed(labels) for key, labels in sheet.labels_by_text().items()}
        self.copies = {
            key: tuple(labels and self._renamed(labels) for labels in copies)
            for key, copies in copies_in(sheet).items()
        }
        """What the output should hold. It also has the labelled texts that the user added there."""
        self.audited = {key for key, mark in zip(sheet.ids.values(), sheet.audit, strict=True) if mark}
        """The texts that were drawn at random. Some may have no label yet."""
        self.offered: set[str] = set()
        """The texts that the page chose, and that were labelled on it."""
        self.replaced: dict[str, Names] = {}
        """The page's labels for texts that were given others in the output at the same time."""
        self.deleted: set[str] = set()
        """The texts whose rows the user took out of the output."""
        self.answered: dict[str, None] = {}
        """The texts that were labelled here, and not in the input, with the latest last."""
        self.confirmed: set[str] = set()
        """Those that were looked at again, and kept their labels."""
        self.skipped: set[str] = set()
        self.relabelled: str | None = None
        """The class whose texts are being labelled again, if any."""
        self.ever_relabelled: set[str] = set()
        self.to_relabel: list[str] = []
        self.pending: set[str] = set()
        """Those of `to_relabel` that have no new answer yet."""
        self._added: set[str] = set()
        for step in self.steps:
            self._apply(step)

    @property
    def classes(self) -> list[str]:
        """In the order that they were named, so that each keeps its key."""
        return list(self._classes.values())

    def existing(self, name: str) -> str | None:
        """The class that a name means, whatever its case."""
        return self._classes.get(class_key(name))

    def counts(self) -> Counter[str]:
        added = (self.copies[key][0] or () for key in self._added)
        return Counter(chain.from_iterable(chain(self.labels.values(), added)))

    def is_open(self, key: str) -> bool:
        return self._needs_answer(key) and key not in self.skipped and key not in self.deleted

    def _needs_answer(self, key: str) -> bool:
        return key not in self.labels or key in self.pending

    def skipped_audits(self) -> int:
        """How many texts the draw of audit rows has reached and the user has skipped, before or since."""
        last = max(map(audit_key, self.audited), default="")
        return sum(audit_key(key) <= last for key in self.skipped)

    def by_row(self) -> dict[int, Names]:
        """An answer is for every copy of its text. Any other row keeps its own labels."""
        copies = {key: iter(each) for key, each in self.copies.items()}
        rows = {number: next(copies[key], self.labels.get(key)) for number, key in self.sheet.ids.items()}
        return {number: labels for number, labels in rows.items() if labels is not None}

    def add(self, step: Event) -> None:
        self.steps.append(step)
        self._apply(step)

    def _apply(self, step: Event) -> None:
        if step.get("audit"):
            self.audited.update(texts_of(step))
        match step:
            case {"do": "label", "labels": given}:
                for key, names in given.items():
                    if key in self.sheet.first_rows:  # The text may have left the sheet since.
                        self._label(key, self._classes_of(names))
                        if "audit" in step:
                            self.offered.add(key)
            case {"do": "edit"}:
                self._edit(step)
            case {"do": "skip", "text": key} if key in self.sheet.first_rows and self._needs_answer(key):
                self.skipped.add(key)
            case {"do": "relabel", "name": name, "texts": keys}:
                self.skipped -= self.pending | set(keys)
                self.relabelled, self.to_relabel = name, [key for key in keys if key in self.sheet.first_rows]
                self.pending = set(self.to_relabel)
                self.ever_relabelled.add(name)
            case {"do": "unskip"}:
                self.skipped.clear()
            case {"do": "add", "name": name}:
                self._class(name)
            case {"do": "remove", "name": name} if not self.counts()[self.existing(name) or name]:
                self._classes.pop(class_key(name), None)
            case {"do": "rename", "name": name, "to": new} if old := self.existing(name):
                self._rename(old, new)

    def _edit(self, step: Event) -> None:
        for key, copies in step["copies"].items():
            if key in self.sheet.first_rows:
                self._label(key, self._classes_of(step["labels"].get(key)))
            elif copies:
                self._added.add(key)
            else:
                self._added.discard(key)
                self.copies.pop(key, None)
            if copies:
                self.copies[key] = tuple(map(self._classes_of, copies))
        self.replaced |= {key: tuple(labels) for key, labels in step["replaced"].items()}
        self.deleted = set(step["deleted"])

    def _label(self, key: str, labels: Names | None) -> None:
        self.copies[key] = (labels,) * len(self.copies[key])
        self.replaced.pop(key, None)
        self.deleted.discard(key)
        self.confirmed.discard(key)
        if labels is not None:
            if self.labels.get(key) == labels:
                self.confirmed.add(key)
            self.labels[key] = labels
        else:
            self.labels.pop(key, None)
        self.skipped.discard(key)
        self.pending.discard(key)
        self.answered.pop(key, None)
        self.answered[key] = None

    def _rename(self, old: str, new: str) -> None:
        """To the name of another class, it merges the two."""
        if (other := self.existing(new)) and other != old:
            new = other
            del self._classes[class_key(old)]

        def changed(name: str) -> str:
            return new if name == old else name

        self._classes = {class_key(name): name for name in map(changed, self.classes)}
        self.names_now = {first: changed(name) for first, name in self.names_now.items()}
        self.labels = {key: renamed(labels, old, new) for key, labels in self.labels.items()}
        self.replaced = {key: renamed(labels, old, new) for key, labels in self.replaced.items()}
        self.copies = {
            key: tuple(labels and renamed(labels, old, new) for labels in copies)
            for key, copies in self.copies.items()
        }

    def _classes_of(self, names: Iterable[str] | None) -> Names | None:
        return None if names is None else _sorted(map(self._class, names))

    def _class(self, name: str) -> str:
        """Adds it if it is new."""
        return self._classes.setdefault(class_key(name), name)

    def _renamed(self, labels: Names) -> Names:
        return _sorted(self.names_now[name] for name in labels)


def standing_steps(events: Iterable[Event]) -> list[Event]:
    """Those that have not been undone."""
    steps: list[Event] = []
    for event in events:
        if event["do"] == "undo":
            if (place := last_to_undo(steps)) is not None:
                del steps[place]
        elif event["do"] not in ("open", "write", "read"):
            steps.append(event)
    return steps


def last_to_undo(steps: list[Event]) -> int | None:
    """The place of the last step that was taken on the page, since any relabelling began or ended."""
    place = next((place for place in reversed(range(len(steps))) if steps[place]["do"] != "edit"), None)
    return None if place is None or steps[place]["do"] == "relabel" else place


def texts_of(step: Event) -> list[str]:
    return [step["text"]] if step["do"] == "skip" else list(step.get("labels", ()))


def copies_in(sheet: Sheet) -> dict[str, Copies]:
    copies: dict[str, list[Names | None]] = {}
    for number, key in sheet.ids.items():
        copies.setdefault(key, []).append(_sorted(sheet.labels[number]) if number in sheet.labels else None)
    return {key: tuple(each) for key, each in copies.items()}


def from_json(copies: Iterable[Iterable[str] | None]) -> Copies:
    return tuple(None if labels is None else tuple(labels) for labels in copies)


def renamed(labels: Names, old: str, new: str) -> Names:
    return _sorted(new if class_key(name) == class_key(old) else name for name in labels)


def checked_name(name: str) -> str:
    """A new class's name must come back from any file as it went in."""
    name = " ".join(name.split())
    if not name or len(name) > _LONGEST_NAME or printable(name) != name:
        raise InputError(f"A class's name must be 1 to {_LONGEST_NAME} printable characters.")
    if is_formula(name) or label_cells([name]) != [name]:
        raise InputError(f"In a file, {name!r} would be read as a formula or a list. Choose another name.")
    return name


def _sorted(names: Iterable[str]) -> Names:
    return tuple(sorted(set(names)))
