"""Learning from the unlabelled rows: how common each class is, and more examples of each.

Labelled rows are often drawn evenly by class, or picked for being hard, so their counts say little of the
classes' mix. The mix is estimated from the head's probabilities for the unlabelled rows, and from the audit
rows. The head then labels the unlabelled rows that it is surest of, given that mix, and learns from them too.

With hardly any labelled rows, a class that is guessed often may just have a name that the models favour. So
the mix is taken to be even at first, and the guesses are trusted more as the rows grow in number.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.blend.calibration import Calibration, by_rows_per_class
from clozekit.blend.head import HeadData, HeadFit, refit_head
from clozekit.blend.ridge import fit_stretch, joined
from clozekit.runtime.head import Head

_AUDIT_ROWS_WORTH = 20
"""The head's own idea of the mix counts as this many audit rows."""
_ROWS_THAT_SHOW_A_MIX = 100
"""Fewer unlabelled rows count for less, in proportion."""
_SMOOTHING = 2
"""Rows that are added to each class's guessed count."""
_ROWS_FOR_HALF_TRUST = 3
"""For each class."""
_MIX_POWER = 0.5
"""A class's odds gain its share to this power. With 1, accuracy gains little more, and rare classes lose."""
_SUREST_SHARE = 0.5
"""Of the rows that are predicted as a class, only the surer half is used. A row that belongs to no class
tends to be in the other half."""
_ROW_WEIGHT = 0.3
"""What such a row weighs, where a labelled row has 1."""
_NAMES_SHARE_FACTOR = 0.3
"""The new labels came partly from the names, so the names' own share is lowered by this factor."""
_TEMPERATURE_FACTORS = (2.5, 1.2)
"""The head agrees with its own labels more than with true ones, so its temperature is raised: by the first
factor with no labelled rows, and towards the second with many."""


@dataclass(frozen=True)
class PseudoLabels:
    rows: Tensor
    """Positions among the unlabelled rows."""
    targets: Tensor
    weights: Tensor


def trust_in_mix(labelled_rows: int, classes: int) -> float:
    """Return how far, from 0 to 1, a head's guesses show the classes' mix and not a bias of their names."""
    return labelled_rows**2 / (labelled_rows**2 + (_ROWS_FOR_HALF_TRUST * classes) ** 2)


def mix_offsets(unlabelled_logits: Tensor, trust: float, targets: Tensor, is_audit: Tensor) -> Tensor:
    """Return what each class's logit gains for being common, or loses for being rare."""
    classes = unlabelled_logits.shape[1]
    labelled_mix = F.normalize(targets.bincount(minlength=classes) + 1.0, p=1, dim=0)
    guessed_mix = F.normalize((unlabelled_logits.softmax(1).sum(0) + _SMOOTHING) ** trust, p=1, dim=0)
    # A head assumes the labelled rows' mix, until self-training on many rows evens that out.
    weight = min(1, len(unlabelled_logits) / _ROWS_THAT_SHOW_A_MIX)
    assumed = labelled_mix.lerp(torch.tensor(1 / classes), weight)
    expected = labelled_mix.lerp(guessed_mix, weight)
    shares = targets[is_audit].bincount(minlength=classes) + _AUDIT_ROWS_WORTH * expected
    return _MIX_POWER * (shares / shares.sum() / assumed).log()


def pseudo_labels(logits: Tensor, trust: float) -> PseudoLabels:
    """Return the surer rows of each predicted class. With no `trust`, each class weighs the same in all."""
    confidence, predicted = logits.log_softmax(1).max(1)
    order = confidence.argsort(descending=True, stable=True)
    by_class = [order[predicted[order] == label] for label in range(logits.shape[1])]
    rows = torch.cat([each[: math.ceil(_SUREST_SHARE * len(each))] for each in by_class])
    balancing = len(rows) / logits.shape[1] / predicted[rows].bincount()[predicted[rows]]
    return PseudoLabels(rows, predicted[rows], (_ROW_WEIGHT * balancing ** (1 - trust)).clamp(max=1))


def self_trained(data: HeadData, fit: HeadFit, pseudo: PseudoLabels) -> Head:
    """Return the head that has learnt from the pseudo-labels too."""
    if not len(pseudo.rows) or fit.calibration is None:
        return fit.head
    labelled = len(data.targets)
    factor = by_rows_per_class(*_TEMPERATURE_FACTORS, labelled / data.classes)
    calibration = Calibration(
        factor * fit.calibration.temperature, _NAMES_SHARE_FACTOR * fit.calibration.names_share
    )
    # Stretching gains a point with no labelled rows, and nothing once they show which directions matter.
    unlabelled = [view.rows[labelled:] for view in data.views]
    centred = joined(unlabelled, [view.mean(0) for view in unlabelled])
    stretch = fit_stretch(centred, strength=1 - trust_in_mix(labelled, data.classes))
    more = data.with_labels(labelled + pseudo.rows, pseudo.targets, pseudo.weights)
    return refit_head(replace(more, stretch=stretch), fit.head.names, calibration)
