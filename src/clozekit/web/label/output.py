"""The labelled copy of the sheet. It follows the journal, and takes in labels that the user edits there.

It is written anew from the input until the user saves it. From then on it is theirs, and only its labels and
audit marks are changed.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from clozekit import atomic
from clozekit.errors import InputError
from clozekit.io.sources.sheet import Names, Sheet
from clozekit.io.table import row_count
from clozekit.io.writing import prepared_for, write_table
from clozekit.web.label import merge
from clozekit.web.label.answers import Copies, SheetAnswers, copies_in
from clozekit.web.label.journal import Event
from clozekit.web.label.model import muted
from clozekit.web.label.saved_file import SavedFile
from clozekit.web.label.session import Session


class _SavedMeanwhile(Exception):
    """The user saved the output while its next version was being written."""


@dataclass(frozen=True)
class _Wanted:
    """What the output should hold, copied from the answers so that the page need not wait for the write."""

    copies: dict[str, Copies]
    audited: set[str]
    deleted: set[str]
    events: int


def write_output(session: Session, out: Path, verbatim: bool, encoding: str | None = None) -> str | None:
    """Take in what was typed in `out`, and bring it up to date. `encoding` is the input's.

    Returns the title of the worksheet with the labels, if the user has added others.
    """
    while True:
        with suppress(_SavedMeanwhile):
            return _update(session, out, verbatim, encoding)


def was_saved(session: Session, out: Path) -> bool:
    """Whether `out` is other than the journal last knew it."""
    try:
        return _checksum(out.read_bytes()) != _last_note(session).get("checksum")
    except OSError:
        return True


def _update(session: Session, out: Path, verbatim: bool, encoding: str | None) -> str | None:
    content = _content(out)
    last = _last_note(session)
    is_known = content is not None and last.get("checksum") == _checksum(content)
    if content is None or (is_known and last["do"] == "write" and not last.get("in_place")):
        _write_anew(session, out, content, verbatim)
        return None
    with _opened(session, out, content, encoding) as saved:
        if not is_known:
            _take_in(session, out, saved.sheet, _checksum(content))
        _write_in_place(session, out, content, saved, verbatim)
        return saved.worksheet


def _last_note(session: Session) -> Event:
    with session.lock:
        events = session.journal.events
        last = next((event for event in reversed(events) if "checksum" in event), {})
        if last and "changes" not in last:  # Format 1 has only the steps that led to a version.
            written = SheetAnswers(session.sheet, session.named, events[: last["events"]]).copies
            session.journal.append(last | {"changes": written})
        return last


@contextmanager
def _opened(session: Session, out: Path, content: bytes, encoding: str | None) -> Iterator[SavedFile]:
    with session.lock:
        classes = session.answers.classes
    with TemporaryDirectory() as folder:
        (copy := Path(folder, out.name)).write_bytes(content)
        try:
            with muted():
                saved = SavedFile(copy, session.sheet, classes, encoding)
            if saved.sheet.options.multi_label and not session.sheet.options.multi_label:
                raise InputError("A row has several labels, which needs --multi-label.")
        except InputError as error:
            raise _refusal(out, str(error).replace(str(copy), str(out))) from error
        yield saved


def _refusal(out: Path, reason: str) -> InputError:
    return InputError(
        f"Will not overwrite {out}. {reason} Correct it, move it away, or choose another --out."
    )


def _take_in(session: Session, out: Path, sheet: Sheet, checksum: str) -> None:
    saved = copies_in(sheet)
    with session.lock:
        events, answers = session.journal.events, session.answers
        written = {key for _, note in merge.notes(events) for key in note["changes"]}
        added = saved.keys() - written - session.sheet.first_rows.keys()
        if added and (not written or len(added) == len(saved)):
            raise _refusal(out, f"It has texts that {session.sheet.table.name} lacks.")
        base = merge.base_of(saved, session.sheet, events)
        step = merge.edits(saved, base, answers, events)
        if step["copies"] or set(step["deleted"]) != answers.deleted:
            session.record(step)
        note = {"do": "read", "events": base.events, "base": base.place, "checksum": checksum}
        session.journal.append(note | {"changes": merge.changes(events, saved)})
        behind = merge.differing(saved, answers.copies) - step["labels"].keys()

    news = [f"Took in the labels of {row_count(len(step['labels']))} from {out}."] if step["labels"] else []
    if cleared := sum(labels is None for labels in step["labels"].values()):
        news.append(f"It had cleared those of {row_count(cleared)}.")
    if behind:
        news.append(
            f"{out} was saved without the page's latest labels for {row_count(len(behind))}, so they were "
            "put back. Open it again to see them."
        )
    if news:
        session.notices["saved"] = " ".join(news)


def _write_anew(session: Session, out: Path, content: bytes | None, verbatim: bool) -> None:
    with session.lock:
        if session.answers.deleted:  # The file that lacked those rows is gone.
            session.record({"do": "edit", "labels": {}, "copies": {}, "replaced": {}, "deleted": []})
        wanted, labels = _wanted(session), session.answers.by_row()
    sheet = session.sheet
    table = prepared_for(sheet.with_labels(labels, out, _marks(sheet, wanted.audited)), out)
    with _replacing(session, out, content, wanted, copies_in(replace(sheet, labels=labels)), False) as draft:
        write_table(table, draft, verbatim)


def _write_in_place(session: Session, out: Path, content: bytes, saved: SavedFile, verbatim: bool) -> None:
    with session.lock:
        wanted = _wanted(session)
    source = session.sheet
    missing = source.first_rows.keys() - saved.sheet.first_rows.keys() - wanted.deleted
    sheet = _extended(saved.sheet, source, missing)
    labels, marks = _labels(sheet, wanted.copies), _marks(sheet, wanted.audited)
    table = replace(sheet, classes=sheet.classes | source.classes).with_labels(labels, out, marks)

    audit_column = len(sheet.table.header) if sheet.audit_column is None else sheet.audit_column
    changed: dict[int, list[int]] = {}
    for number, was_marked, is_marked in zip(sheet.rows, sheet.audit, marks, strict=True):
        columns = [sheet.label_column] * (labels.get(number) != _own_labels(sheet, number))
        columns += [audit_column] * (is_marked != was_marked)
        if columns or number not in saved.sheet.rows:
            changed[number] = columns if number in saved.sheet.rows else list(range(len(table.header)))
    if changed or saved.was_repaired:
        with _replacing(
            session, out, content, wanted, copies_in(replace(sheet, labels=labels)), True
        ) as draft:
            saved.write(table, changed, draft, verbatim)


def _wanted(session: Session) -> _Wanted:
    answers = session.answers
    return _Wanted(
        dict(answers.copies), set(answers.audited), set(answers.deleted), len(session.journal.events)
    )


def _extended(sheet: Sheet, source: Sheet, texts: set[str]) -> Sheet:
    """With the input's rows for these texts at its end, unlabelled. Columns are matched by name."""
    if not texts:
        return sheet
    rows, ours = list(sheet.table.rows()), dict(source.table.rows())
    names = source.table.distinct_names()
    added = {}
    for number in (number for number, key in source.ids.items() if key in texts):
        cells = dict(zip(names, ours[number], strict=True))
        rows.append((rows[-1][0] + 1, [cells.get(name) for name in sheet.table.distinct_names()]))
        added[rows[-1][0]] = source.rows[number]
    table = replace(sheet.table, rows=lambda: iter(rows), arrow=None)
    return replace(sheet, table=table, rows=sheet.rows | added)


