"""Scoring classes with a Transformers sequence classifier, whose head is then part of the saved model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from clozekit.data.examples import Row
from clozekit.models.backbone import TorchEncoder, TorchReader
from clozekit.models.batch import Batch
from clozekit.models.fast import architectures
from clozekit.models.networks.prompt import Prompt
from clozekit.runtime.networks import OneModel
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.tokens import Encoded


class SequenceClassifier(Prompt):
    """It has no weights of its own. A long row's logits are the mean of its windows'."""

    def forward(self, batch: Batch) -> Tensor:
        return self.backbone.sequence_logits(batch)

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        outputs = self.outputs if with_vectors else lambda batch: {"logits": self(batch)}
        reader = TorchReader(self.pattern.row_tokenizer, TorchEncoder(self.backbone, outputs))
        return OneModel(reader).read(rows, advance)

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        """Return the logits, and the last layer's mean. Off the fast path, that takes a second pass."""
        states, model = self.backbone.token_states(batch), self.backbone.model
        if architectures.is_known(model):
            with self.backbone.hardware.forward_pass():
                logits = architectures.sequence_logits(model, states[:, 0]).float()
        else:
            logits = self(batch)
        return {"logits": logits, "vectors": batch.layout.means(states)}

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off. Soft targets need no more regularising, and on a CPU it is slow."""
        return super().train(False)

    def trained_parameters(self) -> Iterator[nn.Parameter]:
        """All but the word table. It is half of a small model, and its rare words are best left alone."""
        table = self.backbone.model.get_input_embeddings().weight
        return (parameter for parameter in super().trained_parameters() if parameter is not table)

    @property
    def output_layer(self) -> nn.Linear:
        """Architectures name it differently, but each makes it last."""
        return [module for module in self.backbone.model.modules() if isinstance(module, nn.Linear)][-1]

    def output_layer_inputs(self, rows: Sequence[Encoded], advance: Callable[[int], None]) -> Tensor:
        caught: list[Tensor] = []

        def inputs_for(batch: Batch) -> Tensor:
            self(batch)
            return caught.pop().float()

        with self.output_layer.register_forward_pre_hook(lambda _, inputs: caught.append(inputs[0])):
            return self.backbone.infer(inputs_for, rows, advance)

    @torch.no_grad()
    def divide_logits(self, temperature: float) -> None:
        for parameter in self.output_layer.parameters():
            parameter.div_(temperature)
