"""Whether time and memory grow linearly with the number of rows: python benchmarks/scaling.py"""

from clozekit import ManualPromptClassifier
from clozekit.data.splits import k_shot_split, stratified_sample
from clozekit.io.sources.datasets import Dataset, load_dataset
from clozekit.io.table import ReadOptions
from speed import Result, isolated

MODEL = "distilbert/distilroberta-base"


def predicting(dataset: Dataset, rows: int) -> Result:
    result, few = Result(), k_shot_split(dataset.pool, 1, 13).train
    fitted = ManualPromptClassifier(MODEL, **dataset.entry.prompt, max_epochs=0).fit(few.frame(), few.labels)
    result.time_prediction(fitted.predict_proba, stratified_sample(dataset.pool, rows).rows)
    return result


def one_epoch(dataset: Dataset, k: int) -> Result:
    result, split = Result(), k_shot_split(dataset.pool, k, 13)
    estimator = ManualPromptClassifier(MODEL, **dataset.entry.prompt, max_epochs=1)
    with result.timing_fit(len(split.train)):
        validation = split.validation.frame(), split.validation.labels
        estimator.fit(split.train.frame(), split.train.labels, validation=validation)
    return result


def main() -> None:
    dataset = load_dataset("sst2", ReadOptions())
    few, many = (isolated(predicting, dataset, rows) for rows in (1_000, 10_000))
    report("Predicting 10,000 rows against 1,000", 10 * many.seconds["row"] / few.seconds["row"], few, many)
    few, many = (isolated(one_epoch, dataset, k) for k in (100, 1000))
    report("An epoch at K=1000 against K=100", many.seconds["fit"] / few.seconds["fit"], few, many)


def report(what: str, ratio: float, few: Result, many: Result) -> None:
    print(f"{what}: {ratio:.1f}x the time, {many.gigabytes:.2f} GB against {few.gigabytes:.2f} GB.")


if __name__ == "__main__":
    main()
