"""The scores as a LaTeX table that fits a paper: a row for each method and a column for each setting."""

from itertools import groupby

from clozekit.report.scores import what_k_is, what_scores_are
from clozekit.report.table import latex, latex_note
from clozekit.report.wording import metric_name
from clozekit.study.analysis.comparisons import Ranking
from clozekit.study.analysis.grid import Column, Grid, Setting
from clozekit.text import printable

_MOST_SETTINGS = 6
"""So many columns fit across a page. Further data sets go in another block below."""
_ARROWS = {"better": r"^{\uparrow}", "worse": r"^{\downarrow}"}


def compact_table(grid: Grid, ranking: Ranking, note: str) -> str:
    """A `tabular` that needs no package, with a caption for it as a comment."""
    arrows = {
        (found.settings[0], found.column): _ARROWS.get(found.difference.verdict, "")
        for found in ranking.comparisons
        if not found.is_average
    }

    def score(setting: Setting, column: Column) -> str:
        if (cell := grid.rows[setting].get(column)) is None:
            return "--"
        marked = {1: r"\mathbf{%s}", 2: r"\underline{%s}"}.get(grid.ranks(setting).get(column, 0), "%s")
        spread = "" if cell.std is None else f"_{{{100 * cell.std:.1f}}}"
        return f"${marked % f'{100 * cell.mean:.1f}'}{spread}{arrows.get((setting, column), '')}$"

    blocks = _blocks(grid)
    width = max(map(len, blocks))
    lines = [f"% {printable(_caption(grid))}", r"{\small\setlength{\tabcolsep}{4pt}"]
    lines += [rf"\begin{{tabular}}{{l{'c' * width}}}", r"\hline"]
    for settings in blocks:
        rows = [*_headers(grid, settings), None]
        rows += [[latex(grid.label(each)), *(score(one, each) for one in settings)] for each in grid.columns]
        lines += [r"\hline" if row is None else " & ".join(row) + r" \\" for row in [*rows, None]]
    return "\n".join([*lines, r"\end{tabular}}", *latex_note(note), ""])


def _blocks(grid: Grid) -> list[list[Setting]]:
    blocks: list[list[Setting]] = []
    for dataset in grid.datasets:
        settings = list(grid.rows_of(dataset))
        if not blocks or len(blocks[-1]) + len(settings) > _MOST_SETTINGS:
            blocks.append([])
        blocks[-1] += settings
    return blocks


def _headers(grid: Grid, settings: list[Setting]) -> list[list[str]]:
    names, metrics = [""], [""]
    for dataset, group in groupby(settings, key=lambda setting: setting.dataset):
        spanning = rf"\multicolumn{{{len(list(group))}}}{{c}}"
        names.append(f"{spanning}{{{latex(dataset)}}}")
        metrics.append(rf"{spanning}{{\scriptsize {latex(metric_name(grid.datasets[dataset]))}}}")
    if len({setting.k for setting in grid.rows}) == 1:
        return [names, [f"$K={settings[0].k}$", *metrics[1:]]]
    return [names, metrics, ["$K$", *(str(setting.k) for setting in settings)]]


def _caption(grid: Grid) -> str:
    return (
        f"{what_scores_are(grid)} The deviation is the subscript. The best mean is bold, and the second "
        "underlined. An arrow marks a method that is better or worse than its reference, after correction. "
        f"{what_k_is(grid)}"
    )
