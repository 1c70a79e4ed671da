"""`fit --cv`, and the functions behind it and `evaluate`."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import clozekit
import tiny
from clozekit.data.examples import Examples
from clozekit.data.splits import folds

TEXTS, LABELS = tiny.reviews(24)
GROUPS = np.arange(3000) % 8
POINTS = np.random.RandomState(0).normal(size=(3000, 20)) + 3 * np.eye(20)[GROUPS]


@pytest.fixture
def fit(cli, model, tmp_path):
    def fit(columns, *options):
        pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False)
        return cli("fit", tmp_path / "rows.csv", "--model", model, "--out", tmp_path / "saved", *options)

    return fit


def test_each_text_is_scored_once_and_near_repeats_share_a_fold():
    rows = [(text,) for text in ["a", "A ", "b", "c", "d", "e", "RE: e", "lone"]]
    parts = folds(Examples(("text",), rows, ["x", "x", "x", "y", "y", "y", "x", "z"]), 3, seed=13)
    assert sorted(row for _, test in parts for (row,) in test.rows) == ["RE: e", *"abcde", "lone"]
    assert all(not {*train.rows} & {*test.rows} for train, test in parts)
    assert all((("e",) in test.rows) == (("RE: e",) in test.rows) for _, test in parts)


def test_a_lone_row_is_scored_where_the_verbalizer_names_its_class(model):
    words = {"positive": "good", "negative": "bad", "neither": "film"}
    estimator = clozekit.ManualPromptClassifier(model, verbalizer=words, max_epochs=0)
    result = clozekit.check(estimator, TEXTS[:7], [*LABELS[:6], "neither"], 2, learning_curve=False)
    assert (result.scored, result.classes.loc["neither", "recall"]) == (7, 0)


class NearestCentre(BaseEstimator):
    """Reads a text as the number of one of `POINTS`."""

    def fit(self, X, y):
        self.classes_, points = np.unique(y), POINTS[list(map(int, X))]
        self.centres_ = [points[np.equal(y, label)].mean(axis=0) for label in self.classes_]
        return self

    def predict(self, X):
        return self.classes_[cdist(POINTS[list(map(int, X))], self.centres_).argmin(axis=1)]


@pytest.mark.parametrize(("rows", "audit_rows"), [(50, 0), (100, 40)])
def test_the_interval_holds_the_accuracy_of_a_fit_on_all_rows(rows, audit_rows):
    texts, held = np.arange(len(POINTS)).astype(str), []
    for seed in range(60):
        drawn = np.random.RandomState(seed).choice(1000, rows, replace=False)
        X, y = texts[drawn].tolist(), GROUPS[drawn]
        low, high = clozekit.cross_validate(
            NearestCentre(), X, y, audit=np.arange(rows) < audit_rows
        ).interval
        held.append(low <= np.mean(NearestCentre().fit(X, y).predict(texts[1000:]) == GROUPS[1000:]) <= high)
        assert high - low < 0.4
    assert np.mean(held) >= 0.9


def test_one_row_a_class_is_refused_before_the_fit(fit, tmp_path):
    outcome = fit({"text": TEXTS[:2], "label": LABELS[:2]}, "--method", "manual", "--cv", "2")
    assert (outcome.status, (tmp_path / "saved").exists()) == (2, False)
    assert "two different texts" in outcome.err


def test_a_template_may_read_one_of_two_columns(fit):
    columns = {"premise": TEXTS, "hypothesis": TEXTS[::-1], "label": LABELS}
    options = ["--method", "manual", "--template", "{premise} It was {mask}.", "--set", "max_epochs=0"]
    assert "cross-validation" in fit(columns, *options, "--cv", "2").out


def test_zeroshot_is_scored_whatever_the_labels_case_and_saves_the_same_model(fit, tmp_path):
    def fitted(labels, *options):
        columns = {"text": TEXTS, "label": labels[:16] + [None] * 8}
        output = fit(columns, "--method", "zeroshot", "--labels", "negative,positive", *options).out
        return output, clozekit.load(tmp_path / "saved").predict_proba(TEXTS)

    output, probabilities = fitted([label.title() for label in LABELS], "--cv", "2")
    assert "cross-validation" in output
    assert output == fitted(LABELS, "--cv", "2")[0]
    assert np.array_equal(probabilities, fitted(LABELS)[1])


def test_python_gets_the_commands_estimate(fit, model):
    output = fit(
        {"text": TEXTS, "label": LABELS}, "--method", "manual", "--set", "max_epochs=1", "--cv", "3"
    ).out
    estimate = clozekit.cross_validate(
        clozekit.ManualPromptClassifier(model, max_epochs=1), TEXTS, LABELS, folds=3
    )
    assert f"{estimate.accuracy:.1%} (95% interval {estimate.interval[0]:.0%}" in output
    assert estimate.rows == 24


def test_any_text_estimator_can_be_cross_validated_and_evaluated():
    pipeline, (texts, labels) = make_pipeline(CountVectorizer(), LogisticRegression()), tiny.reviews(200)
    assert clozekit.cross_validate(pipeline, texts, labels).accuracy > 0.95
    result = clozekit.evaluate(
        pipeline.fit(texts, labels), TEXTS, [label.upper() for label in LABELS[:-1]] + ["new"]
    )
    assert (result["accuracy"], result["classes"]["new"]["rows"]) == (23 / 24, 1)
    with pytest.raises(clozekit.InputError, match="folds must be"):
        clozekit.cross_validate(pipeline, texts, labels, folds=1)


def test_label_sets_are_scored_as_scikit_learn_scores_them():
    matrix = np.random.RandomState(0).randint(2, size=(60, 3))
    texts = [
        " ".join([f"row{n}", *np.array(["ant", "bee", "cat"])[row == 1]]) for n, row in enumerate(matrix)
    ]
    pipeline = make_pipeline(CountVectorizer(), OneVsRestClassifier(LogisticRegression(C=100)))
    estimate = clozekit.cross_validate(pipeline, texts, [text.split()[1:] for text in texts], folds=3)
    assert (estimate.rows, estimate.accuracy, estimate.micro_f1, estimate.macro_f1) == (60, 1, 1, 1)

    gold = np.vstack([1 - matrix[:5], matrix[5:]])
    result = clozekit.evaluate(pipeline.fit(texts, matrix), texts, gold)
    assert result["accuracy"] == pytest.approx(55 / 60)
    for average in "micro", "macro":
        assert result[f"{average}_f1"] == pytest.approx(f1_score(gold, matrix, average=average))
    assert [each["f1"] for each in result["classes"].values()] == [*f1_score(gold, matrix, average=None)]
