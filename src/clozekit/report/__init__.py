"""Tables, plots and the HTML page of a study, from its stored runs alone."""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pandas as pd

from clozekit.atomic import replacing, write_text
from clozekit.progress import log
from clozekit.report import conditions, scores, verdict
from clozekit.report.compact import compact_table
from clozekit.report.confusions import confusion_counts
from clozekit.report.fairness import table_note
from clozekit.report.page import page
from clozekit.report.prompts import prompts_table
from clozekit.report.scores import classes_table, epochs, results
from clozekit.report.selection import EVERYTHING, Selection
from clozekit.report.table import (
    ReportTable,
    as_files,
    as_markdown,
    as_text,
    frame_as_csv,
    markdown,
    with_note,
)
from clozekit.study.analysis.comparisons import Ranking, rank
from clozekit.study.analysis.grid import Grid
from clozekit.study.storage.record import Record
from clozekit.text import printable

MANIFEST = ".report-files"
"""The digest and name of each file that the report wrote, as `sha256sum` prints them."""
SELECTION_FOLDER = "selection"
"""In a study's folder, the place of a report that shows less than the study's own."""
_SIGNATURE = "Made by `clozekit report`, which writes this file anew each time."


def write_report(records: list[Record], folder: Path, selection: Selection = EVERYTHING) -> None:
    """Write `results.csv`, `report.html`, `report.md`, `tables/` and `plots/`, over an older report's."""
    from clozekit.report.plots import plots  # Matplotlib is slow to import, and only this needs it.

    grid = selection.grid(records)
    ranking, note = rank(grid), table_note(grid)
    tables, drawn = [replace(table, note=note) for table in _tables(grid, ranking)], plots(grid, note)
    texts = {
        "results.csv": frame_as_csv(results(grid), note),
        "report.html": page(grid, ranking, tables, drawn),
    }
    if (own := folder / "report.md").exists() and _SIGNATURE.encode() not in own.read_bytes():
        log.warning(f"{own} is not clozekit's, so it is left as it is.")
    else:
        texts["report.md"] = _markdown_summary(grid, ranking, tables)
    if grid.finished:
        texts["tables/scores-compact.tex"] = compact_table(grid, ranking, note)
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
    """The best method, the ranking, the scores and the notes, for a terminal."""
    grid = selection.grid(records)
    ranking = rank(grid)
    blocks = [printable(verdict.headline(grid, ranking))]
    if len(grid.columns) > 1:
        tables = verdict.ranking_table(grid, ranking), scores.models_table(grid, ranking)
        blocks += [f"{as_text(table)}\n{printable(table.caption)}" for table in tables if table.groups[""]]
    if grid.finished:
        legend = "* marks the best mean." if len(grid.columns) > 1 else ""
        caption = filter(
            None, [scores.what_scores_are(grid), legend, scores.what_k_is(grid), table_note(grid)]
        )
        blocks.append(f"{as_text(scores.scores_table(grid))}\n{printable(' '.join(caption))}")
    blocks.append("\n".join(f"Note: {printable(line)}" for line in _remarks(grid, ranking)))
    return "\n\n".join(filter(None, blocks))


def plan_text(planned: list[Record], stored: list[Record | None]) -> str:
    """A line for each planned run, with the state of its stored record, and the totals."""
    states = ["to do" if record is None else "failed" if record.error else "done" for record in stored]
    lines = [printable(f"{state:<6}  {record.title}") for record, state in zip(planned, states, strict=True)]
    done = states.count("done")
    return "\n".join([*lines, f"{len(planned)} runs: {done} done, {len(planned) - done} to do."])


def results_frame(records: list[Record], selection: Selection = EVERYTHING) -> pd.DataFrame:
    """What `results.csv` holds: a row for each finished run, with scores as fractions."""
    grid = selection.grid(records)
    return with_note(results(grid), table_note(grid))


def _markdown_summary(grid: Grid, ranking: Ranking, tables: list[ReportTable]) -> str:
    named = {table.name: as_markdown(table) for table in tables}
    blocks = [
        f"**{markdown(verdict.headline(grid, ranking))}**",
        named.get("ranking", ""),
        "\n".join(f"- Note: {markdown(line)}" for line in _remarks(grid, ranking)),
        named.get("models", ""),
        named.get("scores", ""),
        _SIGNATURE,
    ]
    return "\n\n".join(block.rstrip() for block in blocks if block) + "\n"


def _remarks(grid: Grid, ranking: Ranking) -> list[str]:
    notes = [f"{note} Applies to: {scope}." for note, scope in conditions.notes(grid).items()]
    return verdict.caveats(grid, ranking) + notes


def _tables(grid: Grid, ranking: Ranking) -> list[ReportTable]:
    """The tables that have something to show."""
    tables = [conditions.failures_table(grid)]
    if grid.finished:
        tables += [scores.scores_table(grid), scores.differences_table(grid, ranking), prompts_table(grid)]
        tables += [conditions.time_table(grid), conditions.data_table(grid), conditions.methods_table(grid)]
        tables.append(classes_table(grid))
    if len(grid.columns) > 1:
        tables += [verdict.ranking_table(grid, ranking), scores.models_table(grid, ranking)]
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
