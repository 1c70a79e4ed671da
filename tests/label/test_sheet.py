"""The sheet that `label` and `suggest` read, and write again with labels and audit marks."""

import pandas as pd
import pytest

from clozekit.io.sources.sheet import read_sheet
from clozekit.io.table import ReadOptions
from clozekit.io.writing import prepared_for, write_table

TEXTS = ["the app crashes", "I was charged twice", "where is my invoice", "it will not start"]


def read(tmp_path, columns, **options):
    pd.DataFrame({"text": TEXTS} | columns).to_csv(tmp_path / "sheet.csv", index=False)
    return read_sheet(tmp_path / "sheet.csv", ReadOptions(**options))


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "jsonl"])
@pytest.mark.parametrize(("own", "name"), [({}, "audit"), ({"audit": list("abab")}, "audit_2")])
def test_audit_marks_are_written_and_read_back(tmp_path, kind, own, name):
    sheet, out = read(tmp_path, own | {"label": None}), tmp_path / f"out.{kind}"
    assert sheet.audit == [False] * 4
    assert name not in sheet.with_labels({}, out, audit=sheet.audit).header
    for marks in [True, False, False, False], [False, True, False, True]:
        write_table(prepared_for(sheet.with_labels({}, out, audit=marks), out), out)
        sheet = read_sheet(out, sheet.options)
        assert (sheet.audit, sheet.table.header) == (marks, ("text", *own, "label", name))


@pytest.mark.parametrize("name", ["category", "Topic", "label", "channel"])
@pytest.mark.parametrize("multi_label", [False, True])
def test_a_column_with_none_of_the_classes_is_left_alone(tmp_path, name, multi_label):
    columns = {name: ["web", "mail", "web", "mail"], "paid": [0, 1, 1, 0], "new": [1, 1, 0, 0]}
    sheet = read(tmp_path, columns, classes=("bug", "billing"), multi_label=multi_label)
    table = sheet.with_labels({2: ("bug",)}, tmp_path / "out.csv")
    assert (sheet.labels, next(table.rows())[1]) == ({}, [TEXTS[0], "web", "0", "1", "bug"])


@pytest.mark.parametrize(
    ("columns", "options", "first"),
    [
        ({"category": ["Bug", None, "other", None]}, {}, ("Bug",)),
        (
            {"category": list("abab"), "topic": list("cdcd"), "verdict": ["bug", None, None, None]},
            {},
            ("bug",),
        ),
        ({"category": list("abab")}, {"label": "category"}, ("a",)),
        ({"bug": [1, 0, 0, 1], "urgent": [1, 1, 0, 0]}, {"multi_label": True}, ("bug", "urgent")),
    ],
)
def test_a_column_with_a_class_or_one_that_is_named_gives_the_labels(tmp_path, columns, options, first):
    assert read(tmp_path, columns, classes=("bug", "billing"), **options).labels[2] == first
