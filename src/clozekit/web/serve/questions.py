"""What a request asks of the model about each of its rows. Requests with equal questions share a batch."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from clozekit.runtime.answers import Answers
from clozekit.runtime.explain import ExampleIndex
from clozekit.runtime.predictor import Predictor
from clozekit.runtime.rows import Row
from clozekit.text import JsonObject

Record = JsonObject
"""A row's "prediction" and "confidence", with whatever else was asked."""


class Question(Protocol):
    def ask(self, model: Predictor, rows: list[Row]) -> list[Record]:
        """Return a record for each row."""


@dataclass(frozen=True)
class PredictionsQuestion:
    """With a target, it adds whether each row needs review, and the "reason"."""

    target_accuracy: float | None = None
    strict: bool = False

    def ask(self, model: Predictor, rows: list[Row]) -> list[Record]:
        answers = model.answer(rows, self.target_accuracy, self.strict)
        if answers.reason is None:
            return answers.records()
        return [each | {"reason": why} for each, why in zip(answers.records(), answers.reason, strict=True)]


@dataclass(frozen=True)
class ExplanationsQuestion(PredictionsQuestion):
    examples: ExampleIndex | None = field(default=None, compare=False)

    def ask(self, model: Predictor, rows: list[Row]) -> list[Record]:
        return model.explanations(rows, self.target_accuracy, self.strict, self.examples)


@dataclass(frozen=True)
class ScoresQuestion:
    """It adds the likeliest classes' "scores", as Hugging Face's text classification lists them."""

    top_k: int | None = None

    def ask(self, model: Predictor, rows: list[Row]) -> list[Record]:
        labels, probabilities = list(map(str, model.classes_.tolist())), model.predict_proba(rows)
        records = Answers.of(model, probabilities).records()
        for record, row in zip(records, probabilities, strict=True):
            likeliest = np.argsort(-row, kind="stable")[: self.top_k]
            record["scores"] = [
                {"label": labels[column], "score": float(row[column])} for column in likeliest
            ]
        return records
