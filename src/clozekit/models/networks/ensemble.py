"""Several trained prompts that answer together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from clozekit.data.examples import Row
from clozekit.models.backbone import Backbone, as_floats
from clozekit.models.networks.prompt import Prompt
from clozekit.runtime.manifest import State
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer


def weighted_mean(logits: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """If every weight is 0, they all count the same."""
    shares = logits[0].new_tensor(weights if any(weights) else [1.0] * len(weights))
    return torch.tensordot(shares / shares.sum(), torch.stack(list(logits)), dims=1)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Its logits are a weighted mean of its members'. Where one prompt is wanted, it shows the first."""

    members: Sequence[Prompt]
    weights: Sequence[float]

    @classmethod
    def restore(cls, state: State, restore_member: Callable[[State], Prompt]) -> "Ensemble":
        return cls([restore_member(member) for member in state["members"]], state["member_weights"])

    def logits(self, rows: Sequence[Row], advance: Advance = no_progress) -> Tensor:
        *others, last = self.members
        logits = [member.logits(rows) for member in others]
        return weighted_mean([*logits, last.logits(rows, advance)], self.weights)

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        """Return the logits. The members share no space, so there are no vectors."""
        return Outputs(as_floats(self.logits(rows, advance)), [])

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return {row: length for member in self.members for row, length in member.truncated(rows).items()}

    def describe(self) -> dict[str, object]:
        members = [member.describe() for member in self.members]
        return members[0] | {f"{part}s": [each[part] for each in members] for part in members[0]}

    def state(self) -> dict[str, object]:
        return {"members": [member.state() for member in self.members], "member_weights": self.weights}

    @property
    def backbones(self) -> list[Backbone]:
        return [backbone for member in self.members for backbone in member.backbones]

    @property
    def pattern(self) -> Pattern:
        return self.members[0].pattern

    @property
    def verbalizer(self) -> Verbalizer | None:
        return self.members[0].verbalizer
