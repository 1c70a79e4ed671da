"""The fast path's encoders as a graph. It takes padded rows, and packs them for everything but attention."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from transformers.activations import ACT2FN

from clozekit.deploy.export.graphs.graph import Graph, Value, applied
from clozekit.deploy.export.graphs.kernels import Kernels
from clozekit.deploy.export.graphs.relative_positions import attention_biases
from clozekit.models.backbone import Backbone
from clozekit.models.fast import architectures
from clozekit.models.fast.layer import Layer

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class EncoderGraph:
    """A graph calls one of `token_states` and `answer_states`, once."""

    def __init__(
        self, graph: Graph, backbone: Backbone, kernels: Kernels, added_vectors: Tensor | None = None
    ) -> None:
        """`added_vectors` follow the word table, as the vectors of tokens that no text has."""
        self.graph, self.backbone, self.kernels = graph, backbone, kernels
        self.model = backbone.model
        self._added_vectors = added_vectors
        self._ids = self._input("input_ids")
        self.mask = self._input("attention_mask")
        self.positions = graph.op("Range", 0, self.mask.size(1), 1)
        is_token = self.mask.reshape(-1)
        self._places = is_token.op("NonZero").reshape(-1)
        """For each packed token, its place among the padded ones, end to end."""
        self._tokens = (is_token.op("CumSum", 0) - 1).op("Reshape", self.mask.op("Shape"))
        """For each padded place, its packed token. Padding repeats the row's last, which the mask hides."""
        self._key_mask = self.mask.to(np.int32)
        self._inputs_of_layers: list[Value] = []

    def token_states(self) -> Value:
        """The last layer, as [row, token, width]."""
        return self._states(None).take(self._tokens)

    def lower_states(self) -> Value:
        """Likewise the layer below the upper third, once `token_states` has been called."""
        return self._inputs_of_layers[self.backbone.forward_pass.lower_layers].take(self._tokens)

    def answer_states(self) -> Value:
        """The last layer at each row's answer slot."""
        answers = self.graph.input("answer_position", np.int64, "rows").unsqueeze(1)
        return self._states(self._tokens.op("GatherElements", answers, axis=1).reshape(-1))

    def features(self) -> Value:
        """As `Backbone.features`."""
        return applied(self.answer_states(), *architectures.head_transform(self.model))

    def sequence_logits(self, first_states: Value) -> Value:
        """A sequence classifier's own head, on each row's first token."""
        return applied(first_states, *_sequence_steps(self.model))

    def _input(self, name: str) -> Value:
        return self.graph.input(name, np.int64, "rows", "tokens")

    def _packed(self, padded: Value) -> Value:
        return padded.reshape(-1).take(self._places)

    def _states(self, wanted: Value | None) -> Value:
        states, layers = self._embedded(), architectures.layers(self.model)
        bias_at = attention_biases(self.backbone, self.kernels, self.positions, self.mask)
        for depth, layer in enumerate(layers):
            self._inputs_of_layers.append(states)
            states = self._layer(layer, states, bias_at(depth), wanted if layer is layers[-1] else None)
        return states

    def _embedded(self) -> Value:
        embeddings, words = self.model.base_model.embeddings, self.backbone.word_table
        if self._added_vectors is not None:
            words = torch.cat([words, self._added_vectors])
        vectors = self.kernels.lookup(words, self._packed(self._ids))
        if segments := getattr(embeddings, "token_type_embeddings", None):
            vectors += self.graph.constant(segments.weight).take(self._packed(self._input("token_type_ids")))
        if embeddings.position_embeddings:
            table = embeddings.position_embeddings.weight[architectures.first_position(self.model) :]
            vectors += self.graph.constant(table).take(self._places.op("Mod", self.mask.size(1)))
        return applied(vectors, embeddings.LayerNorm)

    def _layer(
        self, layer: Layer, states: Value, bias: Callable[[Value, Value], Value] | None, wanted: Value | None
    ) -> Value:
        linears: Callable[..., list[Value]] = self.kernels.linears
        queries, keys, values = (
            each.take(self._tokens) for each in linears(states, layer.query, layer.key, layer.value)
        )
        scale = {} if layer.scale is None else {"scale": layer.scale}
        added = bias(queries, keys) if bias else None
        context = queries.op(
            "MultiHeadAttention", keys, values, None, self._key_mask, added, num_heads=layer.heads, **scale
        )
        places = self._places
        if wanted:  # Nothing reads the other tokens' outputs.
            states, places = states.take(wanted), places.take(wanted)
        (update,) = linears(context.op("Flatten", axis=2).take(places), layer.attention_output)
        states = applied(update + states, layer.attention_norm)
        (wide,) = linears(states, layer.intermediate)
        (update,) = linears(applied(wide, layer.activation), layer.output)
        return applied(update + states, layer.output_norm)


def _sequence_steps(model: "PreTrainedModel") -> list[Any]:
    """What `architectures.sequence_logits` does, step by step."""
    kind, head = model.config.model_type, model.classifier
    if kind == "distilbert":
        return [model.pre_classifier, torch.relu, head]
    if kind == "bert":
        return [model.base_model.pooler, head]
    if kind == "deberta-v2":
        return [model.pooler.dense, ACT2FN[model.config.pooler_hidden_act], head]
    return [head.dense, torch.tanh, head.out_proj]
