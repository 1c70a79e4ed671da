"""What a study shows: the ranked table that every report leads with, and the sentences around it."""

import pandas as pd

from clozekit.models.known import trained_on
from clozekit.report.fairness import disparities
from clozekit.report.scores import ABSENT, difference_cells, difference_numbers
from clozekit.report.table import ReportTable, TableCell
from clozekit.report.wording import counted, listed, metric_name, shots
from clozekit.study.analysis.comparisons import Comparison, Ranking
from clozekit.study.analysis.grid import Column, Grid, places
from clozekit.study.analysis.statistics import FEWEST_SEEDS, NEGLIGIBLE, Difference

_MEANINGS = {
    "probably": '"Probably": the interval leaves out zero, but not by enough to allow for the number of '
    "comparisons and for a rare bad seed.",
    "no practical": f'"No practical difference": under {100 * NEGLIGIBLE:.0f} points either way.',
    "too few": '"Too few" does not mean equal.',
}
"""By the words that a verdict starts with."""


def headline(grid: Grid, ranking: Ranking) -> str:
    """Return one sentence that says which method is best."""
    if not grid.finished:
        return "No run has finished, so there is nothing to compare."
    if len(grid.columns) == 1:
        return "Only one method has results, so there is nothing to compare."
    if not ranking.scores:
        return "No two methods have results on the same data set and K, so none can be called best."
    best, *others = ranking.scores
    datasets = dict.fromkeys(setting.dataset for setting in ranking.settings)
    where = (
        f"on {next(iter(datasets))}" if len(datasets) == 1 else f"on average over {len(datasets)} data sets"
    )
    rivals: dict[str, list[str]] = {}
    for other in others:
        verdict = ranking.leads[other].difference.verdict if other in ranking.leads else "too few seeds"
        # Its mean can lead while the seeds that two methods share do not bear that out.
        rivals.setdefault("too few seeds" if "worse" in verdict else verdict, []).append(grid.label(other))
    doubts = [
        f"it shows no practical difference from {listed(names)}"
        if verdict == "no practical difference"
        else f"there are {verdict} to tell it from {listed(names)}"
        for verdict, names in rivals.items()
        if "better" not in verdict
    ]
    claim = (
        "has the best score" if doubts else "is probably best" if "probably better" in rivals else "is best"
    )
    if seen := {dataset for by_dataset in _seen(grid, best).values() for dataset in by_dataset}:
        tasks = "this task" if len(grid.datasets) == 1 else f"{len(seen)} of the tasks"
        doubts.append(f"it uses a model that was trained on {tasks}")
    if unranked := [grid.label(column) for column in grid.columns if column not in ranking.scores]:
        doubts.append(f"that leaves out {listed(unranked)}, for lack of results")
    return f"{grid.label(best)} {claim} {where}{', but ' if doubts else ''}{', and '.join(doubts)}."


def ranking_table(grid: Grid, ranking: Ranking) -> ReportTable:
    """Return the methods from best to worst, each with its verdict against its reference."""
    references = list(dict.fromkeys(found.reference for found in ranking.overall.values()))
    against = grid.label(references[0]) if len(references) == 1 else "reference"
    header = ["Method", "Rank", "Score", f"Minus {against}", "95% interval", "Verdict", "Runs won"]
    header += ["To settle it", "Reference"]
    ranks, rows, numbers = places(ranking.scores), [], []
    for column in dict.fromkeys([*ranking.scores, *grid.columns]):
        score, found = ranking.scores.get(column), ranking.overall.get(column)
        row = [
            grid.label(column),
            str(ranks.get(column, ABSENT)),
            ABSENT if score is None else f"{100 * score:.1f}",
        ]
        if found:
            runs = f"{found.wins} of {len(found.settings) * found.difference.seeds}"
            its_reference = grid.label(found.reference) if len(references) > 1 else ""
            rest = [
                *difference_cells(found),
                *map(TableCell, [runs, _to_settle(found.difference), its_reference]),
            ]
        else:
            role = "the reference" if column in references else "no runs to pair"
            rest = list(map(TableCell, ["", "", role, "", "", ""]))
        rows.append([*map(TableCell, row), *rest])
        numbers.append(
            column._asdict()
            | {"rank": ranks.get(column), "score": score}
            | (difference_numbers(found) if found else {})
        )
    shown = [index for index in range(len(header)) if any(row[index].text for row in rows)]
    return ReportTable(
        name="ranking",
        caption=_caption(grid, ranking),
        header=[header[index] for index in shown],
        groups={"": [[row[index] for index in shown] for row in rows]},
        numbers=pd.DataFrame(numbers, dtype=object),
    )


