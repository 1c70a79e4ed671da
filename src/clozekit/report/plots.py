"""A study's figures: scores against K or, with only one K, seed by seed; and learning curves."""

import math
import re
import textwrap
import warnings
from collections.abc import Container, Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, count
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from clozekit.report.wording import metric_name
from clozekit.study.analysis.grid import Column, Grid, Setting
from clozekit.study.scorers import SHARES
from clozekit.study.storage.record import Record
from clozekit.text import printable

# Okabe and Ito's colours and then Paul Tol's, chosen for colour-blind readers. Markers serve in greyscale.
COLOURS = [
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#444444"),
    *("#882255", "#999933", "#332288", "#999999", "#8c510a"),
]
MARKERS = "osD^vPX<>*phd"
"""One more than there are colours, so that a colour comes round again with another marker."""
STYLE: dict[str, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "svg.fonttype": "none",  # The reader's fonts then draw any script.
    "svg.hashsalt": "clozekit",  # The same runs give the same bytes.
    "text.parse_math": False,
}


class Drawing(NamedTuple):
    kind: str
    """"scores", "combined" or "curves"."""
    subject: str
    """What sets it apart from the others of its kind, for its files' names."""
    description: str
    figure: Figure


def look(grid: Grid, column: Column) -> dict[str, Any]:
    index = grid.columns.index(column)
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def title_of(grid: Grid, column: Column, most: int) -> str:
    """The method's name, with its model on a second line where it has several."""
    parts = column.method, grid.model_label(column.model)
    return "\n".join(shortened(part, most) for part in parts[: 1 + grid.has_several_models(column)])


