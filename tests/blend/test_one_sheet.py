"""The default method from a sheet to its scores: with no labels, a few, or several in a row."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

import clozekit
import tiny

TEXTS, LABELS = tiny.reviews(30)


@pytest.fixture
def fit(cli, model, embedder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def fit(columns, *options):
        pd.DataFrame(columns).to_csv("sheet.csv", index=False)
        models = ["--model", model, "--embedder", embedder, "--effort", "quick"]
        result = cli("fit", "sheet.csv", "--out", "saved", *models, *options)
        assert result.status == 0, result.err
        return result

    return fit


@pytest.mark.parametrize("labelled", [0, 1, 8])
def test_the_command_fits_what_python_does(fit, model, embedder, labelled):
    options = [
        "--labels",
        "negative,positive,mixed",
        "--describe",
        "positive=good",
        "--class-weight",
        "balanced",
    ]
    fit({"text": TEXTS, "label": LABELS[:labelled] + [None] * (30 - labelled)}, *options)
    labels = {"mixed": None, "negative": None, "positive": "good"}
    clf = clozekit.FewShotClassifier(
        model, embedder=embedder, effort="quick", labels=labels, class_weight="balanced"
    )
    if labelled:
        clf.fit(TEXTS[:labelled], LABELS[:labelled], unlabelled=TEXTS[labelled:])
    else:
        clf.fit(TEXTS)
    # The command caches features, so it batches the rows differently, and some CPUs then round differently.
    assert clozekit.load("saved").predict_proba(TEXTS) == pytest.approx(clf.predict_proba(TEXTS), abs=1e-5)


def test_several_labels_from_fit_to_evaluate(fit, cli):
    gold = np.array([[label == "positive", row % 3 == 0] for row, label in enumerate(LABELS)])
    lists = [np.array(["liked", "third"])[row].tolist() for row in gold]
    columns = {"text": TEXTS, "tags": ["; ".join(labels) or "[]" for labels in lists]}
    assert "Micro F1 by cross-validation" in fit(columns, "--multi-label", "--cv", "2").out
    loaded = clozekit.load("saved")
    predicted = np.array([["liked" in labels, "third" in labels] for labels in loaded.predict(TEXTS)])

    result = json.loads(cli("evaluate", "saved", "sheet.csv", "--json").out)
    assert result["accuracy"] == pytest.approx(accuracy_score(gold, predicted))
    for average in "micro", "macro":
        assert result[f"{average}_f1"] == pytest.approx(f1_score(gold, predicted, average=average))
    assert result == clozekit.evaluate(loaded, TEXTS, lists) == clozekit.evaluate(loaded, TEXTS, gold)

    cli("predict", "saved", "sheet.csv", "--out", "out.xlsx")
    assert "Exact match  100.0%" in cli("evaluate", "saved", "out.xlsx", "--label", "prediction").out
    least_certain = np.abs(loaded.predict_proba(TEXTS) - ~predicted).min(axis=1)
    assert pd.read_excel("out.xlsx")["confidence"].tolist() == pytest.approx(least_certain, abs=1e-4)


def test_a_single_label_model_is_not_scored_on_lists(fit, cli):
    fit({"text": TEXTS, "label": LABELS})
    assert "the model gives each row one" in cli("evaluate", "saved", "sheet.csv", "--multi-label").err
    with pytest.raises(clozekit.InputError, match="the model gives each row one"):
        clozekit.evaluate(clozekit.load("saved"), TEXTS[:1], [["negative", "positive"]])


def test_a_column_of_other_labels_is_not_passed_over_in_silence(cli, model, tmp_path):
    pd.DataFrame({"review": TEXTS, "verdict": [label[:3] for label in LABELS]}).to_csv(tmp_path / "sheet.csv")
    options = ["--model", model, "--set", "embedder=None", "--labels", "negative,positive,"]
    result = cli("fit", tmp_path / "sheet.csv", "--out", tmp_path / "saved", *options)
    assert (result.status, "the column 'verdict' could hold labels" in result.err) == (0, True)
