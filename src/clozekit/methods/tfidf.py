"""A floor for studies: what word counts alone can do."""

from dataclasses import dataclass
from typing import ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

from clozekit.data.inputs import Labels, Texts, as_rows, as_table
from clozekit.data.label_inputs import as_labels
from clozekit.errors import InputError
from clozekit.labels import Label

_NO_REVIEW = "tfidf is a baseline for studies, and cannot judge novelty or a target. Use FewShotClassifier."


@dataclass(eq=False, repr=False)
class TfidfClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression on the TF-IDF of words and word pairs.

    Given a list of labels for each row, it fits one regression for each class, and predicts such lists.
    """

    C: float = 10.0

    accepts_multi_label: ClassVar[bool] = True
    revision: ClassVar[int] = 1

    def fit(self, X: Texts, y: Labels) -> Self:
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
        head, labels = LogisticRegression(C=self.C, max_iter=1000), as_labels(y, "y")
        self.binarizer_ = None
        if any(isinstance(each, tuple) for each in labels):
            self.binarizer_ = MultiLabelBinarizer()
            y = self.binarizer_.fit_transform(labels)
            # Each class is absent from most rows, so without weights it would hardly ever be predicted.
            head = OneVsRestClassifier(head.set_params(class_weight="balanced"))
        self.pipeline_ = make_pipeline(words, head).fit(_texts(X), y)
        self.classes_ = (self.binarizer_ or self.pipeline_).classes_
        return self

    def predict(self, X: Texts) -> NDArray[np.generic] | list[list[Label]]:
        predicted = self.pipeline_.predict(_texts(X))
        if self.binarizer_ is None:
            return predicted
        return [self.classes_[row == 1].tolist() for row in predicted]

    def predict_proba(self, X: Texts) -> NDArray[np.float64]:
        return self.pipeline_.predict_proba(_texts(X))

    def needs_review(self, X: Texts, target_accuracy: float = 0.95, strict: bool = False) -> NoReturn:
        raise InputError(_NO_REVIEW)

    def novelty(self, X: Texts) -> NoReturn:
        raise InputError(_NO_REVIEW)


def _texts(X: Texts) -> list[str]:
    """One normalised string for each row. A pair is joined."""
    table = as_table(X)
    return ["\n".join(row) for row in as_rows(table, list(table.columns))]
