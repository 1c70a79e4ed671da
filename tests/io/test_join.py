"""`--join`: several columns as one text."""

import pytest

from clozekit.io.sources.reading import read_file
from clozekit.io.table import ReadOptions

SHEET = "Title,body,note,label\nGood, Very fine ,Thanks,a\n,Only a body,,b\n , ,,a\n"


def test_blank_columns_are_left_out(write):
    reading = read_file(write("a.csv", SHEET), ReadOptions(("title", "2", "note"), join=True))
    assert reading.examples.rows == [("Good\n\nVery fine\n\nThanks",), ("Only a body",)]
    assert (reading.examples.fields, reading.skipped) == (("text",), {"no text": [4]})


def test_inspect(cli, write):
    path = write("a.csv", SHEET)
    assert "'Title', 'body', joined" in cli("inspect", path, "--join", "--text", "1", "--text", "2").out
    assert "Give --text for each" in cli("inspect", path, "--join").err
    assert "add --join" in cli("inspect", path, "--text", "1", "--text", "2", "--text", "3").err


@pytest.mark.parametrize(
    ("columns", "name", "content", "expected"),
    [
        (["title", "body"], "a.csv", "Body,text,TITLE\nb,c,a\n", "a\n\nb"),
        (["doc.title", "body"], "a.jsonl", '{"doc": {"title": "a"}, "body": "b"}', "a\n\nb"),
        (["2", "1"], "a.csv", "1 or 2,3\n", "3\n\n1 or 2"),
        (["2", "1"], "a.txt", "a, b\n", "a, b"),
        (["title", "body"], "a.csv", "id,text\n1,a\n", "a"),
    ],
)
def test_predict_joins_what_the_model_joined(predict, model, write, columns, name, content, expected):
    model.joined_columns_ = columns
    assert predict(write(name, content)).status == 0
    assert model.calls == [[(expected,)]]


def test_predict_with_other_columns(predict, model, write):
    path = write("a.csv", "subject,body\na,b\n")
    assert "or add --join" in predict(path, "--text", "subject", "--text", "body").err
    model.joined_columns_ = ["title", "body"]
    assert "has no 'title'" in predict(path).err
    predict(path, "--text", "subject", "--text", "body")
    assert model.calls == [[("a\n\nb",)]]
