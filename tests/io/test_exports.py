"""Labelling tools' exports, dotted paths, and the options that refusals suggest."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from clozekit import InputError
from clozekit.io.sources.reading import read_examples, read_file
from clozekit.io.table import ReadOptions

SAMPLES = Path(__file__).parent / "samples"
TEXTS = [f"This is the text of row {row}" for row in range(8)]


@pytest.fixture
def read(write):
    """Reads records as JSON, and returns the label of each row that has one, by its position."""

    def read(records, **options):
        examples = read_examples(write("a.json", json.dumps(records)), ReadOptions(**options))
        return {TEXTS.index(row[0]): label for row, label in zip(examples.rows, examples.labels, strict=True)}

    return read


def with_texts(records, under=None):
    texts = [{"text": text} if under is None else {under: {"text": text}} for text in TEXTS]
    return [text | record for text, record in zip(texts, records, strict=False)]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("prodigy_binary.jsonl", {"BILLING": 4, "not BILLING": 4}),
        ("prodigy_two_labels.jsonl", {"BILLING": 3, "BUG": 2}),
        ("label_studio.json", {"billing": 4, "bug": 4}),
        ("rasa.json", {"billing": 4, "bug": 4}),
        ("spacy_cats.jsonl", {"BILLING": 4, "BUG": 4}),
        ("clinc_splits.json", {"billing": 3, "bug": 3}),
    ],
)
def test_samples(name, counts):
    examples = read_examples(SAMPLES / name)
    assert (examples.fields, examples.counts()) == (("text",), counts)
    assert examples.rows[0] == ("The invoice lists the wrong amount",)


@pytest.mark.parametrize("name", ["label_studio.json", "prodigy_two_labels.jsonl", "spacy_cats.jsonl"])
def test_predict_writes_an_exports_rows_as_they_came(predict, model, tmp_path, name):
    text = (SAMPLES / name).read_text()
    records = json.loads(text) if name.endswith(".json") else [*map(json.loads, text.splitlines())]
    predict(SAMPLES / name, "--out", tmp_path / "out.json")
    added = {"prediction": "negative", "confidence": 0.75}
    assert json.loads((tmp_path / "out.json").read_text()) == [record | added for record in records]
    assert model.calls[0][1] == ("The app closes when I open settings",)


def test_prodigy_choices(read):
    answers = [(["a"], "accept"), (["b"], "reject"), (["b"], "ignore"), ([], "accept"), (["b"], "accept")]
    records = with_texts({"accept": accept, "answer": answer} for accept, answer in answers)
    assert read(records) == {0: "a", 4: "b"}


def test_prodigy_answers_count_even_if_the_label_column_is_named():
    reading = read_file(SAMPLES / "prodigy_two_labels.jsonl", ReadOptions(label="label"))
    assert reading.skipped == {"no accepted label": [3, 6], "the answer 'ignore'": [8]}


@pytest.mark.parametrize("spelling", ["Reject", " reject ", "reject."])
def test_prodigy_answers_and_labels_edited_in_a_spreadsheet(read, spelling):
    rows = [("A", "accept"), ("A", spelling), ("a ", "reject"), ("A", "unsure")]
    records = with_texts({"label": label, "answer": answer} for label, answer in rows)
    assert read(records) == {0: "A", 1: "not A", 2: "not A"}


def test_prodigys_row_for_each_label_becomes_one_set_of_labels(write):
    answers = [
        *[(0, "A", "accept"), (1, "A", "reject"), (2, "A", "reject"), (3, "A", "accept"), (4, "A", "reject")],
        *[(0, "B", "accept"), (1, "B", "accept"), (2, "B", "reject"), (3, "B", "accept"), (3, "A", "reject")],
    ]
    records = [{"text": TEXTS[text], "label": label, "answer": answer} for text, label, answer in answers]
    reading = read_file(write("a.json", json.dumps(records)), ReadOptions(multi_label=True))
    assert reading.examples.rows == [(text,) for text in TEXTS[:4]]
    assert reading.examples.labels == [("A", "B"), ("B",), (), ("B",)]
    assert reading.skipped == {"no accepted label": [5]}  # Nobody has said whether B applies to it.


def test_another_answer_column_is_not_prodigys(read):
    assert read(with_texts([{"label": "a", "answer": "reject"}, {"label": "b", "answer": "42"}])) == {
        0: "a",
        1: "b",
    }


def annotation(*choices, question="topic", **flags):
    note = {"from_name": "note", "type": "textarea", "value": {"text": ["Hard to say"]}}
    return {"result": [note, {"from_name": question, "value": {"choices": choices}}], **flags}


@pytest.mark.parametrize("key", ["annotations", "completions"])
def test_label_studio_takes_the_annotators_majority(read, caplog, key):
    tasks = [
        [annotation("a", was_cancelled=True), annotation("b")],
        [annotation("a", was_cancelled=True)],
        [],
        [annotation("a"), annotation("b")],
        [annotation("b"), annotation("a"), annotation("a")],
        [annotation("a"), annotation("a"), annotation("b", ground_truth=True)],
    ]
    records = [
        {"data": {"body": text, "label": "imported"}, key: task, "predictions": [annotation("c")]}
        for text, task in zip(TEXTS, tasks, strict=False)
    ]
    assert read(records) == {0: "b", 4: "a", 5: "b"}
    assert "1 row with annotators who disagree (4)" in caplog.text
    assert set(read(records, label="data.label").values()) == {"imported"}


def test_label_studio_with_two_questions_or_two_choices(read):
    tasks = [[annotation(label, question="team"), annotation(label * 2, question="tone")] for label in "abab"]
    records = with_texts(({"annotations": task} for task in tasks), under="data")
    with pytest.raises(InputError, match=r"'team', 'tone' .* --label"):
        read(records)
    assert read(records, label="tone")[1] == "bb"
    assert read(with_texts([{"annotations": [annotation("b", "a")]}], under="data")) == {0: ("a", "b")}
    with pytest.raises(InputError, match="No row has a finished annotation"):
        read(with_texts([{"annotations": []}], under="data"))


def test_label_studio_json_min_and_csv(read, write):
    records = with_texts(
        {"id": row, "team": label, "annotator": row % 2, "annotation_id": row, "lead_time": 2}
        for row, label in enumerate(["a", "b", None, "a"])
    )
    assert read([{"label": "imported"} | record for record in records]) == {0: "a", 1: "b", 3: "a"}
    frame = pd.DataFrame(records).sort_index(axis=1)
    assert read_examples(write("a.csv", frame.to_csv(index=False))).labels == ["a", "b", "a"]
    frame.loc[2, "team"] = '{"choices": ["a", "b"]}'
    assert read_examples(write("a.csv", frame.to_csv(index=False))).labels[1:3] == [("b",), ("a", "b")]


def test_spacy(read):
    cats = [{"A": 1.0, "B": 0.0}, {"A": False, "B": True}, {"A": 0, "B": 0}, {}]
    expected = {0: "A", 1: "B"}
    assert read(with_texts({"cats": each} for each in cats)) == expected
    assert read([[text, {"cats": each}] for text, each in zip(TEXTS, cats, strict=False)]) == expected
    listed = [[{"label": name, "value": score} for name, score in each.items()] for each in cats]
    paragraphs = [{"raw": text, "cats": each} for text, each in zip(TEXTS, listed, strict=False)]
    assert read([{"id": 0, "paragraphs": paragraphs}]) == expected
    assert read(with_texts([{"cats": {"A": 1}}, {"cats": {"A": 0}}])) == {0: "A", 1: "not A"}


def test_doccano(read):
    labels = [["a"], [], ["b"]]
    for column in "label", "cats":
        assert read(with_texts({column: each, "Comments": []} for each in labels)) == {0: "a", 2: "b"}
    older = [{"annotations": [{"label": 4, "user": 1}], "annotation_approver": None}]
    assert read(with_texts(older)) == {0: 4}


RESPONSES = [
    [("a", "submitted")],
    [("a", "draft")],
    [("a", "discarded"), ("b", "submitted")],
    [("a", "submitted"), ("b", "submitted")],
    [],
]


def argilla_record(shape, text, given):
    responses = [{"value": value, "status": status, "user_id": "u"} for value, status in given]
    if shape == "by question":
        comment = [{"value": f"I was not sure about {text}"}]
        answers = {"label": responses, "comment": comment}
        return {"fields": {"prompt": text}, "responses": answers, "suggestions": {"label": {"value": "c"}}}
    if shape == "by annotator":
        answers = [{"values": {"label": {"value": value}}, "status": status} for value, status in given]
        return {"fields": {"text": text}, "responses": answers}
    if shape == "feedback":
        return {"text": text, "label": responses, "label-suggestion": "c", "external_id": None}
    columns = {
        "label.responses": [value for value, _ in given],
        "label.responses.status": [status for _, status in given],
    }
    return {"text": text, "_server_id": "s", "label.suggestion": "c", **columns}


@pytest.mark.parametrize("shape", ["by question", "by annotator", "feedback", "flat"])
def test_argilla_counts_submitted_responses_only(read, tmp_path, shape):
    records = [argilla_record(shape, text, given) for text, given in zip(TEXTS, RESPONSES, strict=False)]
    assert read(records) == {0: "a", 2: "b"}
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    assert read_examples(tmp_path / "a.parquet").labels == ["a", "b"]
    if shape == "flat":
        pd.DataFrame(records).to_csv(tmp_path / "a.csv")
        assert read_examples(tmp_path / "a.csv").labels == ["a", "b"]


def test_argilla_1(read):
    rows = [("a", "Validated"), (None, "Default"), ("b", "Discarded"), ("b", "Validated")]
    records = [{"annotation": label, "annotation_agent": "u", "status": status} for label, status in rows]
    assert read(with_texts(records, under="inputs")) == {0: "a", 3: "b"}


NESTED = [
    {"doc": {"parts": [{"body": text}]}, "votes": [{"a.b": "xy"[row % 2]}]} for row, text in enumerate(TEXTS)
]


def test_dotted_paths(read):
    assert read(NESTED, text=("doc.parts.0.body",), label="votes.a.b")[1] == "y"
    with pytest.raises(InputError, match=r"Did you mean 'doc\.parts\.body'"):
        read(NESTED, text=("doc.part.body",))
    with pytest.raises(InputError, match=r"a path such as 'doc\.parts\.body'"):
        read(NESTED, text=("doc",), label="votes.a.b")


def test_predict_follows_the_path_that_the_model_was_trained_with(predict, write, model):
    model.fields_ = ("doc.parts.0.body",)
    result = predict(write("a.json", json.dumps(NESTED)))
    assert result.out.splitlines()[0] == "doc,votes,prediction,confidence"
    assert model.calls == [[(text,) for text in TEXTS]]


def suggested(cli, path, pattern):
    """The reading that the options suggested by a refusal give."""
    refusal = cli("inspect", path)
    assert refusal.status == 2
    return json.loads(cli("inspect", path, "--json", *shlex.split(re.search(pattern, refusal.err)[0])).out)


def test_single_quotes(cli, write):
    assert suggested(cli, SAMPLES / "single_quotes.csv", r'--quote ".+"')["labels"] == {
        "Sport": 4,
        "Wetter": 4,
    }
    rows = read_examples(SAMPLES / "single_quotes.csv", ReadOptions(quote="'")).rows
    assert rows[5] == ("Morgen gibt's Regen im ganzen Land.",)
    assert "--quote" in cli("inspect", write("a.csv", "text,label\n'One','a'\n'Two','b'\n")).err
    apostrophes = cli("inspect", write("a.csv", "text,label\n'Tis so,a\n\"No, 'x', y\",b\nThe dogs',a\n"))
    assert (apostrophes.status, "--quote" in apostrophes.err) == (0, False)
    assert "--quote takes one character" in cli("inspect", SAMPLES / "single_quotes.csv", "--quote", ";").err


def test_quotes_as_plain_text(cli, write):
    path = write("a.csv", 'text,label\n"Wow" she said,a\n"Open,b\n')
    assert suggested(cli, path, "--quote none")["rows"] == 2
    assert "--quote" not in cli("inspect", write("a.csv", 'text,label\n"Open, and,b\n')).err


def test_a_label_that_is_the_first_word(cli, predict, write):
    summary = suggested(cli, SAMPLES / "trec.label", "--label-first")
    assert (summary["rows"], summary["labels"]["NUM:count"]) == (8, 2)
    rows = predict(SAMPLES / "trec.label", "--label-first").out.splitlines()
    assert rows[1] == "NUM:count,How many legs does a beetle have ?,negative,0.75"
    assert "--" not in cli("inspect", write("a.txt", "One line\nAnother line\n")).err


def test_lines_that_split_at_a_separator(cli, write):
    path = write("a.txt", "".join(f"{text};{'ab'[row % 2]}\n" for row, text in enumerate(TEXTS)))
    assert "give --text and --label the columns' numbers" in cli("inspect", path).err
    assert read_examples(path, ReadOptions(("1",), "2")).counts() == {"a": 4, "b": 4}


def test_a_refusal_lists_the_paths_into_nested_columns(read):
    with pytest.raises(InputError, match=r"--text one of 'doc\.parts\.body', 'votes\.a\.b'"):
        read(NESTED)
    assert len(read(NESTED, text=("doc.parts.body",), label="votes.a.b")) == 8


def test_a_label_that_prodigy_only_proposed_does_not_train(write):
    answers = ["accept", "accept", "accept", "accept", None]
    rows = [{"text": f"text {n}", "label": "AB"[n % 2], "answer": answer} for n, answer in enumerate(answers)]
    assert read_examples(write("a.jsonl", "\n".join(map(json.dumps, rows)))).labels == ["A", "B", "A", "B"]
