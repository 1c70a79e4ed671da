"""Do LM-BFF's prompts, with no training or calibration, score what LM-BFF reports?

That has no randomness, so it tests the template, the tokenisation and the label words at once. Pairs are
read twice: as they are, and as LM-BFF edits them.
"""

import argparse

from sklearn.metrics import roc_auc_score

from clozekit import ZeroShotClassifier
from clozekit.data.splits import stratified_sample
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions

PAIR = "{text}? {mask}, {text_pair}"
PROMPTS = {
    "sst2": ("{text} It was {mask}.", {"negative": "terrible", "positive": "great"}),
    "mnli-matched": (PAIR, {"entailment": "Yes", "neutral": "Maybe", "contradiction": "No"}),
    "qnli": (PAIR, {"entailment": "Yes", "not_entailment": "No"}),
}


def as_lm_bff_edits(pairs):
    return [(first[:-1], second[:1].lower() + second[1:]) for first, second in pairs]


def report(name, clf, rows, labels):
    probabilities = clf.predict_proba(rows)
    predicted = clf.decide(probabilities)
    scores = probabilities[:, 1] if len(clf.classes_) == 2 else probabilities
    area = roc_auc_score(labels, scores, multi_class="ovr")
    shares = ", ".join(f"{(predicted == label).mean():.0%} {label}" for label in clf.classes_)
    accuracy = (predicted == labels).mean()
    print(f"{name}, {len(rows)} rows: {accuracy:.1%}, ROC AUC {area:.3f}. It answers {shares}.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="FacebookAI/roberta-large")
    parser.add_argument("--rows", type=int, nargs=3, default=[872, 600, 200], help=", ".join(PROMPTS))
    arguments = parser.parse_args()
    for (name, (template, words)), size in zip(PROMPTS.items(), arguments.rows, strict=True):
        test = stratified_sample(load_dataset(name, ReadOptions()).test, size)
        clf = ZeroShotClassifier(arguments.model, template=template, verbalizer=words, calibrate=False)
        report(name, clf.fit(test.rows), test.rows, test.labels)
        if template == PAIR:
            report(f"{name} as LM-BFF edits it", clf, as_lm_bff_edits(test.rows), test.labels)


if __name__ == "__main__":
    main()
