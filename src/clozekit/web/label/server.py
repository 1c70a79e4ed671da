"""`clozekit label` from start to finish.

One thread serves the page and another advises it. The caller's keeps the output up to date and does the final
fit, so that Ctrl-C can stop that, and its progress shows in the terminal.
"""

import shlex
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import uvicorn

from clozekit.data.examples import digest
from clozekit.errors import InputError, first_line, unknown
from clozekit.io.sources.sheet import read_sheet
from clozekit.io.table import ReadOptions
from clozekit.io.writing import check_target, prepared_for
from clozekit.labels import class_key
from clozekit.progress import log
from clozekit.saving.manifest import replaceable_files
from clozekit.web.label.advisor import advising
from clozekit.web.label.answers import checked_name, standing_steps
from clozekit.web.label.app import build_app
from clozekit.web.label.journal import Journal, open_journal
from clozekit.web.label.model import Recipe, muted
from clozekit.web.label.output import was_saved, write_output
from clozekit.web.label.session import Session
from clozekit.web.listening import listening, until_stopped

_TICK_SECONDS = 0.1
_REST_FACTOR = 20
"""Writing the output holds up the page, so it is followed by a rest this many times as long."""
_LONGEST_REST_SECONDS = 30
_SETTLING_SECONDS = 0.5
"""A file that has changed more recently than this may be only half saved."""
_FAREWELL_SECONDS = 3


@dataclass(frozen=True)
class LabellingJob:
    source: Path
    options: ReadOptions
    out: Path
    model_folder: Path
    recipe: Recipe
    verbatim: bool = False
    relabel: str | None = None
    """The class whose texts to label again."""
    wants_model: bool = False
    """Whether the user has named `model_folder`, so that even a review should end in a model."""

    def write_output(self, session: Session) -> str | None:
        return write_output(session, self.out, self.verbatim, self.options.encoding)


def label_sheet(job: LabellingJob, port: int, announce: Callable[[str], None]) -> list[str]:
    """Serve the page until the user finishes or interrupts, and return the lines that sum it up."""
    check_target(job.out, job.source)
    replaceable_files(job.model_folder)
    with open_journal(job.out) as journal, listening("127.0.0.1", port, "--port") as listener:
        session = _open_session(job, journal)
        try:
            with (
                until_stopped(),
                advising(session, job.recipe) as check_advisor,
                _serving(session, listener),
            ):
                announce(f"http://127.0.0.1:{listener.getsockname()[1]}/")
                while session.phase != "done":
                    _follow_answers(job, session, check_advisor)
                    _train(job, session)
                session.summary_seen.wait(_FAREWELL_SECONDS)
        finally:
            if session.phase != "done":
                job.write_output(session)
    return session.summary or [f"{_progress(job, session)} The same command resumes."]


def _open_session(job: LabellingJob, journal: Journal) -> Session:
    """The classes, --label and --multi-label are remembered, so they need to be given only once."""
    last = next((event for event in reversed(journal.events) if event["do"] == "open"), {})
    named = [checked_name(str(name)) for name in job.options.classes or last.get("classes", ())]
    multi_label = job.options.multi_label or last.get("multi_label", False)
    # Only the classes of --labels choose the label column, and not those that --describe adds.
    given = named if job.options.classes else last.get("given_classes", named)
    column = job.options.label if job.options.label or job.options.indicators else last.get("label")
    options = replace(job.options, classes=tuple(given), label=column, multi_label=multi_label)
    sheet = read_sheet(job.source, options)
    prepared_for(sheet.with_labels(sheet.labels, job.out), job.out)
    if job.options.classes:
        known = [*named, *sheet.classes]
        for name in job.recipe.descriptions:
            if class_key(name) not in map(class_key, known):
                raise unknown("label in --describe:", name, known)
    named = list(dict.fromkeys([*named, *map(checked_name, job.recipe.descriptions)]))

    fingerprint = digest([list(sheet.ids.items()), list(sheet.labels.items())])
    if last and last["sheet"] != fingerprint:
        _report_changed_input(job, journal, set(sheet.first_rows))
    session = Session(sheet, journal, named, job.recipe.seed, job.wants_model)
    if job.out.exists():
        with suppress(OSError), muted():  # A spreadsheet may have it locked. The page will say so.
            job.write_output(session)
    remembered = {"classes": named, "given_classes": given, "label": column}
    journal.append(
        {"do": "open", "sheet": fingerprint, "multi_label": sheet.options.multi_label} | remembered
    )
    session.relabel(job.relabel)
    if session.answers.answered:
        log.info(f"Resuming, with {len(session.answers.answered):,} answers from {journal.path}.")
    return session


