"""Thousands of classes, and work that is past the machine's memory."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import tiny
from clozekit import FewShotClassifier, InputError, cgroups, memory
from clozekit.blend.views import tuning
from clozekit.methods.base import label_words
from clozekit.models.fast.packed import PackedForwardPass
from clozekit.runtime import predictor


def numbered(rows, classes):
    return [f"the {row} film" for row in range(rows)], [row % classes for row in range(rows)]


@pytest.fixture
def leave_room(monkeypatch):
    """Makes the machine one that has so many bytes beyond what this process holds."""

    def leave_room(size):
        monkeypatch.setattr(memory, "_WORTH_CHECKING", 0)
        monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=0, vms=0))
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=size))

    return leave_room


@pytest.mark.parametrize(("classes", "cause"), [(2000, "classes"), (2, "rows")])
def test_a_head_that_cannot_fit_is_refused_before_tuning(make, leave_room, monkeypatch, classes, cause):
    monkeypatch.setattr("clozekit.blend.fit.tune", None)
    leave_room(10**6)
    with pytest.raises(InputError, match=rf"^Fitting 2,000 rows in {classes:,} classes .* fewer {cause}\.$"):
        make("blend").fit(*numbered(2000, classes))


def test_validation_that_cannot_fit_is_refused(make, leave_room):
    leave_room(10**5)
    with pytest.raises(InputError, match=r"^Validating on 100 rows in 100 classes"):
        make("finetune", device="cpu").fit(*numbered(500, 100))


def test_predict_holds_no_probability_for_every_row_and_class(make, leave_room, monkeypatch):
    texts, labels = numbered(1000, 1000)
    fitted = make("finetune", max_epochs=0).fit(texts, labels)
    monkeypatch.setattr(predictor, "_SCORES_AT_ONCE", 100 * 1000)
    expected = fitted.predict_proba(texts).argmax(1)
    tracemalloc.start()
    predicted = fitted.predict(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (predicted == expected).all() and peak < 2 * 1000 * 1000
    leave_room(10**6)
    with pytest.raises(InputError, match=r"1,000 rows and 1,000 classes .* call predict"):
        fitted.predict_proba(texts)


def test_predict_follows_a_subclasses_probabilities(model):
    class Contrary(FewShotClassifier):
        def predict_proba(self, X):
            return 1 - super().predict_proba(X)

    texts, labels = tiny.reviews(8)
    fitted = Contrary(model, embedder=None, effort="quick").fit(texts, labels)
    assert (fitted.predict(texts) == fitted.classes_[fitted.predict_proba(texts).argmax(1)]).all()


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/jobs/mine", {"jobs/mine/memory.max": "max", "jobs/memory.max": "2000000000"}),
        ("4:memory:/docker/unseen\n3:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": "2000000000"}),
    ],
)
def test_a_cgroups_limit_counts(leave_room, monkeypatch, tmp_path, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_OWN", tmp_path / "own")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    leave_room(10**12)
    with pytest.raises(InputError, match=r"needs about 3\.0 GB .* room for 2\.0 GB"):
        memory.require_memory(3 * 10**9, "This", "")


@pytest.mark.parametrize(
    ("rows", "classes", "advice"),
    [
        ([("short",)] * 20_000, 10_000, "fewer classes, or fewer rows, or a smaller model"),
        ([("long " * 300,)] * 8, 2, "a lower max_length, or a smaller model"),
    ],
)
def test_the_advice_names_only_what_is_large(rows, classes, advice):
    with pytest.raises(MemoryError, match=rf"Try {advice}\.$"), memory.memory_errors_explained(rows, classes):
        np.empty(2**60, dtype=np.uint8)


def test_tuning_on_too_many_tokens_caches_none_and_learns_the_same(make, monkeypatch):
    def spy(encoder, cache):
        encoders.append(real(encoder, cache))
        return encoders[-1]

    texts, labels = tiny.reviews(16)
    cached = make("blend").fit(texts, labels).predict_proba(texts)
    encoders, real = [], PackedForwardPass.upper_third
    monkeypatch.setattr(PackedForwardPass, "upper_third", spy)
    monkeypatch.setattr(tuning, "_MOST_CACHED_TOKENS", 50)
    np.testing.assert_allclose(make("blend").fit(texts, labels).predict_proba(texts), cached, atol=1e-3)
    assert [encoder._lower_states for encoder in encoders] == [None, None]


def test_label_words_are_the_same_when_sought_in_blocks(make, monkeypatch):
    estimator = make("autoprompt", n_label_words=2, search_rounds=0, max_epochs=0)
    whole = estimator.fit(*numbered(40, 10)).verbalizer_
    monkeypatch.setattr(label_words, "_SCORES_AT_ONCE", 1000)
    assert estimator.fit(*numbered(40, 10)).verbalizer_ == whole


def test_label_words_for_many_classes_need_no_logistic_regression(make, monkeypatch):
    texts, labels = numbered(40, 10)
    monkeypatch.setattr(label_words, "_LARGEST_PROBE", 100)
    monkeypatch.setattr(label_words, "LogisticRegression", None)
    tokens = make("manual", max_epochs=0).fit(texts, labels).network_.verbalizer.tokens
    assert len({token for [[token]] in tokens}) == 10
