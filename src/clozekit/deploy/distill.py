"""From any fitted classifier and some texts to a small, fast student."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from clozekit.data.inputs import SomeLabels, Texts
from clozekit.errors import InputError
from clozekit.evaluation.adapter import configured
from clozekit.evaluation.fit_file import check_classes_are_kept
from clozekit.io.sources.catalog import Settings
from clozekit.io.sources.datasets import training_data
from clozekit.io.table import ReadOptions
from clozekit.registry import DEFAULT_STUDENT, Estimator, method_class
from clozekit.saving.estimator import save
from clozekit.saving.manifest import options_for_model, read_manifest, replaceable_files

if TYPE_CHECKING:
    from clozekit.deploy.students.base import Student


def distill(
    classifier: Estimator,
    texts: Texts,
    labels: SomeLabels | None = None,
    *,
    model: str | os.PathLike[str] = DEFAULT_STUDENT,
    static: bool = False,
    **settings: object,
) -> "Student":
    """Teach a small model to answer as a fitted classifier does, as `clozekit distill` does.

    Parameters
    ----------
    classifier : estimator
        The teacher: any fitted classifier of texts, clozekit's or not.
    texts : list of str, list of pairs, or DataFrame
        Texts like those that the student will meet: a few thousand, if there are so many. A tenth of them,
        up to 1,000, are held out.
    labels : list, optional
        Each text's true label or list of labels, or None where it has none. These overrule the teacher.
    model : str or path, default="sentence-transformers/all-MiniLM-L6-v2"
        The encoder to start from: a hub name or a folder.
    static : bool, default=False
        Make the static student, which has only a vector for each token and a linear head. It is far
        faster, and less accurate.
    settings : keyword arguments
        The student's other [settings](deploying.md#settings), such as `max_length` or `device`.

    Returns
    -------
    estimator
        The fitted student. Its `agreement_` is the share of the held-out texts that it answers as the teacher
        does, and its `text_counts_` say how many texts there were: "all", "labelled" and "held_out".

    Examples
    --------
    >>> from clozekit import FewShotClassifier
    >>> teacher = FewShotClassifier("distilbert/distilroberta-base", effort="quick")
    >>> teacher = teacher.fit(["A joy.", "A bore."], ["positive", "negative"])
    >>> kinds = ["wonderful", "lovely", "great", "dull", "awful", "tedious"]
    >>> texts = [f"A {kind} {thing}." for kind in kinds for thing in ("film", "book", "play")]
    >>> distill(teacher, texts).predict(["A wonderful show."])[0]
    'positive'
    """
    return _new_student(static, {"model": model, **settings}).fit(texts, labels, classifier)


def distill_saved(
    folder: Path,
    source: str,
    options: ReadOptions,
    out: Path,
    load: Callable[[], Estimator],
    *,
    static: bool,
    settings: Settings,
    use_labels: bool,
    may_lose_classes: bool,
) -> "Student":
    """Loading is slow, so `load` is called only once the rows have been read and `out` has been checked."""
    manifest = read_manifest(folder)
    if out.resolve() == folder.resolve():
        raise InputError(f"The student would replace its teacher in {out}. Give --out another folder.")
    replaceable_files(out)
    if not may_lose_classes:
        check_classes_are_kept(out, manifest["classes"])
    student = _new_student(static, settings)
    options = options_for_model(options, manifest)
    fields = tuple(manifest["fields"])
    data = training_data(source, options, keep_unlabelled=True, needs_labels=False, fields=fields)
    labels = data.examples.labels + [None] * len(data.unlabelled) if use_labels else None
    student.fit(data.examples.rows + data.unlabelled, labels, load())
    save(student, out, manifest["label_column"])
    return student


def _new_student(static: bool, settings: Settings) -> "Student":
    return configured(method_class("static" if static else "student")(), settings)
