"""The tables of results: mean scores, places, differences from the reference, classes, and single runs."""

import csv
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from clozekit.io.sources.catalog import catalog
from clozekit.report.table import ReportTable, TableCell
from clozekit.report.wording import counted, listed, mean_and_std, metric_name, points, span
from clozekit.study.analysis.comparisons import Comparison, Ranking
from clozekit.study.analysis.grid import Cell, Column, Grid, Setting
from clozekit.study.scorers import SHARES

ABSENT = "-"
MOST_ACROSS = 6
"""More methods than this do not fit across a page or a terminal, so they go down it."""

_PAPER_CAVEAT = (
    "The paper's figures are from Zhou, Zhao, Shumailov, Mullins and Gal (ACL 2023, arXiv:2304.03609). "
    "They are RoBERTa-large's, over five seeds, and its test rows may differ from these. Its F1 was "
    "averaged over batches, so it is not comparable with the F1 here."
)


class Published(NamedTuple):
    mean: float
    std: float


def scores_table(grid: Grid, beside_paper: bool = False) -> ReportTable:
    seeds = usual_seeds(grid)

    def table_cell(setting: Setting, column: Column) -> TableCell:
        cell = grid.rows.get(setting, {}).get(column)
        if cell is None:
            return TableCell(ABSENT)
        text = mean_and_std(cell.mean, cell.std)
        if len(cell.runs) != seeds:
            text += f" ({counted(len(cell.runs), 'seed')})"
        mark = {1: "best", 2: "second"}.get(grid.ranks(setting).get(column, 0), "")
        theirs = _published(grid, setting, column) if beside_paper else None
        return TableCell(text, mark, aside=mean_and_std(*theirs) if theirs else "")

    def row(title: str, places: list[tuple[Setting, Column]]) -> list[TableCell]:
        cells = [table_cell(*place) for place in places]
        return [TableCell(title, aside="paper" if any(one.aside for one in cells) else ""), *cells]

    ks, methods_go_down = sorted({setting.k for setting in grid.rows}), len(grid.columns) > MOST_ACROSS
    header = ["Method", *(f"K={k}" for k in ks)] if methods_go_down else ["K", *map(grid.label, grid.columns)]
    groups = {}
    for dataset, run in grid.datasets.items():
        if methods_go_down:
            rows = [row(grid.label(one), [(Setting(dataset, k), one) for k in ks]) for one in grid.columns]
        else:
            rows = [row(str(one.k), [(one, each) for each in grid.columns]) for one in grid.rows_of(dataset)]
        groups[f"{dataset} ({metric_name(run)})"] = rows
    caption = f"{what_scores_are(grid)} {what_k_is(grid)}"
    if any(run.multi_label for run in grid.datasets.values()):
        caption += " A multi-label row counts for each of its classes, so common classes get more than K."
    if len(grid.columns) > 1:
        caption += " The best mean of a setting is bold and the second best is underlined."
    return ReportTable(
        name="scores-beside-paper" if beside_paper else "scores",
        caption=f"{caption} {_PAPER_CAVEAT}" if beside_paper else caption,
        header=header,
        groups=groups,
        numbers=_score_numbers(grid, beside_paper),
    )


def overlaps_paper(grid: Grid) -> bool:
    return any(_published(grid, setting, column) for setting, row in grid.rows.items() for column in row)


def _published(grid: Grid, setting: Setting, column: Column) -> Published | None:
    """The paper's figure, unless the study went by another metric than the paper did."""
    entry = catalog().get(setting.dataset)
    if entry is None or entry.metric != grid.datasets[setting.dataset].metric:
        return None
    return _published_scores().get((setting, grid.study_names.get(column.method, column.method)))


@cache
def _published_scores() -> dict[tuple[Setting, str], Published]:
    """Return the paper's scores as fractions, by setting and method."""
    lines = files(__package__).joinpath("paper.csv").read_text(encoding="utf-8").splitlines()
    return {
        (Setting(row["dataset"], int(row["k"])), row["method"]): Published(
            float(row["mean"]) / 100, float(row["std"]) / 100
        )
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
    }


