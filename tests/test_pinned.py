"""Every method's outputs, so that a change that should move none of them can show that it did not.

After a change that is meant to move some, run `pytest tests/test_pinned.py --repin`, and raise the `revision`
of each method whose file in `tests/pinned/` has changed.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clozekit
import tiny
from clozekit.registry import METHODS, method_class

TEXTS, LABELS = tiny.reviews(32)
NEW, UNLABELLED = tiny.reviews(6, seed=1)[0], tiny.reviews(60, seed=2)[0]
TOLERANCE = 5e-3
"""Processors round differently, and training lets that grow."""


@pytest.fixture
def pinned(request):
    path = Path(__file__).with_name("pinned") / f"{request.node.name.removeprefix('test_')}.json"
    path = path.with_name(path.name.replace("[", "-").replace("]", ""))

    def pinned(clf, X):
        found = {"probabilities": clf.predict_proba(X)}
        if hasattr(clf, "review_"):
            found["cutoff confidences"] = clf.review_["confidence"][:8]
        if request.config.getoption("--repin"):
            path.write_text(json.dumps({name: each.round(4).tolist() for name, each in found.items()}) + "\n")
        expected = json.loads(path.read_text())
        assert found.keys() == expected.keys()
        for name, values in found.items():
            np.testing.assert_allclose(values, expected[name], atol=TOLERANCE, err_msg=name)

    return pinned


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"zeroshot", "tfidf", "opro"}))
def test_method(make, pinned, method):
    """`opro` is left out: it samples, so one rounding would change all that follows."""
    pinned(make(method).fit(TEXTS, LABELS, validation=tiny.reviews(8, seed=3)), NEW)


def test_zeroshot(model, pinned):
    pinned(clozekit.ZeroShotClassifier(model, precision="fp32").fit(TEXTS, LABELS), NEW)


def test_tfidf(pinned):
    pinned(method_class("tfidf")().fit(TEXTS, LABELS), NEW)


@pytest.mark.parametrize("effort", ["quick", "default", "best"])
def test_default_shape(tiny_hub, pinned, effort):
    clf = clozekit.FewShotClassifier(effort=effort, learning_rate=1e-3, max_epochs=2, precision="fp32")
    pinned(clf.fit(TEXTS, LABELS, unlabelled=UNLABELLED), NEW)


@pytest.mark.parametrize("task", ["names", "pairs", "multi-label"])
def test_default_task(tiny_hub, pinned, task):
    clf = clozekit.FewShotClassifier(max_epochs=1, precision="fp32")
    if task == "names":
        pinned(clf.set_params(labels=["negative", "positive"]).fit(TEXTS), NEW)
    elif task == "pairs":
        pinned(
            clf.fit(list(zip(TEXTS, UNLABELLED, strict=False)), LABELS), list(zip(NEW, TEXTS, strict=False))
        )
    else:
        pinned(clf.fit(TEXTS, [[word for word in ("film", "plot") if word in text] for text in TEXTS]), NEW)


@pytest.mark.parametrize("kind", ["encoder", "static"])
def test_student(embedder, pinned, kind):
    teacher = method_class("tfidf")().fit(TEXTS, LABELS)
    pinned(
        clozekit.distill(teacher, UNLABELLED, model=embedder, static=kind == "static", precision="fp32"), NEW
    )


@pytest.mark.real_model
def test_true_default(pinned):
    sheet = pd.read_csv(Path(__file__).parents[1] / "examples/reviews.csv")
    rows, others = (
        sheet.dropna().groupby("sentiment").head(3),
        sheet["review"][sheet["sentiment"].isna()].tolist(),
    )
    clf = clozekit.FewShotClassifier(max_epochs=2, precision="fp32")
    pinned(clf.fit(rows["review"].tolist(), rows["sentiment"], unlabelled=others[:8]), others[8:14])
