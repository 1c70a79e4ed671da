"""Tables, plots and the HTML page of a study, from its stored runs alone."""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pandas as pd

from clozekit.atomic import replacing, write_text
from clozekit.report import conditions, scores, verdict
from clozekit.report.compact import compact_table
from clozekit.report.confusions import confusion_counts
from clozekit.report.fairness import table_note
from clozekit.report.page import page
from clozekit.report.prompts import prompts_table
from clozekit.report.scores import classes_table, epochs, results
from clozekit.report.selection import EVERYTHING, Selection
from clozekit.report.table import ReportTable, as_files, as_text, frame_as_csv, with_note
from clozekit.study.analysis.comparisons import Comparison, comparisons
from clozekit.study.analysis.grid import Grid
from clozekit.study.storage.record import Record
from clozekit.text import printable

MANIFEST = ".report-files"
"""The digest and name of each file that the report wrote, as `sha256sum` prints them."""
SELECTION_FOLDER = "selection"
"""In a study's folder, the place of a report that shows less than the study's own."""


def write_report(records: list[Record], folder: Path, selection: Selection = EVERYTHING) -> None:
    """Write `results.csv`, `report.html`, `tables/` and `plots/`, in place of an older report's."""
    from clozekit.report.plots import plots  # Matplotlib is slow to import, and only this needs it.

    grid = selection.grid(records)
    compared, note = comparisons(grid), table_note(grid)
    tables, drawn = [replace(table, note=note) for table in _tables(grid, compared)], plots(grid, note)
    texts = {
        "results.csv": frame_as_csv(results(grid), note),
        "report.html": page(grid, compared, tables, drawn),
    }
    if grid.finished:
        texts["tables/scores-compact.tex"] = compact_table(grid, compared, note)
    if not all(run.multi_label for run in grid.finished):
        texts["tables/confusions.csv"] = frame_as_csv(confusion_counts(grid), note)
    if any(run.curve for run in grid.finished):
        texts["tables/curves.csv"] = frame_as_csv(epochs(grid), note)
    for table in tables:
        texts |= {f"tables/{name}": text for name, text in as_files(table).items()}
    files = {name: text.encode() for name, text in texts.items()}
    for plot in drawn:
        files |= {f"plots/{plot.name}.svg": plot.svg, f"plots/{plot.name}.pdf": plot.pdf}
    _publish(files, folder)


def summary_text(records: list[Record], selection: Selection = EVERYTHING) -> str:
    """The table of scores, the verdict and the notes, for a terminal."""
    grid = selection.grid(records)
    compared = comparisons(grid)
    blocks = []
    if grid.finished:
        legend = " * marks the best mean." if len(grid.columns) > 1 else ""
        table = f"{as_text(scores.scores_table(grid))}\n{printable(table_note(grid))}"
        blocks += [scores.what_scores_are(grid) + legend, table]
    for paragraphs in (
        list(map(str, verdict.findings(grid, compared))),
        [" ".join(verdict.caveats(grid, compared))],
        [f"Note ({scope}): {note}" for note, scope in conditions.notes(grid).items()],
    ):
        blocks.append("\n".join(map(printable, paragraphs)))
    return "\n\n".join(block.rstrip() for block in blocks if block)


def plan_text(planned: list[Record], stored: list[Record | None]) -> str:
    """A line for each planned run, with the state of its stored record, and the totals."""
    states = ["to do" if record is None else "failed" if record.error else "done" for record in stored]
    lines = [
        printable(f"{state:<6}  {record.title}  {record.model}".rstrip())
        for record, state in zip(planned, states, strict=True)
    ]
    done = states.count("done")
    return "\n".join([*lines, f"{len(planned)} runs: {done} done, {len(planned) - done} to do."])


def results_frame(records: list[Record], selection: Selection = EVERYTHING) -> pd.DataFrame:
    """What `results.csv` holds: a row for each finished run, with scores as fractions."""
    grid = selection.grid(records)
    return with_note(results(grid), table_note(grid))


def _tables(grid: Grid, compared: list[Comparison]) -> list[ReportTable]:
    """The tables that have something to show."""
    tables = [conditions.failures_table(grid)]
    if grid.finished:
        tables += [scores.scores_table(grid), scores.differences_table(grid, compared), prompts_table(grid)]
        tables += [conditions.time_table(grid), conditions.data_table(grid), conditions.methods_table(grid)]
        tables.append(classes_table(grid))
    if len(grid.columns) > 1:
        tables.append(scores.places_table(grid))
    if scores.overlaps_paper(grid):
        tables.append(scores.scores_table(grid, beside_paper=True))
    return [table for table in tables if any(table.groups.values())]


def _publish(files: dict[str, bytes], folder: Path) -> None:
    """Write the files, and delete the tables and plots of an older report that nobody has changed since."""
    manifest = folder / MANIFEST
    older = set(manifest.read_text("utf-8", errors="replace").splitlines()) if manifest.is_file() else set()
    current = {_line(name, content) for name, content in files.items()}
    # Listed before they are written, so that an interrupted call leaves no file unaccounted for.
    write_text(manifest, "\n".join(sorted(older | current)) + "\n")
    for name, content in files.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != content:
            with replacing(path) as draft:
                draft.write_bytes(content)

    listed = {line.partition("  ")[2] for line in older}
    for path in [*folder.glob("tables/*"), *folder.glob("plots/*")]:
        name = path.relative_to(folder).as_posix()
        if name in listed - files.keys() and path.is_file() and _line(name, path.read_bytes()) in older:
            path.unlink(missing_ok=True)
    write_text(manifest, "\n".join(sorted(current)) + "\n")


def _line(name: str, content: bytes) -> str:
    return f"{sha256(content).hexdigest()}  {name}"