def shortened(name: str, most: int) -> str:
    """Cut in the middle, as long names tend to differ at one end."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


# Scores.

WIDTH, HEIGHT, LINE = 4.6, 3.0, 0.2  # Inches.
PAGE_WIDTH = 6.9
"""Across both columns of a paper."""
MOST_BANDS = 5
"""More bands than this hide each other, so error bars take their place."""


@dataclass(frozen=True)
class Plot:
    name: str
    """The stem of its files."""
    kind: str
    description: str
    svg: bytes
    pdf: bytes


def plots(grid: Grid, note: str = "") -> list[Plot]:
    """Each data set's scores in the grid's order, all in one figure above `note`, and the learning curves."""
    drawn: dict[str, Plot] = {}
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for kind, subject, description, figure in chain(_score_drawings(grid, note), _curve_drawings(grid)):
            name = _file_stem(f"{kind} {subject}", taken=drawn)
            svg, pdf = BytesIO(), BytesIO()
            figure.savefig(svg, format="svg", metadata={"Date": None})
            figure.set_layout_engine(None)  # It is laid out now, which is most of the work.
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            drawn[name] = Plot(name, kind, description, svg.getvalue(), pdf.getvalue())
    return list(drawn.values())


def _score_drawings(grid: Grid, note: str) -> Iterator[Drawing]:
    for dataset in grid.datasets:
        rows = grid.rows_of(dataset)
        columns = [column for column in grid.columns if any(column in row for row in rows.values())]
        figure = Figure(figsize=(WIDTH, HEIGHT), layout="constrained")
        figure.suptitle(shortened(dataset, 36), fontweight="bold")
        if len(rows) > 1:
            description = _against_k(figure.subplots(), grid, dataset)
            _add_legend(figure, grid, columns, "lower")
        else:
            description = _by_seed(figure.subplots(), grid, dataset, columns)
            figure.set_figheight(1 + _height_of(grid, columns))
        yield Drawing("scores", dataset if re.search("[A-Za-z0-9]", dataset) else "data", description, figure)
    if len(grid.datasets) > 1:
        yield Drawing("combined", "", "Every data set's scores.", _combined(grid, note))


def _combined(grid: Grid, note: str) -> Figure:
    """A panel for each data set, at the size at which a paper prints it."""
    down = math.ceil(len(grid.datasets) / 3)
    across = math.ceil(len(grid.datasets) / down)
    has_one_k = len(grid.rows) == len(grid.datasets)
    height = 0.7 + _height_of(grid, grid.columns) * 0.7 if has_one_k else 2.1
    width = PAGE_WIDTH if across > 1 else PAGE_WIDTH / 2
    with matplotlib.rc_context({"font.size": 8, "lines.markersize": 4}):
        figure = Figure(figsize=(width, height * down), layout="constrained")
        for place, dataset in enumerate(grid.datasets):
            axes = figure.add_subplot(down, across, place + 1)
            axes.set_title(shortened(dataset, 24), fontweight="bold", fontsize=9)
            if has_one_k:
                _by_seed(axes, grid, dataset, grid.columns)
            else:
                _against_k(axes, grid, dataset)
            axes.tick_params(labelsize=8, labelleft=not (has_one_k and place % across))
        if not has_one_k:
            _add_legend(figure, grid, grid.columns, "upper")
        if lines := textwrap.wrap(printable(note), int(width * 17), max_lines=6):
            figure.supxlabel("\n".join(lines), fontsize=7)
            figure.set_figheight(figure.get_figheight() + 0.13 * len(lines))
    return figure


def _against_k(axes: Axes, grid: Grid, dataset: str) -> str:
    rows, has_bands = grid.rows_of(dataset), len(grid.columns) <= MOST_BANDS
    ks = [setting.k for setting in rows]
    bounds = (0, 100) if grid.datasets[dataset].metric in SHARES else (-np.inf, np.inf)
    # Error bars stand side by side, within a third of the narrowest step between two values of K.
    step = min(np.diff(np.log(ks)), default=1.0)
    shifts = np.exp(np.linspace(-1, 1, len(grid.columns)) * step / 6 * (not has_bands))
    for column, shift in zip(grid.columns, shifts, strict=True):
        cells = {setting.k * shift: row[column] for setting, row in rows.items() if column in row}
        if not cells:
            continue
        mean, std = 100 * np.array([(cell.mean, cell.std or 0) for cell in cells.values()]).T
        low, high = np.clip([mean - std, mean + std], *bounds)
        style = look(grid, column)
        axes.plot(list(cells), mean, markersize=4, linewidth=1.5 if has_bands else 1, **style)
        if has_bands and len(cells) > 1:
            axes.fill_between(list(cells), low, high, color=style["color"], alpha=0.13, linewidth=0)
        else:
            axes.vlines(list(cells), low, high, color=style["color"], alpha=0.5, linewidth=1)
    unit = "training rows" if all(run.validation_rows for run in grid.finished) else "half the labelled rows"
    axes.set(xscale="log", xlabel=f"K ({unit} per class)", ylabel=_measure(grid, dataset))
    axes.set_xticks(ks, [str(k) for k in ks], fontsize=9)
    axes.minorticks_off()
    axes.grid(axis="y")
    return f"Means, with {'bands' if has_bands else 'bars'} of one standard deviation."


def _by_seed(axes: Axes, grid: Grid, dataset: str, columns: list[Column]) -> str:
    [(setting, row)] = grid.rows_of(dataset).items()
    for column, cell in row.items():
        scores, height = [100 * run.score for run in cell.runs], columns.index(column)
        axes.plot(scores, [height] * len(scores), linestyle="", alpha=0.6, **look(grid, column))
        axes.vlines(100 * cell.mean, height - 0.3, height + 0.3, color="black", linewidth=1)
    axes.set_yticks(range(len(columns)), [title_of(grid, column, 24) for column in columns])
    axes.set(xlabel=f"{_measure(grid, dataset)} at K={setting.k}", ylim=(len(columns) - 0.5, -0.5))
    axes.grid(axis="x")
    return "Each seed's score, with a bar at the mean."


def _height_of(grid: Grid, columns: list[Column]) -> float:
    """The room for a line of scores for each method."""
    has_models = any(map(grid.has_several_models, columns))
    return LINE * len(columns) * (2 if has_models or len(columns) <= MOST_BANDS else 1.4)


def _add_legend(figure: Figure, grid: Grid, columns: list[Column], side: str) -> None:
    # A legend may drop a label that starts with "_".
    labels = [" " + shortened(grid.label(column), 48) for column in columns]
    keys = [Line2D([], [], markersize=4, **look(grid, column)) for column in columns]
    most_across = max(1, int(figure.get_figwidth() * 13 // (max(map(len, labels)) + 4)))
    down = math.ceil(len(labels) / most_across)
    layout: dict = {"loc": f"outside {side} center", "ncols": math.ceil(len(labels) / down)}
    figure.legend(keys, labels, fontsize=9, columnspacing=1, handletextpad=0.2, **layout)
    figure.set_figheight(figure.get_figheight() + LINE * down)


def _measure(grid: Grid, dataset: str) -> str:
    run = grid.datasets[dataset]
    return f"{shortened(metric_name(run), 28)} {'(%)' if run.metric in SHARES else '(x 100)'}"


def _file_stem(title: str, taken: Container[str]) -> str:
    stem = re.sub("[^a-z0-9]+", "-", title.lower())[:67].strip("-")
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


# Learning curves: each run's losses and validation accuracy, epoch by epoch.

_MEASURES = {"train_loss": ":", "validation_loss": "-", "validation_accuracy": "-"}
"""With the style of each one's line."""
_MOST_ACROSS, _PANEL_WIDTH, _PANEL_HEIGHT = 5, 1.9, 1.3  # Inches.


