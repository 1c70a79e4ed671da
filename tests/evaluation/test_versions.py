"""`evaluate --against`, and telling the rows that a model trained on."""

import json

import numpy as np
import pandas as pd
import pytest

import clozekit
import tiny
from clozekit import InputError
from clozekit.data.text_filter import TextFilter
from clozekit.evaluation.versions import SharedClasses, comparison, paired_interval

TEXTS, LABELS = tiny.reviews(40)
NEW_TEXTS, NEW_LABELS = tiny.reviews(30, seed=1)


def split(texts, labels):
    return ["great" if "great" in text else label for text, label in zip(texts, labels, strict=True)]


def rows(name, count):
    return [(f"{name} {number}",) for number in range(count)]


@pytest.fixture(scope="module")
def folder(model, embedder, tmp_path_factory):
    """It has two models, of which the second has split a class, and two sheets."""
    folder = tmp_path_factory.mktemp("versions")
    for name, texts, labels in ("v1", TEXTS[:4], LABELS[:4]), ("v2", TEXTS, split(TEXTS, LABELS)):
        clf = clozekit.FewShotClassifier(model, embedder=embedder, effort="quick")
        clf.fit(texts, labels).save(folder / name)
    for name, texts, labels in ("trained", TEXTS, LABELS), ("new", NEW_TEXTS, NEW_LABELS):
        pd.DataFrame({"text": texts, "label": split(texts, labels)}).to_csv(
            folder / f"{name}.csv", index=False
        )
    return folder


def test_two_models_are_compared_in_the_classes_that_they_share(folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    command = "evaluate", "v2", "new.csv", "--against", "v1"
    result = json.loads(cli(*command, "--map", "great=Positive", "--json").out)
    old, new = (
        (clozekit.load(name).predict(NEW_TEXTS) == "negative") == (np.array(NEW_LABELS) == "negative")
        for name in ("v1", "v2")
    )
    found = result["against"]
    assert (found["fixed"], found["broken"]) == ((new & ~old).sum(), (old & ~new).sum()) != (0, 0)
    assert (found["old_accuracy"], found["new_accuracy"]) == pytest.approx((old.mean(), new.mean()))
    assert [each["text"] for each in found["changes"]] == np.array(NEW_TEXTS)[old != new].tolist()
    assert list(found["classes"]) == ["great + positive", "negative"]
    assert (result["trained_rows"], found["fair"]) == (0, True)

    assert f"Rows fixed: {found['fixed']}." in cli(*command, "--map", "positive=great").out
    assert "Only one of the models has the class 'great'" in cli(*command).err
    assert "Did you mean 'great'" in cli(*command, "--map", "grate=positive").err
    assert "--map needs" in cli(*command[:3], "--map", "great=positive").err


def test_evaluate_says_when_the_model_trained_on_the_rows(folder, cli):
    result = cli("evaluate", folder / "v2", folder / "trained.csv", "--against", folder / "v1")
    assert "The model was trained on all of these 40 rows" in result.err
    assert "These scores are too high" in result.out
    assert "proves nothing" in result.out


def test_rows_are_fixed_and_broken_by_class_and_by_whole_sets():
    shared = SharedClasses.of(["a=b", 1], ["c", "1"], ["a=b=c"])
    found = comparison(["c", "c", "1", "1"], ["a=b", 1, 1, "a=b"], ["1", "c", "1", "1"], shared)
    assert found["classes"] == {
        "1": {"rows": 2, "fixed": 1, "broken": 0},
        "a=b + c": {"rows": 2, "fixed": 1, "broken": 1},
    }
    assert (shared.renamed("a=b", ["c", "1"]), found["difference"]) == ("c", 0.25)
    found = comparison([("1", "c"), ()], [(1,), ()], [("1", "c"), ("c",)], shared)
    assert (found["fixed"], found["broken"]) == (1, 1)
    with pytest.raises(InputError, match="Say which go together"):
        SharedClasses.of([0, 1], ["ham", "spam"], [])


@pytest.mark.parametrize(("size", "fixed", "broken"), [(30, 0.1, 0.03), (200, 0.05, 0.05), (500, 0.3, 0.1)])
def test_the_paired_interval_holds_the_true_gain(size, fixed, broken):
    draws = np.random.default_rng(0).multinomial(size, [fixed, broken, 1 - fixed - broken], 2000)
    low, high = np.array([paired_interval(*draw[:2], size) for draw in draws]).T
    assert 0.935 < ((low <= fixed - broken) & (fixed - broken <= high)).mean() < 0.99


@pytest.mark.parametrize("size", [16, 100, 128, 1000])
def test_the_filter_tells_a_sheet_of_training_texts_but_confirms_no_guess(size):
    trained, others = rows("trained", size), rows("other", 2000)
    known = TextFilter.of(trained)
    assert 0.15 < known.matches(others).mean() < 0.45
    assert known.overlap(trained[:1]) == known.overlap(trained[:1] * 50) == known.overlap(others) == 0
    assert known.overlap([(text.upper(),) for (text,) in trained]) == size
    assert known.overlap(trained + others[:size]) == pytest.approx(size, rel=0.35)
