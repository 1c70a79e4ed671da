"""A researcher's own method in a study: fair terms, and a quick loop."""

import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, matthews_corrcoef
from sklearn.pipeline import make_pipeline

import clozekit
import tiny
from clozekit import InputError, ManualPromptClassifier
from clozekit.study.storage.store import Store

FRAME = pd.DataFrame(dict(zip(["review", "sentiment"], tiny.reviews(120), strict=True)))


class Same(ManualPromptClassifier):
    pass


def words(strength=1.0):
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=strength))


def compare(methods, **more):
    return clozekit.compare(FRAME, methods, **{"k": 2, "seeds": [1, 2], "progress": False} | more)


def test_an_empty_subclass_gets_its_parents_prompt_and_score(model, tmp_path, monkeypatch):
    (folder := tmp_path / "sst2").mkdir()
    rows = FRAME.set_axis(["sentence", "label"], axis=1)
    rows[:80].to_csv(folder / "train.csv", index=False)
    rows[80:].to_csv(folder / "test.csv", index=False)
    monkeypatch.setenv("CLOZEKIT_DATA", str(tmp_path))
    options = {"k": 2, "seeds": 1, "model": model, "settings": {"max_epochs": 1}, "out": tmp_path / "study"}
    study = clozekit.compare("sst2", ["manual", Same], progress=False, **options)
    manual, same = sorted(Store(tmp_path / "study").current(), key=lambda run: run.method.lower())
    assert (same.settings, same.answers.tolist()) == (manual.settings, manual.answers.tolist())
    assert same.settings["template"]
    assert "differ" not in str(study)


@pytest.mark.plots
def test_unequal_terms_are_stated_in_the_verdict_and_in_every_table(make, model, tmp_path, caplog):
    methods = {"manual": "manual", "mine": make("manual", template=tiny.TEMPLATE, max_epochs=1)}
    study = compare(methods, model=model, settings={"max_epochs": 1, "max_length": 64}, out=tmp_path)
    assert "mine does not get the study's max_epochs, max_length, model" in caplog.text
    assert f'mine and manual differ in prompt: mine has the template "{tiny.TEMPLATE}"' in " ".join(
        str(study).split()
    )
    tables = [*(tmp_path / "tables").iterdir(), tmp_path / "results.csv"]
    assert not [path.name for path in tables if "differ in prompt" not in path.read_text(encoding="utf-8")]

    assert {"curves.csv", "scores-compact.tex"} <= {path.name for path in tables}
    figures = list((tmp_path / "plots").glob("*.pdf"))
    assert any(path.name.startswith("curves") for path in figures)
    assert not [path.name for path in figures if b"/Type3" in path.read_bytes()]


def test_a_failure_keeps_its_traceback():
    class Broken(DummyClassifier):
        def fit(self, X, y):
            return 1 / 0

    traceback, _ = compare([Broken]).tracebacks
    assert ("ZeroDivisionError" in traceback, "in fit" in traceback) == (True, True)


@pytest.mark.parametrize(
    ("metric", "function"), [("mcc", matthews_corrcoef), ("balanced_accuracy", balanced_accuracy_score)]
)
def test_a_metric_by_name_is_scikit_learns(tmp_path, metric, function):
    study = compare({"words": words()}, metric=metric, out=tmp_path)
    runs = sorted(Store(tmp_path).current(), key=lambda run: run.seed)
    assert study.results["score"].tolist() == pytest.approx(
        [function(r.gold_labels, r.answers) for r in runs]
    )


def test_a_report_chooses_orders_and_renames_methods(cli, tmp_path):
    study = compare({"a": words(), "b": words(9.0), "c": words(0.1)}, reference="b", out=tmp_path / "study")
    assert set(pd.read_csv(tmp_path / "study/tables/differences.csv")["reference"]) == {"b"}
    shown = study.report(methods={"Ours": "c", "Theirs": "b"})
    assert shown.results["method"].unique().tolist() == ["Ours", "Theirs"]
    assert cli("report", tmp_path / "study", "--methods", "Ours=c,a", "--out", tmp_path / "paper").status == 0
    assert pd.read_csv(tmp_path / "paper/results.csv")["method"].unique().tolist() == ["Ours", "a"]
    with pytest.raises(InputError, match="method 'd'"):
        study.report(methods=["d"])


def test_no_narrower_report_replaces_a_studys_own(cli, tmp_path):
    def own_files():
        paths = [tmp_path / "results.csv", tmp_path / "report.html", *tmp_path.glob("tables/*")]
        return {path: path.read_bytes() for path in paths}

    def shown(column):
        return pd.read_csv(tmp_path / "selection/results.csv")[column].unique().tolist()

    earlier = compare({"a": words()}, out=tmp_path)
    study = compare({"b": words(9.0), "c": words(0.1)}, out=tmp_path)
    before = own_files()
    status, _, errors = cli("report", tmp_path, "--methods", "c,a")
    assert (status, shown("method")) == (0, ["c", "a"])
    assert "selection" in errors
    assert cli("report", tmp_path, "--metric", "mcc", "--out", tmp_path).status == 0
    assert shown("metric") == ["matthews_corrcoef"]
    study.report(tmp_path, methods=["b"])
    assert shown("method") == ["b"]
    earlier.report(tmp_path)
    assert shown("method") == ["a"]
    assert own_files() == before

    (tmp_path / "results.csv").unlink()
    study.report(tmp_path)
    assert own_files() == before


def test_a_k_that_takes_the_whole_pool_gets_a_warning(caplog):
    data = {"train": FRAME.drop_duplicates().groupby("sentiment").head(8), "test": FRAME[60:]}
    clozekit.compare(data, {"words": words()}, k=4, seeds=[1, 2], progress=False)
    assert "pool" in caplog.text