def _own_labels(sheet: Sheet, number: int) -> Names | None:
    return tuple(sorted(sheet.labels[number])) if number in sheet.labels else None


def _labels(sheet: Sheet, wanted: dict[str, Copies]) -> dict[int, Names]:
    """By row. Where the copies of a text differ, each keeps its own labels if those are still wanted."""
    have, kept, labels = copies_in(sheet), Counter[tuple[str, Names | None]](), {}
    spare: dict[str, Iterator[Names | None]] = {}
    for number, key in sheet.ids.items():
        own, copies = _own_labels(sheet, number), wanted.get(key, ())
        if len(set(copies)) == 1:
            own = copies[0]
        elif kept[key, own] < copies.count(own):
            kept[key, own] += 1
        else:
            own = next(spare.setdefault(key, (Counter(copies) - Counter(have[key])).elements()), own)
        if own is not None:
            labels[number] = own
    return labels


def _marks(sheet: Sheet, audited: set[str]) -> list[bool]:
    """The sheet's own, and one for the first copy of each other audit text."""
    marked = {key for key, mark in zip(sheet.ids.values(), sheet.audit, strict=True) if mark}
    new = {sheet.first_rows.get(key) for key in audited - marked}
    return [mark or number in new for number, mark in zip(sheet.rows, sheet.audit, strict=True)]


@contextmanager
def _replacing(
    session: Session,
    out: Path,
    content: bytes | None,
    wanted: _Wanted,
    copies: dict[str, Copies],
    in_place: bool,
) -> Iterator[Path]:
    """Yield a draft that replaces `out` if that still has `content`, and note the version in the journal."""
    with atomic.replacing(out) as draft:
        # The format goes by the name, which may differ at the other end of a link.
        with TemporaryDirectory(dir=draft.parent) as folder:
            yield (named := Path(folder, out.name))
            named.replace(draft)
        note = {"do": "write", "events": wanted.events, "checksum": _checksum(draft.read_bytes())}
        if _content(out) != content:
            raise _SavedMeanwhile
    with session.lock:
        changes = merge.changes(session.journal.events, copies)
        session.journal.append(note | {"in_place": in_place, "changes": changes})


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
