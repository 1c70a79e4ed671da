"""A check's findings in words, the same in the terminal and on the page."""

from collections.abc import Container, Mapping

from clozekit.labels import Label
from clozekit.metrics import are_even
from clozekit.report.check.summary import Summary
from clozekit.report.wording import counted, points, span

_VERDICTS = {
    "yes": "More labels would probably help.",
    "little": "More labels would add little.",
    "unclear": "It is unclear whether more labels would help.",
}


def overview(summary: Summary) -> str:
    effort = f" at effort {summary['effort']}" if summary["effort"] else ""
    other = (
        " This is not the model that `clozekit fit` saves by default, which takes much longer. To score that "
        "one, add --effort default. To save this one, give fit --effort quick."
    ) * (summary["method"] == "blend" and summary["effort"] == "quick")
    return (
        f"The method {summary['method']}{effort}, on {counted(summary['rows'], 'labelled text')} in "
        f"{summary['folds']} folds. No fit saw the texts that it predicts.{other}"
    )


def on_basis(summary: Summary) -> str:
    """What guessing would score, and which rows the scores rest on."""
    guessing = f"Always guessing the commonest label would be right for {summary['guessing']:.1%}."
    sizes = [each["rows"] for each in summary["classes"].values()]
    if not summary["audit_rows"] and "micro_f1" not in summary and are_even(sizes):
        return (
            f"{guessing} The scores rest on the {counted(summary['rows'], 'labelled row')}, which are even "
            "by class, so they hold only for texts that are too. For the sheet's own mix, get audit rows to "
            "label with `clozekit suggest SHEET --audit-only`."
        )
    if not summary["audit_rows"]:
        return (
            f"{guessing} The scores rest on the {counted(summary['rows'], 'labelled row')}, and hold for new "
            "rows only if those were drawn at random. If they were picked, get audit rows to label with "
            "`clozekit suggest SHEET --audit-only`."
        )
    headline = "Micro F1, exact match" if "micro_f1" in summary else "Accuracy"
    return (
        f"{guessing} {headline}, guessing and the cutoffs rest on {_measured_rows(summary)}, drawn at "
        "random. Macro F1, the classes, the confusions and the suspects use all "
        f"{counted(summary['rows'], 'row')}."
    )


def _measured_rows(summary: Summary) -> str:
    audit_rows = summary["audit_rows"]
    return counted(audit_rows, "audit row") if audit_rows else counted(summary["rows"], "row")


def score_titles(scores: Container[str]) -> dict[str, str]:
    if "micro_f1" in scores:
        return {"micro_f1": "Micro F1", "macro_f1": "Macro F1", "accuracy": "Exact match"}
    return {"accuracy": "Accuracy", "macro_f1": "Macro F1"}


def on_more_labels(summary: Summary) -> tuple[str, str] | None:
    """The verdict, and the evidence for it."""
    if not (found := summary["more_labels"]):
        return None
    fewer, *_, whole = summary["learning_curve"][-3:]
    score = score_titles(summary)["accuracy"].lower()
    return _VERDICTS[found["verdict"]], (
        f"From {fewer['rows']:,} training rows to {whole['rows']:,}, each doubling changed {score} by "
        f"{points(found['gain'])} points (95% interval {span(found['interval'])}), "
        f"on {_measured_rows(summary)}."
    )


def on_suspects(summary: Summary) -> tuple[str, str]:
    if not (count := len(summary["suspects"])):
        return "No label looks wrong.", "That rules out only the errors that the model is sure of."
    return (
        f"{counted(count, 'label')} may be wrong.",
        "Until they are corrected, they count against the scores.",
    )


def on_cutoffs(summary: Summary) -> str:
    sentences = [
        f"The least confident rows go to review. These are estimates, from {_measured_rows(summary)}."
    ]
    for each in summary["cutoffs"]:
        if each["strict_coverage"]:
            sentences.append(f"They prove {each['target']:.0%} for {each['strict_coverage']:.0%} of rows.")
        elif each["labels_needed"]:
            more = counted(each["labels_needed"], "more audit row" if summary["audit_rows"] else "more label")
            sentences.append(f"Proving {each['target']:.0%} takes at least {more}.")
    return " ".join(sentences)


def weakest_first(classes: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    return dict(sorted(classes.items(), key=lambda item: item[1]["f1"]))


def confusion_cells(confusion: Mapping[str, Label | None]) -> tuple[str, str]:
    """The label and the prediction. Among a row's several labels, one may be only missed or only added."""
    label, prediction = confusion["label"], confusion["prediction"]
    return "(wrongly added)" if label is None else str(label), "(missed)" if prediction is None else str(
        prediction
    )


def label_text(label: Label | list[Label]) -> str:
    """One label, several, or none."""
    if label == []:
        return "(none)"
    return ", ".join(map(str, label)) if isinstance(label, list) else str(label)


def excerpt(text: str, length: int) -> str:
    """On one line."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 3].rstrip() + "..."