def caveats(grid: Grid, ranking: Ranking) -> list[str]:
    """Return what a reader must know to take the ranking rightly."""
    sentences = [*_prior_training(grid), *_reversals(grid, ranking)]
    for found in ranking.overall.values():
        sentences += disparities(grid, found.column, found.reference, found.settings)
    if ranking.scores and (
        unranked := [grid.label(each) for each in grid.columns if each not in ranking.scores]
    ):
        sentences.append(f"Not ranked, for lack of results on some data set or K: {listed(unranked)}.")
    if any(found.reference.method != grid.reference for found in ranking.comparisons):
        has_any = any(column.method == grid.reference for column in grid.columns)
        lack = (
            f"Where {grid.reference} has no results"
            if has_any
            else f"As {grid.reference} has no results here"
        )
        sentences.append(f"{lack}, the first method is the reference.")
    if any(
        found.difference.is_settled and found.difference.seeds < FEWEST_SEEDS for found in ranking.comparisons
    ):
        sentences.append("With fewer than five seeds, a method that fails only on some seeds can mislead.")
    if grid.left_out:
        sentences.append(
            f"The study also has {listed(grid.left_out)}, left out of this report and its correction."
        )
    if grid.failed:
        sentences.append(f"{len(grid.failed):,} of {counted(len(grid.records), 'run')} failed.")
    return sentences


def _caption(grid: Grid, ranking: Ranking) -> str:
    settings = ranking.settings or list(grid.rows)
    datasets = list(dict.fromkeys(setting.dataset for setting in settings))
    metrics = listed(list(dict.fromkeys(metric_name(grid.datasets[name]) for name in datasets)))
    these = "this data set" if len(datasets) == 1 else "these data sets"
    verdicts = " ".join(found.difference.verdict for found in ranking.overall.values())
    sentences = [
        f"The score is the mean {metrics}, times 100, on {listed(datasets)}",
        f"at {shots(setting.k for setting in settings)}.",
        f"Verdicts hold for other seeds and test rows of {these}, and say nothing of other data sets.",
        *(meaning for words, meaning in _MEANINGS.items() if words in verdicts),
    ]
    if not all(found.difference.is_settled for found in ranking.overall.values()):
        sentences.append('"To settle it" assumes that the gap is real and stays as it is.')
    return " ".join(sentences)


def _to_settle(difference: Difference) -> str:
    if difference.is_settled:
        return ""
    if difference.seeds == 1:
        return f"start with {FEWEST_SEEDS} seeds"
    if (needed := difference.to_settle) is None:
        return "far more test rows" if difference.verdict == "too few test rows" else "far more seeds"
    seeds, times = needed
    return f"about {seeds} seeds" + (f", {times}x the test rows" if times > 1 else "")


def _seen(grid: Grid, column: Column) -> dict[str, dict[str, str]]:
    """Return, for each of a method's models, the study's data sets that it has seen, and in what form."""
    seen: dict[str, dict[str, str]] = {}
    for run in grid.runs_of(column):
        for model in run.models:
            if data := trained_on(model, run.dataset):
                seen.setdefault(model, {})[run.dataset] = data
    return seen


def _prior_training(grid: Grid) -> list[str]:
    users: dict[str, list[str]] = {}
    for column in grid.columns:
        for model, seen in _seen(grid, column).items():
            fact = f"{model} was trained on {listed(list(dict.fromkeys(seen.values())))}"
            users.setdefault(fact, []).append(grid.label(column))
    return [f"{fact}, which may flatter {listed(methods)} there." for fact, methods in users.items()]


def _reversals(grid: Grid, ranking: Ranking) -> list[str]:
    """Return a sentence for each setting whose verdict the method's average hides."""

    def is_hidden(found: Comparison) -> bool:
        verdict, overall = found.difference.verdict, ranking.overall.get(found.column)
        return verdict in ("better", "worse") and (not overall or verdict not in overall.difference.verdict)

    return [
        f"On {found.settings[0].dataset} at K={found.settings[0].k}, {grid.label(found.column)} is "
        f"{found.difference.verdict} than {grid.label(found.reference)}."
        for found in filter(is_hidden, ranking.by_setting)
    ]
