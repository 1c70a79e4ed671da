import io
import json
import tracemalloc
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clozekit import InputError
from clozekit.io import table
from clozekit.runtime.answers import Answers


@pytest.fixture
def pipe(monkeypatch):
    return lambda text: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


def test_rows_order_and_cells_are_kept(predict, write, model):
    source = write("a.csv", 'Export\nid;Text;label\n007;" good, café ";Yes \n008;;\n;;\n1.50;NA;\n')
    result = predict(source, "--device", "cpu")
    assert result.out.splitlines() == [
        "id,Text,label,prediction,confidence",
        '007," good, café ",Yes ,positive,0.9',
        "008,,,,",
        ",,,,",
        "1.50,NA,,negative,0.75",
    ]
    assert "no prediction: 2 (the first is row 4)" in result.err
    assert "left out 1 row above the header" in result.err
    assert model.loads == [{"device": "cpu", "precision": "auto"}]


@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        ("good, I think\n\nbad, I fear\n", ['"good, I think"', "", '"bad, I fear"']),
        ("Fine\nThanks, feedback\nOK\nNo\n", ["Fine", '"Thanks, feedback"', "OK", "No"]),
        ('"open\nshut\n', ['"""open"', "shut"]),
    ],
)
def test_plain_lines_from_standard_input(predict, pipe, lines, texts):
    pipe(lines)
    header, *rows = predict("-").out.splitlines()
    assert header == "text,prediction,confidence"
    assert [row.rsplit(",", 2)[0] for row in rows] == texts


def test_the_models_field_names_reveal_a_header(predict, pipe, model):
    model.fields_ = ("Meinung",)
    pipe("Nr,Meinung\n1,good\n")
    assert predict("-").out == "Nr,Meinung,prediction,confidence\n1,good,positive,0.9\n"


@pytest.mark.parametrize("header", ["text\n", "Opinion\n", ""])
def test_one_column_with_unquoted_commas(predict, write, model, header):
    texts = ["good, I think", "not for me", "slow, cold, dear"]
    predict(write("a.csv", header + "\n".join(texts)))
    assert model.calls == [[(text,) for text in texts]]


def test_a_comma_in_every_text_makes_no_second_column(predict, write, model):
    texts = [f"Well, day {number} was good" for number in range(9)]
    predict(write("a.csv", "\n".join(["text", *texts])))
    assert model.calls == [[(text,) for text in texts]]


def test_pairs_without_a_header(predict, write, model):
    model.fields_ = ("premise", "hypothesis")
    source = write(
        "a.tsv", "1\tA good dog runs\tA dog is out\n2\tA cat is asleep\t\n3\tIt is wet\tIt rains now\n"
    )
    assert predict(source).out.splitlines()[:3] == [
        "column_1,text,text_pair,prediction,confidence",
        "1,A good dog runs,A dog is out,positive,0.9",
        "2,A cat is asleep,,,",
    ]


def test_a_folder_of_texts(predict, write):
    folder = write("mail/a.txt", "good").parent
    assert predict(folder).out.splitlines()[1] == "a.txt,good,,positive,0.9"


def test_earlier_predictions_are_not_overwritten(predict, write):
    result = predict(write("a.csv", "text,Confidence\ngood,high\n"))
    assert result.out == "text,Confidence,prediction_2,confidence_2\ngood,high,positive,0.9\n"


