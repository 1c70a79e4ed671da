"""`clozekit check`, and the mistakes that `evaluate` lists."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import clozekit
import tiny
from clozekit.io.layout.names import AUDIT_MARK
from clozekit.methods.base.novelty import GIBBERISH
from clozekit.methods.tfidf import TfidfClassifier

CLASSES = ["ant", "bee", "cat"]
TRUTH = CLASSES * 20
TEXTS = [f"row{n} is about the {label}" for n, label in enumerate(TRUTH)]
LABELS = [*TRUTH[:7], "cat", *TRUTH[8:]]
"""The eighth is wrong. Under a header, it is row 9."""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"text": TEXTS, "label": LABELS}).to_csv("rows.csv", index=False)


@pytest.fixture
def check(cli):
    return lambda *options, data="rows.csv": cli("check", data, "--method", "tfidf", "--folds", "3", *options)


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_the_summary_the_json_and_python_agree(check):
    result = clozekit.check(TfidfClassifier(), TEXTS, LABELS, folds=3)
    found = json.loads(check("--json", "--out", "out").out, parse_constant=pytest.fail)
    assert found == json.loads(Path("out/check.json").read_text())
    assert (found["rows"], found["accuracy"], found["macro_f1"]) == (60, 59 / 60, result.macro_f1)
    assert found["intervals"]["macro_f1"] == list(result.intervals["macro_f1"])
    assert found["confusions"] == [{"label": "cat", "prediction": "bee", "rows": 1}]
    assert [(each["row"], each["text"]) for each in found["suspects"]] == [(9, TEXTS[7])]
    assert [point["rows"] for point in found["learning_curve"]] == [5, 10, 20, 40]
    assert list(read("out/checked.csv")["confidence"].astype(float)) == list(
        result.rows["confidence"].round(4)
    )

    text, page = check().out, Path("out/check.html").read_text()
    assert "Accuracy  98.3%  (95% interval 88.4% to 99.8%)" in text
    assert re.search(rf"1 label may be wrong.*\n.*\n +9 +\d+%  cat +bee +{TEXTS[7]}\n", text)
    for part in "98.3%", "Row 9", TEXTS[7], "From 10 training rows to 40", "Accuracy against coverage":
        assert part in page
    assert not re.search(r"<script|<link|src=|url\(|//", page)


def test_it_says_what_the_accuracy_rests_on(check):
    assert re.search("rest on the 60 labelled rows.*even by class.*--audit-only", check("--no-curve").out)
    audit = [AUDIT_MARK if n >= 20 else "" for n in range(60)]
    pd.DataFrame({"text": TEXTS, "label": LABELS, "audit": audit}).to_csv("rows.csv", index=False)
    output = check("--out", "out").out
    assert "Accuracy  100.0%  (95% interval 87.4% to 100.0%)" in output
    for text in output, Path("out/check.html").read_text():
        assert re.search("right for 35.0%.*rest on 40 audit rows.*use all 60 rows", text)
        assert "estimates, from 40 audit rows" in text
        assert "1 label may be wrong" in text


def test_the_sheet_keeps_the_users_columns_and_row_numbers(check):
    lines = [
        f'{n:03},"{text}",{label},mine' for n, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]
    others = ["", "x,not yet labelled,,", "y,the only dog,dog,"]
    Path("rows.csv").write_text("\n".join(["id,text,label,row", *others, *lines]))
    outcome = check("--out", "out", "--no-curve", "--text", "text", "--label", "label")
    assert "scored by a fit without it: 'dog'" in outcome.out
    sheet = read("out/checked.csv")
    assert list(sheet)[4:] == ["prediction_2", "confidence_2", "doubt_2", "suspect_2", "row_2"]
    assert sheet.iloc[:, :4].equals(read("rows.csv"))
    assert list(sheet["prediction_2"].drop(1)) == ["", *TRUTH]
    assert sheet.loc[sheet["suspect_2"] == "True", ["id", "row_2"]].to_numpy().tolist() == [["007", "12"]]


def test_a_corrected_sheet_is_never_replaced_and_can_be_checked_in_turn(check):
    pd.read_csv("rows.csv").to_excel("rows.xlsx", index=False)
    for _ in range(2):
        assert check("--out", "out", "--no-curve", data="rows.xlsx").status == 0
    pd.read_excel("out/checked.xlsx").assign(label=TRUTH).to_excel("out/checked.xlsx", index=False)
    corrected = Path("out/checked.xlsx").read_bytes()
    assert "may hold your corrections" in check("--out", "out", data="rows.xlsx").err
    assert "is the input file" in check("--out", "out", data="out/checked.xlsx").err
    assert Path("out/checked.xlsx").read_bytes() == corrected
    again = check("--no-curve", data="out/checked.xlsx")
    assert "label from column 'label'" in again.err
    assert "No label looks wrong" in again.out


def test_the_sheet_of_a_file_with_no_header_reads_back(check):
    Path("rows.tsv").write_text(
        "".join(f"{label}\t{text}\n" for label, text in zip(LABELS, TEXTS, strict=True))
    )
    assert re.search(r"\n +8 +\d+%  cat", check("--out", "out", "--no-curve", data="rows.tsv").out)
    assert re.search(r"\n +9 +\d+%  cat", check("--no-curve", data="out/checked.csv").out)


def test_users_text_stays_text(check):
    labels = [label.replace("cat", "<b>cat\x1b[31m") for label in LABELS]
    texts = [f"=SUM(A1) <img onerror=x> \x1b[2J{text}" for text in TEXTS]
    pd.DataFrame({"text": texts, "label": labels}).to_csv("rows.csv", index=False)
    output, page = check("--out", "out", "--no-curve").out, Path("out/check.html").read_text()
    assert "<img onerror=x>" in output
    assert "&lt;img onerror=x&gt;" in page
    assert not re.search("\x1b", output)
    assert not re.search("\x1b|<b>|<img", page)
    assert read("out/checked.csv")["text"][0].startswith("'=SUM")


def test_several_labels_a_row(check):
    truth = [[name for bit, name in enumerate(CLASSES) if n >> bit & 1] for n in range(64)]
    texts = [" ".join([f"row{n}", *names]) for n, names in enumerate(truth)]
    labels = [*truth[:3], ["ant"], *truth[4:]]
    pd.DataFrame({"text": texts, "labels": labels}).to_json("rows.jsonl", orient="records", lines=True)
    output = check("--out", "out", data="rows.jsonl").out
    assert "Exact match  98.4%" in output
    assert re.search(r"1  \(wrongly added\) +bee", output)
    assert "(none)" not in output + Path("out/check.html").read_text()
    assert list(read("out/checked.csv")["prediction"][:4]) == ["[]", "ant", "bee", "ant, bee"]
    assert "Micro F1" in Path("out/check.html").read_text()


def test_row_numbers_hold_where_only_some_rows_are_used(check):
    Path("splits").mkdir()
    Path("rows.csv").rename("splits/train.csv")
    read("splits/train.csv")[:3].to_csv("splits/test.csv", index=False)
    found = json.loads(check("--json", "--no-curve", data="splits").out)
    assert (found["rows"], [each["row"] for each in found["suspects"]]) == (57, [9])
    assert json.loads(check("--json", "--no-curve", "--k", "2", data="splits").out)["rows"] == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--out", "rows.csv"], "Give --out a folder"), (["--effort", "best"], "Unknown setting")],
)
def test_mistakes_are_refused(check, options, message):
    outcome = check(*options)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_the_default_method_is_checked_quickly_and_reads_each_text_once(cli, model, embedder, monkeypatch):
    from clozekit.models.backbone import Backbone

    infer, windows = Backbone.in_passes, []

    def counting(self, read, rows, *others):
        windows.extend(rows)
        return infer(self, read, rows, *others)

    monkeypatch.setattr(Backbone, "in_passes", counting)
    texts, labels = tiny.reviews(20, seed=99)
    pd.DataFrame({"text": texts, "label": labels[:16] + [None] * 4}).to_csv("rows.csv", index=False)
    options = ["rows.csv", "--model", model, "--embedder", embedder, "--set", "max_length=12"]
    options += ["--set", "max_windows=1"]
    outcome = cli("check", *options, "--folds", "2")
    assert "blend at effort quick, on 16 labelled texts" in outcome.out
    assert "add --effort default" in outcome.out
    assert "4 rows with no label" in outcome.err
    assert outcome.err.count("Truncated") == 1
    assert 20 < len(windows) < 2 * (20 + len(GIBBERISH) + 2)  # In two views, with the classes' names.
    windows.clear()
    assert cli("fit", *options, "--effort", "quick", "--out", "saved").status == 0
    assert len(windows) < 16


def test_evaluate_lists_confusions_and_wrong_rows(cli, make):
    texts, _ = tiny.reviews(12)
    fitted = make("blend", effort="quick").fit(*tiny.reviews(12))
    fitted.save("saved")
    predicted, confidence = fitted.predict(texts), fitted.predict_proba(texts).max(axis=1)
    flipped = sorted([0, 2, 5], key=lambda n: -confidence[n])
    other = {"positive": "negative", "negative": "positive"}
    labels = [other[label] if n in flipped else label for n, label in enumerate(predicted)]
    result = clozekit.evaluate(fitted, texts, labels)
    assert [list(each.values()) for each in result["wrong"]] == [
        [n, texts[n], labels[n], predicted[n], round(confidence[n], 4)] for n in flipped
    ]
    assert result["confusions"][0] == {"label": "negative", "prediction": "positive", "rows": 2}

    sheet = {"id": range(100, 113), "text": ["no label", *texts], "label": [None, *labels]}
    pd.DataFrame(sheet).to_csv("rows.csv", index=False)
    output = cli("evaluate", "saved", "rows.csv", "--out", "wrong.csv").out
    assert output.startswith("Rows      12\nAccuracy  75.0%\n")
    assert re.findall(r"^ +(\d+) +\d+%  [a-z]", output, re.M) == [str(n + 3) for n in flipped]
    written = pd.read_csv("wrong.csv")[["id", "prediction", "row"]].to_numpy().tolist()
    assert written == [[101 + n, predicted[n], n + 3] for n in flipped]
