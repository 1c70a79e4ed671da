"""One sheet being labelled: what the page shows, and what its keys do. It never waits for a model."""

import random
import threading
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Literal

from clozekit.data.audit import audit_key, is_audit_turn
from clozekit.errors import InputError, unknown
from clozekit.io.sources.sheet import Names, Sheet
from clozekit.io.table import row_count
from clozekit.labels import as_set, class_key
from clozekit.text import JsonObject
from clozekit.web.label.answers import SheetAnswers, checked_name, last_to_undo, renamed, texts_of
from clozekit.web.label.journal import Event, Journal

_RECENT = 6
_MOST_SUSPECTS = 20
_EXCERPT_CHARACTERS = 140
_QUOTED_CHARACTERS = 40
_TYPICAL_CHARACTERS = 300
_FEWEST_FOR_GROUPS = 20


@dataclass(frozen=True)
class Advice:
    """What the latest fit says. It may be a few answers behind."""

    queue: list[str] = field(default_factory=list)
    """The texts to label next, best first."""
    guesses: dict[str, dict[str, float]] = field(default_factory=dict)
    """For some of the texts, the likeliest classes with their probabilities."""
    renames: int = 0
    """How many of the session's `renames` the guesses know of."""
    accuracy: dict[str, float | str] | None = None
    suspects: dict[str, tuple[Names, Names]] = field(default_factory=dict)
    """For each text whose labels are probably wrong: those labels, and the model's."""


@dataclass
class Group:
    """Similar texts, which may be a class."""

    keywords: list[str]
    share: float
    typical: list[str]
    """The ids of the texts that the page shows."""
    name: str | None = None
    step: Event | None = None
    """The step that gave it the name, which may have been undone since."""


