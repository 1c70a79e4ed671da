import csv
import json
import subprocess
import sys
from importlib.metadata import version

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

import clozekit
import tiny

LEARN = ["--set", "learning_rate=3e-3", "--verbalizer", "negative=bad", "--verbalizer", "positive=good"]


def test_one_sheet_from_forty_labels_to_all_of_them(cli, model, tmp_path):
    texts, labels = tiny.reviews(500)
    sheet, saved, filled = tmp_path / "sheet.csv", tmp_path / "saved", tmp_path / "filled.csv"
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([("Review", "Label"), *zip(texts, labels[:40] + [""] * 460, strict=True)])
    status, output, errors = cli("fit", sheet, "--out", saved, "--method", "manual", "--model", model, *LEARN)
    assert (status, "40 rows" in output, "skipped 460 rows with no label" in errors) == (0, True, True)
    assert cli("predict", saved, sheet, "--out", filled)[0] == 0
    table = pd.read_csv(filled)
    assert list(table) == ["Review", "Label", "prediction", "confidence", "original_prediction"]
    assert table["Review"].tolist() == texts
    assert table["prediction"].tolist() == clozekit.load(saved).predict(texts).tolist()
    assert accuracy_score(labels[:40], table["prediction"][:40]) > 0.85


def test_evaluate_scores_the_whole_file_and_matches_labels_of_another_type(cli, make, tmp_path):
    texts, labels = tiny.reviews(60)
    numbers = [10 if label == "positive" else 2 for label in labels]
    fitted = make("manual", max_epochs=4).fit(texts, numbers)
    fitted.save(tmp_path / "saved")
    gold, predicted = [*numbers[:-1], 7], fitted.predict(texts)
    pd.DataFrame({"text": texts, "label": gold}).to_csv(tmp_path / "test.csv")
    status, output, errors = cli(
        "evaluate", tmp_path / "saved", tmp_path / "test.csv", "--json", "--precision", "fp32"
    )
    result = json.loads(output)
    assert (status, result["rows"], "no class '7'" in errors) == (0, 60, True)
    assert result["accuracy"] == pytest.approx(accuracy_score(gold, predicted))
    assert result["macro_f1"] == pytest.approx(f1_score(gold, predicted, average="macro"))
    assert "Accuracy" in cli("evaluate", tmp_path / "saved", tmp_path / "test.csv")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "drat"], "Unknown method 'drat'. Did you mean 'dart'?"),
        (["--method", "tfidf"], "cannot be saved"),
        (
            ["--method", "finetune", "--template", tiny.TEMPLATE],
            "Unknown setting of FineTuneClassifier: 'template'",
        ),
        (["--method", "manual", "--verbalizer", "good"], "--verbalizer takes LABEL=WORD"),
        (["--method", "manual", "--verbalizer", "positive=good"], "no word for 'negative'"),
        (["--k", "500"], "Lower K"),
        (["--out", ".."], "Will not overwrite"),
        (["--out", "."], "Name one inside it"),
        (["--out", "reviews.csv/model"], "Cannot write"),
    ],
)
def test_fit_refuses_before_a_model_loads(cli, reviews_csv, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, output, errors = cli(
        "fit", reviews_csv, "--out", "saved", "--model", "./never-reached", *arguments
    )
    assert (status, output) == (2, "")
    assert message in errors.splitlines()[-1]


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_folder_that_is_no_saved_model_ends_in_one_line(cli, command, reviews_csv, tmp_path):
    status, _, errors = cli(command, tmp_path, reviews_csv)
    assert (status, errors.splitlines()[-1]) == (
        2,
        f"{tmp_path} is not a saved model: it has no clozekit.json.",
    )


def test_the_demo_writes_into_the_current_folder_and_says_what_its_data_is(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output, _ = cli("demo", "--model", model, "--seeds", "13")
    assert status == 0
    assert len(pd.read_csv("clozekit-demo/results.csv")) == 4
    for text in (output, (tmp_path / "clozekit-demo" / "report.html").read_text()):
        assert "model-written" in text
        assert "no benchmark" in text


def test_help_data_and_reports_need_no_torch():
    script = (
        "import sys, clozekit.cli; clozekit.cli.build_app(); assert 'numpy' not in sys.modules;"
        "import clozekit.api, clozekit.deploy.predict, clozekit.report.plots;"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_evaluate_prefers_the_label_column_that_was_trained_on(cli, model, tmp_path):
    texts, labels = tiny.reviews(8)
    sheet, saved = tmp_path / "sheet.csv", tmp_path / "saved"
    pd.DataFrame({"text": texts, "label": "old", "corrected": labels}).to_csv(sheet)
    cli("fit", sheet, "--method", "manual", "--label", "corrected", "--model", model, "--out", saved)
    assert set(json.loads(cli("evaluate", saved, sheet, "--json").out)["classes"]) == set(labels)
    assert "part of a saved model" in cli("predict", saved, sheet, "--out", saved / "config.json").err
    manifest = json.loads((saved / "clozekit.json").read_text())
    (saved / "clozekit.json").write_text(json.dumps(manifest | {"fields": {}}))
    assert "is damaged" in cli("evaluate", saved, sheet).err


def test_the_version_is_the_installed_one(cli):
    assert cli("--version")[:2] == (0, f"clozekit {version('clozekit')}\n")


def test_a_model_remembers_the_columns_that_were_joined(cli, tmp_path, model):
    texts, labels = tiny.reviews(8)
    frame = pd.DataFrame({"body": texts, "title": ["good", None] * 4, "label": labels})
    joined = [f"good\n\n{text}" if row % 2 == 0 else text for row, text in enumerate(texts)]
    sheet, saved = tmp_path / "sheet.csv", tmp_path / "saved"
    frame.to_csv(sheet)
    options = ["--method", "manual", "--set", "max_epochs=0", "--model", model, "--out", saved]
    assert cli("fit", sheet, "--text", "title", "--text", "body", "--join", *options).status == 0
    loaded = clozekit.load(saved)
    assert (loaded.predict_proba(frame) == loaded.predict_proba(joined)).all()
    cli("predict", saved, sheet, "--out", tmp_path / "out.csv")
    confidences = pd.read_csv(tmp_path / "out.csv")["confidence"].tolist()
    assert confidences == loaded.predict_proba(joined).max(axis=1).round(4).tolist()
    result = cli("evaluate", saved, sheet, "--json")
    assert "joined from columns 'title', 'body'" in result.err
    assert json.loads(result.out) == clozekit.evaluate(loaded, frame, labels)
    with pytest.raises(clozekit.InputError, match="X has no 'title'"):
        loaded.predict(frame[["body"]])
    assert len(loaded.set_params(model=model).fit(frame[["body"]], labels).predict(frame[["body"]])) == 8


def test_a_study_file_joins_columns_and_reads_separated_labels(cli, tmp_path):
    rows = [(f"{'ab'[n % 2] * 3} {n}", "cd"[n // 2 % 2] * 3) for n in range(60)]
    frame = pd.DataFrame(
        [(*row, f"{row[0][0]}; {row[1][0]}") for row in rows], columns=["one", "two", "tags"]
    )
    frame.to_csv(tmp_path / "rows.csv")
    (tmp_path / "study.toml").write_text(
        'data = "rows.csv"\ntext = ["one", "two"]\njoin = true\nmulti_label = true'
    )
    options = ["--methods", "tfidf", "--k", "4", "--seeds", "13", "--out", tmp_path / "study"]
    assert cli("compare", tmp_path / "study.toml", *options).status == 0
    results = pd.read_csv(tmp_path / "study" / "results.csv")
    assert (results["metric"].item(), results["score"].item()) == ("micro_f1", 1)
