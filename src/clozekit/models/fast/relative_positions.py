"""What MPNet and DeBERTa add to the attention scores, in the place of position embeddings or beside them."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from clozekit.models.hardware import to_device

if TYPE_CHECKING:
    from transformers import PreTrainedModel

AttentionBias = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From queries and keys, as [row, head, token, width], and the queries' positions, as [row, token], to what
is added to their scores, as [row, head, query, key]."""
Projections = dict[int, Tensor]
"""By a layer's depth, DeBERTa's distances as queries and as keys: [2, head, bucket, width]."""


def attention_biases(
    model: "PreTrainedModel", states: Tensor, longest: int, kept: Projections | None
) -> Callable[[int], AttentionBias | None]:
    """A function from a layer's depth to its bias, for one pass whose rows have `longest` tokens at most.

    Where the weights are final, `kept` carries what depends on them alone from one pass to the next.
    """
    kind = model.config.model_type
    if kind == "mpnet":
        table = model.base_model.encoder.compute_position_bias(states[None, :longest])[0]  # For its shape.
        return lambda depth: partial(_looked_up, table)
    if kind == "deberta-v2":
        return _Disentangled(model.base_model.encoder, longest, kept).at_depth
    return lambda depth: None


def _looked_up(table: Tensor, queries: Tensor, keys: Tensor, positions: Tensor) -> Tensor:
    """MPNet has one number for each head and pair of positions."""
    return table[:, positions, : keys.shape[2]].transpose(0, 1)


class _Disentangled:
    """DeBERTa's disentangled attention (He et al. 2021).

    With p the embedding of the distance from key j to query i, the score gains q_i · K p + k_j · Q p, where
    Q and K are the layer's own query and key projections. Distant tokens share an embedding, by buckets.
    """

    def __init__(self, encoder: Any, longest: int, kept: Projections | None) -> None:
        self.layers, self.embeddings = encoder.layer, encoder.get_rel_embedding()
        count = len(self.embeddings)
        # On the CPU, since both Transformers and the range below would wait for a GPU.
        by_pair = encoder.get_rel_pos(torch.empty(1, longest, 0))[0]
        by_pair = (by_pair + count // 2).clamp(0, count - 1)
        buckets = torch.cat([by_pair[1:, 0].flip(0), by_pair[0]])  # By key minus query, rising.
        if kept is None:  # They serve this pass alone, so only its own distances are worth projecting.
            first, last = buckets.numpy().min(), buckets.numpy().max()
            self.embeddings, buckets = self.embeddings[first : last + 1], buckets - first
        self.buckets = to_device(buckets, self.embeddings.device)
        self.projections = {} if kept is None else kept

    def at_depth(self, depth: int) -> AttentionBias:
        if depth not in self.projections:
            self.projections[depth] = self._projected(self.layers[depth].attention.self)
        as_queries, as_keys = self.projections[depth]
        # A key sees the distances the other way round.
        return partial(
            _disentangled,
            as_queries.index_select(1, self.buckets.flip(0)),
            as_keys.index_select(1, self.buckets),
        )

    def _projected(self, attention: Any) -> Tensor:
        embeddings = attention.pos_dropout(self.embeddings)
        both = torch.stack([attention.query_proj(embeddings), attention.key_proj(embeddings)])
        scale = (3 * attention.attention_head_size) ** -0.5
        return scale * both.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2).contiguous()


def _disentangled(
    as_queries: Tensor, as_keys: Tensor, queries: Tensor, keys: Tensor, positions: Tensor
) -> Tensor:
    if queries.shape == keys.shape:
        return _by_distance(queries, as_keys) + _by_distance(keys, as_queries).transpose(2, 3)
    # The last layer has only a few of a row's queries. They take their places in a row of zeros.
    # They are added, because a padded query, which is zero, has the place of the row's first token.
    places = positions[:, None, :, None]
    whole = torch.zeros_like(keys).scatter_add(2, places.expand_as(queries), queries)
    return _disentangled(as_queries, as_keys, whole, keys, positions).take_along_dim(places, 2)


def _by_distance(tokens: Tensor, table: Tensor) -> Tensor:
    """Cell [i, j] is token i times the vector for the distance j - i. `table` is [head, distance, width].

    Each token is multiplied by every distance, and reads its products from one place further left than the
    token before it. That is a strided view, which on long rows is far quicker than `gather`.
    """
    length, zero = tokens.shape[2], table.shape[1] // 2
    products = torch.einsum("rhtw,hdw->rhtd", tokens, table[:, zero - length + 1 : zero + length])
    return products.flatten(2)[..., length - 1 :].unfold(2, length, 2 * length - 2)
