"""What the default method would answer for its labelled rows, had each been left out of the fit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clozekit.data.examples import Examples
from clozekit.data.repeats import conflicts
from clozekit.engine.task import Task
from clozekit.heads.blend import BlendHead, HeadData
from clozekit.heads.review import MOST_ROWS

_MOST_SCORES = 2**22
"""Held-out rows times classes."""
_NO_SUCH_CLASS = -1e4
"""The logit of a class that the fit would not have had."""


@dataclass(frozen=True)
class Stage:
    """A head, with the labelled rows and the vectors that it was fitted on."""

    examples: Examples
    data: HeadData
    head: BlendHead


def held_out_logits(
    task: Task, final: Stage, untuned: Stage | None, classes_are_named: bool
) -> tuple[Examples, Tensor] | None:
    """Some labelled rows, one of each group of near repeats, and their logits. None if none can be left out.

    A row that was tuned on looks too easy afterwards, so it is scored by `untuned`, with its earlier vectors.
    A row that is alone in its class is scored too, as the evidence for classes that have not been seen yet.
    """
    if not task.examples.is_multi_label and final.data.are_alone.all():
        return None
    stages = [final, untuned] if untuned else [final]
    groups = [stage.data.groups.tolist() for stage in stages]
    rows = [(number, row) for number, stage in enumerate(stages) for row in range(len(stage.examples))]
    rows = [rows[i] for i in np.random.RandomState(task.seed).permutation(len(rows))]
    # Audit rows come first: to stand for their groups, and to be kept if there are too many rows.
    rows.sort(key=lambda each: not stages[each[0]].examples.is_audit(each[1]))
    outvoted = [_outvoted(stage.examples) for stage in stages]
    rows = [(number, row) for number, row in rows if row not in outvoted[number]]
    tuned = set(groups[1]) if untuned else set()
    chosen: dict[int, tuple[int, int]] = {}
    for number, row in rows:
        if number or groups[number][row] not in tuned:
            chosen.setdefault(groups[number][row], (number, row))
    kept = list(chosen.values())[: min(MOST_ROWS, _MOST_SCORES // len(task.classes))]

    examples, logits = final.examples.take([]), []
    for number, stage in enumerate(stages):
        positions = torch.tensor([row for each, row in kept if each == number], dtype=torch.int64)
        examples += stage.examples.take(positions.tolist())
        logits.append(stage.head.left_out_logits([view.rows for view in stage.data.views], positions))
        if not examples.is_multi_label and not classes_are_named:
            alone = stage.data.are_alone[positions]
            logits[-1][alone, stage.data.targets[positions][alone]] = _NO_SUCH_CLASS
    return examples, torch.cat(logits)


def _outvoted(examples: Examples) -> set[int]:
    """The rows of texts that have several labels, but for each text's weightiest."""
    weights = examples.row_weights()
    return {row for rows in conflicts(examples) for row in sorted(rows, key=weights.__getitem__)[:-1]}
