"""Carrying out one job: a fit, and its score on each test set."""

import gc
import json
import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from traceback import format_exception
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from clozekit import __version__, metrics
from clozekit.errors import first_line
from clozekit.evaluation.adapter import (
    by_class,
    components,
    fit_on,
    model_name,
    model_revisions,
    predict,
    predict_probabilities,
    texts_for,
)
from clozekit.progress import log
from clozekit.study.planning.plan import Run
from clozekit.study.scorers import needs_probabilities
from clozekit.study.storage.documents import has_type
from clozekit.study.storage.record import FLOATS, Record, pack

_PACKAGES = ("numpy", "scikit-learn", "torch", "transformers")


def execute(job: Sequence[Run]) -> list[Record]:
    """A record for each run. A method's failure goes in its records, so that the study can go on."""
    try:
        return _fit_and_score(job)
    except Exception as error:
        return failed(job, error)
    finally:
        gc.collect()  # Frees the model's memory before the next run loads one.


def failed(job: Sequence[Run], error: BaseException) -> list[Record]:
    summary = f"{type(error).__name__}: {first_line(error)[:400]}"
    # An error may quote a whole input, so each part is cut. The frames are all kept.
    traceback = "".join(part if len(part) < 4000 else f"{part[:4000]}…\n" for part in format_exception(error))
    return [replace(run.record, error=summary, traceback=traceback) for run in job]


def _fit_and_score(job: Sequence[Run]) -> list[Record]:
    planned, split = job[0].record, job[0].split
    estimator = clone(job[0].estimator, safe=False)
    if (revisions := model_revisions(estimator)) != planned.model_revision:
        raise RuntimeError(
            f"The model is at revision {revisions} here, but {planned.model_revision} in the plan."
        )
    start = time.perf_counter()
    fit_on(split, estimator, pooled=not planned.validation_rows)
    fit_seconds = round(time.perf_counter() - start, 3)
    learnt: dict[str, Any] = {
        "curve": [
            {name: round(float(x), 4) for name, x in epoch.items()}
            for epoch in getattr(estimator, "curve_", [])
        ],
        "prompt": _as_json(getattr(estimator, "prompt_", {})),
        "versions": {"python": platform.python_version(), "clozekit": __version__}
        | {name: version(name) for name in _PACKAGES},
        "hardware": _hardware(estimator),
        "models": _models(estimator) or ([planned.model] if planned.model else []),
    }
    return [replace(_scored(run, estimator), fit_seconds=fit_seconds, **learnt) for run in job]


def _models(estimator: BaseEstimator) -> list[str]:
    """Return the pretrained models of a fitted estimator, and of those inside it."""
    names: list[str] = []
    for part in components(estimator):
        if has_type(listed := getattr(part, "models_", []), list[str]) and listed:
            names += listed
        else:
            names += [str(model_name(part))] if hasattr(part, "model_revision") else _held_models(part)
    return list(dict.fromkeys(filter(None, names)))


def _held_models(holder: object, depth: int = 2) -> list[str]:
    """Return the names of the Transformers models that another library's object has among its attributes."""
    if modules := getattr(type(holder), "named_modules", None):
        return [str(vars(module).get("name_or_path", "")) for _, module in modules(holder)]
    attributes = getattr(holder, "__dict__", {}).values() if depth else ()
    return [name for value in attributes for name in _held_models(value, depth - 1)]


def _hardware(estimator: BaseEstimator) -> dict[str, object]:
    described = [_as_json(part.hardware_) for part in components(estimator) if hasattr(part, "hardware_")]
    this_cpu = {"processor": platform.machine(), "device": "cpu", "threads": cpu_count()}
    return described[0] if described else this_cpu


def _as_json(attribute: object) -> dict[str, object]:
    """An attribute that is no mapping is left out: another library may use its name for something else."""
    return json.loads(json.dumps(dict(attribute), default=str)) if isinstance(attribute, Mapping) else {}


def _scored(run: Run, estimator: BaseEstimator) -> Record:
    classes, multi_label, scorer = list(run.split.train.counts()), run.record.multi_label, run.record.scorer
    texts, start = texts_for(run.test, estimator), time.perf_counter()
    answers, probabilities = predict(estimator, texts, classes, multi_label)
    seconds = round(time.perf_counter() - start, 3)
    gold: NDArray
    if multi_label:
        gold, predicted = (metrics.indicator_matrix(each, classes) for each in (run.test.labels, answers))
        results = metrics.multi_label_scores(gold, predicted)
    else:
        index = {label: number for number, label in enumerate(classes)}
        gold, predicted = (np.array([index[label] for label in each]) for each in (run.test.labels, answers))
        results = metrics.scores(gold, predicted, len(classes), scorer.positive)
    record = replace(run.record, gold=pack(gold), predicted=pack(predicted), predict_seconds=seconds)
    are_needed = needs_probabilities(record.metric)
    if are_needed or _has_probabilities(estimator):
        try:
            if probabilities is None:
                probabilities = predict_probabilities(estimator, texts, multi_label)
            probabilities = by_class(probabilities, estimator, classes, multi_label)
            results["calibration_error"] = _calibration_error(probabilities, gold, predicted)
            record = replace(record, probabilities=pack(probabilities, FLOATS) if are_needed else "")
        except Exception as error:
            if are_needed:
                raise
            log.warning(f"{run.record.title} has no calibration error: {first_line(error)}")
    return replace(record, scores=results | {record.metric: scorer(gold, record.answers)})


def _has_probabilities(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_")


def _calibration_error(probabilities: NDArray, gold: NDArray, predicted: NDArray) -> float:
    if gold.ndim == 2:
        return metrics.multi_label_calibration_error(probabilities, gold)
    # The probability of each predicted label, which need not be the highest.
    return metrics.calibration_error(probabilities[np.arange(len(gold)), predicted], gold == predicted)
