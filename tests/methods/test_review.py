"""`novelty`, `needs_review` and `answer`."""

from pathlib import Path

import numpy as np
import pytest
import torch

import clozekit
import tiny
from clozekit.parts import ClozePrompt
from clozekit.registry import method_class
from clozekit.saving.opening import check_same_vectors

TRAIN, NEW = tiny.reviews(100), tiny.reviews(60, seed=1)
STRANGE = ["#####", "@@@@@@@@"]


@pytest.fixture(scope="module")
def quick(model, embedder):
    def quick(**changes):
        return clozekit.FewShotClassifier(
            model, embedder=embedder, effort="quick", precision="fp32", **changes
        )

    return quick


@pytest.fixture(scope="module")
def fitted(quick):
    return quick().fit(*TRAIN)


def test_unsure_rows_and_novel_rows_need_review(fitted):
    texts, cutoff = NEW[0] + STRANGE, fitted.review_cutoff(0.8)
    answers, novelty = fitted.answer(texts, 0.8), fitted.novelty(texts)
    assert answers.prediction == fitted.predict(texts).tolist()
    assert answers.confidence == pytest.approx(fitted.predict_proba(texts).max(1))
    assert answers.needs_review[answers.confidence < cutoff.confidence].all()
    assert answers.needs_review.mean() == pytest.approx(1 - cutoff.coverage, abs=0.25)
    assert novelty[-2:].min() > np.quantile(novelty[:-2], 0.9)
    at_any_confidence = fitted.needs_review(texts, 0.01)
    assert at_any_confidence[-2:].all()
    assert at_any_confidence[:-2].mean() < 0.25


