"""The settings that choose the default method's views."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer

import clozekit
import tiny
from clozekit import FewShotClassifier, InputError
from clozekit.parts import ClozeView, EmbeddingView, NgramView
from clozekit.runtime.ngrams import ngram_buckets

TEXTS, LABELS = tiny.reviews(16)
ENGLISH = ["FacebookAI/roberta-base", "intfloat/e5-base-v2"]
MULTILINGUAL = ["FacebookAI/xlm-roberta-base", "ibm-granite/granite-embedding-278m-multilingual"]
GERMAN = [
    "Meine Rechnung ist falsch, bitte erstatten Sie den Betrag.",
    "Die Lieferung ist leider noch nicht angekommen.",
    "Ich kann mich seit gestern nicht mehr anmelden.",
    "Vielen Dank, das hat mir sehr geholfen!",
]
CHINESE = [
    "\u6211\u7684\u8ba2\u5355\u8fd8\u6ca1\u6709\u5230",
    "\u8c22\u8c22\u4f60\u4eec\u7684\u5e2e\u52a9",
] * 2
TITLES = ["bosch kgn39vi35g 366l a", "samsung ue55nu7100 4k", "intel core i7 8700k", "zanussi zdf26004wa"]


def test_equal_settings_give_equal_models(tiny_hub):
    first = FewShotClassifier(max_epochs=1, precision="fp32")
    second = FewShotClassifier(**json.loads(json.dumps(first.get_params())))
    assert first.fit(TEXTS, LABELS).models_ == second.fit(TEXTS, LABELS).models_ == ENGLISH
    assert np.array_equal(first.predict_proba(TEXTS), second.predict_proba(TEXTS))


def test_a_study_records_the_model_that_auto_stands_for(tiny_hub, tmp_path):
    study = clozekit.compare(
        tiny.reviews(40), ["blend"], k=2, seeds=13, out=tmp_path / "study", settings={"effort": "quick"}
    )
    assert study.results["model"].tolist() == ENGLISH[:1]


@pytest.mark.parametrize(
    ("texts", "settings", "models"),
    [
        (GERMAN, {}, MULTILINGUAL),
        ([*map(str.upper, GERMAN)], {}, MULTILINGUAL),
        (CHINESE, {}, MULTILINGUAL),
        (GERMAN + TEXTS[:12], {}, MULTILINGUAL),
        (GERMAN[:1] + TEXTS[1:], {}, ENGLISH),
        (TITLES, {}, ENGLISH),
        (GERMAN, {"language": "english"}, ENGLISH),
        (TEXTS, {"language": "multilingual"}, MULTILINGUAL),
        (GERMAN, {"model": ENGLISH[0]}, [ENGLISH[0], MULTILINGUAL[1]]),
    ],
)
def test_the_texts_choose_the_languages_models_unless_the_user_does(
    tiny_hub, texts, settings, models, caplog
):
    assert FewShotClassifier(effort="quick", **settings).fit(texts, LABELS[: len(texts)]).models_ == models
    assert ("Using multilingual" in caplog.text) == (models != ENGLISH and "language" not in settings)


def test_suggest_reads_a_sheet_in_its_language_and_says_so_once(tiny_hub, caplog):
    shutil.rmtree(ENGLISH[1])
    Path(ENGLISH[1]).mkdir()
    assert len(clozekit.suggest(GERMAN, 2, y=["bad", None, None, "good"], audit_share=0)) == 2
    assert caplog.text.count("not in English but in 'de'") == 1


def test_listed_views_need_no_masked_lm(embedder, tmp_path):
    clf = FewShotClassifier(views=[NgramView(), EmbeddingView(embedder)], max_epochs=1, precision="fp32")
    assert len(clozekit.suggest(TEXTS, 5, clf, y=[*LABELS[:6], *[None] * 10])) == 5
    assert clf.fit(TEXTS, LABELS).models_ == [embedder]
    assert clf.score(TEXTS, LABELS) > 0.85
    clf.save(tmp_path / "saved")
    clozekit.export(clf, tmp_path / "export")
    for folder in "saved", "export":
        loaded = clozekit.load(tmp_path / folder, precision="fp32")
        np.testing.assert_allclose(loaded.predict_proba(TEXTS), clf.predict_proba(TEXTS), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"views": [NgramView()]}, "must hold a ClozeView or an EmbeddingView"),
        ({"language": "klingon"}, "language"),
        ({"model": None, "template": "{text} {mask}"}, "model=None leaves out"),
        ({"views": "ngrams"}, "must be a list"),
        ({"views": [ClozeView("a/b")], "embedder": None}, "leave out embedder"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(**settings).fit(TEXTS, LABELS)


def test_max_length_leaves_the_number_of_windows_alone(make):
    assert make("blend", max_length=32).check_input(TEXTS, LABELS).max_windows == 8


@pytest.mark.parametrize("text", ["A dull film, a DULL film", "d\u00fcll \U0001f600 \u6620\u753b", "a", ""])
def test_ngrams_have_the_buckets_that_older_models_stored(text):
    hasher = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), alternate_sign=False, norm=None)
    expected = hasher.transform([text])
    assert Counter(next(ngram_buckets([text])).tolist()) == dict(
        zip(expected.indices, expected.data, strict=True)
    )


def test_only_the_start_of_a_huge_text_is_hashed():
    huge, short = ngram_buckets(["a." * 2_000_000, "a."])
    assert (len(huge) < 500_000, len(short)) == (True, 3)


def test_views_that_cannot_read_a_name_need_a_row_of_every_class(embedder):
    with pytest.raises(InputError, match="every class needs a labelled row"):
        FewShotClassifier(None, embedder=embedder, labels=["same", "other"]).fit([("a film", "the film")])


def test_a_fit_whose_views_are_all_frozen_is_a_quick_one(embedder):
    default, quick = (
        FewShotClassifier(views=[EmbeddingView(embedder, frozen=True)], effort=effort).fit(TEXTS, LABELS)
        for effort in ("default", "quick")
    )
    assert np.array_equal(default.predict_proba(TEXTS), quick.predict_proba(TEXTS))
    assert default.accuracy_ == quick.accuracy_


def test_the_classes_shares_at_the_fit_are_those_of_the_unlabelled_texts(make):
    positive = [text for text, label in zip(*tiny.reviews(200, seed=2), strict=True) if label == "positive"]
    counts = make("blend", effort="quick").fit(TEXTS, LABELS, unlabelled=positive).review_["class_counts"]
    assert counts[1] > counts[0] and counts.sum() > len(TEXTS)


def test_suggest_takes_a_weight_for_a_class_that_has_not_turned_up(make):
    estimator = make("blend", class_weight={"neutral": 2, "positive": 3})
    assert len(clozekit.suggest(TEXTS, 3, estimator, y=[*LABELS[:6], *[None] * 10])) == 3
