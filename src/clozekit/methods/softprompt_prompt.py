"""Prompts that put trained vectors among the input's tokens: prompt tuning's, and P-tuning's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.networks.prompt import words_in
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer


class SoftPrompt(ClozePrompt):
    """A free vector in the place of each of the pattern's triggers. The model is frozen."""

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        self.vectors = nn.Parameter(backbone.word_vectors(pattern.ids(Role.TRIGGER)).detach())

    def input_vectors(self, batch: Batch) -> Tensor:
        return batch.placed(self.backbone.word_vectors(batch.ids), Role.TRIGGER, self.vectors)

    def trained_parameters(self) -> list[nn.Parameter]:
        return [self.vectors]

    @torch.no_grad()
    def start_from_words(self, rows: Sequence[Encoded]) -> None:
        """The label words come first, and then the commonest tokens of the rows."""
        is_text = torch.cat([torch.from_numpy(row.roles == Role.TEXT) for row in rows]).to(self.device)
        tokens, counts = words_in(rows, self.device)[is_text].unique(return_counts=True)
        ids = torch.cat([self.class_words.ids, tokens[counts.argsort(descending=True, stable=True)]])
        self.vectors.copy_(self.backbone.word_vectors(ids[torch.arange(len(self.vectors)) % len(ids)]))

    def describe(self) -> dict[str, Any]:
        """The triggers' tokens only hold the vectors' places, so they are left out."""
        return {part: value for part, value in super().describe().items() if part != "triggers"}


class GeneratedPrompt(ClozePrompt):
    """The vectors come from a small network, so that they depend on one another. The model trains too."""

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        length, width = backbone.word_vectors(pattern.ids(Role.TRIGGER)).shape
        self.table = nn.Parameter(torch.randn(length, width))
        self.lstm = nn.LSTM(width, width // 2, num_layers=2, bidirectional=True)
        self.mlp = nn.Sequential(nn.Linear(2 * (width // 2), width), nn.ReLU(), nn.Linear(width, width))

    def generate(self) -> Tensor:
        return self.mlp(self.lstm(self.table)[0])

    def input_vectors(self, batch: Batch) -> Tensor:
        return batch.placed(self.backbone.word_vectors(batch.ids), Role.TRIGGER, self.generate())