def test_a_row_is_judged_alike_in_any_batch_and_once_saved(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    texts, loaded = NEW[0][:8] + STRANGE, clozekit.load(tmp_path / "model", precision="fp32")
    assert loaded.answer(texts, 0.8).records() == fitted.answer(texts, 0.8).records()
    assert loaded.review_cutoff(0.8, strict=True) == fitted.review_cutoff(0.8, strict=True)
    assert [loaded.novelty([text])[0] for text in texts] == pytest.approx(fitted.novelty(texts), abs=1e-2)


def test_tuned_rows_are_not_taken_for_evidence(make):
    texts, labels = tiny.reviews(40)
    shuffled = np.random.RandomState(0).permutation(labels)
    clf = make("blend", max_epochs=6, learning_rate=1e-2).fit(texts, shuffled)
    assert clf.score(texts, shuffled) > 0.85
    assert clf.review_cutoff(0.85).coverage < 0.1


def test_rows_of_a_class_called_other_stay_novel_but_may_pass(quick):
    others = [f"{n}{n * 7919} {n * 31} 99" for n in range(30)]
    clf = quick().fit(TRAIN[0] + others[:20], TRAIN[1] + ["Other"] * 20)
    assert clf.novelty(others[20:]).min() > np.quantile(clf.novelty(NEW[0]), 0.9)
    answers = clf.answer(others[20:], 0.7)
    assert (set(answers.prediction), answers.needs_review.any()) == ({"Other"}, False)


def test_several_labels_a_row(quick):
    def labels(texts):
        return [[word for word in ("film", "plot") if word in text] for text in texts]

    clf = quick().fit(TRAIN[0], labels(TRAIN[0]))
    answers = clf.answer(NEW[0] + STRANGE, 0.9)
    is_right = np.array(
        [ours == theirs for ours, theirs in zip(answers.prediction, labels(NEW[0]), strict=False)]
    )
    passes = ~answers.needs_review[:-2]
    assert passes.mean() > 0.3
    assert is_right[passes].mean() >= 0.88
    assert answers.needs_review[-2:].all()


def test_names_alone_prove_nothing(quick):
    clf = quick(labels=["negative", "positive"]).fit(TRAIN[0])
    assert clf.review_cutoff(0.6).coverage > 0
    assert "No labelled row has tested this model" in clf.review_cutoff(0.6).message
    assert clf.needs_review(NEW[0], 0.6, strict=True).all()
    assert clf.novelty(STRANGE).min() > np.median(clf.novelty(NEW[0]))


@pytest.mark.parametrize(
    ("texts", "labels"),
    [(["good", "bad"], ["a", "b"]), ([("good", "film"), ("bad", "plot")], ["a", "other"])],
    ids=["texts", "pairs"],
)
def test_one_row_a_class_passes_nothing_and_warns(quick, texts, labels, caplog):
    clf = quick().fit(texts, labels)
    assert clf.needs_review(texts).all()
    assert "held out no labelled row" in caplog.text
    assert np.isfinite(clf.novelty(texts)).all()


@pytest.mark.parametrize("method", ["manual", "finetune"])
def test_a_trained_method_goes_by_its_validation_rows(make, method):
    texts, labels = map(np.array, tiny.reviews(60, seed=2))
    uneven = (labels == "negative") | (np.arange(60) < 30)
    clf = make(method, max_epochs=3).fit(*TRAIN, validation=(texts[uneven], labels[uneven]))
    assert "held-out rows" in clf.review_cutoff(0.5).message
    answers = clf.answer(NEW[0], 0.5)
    assert answers.confidence == pytest.approx(clf.predict_proba(NEW[0]).max(1))
    assert answers.needs_review.mean() < 0.6
    assert np.isfinite(clf.novelty(NEW[0])).all()
    assert clf.set_params(max_epochs=1).fit(*tiny.reviews(8)).needs_review(NEW[0], 0.5).all()


def test_a_prompt_with_no_vector_goes_by_confidence_alone(model):
    class Twice(ClozePrompt):
        def logits(self, rows, advance):
            return torch.add(super().logits(rows, advance), super().logits(rows, advance))

    class Method(clozekit.ManualPromptClassifier):
        def make_prompt(self, *parts):
            return Twice(*parts)

    clf = Method(model, max_epochs=1, precision="fp32").fit(*TRAIN)
    answers = clf.answer(NEW[0], 0.3)
    assert answers.confidence == pytest.approx(clf.predict_proba(NEW[0]).max(1))
    assert list(answers.needs_review) == list(answers.confidence < clf.review_cutoff(0.3).confidence)
    with pytest.raises(clozekit.InputError, match="no vector"):
        clf.novelty(NEW[0])


def test_a_prompt_with_its_own_forward_is_judged_by_its_answer_vectors(model, caplog):
    class OwnForward(ClozePrompt):
        def forward(self, batch):
            self.backbone.states(batch)  # What else it reads makes no difference.
            return super().forward(batch).flip(1)

    class Method(clozekit.ManualPromptClassifier):
        make_prompt = OwnForward

    clf = Method(model, max_epochs=0, precision="fp32").fit(*TRAIN)
    prompt, rows = clf.network_, [(text,) for text in NEW[0]]
    logits, (vectors,) = prompt.read(rows)
    np.testing.assert_allclose(logits, prompt.logits(rows), atol=1e-6)
    np.testing.assert_allclose(vectors, prompt.backbone.read(prompt.pattern, rows), atol=1e-6)
    check_same_vectors(clf)
    assert np.isfinite(clf.novelty(NEW[0])).all()

    # A model of format 2 may have been judged by other vectors.
    prompt.answer_vectors = prompt.backbone.states
    check_same_vectors(clf)
    assert "OwnForward.answer_vectors" in caplog.text
    answers = clf.answer(NEW[0], 0.3)
    assert list(answers.needs_review) == list(answers.confidence < clf.review_cutoff(0.3).confidence)


def test_a_student_goes_by_its_teacher(fitted, embedder):
    student = clozekit.distill(fitted, tiny.reviews(300, seed=3)[0], static=True, model=embedder)
    assert student.needs_review(NEW[0], 0.55).mean() < 0.5
    assert student.needs_review(STRANGE, 0.55).all()
    assert student.review_cutoff(0.55, strict=True).coverage == 0


def test_the_methods_that_cannot_judge_name_one_that_can(model):
    for clf in clozekit.ZeroShotClassifier(model), method_class("tfidf")():
        clf.fit(*tiny.reviews(16))
        for judge in clf.needs_review, clf.novelty:
            with pytest.raises(clozekit.InputError, match="FewShotClassifier"):
                judge(NEW[0])


def test_a_model_from_an_earlier_release_asks_for_a_refit(cli, reviews_csv, tmp_path):
    folder = Path(__file__).parents[1] / "formats/model-2/named"
    status, _, errors = cli(
        "predict", folder, reviews_csv, "--target-accuracy", 0.9, "--out", tmp_path / "a.csv"
    )
    assert status != 0
    assert "needs a refit" in errors
    assert not (tmp_path / "a.csv").exists()


def test_the_command_marks_rows_as_the_estimator_does(cli, fitted, reviews_csv, tmp_path):
    fitted.save(tmp_path / "model")
    status, out, errors = cli(
        "predict", tmp_path / "model", reviews_csv, "--target-accuracy", 0.8, "--precision", "fp32"
    )
    flags = [line.rpartition(",")[2].lower() == "true" for line in out.splitlines()[1:]]
    assert (status, flags) == (0, fitted.needs_review(tiny.reviews(120)[0], 0.8).tolist())
    assert "is an estimate" in errors


def test_after_tuning_a_cutoff_passes_the_share_of_rows_that_it_promises(make):
    (texts, labels), others = tiny.reviews(32), tiny.reviews(200, seed=5)[0]
    fitted = make("blend").fit(texts, labels, unlabelled=others)
    cutoffs = [fitted.review_cutoff(target) for target in (0.5, 0.6, 0.7, 0.8)]
    confidence = fitted.answer(others).confidence
    assert any(0 < each.coverage < 1 for each in cutoffs)
    assert all(abs((confidence >= each.confidence).mean() - each.coverage) < 0.08 for each in cutoffs)
