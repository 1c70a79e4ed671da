"""Choosing label words: the user's, the classes' names, or those of AutoPrompt's search."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from clozekit.errors import InputError
from clozekit.models.backbone import Backbone
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import LabelTokens, Verbalizer

_LARGEST_PROBE = 2**25
"""Rows times classes. scikit-learn's logistic regression holds several matrices of that size."""
_SCORES_AT_ONCE = 2**24
"""Classes times words."""


def choose_verbalizer(task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled) -> Verbalizer:
    """The estimator's `verbalizer`, or else the classes' names, or else searched words if those are codes.

    Parameters
    ----------
    task : Task
        The fit's input.
    backbone : Backbone
        The model.
    pattern : Pattern
        The template, from `Task.pattern`.
    examples : labelled rows
        The rows to search on, from `Task.split`.

    Returns
    -------
    Verbalizer
        The label words, for a `Prompt`.

    References
    ----------
    The search is from Shin et al. 2020, "AutoPrompt", arXiv:2010.15980, section 2.3.
    """
    if task.given_words:
        return Verbalizer.from_words(task.given_words, pattern)
    classes = task.classes.tolist()
    named = Verbalizer.from_names(classes, pattern)
    return named or Verbalizer.from_tokens(classes, search_label_words(backbone, examples, 1), pattern)


@torch.no_grad()
def search_label_words(backbone: Backbone, examples: Labelled, per_class: int) -> LabelTokens:
    """Fit a linear classifier on the mask's vector, and take the words that point the same way."""
    directions = _class_directions(backbone.infer(backbone.features, examples.rows), examples)
    is_free = backbone.ordinary_words(torch.zeros_like(backbone.word_logits(directions[0]).cpu())).isfinite()
    if is_free.sum() < len(directions) * per_class:
        raise InputError(
            f"The vocabulary is too small to give {len(directions)} classes {per_class} word(s) each."
        )

    def agreement(block: Tensor) -> Tensor:
        # In double precision, or the best words would all round to a log-probability of zero.
        return backbone.word_logits(block, bias=False).cpu().double()

    # A word's score is its softmax over the classes. In a block of classes, each other block is one more row.
    blocks = directions.split(max(1, _SCORES_AT_ONCE // len(is_free)))
    totals = torch.stack([agreement(block).logsumexp(0) for block in blocks])
    tokens: LabelTokens = [[] for _ in directions]
    for _ in range(per_class):
        classes = iter(tokens)
        for number, block in enumerate(blocks):
            scores = torch.cat([agreement(block), totals[:number], totals[number + 1 :]]).log_softmax(0)
            for class_scores in scores[: len(block)]:
                best = int(class_scores.where(is_free, -torch.inf).argmax())
                next(classes).append([best])
                is_free[best] = False
    return tokens


def _class_directions(features: Tensor, examples: Labelled) -> Tensor:
    """Each class's weights in a logistic regression or, where that is too large, its centred mean."""
    present, targets = examples.targets.unique(return_inverse=True)
    if len(features) * len(present) > _LARGEST_PROBE:
        centred = examples.weights[:, None] * (features - features.mean(0))
        return F.normalize(centred.new_zeros(len(present), centred.shape[1]).index_add_(0, targets, centred))
    probe = LogisticRegression(max_iter=1000).fit(
        *(each.cpu().numpy() for each in (features, examples.targets, examples.weights))
    )
    weights = np.vstack([-probe.coef_, probe.coef_]) / 2 if len(probe.classes_) == 2 else probe.coef_
    return torch.as_tensor(weights).to(features)
