"""Checks of the prompting methods: their training settings, and whether a low score is our fault.

All but `zero-shot` train on a study's split, and score other rows of the training pool, never the test set.
"""

import math
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from torch.nn import functional as F
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification, AutoTokenizer

from clozekit import FineTuneClassifier, ManualPromptClassifier, ZeroShotClassifier
from clozekit.data.splits import distinct, k_shot_split, stratified_sample, with_unlabelled
from clozekit.evaluation.adapter import catalog_settings, fit_on, takes_unlabelled
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions
from clozekit.models.backbone import Backbone
from clozekit.models.training import CRITERIA, StoppingRule, validate
from clozekit.registry import method_class
from harness import SEEDS, command, main, show

BASE, LARGE = "FacebookAI/roberta-base", "FacebookAI/roberta-large"
PAIR = "{text}? {mask}, {text_pair}"
LM_BFF_PROMPTS = {
    "sst2": ("{text} It was {mask}.", {"negative": "terrible", "positive": "great"}, 872),
    "mnli-matched": (PAIR, {"entailment": "Yes", "neutral": "Maybe", "contradiction": "No"}, 600),
    "qnli": (PAIR, {"entailment": "Yes", "not_entailment": "No"}, 200),
}
"""Each with the number of test rows to score."""


def split_and_unused(dataset, k, seed, rows):
    """Return a study's split, and a sample of the pool's other rows."""
    split = k_shot_split(dataset.pool, k, seed)
    return split, stratified_sample(distinct(dataset.pool, apart_from=split.train + split.validation), rows)


def as_in_a_study(method, dataset, seed):
    clf = method_class(method)(random_state=seed)
    return clf.set_params(**catalog_settings(method, clf, dataset.entry))


@command(k=2, rows=8, settings={"max_epochs": 1})
def score(methods=("manual",), task="sst2", k=16, seed=13, rows=400, settings=None):
    """A method's accuracy, with a study's settings and any others that --settings gives as JSON."""
    dataset = load_dataset(task, ReadOptions())
    split, unused = split_and_unused(dataset, k, seed, rows)
    with_texts = with_unlabelled(split, distinct(dataset.pool, unused), 1000, seed)
    for method in methods:
        clf = as_in_a_study(method, dataset, seed).set_params(**settings or {})
        fit_on(with_texts if takes_unlabelled(clf) else split, clf)
        accuracy = 100 * clf.score(unused.frame(), unused.labels)
        show(pd.DataFrame({"Accuracy": {method: accuracy}}), str(clf.prompt_))


@command(seeds=[13], k=2, steps=2, rows=8)
def stopping_rules(method="finetune", task="sst2", seeds=SEEDS, k=16, steps=160, rows=300):
    """Which stopping rule keeps the best model. Each is replayed on the same runs' validation curves."""
    dataset, outcomes = load_dataset(task, ReadOptions()), []
    for seed in seeds:
        (split, unused), clf = split_and_unused(dataset, k, seed, rows), as_in_a_study(method, dataset, seed)
        patience, steps_per_epoch = clf.patience, math.ceil(len(split.train) / clf.batch_size)
        epochs = math.ceil(steps / steps_per_epoch)
        predicted = predictions_by_epoch(clf.set_params(max_epochs=epochs, patience=epochs), split, unused)
        curve = clf.curve_
        for select_by in CRITERIA:
            for min_steps in 0, 50, 100, 150:
                rule = StoppingRule(select_by, patience, min_steps, steps_per_epoch)
                last = next((n for n in range(1, len(curve)) if n >= rule.last_epoch(curve[:n])), len(curve))
                kept = rule.best_epoch(curve[:last])
                outcomes.append(
                    {
                        "select_by": select_by,
                        "min_steps": min_steps,
                        "Accuracy": 100 * accuracy_score(unused.labels, predicted[kept]),
                        "Macro F1": 100 * f1_score(unused.labels, predicted[kept], average="macro"),
                        "Epoch kept": kept,
                        "Last epoch": last,
                    }
                )
    show(pd.DataFrame(outcomes).groupby(["select_by", "min_steps"]).mean(), f"{method} on {task}")


def predictions_by_epoch(clf, split, unused):
    """Fit, and return the predictions for the `unused` rows at each epoch that some rule could keep."""
    predicted, curve = {}, []

    def validate_and_predict(network, validation):
        curve.append(validate(network, validation))
        if any(min(curve, key=criterion) is curve[-1] for criterion in CRITERIA.values()):
            logits = network.infer(network.pattern.encode(unused.rows))
            predicted[len(curve)] = clf.classes_[logits.argmax(1).cpu()]
        return curve[-1]

    # Training usually holds only its own rows' word vectors, and the unused rows need the others.
    prepared = Backbone.prepared_to_train
    with (
        patch("clozekit.models.training.validate", validate_and_predict),
        patch.object(Backbone, "prepared_to_train", lambda backbone, words: prepared(backbone, None)),
    ):
        fit_on(split, clf)
    return predicted


