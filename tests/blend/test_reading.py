"""How much of a text the default method reads, with which models, and in which spelling."""

import numpy as np
import pytest

import clozekit
import tiny
from clozekit import FewShotClassifier
from clozekit.parts import ClozeView, EmbeddingView
from clozekit.runtime.blend import Cascade

TEXTS, LABELS = tiny.reviews(80)
NEW, TRUTH = tiny.reviews(100, seed=1)
FILLER = "the film is a story and the cast is the plot " * 12


def reopened(fitted, folder):
    fitted.save(folder / "saved")
    clozekit.export(fitted, folder / "exported")
    return [clozekit.load(folder / name, precision="fp32") for name in ("saved", "exported")]


def test_the_masked_lm_reads_only_unsure_rows_whatever_their_batch(tiny_hub, tmp_path, monkeypatch):
    fitted = FewShotClassifier(effort="quick", precision="fp32").fit(
        TEXTS[:24], LABELS[:24], unlabelled=TEXTS
    )
    read, transform = [], ClozeView.transform
    monkeypatch.setattr(ClozeView, "transform", lambda view, rows: read.extend(rows) or transform(view, rows))
    together = fitted.predict_proba(NEW)
    assert 5 < len(read) < 50
    np.testing.assert_allclose(np.vstack([fitted.predict_proba([text]) for text in NEW]), together, atol=1e-4)
    for other in reopened(fitted, tmp_path):
        np.testing.assert_allclose(other.predict_proba(NEW), together, atol=1e-3)
        np.testing.assert_allclose(other.novelty(NEW), fitted.novelty(NEW), atol=0.02)


@pytest.mark.parametrize(
    "settings", [{"template": "{text} It was {mask}"}, {"model": "FacebookAI/roberta-base"}]
)
def test_a_prompt_or_a_model_that_the_user_chose_reads_every_row(tiny_hub, settings):
    assert FewShotClassifier(effort="quick", **settings).fit(TEXTS[:24], LABELS[:24]).network_.cascade is None


def test_every_row_gets_both_models_where_the_embedder_alone_is_clearly_worse(tiny_hub, monkeypatch):
    def words(view, rows):
        return np.float32([[word in text.split() for word in [*tiny.GOOD, *tiny.BAD]] for (text,) in rows])

    def noise(view, rows):
        return np.random.RandomState(0).normal(size=(len(rows), 64)).astype(np.float32)

    monkeypatch.setattr(EmbeddingView, "transform", noise)
    monkeypatch.setattr(ClozeView, "transform", words)
    monkeypatch.setattr(ClozeView, "class_vectors", lambda view: None)
    assert FewShotClassifier(effort="quick").fit(TEXTS, LABELS).network_.cascade is None


def test_an_answer_does_not_jump_as_a_row_becomes_unsure():
    logits = np.float32([[1.001, 0], [0.999, 0], [0.5, 0]])
    refined = Cascade(0, None, least_margin=1).refined(logits, lambda rows: np.float32([[0, 5]] * len(rows)))
    np.testing.assert_allclose(refined, [[1, 0], [1, 0], [0, 5]], atol=0.03)


@pytest.mark.parametrize(("before", "after", "windows"), [(2, 0, 1), (0, 2, 1), (1, 1, 8)])
def test_a_long_texts_middle_is_read_only_where_it_decides(make, before, after, windows, tmp_path, caplog):
    def long(texts):
        return [f"{FILLER * before}{text} {FILLER * after}" for text in texts]

    fitted = make("blend", effort="quick").fit(long(TEXTS), LABELS)
    assert fitted.network_.pattern.max_windows == windows
    assert ("only the start and the end" in caplog.text) == (windows == 1)
    assert fitted.score(long(NEW[:40]), TRUTH[:40]) > 0.65


@pytest.mark.parametrize("effort", ["quick", "default"])
def test_a_verdict_counts_at_the_end_of_a_text_of_any_length(make, effort, tmp_path, caplog):
    fitted = make("blend", effort=effort, max_length=32, max_windows=2).fit(TEXTS, LABELS)
    texts = [FILLER * 20 + ending for ending in ("good great fine", "bad awful dull")]
    expected = fitted.predict_proba(texts)
    assert caplog.messages[-1] == "Truncated 2 of 2 texts to 64 tokens."
    assert expected[0, 1] > expected[1, 1] + 0.01
    for other in reopened(fitted, tmp_path) if effort == "quick" else []:
        np.testing.assert_allclose(other.predict_proba(texts), expected, atol=1e-3)


def test_a_text_in_capitals_is_read_as_an_ordinary_one(make, tmp_path):
    texts = [text.capitalize() for text in NEW[:8]]
    fitted = make("blend", effort="quick").fit(TEXTS, LABELS)
    for each in fitted, *reopened(fitted, tmp_path):
        assert np.array_equal(each.predict_proba([*map(str.upper, texts)]), each.predict_proba(texts))


@pytest.mark.parametrize("text", ["\u6211\u7684VIP\u5361\u4e0d\u80fd\u7528", "I use an IBM PC"])
def test_an_acronym_is_not_a_text_in_capitals(make, text):
    pattern = make("blend", effort="quick").fit(TEXTS[:4], LABELS[:4]).network_.pattern
    assert pattern.row_tokenizer.folded(text) == text


def test_a_max_length_of_the_users_own_is_kept(make):
    fitted = make("blend", effort="quick", max_length=100).fit(
        [FILLER * 2 + text for text in TEXTS[:8]], LABELS[:8]
    )
    assert (fitted.max_length_, fitted.network_.pattern.max_windows) == (100, 8)
