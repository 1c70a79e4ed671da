"""How accurate the default method is: beside SetFit, with no labels, and with several labels for a row."""

from dataclasses import replace
from unittest.mock import patch

from sklearn.metrics import accuracy_score, f1_score

import clozekit
from clozekit.blend.views.reuse import reusing_features
from clozekit.data.examples import Examples
from clozekit.data.splits import stratified_sample
from clozekit.io.sources.datasets import load_dataset
from clozekit.metrics import indicator_matrix, multi_label_calibration_error
from harness import (
    NO_CLASS,
    RECORDS,
    ROOT,
    SEEDS,
    SHORT_TASKS,
    command,
    folder,
    main,
    partly_labelled,
    read,
    recorded,
    show_means,
    shuffled,
    suggested,
)
from rival import MPNET, FrozenE5, SetFit, UnpaddedSetFit, nearest_names

UNSEEN = ("complaints", "trec", "snips", "issue-types", "medical", "bbc-news")
WELL_KNOWN = ("sst2", "trec", "tweet-emotion", "ag-news", "mnli-matched", "banking77")

# SetFit's stored runs take many hours to repeat, and were drawn from pools that keep their near repeats. A
# study now passes over those, and so would take the stored runs for runs on other data.
on_the_stored_splits = patch(
    "clozekit.study.planning.design.load_dataset", lambda *given: replace(load_dataset(*given), groups=None)
)


def labelled(task, way, seed, sheet_rows):
    """Return the labelled rows, with a column `audit`, and the texts of a sheet in the task's natural mix.

    `way` is "names", or a number and "each", "random" or "suggested", as in "8-each".
    """
    pool = partly_labelled(task, most=None, per_class=10**9).sample(frac=1, random_state=seed)
    sheet, (count, _, kind) = pool[:sheet_rows].reset_index(drop=True), way.partition("-")
    if kind == "suggested":
        with reusing_features():
            positions, audit = suggested(sheet, int(count), rows_in_a_round=10)
        return sheet.iloc[positions].assign(audit=audit), sheet["text"]
    rows = pool.groupby("label").head(int(count)) if kind == "each" else sheet[: int(count) if kind else 0]
    return rows.assign(audit=kind == "random"), sheet["text"]


def natural_scores(estimator, task, test_rows):
    test = shuffled(task, "test", test_rows)
    predicted = estimator.predict(test["text"].tolist())
    macro_f1 = f1_score(test["label"], predicted, labels=test["label"].unique(), average="macro")
    return {"macro_f1": macro_f1, "accuracy": accuracy_score(test["label"], predicted)}


@command(ways=["2-each", "10-suggested", "names"], tasks=["trec"], seeds=[13], sheet_rows=24, test_rows=12)
def natural(
    ways=("8-each", "50-suggested", "50-random", "100-suggested", "100-random", "names"),
    efforts=("default",),
    tasks=SHORT_TASKS,
    seeds=SEEDS,
    sheet_rows=1000,
    test_rows=300,
    out=RECORDS / "natural.csv",
):
    """Macro F1 on tasks in their natural mix, for each way of labelling a sheet."""

    def run(seed, way, effort, task, test_rows):
        rows, texts = labelled(task, way, seed, sheet_rows)
        ours = clozekit.FewShotClassifier(effort=effort, random_state=seed)
        if way == "names":
            ours.set_params(labels=sorted(set(read(task, "train")["label"]))).fit(texts)
        else:
            ours.fit(rows["text"], rows["label"], unlabelled=texts, audit=rows["audit"])
        return natural_scores(ours, task, test_rows)

    records = recorded(out, run, seed=seeds, way=ways, effort=efforts, task=tasks, test_rows=[test_rows])
    show_means(records, ["effort", "way", "task"], ["macro_f1", "accuracy"])


@command(ways=["2-each"], tasks=["trec"], seeds=[13], steps=1, test_rows=12)
def natural_setfit(
    ways=("8-each", "100-random"),
    embedders=(MPNET,),
    tasks=SHORT_TASKS,
    seeds=SEEDS,
    steps=120,
    precision="bf16",
    test_rows=300,
    out=RECORDS / "natural_setfit.csv",
):
    """SetFit on the same rows as `natural`. Give `--precision fp32` where bf16 is not native."""

    def run(seed, way, embedder, task, steps, precision, test_rows):
        rows, _ = labelled(task, way, seed, sheet_rows=1000)
        peer = UnpaddedSetFit(embedder, max_steps=steps, bf16=precision == "bf16", random_state=seed)
        return natural_scores(peer.fit(rows["text"].tolist(), rows["label"].tolist()), task, test_rows)

    fixed = {"steps": [steps], "precision": [precision], "test_rows": [test_rows]}
    records = recorded(out, run, 1, seed=seeds, way=ways, embedder=embedders, task=tasks, **fixed)
    show_means(records, ["embedder", "way", "task"], ["macro_f1", "accuracy"])


