"""Speed beside SetFit at its defaults: CLOZEKIT_DATA=DIR python benchmarks/fit_speed.py [TASK...]

One seed of each task, with 8 labelled rows a class. Ours also get 1,000 unlabelled texts to draw from. A fit
includes loading the models.
"""

import sys
from functools import partial

import pandas as pd

import clozekit
from clozekit.models.hardware import Hardware
from rival import SetFit
from students import labelled, markdown, shuffled, timed, training_texts

TASKS = ["complaints", "trec", "snips"]
METHODS = {
    "SetFit": SetFit,
    "default": clozekit.FewShotClassifier,
    "quick": partial(clozekit.FewShotClassifier, effort="quick"),
}


def measure(task: str) -> dict[str, float]:
    texts, labels = training_texts(task, 3000)
    unlabelled = [text for text, label in zip(texts, labels, strict=True) if label is None][:1000]
    test, seconds = [text for (text,) in shuffled(task, "test", 500).rows], {}
    for name, method in METHODS.items():
        more = {} if method is SetFit else {"unlabelled": unlabelled}
        fitted, seconds[f"{name} fits"] = timed(method().fit, *labelled(texts, labels), **more)
        fitted.predict(test[:8])
        seconds[f"{name} predicts"] = timed(fitted.predict, test)[1]
    return seconds


if __name__ == "__main__":
    table = pd.DataFrame({task: measure(task) for task in sys.argv[1:] or TASKS}).T
    table.loc["Sum"] = table.sum()
    print(f"Seconds, on {Hardware.choose().description()}\n\n{markdown(table)}")
