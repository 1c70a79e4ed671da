"""Labelling by `suggest` beside labelling at random: CLOZEKIT_DATA=DIR python benchmarks/suggest.py [TASK...]

Each seed draws a sheet from the task's pool. The budget of 8 labels for each class is spent in four rounds,
with no audit rows and no word of the classes' names. A quick fit on those labels is scored on the test set.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import f1_score

import clozekit
from clozekit.blend.views.reuse import reusing_features
from review import read

SEEDS, ROUNDS, RANDOM_DRAWS = (13, 21, 42), 4, 3
SHORT, LONG, MANY_CLASSES = (800, 500), (400, 300), (4000, 500)
"""Rows of the pool, of which each seed's sheet has three quarters, and rows of the test set."""
TASKS = (
    dict.fromkeys(["sst2", "trec", "snips", "complaints", "tweet-emotion", "tweets-hate-offensive"], SHORT)
    | dict.fromkeys(["ag-news", "issue-types", "medical", "bbc-news", "enron-spam"], LONG)
    | dict.fromkeys(["banking77", "clinc150"], MANY_CLASSES)
)
QUICK = clozekit.FewShotClassifier(effort="quick", max_length=128, max_windows=1)


def suggested(sheet: pd.DataFrame, budget: int) -> list[int]:
    labels: list[str | None] = [None] * len(sheet)
    for _ in range(ROUNDS):
        for row in clozekit.suggest(sheet["text"], budget // ROUNDS, QUICK, y=labels, audit_share=0):
            labels[row] = sheet["label"].iloc[row]
    return [row for row, label in enumerate(labels) if label is not None]


def scores(rows: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    if rows["label"].nunique() > 1:
        answers = clone(QUICK).fit(rows["text"], rows["label"]).answer(test["text"])
        predicted, confidence = np.array(answers.prediction), answers.confidence.mean()
    else:
        predicted, confidence = np.repeat(rows["label"].iloc[0], len(test)), 1.0
    macro_f1 = f1_score(test["label"], predicted, labels=test["label"].unique(), average="macro")
    return {"macro F1": macro_f1, "accuracy": (predicted == test["label"]).mean(), "confidence": confidence}


def measure(task: str) -> pd.Series:
    pool, test = (
        read(task, split).query("label != 'oos'").head(rows)
        for split, rows in zip(("train", "test"), TASKS[task], strict=True)
    )
    budget, runs = 8 * pool["label"].nunique(), []
    for seed in SEEDS:
        sheet = pool.sample(frac=0.75, random_state=seed)
        draws = [sheet.sample(budget, random_state=seed + draw) for draw in range(RANDOM_DRAWS)]
        at_random = np.mean([scores(rows, test)["macro F1"] for rows in draws])
        runs.append({"at random": at_random} | scores(sheet.iloc[suggested(sheet, budget)], test))
    return 100 * pd.DataFrame(runs).mean()


if __name__ == "__main__":
    with reusing_features():
        results = pd.DataFrame({task: measure(task) for task in sys.argv[1:] or TASKS}).T
    results.insert(2, "gain", results["macro F1"] - results["at random"])
    results.loc["mean"] = results.mean()
    print(results.round(1).to_string())
