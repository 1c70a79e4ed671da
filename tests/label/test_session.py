"""What lies behind the labelling page: its journal, its output, its advice and its refusals."""

import re

import pandas as pd
import pytest

import tiny
from clozekit import InputError
from clozekit.data.audit import audit_key
from clozekit.web.label.advisor import advising
from clozekit.web.label.journal import open_journal
from clozekit.web.label.model import Recipe
from clozekit.web.label.output import write_output
from clozekit.web.label.server import _serving
from clozekit.web.label.session import Advice
from clozekit.web.listening import listening
from serving import Client, wait_until


def answer(session, *labels):
    text = session.state()["text"]
    session.label(text["id"], list(labels))
    return text["parts"][0][1]


def test_a_torn_last_line_is_dropped_and_the_journal_goes_on(opened, tmp_path):
    answer(opened(), "positive")
    with (tmp_path / "journal").open("ab") as file:
        file.write(b'{"do": "lab')
    answer(opened(), "negative")
    assert opened().answers.counts() == {"positive": 1, "negative": 1}


def test_an_answer_that_cannot_be_written_is_not_taken(opened, tmp_path):
    answer(session := opened(), "positive")
    (tmp_path / "journal").unlink()
    with pytest.raises(OSError, match="journal"):
        answer(session, "negative")
    assert session.state()["labelled"] == 1


def test_two_commands_cannot_share_an_output(tmp_path):
    out = tmp_path / "out.csv"
    with open_journal(out), pytest.raises(InputError, match="Another `clozekit label`"), open_journal(out):
        pass


def test_renaming_to_another_class_merges_them_until_undone(opened):
    session = opened()
    answer(session, "POSITIVE"), answer(session, "great")
    session.rename("great", "Positive")
    assert (session.answers.classes, session.answers.counts()) == (["negative", "positive"], {"positive": 2})
    session.undo()
    assert opened().answers.counts() == {"positive": 1, "great": 1}


@pytest.mark.parametrize("name", ["", "=1+1", "a\x1b[2J", "x" * 201])
def test_a_class_name_must_survive_any_file(opened, name):
    with pytest.raises(InputError, match="name"):
        opened().add(name)


def test_answers_follow_their_texts_when_the_input_is_sorted(opened, tmp_path):
    text = answer(opened(), "positive")
    pd.read_csv(tmp_path / "sheet.csv")[::-1].to_csv(tmp_path / "sheet.csv", index=False)
    write_output(opened(), tmp_path / "out.csv", False)
    assert pd.read_csv(tmp_path / "out.csv").dropna()["text"].tolist() == [text]


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "jsonl"])
def test_the_output_keeps_the_other_columns_and_the_earlier_labels(opened, tmp_path, kind):
    read = {"xlsx": pd.read_excel, "parquet": pd.read_parquet, "jsonl": lambda f: pd.read_json(f, lines=True)}
    rows = pd.read_csv(tmp_path / "sheet.csv")
    rows["label"] = pd.Series(["positive", "negative"])
    rows.to_excel(tmp_path / "sheet.xlsx", index=False)
    text = answer(session := opened("sheet.xlsx"), "negative")
    write_output(session, tmp_path / f"out.{kind}", False)
    rows.loc[rows["text"] == text, "label"] = "negative"
    assert read[kind](tmp_path / f"out.{kind}").fillna("").to_dict() == rows.fillna("").to_dict()


def test_two_texts_in_five_are_audit_rows_which_show_no_guess_and_are_marked(opened, tmp_path):
    session, audited = opened(), []
    session.advice = Advice(guesses={key: {"positive": 0.9} for key in session.order})
    for count in range(10):
        text = session.state()["text"]
        lowest = min(filter(session.answers.is_open, session.order), key=audit_key)
        assert text["audit"] == (count in (2, 4, 7, 9)) == (not text["guesses"])
        if text["audit"]:
            assert text["id"] == lowest
            session.label(text["id"], ["positive"]), session.undo()
            audited.append(text["parts"][0][1])
        answer(session, "negative")
    write_output(opened(), tmp_path / "out.csv", False)
    assert sorted(pd.read_csv(tmp_path / "out.csv").query("audit == 'random'")["text"]) == sorted(audited)


