"""What `check` and `evaluate` print."""

from pathlib import Path

from clozekit.report.check import wording
from clozekit.report.check.summary import Summary
from clozekit.report.check.wording import excerpt, label_text
from clozekit.report.table import ReportTable, TableCell, as_text
from clozekit.text import JsonObject, printable

_SHOWN = 10
_CONFUSIONS_SHOWN = 5
_LABEL_WIDTH, _TEXT_WIDTH = 32, 60


def check_text(summary: Summary, has_page: bool) -> str:
    titles = wording.score_titles(summary)
    width = 2 + max(map(len, titles.values()))
    scores = [
        f"{title:<{width}}{summary[metric]:.1%}  (95% interval {low:.1%} to {high:.1%})"
        for metric, title in titles.items()
        for low, high in [summary["intervals"][metric]]
    ]
    blocks = [
        [printable(f"Check of {summary['data']}"), printable(wording.overview(summary))],
        [*scores, wording.on_basis(summary)],
        _classes(summary["classes"]),
        _confusions(summary["confusions"]),
        _suspects(summary, "the sheet" if has_page else "--out DIR or --json"),
        _curve(summary),
        _cutoffs(summary),
        [printable(f"Note: {note}") for note in summary["notes"]],
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def mistakes_text(result: JsonObject, numbers: list[int], out: Path | None) -> str:
    """For `evaluate`. `numbers` holds the row that each example came from."""
    wrong = [each | {"row": numbers[each["position"]]} for each in result["wrong"]]
    rows = _listed_rows(wrong, "confidence", printable(str(out or "--out FILE or --json")))
    return "\n".join([*_confusions(result["confusions"]), "", "Wrong rows, most confident first", *rows])


def comparison_text(result: JsonObject, numbers: list[int], old: str) -> str:
    """For `evaluate --against`. `numbers` holds the row that each example came from."""
    found = result["against"]
    low, high = found["interval"]
    verdict = "is better" if low > 0 else "is worse" if high < 0 else "cannot be told from the old one"
    if not found["fair"]:
        verdict += " on these rows, but that proves nothing, since a model was trained on some of them"
    is_coarser = found["new_accuracy"] != result["accuracy"]
    lines = [
        printable(f"Against {old}{', with the classes that --map links counted as one' * is_coarser}"),
        f"{wording.score_titles(result)['accuracy']} went from {found['old_accuracy']:.1%} to "
        f"{found['new_accuracy']:.1%}: {100 * found['difference']:+.1f} points (95% interval "
        f"{100 * low:+.1f} to {100 * high:+.1f}).",
        f"The new model {verdict}. Rows fixed: {found['fixed']:,}. Rows broken: {found['broken']:,}.",
    ]
    if changed := [
        f"{of['rows']:>7,}  {of['fixed']:>5,}  {of['broken']:>6,}  {name!r}"
        for name, of in found["classes"].items()
        if of["fixed"] or of["broken"]
    ]:
        lines += ["", "   Rows  Fixed  Broken  Class", *changed]
    if broken := [
        [
            f"{numbers[each['position']]:>7}",
            *(excerpt(label_text(each[key]), _LABEL_WIDTH) for key in ("label", "new")),
            excerpt(each["text"], _TEXT_WIDTH),
        ]
        for each in found["changes"]
        if each["change"] == "broken"
    ]:
        lines += ["", "Broken rows", _table(["    Row", "Label", "Prediction", "Text"], broken[:_SHOWN])]
        lines += [f"For the other {len(broken) - _SHOWN:,}, see --json."] * (len(broken) > _SHOWN)
    return "\n".join(lines)


def class_lines(classes: dict[str, dict[str, float]]) -> list[str]:
    return ["   Rows  Precision  Recall      F1  Class"] + [
        f"{of['rows']:>7,}  {of['precision']:>9.1%}  {of['recall']:>6.1%}  {of['f1']:>6.1%}  {name!r}"
        for name, of in classes.items()
    ]


def _classes(classes: dict[str, dict[str, float]]) -> list[str]:
    scored = wording.weakest_first(classes)
    if len(scored) <= 2 * _SHOWN:
        return class_lines(scored)
    return [f"The weakest {_SHOWN} of {len(scored):,} classes", *class_lines(scored)[: 1 + _SHOWN]]


def _confusions(confusions: list[JsonObject]) -> list[str]:
    rows = [
        [f"{each['rows']:>7,}", *(excerpt(cell, _LABEL_WIDTH) for cell in wording.confusion_cells(each))]
        for each in confusions[:_CONFUSIONS_SHOWN]
    ]
    return ["Commonest confusions", _table(["   Rows", "Label", "Prediction"], rows)] if rows else []


def _suspects(summary: Summary, where: str) -> list[str]:
    rows = _listed_rows(summary["suspects"], "doubt", where) if summary["suspects"] else []
    return [" ".join(wording.on_suspects(summary)), *rows]


def _curve(summary: Summary) -> list[str]:
    if not (finding := wording.on_more_labels(summary)):
        return []
    lines = [f"{point['rows']:>7,}  {point['accuracy']:>8.1%}" for point in summary["learning_curve"]]
    return [*finding, f"   Rows  {wording.score_titles(summary)['accuracy']}", *lines]


def _cutoffs(summary: Summary) -> list[str]:
    lines = [
        f"{each['target']:>7.0%}  {each['coverage']:>9.1%}"
        + (
            f"  {each['accuracy']:>14.1%}  {each['confidence']:>15.3f}"
            if each["coverage"]
            else "    out of reach"
        )
        for each in summary["cutoffs"]
    ]
    header = " Target  Rows pass  Their accuracy  Confidence from"
    return [f"Accuracy against coverage. {wording.on_cutoffs(summary)}", header, *lines] if lines else []


def _listed_rows(rows: list[JsonObject], figure: str, where: str) -> list[str]:
    """The first few, with a line on `where` the others are."""
    cells = [
        [
            f"{each['row']:>7}",
            ("" if each[figure] is None else f"{each[figure]:.0%}").rjust(len(figure)),
            *_both_labels(each),
            excerpt(each["text"], _TEXT_WIDTH),
        ]
        for each in rows[:_SHOWN]
    ]
    rest = [f"For the other {len(rows) - _SHOWN:,}, see {where}."] if len(rows) > _SHOWN else []
    return [_table(["    Row", figure.capitalize(), "Label", "Prediction", "Text"], cells), *rest]


def _both_labels(row: JsonObject) -> list[str]:
    return [excerpt(label_text(row[key]), _LABEL_WIDTH) for key in ("label", "prediction")]


def _table(header: list[str], rows: list[list[str]]) -> str:
    return as_text(ReportTable("", "", header, {"": [list(map(TableCell, row)) for row in rows]}))
