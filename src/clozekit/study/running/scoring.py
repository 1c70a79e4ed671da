"""Scoring a fitted estimator on a run's test rows."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit import metrics
from clozekit.errors import first_line
from clozekit.evaluation.adapter import by_class, predict, predict_probabilities, texts_for
from clozekit.progress import log
from clozekit.study.planning.plan import Run
from clozekit.study.scorers import needs_probabilities
from clozekit.study.storage.record import FLOATS, Record, pack


def scored(run: Run, estimator: Any) -> Record:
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


def _has_probabilities(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_")


def _calibration_error(probabilities: NDArray, gold: NDArray, predicted: NDArray) -> float:
    if gold.ndim == 2:
        return metrics.multi_label_calibration_error(probabilities, gold)
    # The probability of each predicted label, which need not be the highest.
    return metrics.calibration_error(probabilities[np.arange(len(gold)), predicted], gold == predicted)