def _report_changed_input(job: LabellingJob, journal: Journal, texts: set[str]) -> None:
    answered = {key for step in standing_steps(journal.events) for key in step.get("labels", ())}
    if answered and answered.isdisjoint(texts):
        raise InputError(
            f"{job.out} holds the answers for another sheet: {job.source} has none of their texts. "
            "Choose another --out, or the --text column that was labelled."
        )
    notice = f"{job.source} has changed since the last session. Answers follow their texts."
    if missing := len(answered - texts):
        notice += f" Those whose text is gone stay in the journal: {missing:,}."
    log.warning(notice)


def _follow_answers(job: LabellingJob, session: Session, check_advisor: Callable[[], None]) -> None:
    """Keep the output up to date until the user finishes. The journal has the answers if that fails."""
    written, due = None, 0.0
    stamp, changed_at = _stamp(job.out), None
    while session.phase == "labelling":
        check_advisor()
        start, revision = time.monotonic(), session.revision
        if stamp != (stamp := _stamp(job.out)):
            changed_at = start
        elif changed_at is not None and start - changed_at >= _SETTLING_SECONDS:
            changed_at = None
            if was_saved(session, job.out):
                written, due = None, start
        if changed_at is None and written != revision and start >= due:
            try:
                with muted():
                    job.write_output(session)
                written = revision
                session.notices.pop("output", None)
            except (InputError, OSError) as error:
                session.notices["output"] = f"Your answers are saved, but {job.out} is behind. {error}"
            rest = min(_REST_FACTOR * (time.monotonic() - start), _LONGEST_REST_SECONDS)
            due = time.monotonic() + max(1, rest)
        time.sleep(_TICK_SECONDS)


def _stamp(path: Path) -> tuple[int, int] | None:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _train(job: LabellingJob, session: Session) -> None:
    """If it fails, the page says why and labelling goes on."""
    try:
        worksheet = job.write_output(session)
        if session.trains:
            job.recipe.fit_and_save(session.answers, job.out, worksheet, job.model_folder)
    except (InputError, MemoryError, OSError) as error:
        session.notices["training"] = f"No model was saved. {first_line(error)}"
        log.warning(session.notices["training"])
        session.phase = "labelling"
        return
    session.summary = _next_steps(job, session, worksheet)
    session.phase = "done"


def _next_steps(job: LabellingJob, session: Session, worksheet: str | None) -> list[str]:
    if not session.trains:
        return [
            _progress(job, session),
            "To train the next version, put any other sheets of labels in the place of LABELS:",
            shlex.join(map(str, ["clozekit", "fit", "LABELS", job.out, "--out", job.model_folder])),
        ]
    predictions = job.out.with_stem("predictions") if job.out.suffix != ".gz" else "predictions.csv"
    command = [
        "clozekit",
        "predict",
        job.model_folder,
        job.out,
        *(["--sheet", worksheet] if worksheet else []),
        "--target-accuracy",
        0.95,
        "--out",
        predictions,
    ]
    return [
        f"{_progress(job, session)} The model is in {job.model_folder}.",
        "To predict the other rows, and mark those that need review:",
        shlex.join(map(str, command)),
    ]


def _progress(job: LabellingJob, session: Session) -> str:
    if progress := session.queue_progress():
        return f"{progress}. The labels are in {job.out}."
    return f"{len(session.answers.labels):,} of {len(session.order):,} texts are labelled in {job.out}."


@contextmanager
def _serving(session: Session, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(build_app(session), log_config=None, ws="none", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