class Session:
    """Other threads hold `lock` to read `answers` or set `groups`. They also set `advice` and the notes."""

    def __init__(
        self, sheet: Sheet, journal: Journal, named: list[str], seed: int, may_train: bool = False
    ) -> None:
        """A review trains no model unless it `may_train`: its sheet lacks the labels that came before."""
        self.sheet, self.journal, self.named = sheet, journal, named
        self.answers = SheetAnswers(sheet, named, journal.events)
        self.order = random.Random(seed).sample(list(sheet.first_rows), len(sheet.first_rows))
        """The order without advice. It is shuffled because a file is often sorted."""
        self.predictions = {sheet.ids[number]: each for number, each in sheet.predictions.items()}
        unreviewed = self.predictions.keys() - sheet.labels_by_text().keys()
        to_review = (key for key, each in self.predictions.items() if each.needs_review and key in unreviewed)
        self.to_review = sorted(to_review, key=lambda key: self.predictions[key].confidence or 0)
        """In a sheet of predictions, the texts that need review, the least sure first."""
        self.trains = may_train or not unreviewed
        is_blank = not self.answers.classes and len(self.order) >= _FEWEST_FOR_GROUPS
        # A pair's class is how its texts relate, which no topic shows.
        self.groups: list[Group] | None = [] if is_blank and len(sheet.fields) == 1 else None
        """What the page opens on if there are no classes. Empty until they are found, and None once left."""
        self.lock = threading.RLock()
        self.revision = 0
        """Rises with each change to the answers."""
        self.advice = Advice()
        self.words: dict[tuple[str, Names], list[str]] = {}
        """For a text and the classes that were guessed for it, the words behind that guess."""
        self.activity = ""
        """What the model is busy with."""
        self.notices: dict[str, str] = {}
        """Faults that do not stop the labelling, by their source."""
        self.phase: Literal["labelling", "training", "done"] = "labelling"
        self.summary: list[str] = []
        """What to say once it is done."""
        self.summary_seen = threading.Event()
        self.current: str | None = None
        """The text on screen."""
        self.renames: list[tuple[str, str]] = []
        """Each change of a class's name in this run, so that earlier guesses and ticks can follow it."""
        self._audit_order = sorted(sheet.first_rows, key=audit_key)
        self._is_audit: dict[str, bool] = {}
        """For each text that this run has chosen, whether it was drawn at random."""
        self._undone = ""

    @property
    def queue(self) -> list[str] | None:
        """The only texts to offer, when reviewing or relabelling. None when any text may be."""
        if self.answers.relabelled:
            return self.answers.to_relabel
        return self.to_review if self.to_review or not self.trains else None

    def relabel(self, name: str | None) -> None:
        """Offer the texts that have a class, or are predicted to, and no others. None ends that."""
        answers = self.answers
        if (name and class_key(name)) == (answers.relabelled and class_key(answers.relabelled)):
            return
        keys = []
        if name is not None:
            if not (name := answers.existing(given := name)):
                raise unknown("class in --relabel:", given, answers.classes)
            keys = [key for key in self.order if name in answers.labels.get(key, self._predicted(key))]
        self.record({"do": "relabel", "name": name, "texts": keys})

    def label(self, key: str, names: list[str]) -> None:
        self._check_text(key)
        if len(names) != 1 and not self.sheet.options.multi_label:
            raise InputError("Each text takes one label. For several, start again with --multi-label.")
        labels = [self.answers.existing(name) or checked_name(name) for name in names]
        self.record({"do": "label", "labels": {key: labels}} | self._how_chosen(key))
        self.leave_groups()

    def name_group(self, place: int, name: str, keys: list[str]) -> None:
        """Make a class of a group. Only `keys` get the label: the user has not seen its other texts."""
        if (
            not self.groups
            or place not in range(len(self.groups))
            or set(keys) - {*self.groups[place].typical}
        ):
            raise InputError("There is no such group. Reload the page.")
        name = self.answers.existing(name) or checked_name(name)
        step: Event = {"do": "label", "labels": {key: [name] for key in keys}}
        # With several labels a text, this one alone would say that no other applies.
        if not keys or self.sheet.options.multi_label:
            step = {"do": "add", "name": name}
        self.record(step)
        self.groups[place].name, self.groups[place].step = name, step

    def leave_groups(self) -> None:
        self.groups = None

    def skip(self, key: str) -> None:
        self._check_text(key)
        if self.answers.is_open(key):
            self.record({"do": "skip", "text": key} | self._how_chosen(key))
        self.current = None

    def unskip(self) -> None:
        self.record({"do": "unskip"})

    def revisit(self, key: str) -> None:
        self._check_text(key)
        self.current = key

    def add(self, name: str) -> None:
        if existing := self.answers.existing(name):
            raise InputError(f"There is already a class {existing!r}.")
        self.record({"do": "add", "name": checked_name(name)})

    def rename(self, name: str, to: str) -> None:
        name, to = self._known(name), checked_name(to)
        self.record({"do": "rename", "name": name, "to": to})
        self.renames.append((name, self._known(to)))

    def remove(self, name: str) -> None:
        if self.answers.counts()[self._known(name)]:
            raise InputError(f"Some texts have the label {name!r}. To merge it into another, rename it.")
        self.record({"do": "remove", "name": name})

    def undo(self) -> None:
        """Goes back to the text that the step was about, if there was one."""
        if (place := last_to_undo(self.answers.steps)) is None:
            raise InputError("There is nothing to undo.")
        step, classes = self.answers.steps[place], len(self.answers.classes)
        self.journal.append({"do": "undo"})
        self.answers = SheetAnswers(self.sheet, self.named, self.journal.events)
        self.revision += 1
        self._undone = self._described(step)
        if step["do"] == "rename" and len(self.answers.classes) == classes:
            self.renames.append((step["to"], step["name"]))
        elif step["do"] == "rename":  # A guess of two merged classes cannot be split again.
            self.advice = replace(self.advice, guesses={})
        if texts := [key for key in texts_of(step) if key in self.sheet.first_rows]:
            self.current = texts[0]
            if "audit" in step:
                self._is_audit[self.current] = step["audit"]

    def finish(self) -> None:
        if self.trains and len(self.answers.counts()) < 2:
            raise InputError("A model needs labels in at least two classes.")
        self.notices.pop("training", None)
        self.leave_groups()
        self.phase = "training"

    def record(self, step: Event) -> None:
        """The journal comes first, so that nothing is shown as done that a crash could lose."""
        self.journal.append(step)
        self.answers.add(step)
        self.notices.pop("saved", None)
        self.revision += 1
        if self.current in texts_of(step):
            self.current = None

    def state(self) -> JsonObject:
        """All that the page shows."""
        answers, advice, counts = self.answers, self.advice, self.answers.counts()
        if self.current is None:
            self.current = self._next_text()
        if self.phase == "done":
            self.summary_seen.set()
        recent = (key for key in reversed(answers.answered) if key in answers.labels)
        conflicts = (
            self._excerpt(key) | {"replaced": labels}
            for key, labels in answers.replaced.items()
            if answers.labels.get(key) not in (None, labels)
        )
        suspects = (
            self._excerpt(key) | {"guess": guess}
            for key, (labels, guess) in advice.suspects.items()
            if answers.labels.get(key) == labels and key not in answers.confirmed
            if key not in answers.replaced and all(map(answers.existing, guess))
        )
        return {
            "sheet": self.sheet.table.name,
            "phase": self.phase,
            "multi_label": self.sheet.options.multi_label,
            "groups": self.groups and list(map(self._group, self.groups)),
            "text": self.current and self._text(self.current),
            "classes": [{"name": name, "count": counts[name]} for name in answers.classes],
            "total": len(self.order),
            "queue": self.queue_progress(),
            "trains": self.trains,
            "labelled": len(answers.labels),
            "skipped": len(answers.skipped),
            "can_undo": last_to_undo(answers.steps) is not None,
            "undone": self._undone,
            "renames": self.renames,
            "accuracy": advice.accuracy,
            "suspects": list(islice(chain(conflicts, suspects), _MOST_SUSPECTS)),
            "recent": [self._excerpt(key) for key in islice(recent, _RECENT)],
            "activity": self.activity,
            "notices": list(self.notices.copy().values()),
            "summary": self.summary,
        }

    def queue_progress(self) -> str | None:
        if (queue := self.queue) is None:
            return None
        answers = self.answers
        done = sum(key in answers.labels and key not in answers.pending for key in queue)
        task = f"texts of {answers.relabelled} relabelled" if answers.relabelled else "predictions reviewed"
        return f"{done:,} of {len(queue):,} {task}"

    def guess(self, key: str) -> Names:
        """Return the classes that the page shows as the model's guess for a text."""
        guesses = [] if self._is_audit_text(key) else self._guesses(key)
        likely = (
            [each for each in guesses if each[1] >= 0.5] if self.sheet.options.multi_label else guesses[:1]
        )
        return tuple(name for name, _ in likely)

    def _next_text(self) -> str | None:
        """A skipped audit text measures nothing, so the turn stays until one is labelled."""
        answers = self.answers
        if self.queue is not None:  # These texts are no random sample, so none becomes an audit text.
            return next(filter(answers.is_open, self.queue), None)
        is_turn = is_audit_turn(len(answers.offered), len(answers.offered & answers.audited))
        key = next(
            filter(answers.is_open, self._audit_order if is_turn else chain(self.advice.queue, self.order)),
            None,
        )
        if key is not None:
            self._is_audit[key] = is_turn or key in answers.audited
        return key

    def _how_chosen(self, key: str) -> Event:
        """Empty for a second look at a text."""
        return (
            {"audit": self._is_audit[key]} if key in self._is_audit and key not in self.answers.labels else {}
        )

    def _guesses(self, key: str) -> list[tuple[str, float]]:
        """Likeliest first, under the classes' present names."""
        if self._shows_prediction(key):
            confidence = self.predictions[key].confidence or 0
            return [(name, confidence) for name in self._predicted(key)]
        advice, guesses = self.advice, dict[str, float]()
        for name, chance in advice.guesses.get(key, {}).items():
            for old, new in self.renames[advice.renames :]:
                (name,) = renamed((name,), old, new)
            earlier = guesses.get(name, 0)
            guesses[name] = max(earlier, chance) if self.sheet.options.multi_label else earlier + chance
        known = (pair for pair in guesses.items() if self.answers.existing(pair[0]) == pair[0])
        return sorted(known, key=lambda pair: -pair[1])

    def _shows_prediction(self, key: str) -> bool:
        """A review is of the sheet's own predictions. A relabelling is helped by a new model."""
        return key in self.predictions and not self.answers.relabelled

    def _predicted(self, key: str) -> Names:
        """Return the classes that the sheet predicts for a text, under their present names."""
        labels = as_set(self.predictions[key].label) if key in self.predictions else ()
        names = (self.answers.names_now[str(label)] for label in labels)
        return tuple(filter(self.answers.existing, names))

    def _described(self, step: Event) -> str:
        """Completes "Undid"."""
        keys = [key for key in texts_of(step) if key in self.sheet.first_rows]
        text = " / ".join(self.sheet.text(keys[0])) if keys else ""
        quoted = f"“{text[:_QUOTED_CHARACTERS]}{'…' * (len(text) > _QUOTED_CHARACTERS)}”"
        match step:
            case {"do": "label", "labels": labels} if len(labels) == len(keys) == 1:
                return f"the answer {', '.join(labels[keys[0]] or ['no class'])} for {quoted}"
            case {"do": "label", "labels": labels}:
                return f"the labels of {row_count(len(labels))}"
            case {"do": "skip"}:
                return f"skipping {quoted}"
            case {"do": "rename", "name": name, "to": new}:
                return f"renaming {name} to {new}"
            case {"do": "add" | "remove" as verb, "name": name}:
                return f"{'adding' if verb == 'add' else 'removing'} the class {name}"
        return "going back to the skipped texts"

    def _text(self, key: str) -> JsonObject:
        is_audit = self._is_audit_text(key)
        guess = self.guess(key)
        is_predicted = guess and self._shows_prediction(key)
        words = self.predictions[key].words if is_predicted else self.words.get((key, guess), [])
        # A relabelling also offers texts that are only predicted to have the class, which Enter then keeps.
        predicted = self._predicted(key) if self.answers.relabelled else ()
        return {
            "id": key,
            "row": self.sheet.first_rows[key],
            "parts": list(zip(self.sheet.fields, self.sheet.text(key), strict=True)),
            "labels": self.answers.labels.get(key, predicted or None),
            "source": "labelled" if key in self.answers.labels else "predicted",
            "audit": is_audit,
            # People lean towards a guess that they see, and the model would then be measured against itself.
            "guesses": [] if is_audit else self._guesses(key),
            "explained": {"guess": guess, "words": words},
        }

    def _group(self, group: Group) -> JsonObject:
        texts = {key: " / ".join(self.sheet.text(key))[:_TYPICAL_CHARACTERS] for key in group.typical}
        return {
            "keywords": group.keywords,
            "share": group.share,
            "texts": [{"id": key, "text": text} for key, text in texts.items()],
            "name": group.name if any(step is group.step for step in self.answers.steps) else None,
        }

    def _is_audit_text(self, key: str) -> bool:
        return self._is_audit.get(key) or key in self.answers.audited

    def _excerpt(self, key: str) -> JsonObject:
        text = " / ".join(self.sheet.text(key))[:_EXCERPT_CHARACTERS]
        return {"id": key, "text": text, "labels": self.answers.labels[key]}

    def _check_text(self, key: str) -> None:
        if key not in self.sheet.first_rows:
            raise InputError("This sheet has no such text. Reload the page.")

    def _known(self, name: str) -> str:
        if (existing := self.answers.existing(name)) is None:
            raise InputError(f"There is no class {name!r}.")
        return existing
