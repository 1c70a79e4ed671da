"""`blend` with any number of labels for a row."""

import random

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score

import clozekit
import tiny
from clozekit import InputError

TOPICS = ["cast", "music", "plot"]


def rows(count, seed):
    """A row has the topics that it names, apart from one label in ten, which is wrong."""
    rng = random.Random(seed)
    named = [[topic for topic in TOPICS if rng.random() < 0.4] for _ in range(count)]
    texts = [" ".join([*rng.choices(tiny.GOOD + tiny.BAD, k=3), *topics]) for topics in named]
    return texts, [
        [topic for topic in TOPICS if (topic in topics) != (rng.random() < 0.1)] for topics in named
    ]


def matrix(lists):
    return np.array([[topic in each for topic in TOPICS] for each in lists], dtype=int)


TEXTS, LISTS = rows(150, seed=0)


def test_it_learns_each_label_with_calibrated_probabilities(make, tmp_path):
    fitted, (texts, lists) = make("blend").fit(TEXTS, LISTS), rows(600, seed=1)
    predicted, probabilities = fitted.predict(texts), fitted.predict_proba(texts)
    assert f1_score(matrix(lists), matrix(predicted), average="micro") > 0.8
    assert [] in predicted and TOPICS in predicted
    confidence, is_right = np.maximum(probabilities, 1 - probabilities), matrix(predicted) == matrix(lists)
    assert confidence.mean() == pytest.approx(is_right.mean(), abs=0.05)
    assert fitted.score(texts, lists) == is_right.all(1).mean()
    assert fitted.predict([]) == []
    fitted.save(tmp_path / "saved")
    assert clozekit.load(tmp_path / "saved", precision="fp32").predict(texts) == predicted


@pytest.mark.parametrize(
    "form", [np.array, csr_matrix, np.ndarray.tolist, lambda y: pd.DataFrame(y, columns=TOPICS)]
)
def test_a_matrix_gives_a_matrix(make, form):
    expected = matrix(make("blend").fit(TEXTS, LISTS).predict(TEXTS))
    assert np.array_equal(
        make("blend", labels=TOPICS).fit(TEXTS, form(matrix(LISTS))).predict(TEXTS), expected
    )


def test_a_tables_columns_keep_their_order_and_an_empty_one_is_still_a_class(make):
    table = pd.DataFrame(matrix(LISTS), columns=TOPICS).assign(awards=0)[["plot", "awards", "cast", "music"]]
    fitted = make("blend").fit(TEXTS, table)
    assert fitted.classes_.tolist() == list(table)
    assert (fitted.predict(TEXTS) == table).mean().min() > 0.8


def test_scikit_learn_scores_it(make):
    assert cross_val_score(make("blend"), TEXTS, matrix(LISTS), cv=2, scoring="f1_micro").min() > 0.7


def test_a_study_compares_it(make):
    study = clozekit.compare((TEXTS, LISTS), {"blend": make("blend"), "tfidf": "tfidf"}, k=16, seeds=13)
    assert (study.failures, set(study.results["metric"])) == ([], {"micro_f1"})
    assert study.results["score"].min() > 0.6


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, ["cast", *LISTS[1:]], "but row 0 holds 'cast'"),
        ({}, [[]] * 150, "at least two classes"),
        ({}, [["cast", 1], *LISTS[1:]], "one type for all labels"),
        ({}, matrix(LISTS) * 2, "only 0 and 1"),
        ({"labels": ["a1", "b2"]}, matrix(LISTS), "The columns of y"),
        ({"class_weight": "balanced"}, LISTS, "one label a row"),
    ],
)
def test_mistakes(make, settings, y, message):
    with pytest.raises(InputError, match=message):
        make("blend", **settings).check_input(TEXTS, y)


def test_a_matrixs_columns_follow_labels_in_the_order_given(make):
    names = ["urgent", "billing", "refund"]
    fitted = make("blend", labels=names).fit(TEXTS, matrix(LISTS))
    assert fitted.network_.views[-1].names_ == names


@pytest.mark.parametrize("fitted_on", [LISTS, matrix(LISTS), pd.DataFrame(matrix(LISTS), columns=TOPICS)])
def test_every_form_of_y_scores_the_same(make, fitted_on):
    fitted, table = make("blend").fit(TEXTS, fitted_on), pd.DataFrame(matrix(LISTS), columns=TOPICS)
    expected = (fitted.predict_proba(TEXTS).round() == matrix(LISTS)).all(1).mean()
    for y in [matrix(LISTS), *([LISTS, table[TOPICS[::-1]]] if "cast" in fitted.classes_.tolist() else [])]:
        assert fitted.score(TEXTS, y) == clozekit.evaluate(fitted, TEXTS, y)["accuracy"] == expected


def test_classes_may_be_integers(make):
    numbers = [[10 * TOPICS.index(topic) for topic in topics] for topics in LISTS]
    assert make("blend").fit(TEXTS, numbers).classes_.tolist() == [0, 10, 20]
    assert clozekit.cross_validate(make("blend"), TEXTS, matrix(LISTS), folds=2).micro_f1 > 0.7
