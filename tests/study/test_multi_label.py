"""Studies of rows that have any number of labels."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import clozekit
import tiny
from clozekit import InputError
from clozekit.study.storage.store import Store

CLASSES = ["<b>card", "fee", "loan"]
MATRIX = np.random.default_rng(0).random((150, 3)) < [0.5, 0.3, 0.2]
LISTS = [[name for name, has in zip(CLASSES, row, strict=True) if has] for row in MATRIX]
TEXTS = [f"row{number} about {' '.join(labels)}" for number, labels in enumerate(LISTS)]
SMALL = {"k": 4, "seeds": [13, 21, 42], "progress": False}


class NoFees(BaseEstimator):
    """Right and sure about every class but "fee", which it never finds. Its columns are in reverse order."""

    accepts_multi_label = True

    def fit(self, X, y):
        assert all(isinstance(labels, list) for labels in y)
        self.classes_ = np.array(CLASSES[::-1])
        return self

    def predict_proba(self, X):
        return np.array([[name in text and name != "fee" for name in self.classes_] for text in X], float)

    def predict(self, X):
        return [self.classes_[row > 0.5].tolist() for row in self.predict_proba(X)]


class Decides(NoFees):
    def decide(self, probabilities):
        return [self.classes_[row > 0.5].tolist() for row in probabilities]

    def predict(self, X):
        raise AssertionError("The texts were read twice.")


class OneLabel(NoFees):
    def predict(self, X):
        return ["fee"] * len(X)


def test_a_study_stores_label_sets_and_reports_them(cli, tmp_path):
    methods = {"tfidf": "tfidf", "nofees": NoFees(), "decides": Decides()}
    study = clozekit.compare((TEXTS, LISTS), methods, out=tmp_path, **SMALL)
    assert not study.failures
    assert "data (micro F1)" in str(study) and re.search(r"\nnofees .* \+0\.0 +-\S+ to \+", str(study))
    records = Store(tmp_path).current()
    assert len(records) == 9 and len({run.train_rows for run in records}) > 1
    for run in records:
        assert run.score == pytest.approx(f1_score(run.gold_labels, run.predicted_labels, average="micro"))
        if run.method != "tfidf":
            assert (run.predicted_labels == run.gold_labels & [True, False, True]).all()
            assert run.scores["calibration_error"] == 0
    assert study.results["micro_f1"].equals(study.results["score"])
    assert set(study.results["test_rows"]) == {len(records[0].gold_labels)} == {30}

    by_class = pd.read_csv(tmp_path / "tables" / "classes.csv").query("method == 'nofees'")
    assert dict(zip(by_class["class"], by_class["f1"], strict=True)) == {"<b>card": 1, "fee": 0, "loan": 1}
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;card" in page and "<b>card" not in page
    assert "Confusion" not in page and not (tmp_path / "tables" / "confusions.csv").exists()
    assert cli("report", tmp_path)[:2] == (0, f"{study}\n")


def test_a_damaged_run_is_made_again_and_the_others_are_reused(tmp_path, caplog):
    first = clozekit.compare((TEXTS, LISTS), "tfidf", out=tmp_path, **SMALL).results
    damaged, *others = sorted(tmp_path.glob("runs/*.json"))
    before = [path.stat().st_mtime_ns for path in others]
    damaged.write_text(damaged.read_text().replace('"multi_label": true', '"multi_label": false'))
    again = clozekit.compare((TEXTS, LISTS), "tfidf", out=tmp_path, **SMALL).results
    assert f"{damaged.name} is damaged" in caplog.text
    assert again[["key", "score"]].equals(first[["key", "score"]])
    assert [path.stat().st_mtime_ns for path in others] == before


@pytest.mark.parametrize("head", [OneVsRestClassifier(LogisticRegression(C=100)), RandomForestClassifier(20)])
def test_a_scikit_learn_estimator_gets_an_indicator_matrix(head):
    pipeline = make_pipeline(CountVectorizer(vocabulary=["card", "fee", "loan"]), head)
    results = clozekit.compare((TEXTS, LISTS), pipeline, **SMALL).results
    assert len(results) == 3 and results["score"].min() > 0.95
    assert (results["calibration_error"] < 0.2).all()


def test_an_indicator_matrix_is_the_same_data_as_lists():
    matrix = pd.DataFrame(MATRIX.astype(int), columns=CLASSES)
    keys = [clozekit.compare((TEXTS, y), "tfidf", **SMALL).results["key"] for y in (LISTS, matrix)]
    assert keys[0].equals(keys[1])


@pytest.mark.parametrize(("metric", "name"), [("macro_f1", "macro F1"), ("accuracy", "exact-match accuracy")])
def test_other_metrics(metric, name):
    study = clozekit.compare((TEXTS, LISTS), ["tfidf", NoFees()], metric=metric, max_test=20, **SMALL)
    assert study.results["score"].equals(study.results[metric])
    assert set(study.results["test_rows"]) == {20}
    assert f"data ({name})" in str(study)


def test_one_folder_holds_both_kinds_of_data(reviews_csv, tmp_path):
    out = tmp_path / "study"
    study = clozekit.compare([(TEXTS, LISTS), reviews_csv], "tfidf", metric="micro_f1", out=out, **SMALL)
    assert set(study.results["metric"]) == {"micro_f1", "accuracy"}
    assert set(pd.read_csv(out / "tables" / "confusions.csv")["dataset"]) == {reviews_csv.stem}
    assert set(pd.read_csv(out / "tables" / "classes.csv")["dataset"]) == {"data"}


def test_a_rare_class_does_not_stop_a_study():
    study = clozekit.compare(([*TEXTS, "my pin"], [*LISTS, ["pin", "fee"]]), "tfidf", **SMALL)
    assert len(study.results) == 3
    assert "1 class(es) have fewer than 8 rows to draw from: 'pin'" in str(study)


def test_a_single_label_method_is_refused_before_anything_trains(model, tmp_path):
    manual = clozekit.ManualPromptClassifier(model, template=tiny.TEMPLATE)
    for method in (manual, make_pipeline(manual)):
        with pytest.raises(InputError, match="data is multi-label, but the method mine takes one label"):
            clozekit.compare((TEXTS, LISTS), {"tfidf": "tfidf", "mine": method}, out=tmp_path, **SMALL)
    assert not Store(tmp_path).has_runs()


def test_a_method_that_answers_with_one_label_fails_its_runs():
    failures = clozekit.compare((TEXTS, LISTS), OneLabel(), **SMALL).failures
    assert len(failures) == 3 and "predict must give a list from" in failures[0]


def test_too_few_rows_for_a_test_set():
    with pytest.raises(InputError, match="too few different texts"):
        clozekit.compare((["x", "y"], [["a"], ["b"]]), "tfidf", **SMALL)
