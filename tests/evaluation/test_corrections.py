"""`fit` on several sheets, and on predictions with corrections typed in."""

import shutil

import pandas as pd
import pytest

import clozekit
import tiny
from clozekit import InputError
from clozekit.evaluation.corrections import Sheets
from clozekit.io.table import ReadOptions

TEXTS, LABELS = tiny.reviews(40)
WEEK = [f"{text} {number}" for number, text in enumerate(tiny.reviews(24, seed=1)[0])]
OTHER = {"negative": "positive", "positive": "negative"}


@pytest.fixture(scope="module")
def models(model, embedder, tmp_path_factory):
    """A folder with the model `v1`, and a newer one that has learnt from a few more rows."""
    folder = tmp_path_factory.mktemp("models")
    for name, rows in ("v1", 32), ("newer", 40):
        clf = clozekit.FewShotClassifier(model, embedder=embedder, effort="quick")
        clf.fit(TEXTS[:rows], LABELS[:rows]).save(folder / name)
    return folder


@pytest.fixture
def predicted(models, cli, tmp_path, monkeypatch):
    """What v1 predicts for a sheet with other columns that look like labels. The models are beside it."""
    shutil.copytree(models, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"body": WEEK, "channel": ["mail", "chat"] * 12, "category": "web"}).to_csv(
        "week.csv", index=False
    )
    assert cli("predict", "v1", "week.csv", "--target-accuracy", 0.9, "--out", "predicted.csv").status == 0
    return pd.read_csv("predicted.csv")


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes the tables as sheets, and returns the rows that `fit` reads of them."""
    monkeypatch.chdir(tmp_path)

    def read(*tables, out="v2", models=(), **options):
        names = [f"sheet{number}.csv" for number in range(len(tables))]
        for name, table in zip(names, tables, strict=True):
            pd.DataFrame(table).to_csv(name, index=False)
        return Sheets(names[1:], tmp_path / out, models).read(names[0], ReadOptions(**options), True)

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


def test_an_uncorrected_prediction_is_never_a_label(predicted, read, cli, caplog):
    for table in predicted, predicted[["body", "prediction"]]:
        with pytest.raises(InputError, match="never taken for labels"):
            read(table)
    assert labels(read({"text": ["a", "b"], "label": ["x", "y"]}, predicted)) == {"a": "x", "b": "y"}
    assert "sheet1.csv has no labels or corrections" in caplog.text
    assert "never taken for labels" in cli("evaluate", "v1", "predicted.csv").err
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


def test_corrections_may_be_typed_over_the_predictions(predicted, read, caplog):
    surest = predicted["confidence"].nlargest(3).index
    typed = {at: OTHER[predicted["prediction"][at]] for at in surest[:2]} | {surest[2]: "mixed"}
    spare = predicted.index.difference(surest)
    predicted.loc[list(typed), "prediction"] = list(typed.values())
    predicted.loc[spare[:3], "prediction"] = [None, "wrong", predicted["prediction"][spare[2]].upper()]
    expected = {WEEK[at]: label for at, label in typed.items()}
    as_saved = predicted.assign(confidence=predicted["confidence"].map("{:.0%}".format)).sort_values("body")
    for table in predicted, as_saved:
        data = read(table)
        assert (labels(data), data.examples.audit) == (expected, None)
    with pytest.raises(InputError, match=r"Will not replace the model in .*v1"):
        read(predicted, out="v1")

    shutil.move("v1", "elsewhere/v1")
    assert labels(read(predicted, models=["elsewhere/v1"])) == expected
    with pytest.raises(InputError, match="never taken for labels"):  # Nor is where the newer model differs.
        read(predicted)
    assert "--predicted-by" in caplog.text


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


def test_a_row_with_a_label_needs_no_review_unless_all_have_one(predicted, cli):
    def flags(given):
        pd.DataFrame({"text": WEEK[:3], "label": given}).to_csv("some.csv", index=False)
        cli("predict", "v1", "some.csv", "--target-accuracy", 0.999, "--strict", "--out", "out.csv")
        return pd.read_csv("out.csv")["needs_review"].tolist()

    assert flags(["Positive", None, "urgent"]) == [False, True, True]
    assert flags(["positive"] * 3) == [True] * 3
