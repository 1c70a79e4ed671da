"""An export answers as its original does, on texts that its own check has not seen."""

import numpy as np
import pytest
import torch

import clozekit
import tiny
from clozekit.methods.tfidf import TfidfClassifier
from clozekit.runtime.exported import ExportedModel

TEXTS, LABELS = tiny.reviews(24)
NEW = [
    *tiny.reviews(20, seed=1)[0],
    "",
    "GOOD <mask> film?!",
    "d\u00fcll \U0001f600\x00",
    "the cast is poor " * 99,
]
PAIRS, NEW_PAIRS = (list(zip(texts, reversed(texts), strict=True)) for texts in (TEXTS, NEW))
LABEL_LISTS = [[word for word in ("film", "plot", "good") if word in text] for text in TEXTS]


@pytest.fixture
def exported(tmp_path):
    """Exports a classifier, holds the two to the same answers, and returns the export."""

    def exported(clf, rows=NEW, precision="fp32", within=1e-4):
        clozekit.export(clf, tmp_path / "deploy", precision)
        model, expected = ExportedModel(tmp_path / "deploy"), clf.predict_proba(rows)
        assert expected.std(0).max() > 5 * within  # Or any constant would pass.
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=within)
        if precision == "fp32":
            assert list(model.predict(rows)) == list(clf.predict(rows))
        if precision == "fp32" and hasattr(clf, "review_"):
            np.testing.assert_allclose(model.novelty(rows), clf.novelty(rows), atol=1e-3)
        return model

    return exported


@pytest.mark.parametrize("method", ["manual", "autoprompt", "refine", "dart", "finetune"])
def test_a_trained_method(make, exported, method):
    assert exported(make(method).fit(TEXTS, LABELS)).method == method


def test_zero_shot_keeps_its_centring_and_the_type_of_its_classes(model, exported):
    clf = clozekit.ZeroShotClassifier(
        model, verbalizer={True: ["good", "fine"], False: "bad"}, precision="fp32"
    )
    clf.fit(TEXTS, [label == "positive" for label in LABELS])
    assert exported(clf).answer(["good"]).prediction[0] in (True, False)
    assert clf.network_.centre.abs().max() > 0.01


@pytest.mark.parametrize("kind", ["bert", "distilbert", "mpnet", "deberta-v2", "xlm-roberta"])
def test_each_architecture_as_a_masked_lm_and_as_a_student(make, exported, tmp_path, kind):
    tokenizer = tiny.sentencepiece_tokenizer() if kind == "xlm-roberta" else tiny.wordpiece_tokenizer()
    for part in tokenizer, tiny.build_model(kind, tokenizer):
        part.save_pretrained(tmp_path / kind)
    clf = make("manual", model=tmp_path / kind, max_epochs=0).fit(PAIRS, LABELS)
    exported(clf, NEW_PAIRS)
    if kind == "xlm-roberta":
        return
    settings = {"model": tmp_path / kind, "precision": "fp32", "max_epochs": 1}
    exported(clozekit.distill(clf, PAIRS, LABELS, **settings), NEW_PAIRS)


@pytest.mark.parametrize("static", [False, True])
def test_a_student_of_several_labels(make, model, exported, static):
    teacher = make("blend", effort="quick").fit(TEXTS, LABEL_LISTS)
    settings = {} if static else {"max_epochs": 1, "max_windows": 3, "max_length": 32}
    student = clozekit.distill(teacher, TEXTS, model=model, static=static, precision="fp32", **settings)
    assert exported(student, [*NEW, "good film " * 500]).multi_label_


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_static_student_of_pairs(make, model, exported, precision):
    pairs = [(text, "the film") for text in tiny.reviews(100)[0]]
    teacher = make("blend", effort="quick").fit(pairs, tiny.reviews(100)[1])
    student = clozekit.distill(teacher, pairs, model=model, static=True, precision="fp32")
    exported(student, NEW_PAIRS, precision, within=1e-4 if precision == "fp32" else 0.01)


def test_the_default_method_tuned_and_weighted(make, exported):
    exported(make("blend", class_weight={"positive": 3}).fit(TEXTS, LABELS))


