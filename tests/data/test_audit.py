"""Audit rows: how they are drawn, recorded and recognised."""

import numpy as np
import pytest

from clozekit.data.audit import audit_key, audit_mask, is_audit_turn
from clozekit.data.examples import Examples, text_id
from clozekit.io.sources.reading import read_file
from clozekit.io.table import ReadOptions


def labelled(rows):
    return Examples(("text",), list(rows), ["a"] * len(rows))


def test_two_rows_in_five_are_audit_rows():
    turns = []
    for offered in range(50):
        turns.append(is_audit_turn(offered, sum(turns)))
    assert (sum(turns[:5]), sum(turns)) == (2, 20)


@pytest.mark.parametrize(("sheet", "picked"), [(600, 30), (50_000, 30), (5000, 500)])
def test_audit_rows_are_recognised_without_their_marks(sheet, picked):
    rows = sorted(((f"text {number}",) for number in range(sheet)), key=lambda row: audit_key(text_id(row)))
    others = np.random.RandomState(0).choice(range(30, len(rows)), picked, replace=False)
    mask = audit_mask(labelled(rows[:30] + [rows[i] for i in others]))
    assert mask[:30].sum() >= 25
    assert mask[30:].sum() <= 1


def test_picks_from_a_large_sheet_are_not_taken_for_audit_rows():
    rows = sorted(((f"text {number}",) for number in range(50_000)), key=text_id)
    assert not audit_mask(labelled(rows[:5000:80] + rows[5000::2000])).any()


def test_other_rows_are_not_taken_for_audit_rows():
    sheets = ([(f"text {sheet} {row}",) for row in range(2 + sheet % 60)] for sheet in range(2000))
    assert sum(audit_mask(labelled(rows)).any() for rows in sheets) <= 2


@pytest.mark.parametrize(
    ("header", "cells", "marks"),
    [
        ("audit", ["random", ""], [True, False]),
        ("audit,audit_2", ["passed,", "failed,random"], [False, True]),
        ("audit", ["yes", ""], None),
        ("audit,audit_2", [",", ",random"], [False, True]),
    ],
)
def test_a_sheet_marks_its_audit_rows_in_a_column(tmp_path, header, cells, marks):
    (path := tmp_path / "sheet.csv").write_text(
        f"text,label,{header}\nA joy,a,{cells[0]}\nA bore,b,{cells[1]}\n"
    )
    assert read_file(path, ReadOptions()).examples.audit == marks