def _curve_drawings(grid: Grid) -> Iterator[Drawing]:
    """For each setting, a panel of losses for each method that has a curve, over one of accuracy."""
    for setting, row in grid.rows.items():
        if any(_measures(cell.runs) for cell in row.values()):
            title = f"{setting.dataset} at K={setting.k}"
            yield Drawing(
                "curves", f"{setting.dataset[:50]}-k{setting.k}", title, _curves_figure(grid, setting)
            )


def _curves_figure(grid: Grid, setting: Setting) -> Figure:
    runs = {column: cell.runs for column, cell in grid.rows[setting].items() if _measures(cell.runs)}
    has_accuracy = any("validation_accuracy" in _measures(each) for each in runs.values())
    bands, tall = math.ceil(len(runs) / _MOST_ACROSS), 1 + has_accuracy
    across = math.ceil(len(runs) / bands)
    size = max(0.6 + _PANEL_WIDTH * across, 3.4), 0.5 + (_PANEL_HEIGHT * tall + 0.5) * bands
    figure = Figure(figsize=size, layout="constrained")
    places, accuracies = figure.add_gridspec(bands * tall, across), None
    for place, (column, its_runs) in enumerate(runs.items()):
        band, left = divmod(place, across)
        colour = look(grid, column)["color"]
        panel = losses = figure.add_subplot(places[band * tall, left])
        losses.set_title(title_of(grid, column, 20), fontsize=10)
        losses.set_ylabel("" if left else "Loss")
        _draw_curves(losses, its_runs, ["train_loss", "validation_loss"], colour)
        if has_accuracy:
            panel = figure.add_subplot(places[band * tall + 1, left], sharex=losses, sharey=accuracies)
            accuracies = panel
            panel.set_ylabel("" if left else "Validation\naccuracy (%)")
            _draw_curves(panel, its_runs, ["validation_accuracy"], colour, scale=100)
        panel.set_xlabel("Epoch")
    keys = [Line2D([], [], color="black", linestyle=":"), Line2D([], [], color="black")]
    title = f"{shortened(setting.dataset, 30)} at K={setting.k}: a line for each seed"
    figure.legend(keys, ["Training", "Validation"], loc="outside upper center", ncols=2, title=title)
    return figure


def _draw_curves(axes: Axes, runs: list[Record], measures: list[str], colour: str, scale: float = 1) -> None:
    for run in runs:
        for measure in measures:
            epochs, values = _line(run, measure)
            marker = "." if len(epochs) == 1 else ""
            values = [scale * value for value in values]
            axes.plot(epochs, values, _MEASURES[measure] + marker, color=colour, linewidth=1, alpha=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.tick_params(labelsize=8)
    if not _measures(runs) & set(measures):
        axes.text(0.5, 0.5, "not measured", transform=axes.transAxes, ha="center", color="grey")


def _line(run: Record, measure: str) -> tuple[list[float], list[float]]:
    """A method that trains several models starts again at epoch 1, and its line has a gap there."""
    epochs: list[float] = []
    values: list[float] = []
    for number, epoch in enumerate(run.curve, 1):
        if measure in epoch:
            at = epoch.get("epoch", number)
            gap = [math.nan] if epochs and at <= epochs[-1] else []
            epochs += [*gap, at]
            values += [*gap, epoch[measure]]
    return epochs, values


def _measures(runs: list[Record]) -> set[str]:
    return {name for run in runs for epoch in run.curve for name in epoch if name in _MEASURES}
