"""How much the second opinion of `runtime/shortlist.py` counts, from the labelled rows' left-out logits.

The scale and the share minimise those rows' cross-entropy, under normal priors. So names that mislead the
second model soon silence it.
"""

import math
from dataclasses import replace

from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

from clozekit.runtime.shortlist import Shortlist

_LEAST_PROBABILITY, _MOST_CLASSES = 0.1, 3
"""On training pools this took a third of the passes that judging every class does, and lost nothing."""
_SCALE, _LOG_SCALE_DEVIATION = 0.85, 0.25
"""Below 1, because the two opinions partly repeat each other."""
_SHARES, _SHARE_DEVIATION = (0.6, 0.25), 0.2
"""The prior's share with no labelled rows, and with many."""


def prior_shortlist(classes: int, rows: int) -> Shortlist:
    with_none, with_many = _SHARES
    share = with_many + (with_none - with_many) / (1 + 2 * rows / classes)
    return Shortlist(_LEAST_PROBABILITY, _MOST_CLASSES, _SCALE, share)


def fit_shortlist(prior: Shortlist, logits: Tensor, evidence: Tensor, targets: Tensor) -> Shortlist:
    def cost(parameters: tuple[float, float]) -> float:
        log_ratio, share = parameters
        scores = math.exp(log_ratio) * prior.scale * logits.double() + share * evidence.double()
        penalty = (log_ratio / _LOG_SCALE_DEVIATION) ** 2 + ((share - prior.share) / _SHARE_DEVIATION) ** 2
        return F.cross_entropy(scores, targets, reduction="sum").item() + penalty / 2

    log_ratio, share = minimize(cost, (0, prior.share), bounds=[(-2, 2), (0, None)]).x
    return replace(prior, scale=math.exp(log_ratio) * prior.scale, share=float(share))
