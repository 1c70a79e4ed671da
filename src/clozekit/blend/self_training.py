"""Self-training: the head labels the unlabelled rows that it is surest of, and learns from those too."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from clozekit.blend.calibration import Calibration
from clozekit.blend.head import HeadData, HeadFit, refit_head
from clozekit.blend.ridge import fit_stretch, joined
from clozekit.runtime.encoder import Floats
from clozekit.runtime.head import Head

_ROUNDS = 2
_SUREST_SHARE = 0.5
"""Of the rows that are predicted as a class, only the surer part is used. A row that belongs to no class
tends to be in the other part."""
_MOST_ROWS_PER_CLASS = 30
"""So that a common class cannot crowd out the rare ones."""
_CLASS_WEIGHT = 4.0
"""What a class's new rows weigh together, where one labelled row has 1. No one row gets more than 1."""
_NAMES_SHARE_FACTOR = 0.3
"""The new labels came partly from the names, so the names' own share is lowered by this factor."""
_TEMPERATURE_FACTORS = (1.7, 1.15)
"""The head agrees with its own labels more than with true ones, so its temperature is raised: by the first
factor with no labelled rows, and towards the second with many."""


def self_train(data: HeadData, fit: HeadFit, reranked: Callable[[Floats], Floats]) -> Head:
    """Return the head that has learnt from the unlabelled rows too. `reranked` improves their logits."""
    head, calibration = fit.head, fit.calibration
    labelled = len(data.targets)
    unlabelled = [view.rows[labelled:] for view in data.views]
    if not len(unlabelled[0]) or calibration is None:
        return head
    data = replace(data, stretch=fit_stretch(joined(unlabelled, [view.mean(0) for view in unlabelled])))
    with_none, with_many = _TEMPERATURE_FACTORS
    factor = with_many + (with_none - with_many) / (1 + 2 * labelled / data.classes)
    calibration = Calibration(factor * calibration.temperature, _NAMES_SHARE_FACTOR * calibration.names_share)
    for _ in range(_ROUNDS):
        rows, targets = surest_rows(torch.from_numpy(reranked(head(data.unlabelled))))
        weights = (_CLASS_WEIGHT / targets.bincount()[targets]).clamp(max=1)
        more = data.with_labels(labelled + rows, targets, weights)
        head = refit_head(more, head.names, calibration)
    return head


def surest_rows(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Class by class, the positions of the rows to take, and their predicted classes."""
    confidence, predicted = logits.log_softmax(1).max(1)
    order, chosen = confidence.argsort(descending=True, stable=True), []
    for label in predicted.unique():
        rows = order[predicted[order] == label]
        chosen.append(rows[: min(_MOST_ROWS_PER_CLASS, math.ceil(_SUREST_SHARE * len(rows)))])
    rows = torch.cat(chosen)
    return rows, predicted[rows]
