"""A text gets one answer, however it is encoded and whichever way it reaches the model."""

import csv
import unicodedata

import numpy as np
import pandas as pd
import pytest

import clozekit
import tiny
from clozekit.methods.tfidf import TfidfClassifier
from serving import running

TEXT = "the caf\u00e9 is good\nthe r\u00f4le is dull\n\ud55c"
FORMS = [
    TEXT,
    TEXT.replace("\n", "\r\n"),
    TEXT.replace("\n", "\r"),
    unicodedata.normalize("NFD", TEXT),
    f"\u00a0 {TEXT}\r\n",
]


def test_the_command_python_the_server_and_an_export_agree(quick, deployed, cli, tmp_path):
    expected = pytest.approx([quick.predict_proba([TEXT]).max()] * len(FORMS), abs=1e-4)
    for model in (quick, clozekit.load(deployed)):
        assert model.predict_proba(FORMS).max(1) == expected
        assert model.novelty(FORMS) == pytest.approx([quick.novelty([TEXT])[0]] * len(FORMS), abs=1e-2)
        with running(model) as client:
            assert [each["confidence"] for each in client.predictions(FORMS)] == expected
            assert [scores[0]["score"] for scores in client.post({"inputs": FORMS}).json()] == expected

    pd.DataFrame({"text": FORMS}).to_csv(tmp_path / "in.csv", index=False, quoting=csv.QUOTE_ALL)
    assert cli("predict", deployed, tmp_path / "in.csv", "--out", tmp_path / "out.csv").status == 0
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["confidence"]) for row in rows] == expected
    assert [row["text"] for row in rows] == FORMS


@pytest.mark.parametrize("method", ["tfidf", "blend", "finetune"])
def test_a_fit_is_the_same_on_any_form_of_its_texts(make, method):
    texts, labels = tiny.reviews(8)

    def probabilities(form):
        estimator = TfidfClassifier() if method == "tfidf" else make(method, max_epochs=1)
        return estimator.fit([f"{form} {text}" for text in texts[:4]] + texts[4:], labels).predict_proba(
            FORMS
        )

    plain, other = probabilities(TEXT), probabilities(unicodedata.normalize("NFD", FORMS[1]))
    np.testing.assert_array_equal(plain, other)
    np.testing.assert_allclose(plain, plain[[0] * len(FORMS)], atol=1e-5)
