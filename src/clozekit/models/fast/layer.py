"""One Transformer layer of BERT's shape, on rows packed end to end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.models.batch import Batch, Layout
from clozekit.models.fast.kernels import PrepackedLinear, padded
from clozekit.models.fast.relative_positions import AttentionBias
from clozekit.models.hardware import Strategy, attend

Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    query: Step
    key: Step
    value: Step
    attention_output: Step
    attention_output_dropout: Step
    attention_norm: Step
    intermediate: Step
    activation: Step
    output: Step
    output_dropout: Step
    output_norm: Step
    attention_dropout: nn.Dropout
    heads: int
    scale: float | None = None
    """What the attention scores are multiplied by, where that is not 1 / sqrt(a head's width)."""
    query_key_value: Step | None = None
    """The three in one product, where that is quicker."""

    def with_linears(self, stand_in: Callable[[nn.Linear], Step]) -> "Layer":
        linears: dict[str, Any] = {
            name: stand_in(step) for name, step in vars(self).items() if isinstance(step, nn.Linear)
        }
        return replace(self, **linears)

    def for_prediction(self, kernel: Callable[..., Step]) -> "Layer":
        """With every product done by `kernel`, a kind of `ConvertedLinear`, which has no gradients."""
        layer = replace(self.with_linears(kernel), query_key_value=kernel(self.query, self.key, self.value))
        if type(self.activation).__name__ in ("GELUActivation", "GELU"):  # Transformers', or a bare model's.
            return replace(
                layer, intermediate=kernel(self.intermediate, then_gelu=True), activation=nn.Identity()
            )
        return layer

    def __call__(
        self,
        states: Tensor,
        batch: Batch,
        bias: AttentionBias | None,
        prefix: Tensor | None,
        is_last: bool,
        strategy: Strategy,
    ) -> Tensor:
        layout, positions = batch.layout, batch.positions
        if self.query_key_value and not is_last:
            queries, keys, values = self.query_key_value(states).chunk(3, dim=1)
        else:
            keys, values = self.key(states), self.value(states)
            if is_last:  # Nothing reads the other tokens' outputs.
                states, layout, positions = states[batch.wanted], batch.wanted_layout, positions[batch.wanted]
            queries = self.query(states)
        inputs = queries, keys, values, layout, batch.layout
        if strategy is Strategy.BY_LENGTH:
            context = self._attend_by_length(*inputs, positions, bias, prefix)
        elif strategy is Strategy.VARLEN and not bias and prefix is None and self._suits_varlen(queries):
            context = self._attend_varlen(*inputs)
        else:
            context = self._attend_padded(*inputs, positions, bias, prefix)
        states = self.attention_norm(states + self.attention_output_dropout(self.attention_output(context)))
        if self.is_prepacked:  # Padding here saves its kernels a copy of the wider tensor between them.
            update = self._feed_forward(padded(states, PrepackedLinear.dtype))[: len(states)]
        else:
            update = self._feed_forward(states)
        return self.output_norm(states + self.output_dropout(update))

    @property
    def is_prepacked(self) -> bool:
        return isinstance(self.output, PrepackedLinear)

    def _feed_forward(self, states: Tensor) -> Tensor:
        return self.output(self.activation(self.intermediate(states)))

    def _attend_by_length(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        of_queries: Layout,
        of_keys: Layout,
        positions: Tensor,
        bias: AttentionBias | None,
        prefix: Tensor | None,
    ) -> Tensor:
        """Neighbouring rows of one length form a block that needs neither padding nor a mask."""
        shapes = zip(of_queries.lengths, of_keys.lengths, strict=True)
        blocks = [(len(list(run)), *shape) for shape, run in groupby(shapes)]
        query_shapes, key_shapes = ([(rows, sizes[side]) for rows, *sizes in blocks] for side in (0, 1))
        parts = (
            _cut(queries, query_shapes),
            _cut(keys, key_shapes),
            _cut(values, key_shapes),
            _cut(positions, query_shapes),
        )
        contexts = (self._attend(*block, bias, prefix, None) for block in zip(*parts, strict=True))
        return torch.cat([context.flatten(0, 1) for context in contexts])

    def _attend_padded(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        of_queries: Layout,
        of_keys: Layout,
        positions: Tensor,
        bias: AttentionBias | None,
        prefix: Tensor | None,
    ) -> Tensor:
        block = of_queries.pad(queries), of_keys.pad(keys), of_keys.pad(values), of_queries.pad(positions)
        return of_queries.unpad(self._attend(*block, bias, prefix, of_keys.padding_mask))

    def _suits_varlen(self, queries: Tensor) -> bool:
        """FlashAttention takes 16 bits and some widths of head. Training, with its dropout, is padded."""
        width = queries.shape[1] // self.heads
        is_plain = self.scale is None and not self.attention_dropout.training and not torch.is_grad_enabled()
        return is_plain and queries.dtype == torch.bfloat16 and width % 8 == 0 and width <= 256

    def _attend_varlen(
        self, queries: Tensor, keys: Tensor, values: Tensor, of_queries: Layout, of_keys: Layout
    ) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn  # It imports torch's compiler, which is slow.

        queries, keys, values = (each.unflatten(1, (self.heads, -1)) for each in (queries, keys, values))
        starts = of_queries.starts.int(), of_keys.starts.int()
        context = varlen_attn(queries, keys, values, *starts, of_queries.longest, of_keys.longest)
        return cast(Tensor, context).flatten(1)

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        positions: Tensor,
        bias: AttentionBias | None,
        prefix: Tensor | None,
        mask: Tensor | None,
    ) -> Tensor:
        """Return a block's context. It and the inputs are [row, token, hidden size]."""
        queries, keys, values = map(self._by_head, (queries, keys, values))
        if bias:
            scores = bias(queries, keys, positions)
            mask = scores if mask is None else scores + mask
        if prefix is not None:
            extra_keys, extra_values = self._by_head(prefix.to(keys.dtype))
            keys = torch.cat([extra_keys.expand(len(keys), -1, -1, -1), keys], dim=2)
            values = torch.cat([extra_values.expand(len(keys), -1, -1, -1), values], dim=2)
            # The prefix has no position, so nothing is added to its scores for distance.
            mask = None if mask is None else F.pad(mask, (prefix.shape[1], 0))
        dropout = self.attention_dropout.p if self.attention_dropout.training else 0.0
        context = attend(queries, keys, values, mask, dropout_p=dropout, scale=self.scale)
        return context.transpose(1, 2).flatten(2)

    def _by_head(self, rows: Tensor) -> Tensor:
        """From [row, token, hidden size] to [row, head, token, width]."""
        return rows.unflatten(2, (self.heads, -1)).transpose(1, 2)


def _cut(tokens: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    parts = tokens.split([rows * length for rows, length in shapes])
    return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]
