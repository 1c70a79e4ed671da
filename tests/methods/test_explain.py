"""`explain`, and `predict --explain`."""

import numpy as np
import pandas as pd
import pytest

import clozekit
import tiny
from clozekit.runtime.explain import important_words, without_words, words_of

TRAIN, NEW = tiny.reviews(100), tiny.reviews(20, seed=1)
SECOND = np.array([False, True])


class Counter:
    """A model whose log-odds are a sum of words' weights. It counts the words that it reads."""

    def __init__(self, **weights):
        self.weights, self.words_read = weights, 0

    def __call__(self, rows):
        texts = [" ".join(row).lower() for row in rows]
        self.words_read += sum(len(text.split()) for text in texts)
        sums = np.array([sum(size * (word in text) for word, size in self.weights.items()) for text in texts])
        return np.column_stack([1 / (1 + np.exp(sums)), 1 / (1 + np.exp(-sums))])


@pytest.fixture(scope="module")
def fitted(model, embedder):
    return clozekit.FewShotClassifier(model, embedder=embedder, effort="quick", precision="fp32").fit(*TRAIN)


@pytest.fixture(scope="module")
def saved(fitted, tmp_path_factory):
    fitted.save(folder := tmp_path_factory.mktemp("explained") / "model")
    return folder


def test_the_words_that_count_for_the_class_are_named_in_order():
    model = Counter(refund=3, charge=2, please=0.2, parcel=-4)
    row = ("Please, a charge for my parcel: Refund? REFUND!",)
    assert important_words(row, SECOND, model) == ["Refund", "charge"]
    assert important_words(row, ~SECOND, model) == ["parcel"]
    assert important_words(("nothing here", "but a refund"), SECOND, model) == ["refund"]
    assert important_words(("nothing here",), SECOND, model) == important_words(("?",), SECOND, model) == []


@pytest.mark.parametrize("place", [0, 777, 1999])
def test_a_long_text_is_read_only_a_few_times(place):
    words, model = [f"w{number}" for number in range(2000)], Counter(refund=3)
    words[place] = "refund"
    assert important_words((" ".join(words),), SECOND, model) == ["refund"]
    assert model.words_read < 7 * len(words)


def test_words_are_whole_in_any_script():
    hindi, chinese = "\u0939\u093f\u0902\u0926\u0940", "\u9000\u6b3e"
    row = (f"Can't pay (e-mail) \U0001f621 {hindi}, {chinese}\u5417\uff1f",)
    assert words_of(row) == ["Can't", "pay", "e-mail", "\U0001f621", hindi, chinese, "\u5417"]
    assert without_words(("A cat, a catalogue and a CAT?",), ["cat"]) == ("A, a catalogue and a?",)


def test_explain_agrees_with_the_other_answers(fitted):
    texts = pd.Series([*NEW[0], "#####"], index=range(100, 121))
    found, answers = fitted.explain(texts, 0.9), fitted.answer(texts, 0.9)
    assert (list(found), list(found.index)) == (
        ["prediction", "runner_up", "reason", "words"],
        list(texts.index),
    )
    assert found["prediction"].tolist() == answers.prediction
    assert (found["runner_up"] != found["prediction"]).all()
    assert found["reason"].tolist() == answers.reason
    assert found["reason"].notna().tolist() == answers.needs_review.tolist()
    assert answers.reason[-1] == "novel"
    assert "unsure" in fitted.answer(texts, 0.9999, strict=True).reason
    assert fitted.explain([]).shape == (0, 4)

    named = found[found["words"].map(bool)]
    shorter = [without_words((texts[at],), words[:1])[0] for at, words in named["words"].items()]
    before, after = fitted.predict_proba(texts[named.index]), fitted.predict_proba(shorter)
    assert len(named) > 15
    assert (after[range(len(named)), before.argmax(1)] < before.max(1)).all()


def test_a_multi_label_rows_runner_up_is_no_class_that_it_has(model, embedder):
    sets = [[label, *["film"] * ("film" in text)] for text, label in zip(*TRAIN, strict=True)]
    clf = clozekit.FewShotClassifier(model, embedder=embedder, effort="quick").fit(TRAIN[0], sets)
    found = clf.explain(NEW[0])
    assert found["prediction"].tolist() == clf.predict(NEW[0])
    assert not any(row.runner_up in row.prediction for row in found.itertuples())


def test_a_model_with_no_review_gives_no_reason(model):
    clf = clozekit.ZeroShotClassifier(model, template=tiny.TEMPLATE, verbalizer=tiny.VERBALIZER).fit(NEW[0])
    assert clf.explain(NEW[0][:2])["reason"].tolist() == [None, None]


def test_a_labelled_row_is_its_own_nearest_example(fitted):
    [nearest] = fitted.explain(TRAIN[0][7:8], examples=TRAIN)["examples"]
    assert (len(nearest), nearest[0]) == (3, {"text": TRAIN[0][7], "label": TRAIN[1][7]})


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_predict_writes_the_same_explanations(fitted, saved, cli, reviews_csv, tmp_path, kind):
    source, out = tmp_path / "new.parquet", tmp_path / f"out.{kind}"
    pd.DataFrame({"id": range(4), "text": [*TRAIN[0][:3], ""]}).to_parquet(source)
    options = "--explain", "--examples", reviews_csv, "--precision", "fp32"
    assert cli("predict", saved, source, *options, "--out", out).status == 0
    table = getattr(pd, f"read_{kind}")(out)
    assert list(table)[2:8] == ["prediction", "confidence", "runner_up", "reason", "words", "examples"]
    assert table.iloc[3, 2:].isna().all()
    words, nearest = fitted.explain(TRAIN[0][:1])["words"][0], table["examples"][0]
    if kind == "csv":
        assert (table["words"][0], nearest.splitlines()[0]) == (", ".join(words), f"positive: {TRAIN[0][0]}")
    else:
        assert (list(table["words"][0]), nearest[0]) == (words, {"text": TRAIN[0][0], "label": "positive"})
    assert cli("predict", saved, source, *options, "--out", reviews_csv).status == 2
