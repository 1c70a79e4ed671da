"""The conditions of a study: its notes, data, models, hardware, time and failures."""

from collections.abc import Callable
from statistics import fmean

import pandas as pd

from clozekit.report.table import ReportTable, TableCell
from clozekit.report.wording import counted, distinct, duration, extent, metric_name, shots
from clozekit.study.analysis.grid import Grid, column_of
from clozekit.study.storage.record import Record


def overview(grid: Grid) -> str:
    runs = grid.finished
    if not runs:
        return counted(0, "finished run")
    models = dict.fromkeys(model for run in runs for model in run.models)
    parts = [
        distinct(grid.datasets) if len(grid.datasets) < 4 else f"{len(grid.datasets)} data sets",
        distinct(models) if len(models) < 3 else f"{len(models)} pretrained models",
        shots(run.k for run in runs),
        counted(len({run.seed for run in runs}), "seed"),
        counted(len(runs), "run"),
    ]
    return " · ".join(filter(None, parts))


def notes(grid: Grid) -> dict[str, str]:
    """Each distinct note, and the runs that it applies to. The widest come first."""
    runs_by_note: dict[str, list[Record]] = {}
    for run in grid.records:
        for note in dict.fromkeys(run.notes):
            runs_by_note.setdefault(note, []).append(run)
    if given := [run for run in grid.records if run.unlabelled_rows]:
        methods = distinct(grid.label(column_of(run)) for run in given)
        count = extent(run.unlabelled_rows for run in given)
        runs_by_note[f"{methods} also had {count} unlabelled texts from the training pool."] = given
    for column in grid.columns:
        runs = [run for run in grid.runs_of(column) if run.code]
        if (versions := len({run.code for run in runs})) > 1:
            runs_by_note[f"These runs of {grid.label(column)} come from {versions} versions of its code."] = (
                runs
            )
    return {
        note: scope(grid, runs) for note, runs in sorted(runs_by_note.items(), key=lambda item: -len(item[1]))
    }


def scope(grid: Grid, chosen: list[Record]) -> str:
    """Name some runs by what sets them apart from the others, such as "sst2; K = 8, 16"."""
    facets: list[tuple[str, Callable[[Record], str | int]]] = [
        ("", lambda run: run.dataset),
        ("", lambda run: grid.label(column_of(run))),
        ("K = ", lambda run: run.k),
        ("seed ", lambda run: run.seed),
    ]
    parts, described = [], grid.records
    for prefix, facet in facets:
        values = set(map(facet, chosen))
        matching = [run for run in described if facet(run) in values]
        if len(matching) < len(described):
            parts.append(prefix + distinct(sorted(values)))
        described = matching
    if len(chosen) < len(described):
        parts.append(f"{len(chosen)} of {len(described)} runs")
    return "; ".join(parts) or "all runs"


def data_table(grid: Grid) -> ReportTable:
    rows = []
    for dataset, run in grid.datasets.items():
        budgets = []
        for setting, cells in grid.rows_of(dataset).items():
            labels = (one.train_rows + one.validation_rows for cell in cells.values() for one in cell.runs)
            budgets.append(f"{extent(labels)} at K={setting.k}")
        texts = (
            dataset,
            f"{len(run.classes)}, multi-label" if run.multi_label else str(len(run.classes)),
            metric_name(run),
            f"{len(run.gold_labels):,}",
            "; ".join(budgets),
        )
        rows.append(list(map(TableCell, texts)))
    caption = (
        "The label budget counts training and validation rows together. "
        "A method that takes no validation set trains on all of them."
    )
    header = ["Data set", "Classes", "Metric", "Test rows", "Label budget"]
    return ReportTable("data", caption, header, {"": rows}, prose=True)


def methods_table(grid: Grid) -> ReportTable:
    rows, has_unlabelled = [], any(run.unlabelled_rows for run in grid.finished)
    for column in grid.columns:
        runs = grid.runs_of(column)
        texts = (
            column.method,
            distinct(model for run in runs for model in _models(run)) or "none on record",
            distinct(run.precision for run in runs) or "not applicable",
            distinct("held out" if run.validation_rows else "trained on" for run in runs),
            *([extent(run.unlabelled_rows for run in runs)] if has_unlabelled else []),
            "; ".join(dict.fromkeys(_hardware(run) for run in runs)),
        )
        rows.append(list(map(TableCell, texts)))
    versions = distinct(
        sorted(f"{name} {number}" for run in grid.finished for name, number in run.versions.items())
    )
    caption = "What each method ran with." + (f" Software: {versions}." if versions else "")
    header = [
        "Method",
        "Models",
        "Precision",
        "Validation rows",
        *(["Unlabelled texts"] if has_unlabelled else []),
        "Hardware",
    ]
    return ReportTable("methods", caption, header, {"": rows}, prose=True)


def time_table(grid: Grid) -> ReportTable:
    rows, numbers = [], []
    for column in grid.columns:
        runs = grid.runs_of(column)
        seconds = {
            "mean_fit_seconds": fmean(run.fit_seconds for run in runs),
            "mean_predict_seconds": fmean(run.predict_seconds for run in runs),
            "total_seconds": sum(run.seconds for run in runs),
        }
        rows.append(
            list(map(TableCell, [grid.label(column), str(len(runs)), *map(duration, seconds.values())]))
        )
        numbers.append(column._asdict() | {"runs": len(runs)} | seconds)
    caption = "Mean time to fit and to predict the test set in one run, and the total over a method's runs."
    return ReportTable(
        "time", caption, ["Method", "Runs", "Fit", "Predict", "Total"], {"": rows}, pd.DataFrame(numbers)
    )


def failures_table(grid: Grid) -> ReportTable:
    alike: dict[tuple[str, str, str], list[Record]] = {}
    for run in grid.failed:
        alike.setdefault((run.dataset, grid.label(column_of(run)), str(run.error)), []).append(run)
    rows = []
    for (dataset, label, error), runs in alike.items():
        ks = dict.fromkeys(run.k for run in runs)
        which = "; ".join(f"K={k}, seed {distinct(run.seed for run in runs if run.k == k)}" for k in ks)
        rows.append(list(map(TableCell, (dataset, label, which, error))))
    caption = "Runs that failed. They are left out of every score and comparison."
    return ReportTable("failures", caption, ["Data set", "Method", "Runs", "Error"], {"": rows}, prose=True)


def tracebacks(grid: Grid) -> dict[str, str]:
    """Each distinct traceback, under the runs that ended with it."""
    alike: dict[str, list[Record]] = {}
    for run in grid.failed:
        alike.setdefault(run.traceback, []).append(run)
    return {
        runs[0].title + (f", and {len(runs) - 1} more" if len(runs) > 1 else ""): traceback
        for traceback, runs in alike.items()
        if traceback
    }


def _models(run: Record) -> list[str]:
    """Several models share one string of revisions, which `results.csv` has."""
    if len(run.models) == 1 and run.model_revision:
        return [f"{run.models[0]} at {run.model_revision[:12]}"]
    return run.models


def _hardware(run: Record) -> str:
    threads = run.hardware.get("threads")
    counted_threads = counted(threads, "thread") if threads and isinstance(threads, int) else None
    parts = run.hardware.get("processor"), run.hardware.get("device"), counted_threads
    return distinct(parts) or "not recorded"
