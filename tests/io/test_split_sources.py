"""A folder of splits, and a JSON file with its splits under keys, are read alike."""

import json

import pytest

from clozekit import InputError
from clozekit.io.sources.datasets import evaluation_rows, load_dataset, training_data
from clozekit.io.table import ReadOptions

TRAIN = [[f"Training text number {row}", "ab"[row % 2]] for row in [0, 1, 2, 3, 4, 5, 5]]
TEST = [["training  text NUMBER 0", "a"], ["A text that is new", "b"]]
OPTIONS = ReadOptions()


def records(rows):
    return [{"text": text, "label": label} for text, label in rows]


@pytest.fixture(params=["folder", "keys with lists", "keys with objects", "keys with columns"])
def source(request, write):
    if request.param == "folder":
        write("data/test.json", json.dumps(records(TEST)))
        return str(write("data/train.json", json.dumps(records(TRAIN))).parent)
    shape = {
        "keys with lists": list,
        "keys with objects": records,
        "keys with columns": lambda rows: dict(zip(["text", "label"], zip(*rows, strict=True), strict=True)),
    }[request.param]
    return str(
        write("data.json", json.dumps({"val": shape(TEST), "train": shape(TRAIN), "test": shape(TEST)}))
    )


def test_each_command_reads_its_split(cli, predict, source):
    assert evaluation_rows(source, OPTIONS, ("text",)).examples.labels == ["a", "b"]
    dataset = load_dataset(source, OPTIONS)
    assert (dataset.name, len(dataset.pool), len(dataset.test)) == ("data", 5, 2)
    assert [row.split(",")[0] for row in predict(source).out.splitlines()[1:]] == [text for text, _ in TEST]
    assert len(cli("inspect", source).out.split("\n\n")) == 2


def test_training_drops_test_rows_and_keeps_other_repeats(source, caplog):
    assert training_data(source, OPTIONS).examples.rows == [(text,) for text, _ in TRAIN[1:]]
    assert "left out 1 row of the train split that the test split also has" in caplog.text


def test_training_on_an_id_drops_test_rows(write, tmp_path, monkeypatch):
    write("sst2/train.csv", "sentence,label\nshared,0\nfine,1\n")
    write("sst2/test.csv", "sentence,label\nShared,negative\n")
    monkeypatch.setenv("CLOZEKIT_DATA", str(tmp_path))
    examples = training_data("sst2", OPTIONS).examples
    assert (examples.rows, examples.labels) == ([("fine",)], ["positive"])


@pytest.mark.parametrize(("test", "rows"), [("text\nTraining text number 0\n", 6), ("", 7)])
def test_training_needs_no_test_labels(write, tmp_path, test, rows):
    write("train.json", json.dumps(records(TRAIN)))
    write("test.csv", test)
    assert len(training_data(str(tmp_path), ReadOptions(label="label")).examples) == rows


def test_keys_without_a_test_split(write):
    source = str(write("data.json", json.dumps({"train": TRAIN, "validation": TEST})))
    assert len(training_data(source, OPTIONS).examples) == 7
    with pytest.raises(InputError, match="has no test split, only 'train', 'validation'"):
        evaluation_rows(source, OPTIONS, ("text",))
