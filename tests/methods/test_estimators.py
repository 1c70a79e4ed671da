import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import tiny
from clozekit.methods.base import trained_classifier

every_method = pytest.mark.parametrize(
    "method", ["finetune", "manual", "autoprompt", "dart", "refine", "blend"]
)
TEXTS, LABELS = tiny.reviews(16)


@pytest.mark.parametrize("method", ["finetune", "manual", "autoprompt", "dart", "refine"])
def test_it_learns(make, method):
    fitted = make(method, max_epochs=25, patience=25).fit(
        *tiny.reviews(64), validation=tiny.reviews(32, seed=1)
    )
    assert fitted.score(*tiny.reviews(100, seed=2)) > 0.85
    # Probabilities fed to cross-entropy in place of logits could not get below 0.31.
    assert min(epoch["validation_loss"] for epoch in fitted.curve_) < 0.3
    assert method == "dart" or fitted.curve_[-1]["train_loss"] < 0.2  # DART's includes its fluency loss.


@every_method
def test_a_seed_fixes_the_result_whatever_ran_before(make, method):
    first = make(method, device="cpu").fit(TEXTS, LABELS).predict_proba(TEXTS)
    other = make(method, random_state=1).fit(TEXTS, LABELS).predict_proba(TEXTS)
    torch.rand(7), np.random.rand(7)
    callers_state = torch.get_rng_state()
    assert np.array_equal(make(method, device="cpu").fit(TEXTS, LABELS).predict_proba(TEXTS), first)
    assert not np.allclose(other, first)
    assert torch.equal(torch.get_rng_state(), callers_state)


@every_method
def test_prediction_is_deterministic_and_the_same_in_any_batch(make, method):
    fitted = make(method).fit(TEXTS, LABELS)
    together = fitted.predict_proba(TEXTS)
    assert np.array_equal(fitted.predict_proba(TEXTS), together)
    np.testing.assert_allclose(
        np.vstack([fitted.predict_proba([text]) for text in TEXTS]), together, atol=1e-5
    )
    np.testing.assert_allclose(together.sum(1), 1)
    assert fitted.predict([]).shape == (0,)


@every_method
def test_it_works_with_scikit_learns_tools(make, method):
    estimator = make(method, max_epochs=1)
    assert clone(estimator).get_params() == estimator.get_params()
    with pytest.raises(NotFittedError):
        estimator.predict(TEXTS)
    assert (
        len(cross_val_score(estimator, TEXTS, LABELS, cv=2, scoring="neg_log_loss", error_score="raise")) == 2
    )
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    search = GridSearchCV(estimator, {"batch_size": np.array([4, 8])}, cv=2, error_score="raise").fit(
        pairs, LABELS
    )
    assert list(pickle.loads(pickle.dumps(search)).predict(pairs)) == list(search.predict(pairs))


@every_method
@pytest.mark.parametrize("kind", ["distilbert", "modernbert"])
def test_other_architectures_train(make, method, kind, tmp_path):
    folder = tiny.save_model(tmp_path, kind, tie_word_embeddings=False)
    curve = make(method, model=folder, max_epochs=6).fit(TEXTS, LABELS, validation=(TEXTS, LABELS)).curve_
    assert curve[-1]["validation_loss"] < curve[0]["validation_loss"]


def test_a_manual_prompt_trains_all_weights_and_adds_none(make):
    before, after = (make("manual", max_epochs=epochs).fit(TEXTS, LABELS).network_ for epochs in (0, 1))
    assert not after.own_parameters()
    assert not any(map(torch.equal, before.parameters(), after.parameters()))


def test_every_form_of_x_gives_the_same(make):
    seconds = TEXTS[::-1]
    pairs, frame = (
        list(zip(TEXTS, seconds, strict=True)),
        pd.DataFrame({"id": range(16), "q": TEXTS, "a": seconds}),
    )
    expected = make("manual", template="{text}? {mask}, {text_pair}").fit(pairs, LABELS).predict_proba(pairs)
    by_name = make("manual", template="{q}? {mask}, {a}").fit(frame, pd.Series(LABELS))
    for X in (frame, frame[["a", "q"]], pairs, np.array(pairs)):
        np.testing.assert_allclose(by_name.predict_proba(X), expected)


@pytest.mark.parametrize(("rows", "trained", "held"), [(100, 80, 20), (40, 40, 0)])
def test_with_no_validation_set_rows_are_held_out_or_the_schedule_is_fixed(
    make, monkeypatch, rows, trained, held
):
    calls, train = [], trained_classifier.train
    monkeypatch.setattr(
        trained_classifier, "train", lambda *arguments: calls.append(arguments) or train(*arguments)
    )
    texts, labels = tiny.reviews(rows)
    fitted = make("manual", max_epochs=12, patience=12).fit(
        [f"{n} {text}" for n, text in enumerate(texts)], labels
    )
    [(_, examples, validation, _)] = calls
    assert (len(examples), len(validation or [])) == (trained, held)
    assert len(fitted.curve_) == (12 if held else 10)


@every_method
def test_a_class_with_one_example_trains(make, method):
    texts, labels = tiny.reviews(100)
    fitted = make(method, max_epochs=1).fit([*texts, "music"], [*labels, "rare"])
    assert list(fitted.classes_) == ["negative", "positive", "rare"]


def test_default_words_are_the_names_or_else_searched(make):
    assert make("manual").fit(TEXTS, LABELS).verbalizer_ == {
        "negative": ["negative"],
        "positive": ["positive"],
    }
    searched = make("manual").fit(TEXTS, [0, 1] * 8).verbalizer_
    assert searched[0] != searched[1]
    assert searched != {0: ["0"], 1: ["1"]}


def test_training_says_how_many_texts_it_truncated(make, caplog):
    make("manual").fit([*TEXTS[:-2], "film " * 500, "plot " * 500], LABELS)
    assert "Truncated 2 of 16 training texts to 128 tokens." in caplog.text
