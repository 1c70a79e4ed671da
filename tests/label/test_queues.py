"""Reviewing predictions, and relabelling a class."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import clozekit
from clozekit import InputError

expect.set_options(timeout=60_000)
PREDICTED = {
    "text": ["sure", "doubtful", "least sure", "labelled", "corrected"],
    "label": [None, None, None, "bug", "bug"],
    "prediction": ["bug", "billing", "bug", "bug", "bug"],
    "confidence": [0.99, 0.6, 0.51, 0.5, 0.5],
    "needs_review": [False, True, True, True, True],
    "words": ["sure", "doubtful", "<b>least</b>, sure", "", ""],
    "correction": [None, None, None, None, "billing"],
}


def answer_all(session, name):
    """Gives every text that is offered this label, and returns those texts."""
    texts = []
    while text := session.state()["text"]:
        texts.append(text["parts"][0][1])
        session.label(text["id"], [name])
    return texts


def test_a_review_offers_the_flagged_rows_with_no_label_and_trains_nothing(label, page, tmp_path):
    pd.DataFrame(PREDICTED).to_csv(tmp_path / "sheet.csv", index=False)
    server, address = label()
    page.goto(address)
    expect(page.locator("#progress")).to_have_text("0 of 2 predictions reviewed")
    expect(page.locator("#text")).to_have_text("least sure")
    expect(page.locator("#guess")).to_have_text("Model's guess: bug")
    expect(page.locator("#words bdi")).to_have_text(["<b>least</b>", "sure"])
    expect(page.locator("#estimate")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator("#text")).to_have_text("doubtful")
    page.keyboard.type("refund\n")
    expect(page.locator("#end")).to_be_visible()

    page.click("#finish")
    expect(page.locator("#outcome")).to_contain_text("clozekit fit LABELS out.csv")
    assert server.wait(60) == 0
    written = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert written["label"].tolist() == ["", "refund", "bug", "bug", "billing"]
    assert (list(written), set(written["correction"])) == (list(PREDICTED), {""})
    assert not (tmp_path / "out-model").exists()


def test_a_class_is_split_by_relabelling_its_rows(label, page, sheet, tmp_path):
    table = pd.DataFrame({"text": list(sheet), "label": list(sheet.values())})[:10]
    table.to_csv(tmp_path / "sheet.csv", index=False)
    server, address = label("--relabel", "Positive", "--describe", "great=high praise")
    page.goto(address)
    expect(page.locator("#row")).to_contain_text("labelled positive")
    for done, name in enumerate(["great", "fine", "great", "fine", "great"]):
        expect(page.locator("#progress")).to_have_text(f"{done} of 5 texts of positive relabelled")
        if done == 2:
            expect(page.locator("#words bdi").first).to_be_visible()
            assert page.locator("#words bdi").first.inner_text() in page.locator("#text").inner_text().split()
        page.keyboard.type(f"/{name}\n")
    expect(page.locator("#end")).to_be_visible()

    page.click("#finish")
    page.click("#finishing .primary")
    expect(page.locator("#outcome")).to_contain_text("The model is ready")
    assert server.wait(60) == 0
    assert pd.read_csv(tmp_path / "out.csv")["label"].value_counts().to_dict() == {
        "negative": 5,
        "great": 3,
        "fine": 2,
    }
    assert clozekit.load(tmp_path / "out-model").classes_.tolist() == ["fine", "great", "negative"]


def test_relabelling_covers_the_pages_own_answers_and_resumes(opened):
    session = opened()
    for name in "positive", "negative", "positive", "positive":
        session.label(session.state()["text"]["id"], [name])
    audited = set(session.answers.audited)
    with pytest.raises(InputError, match="Did you mean 'positive'"):
        session.relabel("postive")
    (session := opened()).relabel("positive")
    assert not session.state()["can_undo"]
    session.skip(session.state()["text"]["id"])
    session.label(session.state()["text"]["id"], ["positive"])

    (session := opened()).relabel("positive")
    assert len(answer_all(session, "great")) == 1
    assert (session.state()["queue"], session.answers.audited) == (
        "2 of 3 texts of positive relabelled",
        audited,
    )
    (session := opened()).relabel(None)
    assert (session.state()["queue"], session.state()["text"]["labels"]) == (None, None)


def test_in_predictions_a_class_has_the_rows_that_are_labelled_or_else_predicted_so(opened, tmp_path):
    pd.DataFrame(PREDICTED).to_csv(tmp_path / "sheet.csv", index=False)
    (session := opened(classes=())).relabel("bug")
    offered = {}
    while text := session.state()["text"]:
        offered[text["parts"][0][1]] = text["source"], *text["labels"]
        session.label(text["id"], ["crash"])
    assert offered == {"labelled": ("labelled", "bug")} | dict.fromkeys(
        ["least sure", "sure"], ("predicted", "bug")
    )


def test_a_prediction_that_was_typed_over_moves_to_the_labels(opened, tmp_path):
    table = pd.DataFrame({"text": ["one", "two", "three"], "prediction": ["refund", "wrong", "bug"]})
    table.assign(confidence=0.5, original_prediction="bug").to_csv(tmp_path / "sheet.csv", index=False)
    session = opened(classes=())
    assert sorted(session.answers.classes) == ["bug", "refund"]
    assert sorted(answer_all(session, "bug")) == ["three", "two"]
    written = session.sheet.with_labels(session.sheet.labels, tmp_path / "out.csv")
    assert [(cells[1], cells[-1]) for _, cells in written.rows()][:2] == [("bug", "refund"), ("wrong", None)]


def test_predicted_lists_make_a_review_multi_label(opened, tmp_path):
    table = pd.DataFrame({"text": ["one", "two"], "prediction": [["a", "b"], []], "confidence": [0.6, 0.7]})
    table.to_json(tmp_path / "sheet.jsonl", orient="records", lines=True)
    state = opened("sheet.jsonl", classes=()).state()
    assert (state["multi_label"], state["text"]["guesses"]) == (True, [("a", 0.6), ("b", 0.6)])
