import numpy as np
import pytest

import clozekit
import tiny
from clozekit import InputError, ZeroShotClassifier
from clozekit.models import checkpoint

TEXTS, LABELS = tiny.reviews(32)
NAMES = ["negative", "positive"]


def log_odds(fitted, texts):
    return np.diff(np.log(fitted.predict_proba(texts)))[:, 0]


def test_calibration_is_one_shift_that_is_fixed_at_fit(model):
    raw, centred = (
        ZeroShotClassifier(model, labels=NAMES, calibrate=calibrate, precision="fp32").fit(TEXTS)
        for calibrate in (False, True)
    )
    bias, others = log_odds(raw, TEXTS).mean(), tiny.reviews(6, seed=1)[0]
    assert abs(bias) > 0.01
    alone = np.concatenate([log_odds(centred, [text]) for text in others])
    np.testing.assert_allclose(alone, log_odds(raw, others) - bias, atol=1e-5)


def test_labels_give_the_names_and_nothing_else(model):
    fits = [
        ZeroShotClassifier(model).fit(TEXTS, LABELS),
        ZeroShotClassifier(model).fit(TEXTS, LABELS[::-1]),
        ZeroShotClassifier(model, verbalizer={name: name for name in NAMES}).fit(TEXTS),
    ]
    assert all(np.array_equal(fit.predict_proba(TEXTS), fits[0].predict_proba(TEXTS)) for fit in fits)


def test_it_comes_back_from_disk_with_its_calibration(model, tmp_path):
    fitted = ZeroShotClassifier(model, labels=np.array([7, 3]), verbalizer={3: "bad", 7: "good"}).fit(TEXTS)
    fitted.save(tmp_path / "saved")
    loaded = clozekit.load(tmp_path / "saved")
    assert np.array_equal(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS))
    assert (loaded.classes_.tolist(), loaded.labels) == ([3, 7], [7, 3])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs the classes' names"),
        ({"labels": [0, 1]}, "only numbers"),
        ({"labels": NAMES, "calibrate": "no"}, "True or False"),
        ({"labels": ["one"]}, "at least two classes"),
        ({"labels": "good,bad"}, "must be a list"),
        ({"labels": NAMES, "verbalizer": {"positive": "good"}}, "no word for 'negative'"),
    ],
)
def test_mistakes_show_before_the_model_loads(model, monkeypatch, settings, message):
    monkeypatch.delattr(checkpoint, "_load_weights")
    with pytest.raises(InputError, match=message):
        ZeroShotClassifier(model, **settings).fit(TEXTS)


def test_the_command_line_needs_only_texts_and_names(cli, model, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    command = [
        "fit",
        tmp_path / "texts.txt",
        "--method",
        "zeroshot",
        "--model",
        model,
        "--out",
        tmp_path / "saved",
    ]
    assert cli(*command, "--labels", "positive, negative").status == 0
    expected = ZeroShotClassifier(model, labels=NAMES).fit(TEXTS).predict_proba(TEXTS)
    assert np.array_equal(clozekit.load(tmp_path / "saved").predict_proba(TEXTS), expected)


def test_a_study_says_that_no_labels_were_used(model):
    study = clozekit.compare(tiny.reviews(60), "zeroshot", k=8, seeds=13, model=model)
    assert "no row's label" in str(study)


def test_any_collection_of_labels_can_be_saved(model, tmp_path):
    ZeroShotClassifier(model, labels=range(2), verbalizer={0: "bad", 1: "good"}).fit(TEXTS).save(
        tmp_path / "m"
    )
    assert clozekit.load(tmp_path / "m").labels == [0, 1]
