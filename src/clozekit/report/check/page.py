"""A check as one HTML page that needs no other file, no network and no script."""

import math
from dataclasses import dataclass

import numpy as np

from clozekit import __version__
from clozekit.report.check import wording
from clozekit.report.check.summary import Summary
from clozekit.report.page import templates

Point = tuple[float, float]
"""In per cent of the plotted area, from its top left corner."""


@dataclass(frozen=True)
class Chart:
    line: list[Point]
    band: list[Point]
    """The outline of the line's 95% interval, if it has one."""
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def curve_chart(curve: list[dict[str, float]]) -> Chart:
    """Each size is twice the one before, so even steps make a logarithmic axis."""
    xs = np.linspace(6, 94, len(curve)).round(1).tolist()
    lowest, highest = _limits(min(each["low"] for each in curve), max(each["high"] for each in curve))

    def points(key: str) -> list[Point]:
        return [(x, _height(each[key], lowest, highest)) for x, each in zip(xs, curve, strict=True)]

    x_ticks = {f"{each['rows']:,}": x for x, each in zip(xs, curve, strict=True)}
    return Chart(points("accuracy"), points("high") + points("low")[::-1], x_ticks, _y_ticks(lowest, highest))


def coverage_chart(coverage: list[dict[str, float]]) -> Chart:
    """Among the first few rows, one error would swing the line off the scale of the rest."""
    coverage = [each for each in coverage if each["coverage"] >= 0.1]
    lowest, highest = _limits(min(each["accuracy"] for each in coverage), 1)
    line = [
        (round(100 * each["coverage"], 1), _height(each["accuracy"], lowest, highest)) for each in coverage
    ]
    return Chart(line, [], {f"{x}%": x for x in range(0, 101, 25)}, _y_ticks(lowest, highest))


def _limits(low: float, high: float) -> tuple[int, int]:
    """In per cent: round numbers, at least 10 apart so that noise does not look like a slope."""
    highest = max(10, 10 * math.ceil(10 * high))
    return min(highest - 10, 10 * math.floor(10 * low)), highest


def _height(share: float, lowest: int, highest: int) -> float:
    return round(100 * (highest - 100 * share) / (highest - lowest), 1)


def _y_ticks(lowest: int, highest: int) -> dict[str, float]:
    step = {10: 2, 20: 5}.get(highest - lowest, 10 if highest - lowest <= 60 else 20)
    return {f"{tick}%": _height(tick / 100, lowest, highest) for tick in range(highest, lowest - 1, -step)}


_MOST_CLASSES_IN_MATRIX = 12


def page(summary: Summary, sheet: str) -> str:
    environment = templates()
    environment.filters |= {
        "label": wording.label_text,
        "confusion_cells": wording.confusion_cells,
        "excerpt": wording.excerpt,
        "percent": lambda share, places=1: f"{share:.{places}%}",
        "count": "{:,}".format,
    }
    return environment.get_template("check.html").render(
        summary,
        overview=wording.overview(summary),
        scores={metric: (title, summary[metric]) for metric, title in wording.score_titles(summary).items()},
        scored_classes=wording.weakest_first(summary["classes"]),
        on_basis=wording.on_basis(summary),
        on_suspects=wording.on_suspects(summary),
        on_more_labels=wording.on_more_labels(summary),
        on_cutoffs=wording.on_cutoffs(summary),
        matrix=_matrix(summary),
        curve_chart=curve_chart(summary["learning_curve"]) if summary["more_labels"] else None,
        coverage_chart=coverage_chart(summary["coverage"]) if summary["coverage"] else None,
        sheet=sheet,
        version=__version__,
    )


def _matrix(summary: Summary) -> dict[str, list[int]] | None:
    """Each label's rows, by their prediction. None where a matrix would not be readable."""
    classes = summary["classes"]
    if "micro_f1" in summary or len(classes) > _MOST_CLASSES_IN_MATRIX:
        return None
    counts = {(str(each["label"]), str(each["prediction"])): each["rows"] for each in summary["confusions"]}
    counts |= {(name, name): round(of["recall"] * of["rows"]) for name, of in classes.items()}
    return {label: [counts.get((label, prediction), 0) for prediction in classes] for label in classes}
