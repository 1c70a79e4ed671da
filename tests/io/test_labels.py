import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clozekit import InputError
from clozekit.io.sources.reading import read_examples
from clozekit.labels import MAX_CLASSES, matching_class


@pytest.fixture
def labelled(write):
    def labelled(labels):
        lines = [json.dumps({"text": "A text", "label": label}) for label in labels]
        return read_examples(write("a.jsonl", "\n".join(lines))).labels

    return labelled


def test_words_for_nothing_and_leading_zeros_stay_as_typed(write, workbook):
    rows = [["text", "label"], ["NA", "None"], ["null", "007"], ["nan", "7"], ["0012", "N/A"]]
    for path in write("a.csv", "\n".join(map(",".join, rows))), workbook(data=rows):
        examples = read_examples(path)
        assert examples.rows == [("NA",), ("null",), ("nan",), ("0012",)]
        assert examples.labels == ["None", "007", "7", "N/A"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 10, None, -1], [0, 10, -1]),
        ([False, True], [False, True]),
        ([1.0, float("nan"), 2.0], [1, 2]),
        ([1, "1", "two"], ["1", "1", "two"]),
        ([True, 1], ["True", "1"]),
        ([0.5, 1.0], ["0.5", "1"]),
        (["only", "only"], ["only", "only"]),
    ],
)
def test_types(labelled, labels, expected):
    assert repr(labelled(labels)) == repr(expected)


@pytest.mark.parametrize("labels", [[3, 7], [True, False]])
def test_parquet_and_xlsx_keep_types(tmp_path, workbook, labels):
    frame = pd.DataFrame({"text": ["a", "b", "c"], "label": [*labels, None]})
    frame.to_parquet(tmp_path / "a.parquet")
    book = workbook(data=[["text", "label"], ["a", labels[0]], ["b", labels[1]], ["c"]])
    for path in tmp_path / "a.parquet", book:
        assert repr(read_examples(path).labels) == repr(labels)


@pytest.mark.parametrize("slip", ["not ok", " Not OK\xa0", "Not  OK", "Not OK.", "\uff2eot OK"])
def test_slips_merge_into_the_commonest_spelling(labelled, caplog, slip):
    assert labelled([slip, "Not OK", "Not OK", "OK"]) == ["Not OK", "Not OK", "Not OK", "OK"]
    assert "merged the labels" in caplog.text


def test_signs_and_commas_keep_classes_apart(labelled):
    labels = ["C", "C++", "-1", "1", "Food, drink", "[other]", "[ ]", "C#"]
    assert labelled(labels) == labels


@pytest.mark.parametrize("several", ["a#b", "a, b", "a|b"])
def test_separated_labels_are_refused_without_the_option(labelled, several):
    with pytest.raises(InputError, match=r"Row 3 .* list of labels.* --multi-label"):
        labelled(["a", "b", several])


def test_class_limit(labelled):
    with pytest.raises(InputError, match=f"limit of {MAX_CLASSES:,}"):
        labelled(range(MAX_CLASSES + 1))


def test_no_labels_at_all(labelled):
    with pytest.raises(InputError, match="Label some rows"):
        labelled(["", " ", None])


def test_whole_numbers_as_pandas_writes_them_are_the_same_class(labelled):
    assert labelled(["1", "1", "1.0", "1.5", "10"]) == ["1", "1", "1", "1.5", "10"]


def test_a_label_that_only_one_row_has_is_pointed_out(labelled, caplog):
    labelled(["good"] * 4 + ["bad"] * 4 + ["really"])
    assert "only one row has the label 'really'" in caplog.text


def test_a_list_of_one_label_is_that_label(labelled):
    assert labelled([["a"], [], "['b']", "[]", "b"]) == ["a", "b", "b"]


@pytest.fixture
def hub_file(tmp_path):
    """Writes Parquet with the metadata that `datasets` gives a ClassLabel column."""

    def hub_file(names, labels, name="a.parquet"):
        feature = {"names": names, "_type": "ClassLabel"}
        feature = {"feature": feature, "_type": "List"} if isinstance(labels[0], list) else feature
        metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
        texts = [f"Text {row} of {name}" for row in range(len(labels))]
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"text": texts, "label": labels}, metadata=metadata), tmp_path / name)
        return tmp_path / name

    return hub_file


@pytest.mark.parametrize("labels", [[1, -1, 0], [[1], [], [0]]])
def test_class_labels_keep_their_names(hub_file, labels, caplog):
    assert read_examples(hub_file(["bad", "good"], labels)).labels == ["good", "bad"]
    assert "skipped 1 row with no label (2)" in caplog.text


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["bad", "good"], [-1, 0, 1], [0, 1]),
        (["bad", "good"], ["0", "1"], ["0", "1"]),
        (["bad", "good"], ["good", "bad"], ["bad", "good"]),
        (["1", "2"], [0, 1], [0, 1]),
        (["1", "2"], [1, 2], [1, 2]),
        (["1", "0"], [0, 1], [0, 1]),
        (["1", "0"], ["0", "1"], ["1", "0"]),
    ],
)
def test_named_labels_match_a_model_of_names_or_of_integers(hub_file, names, classes, expected):
    labels = read_examples(hub_file(names, [0, 1])).labels
    assert list(matching_class(labels, classes).values()) == expected


def test_names_that_repeat_the_integers_leave_integers(hub_file):
    assert read_examples(hub_file(["0", "1"], [1, -1, 0])).labels == [1, 0]


def test_predict_leaves_class_labels_as_stored(hub_file, predict):
    rows = predict(hub_file(["bad", "good"], [1, -1])).out.splitlines()
    assert [row.split(",")[1] for row in rows] == ["label", "1", "-1"]
