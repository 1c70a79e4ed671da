"""Made-up runs. Their scores are drawn at random, and are no results."""

import zlib

import numpy as np
import pytest

from clozekit.metrics import scores
from clozekit.study.storage.record import Record, pack


def made_up_runs(
    method,
    skill=0.8,
    *,
    dataset="reviews",
    k=16,
    seeds=(13, 21, 42),
    rows=400,
    classes=("bad", "good"),
    metric="accuracy",
    seed_spread=0.005,
    **fields,
):
    """One record per seed, each right on about `skill` of the rows."""
    gold = np.arange(rows) % len(classes)
    positive = len(classes) - 1 if metric == "f1" else None
    records = []
    for seed in seeds:
        key = ascii((dataset, method, fields.get("model"), k, seed))
        rng = np.random.default_rng(zlib.crc32(key.encode()))
        right = rng.random(rows) < skill + rng.normal(0, seed_spread)
        predicted = np.where(right, gold, (gold + rng.integers(1, len(classes), rows)) % len(classes))
        record = {
            "key": "",
            "dataset": dataset,
            "data_fingerprint": "rows",
            "classes": list(classes),
            "metric": metric,
            "positive": None if positive is None else classes[positive],
            "method": method,
            "estimator": "made.up:Classifier",
            "method_revision": 1,
            "settings": {},
            "model": "tiny-mlm",
            "model_revision": "0123456789abcdef",
            "precision": "float32",
            "k": k,
            "seed": seed,
            "train_rows": k * len(classes),
            "validation_rows": k * len(classes),
            "notes": [],
            "versions": {"clozekit": "0.1.0"},
            "hardware": {"processor": "Abacus 3000", "device": "cpu", "threads": 2},
        }
        if "error" not in fields:
            record |= {
                "scores": scores(gold, predicted, len(classes), positive),
                "gold": pack(gold),
                "predicted": pack(predicted),
                "models": list(filter(None, [fields.get("model", record["model"])])),
                "fit_seconds": 2.0 * k,
                "predict_seconds": 1.5,
            }
        records.append(Record(**record | fields).in_variant())
    return records


@pytest.fixture(scope="session")
def runs():
    return made_up_runs
