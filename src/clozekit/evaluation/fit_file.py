"""From a user's file to a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from numpy.typing import ArrayLike
from sklearn.utils.validation import has_fit_parameter

from clozekit.data.examples import Examples
from clozekit.data.label_inputs import as_classes
from clozekit.data.splits import distinct, folds, k_shot_split
from clozekit.errors import InputError, listing, unknown
from clozekit.evaluation.adapter import (
    accepts_multi_label,
    catalog_settings,
    configured,
    fit_on,
    labels_for,
    needs_validation,
    parameters,
    takes_unlabelled,
)
from clozekit.evaluation.corrections import read_sheets
from clozekit.evaluation.cross_validation import Folds, out_of_fold, sharing_features
from clozekit.io.layout.names import LABEL_LISTS, LABELS, name_key
from clozekit.io.sources.catalog import Settings
from clozekit.io.sources.datasets import TrainingData, training_texts
from clozekit.io.sources.locating import catalog_entry
from clozekit.io.table import ReadOptions, row_count
from clozekit.labels import Label, matching_class
from clozekit.methods.base.accuracy import HeldOutAccuracy
from clozekit.metrics import beats_chance
from clozekit.progress import log
from clozekit.registry import Estimator, method_class
from clozekit.saving.estimator import save
from clozekit.saving.manifest import read_manifest, replaceable_files

_FEW_ROWS, _MANY_ROWS = 20, 50
_VAGUE_NAMES = {"category", "tag", "topic"}
"""Usual names for labels that sheets give to other columns as often."""


@dataclass(frozen=True)
class Fitted:
    estimator: Estimator
    rows: int
    unlabelled: ArrayLike | None
    """The texts that were given to the fit as `unlabelled`, or None."""
    folds: Folds
    """For cross-validation, if that was asked for."""


def fit_and_save(
    method: str,
    settings: Settings,
    source: str,
    options: ReadOptions,
    out: Path,
    *,
    seed: int,
    k: int | None,
    cv: int | None,
    descriptions: dict[str, str],
    use_unlabelled: bool,
    overwrite: bool = True,
    include_base: bool = False,
    later: Sequence[str] = (),
) -> Fitted:
    """With `k`, only K rows per class train and K validate. Bad settings show before the fit begins.

    `later` are sheets whose labels replace those of `source`.
    """
    replaceable_files(out)
    if not hasattr(method_class(method), "restore_network"):
        raise InputError(f"{method} is only for `compare`, and cannot be saved. Choose another --method.")
    estimator = new_estimator(method, settings, source, options, seed, descriptions)

    are_named = "labels" in parameters(estimator) and bool(descriptions or estimator.labels)
    use_unlabelled = use_unlabelled and (takes_unlabelled(estimator) or are_named) and not k
    if method == "zeroshot" and settings.keys() & {"labels", "verbalizer"} and not k:
        examples = (
            rows_for(estimator, method, source, options, {}, False, True, later).examples if cv else None
        )
        data = training_texts(source, options)
        data.unlabelled.extend(row for name in later for row in training_texts(name, options).unlabelled)
    else:
        data = rows_for(
            estimator, method, source, options, descriptions, use_unlabelled, bool(k or cv), later
        )
        examples = data.examples
    split = k_shot_split(distinct(examples), k, seed) if examples and k else None
    if split:
        examples = split.train + split.validation
    parts = folds(examples, cv, seed) if examples and cv else []
    if not overwrite:
        named = parameters(estimator).get("labels") or parameters(estimator).get("verbalizer") or ()
        check_classes_are_kept(out, [*data.examples.counts(), *named])

    unlabelled = None
    with sharing_features(estimator):
        if split:
            fit_on(split, estimator, pooled=not needs_validation(estimator))
            rows = len(split.train) + len(split.validation)
        elif labelled := data.examples:
            unlabelled = unlabelled_texts(data, source) if takes_unlabelled(estimator) else None
            extra: dict[str, object] = {} if unlabelled is None else {"unlabelled": unlabelled}
            if has_fit_parameter(estimator, "audit"):
                extra["audit"] = labelled.audit
            estimator.fit(labelled.frame(), labels_for(labelled, estimator, list(labelled.counts())), **extra)
            rows = len(labelled)
        else:
            log.info(f"{source}: fitting with no labels, from the classes' names and the texts.")
            estimator.fit(data.unlabelled_frame())
            rows = len(data.unlabelled)
    _check_guessed_column(data, getattr(estimator, "accuracy_", None), source)
    if data.joined_columns:
        estimator.joined_columns_ = [str(column) for column in data.joined_columns]
    save(estimator, out, options.label, include_base)
    return Fitted(estimator, rows, unlabelled, parts)


def check_classes_are_kept(out: Path, classes: list[Label]) -> None:
    """A fit on a few corrections, saved over the model that they correct, would silently lose its classes."""
    try:
        earlier = read_manifest(out)["classes"]
    except InputError:  # There is no model to lose, or only a damaged one.
        return
    kept = matching_class(earlier, classes)
    if lost := [label for label in earlier if label not in kept]:
        raise InputError(
            f"Will not replace the model in {out}, since the new one would lack its class {listing(lost)}. "
            "Fit on all the labelled rows, choose another --out, or add --overwrite."
        )


def _check_guessed_column(data: TrainingData, score: HeldOutAccuracy | None, source: str) -> None:
    """Stop if a column that was only guessed to hold the labels cannot be learnt: it is something else."""
    if data.guessed_column is not None and data.examples and _is_doubted(data, score):
        found = f" Its accuracy is {score}" if score else ""
        raise InputError(
            f"{source}: the column {data.guessed_column!r} was taken for the labels, but predicting it from "
            f"the texts cannot be told from chance, so no model was saved.{found} "
            "If the rows have no labels yet, name the classes with --labels, or run `clozekit label`. If "
            "this is the right column, give it to --label."
        )


def _is_doubted(data: TrainingData, score: HeldOutAccuracy | None) -> bool:
    """Whether the guessed column is at chance. The likelier its name, the more rows it takes to say so."""
    name, (certain, likely) = name_key(str(data.guessed_column)), LABELS
    if name in certain:
        return False
    if name not in likely | LABEL_LISTS:
        return not (score.beats_chance if score else _words_beat_chance(data.examples))
    if score is None or score.beats_chance:
        return False
    is_hopeless = name in _VAGUE_NAMES and score.rows >= _FEW_ROWS and score.accuracy <= score.guessing
    return is_hopeless or len(data.examples) >= _MANY_ROWS


def _words_beat_chance(examples: Examples) -> bool:
    """By cross-validating TF-IDF, for a fit that has no held-out score of its own."""
    if max(distinct(examples).counts().values()) < 2:
        return False
    [outcome] = out_of_fold(folds(examples, 5, seed=0), method_class("tfidf")(), None)
    return beats_chance(outcome.counted.predicted.labels, outcome.counted.examples.labels)


def new_estimator(
    method: str,
    settings: Settings,
    source: str,
    options: ReadOptions,
    seed: int,
    descriptions: dict[str, str],
) -> Estimator:
    """A data set with an id has a prompt and settings of its own, which give way to the user's."""
    estimator = method_class(method)()
    if "labels" in settings and "labels" not in parameters(estimator):
        raise InputError(
            f"{method} takes its classes from the rows. For --labels, use --method blend, zeroshot or icl."
        )
    if options.multi_label and not accepts_multi_label(estimator):
        raise InputError(f"{method} takes one label for each row. For --multi-label, use --method blend.")
    if descriptions and (method == "zeroshot" or "labels" not in parameters(estimator)):
        raise InputError(f"{method} takes no descriptions. For --describe, use --method blend or icl.")
    seeded = {"random_state": seed} if "random_state" in parameters(estimator) else {}
    from_catalog = catalog_settings(method, estimator, catalog_entry(source), settings.get("model"))
    return configured(estimator, from_catalog | seeded | settings)


