"""Users' text neither runs in a spreadsheet nor drives a terminal."""

import csv
import io
import json
import sys

import numpy as np
import pytest

from clozekit import InputError
from clozekit.cli import main
from clozekit.io.sources.reading import read_examples

FORMULAS = [
    *[
        "=1+1",
        "\t=1+1",
        '=HYPERLINK("x")',
        "@SUM(1)",
        "+sum(A1:A2)",
        "- SUM(1)",
        "-2+3*(1+LEN(1))",
        '+""&T(1)',
    ],
    *["-A1", "+$B$2*2", "-A1:B2", "+Sheet1!A1", "-'My sheet'!A1", "+app|topic!A0", "-2+3+app|' x'!A0"],
    *["+A:A", "-Sheet1!A:A", "+{1}+SUM(1)"],
]
TEXTS = [
    *["-2.5", "-1e5", "+1", "-2+3", "+44 (20) 7946", "- a list item", "-- Sam", "-", "- Q3 was weak", "a=b"],
    *["- PS:it works", "-re: hi"],
    *["@sam", "@sam thanks (really)", "@jo99 hello", "@jo99: hi", "@sam! hi", "@sam | news", "-" * 100_000],
]
ESCAPES = "\x1b[2J\x9b\x07"


@pytest.fixture
def source(write):
    return write("a.jsonl", "\n".join(json.dumps({"text": text, "=n": -1}) for text in TEXTS + FORMULAS))


def first_column(text, separator=","):
    return [row[0] for row in csv.reader(io.StringIO(text), delimiter=separator)][1:]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_only_formulas_get_an_apostrophe(predict, source, model, tmp_path, name, separator):
    model.classes_ = np.array(["=A1", "b"])
    result = predict(source, "--out", tmp_path / name)
    written = (tmp_path / name).read_text()
    assert first_column(written, separator) == TEXTS + [f"'{cell}" for cell in FORMULAS]
    header, row = (line.split(separator) for line in written.splitlines()[:2])
    assert (header[1], row) == ("'=n", ["-2.5", "-1", "'=A1", "0.75", "'=A1"])
    assert f"would run: {1 + 2 * len(TEXTS) + 3 * len(FORMULAS)} (the first is in the header)" in result.err
    assert "--verbatim" in result.err


def test_the_option_and_standard_output_keep_every_cell(predict, source, tmp_path):
    assert "spreadsheet" not in predict(source, "--out", tmp_path / "out.csv", "--verbatim").err
    printed = predict(source)
    assert first_column(printed.out) == first_column((tmp_path / "out.csv").read_text()) == TEXTS + FORMULAS
    assert "spreadsheet" in printed.err


def test_printed_rows_are_escaped_on_a_terminal_only(predict, write, monkeypatch):
    path = write("a.csv", f"text\nhi{ESCAPES}\n")
    assert first_column(predict(path).out) == [f"hi{ESCAPES}"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert first_column(predict(path).out) == [r"hi\x1b[2J\x9b\x07"]


def test_names_and_labels_are_escaped_wherever_they_are_printed(cli, predict, write):
    path = write(f"a{ESCAPES}.csv", f"text,label\nfine,x{ESCAPES}\nlate,\n")
    as_json = cli("inspect", path, "--json")
    assert json.loads(as_json.out)["labels"] == {f"x{ESCAPES}": 1}
    missing = cli("inspect", f"no{ESCAPES}.csv")
    for result in as_json, missing, cli("inspect", path), predict(path, "--out", f"{path}.json"):
        assert "[2J" in result.out + result.err
        assert (result.out + result.err).replace("\n", "").isprintable()


def test_errors_and_notices_in_python_are_escaped_too(write, caplog):
    with pytest.raises(InputError, match=r"a\\x1b\\n\.csv is empty"):
        read_examples(write("a\x1b\n.csv", ""))
    read_examples(write("b\x1b.csv", "text,label\nfine,x\nlate,\n"))
    assert r"b\x1b.csv: skipped 1 row" in caplog.text


@pytest.mark.parametrize("options", [["--json"], []])
def test_redirected_output_is_utf8_in_any_locale(write, monkeypatch, options):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    with pytest.raises(SystemExit):
        main(["inspect", str(write("a.csv", "text,label\nfine,café 好\n")), *options])
    output.flush()
    assert "café 好".encode() in output.buffer.getvalue()