@command(seeds=[13], k=2, epochs=1, rows=8)
def plain_loop(task="sst2", model=LARGE, seeds=SEEDS, k=16, epochs=16, rows=200):
    """Our accuracy beside a plain Transformers loop's in fp32, with the paper's early stopping and without.

    On sst2 it is fine-tuning, and on qnli the paper's manual prompt.
    """
    dataset, outcomes = load_dataset(task, ReadOptions()), []
    for seed in seeds:
        split, unused = split_and_unused(dataset, k, seed, rows)
        words = {"entailment": "Yes", "not_entailment": "No"}
        clf = {
            "sst2": FineTuneClassifier(model),
            "qnli": ManualPromptClassifier(
                model, template="{sentence}? {mask}, {question}.", verbalizer=words
            ),
        }[task].set_params(random_state=seed, select_by="loss", min_steps=0)
        train, validation, scored = (
            (each.frame(), each.labels) for each in (split.train, split.validation, unused)
        )
        stopped = clf.fit(*train, validation=validation).score(*scored)
        clf.set_params(max_epochs=epochs, patience=epochs).fit(*train, validation=scored)
        outcomes.append(("clozekit", stopped, clf.curve_[-1]["validation_accuracy"]))
        torch.manual_seed(seed)
        plain = plain_fine_tuning if task == "sst2" else plain_qnli_prompt
        outcomes.append(("plain", *train_plainly(*plain(model), split, unused, epochs)))
    table = pd.DataFrame(outcomes, columns=["loop", "Stopped early", f"After {epochs} epochs"])
    show(100 * table.groupby("loop").mean(), f"Mean accuracy of {model} on {task}")


def plain_fine_tuning(name):
    """Return the model, and a function from rows to the classes' logits."""
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForSequenceClassification.from_pretrained(name),
    )

    def logits(rows):
        return model(**tokenizer([text for (text,) in rows], padding=True, return_tensors="pt")).logits

    return model, logits


def plain_qnli_prompt(name):
    """Return the model, and a function from rows to the classes' logits."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForMaskedLM.from_pretrained(name)

    def logits(rows):
        texts = [f"{sentence.rstrip('.')}?<mask>, {question.rstrip('?')}." for question, sentence in rows]
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        at_mask = model.roberta(**inputs).last_hidden_state[inputs.input_ids == tokenizer.mask_token_id]
        return model.lm_head(at_mask)[:, tokenizer.convert_tokens_to_ids(["ĠYes", "ĠNo"])]

    return model, logits


def train_plainly(model, logits, split, unused, epochs, batch_size=4, patience=5):
    """Return the accuracy on the `unused` rows at the epoch that the paper's rule keeps, and at the last."""
    optimiser = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)
    classes, steps = list(split.train.counts()), len(split.train) // batch_size
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (step + 1) / steps))

    def loss_and_accuracy(examples):
        scores, labels = (
            logits(examples.rows),
            torch.tensor([classes.index(each) for each in examples.labels]),
        )
        return F.cross_entropy(scores, labels), (scores.argmax(1) == labels).float().mean().item()

    best_loss, best_epoch, kept = np.inf, 0, None
    for epoch in range(1, epochs + 1):
        model.train()
        for indices in torch.randperm(len(split.train)).split(batch_size):
            optimiser.zero_grad()
            loss_and_accuracy(split.train.take(indices.tolist()))[0].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            warm_up.step()
        model.eval()
        with torch.no_grad():
            if (
                epoch - best_epoch <= patience
                and (loss := loss_and_accuracy(split.validation)[0]) < best_loss
            ):
                best_loss, best_epoch, kept = loss, epoch, loss_and_accuracy(unused)[1]
    with torch.no_grad():
        return kept, loss_and_accuracy(unused)[1]


@command(tasks=["qnli"], model=BASE, most_rows=8)
def zero_shot(tasks=tuple(LM_BFF_PROMPTS), model=LARGE, most_rows=1000):
    """LM-BFF's prompts with no training or calibration, on pairs as they are and as LM-BFF edits them.

    This has no randomness, so it tests the template, the tokenisation and the label words at once.
    """
    table = {}
    for task in tasks:
        template, words, rows = LM_BFF_PROMPTS[task]
        test = stratified_sample(load_dataset(task, ReadOptions()).test, min(rows, most_rows))
        clf = ZeroShotClassifier(model, template=template, verbalizer=words, calibrate=False).fit(test.rows)
        forms = {task: test.rows}
        if template == PAIR:
            forms[f"{task}, edited"] = [(one[:-1], other[:1].lower() + other[1:]) for one, other in test.rows]
        for name, texts in forms.items():
            probabilities = clf.predict_proba(texts)
            predicted = pd.Series(clf.decide(probabilities))
            scores = probabilities[:, 1] if len(words) == 2 else probabilities
            table[name] = {
                "Accuracy": accuracy_score(test.labels, predicted),
                "ROC AUC": roc_auc_score(test.labels, scores, multi_class="ovr"),
                "Share of the commonest answer": predicted.value_counts(normalize=True).max(),
            }
    show(100 * pd.DataFrame(table).T, f"{model}, in per cent")


if __name__ == "__main__":
    main(globals())
