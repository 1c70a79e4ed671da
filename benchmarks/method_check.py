"""Does a prompting method work on a real task?

Each trains on a study's split with a study's settings, and is scored on unused rows of the training pool.
"""

import argparse
import json

from clozekit.data.splits import distinct, k_shot_split, stratified_sample, with_unlabelled
from clozekit.evaluation.adapter import catalog_settings, fit_on, takes_unlabelled
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions
from clozekit.registry import method_class

UNLABELLED_ROWS = 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--data", default="sst2")
    parser.add_argument("--k", type=int, default=16)
    parser.add_argument("--seed", type=int, default=13)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--settings", type=json.loads, default={}, help="as JSON")
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.data, ReadOptions())
    split = k_shot_split(dataset.pool, arguments.k, arguments.seed)
    unused = stratified_sample(distinct(dataset.pool, split.train + split.validation), arguments.rows)
    with_texts = with_unlabelled(split, distinct(dataset.pool, unused), UNLABELLED_ROWS, arguments.seed)
    for method in arguments.methods:
        clf = method_class(method)(random_state=arguments.seed)
        clf.set_params(**catalog_settings(method, clf, dataset.entry) | arguments.settings)
        fit_on(with_texts if takes_unlabelled(clf) else split, clf)
        print(f"{method}: {clf.score(unused.frame(), unused.labels):.1%}. {clf.prompt_}")
        accuracies = (f"{100 * epoch['validation_accuracy']:.0f}" for epoch in getattr(clf, "curve_", []))
        print("  Validation accuracy by epoch:", *accuracies, flush=True)


if __name__ == "__main__":
    main()
