"""A check as one HTML page that needs no other file, no network and no script."""

from typing import Any

from clozekit import __version__
from clozekit.report.check import wording
from clozekit.report.check.charts import coverage_chart, curve_chart
from clozekit.report.check.summary import Summary
from clozekit.report.page import templates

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


def _matrix(summary: Summary) -> dict[str, list[Any]] | None:
    """Each label's rows, by their prediction. None where a matrix would not be readable."""
    classes = summary["classes"]
    if "micro_f1" in summary or len(classes) > _MOST_CLASSES_IN_MATRIX:
        return None
    counts = {(str(each["label"]), str(each["prediction"])): each["rows"] for each in summary["confusions"]}
    counts |= {(name, name): round(of["recall"] * of["rows"]) for name, of in classes.items()}
    return {label: [counts.get((label, prediction), 0) for prediction in classes] for label in classes}
