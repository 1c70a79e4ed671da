"""Is a low score a fault of ours, or the protocol's early stopping, or all that the model can do?

Each case trains on a study's splits, beside a plain Transformers loop in fp32. Both are scored on other rows
of the training pool, never on the test set.
"""

import argparse

import numpy as np
import torch
from sklearn.base import clone
from torch.nn import functional as F
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification, AutoTokenizer

from clozekit import FineTuneClassifier, ManualPromptClassifier
from clozekit.data.splits import distinct, k_shot_split, stratified_sample
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions

K, SEEDS, SCORED_ROWS = 16, (13, 21, 42), 200
BATCH_SIZE, LEARNING_RATE, PATIENCE = 4, 2e-5, 5


class FineTuneOnSst2:
    dataset, model_name, epochs = "sst2", "FacebookAI/roberta-large", 16
    classes = ("negative", "positive")
    estimator = FineTuneClassifier(model_name)

    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(self.model_name)
        self.model = AutoModelForSequenceClassification.from_pretrained(self.model_name)

    def logits(self, rows):
        inputs = self.tokenizer([sentence for (sentence,) in rows], padding=True, return_tensors="pt")
        return self.model(**inputs).logits


class ManualOnQnli:
    dataset, model_name, epochs = "qnli", "FacebookAI/roberta-base", 8
    classes = ("entailment", "not_entailment")
    estimator = ManualPromptClassifier(
        model_name,
        template="{sentence}? {mask}, {question}.",
        verbalizer={"entailment": "Yes", "not_entailment": "No"},
    )

    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(self.model_name)
        self.model = AutoModelForMaskedLM.from_pretrained(self.model_name)

    def logits(self, rows):
        texts = [f"{sentence.rstrip('.')}?<mask>, {question.rstrip('?')}." for question, sentence in rows]
        inputs = self.tokenizer(texts, padding=True, return_tensors="pt")
        at_mask = self.model.roberta(**inputs).last_hidden_state[
            inputs.input_ids == self.tokenizer.mask_token_id
        ]
        return self.model.lm_head(at_mask)[:, self.tokenizer.convert_tokens_to_ids(["ĠYes", "ĠNo"])]


CASES = {case.dataset: case for case in (FineTuneOnSst2, ManualOnQnli)}


def ours(case, split, scored, seed):
    """Accuracy at the epoch that the paper's stopping rule keeps, and at the last."""
    clf = clone(case.estimator).set_params(random_state=seed, select_by="loss", min_steps=0)
    train, validation, scored = (
        (rows.frame(), rows.labels) for rows in (split.train, split.validation, scored)
    )
    kept = clf.fit(*train, validation=validation).score(*scored)
    clf.set_params(max_epochs=case.epochs, patience=case.epochs).fit(*train, validation=scored)
    return kept, clf.curve_[-1]["validation_accuracy"]


def plain(case, split, scored, seed):
    """The same two figures."""
    torch.manual_seed(seed)
    network = case()
    model = network.model
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    steps = len(split.train) // BATCH_SIZE
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (step + 1) / steps))

    def forward(examples):
        logits = network.logits(examples.rows)
        labels = torch.tensor([case.classes.index(label) for label in examples.labels])
        return F.cross_entropy(logits, labels), (logits.argmax(1) == labels).float().mean().item()

    best_loss, best_epoch, kept = np.inf, 0, None
    for epoch in range(1, case.epochs + 1):
        model.train()
        for indices in torch.randperm(len(split.train)).split(BATCH_SIZE):
            optimiser.zero_grad()
            forward(split.train.take(indices.tolist()))[0].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            warm_up.step()
        model.eval()
        with torch.no_grad():
            if epoch - best_epoch <= PATIENCE and (loss := forward(split.validation)[0]) < best_loss:
                best_loss, best_epoch, kept = loss, epoch, forward(scored)[1]
    with torch.no_grad():
        return kept, forward(scored)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    case = CASES[parser.parse_args().case]
    pool = load_dataset(case.dataset, ReadOptions()).pool
    for seed in SEEDS:
        split = k_shot_split(pool, K, seed)
        scored = stratified_sample(distinct(pool, apart_from=split.train + split.validation), SCORED_ROWS)
        for loop in (ours, plain):
            kept, last = loop(case, split, scored, seed)
            print(
                f"Seed {seed}, {loop.__name__}: {kept:.1%} stopped early, {last:.1%} at epoch {case.epochs}"
            )


if __name__ == "__main__":
    main()
