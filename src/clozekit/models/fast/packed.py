"""The fast path: BERT-shaped encoders run on packed rows, with the Transformers model's weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from clozekit.models.batch import Batch
from clozekit.models.fast import architectures
from clozekit.models.fast.kernels import (
    Bf16Linear,
    BufferedLinear,
    ConvertedLinear,
    Int8Linear,
    PrepackedLinear,
    RoundedLinear,
    padded,
)
from clozekit.models.fast.layer import Layer, Step
from clozekit.models.fast.relative_positions import Projections, attention_biases
from clozekit.models.forward import ForwardPass, WordSubset
from clozekit.models.hardware import Hardware, Strategy, has_native_bf16

if TYPE_CHECKING:
    from transformers import PreTrainedModel


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedForwardPass(ForwardPass):
    layers: list[Layer]
    strategy: Strategy = Strategy.BY_LENGTH
    frozen_layers: int = 0
    """How many of the lowest layers do not train."""
    _lower_states: dict[bytes, Tensor] | None = None
    """The frozen layers' output, by the row's tokens, if that is kept."""
    _projections: Projections | None = None
    """Kept only once the weights are final."""

    @classmethod
    def of(cls, model: "PreTrainedModel") -> "PackedForwardPass":
        has_decoder = model.get_output_embeddings() is not None
        return cls(model=model, has_plain_decoder=has_decoder, layers=architectures.layers(model))

    def on(self, hardware: Hardware) -> "PackedForwardPass":
        """For passes outside the training loop while the weights may still change, such as a search's."""
        encoder = replace(self, strategy=hardware.strategy)
        return encoder._with_linears(RoundedLinear) if _emulates_bf16(hardware) else encoder

    def states(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        # The cache knows a row by its tokens alone, so it cannot serve a row with vectors of its own.
        if self.frozen_layers and vectors is None and batch.prefix is None:
            return self._through(range(self.frozen_layers, len(self.layers)), batch, self._cached(batch))
        return self._through(range(len(self.layers)), batch, self._embedded(batch, vectors))

    def lower_and_last_states(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.frozen_layers:
            lower = self._cached(batch)
        else:
            lower = self._through(range(self.lower_layers), batch, self._embedded(batch, None))
        return lower, self._through(range(self.lower_layers, len(self.layers)), batch, lower)

    def features(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        features, is_padded = self.states(batch, vectors), self.layers[-1].is_prepacked
        if is_padded:
            features = padded(features, features.dtype)
        for step in architectures.head_transform(self.model):
            features = step(features)
        return features[: len(batch.wanted)] if is_padded else features

    def sequence_logits(self, batch: Batch) -> Tensor:
        return architectures.sequence_logits(self.model, self.states(batch, None))

    def unfrozen_parameters(self) -> list[nn.Parameter]:
        frozen = self._frozen_parameters()
        return [parameter for parameter in self.model.parameters() if parameter not in frozen]

    def upper_third(self, cache: bool) -> "PackedForwardPass":
        return replace(self, frozen_layers=self.lower_layers, _lower_states={} if cache else None)

    def for_training(self, hardware: Hardware, words: Tensor | None) -> "PackedForwardPass":
        encoder, table = self, self.model.get_input_embeddings().weight
        if any(parameter.requires_grad for parameter in self._frozen_parameters()):
            # The method trains the lower layers too, so their cached output would go stale.
            if self._lower_states:
                self._lower_states.clear()
            encoder = replace(encoder, frozen_layers=0)
        if words is not None and table.requires_grad and self.is_tied:
            encoder = replace(encoder, word_subset=WordSubset(table, words))
        if _emulates_bf16(hardware):
            return encoder._with_linears(RoundedLinear)
        if not hardware.is_like_gpu:
            return encoder._with_linears(partial(BufferedLinear, dtype=hardware.dtype))
        return encoder

    def for_prediction(self, hardware: Hardware) -> "PackedForwardPass":
        final = replace(self, _projections={})
        if _emulates_bf16(hardware):
            return final._with_linears(RoundedLinear)
        kernel: type[ConvertedLinear]
        if hardware.precision == "int8":
            kernel = Int8Linear
        elif hardware.precision == "bf16":
            kernel = Bf16Linear if hardware.is_like_gpu else PrepackedLinear
        else:
            return final  # In fp32, torch's own products are as fast.
        return replace(
            final, layers=[layer.for_prediction(kernel) for layer in architectures.layers(self.model)]
        )

    def _with_linears(self, stand_in: Callable[[nn.Linear], Step]) -> "PackedForwardPass":
        layers = architectures.layers(self.model)
        return replace(self, layers=[layer.with_linears(stand_in) for layer in layers])

    def _embedded(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        embeddings = self.model.base_model.embeddings
        if vectors is None:
            vectors = self.word_vectors(batch.ids)
        if getattr(embeddings, "token_type_embeddings", None):
            vectors = vectors + embeddings.token_type_embeddings(batch.segments)
        if embeddings.position_embeddings:
            vectors = vectors + embeddings.position_embeddings(
                batch.positions + architectures.first_position(self.model)
            )
        return embeddings.dropout(embeddings.LayerNorm(vectors))

    def _through(self, depths: range, batch: Batch, states: Tensor) -> Tensor:
        bias_at = attention_biases(self.model, states, batch.layout.longest, self._projections)
        for depth in depths:
            prefix = None if batch.prefix is None else batch.prefix[depth]
            is_last = depth == len(self.layers) - 1
            states = self.layers[depth](states, batch, bias_at(depth), prefix, is_last, self.strategy)
        return states

    @torch.no_grad()
    def _cached(self, batch: Batch) -> Tensor:
        if self._lower_states is None:
            return self._through_frozen(batch)
        keys = [row.ids.tobytes() + row.segments.tobytes() for row in batch.rows]
        if not all(key in self._lower_states for key in keys):
            states = self._through_frozen(batch)
            self._lower_states.update(zip(keys, states.split(batch.lengths), strict=True))
        return torch.cat([self._lower_states[key] for key in keys])

    def _through_frozen(self, batch: Batch) -> Tensor:
        was_training = self.model.training
        self.model.eval()  # Or the cache would keep one draw of dropout for good.
        states = self._through(range(self.frozen_layers), batch, self._embedded(batch, None))
        self.model.train(was_training)
        return states

    def _frozen_parameters(self) -> set[nn.Parameter]:
        if not self.frozen_layers:
            return set()
        upper = architectures.transformers_layers(self.model)[self.frozen_layers :]
        return set(self.model.base_model.parameters()) - set(upper.parameters())


def _emulates_bf16(hardware: Hardware) -> bool:
    return hardware.precision == "bf16" and not hardware.is_like_gpu and not has_native_bf16(hardware.device)