def test_a_skipped_audit_row_is_made_up_for_and_stays_one(opened):
    session = opened()
    answer(session, "positive"), answer(session, "negative")
    session.skip(skipped := session.state()["text"]["id"])
    assert session.state()["text"]["audit"]
    (session := opened()).revisit(skipped)
    assert session.state()["text"]["audit"]


def test_a_skipped_text_that_the_draw_passes_over_counts_as_a_skipped_audit_row(opened):
    session = opened()
    session.skip(min(session.order, key=audit_key)), session.skip(max(session.order, key=audit_key))
    for _ in range(3):
        answer(session, "positive")
    assert session.answers.skipped_audits() == 1


def test_the_advisor_guesses_and_finds_a_wrong_label(opened, model, embedder, tmp_path):
    rows = pd.DataFrame(dict(zip(["text", "label"], tiny.reviews(120), strict=True)))
    rows["text"] = rows["label"].map({"positive": "good " * 9, "negative": "bad " * 9}) + rows["text"]
    rows.loc[60:, "label"], rows.loc[0, "label"] = None, "negative"
    rows.to_csv(tmp_path / "sheet.csv", index=False)
    session = opened()
    with advising(session, Recipe({"model": model, "embedder": embedder}, {}, 0)) as raise_any_fault:
        wait_until(lambda: raise_any_fault() or session.advice.suspects)
    state = session.state()
    assert [(each["text"], each["guess"]) for each in state["suspects"]] == [(rows["text"][0], ("positive",))]
    is_good = state["text"]["parts"][0][1].startswith("good")
    assert state["text"]["guesses"][0][0] == ("positive" if is_good else "negative")
    assert state["accuracy"]["low"] < state["accuracy"]["estimate"] > 0.8
    assert "only if they were drawn at random" in state["accuracy"]["basis"]


def test_the_accuracy_rests_on_the_audit_rows_and_allows_for_skipped_ones(opened, model, embedder, tmp_path):
    rows = pd.DataFrame(dict(zip(["text", "label"], tiny.reviews(60), strict=True)))
    rows["text"] = rows["label"].map({"positive": "good " * 9, "negative": "bad " * 9}) + rows["text"]
    rows.loc[:7, "label"] = rows["label"].map({"positive": "negative", "negative": "positive"})
    rows.loc[50:, "label"], rows.loc[40:, "audit"] = None, "random"
    rows.to_csv(tmp_path / "sheet.csv", index=False)
    session = opened()
    for key in list(session.sheet.ids.values())[50:]:
        session.skip(key)
    with advising(session, Recipe({"model": model, "embedder": embedder}, {}, 0)) as raise_any_fault:
        wait_until(lambda: raise_any_fault() or session.advice.accuracy)
    accuracy = session.state()["accuracy"]
    assert (accuracy["estimate"], accuracy["low"] < 0.5) == (1, True)
    assert re.match("From 10 audit rows.*10 more that you skipped", accuracy["basis"])


def test_other_origins_and_hosts_are_refused(opened):
    with listening("127.0.0.1", 0) as listener, _serving(session := opened(), listener):
        client = Client(listener.getsockname()[1])

        def add(**headers):
            return client.request("POST", "/api/add", json={"name": "new"}, headers=headers).status_code

        assert [add(Origin="http://other.example"), add(Origin="null"), add(Host="other.example")] == [
            403,
            403,
            400,
        ]
        assert client.get("/api/state", headers={"Host": "other.example"}).status_code == 400
        assert session.answers.classes == ["negative", "positive"]
        assert add(Origin=client.url) == 200
        assert "default-src 'none'" in client.get("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--out", "sheet.csv"], "is the input file"), (["--out", "out.csv", "--set", "colour=red"], "colour")],
)
def test_mistakes(cli, sheet, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    outcome = cli("label", "sheet.csv", *arguments)
    assert (outcome.status, message in outcome.err) == (2, True)
