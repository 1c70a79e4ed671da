"""P-tuning v2's prompt: trained keys and values in every layer of a frozen model (Liu et al. 2022)."""

import torch
from torch import Tensor, nn

from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.prompt import Prompt
from clozekit.templates.pattern import Pattern


class PrefixPrompt(Prompt):
    """A new linear head on the first token scores the classes."""

    def __init__(self, backbone: Backbone, pattern: Pattern, classes: int, length: int) -> None:
        super().__init__(backbone, pattern)
        config = backbone.model.config
        # Small values leave the model nearly as it was pretrained, so the head has something to start on.
        self.prefix = nn.Parameter(
            0.02 * torch.randn(config.num_hidden_layers, 2, length, config.hidden_size)
        )
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(config.hidden_size, classes)

    def answer_vectors(self, batch: Batch) -> Tensor:
        return self.backbone.states(batch.with_prefix(self.dropout(self.prefix)))

    def class_logits(self, features: Tensor) -> Tensor:
        return self.head(self.dropout(features))

    def trained_parameters(self) -> list[nn.Parameter]:
        return self.own_parameters()
