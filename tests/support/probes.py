"""Methods that watch a study from the inside, or misbehave in it."""

import time
from pathlib import Path

from sklearn.base import BaseEstimator

from clozekit.methods.tfidf import TfidfClassifier
from tiny import GOOD

SEEN = []
"""What the spies were given: (step, texts, settings)."""


class Spy(BaseEstimator):
    def __init__(self, tag=None, random_state=None):
        self.tag, self.random_state = tag, random_state

    def fit(self, X, y):
        SEEN.append(("fit", list(X), self.get_params()))
        self.label_ = y[0]
        return self

    def predict(self, X):
        SEEN.append(("predict", list(X), self.get_params()))
        return [self.label_] * len(X)


class ValidatingSpy(Spy):
    def fit(self, X, y, validation=None):
        SEEN.append(("validation", list(validation[0]), self.get_params()))
        return super().fit(X, y)


class OnDevice(Spy):
    """Looks to a study like a method with a pretrained model."""

    def __init__(self, model="pretrained", device="auto"):
        self.model, self.device = model, device


class Tunable(BaseEstimator):
    """Gets one more row of the toy task right for each setting that is the ideal one."""

    def __init__(self, batch_size=4, learning_rate=2e-5, weight_decay=0.01):
        self.batch_size, self.learning_rate, self.weight_decay = batch_size, learning_rate, weight_decay

    def fit(self, X, y):
        SEEN.append(("fit", list(X), self.get_params()))
        return self

    def predict(self, X):
        SEEN.append(("predict", list(X), self.get_params()))
        wrong = (self.batch_size != 8) + (self.learning_rate != 5e-5) + (self.weight_decay != 0.1)
        is_good = [bool(set(text.split()) & set(GOOD)) != (row < wrong) for row, text in enumerate(X)]
        return ["positive" if good else "negative" for good in is_good]


class FailsWhileFileExists(TfidfClassifier):
    def fit(self, X, y):
        if Path("broken").exists():
            raise RuntimeError("It is broken.\nAt length.")
        return super().fit(X, y)


class Slow(Spy):
    """Notes each fit in a file, and lasts long enough for two processes to meet."""

    def fit(self, X, y):
        with Path("fits.log").open("a") as log:
            print(self.random_state, file=log)
        time.sleep(0.3)
        return super().fit(X, y)
