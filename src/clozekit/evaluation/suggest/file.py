"""From a user's file to a file of the rows to label next."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from clozekit.blend.classifier import FewShotClassifier
from clozekit.data.audit import AUDIT_SHARE
from clozekit.errors import InputError
from clozekit.evaluation.adapter import configured
from clozekit.evaluation.suggest import suggest
from clozekit.io.annotated_rows import write_sheet
from clozekit.io.sources.catalog import Settings
from clozekit.io.sources.sheet import read_sheet
from clozekit.io.table import ReadOptions
from clozekit.io.writing import check_target, prepared_for, write_table


def suggest_file(
    source: Path,
    options: ReadOptions,
    out: Path,
    count: int,
    settings: Settings,
    *,
    keep_all: bool,
    verbatim: bool,
    audit_only: bool,
) -> list[bool]:
    """Returns whether each chosen row is an audit row. With `keep_all`, the file's other rows follow them."""
    check_target(out, source)
    sheet = read_sheet(source, options)
    check_no_labels_are_lost(out, sheet.options, set(sheet.labels_by_text()))
    # A cell that the format cannot hold should show before the models run.
    prepared_for(sheet.with_labels(sheet.labels, out), out)

    numbers, is_multi_label = list(sheet.rows), sheet.options.multi_label
    labels = {number: list(each) if is_multi_label else each[0] for number, each in sheet.labels.items()}
    texts = pd.DataFrame(list(sheet.rows.values()), columns=list(sheet.fields), dtype=object)
    classifier = configured(FewShotClassifier(), settings)
    y, share = [labels.get(number) for number in numbers], 1 if audit_only else AUDIT_SHARE
    positions, are_audit = suggest(texts, count, classifier, y=y, audit_share=share, return_audit=True)
    if not positions:
        raise InputError(f"Every text in {source} has a label already.")

    marks = dict(enumerate(sheet.audit)) | dict(zip(positions, are_audit, strict=True))
    table = sheet.with_labels(sheet.labels, out, list(marks.values()))
    others = dict(table.rows())
    chosen = [(numbers[position], others.pop(numbers[position])) for position in positions]
    if keep_all:
        reordered = replace(table, rows=lambda: iter([*chosen, *others.items()]))
        write_table(prepared_for(reordered, out), out, verbatim)
    else:
        write_sheet(replace(table, rows=lambda: iter(chosen)), (), {}, (), out, verbatim)
    return are_audit


def check_no_labels_are_lost(out: Path, options: ReadOptions, known: set[str]) -> None:
    """`out` is made to be labelled by hand, so running the same command twice must not erase that work."""
    try:
        labelled = read_sheet(out, options).labels_by_text() if out.exists() else {}
    except InputError:  # Then it is no earlier output of this command.
        return
    if new := len(labelled.keys() - known):
        raise InputError(
            f"Will not overwrite {out}, which has labels that the input lacks: {new:,}. Copy them into the "
            "input first, or choose another --out."
        )
