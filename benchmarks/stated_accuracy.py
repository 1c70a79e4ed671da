"""Whether the accuracies and cutoffs that clozekit states are true: python benchmarks/stated_accuracy.py

Each run labels some rows of a 600-row sheet, fits on them with the sheet's other texts, and compares what the
model and `check` say with a sample of the task's test set. Runs are added to a CSV file, so it can resume.
"""

import argparse
import os
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import clozekit
from clozekit.blend.views.reuse import reusing_features

TASKS = (
    *("app-reviews", "patient-themes", "shop-intents", "citation-intent", "drug-events", "climate-stance"),
    *("dialogue-acts", "products", "crisis-tweets", "complaints", "trec", "snips"),
)
LONG_TAIL = "banking77"
"""Sampled so that five of its intents have three quarters of the rows."""
WAYS, BUDGETS = ("even", "random", "suggest"), (50, 100)
POOL_ROWS, SHEET_ROWS, TEST_ROWS, ROWS_IN_A_ROUND = 1000, 600, 300, 25
TARGET = 0.9
RUN = ["effort", "task", "way", "labels", "seed"]


def read(task, split):
    rows = pd.read_json(Path(os.environ["CLOZEKIT_DATA"], task, f"{split}.jsonl.gz"), lines=True)
    return rows[["text", "label"]]


def pool_and_test(task):
    train, test, random = read(task, "train"), read(task, "test"), np.random.RandomState(0)
    if task != LONG_TAIL:
        return [
            rows.iloc[random.permutation(len(rows))[:n]]
            for rows, n in ((train, POOL_ROWS), (test, TEST_ROWS))
        ]
    sizes = train["label"].value_counts()
    common = [label for label in random.permutation(sorted(sizes.index)) if sizes[label] >= 160][:5]

    def tailed(rows, count):
        head, tail = (np.flatnonzero(rows["label"].isin(common) == side) for side in (True, False))
        chosen = np.r_[random.permutation(head)[: 3 * count // 4], random.permutation(tail)[: count // 4]]
        return rows.iloc[random.permutation(chosen)]

    return tailed(train, POOL_ROWS), tailed(test, 266)  # The five have only 200 test rows.


def labelled(way, budget, sheet):
    """The positions of the rows to label, and which of them are audit rows."""
    if way == "random":
        return list(range(budget)), None
    if way == "even":
        return np.argsort(sheet.groupby("label").cumcount().to_numpy(), kind="stable")[:budget].tolist(), None
    positions, audit = [], []
    while len(positions) < budget:
        y = sheet["label"].where(sheet.index.isin(positions))
        new, are_audit = clozekit.suggest(sheet["text"], ROWS_IN_A_ROUND, y=y, return_audit=True)
        positions, audit = positions + new, audit + are_audit
    return positions, audit


def run(effort, task, way, budget, seed):
    pool, test = pool_and_test(task)
    sheet = pool.sample(SHEET_ROWS, random_state=seed).reset_index(drop=True)
    positions, audit = labelled(way, budget, sheet)
    X, y, others = sheet["text"][positions], sheet["label"][positions], sheet["text"].drop(positions)
    clf = clozekit.FewShotClassifier(effort=effort, random_state=seed).fit(
        X, y, unlabelled=others, audit=audit
    )

    answers, cutoff = clf.answer(test["text"], TARGET), clf.review_cutoff(TARGET)
    right, passed = answers.prediction == test["label"].to_numpy(), ~answers.needs_review
    proven = passed & (answers.confidence >= clf.review_cutoff(TARGET, strict=True).confidence)
    record = dict(zip(RUN, (effort, task, way, budget, seed), strict=True)) | {"accuracy": right.mean()}
    record |= {"stated_coverage": cutoff.coverage, "test_rows": len(test)}
    record |= {"passed": passed.sum(), "passed_right": right[passed].sum()}
    record |= {"proven": proven.sum(), "proven_right": right[proven].sum()}
    record["fit_low"], record["fit_high"] = clf.accuracy_.interval if clf.accuracy_ else (np.nan, np.nan)
    record["check_low"] = record["check_high"] = np.nan
    if effort == "quick" and way != "even":
        checked = clozekit.check(clf, X, y, unlabelled=others, audit=audit, learning_curve=False)
        record["check_low"], record["check_high"] = checked.intervals["accuracy"]
    return record


def summary(runs):
    """In per cent, but for the counts of runs."""

    def holds(source):
        stated = runs.dropna(subset=f"{source}_low").query("way != 'even'")
        return 100 * stated["accuracy"].between(stated[f"{source}_low"], stated[f"{source}_high"]).mean()

    coverage = runs["passed"] / runs["test_rows"]
    return pd.Series(
        {
            "runs": len(runs),
            "accuracy": 100 * runs["accuracy"].mean(),
            "rows that pass": 100 * coverage.mean(),
            "stated to pass": 100 * runs["stated_coverage"].mean(),
            "passed rows right": 100 * runs["passed_right"].sum() / (runs["passed"].sum() or np.nan),
            "mean over runs": 100 * (runs["passed_right"] / runs["passed"]).mean(),
            "proofs": (runs["proven"] > 0).sum(),
            "false proofs": (runs["proven_right"] < TARGET * runs["proven"]).sum(),
            "fit's interval holds": holds("fit"),
            "check's interval holds": holds("check"),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*TASKS, LONG_TAIL])
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--labels", type=int, nargs="+", default=BUDGETS)
    parser.add_argument("--seeds", type=int, nargs="*", default=[201, 202, 203, 204, 205])
    parser.add_argument("--out", type=Path, default=Path("benchmarks/records/stated_accuracy.csv"))
    options = parser.parse_args()

    done = (
        set(pd.read_csv(options.out)[RUN].itertuples(index=False, name=None))
        if options.out.exists()
        else set()
    )
    with reusing_features():
        for seed, budget, way, task in product(options.seeds, options.labels, WAYS, options.tasks):
            if (key := (options.effort, task, way, budget, seed)) not in done:
                record = pd.DataFrame([run(*key)]).round(4)
                record.to_csv(options.out, mode="a", header=not options.out.exists(), index=False)

    for effort, runs in pd.read_csv(options.out).groupby("effort"):
        short = runs[runs["task"] != LONG_TAIL]
        by_task, by_way = runs.groupby("task"), short.groupby(["way", "labels"])
        table = pd.DataFrame(
            {str(name): summary(group) for name, group in [*by_task, *by_way, ("all", short)]}
        )
        print(f"Effort {effort}\n{table.T.round(1).to_string()}\n")


if __name__ == "__main__":
    main()
