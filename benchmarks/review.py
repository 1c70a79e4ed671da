"""The figures of docs/review.md: python benchmarks/review.py MEASURE [TASK...] [--effort E]

MEASURE is novelty, withheld or flips.

Training rows are drawn from a task's pool under three seeds, and results are from a fixed sample of its test
set. Frozen features are cached on disk, so with the effort "quick" a second run takes a few minutes.
"""

import argparse
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import clozekit
from clozekit.blend.views.reuse import reusing_features
from clozekit.runtime.review import Review

TEST_ROWS, OUT_OF_SCOPE_ROWS = 500, 500
GIBBERISH = ["asdfgh", "?", "qwerty", "zxcvbn", "!!!", "12345", "jjjjjj", "sdfsdf sdf", "#REF!", "null"]
MOST_CLASSES, POOL_ROWS = 32, 300
FLIPPED_SHARE = 0.05
ROWS_TO_FLIP_IN = 400


class Remembering:
    """A fitted network that reads the same rows only once."""

    def __init__(self, network):
        self.truncated, self._read = network.truncated, cache(network.read)

    def read(self, rows, advance=None, with_vectors=True):
        return self._read(tuple(rows))


def read(task, split):
    rows = pd.read_json(Path(os.environ["CLOZEKIT_DATA"], task, f"{split}.jsonl.gz"), lines=True)
    rows = rows.rename(columns={"sentence": "text", "tweet": "text"}).drop_duplicates("text")
    return rows.sample(frac=1, random_state=0)


def drawn(task, per_class, seed, other_rows=0):
    pool = read(task, "train").sample(frac=1, random_state=seed)
    is_oos = pool["label"] == "oos"
    others = pool[is_oos].head(other_rows).assign(label="other")
    return pd.concat([pool[~is_oos].groupby("label").head(per_class), others])


def fitted(rows, seed, effort):
    clf = clozekit.FewShotClassifier(effort=effort, random_state=seed)
    return clf.fit(rows["text"], rows["label"])


def novelty(task, seed, effort):
    """How well the rows that belong to no class are told from the others, at a target of 95%."""
    test = read(task, "test")
    is_oos = test["label"] == "oos"
    test = pd.concat([test[~is_oos].head(3 * TEST_ROWS), test[is_oos].head(OUT_OF_SCOPE_ROWS)])
    labels = test["label"].to_numpy()
    is_oos = labels == "oos"
    for other_rows in 0, 50:
        clf = fitted(drawn(task, 8, seed, other_rows), seed, effort)
        answers = clf.answer(test["text"], 0.95)
        passes, predicted = ~answers.needs_review, np.array(answers.prediction)
        yield {
            "case": f"8 a class, {other_rows} other",
            "AUROC": roc_auc_score(is_oos, clf.novelty(test["text"])),
            "AUROC of confidence": roc_auc_score(is_oos, -answers.confidence),
            "pass": passes[~is_oos].mean(),
            "pass and right": (passes & (predicted == labels))[~is_oos].mean(),
            "oos pass in a class": (passes & (predicted != "other"))[is_oos].mean(),
            "oos pass as other": (passes & (predicted == "other"))[is_oos].mean(),
        }


def withheld(task, seed, effort):
    """How well `novelty` finds a quarter of the classes, which the fit never saw. It reads the pool alone."""
    pool = read(task, "train").query("label != 'oos'")
    classes = np.random.RandomState(seed).permutation(pool["label"].unique()[:MOST_CLASSES])
    pool = pool[pool["label"].isin(classes)].groupby("label").head(POOL_ROWS // len(classes) + 8)
    pool, unseen = pool.sample(frac=1, random_state=seed), classes[: len(classes) // 4]
    for per_class in (2, 4, 8) if effort == "quick" else (8,):
        rows = pool[~pool["label"].isin(unseen)].groupby("label").head(per_class)
        clf, rest = fitted(rows, seed, effort), pool.drop(rows.index)
        clf.network_ = Remembering(clf.network_)
        texts, is_unseen = [*rest["text"], *GIBBERISH], rest["label"].isin(unseen).to_numpy()
        vectors = clf.network_.read([(text,) for text in texts]).vectors
        # A row that is given all of the confidence goes to review only if it is novel.
        sure = np.eye(len(clf.classes_))[clf.predict_proba(texts).argmax(1)]
        any_confidence = replace(clf.review_cutoff(), confidence=0)
        is_novel = np.array(Review(clf.review_).reasons(vectors, sure, any_confidence)) == "novel"
        yield {
            "case": f"{per_class} a class",
            "AUROC": roc_auc_score(is_unseen, clf.novelty(texts)[: len(rest)]),
            "false alarms": is_novel[: len(rest)][~is_unseen].mean(),
            "withheld rows found": is_novel[: len(rest)][is_unseen].mean(),
            "gibberish found": is_novel[len(rest) :].mean(),
        }


def flips(task, seed, effort):
    """How many planted wrong labels `check` finds. The seed chooses them, and deals the folds."""
    rows = read(task, "test").head(ROWS_TO_FLIP_IN)
    rng, truth = np.random.RandomState(seed), rows["label"].tolist()
    labels, flipped = list(truth), rng.choice(len(rows), round(FLIPPED_SHARE * len(rows)), replace=False)
    for row in flipped:
        labels[row] = str(rng.choice(sorted(set(truth) - {truth[row]})))
    clf = clozekit.FewShotClassifier(effort=effort, random_state=seed)
    flags, clean_flags = (
        clozekit.check(clf, rows["text"], y, seed=seed, learning_curve=False).rows["suspect"].to_numpy()
        for y in (labels, truth)
    )
    yield {
        "case": f"{len(rows)} rows",
        "flips flagged": flags[flipped].mean(),
        "flags right": flags[flipped].sum() / max(1, flags.sum()),
        "flagged with no flips": clean_flags.mean(),
    }


TASKS = {
    novelty: ["clinc150"],
    withheld: ["clinc150", "banking77", "snips", "trec", "products"],
    flips: ["snips", "trec", "tweet-emotion"],
}


def summary(runs, by):
    """In per cent. Accuracy is over all rows that pass, since a run in which none does has no accuracy."""
    means = runs.groupby(by, sort=False).mean(numeric_only=True)
    if "pass" in means:
        means["their accuracy"] = means.pop("pass and right") / means["pass"]
    return (100 * means).round(1).to_string()


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in TASKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--seeds", type=int, nargs="+", default=[13, 21, 42])
    options = parser.parse_args()
    measure = measures[options.measure]
    with reusing_features():
        runs = pd.DataFrame(
            {"task": task} | run
            for task in options.tasks or TASKS[measure]
            for seed in options.seeds
            for run in measure(task, seed, options.effort)
        )
    print(summary(runs, ["case", "task"]), summary(runs, "case"), sep="\n\n")
