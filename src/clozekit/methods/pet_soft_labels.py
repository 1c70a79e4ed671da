"""How PET's models teach others through unlabelled rows (Schick and Schütze 2021)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from clozekit.models.labelled import Labelled
from clozekit.models.networks.ensemble import weighted_mean
from clozekit.models.objective import SingleLabel
from clozekit.runtime.tokens import Encoded

TEMPERATURE = 2.0
GROWTH = 5
"""Each generation of iPET trains on so many times the rows of the one before."""


class Distillation(SingleLabel):
    """The targets are a teacher's logits."""

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The KL divergence of the softened probabilities, scaled so that its gradient keeps its size."""
        student, teacher = ((each / TEMPERATURE).log_softmax(1) for each in (logits, targets))
        return TEMPERATURE**2 * (teacher.exp() * (teacher - student)).sum(1)


def soft_labelled(rows: list[Encoded], logits: Tensor, at_least: int) -> Labelled:
    """The rows with a teacher's logits, repeated in turn until there are `at_least` so many."""
    examples = Labelled(rows, logits, logits.new_ones(len(rows)), Distillation())
    return examples.take([number % len(rows) for number in range(max(at_least, len(rows)))])


def others_logits(logits: Sequence[Tensor], weights: Sequence[float], model: int) -> Tensor:
    """The mean logits of a random quarter of the other models. A model that is alone has only its own."""
    others = [number for number in torch.randperm(len(logits)).tolist() if number != model] or [model]
    chosen = others[: max(1, len(others) // 4)]
    return weighted_mean([logits[number] for number in chosen], [weights[number] for number in chosen])


def grown(examples: Labelled, rows: list[Encoded], logits: Tensor, generation: int) -> Labelled:
    """`examples` and some of the unlabelled `rows`, drawn by confidence, in the classes' shares.

    A class that is predicted too seldom to fill its share gets only the rows that there are.
    """
    confidence, predicted = logits.softmax(1).max(1)
    # Where rows run out, every class gets less, so that the shares hold.
    per_example = min(GROWTH**generation - 1, len(rows) / len(examples))
    drawn: list[int] = []
    for target, count in enumerate(examples.targets.bincount().tolist()):
        candidates = (predicted == target).nonzero()[:, 0]
        if wanted := min(math.ceil(count * per_example), len(candidates)):
            drawn += candidates[confidence[candidates].multinomial(wanted)].tolist()
    guessed = replace(examples, rows=rows, targets=predicted, weights=logits.new_ones(len(rows)))
    return examples + guessed.take(drawn)
