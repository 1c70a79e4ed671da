"""Plain fine-tuning's way of scoring classes: a new layer on the first token, with no template."""

from collections.abc import Sequence

from torch import Tensor, nn

from clozekit.models.backbone import Backbone
from clozekit.models.networks.prompt import Prompt, words_in
from clozekit.runtime.tokens import Encoded
from clozekit.templates.pattern import Pattern


class FirstTokenScorer(Prompt):
    """It has the shape and the initial weights of RoBERTa's own head for classification."""

    def __init__(self, backbone: Backbone, pattern: Pattern, classes: int) -> None:
        super().__init__(backbone, pattern)
        width = backbone.model.config.hidden_size
        hidden, output = nn.Linear(width, width), nn.Linear(width, classes)
        for layer in (hidden, output):
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.head = nn.Sequential(nn.Dropout(0.1), hidden, nn.Tanh(), nn.Dropout(0.1), output).to(self.device)

    def class_logits(self, features: Tensor) -> Tensor:
        return self.head(features)

    def words_used(self, rows: Sequence[Encoded]) -> Tensor:
        return words_in(rows, self.device)