def rows_for(
    estimator: Estimator,
    method: str,
    source: str,
    options: ReadOptions,
    descriptions: dict[str, str],
    use_unlabelled: bool,
    needs_labels: bool,
    later: Sequence[str] = (),
) -> TrainingData:
    """The file's rows. Where the user has named the classes, the estimator's `labels` may be set too."""
    if method != "zeroshot" and (parameters(estimator).get("labels") is not None or descriptions):
        data = _with_named_classes(
            estimator, descriptions, source, options, use_unlabelled, needs_labels, later
        )
    else:
        data = read_sheets(source, later, options, use_unlabelled)
    if data.examples and not data.examples.counts():
        raise InputError(f"No row of {source} has any class. Label some rows.")
    return data


def unlabelled_texts(data: TrainingData, source: str) -> ArrayLike | None:
    """What to give a fit as `unlabelled`, or None."""
    if not data.unlabelled or data.examples.is_multi_label:
        return None
    log.info(
        f"{source}: the fit also learns from the texts of {row_count(len(data.unlabelled))} with no "
        "label. To leave those out, add --no-unlabelled."
    )
    return data.unlabelled_frame()


def _with_named_classes(
    estimator: Estimator,
    descriptions: dict[str, str],
    source: str,
    options: ReadOptions,
    use_unlabelled: bool,
    needs_labels: bool,
    later: Sequence[str],
) -> TrainingData:
    """The rows, with their labels spelt as the user names the classes, who need not have labelled any.

    The estimator's `labels` is set to those classes with their descriptions. If there are descriptions but
    no `labels`, the file's own labels are classes too.
    """
    given = estimator.labels
    named = dict(given) if isinstance(given, dict) else {}
    classes: list[Label] = [*descriptions] if given is None else as_classes([*named] or given, "labels")
    options = replace(options, classes=tuple(classes))
    data = read_sheets(source, later, options, use_unlabelled, needs_labels)
    found = list(data.examples.counts())
    if not data.examples and options.multi_label:
        raise InputError(f"A multi-label fit needs labelled rows, and {source} has none. Label some rows.")
    if not data.examples and not data.unlabelled:
        advice = "Add some texts" if use_unlabelled else "Label some rows, or leave out --no-unlabelled"
        raise InputError(f"{source} has no rows to fit on. {advice}.")

    if given is None:
        new = [name for name in descriptions if name not in matching_class(descriptions, found)]
        if found and new:
            log.warning(f"No row of {source} has the label {listing(new)}, so --describe adds that class.")
        classes = [*map(str, found), *new] if new else found
    spelling = matching_class(found, classes)
    if strangers := [label for label in found if label not in spelling]:
        raise InputError(
            f"{source} has the label {listing(strangers)}, but --labels has only {listing(classes)}. Add it "
            "with another --labels, correct the file, or choose another column with --label."
        )
    described = matching_class(descriptions, classes)
    for name, description in descriptions.items():
        if name not in described:
            raise unknown("label in --describe:", name, map(str, classes))
        named[described[name]] = description
    if descriptions:
        estimator.set_params(labels=dict.fromkeys(classes) | named)
    return replace(data, examples=data.examples.renamed(spelling))
