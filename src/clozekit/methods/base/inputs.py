"""From an estimator's settings and the arguments of its `fit` to a checked `Task`. No weights load here."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from clozekit.data.audit import audit_mask, checked_audit
from clozekit.data.examples import Examples, text_key, text_or_pair
from clozekit.data.inputs import (
    Labels,
    Texts,
    Validation,
    as_examples,
    as_table,
    as_training_rows,
    weighted,
)
from clozekit.data.label_inputs import as_labels, checked_classes, class_array, indicator_columns
from clozekit.data.repeats import report_conflicts
from clozekit.data.sequences import has_column_names
from clozekit.errors import InputError, listing
from clozekit.labels import Label, LabelSet, matching_class
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.settings import check_settings
from clozekit.models.checkpoint import check_model, is_decoder
from clozekit.models.hardware import Hardware
from clozekit.models.task import Task
from clozekit.progress import log
from clozekit.registry import method_id
from clozekit.templates.template import Template, causal_template, choose_template
from clozekit.templates.verbalizer import checked_words


def labelled_task(
    estimator: Classifier,
    X: Texts,
    y: Labels,
    validation: Validation | None,
    sample_weight: ArrayLike | None,
    classes: list[Label] | None = None,
    audit: ArrayLike | None = None,
) -> Task:
    """Return the task of a method that trains on labelled rows. `classes` may hold some that have no row."""
    check_settings(estimator)
    table = as_table(X)
    template, fields = _template_and_fields(estimator, list(table.columns))
    examples = replace(as_examples(table, y, fields), audit=checked_audit(audit, len(table)))
    examples = replace(examples, audit=audit_mask(examples).tolist())
    _check_kind_of_labels(estimator, examples.labels)
    if sample_weight is not None:
        examples = weighted(examples, sample_weight)
    columns = indicator_columns(y)
    if classes is None:
        classes = columns or checked_classes(examples.counts())
    examples = examples.renamed(_spelling(examples, classes))
    if strangers := set(examples.counts()) - set(classes):
        raise InputError(
            f"y has the label {listing(sorted(strangers))}, but the classes are {listing(classes)}."
        )
    task = _task(
        estimator, X, template, examples, class_array(classes, None if examples.is_multi_label else y)
    )
    task = replace(task, has_indicator_matrix=bool(columns))
    if validation is not None:
        task = replace(task, validation=_validation_rows(validation, task))
    report_conflicts(examples)
    return replace(task, holds_out=getattr(estimator, "max_epochs", 1) > 0)


def unlabelled_task(
    estimator: Classifier, X: Texts, classes: NDArray[np.generic], sample_weight: ArrayLike | None
) -> Task:
    """Return the task of a method that takes texts and the classes, but no row's label."""
    check_settings(estimator)
    table = as_table(X)
    template, fields = _template_and_fields(estimator, list(table.columns))
    rows = as_training_rows(table, fields)
    examples = Examples(fields, rows, [""] * len(rows))
    if sample_weight is not None:
        examples = weighted(examples, sample_weight)
    return replace(_task(estimator, X, template, examples, classes), holds_out=False)


def with_checked_model(estimator: Classifier, task: Task, needs_mlm_head: bool = True) -> Task:
    """Return the task for the estimator's kind of model, or refuse a kind that the method cannot use."""
    if not (estimator.accepts_decoders and is_decoder(estimator.model)):
        check_model(estimator.model, needs_mlm_head, method_id(type(estimator)) or type(estimator).__name__)
        return task
    template = task.template and causal_template(estimator.template, task.fields)
    return replace(task, is_causal=True, freezes_model=estimator.freezes_model, template=template)


def single_labels(estimator: Classifier, y: Labels) -> list[Label]:
    """Return `y` as a list, for a method that takes one label for each row."""
    _check_kind_of_labels(estimator, labels := as_labels(y, "y"))
    return labels


def _check_kind_of_labels(estimator: Classifier, labels: list[Label] | list[LabelSet]) -> None:
    if labels and isinstance(labels[0], tuple) and not estimator.accepts_multi_label:
        raise InputError(
            f"{type(estimator).__name__} takes one label for each row, but y holds a list of labels. "
            "For a multi-label task, use FewShotClassifier (the method blend)."
        )


def _spelling(examples: Examples, classes: list[Label]) -> dict[Label, Label]:
    """Map each label to its class's spelling, since case and type may differ. Any other maps to itself."""
    found = list(examples.counts())
    return {label: label for label in found} | matching_class(set(found) - set(classes), classes)


def _template_and_fields(estimator: Classifier, columns: list[str]) -> tuple[str | None, tuple[str, ...]]:
    if hasattr(estimator, "template"):
        triggers = None if estimator.allows_triggers else estimator.takes_triggers
        return choose_template(estimator.template, columns, triggers, estimator.allows_several_masks)
    return None, text_or_pair(columns)


def _task(
    estimator: Classifier, X: Texts, template: str | None, examples: Examples, classes: NDArray[np.generic]
) -> Task:
    verbalizer = getattr(estimator, "verbalizer", None)
    masks = len(Template(template).mask_joints) if template else 1
    return Task(
        has_column_names=has_column_names(X),
        examples=examples,
        classes=classes,
        template=template,
        allows_triggers=estimator.allows_triggers,
        given_words=None if verbalizer is None else checked_words(verbalizer, classes.tolist(), masks),
        max_length=int(estimator.max_length),
        hardware=Hardware.choose(estimator.device, estimator.precision),
        seed=int(check_random_state(estimator.random_state).randint(2**31)),
    )


def _validation_rows(validation: Validation | None, task: Task) -> Examples:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise InputError("validation must be a pair: (texts, labels).")
    X, y = validation
    examples = as_examples(X, y, task.fields, "validation ", task.has_column_names)
    if examples.is_multi_label != task.examples.is_multi_label:
        raise InputError("Either both y and the validation labels must hold lists of labels, or neither.")
    examples = examples.renamed(_spelling(examples, task.classes.tolist()))
    if strangers := set(examples.counts()) - set(task.classes.tolist()):
        raise InputError(f"The validation labels {listing(sorted(strangers))} do not occur in y.")
    trained = set(map(text_key, task.rows))
    if repeated := sum(text_key(row) in trained for row in examples.rows):
        log.warning(
            f"{repeated:,} of {len(examples):,} validation rows are training rows too, and look too easy."
        )
    return examples
