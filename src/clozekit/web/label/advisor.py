"""The thread that reads a sheet's texts in the background, and refits the head after every answer.

It imports torch only once it runs, so that the page does not wait for that.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from clozekit.data.examples import Examples
from clozekit.data.inputs import as_rows
from clozekit.errors import InputError, first_line
from clozekit.io.sources.sheet import Names
from clozekit.labels import RowLabel
from clozekit.web.label.model import Recipe, muted
from clozekit.web.label.session import Group, Session

if TYPE_CHECKING:
    from clozekit.evaluation.check import Check

_QUEUE = 12
"""More than a user answers while the head is refitted."""
_GUESSES = 10
_CHARACTERS_AT_ONCE = 12_000
"""About two seconds of reading, after which any new answer gets its refit."""
_FEWEST_TO_GROUP, _CHARACTERS_TO_GROUP = 100, 60_000
"""The user waits for the groups, so they are those of the texts that are read first."""
_ANSWERS_BETWEEN_CHECKS = 10
_FEWEST_TO_ESTIMATE = 8
_FOLDS = 5
_IDLE_SECONDS = 0.05
_STOP_SECONDS = 10


@contextmanager
def advising(session: Session, recipe: Recipe) -> Iterator[Callable[[], None]]:
    """Yield a function that raises whatever kept the models from loading, such as a misspelt name."""
    stop, faults = threading.Event(), []

    def run() -> None:
        try:
            if session.queue is not None and not session.answers.relabelled:
                return  # A review shows the sheet's own predictions, and needs no model.
            session.activity = "Loading the models." + " You can start." * (session.groups is None)
            from clozekit.blend.views.reuse import reusing_features

            with muted(), reusing_features():
                Advisor(session, recipe).run(stop)
        except Exception as error:
            faults.append(error)

    def raise_any_fault() -> None:
        if faults:
            raise faults[0]

    thread = threading.Thread(target=run, name="advisor", daemon=True)
    thread.start()
    try:
        yield raise_any_fault
    finally:
        stop.set()
        thread.join(_STOP_SECONDS)


class Advisor:
    def __init__(self, session: Session, recipe: Recipe) -> None:
        from clozekit.blend.classifier import FewShotClassifier
        from clozekit.evaluation.adapter import configured
        from clozekit.evaluation.suggest.pool import MOST_CANDIDATES, Pool

        self._session, self._recipe, self._sheet = session, recipe, session.sheet
        estimator = configured(FewShotClassifier(random_state=recipe.seed), recipe.settings)
        self._keys, self._read = (session.queue or session.order)[:MOST_CANDIDATES], 0
        self._pool = Pool(estimator, self._sheet.fields, list(map(self._sheet.text, self._keys)))
        self._advised_at, self._read_when_advised, self._checked_at = -1, 0, -1
        self._fitted: FewShotClassifier | None = None
        """The model that the latest guesses came from."""

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_IDLE_SECONDS):
            if self._session.phase != "labelling":
                continue
            self._read_more()
            if self._session.groups == []:
                self._group()
            revision, is_all_read = self._session.revision, self._read == len(self._keys)
            has_grown = self._read >= min(2 * self._read_when_advised, len(self._keys))
            is_stale = revision != self._advised_at or (has_grown and self._read > self._read_when_advised)
            if is_stale:
                self._advise()
                self._advised_at, self._read_when_advised = revision, self._read
            if self._session.revision == revision:  # A refit for a newer answer comes first.
                self._explain()
            # Cross-validation takes several fits, so it waits for a pause or for several answers.
            unchecked = revision - self._checked_at
            is_due = is_all_read or self._session.advice.accuracy is None
            if unchecked >= _ANSWERS_BETWEEN_CHECKS or (unchecked and not is_stale and is_due):
                self._check()
                self._checked_at = revision

    def _read_more(self) -> None:
        start, characters = self._read, 0
        while self._read < len(self._keys) and characters < _CHARACTERS_AT_ONCE:
            characters += sum(map(len, self._sheet.text(self._keys[self._read])))
            self._read += 1
        self._pool.read(map(self._sheet.text, self._keys[start : self._read]))
        is_done = self._read == len(self._keys)
        self._session.activity = "" if is_done else f"Has read {self._read:,} of {len(self._keys):,} texts."

    def _group(self) -> None:
        """Finds the groups that the page opens on, once enough texts have been read."""
        from clozekit.evaluation.topics import pool_topics

        session, keys = self._session, self._keys[: self._read]
        rows = list(map(self._sheet.text, keys))
        characters = sum(len(text) for row in rows for text in row)
        if len(keys) < len(self._keys) and (
            len(keys) < _FEWEST_TO_GROUP or characters < _CHARACTERS_TO_GROUP
        ):
            return
        summary = pool_topics(self._pool, rows, [1] * len(rows)).summary
        ids = {" / ".join(row): key for row, key in zip(rows, keys, strict=True)}
        with session.lock:
            if session.groups is not None:  # The user may have gone on without them.
                session.groups = [
                    Group(each.keywords, each.share, [ids[text] for text in each.typical])
                    for each in summary.itertuples()
                ]

    def _advise(self) -> None:
        session, self._fitted = self._session, None
        with session.lock:
            _, examples = self._labelled()
            renames = len(session.renames)
            shown = [session.current] if session.current else []
            open_keys = filter(session.answers.is_open, self._keys[: self._read])
            keys = list(dict.fromkeys([*shown, *open_keys]))
        if not keys:
            return
        rows = list(map(self._sheet.text, keys))
        try:
            found = self._pool.suggest(examples, rows, _QUEUE)
        except InputError as error:  # It may pass, as when a setting names a class that is yet to be added.
            session.notices["advice"] = f"The model cannot guess yet. {first_line(error)}"
            return
        session.notices.pop("advice", None)
        guesses = {}
        if found.fitted and found.probabilities is not None:
            self._fitted, classes = found.fitted, found.fitted.classes_
            # A relabelling goes through its texts in their own order.
            for position in range(len(keys))[:_QUEUE] if session.queue else [0, *found.positions]:
                row = found.probabilities[position]
                likeliest = (-row).argsort()[:_GUESSES]
                guesses[keys[position]] = {str(classes[i]): float(row[i]) for i in likeliest}
        session.advice = replace(
            session.advice,
            queue=[keys[position] for position in found.positions],
            guesses=guesses,
            renames=renames,
        )

    def _explain(self) -> None:
        """Finds the words behind the guess for the text on screen."""
        session = self._session
        with session.lock:
            key = session.current
            guess = session.guess(key) if key else ()
        if key and guess and (key, guess) not in session.words and (fitted := self._fitted):
            [row] = as_rows(pd.DataFrame([self._sheet.text(key)], columns=self._sheet.fields), fitted.fields_)
            session.words[key, guess] = fitted.words_behind(row, np.isin(fitted.classes_.astype(str), guess))

    def _check(self) -> None:
        """Estimates the accuracy and finds the suspects, as `clozekit check` does."""
        from clozekit.evaluation.check import check_examples

        with self._session.lock:
            keys, examples = self._labelled()
            skipped = self._session.answers.skipped_audits()
        suspects, accuracy = {}, None
        with suppress(InputError):  # There are too few labels as yet.
            result = check_examples(self._pool.estimator, examples, _FOLDS, self._recipe.seed, None, False)
            accuracy = _estimate(result, skipped)
            doubted = result.rows[result.rows["suspect"]].sort_values("doubt", ascending=False)
            suspects = {keys[i]: (_names(row.label), _names(row.prediction)) for i, row in doubted.iterrows()}
        self._session.advice = replace(self._session.advice, suspects=suspects, accuracy=accuracy)

    def _labelled(self) -> tuple[list[str], Examples]:
        """The labelled texts' ids, and those texts. It also gives the pool the present classes."""
        answers, is_multi_label = self._session.answers, self._sheet.options.multi_label
        self._pool.estimator.set_params(labels=self._recipe.named_classes(answers))
        keys = [key for key in answers.labels if key not in answers.pending]  # Those labels are in doubt.
        labels = [answers.labels[key] if is_multi_label else answers.labels[key][0] for key in keys]
        rows, audit = list(map(self._sheet.text, keys)), [key in answers.audited for key in keys]
        return keys, Examples(self._sheet.fields, rows, labels, audit=audit if any(audit) else None)


def _estimate(result: "Check", skipped: int) -> dict[str, float | str] | None:
    """What the page shows. People skip hard texts, so the low end counts `skipped` audit texts as wrong."""
    if result.scored < _FEWEST_TO_ESTIMATE:
        return None
    low, high = result.intervals["accuracy"]
    if not (rows := result.audit_rows):
        basis = f"From {result.scored:,} labelled rows. It holds only if they were drawn at random."
    else:
        basis = f"From {rows:,} audit row{'s' * (rows > 1)}, drawn at random."
        if skipped:
            low *= rows / (rows + skipped)
            basis += f" The low end counts {skipped:,} more that you skipped as wrong."
    return {"estimate": result.accuracy, "low": low, "high": high, "basis": basis}


def _names(labels: RowLabel) -> Names:
    return tuple(labels) if isinstance(labels, list | tuple) else (labels,)
