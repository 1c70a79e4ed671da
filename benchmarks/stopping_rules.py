"""Which stopping rule keeps the best model?

Each run trains on a study's split for a fixed number of steps, and scores unused rows of the training pool
on the way. Each rule is then replayed on the run's validation curve. No test row is read.
"""

import argparse
import math
from unittest.mock import patch

from sklearn.metrics import accuracy_score, f1_score

from clozekit.data.splits import distinct, k_shot_split, stratified_sample
from clozekit.evaluation.adapter import catalog_settings, fit_on
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions
from clozekit.models.backbone import Backbone
from clozekit.models.training import CRITERIA, StoppingRule, validate
from clozekit.registry import method_class

K = 16
LEAST_STEPS = (0, 50, 100, 150)


def traced(clf, split, unused, metric):
    """Fit, and give the score on the `unused` rows at each epoch that some rule could keep."""
    scores, curve = {}, []

    def validate_and_score(network, validation):
        curve.append(validate(network, validation))
        if any(min(curve, key=criterion) is curve[-1] for criterion in CRITERIA.values()):
            logits = network.infer(network.pattern.encode(unused.rows))
            scores[len(curve)] = metric(unused.labels, clf.classes_[logits.argmax(1).cpu()])
        return curve[-1]

    # Training usually holds only its own rows' word vectors, and the unused rows need the others.
    prepared = Backbone.prepared_to_train
    with (
        patch("clozekit.models.training.validate", validate_and_score),
        patch.object(Backbone, "prepared_to_train", lambda backbone, words: prepared(backbone, None)),
    ):
        fit_on(split, clf)
    return scores


def replayed(rule, curve):
    """The epoch that the rule keeps, and the one at which it stops."""
    last = next((n for n in range(1, len(curve)) if n >= rule.last_epoch(curve[:n])), len(curve))
    return rule.best_epoch(curve[:last]), last


def macro_f1(gold, predicted):
    return f1_score(gold, predicted, average="macro")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("method", choices=["finetune", "manual", "dart"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[13, 21, 42])
    parser.add_argument("--steps", type=int, default=160)
    parser.add_argument("--rows", type=int, default=200)
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.dataset, ReadOptions())
    metric = macro_f1 if dataset.metric == "macro_f1" else accuracy_score
    for seed in arguments.seeds:
        split = k_shot_split(dataset.pool, K, seed)
        unused = distinct(dataset.pool, apart_from=split.train + split.validation)
        clf = method_class(arguments.method)(random_state=seed)
        clf.set_params(**catalog_settings(arguments.method, clf, dataset.entry))
        patience, steps_per_epoch = clf.patience, math.ceil(len(split.train) / clf.batch_size)
        epochs = math.ceil(arguments.steps / steps_per_epoch)
        clf.set_params(max_epochs=epochs, patience=epochs)
        scores = traced(clf, split, stratified_sample(unused, arguments.rows), metric)
        print(f"Seed {seed}, {metric.__name__}")
        print("  Validation accuracy:", *(f"{100 * each['validation_accuracy']:.0f}" for each in clf.curve_))
        print("  Validation loss:", *(f"{each['validation_loss']:.3f}" for each in clf.curve_))
        for select_by in CRITERIA:
            for min_steps in LEAST_STEPS:
                rule = StoppingRule(select_by, patience, min_steps, steps_per_epoch)
                kept, last = replayed(rule, clf.curve_)
                outcome = f"{scores[kept]:.1%} at epoch {kept} of {last}"
                print(f"  {select_by=}, {min_steps=}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
