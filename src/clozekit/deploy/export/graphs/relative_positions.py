"""What MPNet and DeBERTa add to the attention scores, as `models/fast/relative_positions.py` has it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from clozekit.deploy.export.graphs.graph import Value
from clozekit.deploy.export.graphs.kernels import Kernels
from clozekit.models.backbone import Backbone

AttentionBias = Callable[[Value, Value], Value]
"""From queries and keys, as [row, token, width], to what their scores gain, as [row, head, query, key]."""


def attention_biases(
    backbone: Backbone, kernels: Kernels, positions: Value, mask: Value
) -> Callable[[int], AttentionBias | None]:
    """A function from a layer's depth to its bias."""
    kind = backbone.model.config.model_type
    if kind not in ("mpnet", "deberta-v2"):
        return lambda depth: None
    encoder = backbone.model.base_model.encoder
    sample = torch.zeros(
        1, backbone.longest_input, 1, device=backbone.hardware.device
    )  # Only its shape counts.
    if kind == "mpnet":
        bias = _by_distance(encoder.compute_position_bias(sample), positions)
        return lambda depth: lambda queries, keys: bias
    return _Disentangled(encoder, sample, kernels, positions, mask).at_depth


def _by_distance(table: Tensor, positions: Value) -> Value:
    """`table[..., :n, :n]` for n positions. A cell depends only on key - query, so each is stored once."""
    values = torch.cat([table[..., 1:, 0].flip(-1), table[..., 0, :]], dim=-1)
    distances = positions.unsqueeze(0) - positions.unsqueeze(1)
    return positions.graph.constant(values).take(distances + (table.shape[-1] - 1), axis=-1)


class _Disentangled:
    """With p the embedding of the distance from key j to query i, the score gains q_i · K p + k_j · Q p."""

    def __init__(self, encoder: Any, sample: Tensor, kernels: Kernels, positions: Value, mask: Value) -> None:
        self.layers, self.embeddings, self.kernels = encoder.layer, encoder.get_rel_embedding(), kernels
        graph, count = positions.graph, len(self.embeddings)
        table = (encoder.get_rel_pos(sample)[0] + count // 2).clamp(0, count - 1)
        buckets = _by_distance(table, positions)
        # Only the distances that a pass has are multiplied.
        first, last = (buckets.op(reduction, keepdims=0) for reduction in ("ReduceMin", "ReduceMax"))
        self.used = graph.op("Range", first, last + 1, 1)
        heads = self.layers[0].attention.self.num_attention_heads
        rows, tokens = mask.op("Shape", end=1), mask.op("Shape", start=1)
        self.shape = graph.concat([rows, graph.constant([heads]), tokens, tokens], axis=0)
        self.buckets = (buckets - first).op("Expand", self.shape)
        self.transposed_buckets = (buckets - first).permute(1, 0).op("Expand", self.shape)

    def at_depth(self, depth: int) -> AttentionBias:
        return partial(self._bias, self.layers[depth].attention.self)

    def _bias(self, attention: Any, queries: Value, keys: Value) -> Value:
        heads, width = attention.num_attention_heads, attention.attention_head_size

        def scores(tokens: Value, projection: Any, buckets: Value) -> Value:
            distances = self.kernels.lookup(projection(self.embeddings) * (3 * width) ** -0.5, self.used)
            by_head = tokens.reshape(0, 0, heads, width).permute(0, 2, 1, 3)
            products = by_head @ distances.reshape(0, heads, width).permute(1, 2, 0)
            return products.op("GatherElements", buckets, axis=3)

        content_to_position = scores(queries, attention.key_proj, self.buckets)
        position_to_content = scores(keys, attention.query_proj, self.transposed_buckets)
        return content_to_position + position_to_content.permute(0, 1, 3, 2)