@pytest.mark.parametrize("classes", [[3, 7], [False, True], ["007", "008"]])
def test_json_and_parquet_keep_types(predict, write, model, tmp_path, classes):
    model.classes_ = np.array(classes)
    records = [{"text": None, "n": 1, "tags": ["a"]}, {"text": "good", "n": 2.5, "tags": "b"}]
    source = write("a.json", json.dumps(records))
    expected = [
        records[0] | {"prediction": None, "confidence": None},
        records[1] | {"prediction": classes[1], "confidence": 0.9},
    ]
    predict(source, "--out", tmp_path / "out.json")
    assert (tmp_path / "out.json").read_text().split() == f"[ {json.dumps(expected)[1:-1]} ]".split()
    predict(source, "--out", tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.to_pylist() == [expected[0] | {"tags": '["a"]'}, expected[1]]
    assert written["prediction"].type == pa.array(classes).type


def test_parquet_columns_come_back_unchanged(predict, tmp_path):
    columns = {
        "text": pa.array(["good", None], pa.large_string()),
        "when": pa.array([1_000_000_001, None], pa.timestamp("ns", "UTC")),
        "kind": pa.array(["a", "a"]).dictionary_encode(),
        "tags": [[1], []],
        "price": [Decimal("1.50"), None],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    predict(tmp_path / "a.parquet", "--out", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").select(list(columns)) == pq.read_table(
        tmp_path / "a.parquet"
    )


def test_xlsx_keeps_types_and_gaps(predict, workbook, tmp_path):
    day = datetime(2024, 5, 1)
    predict(workbook(data=[["text", "day"], ["good", day, True], [], [42]]), "--out", tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == [
        ("text", "day", None, "prediction", "confidence", "original_prediction"),
        ("good", day, True, "positive", 0.9, "positive"),
        (None,) * 6,
        (42, None, None, "negative", 0.75, "negative"),
    ]


def test_text_never_becomes_a_formula_in_xlsx(predict, write, model, tmp_path):
    model.classes_ = np.array(["=A1", "=A2"])
    source = write("a.jsonl", json.dumps({"text": "=1+1", "=id": 2**60, "note": "#N/A"}))
    predict(source, "--out", tmp_path / "out.xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [cell.value for cell in row[:4]] == ["=1+1", str(2**60), "#N/A", "=A1"]
    assert {cell.data_type for cell in header + row[:4]} == {"s"}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("", [], "has no rows"),
        ("1,good\n" * 3000 + "2,a,b\n", [], "Row 3002"),
        ("1,good\n", ["--text", "body"], "Unknown column 'body'"),
        ("1,good\n", ["--out", "a.csv"], "is the input file"),
        ("1,good\n", ["--out", "out.doc"], "Cannot tell a format"),
        ("1,good\n", ["--out", "a.csv/out.csv"], "Cannot write"),
        (f"1,{'long' * 9000}\n", ["--out", "out.xlsx"], "Row 2 of a.csv has a text longer"),
        ("1,good\n", ["--target-accuracy", "95"], "below 1, such as 0.95, not 95.0"),
        ("1,good\n", ["--target-accuracy", "nan"], "below 1, such as 0.95, not nan"),
        ("1,good\n", ["--strict"], "--strict needs a target"),
    ],
    ids=range(10),
)
def test_refusals_come_before_the_model_loads(predict, write, model, monkeypatch, rows, options, message):
    monkeypatch.chdir(write("a.csv", f"id,text\n{rows}").parent)
    result = predict("a.csv", *options)
    assert (result.status, result.out, model.loads) == (2, "", [])
    assert message in result.err


@pytest.mark.parametrize("name", ["out.csv", "out.json.gz", "out.parquet", "out.xlsx"])
def test_a_failure_leaves_the_earlier_output(predict, write, model, monkeypatch, tmp_path, name):
    def fail_second_time(rows, predict_proba=model.predict_proba):
        if model.calls:
            raise InputError("Stopped.")
        return predict_proba(rows)

    model.predict_proba = fail_second_time
    monkeypatch.setattr(table, "CHUNK_ROWS", 1)
    source, target = write("a.csv", "text\ngood\nbad\n"), write(name, "earlier")
    assert predict(source, "--out", target).err.endswith("Stopped.\n")
    assert target.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {source, target}


def test_memory_does_not_grow_with_the_rows(predict, write, model, monkeypatch, tmp_path):
    monkeypatch.setattr(table, "SAMPLE_ROWS", 20)
    monkeypatch.setattr(table, "CHUNK_ROWS", 20)
    model.predict_proba = lambda rows: np.full((len(rows), 2), 0.5)

    def peak(rows):
        source = write("a.csv", "text,n\n" + f"{'word ' * 2000},1\n" * rows)
        tracemalloc.start()
        assert predict(source, "--out", tmp_path / "out.csv").status == 0
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(60) * 1.2 > peak(300)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("a.csv", ["Loved it", "the good film here", "very dull plot indeed"]),
        ("a.txt", ["Question, please", "Hello, my card is lost", "Thanks, all good now", "Hi, where is it"]),
    ],
)
def test_a_first_text_that_resembles_a_header_is_still_a_text(predict, write, model, name, texts):
    predict(write(name, "\n".join(texts)))
    assert model.calls == [[(text,) for text in texts]]


@pytest.mark.parametrize(("header", "separator"), [("Kommentar;Urteil\n", ";"), ("", ",")])
def test_unlabelled_rows_need_no_trailing_separator(cli, predict, write, model, header, separator):
    texts = [f"a good day number {number}" for number in range(30)]
    labelled = [f"{text}{separator}{'ab'[number % 2]}" for number, text in enumerate(texts[:8])]
    source = write("a.csv", header + "\n".join(labelled + texts[8:]))
    assert json.loads(cli("inspect", source, "--json").out)["labels"] == {"a": 4, "b": 4}
    predict(source)
    assert model.calls == [[(text,) for text in texts]]


@pytest.fixture
def reviewing(model):
    """The stand-in, for which a confidence below the target needs review."""

    def answer(rows, target_accuracy, strict):
        probabilities = model.predict_proba(rows)
        return Answers.of(model, probabilities, strict | (probabilities.max(1) < target_accuracy))

    model.answer = answer
    model.review_cutoff = lambda *goal: SimpleNamespace(message=f"A cutoff for {goal}.")
    return model


def test_a_target_accuracy_adds_a_column_from_the_same_pass(predict, write, reviewing):
    result = predict(write("a.csv", "id,text\n1,good\n2,bad\n3,\n"), "--target-accuracy", 0.8)
    assert result.out.splitlines() == [
        "id,text,prediction,confidence,needs_review",
        "1,good,positive,0.9,False",
        "2,bad,negative,0.75,True",
        "3,,,,True",
    ]
    assert "A cutoff for (0.8, False)." in result.err
    assert "Rows that need review: 2 of 3 (67%)." in result.err
    assert reviewing.calls == [[("good",), ("bad",)]]


def test_the_strict_bound_is_an_option(predict, write, reviewing):
    result = predict(write("a.csv", "text\ngood\n"), "--target-accuracy", 0.8, "--strict")
    assert result.out.splitlines()[1] == "good,positive,0.9,True"
    assert "A cutoff for (0.8, True)." in result.err


def test_needs_review_is_a_boolean_where_the_format_has_them(predict, reviewing, tmp_path):
    pq.write_table(pa.table({"text": ["good", "bad"], "needs_review": ["x", "y"]}), tmp_path / "a.parquet")
    for name in "out.parquet", "out.json", "out.xlsx":
        result = predict(tmp_path / "a.parquet", "--target-accuracy", 0.8, "--out", tmp_path / name)
        assert "are 'prediction_2', 'confidence_2'" in result.err and "'needs_review_2'" in result.err
    for flags in (
        pq.read_table(tmp_path / "out.parquet")["needs_review_2"].to_pylist(),
        [row["needs_review_2"] for row in json.loads((tmp_path / "out.json").read_text())],
        [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["E"][1:]],
    ):
        assert list(map(repr, flags)) == ["False", "True"]
