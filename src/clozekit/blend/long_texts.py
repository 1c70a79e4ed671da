"""How much of a long text to read. Its start and its end often tell as much as the whole, and sooner."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from clozekit.blend.fit import encode, fit_supervised
from clozekit.blend.inputs import MOST_WINDOWS
from clozekit.blend.left_out import LeftOut, clearly_better
from clozekit.blend.training_set import TrainingSet
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.view import View
from clozekit.data.examples import Row
from clozekit.data.splits import stratified_sample
from clozekit.models.task import Task
from clozekit.progress import log

BRIEF_TOKENS = 192
_LONG_CHARACTERS, _LEAST_LONG_SHARE = 1000, 0.1
"""Unless this share of the texts is longer, reading them whole costs too little to be worth a trial."""
_MOST_TRIAL_ROWS = 200


def choose_reading_length(task: Task, views: list[View]) -> Task:
    """Return the task with one short window for each text, unless its labelled rows show a gain from more."""
    embedder = next((view for view in views if isinstance(view, EmbeddingView)), None)
    has_long_texts = _are_long(task.rows + task.unlabelled).mean() >= _LEAST_LONG_SHARE
    # Any one sentence may decide a pair's label, or one of a row's several.
    if not embedder or not has_long_texts or len(task.fields) > 1 or task.examples.is_multi_label:
        return task
    brief = replace(task, max_length=BRIEF_TOKENS, max_windows=1)
    if _long_rows_gain(_trial(task, embedder), _trial(brief, embedder)):
        return task
    log.warning(
        "Reading only the start and the end of long texts, since no labelled rows show that the rest helps. "
        f"The setting max_windows={MOST_WINDOWS} reads more."
    )
    return brief


def _are_long(rows: list[Row]) -> NDArray[np.bool_]:
    return np.array([len(row[0]) > _LONG_CHARACTERS for row in rows])


def _long_rows_gain(whole: LeftOut | None, brief: LeftOut | None) -> bool:
    if not whole or not brief or not (are_long := _are_long(whole.examples.rows)).any():
        return False
    return clearly_better(whole.logits[are_long], brief.logits[are_long], whole.targets[are_long])


def _trial(task: Task, embedder: EmbeddingView) -> LeftOut | None:
    """Return a sample of the labelled rows, as the frozen embedder alone answers them."""
    if not task.examples:
        return None
    sample = stratified_sample(task.examples, max(_MOST_TRIAL_ROWS, 2 * len(task.classes)))
    data = TrainingSet.of(replace(task, examples=sample, validation=None, unlabelled=[]), None, None)
    encoded = encode([clone(embedder).set_params(frozen=True).fit(data.task)], data)
    return LeftOut.of(data, fit_supervised(encoded, data, None), None)