@command(methods=["blend"], tasks=["trec"], seeds=[13], k=1, test_rows=12, unlabelled=12)
@reusing_features()
@on_the_stored_splits
def unseen(
    methods=("setfit", "e5", "blend"),
    tasks=UNSEEN,
    seeds=SEEDS,
    k=4,
    test_rows=500,
    unlabelled=1000,
    out=ROOT / "results" / "unseen-tasks",
):
    """Macro F1 beside SetFit, on tasks that the default's models were not trained on.

    Each method trains on 2K rows of each class. Ours, blend and best, also get unlabelled texts. The study
    resumes. Its times mean nothing, since runs share cached work.
    """
    estimators = {
        # With its own defaults, SetFit takes hours for each run on the long texts.
        "setfit": SetFit(max_steps=120, max_length=256, bf16=True),
        "e5": FrozenE5(),
        "blend": clozekit.FewShotClassifier(),
        "best": clozekit.FewShotClassifier(effort="best"),
    }
    for task in tasks:
        for name in methods:
            study = clozekit.compare(
                folder(task),
                {name: estimators[name]},
                k=k,
                seeds=seeds,
                max_test=test_rows,
                metric="macro_f1",
                unlabelled=unlabelled,
                out=out,
            )
    print(study)


@command(methods=["quick"], tasks=["trec"], seeds=[13], k=1, test_rows=12)
@reusing_features()
@on_the_stored_splits
def well_known(
    methods=("setfit", "default"),
    tasks=WELL_KNOWN,
    seeds=SEEDS,
    k=4,
    test_rows=1000,
    out=ROOT / "results" / "setfit",
):
    """Accuracy beside SetFit at its defaults, on well-known tasks with no unlabelled texts.

    Each method trains on 2K rows of each class, or half as many on banking77. The study resumes.
    """
    for task in tasks:
        has_many_classes = task == "banking77"
        # As estimators rather than ids, ours get no prompt from the catalog.
        estimators = {
            "setfit": SetFit(max_steps=100 if has_many_classes else -1),  # It would take over 11,000.
            "default": clozekit.FewShotClassifier(),
            "quick": clozekit.FewShotClassifier(effort="quick"),
        }
        study = clozekit.compare(
            folder(task),
            {name: estimators[name] for name in methods},
            k=k // 2 if has_many_classes else k,
            seeds=seeds,
            max_test=test_rows,
            unlabelled=0,
            out=out,
        )
    print(study)


@command(tasks=["trec"], test_rows=12, unlabelled=12)
def names(
    methods=("zeroshot", "nearest-name", "blend"),
    tasks=(*UNSEEN, "clinc150"),
    test_rows=500,
    unlabelled=1000,
    out=RECORDS / "names.csv",
):
    """Macro F1 with no labels, from the classes' names and unlabelled texts."""

    def run(task, method, test_rows, unlabelled):
        if (task, method) == ("clinc150", "zeroshot"):  # Two of its names make the same label word.
            return {"macro_f1": float("nan")}
        rows = shuffled(task, "test").query(f"label != '{NO_CLASS}'")
        test = Examples(("text",), [(text,) for text in rows["text"]], rows["label"].tolist())
        classes, test = list(test.counts()), stratified_sample(test, test_rows)
        texts = [text for (text,) in test.rows]
        if method == "nearest-name":
            predicted = nearest_names(classes, texts)
        else:
            kind = clozekit.FewShotClassifier if method == "blend" else clozekit.ZeroShotClassifier
            predicted = kind(labels=classes).fit(partly_labelled(task, unlabelled)["text"]).predict(texts)
        return {"macro_f1": f1_score(test.labels, predicted, average="macro")}

    records = recorded(out, run, task=tasks, method=methods, test_rows=[test_rows], unlabelled=[unlabelled])
    show_means(records, ["test_rows", "unlabelled", "method", "task"], ["macro_f1"])


@command(seeds=[13], rows=12, test_rows=12)
def multi_label(
    tasks=("nlupp-banking",), seeds=SEEDS, rows=200, test_rows=1000, out=RECORDS / "multi_label.csv"
):
    """F1 and calibration where a row has any number of labels, after training on random rows."""

    def run(task, rows, test_rows, seed):
        train, test = read(task, "train").sample(rows, random_state=seed), read(task, "test")[:test_rows]
        fitted = clozekit.FewShotClassifier(random_state=seed).fit(train["text"], train["labels"])
        scores, classes = clozekit.evaluate(fitted, test["text"], test["labels"]), fitted.classes_.tolist()
        gold = indicator_matrix([set(labels) & set(classes) for labels in test["labels"]], classes)
        error = multi_label_calibration_error(fitted.predict_proba(test["text"]), gold)
        return {"micro_f1": scores["micro_f1"], "macro_f1": scores["macro_f1"], "calibration_error": error}

    records = recorded(out, run, task=tasks, rows=[rows], test_rows=[test_rows], seed=seeds)
    show_means(records, ["task", "rows", "test_rows"], ["micro_f1", "macro_f1", "calibration_error"])


if __name__ == "__main__":
    main(globals())