@pytest.mark.parametrize("labels", [["negative", "positive"], ["dull", "negative", "positive"]])
@pytest.mark.parametrize("y", [LABELS, None], ids=["rows", "names alone"])
def test_the_default_method_with_names_entailment_and_windows(make, exported, entailment, labels, y):
    settings = {"labels": labels, "entailment": entailment, "max_windows": 3, "max_length": 48}
    exported(make("blend", effort="quick", **settings).fit(TEXTS, y))


def test_the_default_method_on_pairs(make, exported, entailment):
    clf = make("blend", effort="quick", entailment=entailment, max_windows=2).fit(PAIRS, LABELS)
    exported(clf, NEW_PAIRS)


def test_the_default_method_with_several_labels(make, exported):
    texts = [f"{text} \u4f53\u80b2\U0001f600\U0001f600\U0001f600\U0001f600 a\x00 \u0130" for text in TEXTS]
    exported(make("blend", effort="quick").fit(texts, LABEL_LISTS), NEW + texts)


def test_an_embedder_keeps_its_prompt_pooling_and_layers(make, exported, embedder, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    modes = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
    parts = [
        modules.Transformer(embedder, max_seq_length=24),
        modules.Pooling(32, modes, include_prompt=False),
        modules.Dense(6 * 32, 16, activation_function=torch.nn.SiLU(), use_residual=True),
        modules.Normalize(),
        modules.Dense(16, 16, bias=False, use_residual=True),
    ]
    described = SentenceTransformer(
        modules=parts, prompts={"query": "This is: "}, default_prompt_name="query", truncate_dim=12
    )
    described.save(str(tmp_path / "described"), create_model_card=False)
    exported(make("blend", effort="quick", embedder=tmp_path / "described").fit(TEXTS, LABELS))


def test_rows_need_review_as_they_did(quick, deployed):
    expected, model = quick.answer(NEW, 0.6), ExportedModel(deployed)
    assert 0 < expected.needs_review.sum() < len(NEW)
    assert model.needs_review(NEW, 0.6).tolist() == expected.needs_review.tolist()
    assert model.review_cutoff(0.9) == quick.review_cutoff(0.9)
    assert model.answer([], 0.9).records() == []


def test_int8_is_small_and_close_and_ignores_the_batch(make, exported, entailment, tmp_path):
    def size():
        return sum(path.stat().st_size for path in tmp_path.glob("deploy/model/view_0.weights"))

    clf = make("blend", effort="quick", entailment=entailment).fit(TEXTS, LABELS)
    exported(clf)
    in_fp32 = size()
    model = exported(clf, precision="int8", within=0.03)
    assert size() < in_fp32 / 2
    alone = np.concatenate([model.predict_proba([text]) for text in NEW])
    np.testing.assert_allclose(alone, model.predict_proba(NEW), atol=2e-3)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_an_original_in_another_precision_is_compared_in_fp32_and_left_alone(make, tmp_path, precision):
    clf = make("manual", precision=precision, max_epochs=0).fit(TEXTS, LABELS)
    before = clf.predict_proba(NEW)
    assert clozekit.export(clf, tmp_path / "deploy").largest_difference < 1e-5
    assert np.array_equal(clf.predict_proba(NEW), before)


class Letters(clozekit.parts.View):
    def transform(self, rows):
        return [[len(text), text.count("o")] for (text,) in rows]


class Flipped(clozekit.ManualPromptClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


def test_anything_else_is_refused_with_the_advice_to_distil(make, model, tmp_path):
    others = {
        "a TfidfClassifier": TfidfClassifier(),
        "a Flipped": Flipped(model, max_epochs=0),
        "the view Letters": make("blend", effort="quick", extra_views=[Letters()]),
        "architecture albert": make(
            "manual", model=tiny.save_model(tmp_path / "albert", "albert"), max_epochs=0
        ),
    }
    for what, estimator in others.items():
        with pytest.raises(clozekit.InputError, match=f"{what}. Distil the model"):
            clozekit.export(estimator.fit(TEXTS, LABELS), tmp_path / "deploy")
    assert not (tmp_path / "deploy").exists()
