"""`fit` on several sheets, and on predictions with corrections typed in."""

import pandas as pd
import pytest

import clozekit
import tiny
from clozekit import InputError
from clozekit.evaluation.corrections import read_sheets
from clozekit.io.table import ReadOptions

TEXTS, LABELS = tiny.reviews(40)
WEEK = [f"{text} {number}" for number, text in enumerate(tiny.reviews(24, seed=1)[0])]
OTHER = {"negative": "positive", "positive": "negative"}


@pytest.fixture(scope="module")
def v1(model, embedder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "v1"
    clozekit.FewShotClassifier(model, embedder=embedder, effort="quick").fit(TEXTS[:32], LABELS[:32]).save(
        folder
    )
    return folder


@pytest.fixture
def predicted(v1, cli, tmp_path, monkeypatch):
    """What v1 predicts for a sheet with other columns that look like labels."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"body": WEEK, "channel": ["mail", "chat"] * 12, "category": "web"}).to_csv(
        "week.csv", index=False
    )
    assert cli("predict", v1, "week.csv", "--target-accuracy", 0.9, "--out", "predicted.csv").status == 0
    return pd.read_csv("predicted.csv")


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes the tables as sheets, and returns the rows that `fit` reads of them."""
    monkeypatch.chdir(tmp_path)

    def read(*tables, **options):
        names = [f"sheet{number}.csv" for number in range(len(tables))]
        for name, table in zip(names, tables, strict=True):
            pd.DataFrame(table).to_csv(name, index=False)
        return read_sheets(names[0], names[1:], ReadOptions(**options), True)

    return read


def labels(data):
    return {text: label for (text,), label in zip(data.examples.rows, data.examples.labels, strict=True)}


def test_a_later_label_wins_and_the_changes_are_counted(read, caplog):
    caplog.set_level("INFO", "clozekit")
    first = {"text": ["a b", "A  b", "c", "d", "e"], "label": ["x", "x", "y", "y", None]}
    first["audit"] = ["random", None, None, "random", None]
    data = read(first, {"message": ["a B", "c", "e", "f", "d"], "class": ["Y", "y", "z", None, None]})
    assert labels(data) == {"d": "y", "a B": "y", "c": "y", "e": "z"}
    assert (data.examples.audit, data.unlabelled) == ([True, True, False, False], [("f",)])
    assert "sheet1.csv: labels for 3 rows, of which 1 are new and 1 changed." in caplog.text
    assert "sheet1.csv adds the class 'z'." in caplog.text


def test_sheets_may_differ_in_their_label_column_and_its_type(read, tmp_path):
    first, second = {"text": ["a", "b"], "stars": [1, 2]}, {"text": ["b", "c"], "label": ["1", "none"]}
    assert labels(read(first, second, label="stars")) == {"a": "1", "b": "1", "c": "none"}
    with pytest.raises(InputError, match="None of the sheets has a column 'strs'"):
        read(second, second, label="strs")
    several = {"text": ["b"], "label": ['["1", "2"]']}
    assert labels(read(first, several, label="stars")) == {"a": ("1",), "b": ("1", "2")}


def test_an_uncorrected_prediction_is_never_a_label(v1, predicted, read, cli, caplog):
    for table in predicted, predicted[["body", "prediction"]], predicted.drop(columns="prediction"):
        with pytest.raises(InputError, match="never taken for labels"):
            read(table)
    assert labels(read({"text": ["a", "b"], "label": ["x", "y"]}, predicted)) == {"a": "x", "b": "y"}
    assert "sheet1.csv has no labels or corrections" in caplog.text
    assert "never taken for labels" in cli("evaluate", v1, "predicted.csv").err
    assert len(labels(read(predicted, label="prediction"))) == len(WEEK)


@pytest.mark.parametrize(
    ("name", "place"),
    [("label", 6), ("Label", 1), ("Correction", 1), ("should be", 4), ("", 6), ("class", 6)],
)
def test_corrections_may_be_typed_in_any_new_column(predicted, read, name, place):
    typed = {0: OTHER[predicted["prediction"][0]], 3: predicted["prediction"][3], 4: "positive", 5: "mixed"}
    predicted.insert(place, name, pd.Series(typed | {6: "ok"}))
    predicted["notes"], predicted["correct?"] = (
        pd.Series({1: "positive, I think"}),
        pd.Series({1: "yes", 2: "no"}),
    )
    assert labels(read(predicted)) == {WEEK[at]: label for at, label in typed.items()}


def test_a_correction_replaces_the_sheets_own_label(predicted, read):
    predicted.insert(1, "label", predicted["prediction"][:4])
    predicted["correction"] = pd.Series({0: "mixed", 1: "x", 9: "mixed"})
    predicted.loc[2, "prediction"] = "neutral"
    expected = dict(
        zip(WEEK, ["mixed", predicted["label"][1], "neutral", predicted["label"][3]], strict=False)
    )
    assert labels(read(predicted)) == expected | {WEEK[9]: "mixed"}


def test_corrections_may_be_typed_over_the_predictions(predicted, read):
    typed = {0: OTHER[predicted["prediction"][0]], 5: OTHER[predicted["prediction"][5]], 9: "mixed"}
    predicted.loc[list(typed), "prediction"] = list(typed.values())
    predicted.loc[1:3, "prediction"] = [None, "wrong", predicted["prediction"][3].upper()]
    rearranged = predicted[["original_prediction", "body", "prediction"]].sort_values("body")
    predicted_again = predicted.assign(prediction_2="a", confidence_2=0.5, original_prediction_2="a")
    for table in predicted, rearranged, predicted_again:
        data = read(table)
        assert (labels(data), data.examples.audit) == ({WEEK[at]: label for at, label in typed.items()}, None)


def test_a_class_that_a_spreadsheet_rewrites_is_no_correction(read):
    sheet = {"text": ["a", "b", "c", "d"], "prediction": ["1", "TRUE", "02-Jan", "2"]}
    assert labels(read(sheet | {"original_prediction": ["1.0", "True", "02-Jan", "1"]})) == {"d": "2"}


def test_what_cannot_be_told_is_said(predicted, read, caplog):
    predicted.loc[:2, "prediction"] = "mixed"
    predicted["label"] = pd.Series({0: "neutral"})
    predicted.loc[1, "original_prediction"] = None
    assert labels(read(predicted)) == {WEEK[0]: "neutral", WEEK[2]: "mixed"}
    assert "kept the label of 1 row (2), and not the class that was typed over" in caplog.text
    assert "original_prediction is missing for 1 row," in caplog.text
    assert labels(read(predicted.drop(columns="original_prediction"))) == {WEEK[0]: "neutral"}
    assert "original_prediction is missing for 24 rows," in caplog.text


def test_sets_of_labels_may_be_typed_over_and_one_copy_of_a_text_is_enough(model, embedder, read, cli):
    sets = [[label, *["film"] * ("film" in text)] for text, label in zip(TEXTS, LABELS, strict=True)]
    clozekit.FewShotClassifier(model, embedder=embedder, effort="quick").fit(TEXTS, sets).save("sets")
    pd.DataFrame({"text": WEEK * 2}).to_csv("week.csv", index=False)
    cli("predict", "sets", "week.csv", "--explain", "--out", "predicted.csv")
    predicted = pd.read_csv("predicted.csv")
    predicted.loc[1, "prediction"] = "film, music"
    assert labels(read(predicted, multi_label=True)) == {WEEK[1]: ("film", "music")}


def test_fit_takes_the_labels_and_their_corrections(predicted, cli, model, embedder):
    pd.DataFrame({"text": TEXTS[:8], "label": LABELS[:8]}).to_csv("labels.csv", index=False)
    predicted.loc[:1, "prediction"] = "mixed"
    predicted.to_excel("corrected.xlsx", index=False)
    settings = "--model", model, "--embedder", embedder, "--effort", "quick"
    result = cli("fit", "labels.csv", "corrected.xlsx", "--out", "v2", *settings)
    assert "Fitted blend on 10 rows, for 3 classes" in result.out
    assert "If the labelled rows are corrections" in cli("evaluate", "v2", "corrected.xlsx").err


def test_a_row_with_a_label_needs_no_review_unless_all_have_one(v1, predicted, cli):
    def flags(given, **others):
        pd.DataFrame({"text": WEEK[:3], "label": given} | others).to_csv("some.csv", index=False)
        cli("predict", v1, "some.csv", "--target-accuracy", 0.999, "--strict", "--out", "out.csv")
        return pd.read_csv("out.csv").iloc[:, -2].tolist()

    assert flags(["Positive", None, "urgent"]) == [False, True, True]
    assert flags(["positive"] * 3) == [True] * 3
    typed = {"prediction": ["positive", "negative", "negative"], "original_prediction": "negative"}
    assert flags(None, **typed, correction=[None, "positive", None]) == [False, False, True]


@pytest.mark.parametrize("name", ["true_label", "Corrected prediction", "actual"])
def test_a_column_with_a_plain_name_may_hold_only_new_classes(predicted, read, name):
    predicted[name] = pd.Series({0: "mixed", 1: "mixed"})
    assert labels(read(predicted)) == dict.fromkeys(WEEK[:2], "mixed")


def test_a_later_sheets_other_columns_are_no_labels(predicted, read, caplog):
    first = {"text": ["a", "b"], "category": "web", "label": ["negative", "positive"], "correction": None}
    expected = {"a": "negative", "b": "positive"}
    predicted["category"] = ["negative", "web"] * 12
    assert labels(read(first, predicted[["body", "category"]])) == expected
    predicted.insert(1, "bot's guess", predicted["prediction"])
    predicted["correction"] = pd.Series({0: "mixed"})
    assert labels(read(first, predicted)) == expected | {WEEK[0]: "mixed"}
    assert 'took no labels from "bot\'s guess"' in caplog.text


def test_the_first_sheets_text_columns_are_preferred_and_not_required(read):
    first = {"subject": ["a", "b"], "body": ["c", "d"], "label": ["x", "y"]}
    same, other = {"text": ["e"], "subject": ["a"], "body": ["c"], "label": ["y"]}, {"message": ["f"]}
    other["label"] = ["x"]
    assert labels(read(first, same, other, text=("body",))) == {"c": "y", "d": "y", "f": "x"}
    joined = read(first, same, other, text=("subject", "body"), join=True)
    assert joined.examples.counts() == {"x": 1, "y": 2}


@pytest.mark.parametrize("encodings", [("cp1252", "utf-8-sig"), ("utf-8", "cp1252")])
def test_only_some_sheets_may_need_the_encoding(tmp_path, encodings):
    paths = [tmp_path / "first.csv", tmp_path / "later.csv"]
    for path, label, encoding in zip(paths, "xy", encodings, strict=True):
        path.write_text(f"text,label\nun café,{label}\n", encoding)
    data = read_sheets(str(paths[0]), [str(paths[1])], ReadOptions(encoding="cp1252"), True)
    assert labels(data) == {"un café": "y"}


@pytest.mark.parametrize(
    ("column", "out"), [("correction", "out.xlsx"), ("label", "out.csv"), ("prediction", "out.csv")]
)
def test_predicting_again_loses_no_typed_label(v1, predicted, cli, column, out):
    pd.DataFrame({"text": WEEK[:3], "label": ["positive", None, None]}).to_csv("some.csv", index=False)
    command = "predict", v1, "some.csv", "--out", out
    assert [cli(*command).status for _ in range(2)] == [0, 0]
    load, save = (pd.read_csv, "to_csv") if out.endswith("csv") else (pd.read_excel, "to_excel")
    getattr(load(out).assign(**{column: ["positive", "mixed", None]}), save)(out, index=False)
    assert "labels were typed into it" in cli(*command).err
    assert load(out)[column][1] == "mixed"
    assert [cli("predict", v1, out, "--out", "again.csv").status for _ in range(2)] == [0, 0]
