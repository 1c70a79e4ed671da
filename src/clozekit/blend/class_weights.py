"""`class_weight`: making some classes count for more.

Weighting the rows is not enough. With few rows in many dimensions, ridge regression fits them all whatever
their weights, and a class with fewer rows still scores lower on new texts. So a class's weight w is applied
in two halves: its rows weigh √w, and its logit gains log √w (Menon et al. 2021, "Long-tail learning via
logit adjustment").

By default a class of n rows has w = 1 + κ / n. With few rows that is nearly "balanced", since a few say
little about how common a class is. With hundreds it is nearly 1, and the classes' frequencies count.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from clozekit.data.examples import Examples
from clozekit.data.label_inputs import ClassLabels, recoded_names
from clozekit.errors import InputError, listing
from clozekit.labels import Label, matching_class

ClassWeight = str | Mapping[Any, float]
"""The setting: "balanced", or each class's weight."""
_ROWS_OF_DOUBT = 16
"""κ. More raises a rare class's recall further, and costs accuracy where the class really is rare."""


def class_weights(
    class_weight: ClassWeight | None, examples: Examples, classes: list[Label], labels: ClassLabels | None
) -> dict[Label, float] | None:
    """Each class's weight, from the setting. `labels` names the classes, if scikit-learn has recoded them."""
    if class_weight is None:
        return _default_weights(examples, classes)
    if examples.is_multi_label:
        raise InputError("class_weight is for one label a row. Leave it out in a multi-label task.")
    weights = dict.fromkeys(classes, 1.0)
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = dict.fromkeys(examples.labels, 0.0)
        for label, weight in zip(examples.labels, examples.row_weights(), strict=True):
            totals[label] += weight
        return weights | {
            label: sum(totals.values()) / len(totals) / total for label, total in totals.items()
        }
    if not isinstance(class_weight, Mapping) or not all(map(_is_positive, class_weight.values())):
        raise InputError(
            f'class_weight must be "balanced" or a dict of weights above 0, not {class_weight!r}. '
            "On the command line, that is --set class_weight.LABEL=WEIGHT."
        )
    matches = matching_class(class_weight, classes)
    if not matches and (recoded := recoded_names(classes, list(class_weight if labels is None else labels))):
        matches = {name: number for number, name in recoded.items() if name in class_weight}
    if strangers := [label for label in class_weight if label not in matches]:
        raise InputError(f"class_weight has {listing(strangers)}, but the classes are {listing(classes)}.")
    return weights | {matches[label]: float(weight) for label, weight in class_weight.items()}


def _default_weights(examples: Examples, classes: list[Label]) -> dict[Label, float] | None:
    """Their mean over the rows is 1, which is also the weight of a class with no row, given no audit rows."""
    counts, audit_rows = examples.counts(), sum(examples.audit or ())
    has_rare_class = audit_rows and len(counts) < len(classes)
    if examples.is_multi_label or (len(set(counts.values())) < 2 and not has_rare_class):
        return None
    mean = 1 + _ROWS_OF_DOUBT * len(counts) / len(examples)
    # A class that no audit row has is rare, by Laplace's rule. Only √w reaches its logit, so w is squared.
    rare = (len(classes) / (len(classes) + audit_rows)) ** 2
    return {
        label: (1 + _ROWS_OF_DOUBT / counts[label]) / mean if label in counts else rare for label in classes
    }


def reweighted(examples: Examples, weights: dict[Label, float] | None) -> Examples:
    """Return the rows, each weighted by its class's √w. Their total weight stays as it was."""
    if weights is None or not examples:
        return examples
    before = np.array(examples.row_weights())
    after = before * np.sqrt([weights[label] for label in examples.labels])
    return replace(examples, weights=(after * before.sum() / after.sum()).tolist())


def _is_positive(weight: object) -> bool:
    return isinstance(weight, Real) and 0 < float(weight) < np.inf
