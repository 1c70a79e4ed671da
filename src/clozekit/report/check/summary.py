"""A check as plain values, which JSON can hold."""

import pandas as pd

from clozekit.data.repeats import conflicts
from clozekit.errors import listing
from clozekit.evaluation.adapter import parameters
from clozekit.evaluation.check import Check
from clozekit.evaluation.check_file import FileCheck
from clozekit.report.wording import counted
from clozekit.text import JsonObject

Summary = JsonObject
_FEW_ROWS = 5


def summary(job: FileCheck, result: Check) -> Summary:
    rows = result.rows.assign(row=job.numbers, text=["\n".join(row) for row in job.examples.rows])
    suspects = rows[rows["suspect"]].sort_values("doubt", ascending=False, kind="stable")
    micro_f1 = {} if result.micro_f1 is None else {"micro_f1": result.micro_f1}
    return {
        "data": job.name,
        "method": job.method,
        "effort": parameters(job.estimator).get("effort"),
        "folds": min(job.folds, result.scored),
        "seed": job.seed,
        "rows": result.scored,
        "audit_rows": result.audit_rows,
        **micro_f1,
        "accuracy": result.accuracy,
        "guessing": result.guessing,
        "macro_f1": result.macro_f1,
        "intervals": result.intervals,
        "classes": dict(zip(map(str, result.classes.index), records(result.classes), strict=True)),
        "misspellings": result.misspellings,
        "confusions": records(result.confusions),
        "suspects": records(suspects[["row", "text", "label", "prediction", "confidence", "doubt"]]),
        "learning_curve": records(result.learning_curve),
        "more_labels": result.more_labels,
        "coverage": records(result.coverage),
        "cutoffs": records(result.cutoffs),
        "notes": _notes(job, result),
    }


def records(frame: pd.DataFrame) -> list[JsonObject]:
    """With None for NaN, which JSON lacks."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _notes(job: FileCheck, result: Check) -> list[str]:
    notes, sizes = [], result.classes["rows"]
    for label, meant in result.misspellings.items():
        notes.append(
            f"The label {label!r} is probably a misspelling of {meant!r}. It is left out of the classes and "
            "macro F1, and its rows are suspect."
        )
    if lone := sizes.index[sizes == 1].tolist():
        notes.append(
            f"These classes have one text each, which is scored by a fit without it: {listing(lone)}. They "
            "show how often a row is of a class that the model has not seen. Label more of them."
        )
    if small := sizes.index[sizes.between(2, _FEW_ROWS - 1)].tolist():
        notes.append(
            f"These classes have under {_FEW_ROWS} rows, so their scores say little: {listing(small)}."
        )
    if repeats := len(job.examples) - result.scored:
        notes.append(f"Repeats and near repeats count once, which leaves out {counted(repeats, 'row')}.")
    if disputed := len(conflicts(job.examples)):
        notes.append(
            f"The rows of {counted(disputed, 'text')} disagree on the label. The outvoted ones are suspect."
        )
    if result.coverage.empty:
        notes.append("The method gives no probabilities, so its predictions cannot cast doubt on a label.")
    return notes
