"""Texts that occur more than once."""

import pytest

import tiny
from clozekit.data.examples import Examples, text_key
from clozekit.data.splits import distinct, folds, hold_out

TEXTS, LABELS = tiny.reviews(24)


def examples(texts, labels):
    return Examples(("text",), [(text,) for text in texts], labels)


@pytest.mark.parametrize("effort", ["quick", "default"])
@pytest.mark.parametrize(("many", "one"), [("positive", "negative"), ("negative", "positive")])
def test_a_repeated_text_keeps_its_majority(make, effort, many, one, caplog):
    def probability(labels):
        fitted = make("blend", effort=effort).fit(TEXTS + ["the music"] * len(labels), LABELS + labels)
        return fitted.predict_proba(["the music"])[0, list(fitted.classes_).index(many)]

    unanimous = probability([many])
    assert not caplog.text
    assert probability([one] + [many] * 50) == pytest.approx(unanimous, abs=0.05)
    assert "1 text(s) have different labels" in caplog.text
    assert f"50 of '{many}', 1 of '{one}'" in caplog.text
    assert probability([one, many]) < unanimous - 0.05


def test_no_text_is_both_trained_on_and_held_out():
    texts, labels = tiny.reviews(100)
    rows = examples([*texts, *map(str.upper, texts), texts[0]], [*labels, *labels, "rare"])
    for seed in range(5):
        train, held = hold_out(rows, seed)
        assert len(train) + len(held) == len(rows)
        assert len(set(map(text_key, held.rows))) >= 16
        assert set(map(text_key, train.rows)).isdisjoint(map(text_key, held.rows))
        assert "rare" in train.labels


def test_repeats_do_not_pass_for_enough_rows_to_hold_out():
    assert hold_out(examples(TEXTS * 10, LABELS * 10), seed=0)[1] is None


def test_a_validation_set_that_repeats_training_rows_gets_a_notice(make, caplog):
    make("manual", max_epochs=0).fit(TEXTS, LABELS, validation=([TEXTS[0].title(), "new"], LABELS[:2]))
    assert "1 of 2 validation rows are training rows too" in caplog.text


def test_studies_and_folds_give_a_text_its_commonest_label():
    rows = examples(["a", "b", "A", "a ", "b", "c", "d"], ["x", "x", "y", "y", "y", "x", "y"])
    assert distinct(rows).labels == ["y", "x", "x", "y"]
    scored = {
        text_key(row): label
        for _, test in folds(rows, 2, 0)
        for row, label in zip(test.rows, test.labels, strict=True)
    }
    assert scored["a",] == "y"