def dataset_order() -> list[str]:
    return list(dict.fromkeys(setting.dataset for setting, _ in _published_scores()))


def usual_seeds(grid: Grid) -> int:
    return Counter(len(cell.runs) for row in grid.rows.values() for cell in row.values()).most_common(1)[0][0]


def what_scores_are(grid: Grid) -> str:
    seeds = usual_seeds(grid)
    unit = "in percent" if all(run.metric in SHARES for run in grid.datasets.values()) else "times 100"
    if seeds == 1:
        return f"Test scores {unit}, from one seed."
    return f"Test scores {unit}: mean ± standard deviation over {seeds} seeds."


def what_k_is(grid: Grid) -> str:
    """Return a sentence on the rows that the methods trained on, which for some are more than K."""
    pooled = [
        column for column in grid.columns if not any(run.validation_rows for run in grid.runs_of(column))
    ]
    if not pooled:
        return "K is the number of training rows per class."
    who = "Every method" if pooled == grid.columns else listed([grid.label(column) for column in pooled])
    rest = "" if pooled == grid.columns else " The others trained on K, and validated on the rest."
    return f"Each run has twice K labelled rows per class. {who} got them all as training rows.{rest}"


def models_table(grid: Grid, ranking: Ranking) -> ReportTable:
    """Return the ranking's scores with a column for each model, for the methods that ran with several."""
    columns = list(filter(grid.has_several_models, grid.columns))
    models, rows = sorted({column.model for column in columns}), []
    for method in dict.fromkeys(column.method for column in columns):
        scores = (ranking.scores.get(Column(method, model)) for model in models)
        texts = (ABSENT if score is None else f"{100 * score:.1f}" for score in scores)
        rows.append(list(map(TableCell, [method, *texts])))
    header = ["Method", *map(grid.model_label, models)]
    return ReportTable("models", "Each method's score in the ranking, by model.", header, {"": rows})


def places_table(grid: Grid) -> ReportTable:
    ranks = [grid.ranks(setting) for setting in grid.rows]
    rows = []
    for column in grid.columns:
        places = [row[column] for row in ranks if column in row]
        counts = places.count(1), places.count(2), len(places)
        rows.append([TableCell(grid.label(column)), *(TableCell(str(count)) for count in counts)])
    caption = (
        "How often each method has the best and the second-best mean. A setting is one data set at one K. "
        "Ties share a place, and a place is no proof of a difference."
    )
    return ReportTable("places", caption, ["Method", "Best", "Second", "Settings"], {"": rows})


def differences_table(grid: Grid, ranking: Ranking) -> ReportTable:
    place = {setting: index for index, setting in enumerate(grid.rows)}
    ordered = sorted(
        ranking.comparisons, key=lambda found: -1 if found.is_average else place[found.settings[0]]
    )
    groups: dict[str, list[list[TableCell]]] = {}
    numbers = []
    for found in ordered:
        dataset, k = (None, None) if found.is_average else found.settings[0]
        texts = (
            f"{grid.label(found.column)} vs {grid.label(found.reference)}",
            k or "all",
            found.difference.seeds,
        )
        groups.setdefault(dataset or "Average over settings", []).append(
            [*(TableCell(str(text)) for text in texts), *difference_cells(found)]
        )
        numbers.append({"dataset": dataset, "k": k} | found.column._asdict() | difference_numbers(found))
    caption = (
        "Each method's score minus its reference's, in points, on the seeds that both have. An interval "
        "allows for the seeds and for the finite test set, and holds for its row alone."
    )
    if len(ranking.by_setting) > 1:
        caption += f" The {len(ranking.by_setting)} verdicts on single settings are corrected together."
    header = ["Methods", "K", "Seeds", "Points", "95% interval", "Verdict"]
    return ReportTable("differences", caption, header, groups, pd.DataFrame(numbers, dtype=object))


def difference_cells(found: Comparison) -> list[TableCell]:
    """Return the difference, its interval and its verdict."""
    interval, verdict = found.difference.interval, found.difference.verdict
    return [
        TableCell(points(found.difference.mean)),
        TableCell(span(interval) if interval else ABSENT),
        TableCell(verdict, mark=verdict if verdict in ("better", "worse") else ""),
    ]


