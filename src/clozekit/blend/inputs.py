"""The input that only the default method takes: named classes, unlabelled texts and a language."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from clozekit.blend.presets import choose_language
from clozekit.blend.settings import BlendSettings
from clozekit.data.examples import Examples, Row, text_key
from clozekit.data.inputs import Labels, Texts, Validation, as_rows
from clozekit.data.label_inputs import (
    are_class_indices,
    as_labels,
    class_array,
    class_texts,
    described_classes,
    indicator_columns,
    recoded_names,
)
from clozekit.errors import InputError, listing
from clozekit.labels import Label, matching_class
from clozekit.methods.base.inputs import labelled_task, unlabelled_task
from clozekit.models.task import Task
from clozekit.progress import log

MOST_WINDOWS = 8
MOST_UNLABELLED_ROWS = 1000
_UNLABELLED_ROWS_FOR_A_CLASS, _FEWEST_UNLABELLED_ROWS = 60, 300
_MOST_UNLABELLED_CHARACTERS, _FEWEST_LONG_ROWS = 300_000, 50
_MOST_CHARACTERS_READ = 16_000
"""About what eight windows hold, so that one huge text does not use up the limit."""


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendTask(Task):
    language: str
    """A key of `PRESETS`."""


def blend_task(
    estimator: BlendSettings,
    X: Texts,
    y: Labels | None,
    validation: Validation | None,
    sample_weight: ArrayLike | None,
    unlabelled: Texts | None,
    audit: ArrayLike | None,
) -> BlendTask:
    described = None if estimator.labels is None else described_classes(estimator.labels)
    if y is None:
        if described is None:
            raise InputError("With no y, the classes must be named: labels=['billing', 'bug'].")
        if validation is not None or sample_weight is not None or audit is not None:
            raise InputError("validation, sample_weight and audit need y. Give the labelled rows as X and y.")
        task = unlabelled_task(estimator, X, class_array(list(described), None), None)
        task = replace(task, examples=Examples(task.fields, [], []), unlabelled=task.rows)
        names = list(described)
    else:
        numbered = described and _numbered(y, sorted(described, key=list(estimator.labels or ()).index))
        classes = list(numbered or described or ()) or None
        task = labelled_task(estimator, X, y, validation, sample_weight, classes, audit)
        names = list(numbered.values()) if numbered else task.classes.tolist()
    more = [] if unlabelled is None else as_rows(unlabelled, task.fields, "unlabelled", task.has_column_names)
    task = replace(task, unlabelled=_unlabelled_sample(task, task.unlabelled + more, estimator.effort))
    task = _with_class_names(task, names, [(described or {}).get(name) for name in names])
    windows = int(estimator.max_windows or MOST_WINDOWS)
    task = replace(task, max_windows=windows, keeps_end=True, folds_capitals=True)
    return BlendTask(**vars(task), language=choose_language(estimator, task.rows + task.unlabelled))


def _numbered(y: Labels, names: list[Label]) -> dict[Label, Label] | None:
    """Where `y` has numbers or columns in the place of the named classes: the name that each stands for.

    `names` are in the order that the user gave them.
    """
    if columns := indicator_columns(y):
        spelling = matching_class(columns, names)
        if not spelling and are_class_indices(columns):
            spelling = dict(zip(columns, names, strict=False))
        if len(columns) != len(names) or len(spelling) != len(names):
            raise InputError(f"The columns of y are {listing(columns)}, but labels has {listing(names)}.")
        return spelling
    recoded = recoded_names(sorted(set(as_labels(y, "y"))), names)
    if recoded and list(recoded.values()) != names:
        raise InputError(
            "y holds numbers, which could follow the order of labels, or their sorted order as "
            "scikit-learn's tools have it. Put labels in sorted order, or give y the names."
        )
    return recoded


def _with_class_names(task: Task, names: list[Label], descriptions: list[str | None]) -> Task:
    words = [", ".join(each) for each in task.given_words.values()] if task.given_words else names
    texts = class_texts(words, descriptions)
    counts = task.examples.counts()
    rowless = [label for label in task.classes.tolist() if label not in counts]
    if rowless and not texts and not task.examples.is_multi_label:
        raise InputError(
            f"The class {listing(rowless)} has no row, and the labels are only numbers or codes. Describe "
            "each class, as in labels={0: 'invoices and refunds', 1: 'something is broken'}."
        )
    return replace(task, class_names=texts)


def _unlabelled_sample(task: Task, rows: list[Row], effort: str) -> list[Row]:
    """Each new text once, up to the limits."""
    labelled = set(map(text_key, task.rows + (task.validation.rows if task.validation else [])))
    distinct = {key: row for row in rows if all(key := text_key(row)) and key not in labelled}
    if distinct and task.examples.is_multi_label:
        log.warning("A multi-label fit does not use unlabelled texts.")
        return []
    kept = list(distinct.values())
    chosen = np.random.RandomState(task.seed).permutation(len(kept))[:MOST_UNLABELLED_ROWS]
    if effort != "best":
        chosen = chosen[: max(_FEWEST_UNLABELLED_ROWS, _UNLABELLED_ROWS_FOR_A_CLASS * len(task.classes))]
        sizes = [min(sum(map(len, kept[position])), _MOST_CHARACTERS_READ) for position in chosen]
        chosen = chosen[: max(_FEWEST_LONG_ROWS, sum(np.cumsum(sizes) <= _MOST_UNLABELLED_CHARACTERS))]
    return [kept[position] for position in sorted(chosen)]
