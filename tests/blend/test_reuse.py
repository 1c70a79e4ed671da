"""Sharing frozen models between fits, and the cache of their vectors."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import clozekit
import tiny
from clozekit.blend.views.reuse import VectorCache, reusing_features
from clozekit.models.backbone import Backbone

X, y = tiny.reviews(24)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLOZEKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "features.sqlite"


@pytest.fixture
def rows_read(monkeypatch):
    counts, infer = [], Backbone.in_passes

    def counting(self, function, rows, advance):
        counts.append(len(rows))
        return infer(self, function, rows, advance)

    monkeypatch.setattr(Backbone, "in_passes", counting)
    return counts


def probabilities(estimator):
    return estimator.fit(X, y).predict_proba(X)


def test_a_second_fit_reads_no_text_again_and_gives_the_same_answers(make, cache, rows_read):
    plain = probabilities(make("blend", effort="quick"))
    assert not cache.exists()
    with reusing_features():
        probabilities(make("blend", effort="quick"))
    rows_read.clear()
    with reusing_features():
        np.testing.assert_allclose(probabilities(make("blend", effort="quick")), plain, atol=1e-4)
    assert not rows_read
    assert cache.stat().st_mode & 0o077 == 0
    assert X[0].encode() not in cache.read_bytes()


def test_fits_in_one_block_ask_the_cache_about_a_row_once(make, monkeypatch):
    texts, settings = (
        [*X[1:], "the plot is good " * 9],
        {"effort": "quick", "max_length": 20, "max_windows": 4},
    )
    plain = make("blend", **settings).fit(texts, y).predict_proba(texts)
    with reusing_features():
        make("blend", **settings).fit(texts, y)
        monkeypatch.delattr(VectorCache, "get")
        again = make("blend", **settings).fit(texts, y).predict_proba(texts[::-1])
    np.testing.assert_allclose(again, plain[::-1], atol=1e-4)


@pytest.mark.parametrize(
    "change", [{"template": "{mask}: {text}"}, {"max_length": 12}, {"effort": "default"}, {"embedder": None}]
)
def test_other_settings_do_not_get_the_cached_vectors(make, change):
    settings = {"effort": "quick"} | change
    plain = probabilities(make("blend", **settings))
    with reusing_features():
        before = probabilities(make("blend", effort="quick"))
        np.testing.assert_allclose(probabilities(make("blend", **settings)), plain, atol=1e-4)
        np.testing.assert_allclose(probabilities(make("blend", effort="quick")), before, atol=1e-4)


def test_new_weights_in_the_same_folder_do_not_get_the_cached_vectors(make, tmp_path):
    folder = tiny.save_model(tmp_path / "embedder", "mpnet")
    with reusing_features():
        probabilities(make("blend", effort="quick", embedder=folder))
        tiny.save_model(folder, "bert")
        cached = probabilities(make("blend", effort="quick", embedder=folder))
    np.testing.assert_allclose(
        cached, probabilities(make("blend", effort="quick", embedder=folder)), atol=1e-4
    )


def test_fits_share_frozen_models_and_still_save_whole(make, tmp_path):
    with reusing_features():
        first, second = (make("blend", effort="quick").fit(X[:rows], y[:rows]) for rows in (12, 24))
        second.save(tmp_path / "model")
    assert first.network_.backbones == second.network_.backbones
    loaded = clozekit.load(tmp_path / "model", precision="fp32")
    np.testing.assert_allclose(loaded.predict_proba(X), second.predict_proba(X), atol=1e-5)


def test_a_damaged_cache_costs_one_notice(make, cache, caplog):
    cache.parent.mkdir()
    cache.write_text("not a database" * 100)
    with reusing_features():
        found = probabilities(make("blend", effort="quick"))
    np.testing.assert_allclose(found, probabilities(make("blend", effort="quick")), atol=1e-4)
    assert caplog.text.count("Going on without the cache") == 1


def test_noise_inside_a_cached_vector_changes_no_answer(make, cache):
    with reusing_features():
        before = probabilities(make("blend", effort="quick"))
    with closing(sqlite3.connect(cache)) as database, database:
        for key, vector in database.execute("SELECT key, vector FROM vectors").fetchall():
            damaged = vector[:8] + np.float32([9, -9]).tobytes() + vector[16:]
            database.execute("UPDATE vectors SET vector = ? WHERE key = ?", (damaged, key))
    with reusing_features():
        np.testing.assert_allclose(probabilities(make("blend", effort="quick")), before, atol=1e-4)


def test_a_full_cache_drops_its_oldest_vectors(cache):
    store, keys = VectorCache(cache, most_bytes=10**6), [bytes([n, m]) for n in range(10) for m in range(100)]
    for start in range(0, len(keys), 100):
        store.put(dict.fromkeys(keys[start : start + 100], bytes(3072)))
    assert store.get(keys).keys() >= set(keys[-100:])
    assert not store.get(keys[:500])
    assert cache.stat().st_size < 1.5 * 10**6


def test_the_cache_can_be_turned_off(make, cache, monkeypatch):
    monkeypatch.setenv("CLOZEKIT_CACHE_MB", "0")
    with reusing_features():
        probabilities(make("blend", effort="quick"))
    assert not cache.exists()
    monkeypatch.setenv("CLOZEKIT_CACHE_MB", "2GB")
    with pytest.raises(clozekit.InputError, match="whole number of megabytes"), reusing_features():
        pass