def difference_numbers(found: Comparison) -> dict[str, object]:
    difference = found.difference
    low, high = difference.interval or (None, None)
    seeds, times = (not difference.is_settled and difference.to_settle) or (None, None)
    return {
        "reference": found.reference.method,
        "reference_model": found.reference.model,
        "settings": len(found.settings),
        "seeds": difference.seeds,
        "difference": difference.mean,
        "low": low,
        "high": high,
        "p": difference.p_value,
        "corrected_p": difference.corrected_p,
        "verdict": difference.verdict,
        "runs_won": found.wins,
        "seeds_to_settle": seeds,
        "test_rows_multiple": times,
    }


def _score_numbers(grid: Grid, beside_paper: bool) -> pd.DataFrame:
    rows = []
    for setting, cells in grid.rows.items():
        for column, cell in cells.items():
            row = setting._asdict() | column._asdict()
            row |= {
                "metric": cell.runs[0].metric,
                "seeds": len(cell.runs),
                "mean": cell.mean,
                "std": cell.std,
            }
            row["rank"] = grid.ranks(setting).get(column)
            if beside_paper and (theirs := _published(grid, setting, column)):
                row |= {"paper_mean": round(theirs.mean, 3), "paper_std": round(theirs.std, 3)}
            rows.append(row)
    return pd.DataFrame(rows, dtype=object)


def classes_table(grid: Grid) -> ReportTable:
    groups: dict[str, list[list[TableCell]]] = {}
    numbers = []
    for setting, cells in grid.rows.items():
        run = grid.datasets[setting.dataset]
        if not run.multi_label:
            continue
        means = {column: _class_scores(cell) for column, cell in cells.items()}
        for index, (name, rows) in enumerate(zip(run.classes, run.gold_labels.sum(axis=0), strict=True)):
            f1 = [
                f"{100 * means[each][index]['f1']:.1f}" if rows and each in means else ABSENT
                for each in grid.columns
            ]
            groups.setdefault(setting.dataset, []).append(
                list(map(TableCell, [name, str(setting.k), f"{rows:,}", *f1]))
            )
            numbers += [
                setting._asdict() | column._asdict() | {"class": name, "test_rows": rows} | scores[index]
                for column, scores in means.items()
            ]
    caption = (
        "Each class's F1 in percent, as a mean over the seeds, and the number of test rows that have it."
    )
    header = ["Class", "K", "Test rows", *map(grid.label, grid.columns)]
    return ReportTable("classes", caption, header, groups, pd.DataFrame(numbers))


def _class_scores(cell: Cell) -> list[dict[str, float]]:
    by_seed = [
        precision_recall_fscore_support(run.gold_labels, run.predicted_labels, zero_division=0)[:3]
        for run in cell.runs
    ]
    return [dict(zip(("precision", "recall", "f1"), row, strict=True)) for row in np.mean(by_seed, axis=0).T]


COLUMNS = [
    *("dataset", "model", "k", "method", "seed", "metric", "score", "seconds"),
    *("accuracy", "macro_f1", "f1", "calibration_error", "fit_seconds", "predict_seconds", "epochs"),
    *("train_rows", "validation_rows", "test_rows", "precision", "model_revision", "key"),
    *("micro_f1", "unlabelled_rows", "models"),
]


def results(grid: Grid) -> pd.DataFrame:
    test_rows = {dataset: len(run.gold_labels) for dataset, run in grid.datasets.items()}
    rows = [
        vars(run)
        | run.scores
        | {
            "score": run.score,
            "seconds": run.seconds,
            "epochs": len(run.curve),
            "models": ";".join(run.models),
            "test_rows": test_rows[run.dataset],
        }
        for run in grid.finished
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def epochs(grid: Grid) -> pd.DataFrame:
    names = ("dataset", "model", "k", "method", "seed")
    return pd.DataFrame(
        [{name: getattr(run, name) for name in names} | epoch for run in grid.finished for epoch in run.curve]
    )
