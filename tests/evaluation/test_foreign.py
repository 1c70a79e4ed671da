"""Other libraries' multi-label classifiers, as `distill`, `check` and a study read them."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import clozekit
from clozekit import InputError
from clozekit.deploy.students.training_set import Teacher
from clozekit.evaluation.adapter import by_class, classes_of, predict_labels, predict_probabilities
from clozekit.evaluation.predictions import predictions_of

TEXTS = [f"{word} number{number}" for number in range(10) for word in ("film", "plot")]
MATRIX = np.array([[0, 1, "film" in text, "plot" in text] for text in TEXTS])
"""The first class is never present, and the second always."""
CLASSES = ["never", "always", "film", "plot"]


def tree():
    return DecisionTreeClassifier(random_state=0)


def with_words(head):
    return make_pipeline(CountVectorizer(vocabulary=["film", "plot"]), head)


class Reshaped(BaseEstimator):
    """It knows the answers, and gives them in the forms that it is told to."""

    def __init__(self, probabilities=np.array, labels=np.array):
        self.probabilities, self.labels = probabilities, labels

    def fit(self, X, y):
        self.classes_ = np.arange(y.shape[1])
        return self

    def predict(self, X):
        return self.labels(MATRIX[: len(X)])

    def predict_proba(self, X):
        return self.probabilities(MATRIX.astype(float))


def tables(matrix):
    return np.stack([1 - matrix.T, matrix.T], axis=2)


@pytest.mark.filterwarnings("ignore:Label .* is present in all training examples")
@pytest.mark.parametrize(
    "model",
    [
        with_words(RandomForestClassifier(5, random_state=0)),
        with_words(KNeighborsClassifier(3)),
        with_words(MultiOutputClassifier(tree())),
        with_words(OneVsRestClassifier(tree())),
        Reshaped(csr_matrix, csr_matrix),
        Reshaped(tables),
        Reshaped(lambda matrix: tuple(tables(matrix))),
        Reshaped(lambda matrix: (matrix * (1 + 1e-9)).tolist(), lambda matrix: matrix.astype(bool)),
    ],
)
def test_every_reader_gets_each_class_right(model):
    model.fit(TEXTS, MATRIX)
    assert classes_of(model) == [0, 1, 2, 3]
    teacher = Teacher.of(model, TEXTS)
    np.testing.assert_array_equal(teacher.probabilities(teacher.rows(TEXTS)), MATRIX)
    predictions = predictions_of(model, TEXTS, CLASSES, multi_label=True)
    np.testing.assert_array_equal(predictions.probabilities, MATRIX)
    assert predictions.labels == [("always", "film"), ("always", "plot")] * 10


def test_a_class_that_every_row_has_is_certain_in_check_and_in_a_study():
    lists, forest = [["always", text.split()[0]] for text in TEXTS], RandomForestClassifier(5, random_state=0)
    rows = clozekit.check(with_words(forest), TEXTS, lists, folds=2, learning_curve=False).rows
    assert (rows["confidence"].tolist(), rows["suspect"].any()) == ([1] * 20, False)
    methods = {"forest": with_words(forest), "prior": DummyClassifier()}
    results = clozekit.compare((TEXTS, lists), methods, k=4, seeds=[13], progress=False).results
    assert results.set_index("method").loc["forest", ["score", "calibration_error"]].tolist() == [1, 0]
    assert results["calibration_error"].notna().all()


@pytest.mark.parametrize(
    "wrong",
    [
        lambda matrix: matrix[:, :3],
        lambda matrix: matrix[:5],
        lambda matrix: matrix * 2,
        lambda matrix: matrix * np.nan,
        lambda matrix: list(tables(matrix)[:, :, :1]),
    ],
)
def test_what_is_no_probability_for_each_class_is_refused(wrong):
    model = Reshaped(wrong).fit(TEXTS, MATRIX)
    with pytest.raises(InputError, match="must give a probability"):
        by_class(predict_probabilities(model, TEXTS, True), model, CLASSES, True)


def test_a_matrix_with_a_column_too_few_is_refused():
    with pytest.raises(InputError, match="20 rows by 4 classes"):
        predict_labels(Reshaped(labels=lambda matrix: matrix[:, :3]), TEXTS, CLASSES, True)
