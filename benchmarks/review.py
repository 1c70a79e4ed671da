"""The figures of docs/review.md: choosing rows, finding wrong and novel ones, stated accuracy and reasons.

Frozen features are cached on disk, so with the effort "quick" a second run takes a few minutes.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import f1_score, roc_auc_score

import clozekit
from clozekit.blend.views.reuse import reusing_features
from clozekit.parts import EmbeddingView
from clozekit.runtime.explain import without_words, words_of
from clozekit.runtime.review import Review
from harness import (
    NO_CLASS,
    RECORDS,
    SEEDS,
    SHORT_TASKS,
    command,
    main,
    read,
    recorded,
    show,
    show_means,
    shuffled,
    suggested,
    timed,
)

IN_A_CLASS = f"label != '{NO_CLASS}'"
SUGGEST_ROWS = (
    dict.fromkeys(
        ["sst2", "trec", "snips", "complaints", "tweet-emotion", "tweets-hate-offensive"], (800, 500)
    )
    | dict.fromkeys(["ag-news", "issue-types", "medical", "bbc-news", "enron-spam"], (400, 300))
    | dict.fromkeys(["banking77", "clinc150"], (4000, 500))
)
"""Rows of the pool, of which each seed's sheet has three quarters, and rows of the test set."""
GIBBERISH = ["asdfgh", "?", "qwerty", "zxcvbn", "!!!", "12345", "jjjjjj", "sdfsdf sdf", "#REF!", "null"]
LONG_TAIL = "banking77"
"""Sampled so that five of its intents have three quarters of the rows."""
TARGET = 0.9


def fitted(rows, effort, seed, **more):
    return clozekit.FewShotClassifier(effort=effort, random_state=seed).fit(
        rows["text"], rows["label"], **more
    )


