"""What a fit says of its own accuracy, on rows that are made to mislead it."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

import clozekit
import tiny
from clozekit.blend.ridge import ViewFeatures, fit_ridge

TEXTS, LABELS = tiny.reviews(100)
SHUFFLED = np.random.RandomState(0).permutation(LABELS).tolist()


@pytest.fixture(scope="module")
def quick(model, embedder):
    return lambda: clozekit.FewShotClassifier(model, embedder=embedder, effort="quick", precision="fp32")


def test_leaving_out_a_group_is_a_fit_without_it():
    torch.manual_seed(0)
    rows, targets, weights = torch.randn(12, 6), (torch.rand(12, 3) > 0.5).float(), 0.5 + torch.rand(12)
    groups = torch.tensor([0, 1, 0, 2, 0, 3, 4, 4, 5, 6, 7, 8])
    fit = fit_ridge([ViewFeatures(rows)], targets, weights, 3, groups=groups)
    inputs = torch.nn.functional.normalize(rows - torch.from_numpy(fit.head.centre), dim=1).numpy()

    for row in 2, 1, 7:
        kept = (groups != groups[row]).numpy()
        without = Ridge(alpha=0.5).fit(inputs[kept], targets[kept], weights[kept].numpy())
        assert fit.left_out_scores(torch.tensor([row])) == pytest.approx(
            without.predict(inputs[[row]]), abs=1e-4
        )


@pytest.mark.parametrize("effort", ["quick", "default"])
def test_near_repeats_with_coin_flip_labels_prove_nothing(quick, effort):
    spellings = "{}", "{}.", "RE: {}", "{} #4821"
    texts = [spelling.format(text) for text in TEXTS[:30] for spelling in spellings]
    clf = quick().set_params(effort=effort, max_epochs=1).fit(texts, np.repeat(SHUFFLED[:30], 4))
    assert clf.accuracy_.rows <= 30
    assert not clf.accuracy_.beats_chance
    assert ("before tuning" in clf.accuracy_.basis) == (effort == "default")
    assert clf.review_cutoff(0.9).coverage == 0


def test_rows_that_are_alone_in_their_class_count_as_errors(quick):
    without = quick().fit(TEXTS[:80], LABELS[:80]).accuracy_
    tailed = quick().fit(TEXTS, [*LABELS[:80], *(f"rare {n}" for n in range(20))]).accuracy_
    assert tailed.rows > without.rows + 15
    assert tailed.accuracy <= 1 - (tailed.rows - without.rows) / tailed.rows


def test_a_trained_method_counts_its_untested_rare_classes_as_errors(make):
    texts, labels = tiny.reviews(160)
    clf = make("finetune", max_epochs=1).fit(texts, [*labels[:120], *(f"rare {n // 2}" for n in range(40))])
    assert clf.accuracy_.rows >= 28
    assert clf.accuracy_.accuracy <= 0.76
    assert "even by class" not in clf.accuracy_.basis


def test_a_repeat_keeps_its_audit_mark_and_its_commonest_label(quick):
    plain = quick().fit(TEXTS[:40], LABELS[:40], audit=np.arange(40) < 20).accuracy_
    texts, labels = TEXTS[:40] * 10, LABELS[:40] * 9 + LABELS[1:41]
    voted = quick().fit(texts, labels, audit=np.isin(np.arange(400), range(40, 60))).accuracy_
    assert voted.basis == plain.basis
    assert voted.accuracy == pytest.approx(plain.accuracy, abs=0.11)


def test_audit_rows_show_that_a_named_class_with_no_row_is_rare(quick):
    clf = quick().set_params(labels=["negative", "positive", "story"])
    odds = []
    for audit in None, [True] * 27:
        probabilities = clf.fit(TEXTS[:27], LABELS[:27], audit=audit).predict_proba(TEXTS[27:28])[0]
        odds.append(probabilities[2] / probabilities[0])
    assert odds[1] / odds[0] == pytest.approx(3 / 30, rel=0.5)


def test_a_few_audit_rows_pass_nothing(quick):
    cutoff = quick().fit(TEXTS, LABELS, audit=np.arange(100) < 3).review_cutoff(0.5)
    assert (cutoff.coverage, "An estimate takes 10" in cutoff.message) == (0, True)


def test_a_student_of_its_teachers_own_texts_promises_no_more_rows(quick, embedder):
    texts, labels = tiny.reviews(300)
    teacher = quick().fit(texts, labels)
    student = clozekit.distill(teacher, texts, static=True, model=embedder)
    assert all(
        student.review_cutoff(t).coverage <= teacher.review_cutoff(t).coverage for t in (0.8, 0.9, 0.95)
    )


def test_unlabelled_texts_do_not_hand_a_row_its_own_label(quick):
    alone = quick().fit(TEXTS[:30], SHUFFLED[:30])
    self_trained = quick().fit(TEXTS[:30], SHUFFLED[:30], unlabelled=tiny.reviews(200, seed=4)[0])
    assert self_trained.accuracy_.accuracy == alone.accuracy_.accuracy


def test_the_accuracy_the_cutoff_and_the_card_rest_on_audit_rows(quick, tmp_path):
    clf = quick().fit(TEXTS, LABELS, audit=np.arange(100) < 5)
    clf.save(tmp_path / "model")
    assert clf.accuracy_.basis == "5 audit rows"
    assert "5 audit rows" in clf.review_cutoff(0.9).message
    assert "5 audit rows" in (tmp_path / "model/README.md").read_text()
    assert clozekit.load(tmp_path / "model").accuracy_ == clf.accuracy_


def test_audit_rows_from_suggest_are_recognised_without_their_marks(quick):
    texts, labels = tiny.reviews(600)
    chosen = [*range(20), *clozekit.suggest(texts, 30, audit_share=1)]
    assert (
        "audit rows" in quick().fit([texts[i] for i in chosen], [labels[i] for i in chosen]).accuracy_.basis
    )


@pytest.mark.parametrize("labels", [LABELS, SHUFFLED], ids=["good teacher", "poor teacher"])
def test_a_student_is_no_bolder_than_its_teacher(quick, embedder, labels):
    teacher, texts = quick().fit(TEXTS[:24], labels[:24]), tiny.reviews(600, seed=3)[0]
    student = clozekit.distill(teacher, texts, static=True, model=embedder)
    for target in 0.5, 0.6, 0.7, 0.8, 0.9, 0.95:
        passing = (teacher.answer(texts).confidence >= teacher.review_cutoff(target).confidence).mean()
        assert student.review_cutoff(target).coverage <= passing + 0.15 * (passing > 0)


def test_a_student_is_tested_by_the_labelled_rows_that_it_held_out(quick, embedder):
    texts, labels = tiny.reviews(400, seed=3)
    student = clozekit.distill(quick().fit(TEXTS, LABELS), texts, labels, static=True, model=embedder)
    assert 10 < student.accuracy_.rows <= student.text_counts_["held_out"]
    assert student.accuracy_.basis in student.review_cutoff(0.9).message


@pytest.fixture
def fit(cli, model, embedder, tmp_path):
    def fit(*options, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / "sheet.csv", index=False)
        models = "--model", model, "--embedder", embedder, "--effort", "quick"
        return cli("fit", tmp_path / "sheet.csv", "--out", tmp_path / "model", *models, *options)

    return fit


@pytest.mark.parametrize("column", ["channel", "category"])
def test_fit_stops_where_a_guessed_column_cannot_be_told_from_chance(fit, tmp_path, column):
    columns = {"text": TEXTS, column: np.random.RandomState(1).choice(["web", "email", "phone"], 100)}
    refused = fit(**columns)
    assert (refused.status, "cannot be told from chance" in refused.err) == (2, True)
    assert not (tmp_path / "model").exists()

    named = fit("--label", column, **columns)
    assert (named.status, "Held-out accuracy" in named.out, "Always guessing" in named.out) == (0, True, True)


def test_a_method_with_no_held_out_rows_stops_there_too(cli, model, tmp_path):
    options = "--out", tmp_path / "model", "--method", "manual", "--model", model, "--set", "max_epochs=0"
    for column, status in (SHUFFLED, 2), (LABELS, 0):
        pd.DataFrame({"text": TEXTS, "channel": column}).to_csv(tmp_path / "sheet.csv", index=False)
        assert cli("fit", tmp_path / "sheet.csv", *options).status == status


def test_fit_keeps_a_guessed_column_that_the_texts_explain(fit):
    assert fit(text=TEXTS, mood=LABELS).status == 0


def test_fit_does_not_replace_a_model_with_one_that_has_lost_classes(fit, tmp_path):
    fit(text=TEXTS[:12], label=["a", "b", "c"] * 4)
    corrections = {"text": TEXTS[:4], "label": ["a", "b"] * 2}
    refused = fit(**corrections)
    assert (refused.status, "lack its class 'c'" in refused.err) == (2, True)
    assert len(clozekit.load(tmp_path / "model").classes_) == 3
    assert fit("--overwrite", **corrections).status == 0
