"""No labels, only the classes' names: CLOZEKIT_DATA=DIR python benchmarks/names_alone.py [TASK...]

Each method may read 1,000 unlabelled texts of the pool, and is scored by macro F1 on 500 test rows.
"""

import sys

import pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.metrics import f1_score

import clozekit
from clozekit.blend.presets import MPNET
from clozekit.data.label_inputs import class_texts
from clozekit.data.splits import stratified_sample
from students import markdown, shuffled, training_texts
from unseen_tasks import TASKS

NO_CLASS = "oos"
"""clinc150's rows that belong to no class. They stay among the unlabelled texts, and are not scored."""


def nearest_names(classes: list[str], texts: list[str]) -> list[str]:
    embedder = SentenceTransformer(MPNET.model)
    names = embedder.encode(class_texts(classes, [None] * len(classes)))
    return [classes[row] for row in (embedder.encode(texts) @ names.T).argmax(1)]


def measure(task: str) -> dict[str, float]:
    unlabelled, _ = training_texts(task, 1000)
    test = shuffled(task, "test")
    test = test.take([row for row, label in enumerate(test.labels) if label != NO_CLASS])
    classes, test = sorted(set(test.labels)), stratified_sample(test, 500)
    texts = [text for (text,) in test.rows]
    answers = {
        "Cosine similarity": nearest_names(classes, texts),
        "blend": clozekit.FewShotClassifier(labels=classes).fit(unlabelled).predict(texts),
    }
    # zeroshot refuses clinc150, where meeting_schedule and schedule_meeting are the same label word.
    if task != "clinc150":
        answers["zeroshot"] = clozekit.ZeroShotClassifier(labels=classes).fit(unlabelled).predict(texts)
    return {name: 100 * f1_score(test.labels, each, average="macro") for name, each in answers.items()}


if __name__ == "__main__":
    scores = {}
    for task in sys.argv[1:] or [*TASKS, "clinc150"]:
        scores[task] = measure(task)
        print(markdown(pd.DataFrame(scores).T), end="\n\n", flush=True)