@command(tasks=["trec"], seeds=[13], per_class=2, most_rows=40)
@reusing_features()
def suggest(tasks=tuple(SUGGEST_ROWS), seeds=SEEDS, per_class=8, most_rows=4000, out=RECORDS / "suggest.csv"):
    """Macro F1 after four rounds of `suggest` with no audit rows, beside labelling at random."""
    quick = clozekit.FewShotClassifier(effort="quick", max_length=128, max_windows=1)

    def macro_f1(rows, test):
        predicted = np.repeat(rows["label"].iloc[0], len(test))
        if rows["label"].nunique() > 1:
            predicted = clone(quick).fit(rows["text"], rows["label"]).predict(test["text"])
        return f1_score(test["label"], predicted, labels=test["label"].unique(), average="macro")

    def run(task, per_class, most_rows, seed):
        pool, test = (
            shuffled(task, split).query(IN_A_CLASS)[: min(rows, most_rows)]
            for split, rows in zip(("train", "test"), SUGGEST_ROWS[task], strict=True)
        )
        sheet, budget = pool.sample(frac=0.75, random_state=seed), per_class * pool["label"].nunique()
        positions, _ = suggested(sheet, budget, budget // 4, classifier=quick, audit_share=0)
        at_random = [macro_f1(sheet.sample(budget, random_state=seed + draw), test) for draw in range(3)]
        return {"at_random": np.mean(at_random), "suggested": macro_f1(sheet.iloc[positions], test)}

    records = recorded(out, run, task=tasks, per_class=[per_class], most_rows=[most_rows], seed=seeds)
    for by in ["task"], []:
        show_means(records, ["per_class", "most_rows", *by], ["at_random", "suggested"])


@command(tasks=["trec"], seeds=[13], rows=40)
@reusing_features()
def flips(
    tasks=("snips", "trec", "tweet-emotion"), seeds=SEEDS, effort="quick", rows=400, out=RECORDS / "flips.csv"
):
    """How many wrong labels `check` finds, when one label in twenty is changed at random."""

    def run(effort, task, rows, seed):
        sheet, random = shuffled(task, "test", rows), np.random.RandomState(seed)
        truth = sheet["label"].tolist()
        labels, flipped = list(truth), random.choice(len(sheet), round(len(sheet) / 20), replace=False)
        for row in flipped:
            labels[row] = str(random.choice(sorted(set(truth) - {truth[row]})))
        clf = clozekit.FewShotClassifier(effort=effort, random_state=seed)
        flags, clean_flags = (
            clozekit.check(clf, sheet["text"], y, seed=seed, learning_curve=False).rows["suspect"].to_numpy()
            for y in (labels, truth)
        )
        return {
            "flips_flagged": flags[flipped].mean(),
            "flags_right": flags[flipped].sum() / max(1, flags.sum()),
            "flagged_with_no_flips": clean_flags.mean(),
        }

    records = recorded(out, run, effort=[effort], task=tasks, rows=[rows], seed=seeds)
    show_means(records, ["effort", "task", "rows"], ["flips_flagged", "flags_right", "flagged_with_no_flips"])


@command(tasks=["trec"], seeds=[13], per_class=[4], rows=8)
@reusing_features()
def withheld(
    tasks=("clinc150", "banking77", "snips", "trec", "products"),
    seeds=SEEDS,
    effort="quick",
    per_class=(2, 4, 8),
    rows=300,
    out=RECORDS / "withheld.csv",
):
    """How well `novelty` finds a quarter of up to 32 classes, which the fit never saw."""

    def run(effort, task, per_class, rows, seed):
        pool = shuffled(task, "train").query(IN_A_CLASS)
        classes = np.random.RandomState(seed).permutation(pool["label"].unique()[:32])
        pool = pool[pool["label"].isin(classes)].groupby("label").head(rows // len(classes) + 8)
        pool, unseen = pool.sample(frac=1, random_state=seed), classes[: len(classes) // 4]
        train = pool[~pool["label"].isin(unseen)].groupby("label").head(per_class)
        clf, rest = fitted(train, effort, seed), pool.drop(train.index)
        texts, is_unseen = [*rest["text"], *GIBBERISH], rest["label"].isin(unseen).to_numpy()
        vectors = clf.network_.read([(text,) for text in texts]).vectors
        # A row that is given all of the confidence goes to review only if it is novel.
        sure = np.eye(len(clf.classes_))[clf.predict_proba(texts).argmax(1)]
        reasons = Review(clf.review_).reasons(vectors, sure, replace(clf.review_cutoff(), confidence=0))
        is_novel = np.array(reasons) == "novel"
        return {
            "auroc": roc_auc_score(is_unseen, clf.novelty(rest["text"])),
            "false_alarms": is_novel[: len(rest)][~is_unseen].mean(),
            "withheld_found": is_novel[: len(rest)][is_unseen].mean(),
            "gibberish_found": is_novel[len(rest) :].mean(),
        }

    records = recorded(out, run, effort=[effort], task=tasks, per_class=per_class, rows=[rows], seed=seeds)
    measures = ["auroc", "false_alarms", "withheld_found", "gibberish_found"]
    show_means(records, ["effort", "rows", "per_class"], measures)


@command(seeds=[13], per_class=2, other=[4], oos_rows=8)
@reusing_features()
def novelty(
    seeds=SEEDS, effort="quick", per_class=8, other=(0, 50), oos_rows=500, out=RECORDS / "novelty.csv"
):
    """How well clinc150's rows of no class are told from three times as many others.

    The fit is given some such rows, labelled "other", or none.
    """

    def run(effort, per_class, other, oos_rows, seed):
        pool, test = (
            shuffled("clinc150", "train").sample(frac=1, random_state=seed),
            shuffled("clinc150", "test"),
        )
        others = pool[pool["label"] == NO_CLASS][:other].assign(label="other")
        clf = fitted(
            pd.concat([pool.query(IN_A_CLASS).groupby("label").head(per_class), others]), effort, seed
        )
        test = pd.concat([test.query(IN_A_CLASS)[: 3 * oos_rows], test[test["label"] == NO_CLASS][:oos_rows]])
        is_oos = test["label"] == NO_CLASS
        return {
            "auroc": roc_auc_score(is_oos, clf.novelty(test["text"])),
            "auroc_of_confidence": roc_auc_score(is_oos, -clf.answer(test["text"]).confidence),
        }

    records = recorded(
        out, run, effort=[effort], per_class=[per_class], other=other, oos_rows=[oos_rows], seed=seeds
    )
    show_means(records, ["effort", "per_class", "oos_rows", "other"], ["auroc", "auroc_of_confidence"])


@command(tasks=["trec"], seeds=[201], ways=["suggest"], labels=[25], sheet_rows=40, test_rows=12)
@reusing_features()
def stated_accuracy(
    tasks=(*SHORT_TASKS, LONG_TAIL),
    seeds=(201, 202, 203, 204, 205),
    effort="quick",
    ways=("even", "random", "suggest"),
    labels=(50, 100),
    sheet_rows=600,
    test_rows=300,
    out=RECORDS / "stated_accuracy.csv",
):
    """Whether the accuracies and cutoffs that a model and `check` state hold on the test set.

    Each run labels some rows of a sheet, and fits on them with the sheet's other texts. `--seeds` with no
    value prints the recorded runs' tables and trains nothing.
    """
    run = partial(stated_run, sheet_rows=sheet_rows, test_rows=test_rows)
    records = recorded(out, run, effort=[effort], seed=seeds, labels=labels, way=ways, task=tasks)
    for (revision, effort), runs in records.groupby(["revision", "effort"]):
        short = runs[runs["task"] != LONG_TAIL]
        groups = [*runs.groupby("task"), *short.groupby(["way", "labels"]), ("all", short)]
        table = pd.DataFrame([stated_summary(group) for _, group in groups], [name for name, _ in groups])
        show(table, f"Revision {revision}, effort {effort}")


def stated_run(effort, task, way, labels, seed, sheet_rows, test_rows):
    pool, test = pool_and_test(task, test_rows)
    sheet = pool.sample(sheet_rows, random_state=seed).reset_index(drop=True)
    positions, audit = list(range(labels)), None
    if way == "even":
        positions = np.argsort(sheet.groupby("label").cumcount().to_numpy(), kind="stable")[:labels].tolist()
    elif way == "suggest":
        positions, audit = suggested(sheet, labels, 25)
    rows, more = sheet.iloc[positions], {"unlabelled": sheet["text"].drop(positions), "audit": audit}
    clf = fitted(rows, effort, seed, **more)

    answers, cutoff = clf.answer(test["text"], TARGET), clf.review_cutoff(TARGET)
    right, passed = answers.prediction == test["label"].to_numpy(), ~answers.needs_review
    proven = passed & (answers.confidence >= clf.review_cutoff(TARGET, strict=True).confidence)
    record = {"accuracy": right.mean(), "stated_coverage": cutoff.coverage, "test_rows": len(test)}
    record |= {"passed": passed.sum(), "passed_right": right[passed].sum()}
    record |= {"proven": proven.sum(), "proven_right": right[proven].sum()}
    record["fit_low"], record["fit_high"] = clf.accuracy_.interval if clf.accuracy_ else (np.nan, np.nan)
    record["check_low"] = record["check_high"] = np.nan
    if effort == "quick" and way != "even":
        checked = clozekit.check(clf, rows["text"], rows["label"], **more, learning_curve=False)
        record["check_low"], record["check_high"] = checked.intervals["accuracy"]
    return record


def pool_and_test(task, test_rows, pool_rows=1000):
    train, test, random = read(task, "train"), read(task, "test"), np.random.RandomState(0)
    if task != LONG_TAIL:
        return [
            rows.iloc[random.permutation(len(rows))[:n]]
            for rows, n in ((train, pool_rows), (test, test_rows))
        ]
    sizes = train["label"].value_counts()
    common = [label for label in random.permutation(sorted(sizes.index)) if sizes[label] >= 160][:5]

    def tailed(rows, count):
        head, tail = (np.flatnonzero(rows["label"].isin(common) == side) for side in (True, False))
        chosen = np.r_[random.permutation(head)[: 3 * count // 4], random.permutation(tail)[: count // 4]]
        return rows.iloc[random.permutation(chosen)]

    return tailed(train, pool_rows), tailed(test, min(test_rows, 266))  # The five have only 200 test rows.


def stated_summary(runs):
    """Return shares in per cent, and counts of runs."""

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


@command(tasks=("trec",), rows=3, effort="quick")
def explain(
    tasks: tuple = ("snips", "trec", "complaints", "products"),
    split: str = "test",
    rows: int = 30,
    effort: str = "default",
    embedder: str = "",
) -> None:
    """How much the named words matter, beside as many random ones. `--embedder` makes that the only view."""
    results, rng = {}, np.random.default_rng(0)
    for task in tasks:
        train = shuffled(task, "train").groupby("label").head(8)
        texts = [text for text in shuffled(task, split)["text"] if text not in set(train["text"])][:rows]
        views = [EmbeddingView(embedder)] if embedder else "auto"
        clf = clozekit.FewShotClassifier(effort=effort, views=views).fit(train["text"], train["label"])
        probabilities, predicting = timed(clf.predict_proba, texts)
        found, explaining = timed(clf.explain, texts)
        drops = []
        for text, words, before in zip(texts, found["words"], probabilities, strict=True):
            random = (rng.choice(words_of((text,)), len(words), replace=False) for _ in range(5))
            after = clf.predict_proba([without_words((text,), each)[0] for each in (words, *random)])
            drops.append(100 * (before.max() - after[:, before.argmax()]))
        named, at_random = np.mean(drops, 0)[0], np.mean(drops, 0)[1:].mean()
        results[task] = {
            "Words named": found["words"].map(len).mean(),
            "Points lost without them": named,
            "Without random words": at_random,
            "Ratio": named / at_random,
            "Time, in predictions": explaining / predicting,
        }
    show(pd.DataFrame(results).T, "The predicted class's probability")


if __name__ == "__main__":
    main(globals())
