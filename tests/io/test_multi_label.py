"""Files whose rows have several labels, and what `predict` writes for a multi-label model."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clozekit import InputError
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.sources.reading import read_examples, read_file
from clozekit.io.table import ReadOptions

MULTI = ReadOptions(multi_label=True)
LISTS = [["bug", "billing"], ["bug"], [], None, ["billing", "login", "bug"]]
SETS = [("billing", "bug"), ("bug",), (), ("billing", "bug", "login")]
TEXTS = [f"This is the text of row {row}" for row in range(len(LISTS))]


@pytest.fixture
def read(write):
    """The labels that a CSV file gives, with these cells in its label column."""

    def read(cells, options=MULTI, column="label"):
        frame = pd.DataFrame({"text": [f"Text {row}" for row in range(len(cells))], column: cells})
        return read_examples(write("a.csv", frame.to_csv(index=False)), options).labels

    return read


@pytest.fixture
def read_json(write):
    def read_json(records, **options):
        records = [{"text": text} | record for text, record in zip(TEXTS, records, strict=False)]
        return read_examples(write("a.json", json.dumps(records)), ReadOptions(**options)).labels

    return read_json


@pytest.mark.parametrize("column", ["labels", "tags", "what it is about"])
def test_lists_need_no_option(tmp_path, column, caplog):
    frame = pd.DataFrame({"text": TEXTS, column: LISTS})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "python.csv")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "numpy.csv")
    frame.to_excel(tmp_path / "a.xlsx")
    for path in tmp_path.iterdir():
        reading = read_file(path)
        assert (reading.examples.labels, list(reading.skipped)) == (SETS, ["no label"]), path.name


@pytest.mark.parametrize("separator", [", ", ",", ";", "; ", "|", " | ", "#", "\n", ",\n"])
def test_separated_labels(read, separator):
    assert read([separator.join(labels) if labels else labels for labels in LISTS]) == SETS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Food, drink; Travel", "Food, drink"], [("Food, drink", "Travel"), ("Food, drink",)]),
        (["a; b", "b, a", "a#b"], [("a", "b")] * 3),
        (["C#, Java", "C#", "#news"], [("C#", "Java"), ("C#",), ("#news",)]),
        (["C#", "F#"], [("C#",), ("F#",)]),
        (["a, B,", "b, b, A.", "a"], [("a", "b"), ("a", "b"), ("a",)]),
        (["[a, b]", "{a,b}", "('a', 'b')", "[ 'b','a' ]", "[ ]"], [("a", "b")] * 4 + [()]),
        (['["caf\\u00e9", "x, y"]', "x, y"], [("café", "x, y"), ("x, y",)]),
        (["[2, 10]", "[0, 1, 2]"], [(2, 10), (0, 1, 2)]),
        (["[2, 10]", "[3]"], [(2, 10), (3,)]),
        (["[0, 1, 1]", "[0, 0, 0]", "[1, 0, 0]"], [(1, 2), (), (0,)]),
        (["[0 1 1]", "[1. 0. 0.]"], [(1, 2), (0,)]),
    ],
)
def test_what_is_one_label_and_what_is_two(read, cells, expected):
    assert read(cells) == expected


def test_a_second_separator_that_is_left_in_a_name_gets_a_notice(read, caplog):
    assert read(["a; b", "a, c"]) == [("a", "b"), ("a, c",)]
    assert "separated by ';', so each of these is one label: 'a, c'" in caplog.text


def test_a_known_class_is_never_split(read):
    options = ReadOptions(multi_label=True, classes=("Food, drink", "a", "b"))
    assert read(["food, drink", "a, b"], options) == [("food, drink",), ("a", "b")]


def test_without_the_option_a_single_label_file_stays_one(read):
    assert read(["Food, drink", "['a']", "[]", "[1]"], ReadOptions()) == ["Food, drink", "a", "[1]"]


def test_mostly_empty_lists_get_a_notice(read, caplog):
    assert read(["a, b", "[]", "[]"]) == [("a", "b"), (), ()]
    assert "2 of 3 rows say that no class applies" in caplog.text


@pytest.mark.parametrize("spans", [[[0, 4, "NAME"]], [[0, 4, "NAME"], [5, 7, "PLACE"]]])
def test_spans_are_no_labels(read_json, spans):
    with pytest.raises(InputError, match=r"Row 1 .* a list where one label belongs"):
        read_json([{"label": spans}])


def test_fasttext(write):
    path = write("a.txt", "__label__a one\n__label__b __label__a two\nthree\n")
    assert read_examples(path).labels == [("a",), ("a", "b")]


def test_class_labels_in_lists_keep_their_names(tmp_path):
    feature = {"feature": {"names": ["z", "y"], "_type": "ClassLabel"}, "_type": "List"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}
    table = pa.table({"text": TEXTS[:2], "labels": [[0, 1], [0]]}, metadata=metadata)
    pq.write_table(table, tmp_path / "a.parquet")
    assert read_examples(tmp_path / "a.parquet").labels == [("y", "z"), ("z",)]


def test_exports_tell_no_class_from_not_yet_labelled(read_json):
    cats = [{"A": 1, "B": 1}, {"A": 0, "B": 0}, {}, {"A": 0}, {"A": 0, "B": 0.9}]
    assert read_json({"cats": each} for each in cats) == [("A", "B"), (), ("B",)]
    answers = [(["a", "b"], "accept"), ([], "accept"), (["a"], "reject"), ([], "ignore")]
    assert read_json({"accept": accept, "answer": answer} for accept, answer in answers) == [("a", "b"), ()]
    for column in "label", "cats":
        assert read_json({column: each, "Comments": []} for each in (["a", "b"], [])) == [("a", "b")]


INDICATORS = "id,text,topic,bug,notes\n1,One,1,1,\n2,Two,0,0,ask\n3,Three,,,\n4,Four,,1,\n"


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1.00", "0.00"), ("1e0", "0"), ("TRUE", "FALSE"), ("Yes", "no")]
)
def test_a_column_for_each_class(write, yes, no):
    content = INDICATORS.replace(",1", f",{yes}").replace(",0", f",{no}")
    reading = read_file(write("a.csv", content + content.splitlines()[0]), MULTI)
    assert reading.examples.labels == [("bug", "topic"), (), ("bug",)]
    assert reading.skipped == {"no label": [4], "a copy of the header": [6]}


def test_a_stray_value_among_zeros_and_ones_is_refused(write):
    with pytest.raises(InputError, match=r"Row 6 .* '2' in column 'bug'"):
        read_file(write("a.csv", INDICATORS + "5,Five,1,2,\n"), MULTI)


def test_zeros_and_ones_are_not_guessed_and_may_be_named(cli, write):
    rows = "".join(f"Text number {row},{row % 2},{row // 3},x\n" for row in range(6))
    path = write("a.csv", "text,bug,billing,checked\n" + rows)
    assert "add --multi-label" in cli("inspect", path).err
    summary = json.loads(cli("inspect", path, "--label", "bug", "--label", "3", "--json").out)
    assert (summary["labels"], summary["label_column"]) == ({"billing": 3, "bug": 3}, ["bug", "billing"])
    assert (summary["multi_label"], summary["rows_with_no_class"]) == (True, 2)
    assert "1 to 3 labels a row, mean 2.0; 0 with none" in cli("inspect", path, "--multi-label").out
    options = ReadOptions(multi_label=True, classes=("Bug", "billing"))
    assert read_file(path, options).label_columns == ["bug", "billing"]


def test_a_test_split_is_read_as_its_train_split_was(write, tmp_path):
    write("train.csv", "text,label\nOne,\"['a', 'b']\"\nTwo,['a']\n")
    write("test.csv", "text,label\nThree,['a']\nFour,[]\n")
    assert load_dataset(tmp_path, ReadOptions()).test.labels == [("a",), ()]


@pytest.fixture
def tagger(model):
    """Gives each class whose name is in the text."""
    model.multi_label_ = True
    model.predict_proba = lambda rows: np.array(
        [[0.9 if str(name) in text else 0.05 for name in model.classes_] for (text,) in rows]
    )
    model.decide = lambda probabilities: [model.classes_[row > 0.5].tolist() for row in probabilities]
    return model


@pytest.mark.parametrize("classes", [["bug", "login"], ["C#", "Food, drink"], ["[x]", "a|b"], [3, 7]])
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl", ".parquet"])
def test_predictions_read_back(predict, write, tagger, tmp_path, classes, suffix):
    tagger.classes_ = np.array(classes, dtype=object)
    source = write("a.txt", f"{classes[0]} and {classes[1]}\nonly {classes[1]}\nneither\n\n")
    assert predict(source, "--out", tmp_path / f"out{suffix}").status == 0
    labels = read_examples(
        tmp_path / f"out{suffix}", ReadOptions(label="prediction", multi_label=True)
    ).labels
    assert [list(map(str, row)) for row in labels] == [[*map(str, classes)], [str(classes[1])], []]


def test_predictions_are_lists_where_the_format_has_them(predict, write, tagger, tmp_path):
    source = write("a.txt", "negative and positive\nneither\n\n")
    assert predict(source).out.splitlines()[1:] == [
        'negative and positive,"negative, positive",0.9',
        "neither,[],0.95",
        ",,",
    ]
    predict(source, "--out", tmp_path / "out.json")
    predict(source, "--out", tmp_path / "out.parquet")
    for rows in (
        json.loads((tmp_path / "out.json").read_text()),
        pq.read_table(tmp_path / "out.parquet").to_pylist(),
    ):
        assert [row["prediction"] for row in rows] == [["negative", "positive"], [], None]
