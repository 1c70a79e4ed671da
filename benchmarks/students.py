"""The students beside their teacher and two peers: CLOZEKIT_DATA=DIR python benchmarks/students.py [TASK...]

The teacher learns from 8 rows of each class. The students get those rows, and the others with no labels.
The peers need `pip install setfit model2vec skeletoken`.
"""

import argparse
import os
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import clozekit
from clozekit.data.examples import Examples
from clozekit.data.splits import distinct
from clozekit.io.sources.reading import read_examples
from clozekit.models.hardware import Hardware
from clozekit.registry import DEFAULT_STUDENT
from rival import SetFit

TASKS = ["trec", "snips", "complaints", "tweet-emotion"]
ROWS_FOR_A_CLASS = 8
TARGET_ACCURACY = 0.9
Results = dict[str, dict[str, float]]


class ReadOnce:
    """A teacher that reads the texts for its first student, and gives the others the same answers."""

    def __init__(self, teacher: Any) -> None:
        self.teacher, self.known, self.seconds = teacher, {}, 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.teacher, name)

    def predict_proba(self, X: Any) -> np.ndarray:
        texts = np.ravel(X).tolist()
        if new := [text for text in texts if text not in self.known]:
            probabilities, seconds = timed(self.teacher.predict_proba, new)
            self.known.update(zip(new, probabilities, strict=True))
            self.seconds += seconds
        return np.array([self.known[text] for text in texts])


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def shuffled(task: str, split: str, most: int | None = None) -> Examples:
    examples = read_examples(Path(os.environ["CLOZEKIT_DATA"], task, f"{split}.jsonl.gz"))
    return examples.take(np.random.RandomState(0).permutation(len(examples))[:most])


def training_texts(task: str, most: int) -> tuple[list[str], list[Any]]:
    """Texts that the test set lacks, with the labels of each class's first rows and None for the others."""
    pool, seen, labels = distinct(shuffled(task, "train"), apart_from=shuffled(task, "test")), Counter(), []
    for label in pool.labels[:most]:
        seen[label] += 1
        labels.append(label if seen[label] <= ROWS_FOR_A_CLASS else None)
    return [text for (text,) in pool.rows[:most]], labels


def labelled(texts: list[str], labels: list[Any]) -> tuple[list[str], list[Any]]:
    rows = [number for number, label in enumerate(labels) if label is not None]
    return [texts[row] for row in rows], [labels[row] for row in rows]


def predictions(load: Callable[[], Any], texts: list[str], repeats: int) -> tuple[np.ndarray, float]:
    """With the rows a second. Each repeat loads the model again, since the static student remembers words."""
    times = []
    for _ in range(repeats):
        model = load()
        model.predict(["A first call prepares the weights."])
        predicted, seconds = timed(model.predict, texts)
        times.append(seconds)
    return np.asarray(predicted), len(texts) / median(times)


def fit_model2vec(vectors: Any, texts: list[str], labels: list[str]) -> Any:
    from model2vec.train import StaticModelForClassification

    return StaticModelForClassification.from_static_model(model=vectors).fit(texts, labels).to_pipeline()


def measure(task: str, options: argparse.Namespace, peers: dict[str, Any]) -> Results:
    (texts, labels), test = training_texts(task, options.texts), shuffled(task, "test", options.test_rows)
    test_texts, gold = [text for (text,) in test.rows], np.array(test.labels)
    teacher = ReadOnce(clozekit.FewShotClassifier(effort=options.teacher).fit(*labelled(texts, labels)))
    guesses = teacher.classes_[teacher.predict_proba(texts).argmax(1)].tolist()
    if task == options.tasks[0]:
        teacher.save(options.out / task / "teacher")
    results: Results = {"teacher": {}}
    answers = {"teacher": predictions(lambda: teacher.teacher, test_texts, 1)}
    for name in "student", "static":
        student, seconds = timed(clozekit.distill, teacher, texts, labels, static=name == "static")
        student.save(folder := options.out / task / name)
        answers[name] = predictions(partial(clozekit.load, folder), test_texts, 3)
        reviewed = student.answer(test_texts, TARGET_ACCURACY)
        is_right, passes = np.array(reviewed.prediction) == gold, ~reviewed.needs_review
        results[name] = {
            "Seconds to distil": teacher.seconds + seconds,
            "Mean confidence": 100 * reviewed.confidence.mean(),
            "Passed at a target of 90%": 100 * passes.mean(),
            "Accuracy of those": 100 * is_right[passes].mean() if passes.any() else np.nan,
        }
    if peers:
        targets = [guess if label is None else label for label, guess in zip(labels, guesses, strict=True)]
        model2vec = fit_model2vec(peers["vectors"], texts, targets)
        answers["model2vec"] = predictions(lambda: model2vec, test_texts, 3)
        results["SetFit"] = {"Rows a second": predictions(lambda: peers["SetFit"], test_texts, 1)[1]}
    for name, (predicted, speed) in answers.items():
        results.setdefault(name, {}).update(
            {
                "Accuracy": 100 * (predicted == gold).mean(),
                "Agreement": 100 * (predicted == answers["teacher"][0]).mean(),
                "Rows a second": speed,
            }
        )
    for result in results.values():
        for other in results.keys() & {"teacher", "SetFit"}:
            result[f"Speed over {other}"] = result["Rows a second"] / results[other]["Rows a second"]
    return results


def load_peers() -> dict[str, Any]:
    """model2vec starts from the students' own encoder. SetFit is only timed, so one step trains it."""
    from model2vec.distill import distill

    setfit = SetFit(max_steps=1).fit(["good", "fine", "bad", "dull"], ["a", "a", "b", "b"])
    return {"SetFit": setfit, "vectors": distill(DEFAULT_STUDENT)}


def markdown(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, str):
            return value
        return "" if pd.isna(value) else f"{value:,.{int(value < 200)}f}"

    rows = [["", *table.columns], *([name, *map(cell, row)] for name, row in table.iterrows())]
    first, *others = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([first, "|---|" + "--:|" * len(table.columns), *others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, help="Each has one text and one label a row.")
    parser.add_argument(
        "--out", type=Path, default=Path("build/students"), help="Where the models are saved."
    )
    parser.add_argument("--teacher", default="default", help="Its effort.")
    parser.add_argument("--texts", type=int, default=3000)
    parser.add_argument("--test-rows", type=int, default=1000)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    hardware = Hardware.choose()
    print(f"{hardware.description()}, {hardware.precision}")
    peers, tables = {} if options.no_peers else load_peers(), {}
    for task in options.tasks:
        tables[task] = pd.DataFrame(measure(task, options, peers))
        print(f"\n{task}\n\n{markdown(tables[task])}", flush=True)
    print(f"\nMean\n\n{markdown(pd.concat(tables).groupby(level=1, sort=False).mean())}")


if __name__ == "__main__":
    main()
