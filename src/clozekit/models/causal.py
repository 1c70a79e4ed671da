"""A decoder's forward pass: the log-probability of each of some answers, after each of some prompts.

Prompts and answers are laid out as one prefix tree, in which a token attends only to its ancestors. So what
they share is computed once, and nothing is padded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.models.batch import Batch
from clozekit.models.forward import ForwardPass
from clozekit.models.hardware import Hardware
from clozekit.models.padded import HOOKS
from clozekit.runtime.tokens import Role

if TYPE_CHECKING:
    from transformers import DynamicCache, PreTrainedModel

Tokens = Sequence[int]

READS_TREES = (
    *("gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama"),
    *("mistral", "olmo2", "qwen2", "qwen3", "smollm3"),
)
"""The tests show that these obey any attention mask. Other decoders read a tree one branch at a time."""
_NODES_PER_PASS = 384
"""Beside the longest prompt. Attention costs the square of a tree's size, whatever its mask hides."""
_MOST_WIDENED = 2**22
"""Weights at a time. Fresh memory for a whole output matrix takes a third of the time to write a token."""


class Tree:
    """Token sequences, merged where they begin alike. A node's number is greater than its parent's."""

    ROOT = -1

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}
        """Each node's number, by its parent's number and its token."""

    def add(self, tokens: Tokens, node: int = ROOT) -> list[int]:
        """Hang the tokens below `node`, and return the path from that node down."""
        path = [node]
        for token in tokens:
            path.append(self.nodes.setdefault((path[-1], token), len(self.nodes)))
        return path

    def ancestors(self) -> Tensor:
        """Return a square matrix, whose rows mark each node's ancestors and the node itself."""
        marks = np.eye(len(self.nodes), dtype=bool)
        for (parent, _), node in self.nodes.items():
            if parent != self.ROOT:
                marks[node] |= marks[parent]
        return torch.from_numpy(marks)


@dataclass(frozen=True)
class Prefix:
    """Tokens that many prompts begin with, and each layer's keys and values for them."""

    tokens: Tokens = ()
    layers: Sequence[tuple[Tensor, Tensor]] = ()

    def cache(self, rows: int = 1) -> "DynamicCache":
        """Return a new cache, since a pass adds to the one that it is given."""
        from transformers import DynamicCache

        cache = DynamicCache()
        for number, (keys, values) in enumerate(self.layers):
            cache.update(keys.expand(rows, -1, -1, -1), values.expand(rows, -1, -1, -1), number)
        return cache


NO_PREFIX = Prefix()


@dataclass(frozen=True, eq=False, kw_only=True)
class CausalForwardPass(ForwardPass):
    """A row ends in its answer slot. The slot's state is that of the token before it, which predicts it."""

    @classmethod
    def of(cls, model: "PreTrainedModel", hardware: Hardware) -> "CausalForwardPass":
        _compute_in_fp32(model, hardware)
        return cls(model=model, has_plain_decoder=isinstance(model.get_output_embeddings(), nn.Linear))

    def states(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        return self.scores(prompts_of(batch, vectors), [[0]], vectors)[1]

    def features(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        return self.states(batch, vectors)

    def scores(
        self,
        prompts: Sequence[Tokens],
        answers: Sequence[Tokens],
        vectors: Tensor | None = None,
        prefix: Prefix = NO_PREFIX,
    ) -> tuple[Tensor, Tensor]:
        """Return each answer's log-probability after each prompt, and the last layer at each prompt's end.

        Each prompt begins with the `prefix`, and is longer. A negative token `~i` stands for `vectors[i]`.
        """
        tree, skipped = Tree(), len(prefix.tokens)
        ends = [tree.add(prompt[skipped:])[-1] for prompt in prompts]
        readers = [[node for answer in answers for node in tree.add(answer[:-1], end)] for end in ends]
        if len(prompts) > 1 and len(tree.nodes) > _NODES_PER_PASS + max(map(len, prompts)) - skipped:
            halves = prompts[: len(prompts) // 2], prompts[len(prompts) // 2 :]
            scores, states = zip(
                *(self.scores(half, answers, vectors, prefix) for half in halves), strict=True
            )
            return torch.cat(scores), torch.cat(states)

        device = self.model.device
        wanted, places = torch.tensor(readers, device=device).unique(return_inverse=True)
        inputs = self._embedded(torch.tensor([token for _, token in tree.nodes], device=device), vectors)
        read = self._read_tree if self.model.config.model_type in READS_TREES else self._read_branches
        logits, last_layer = read(inputs, tree.ancestors().to(device), wanted, prefix)
        tokens = torch.tensor([token for answer in answers for token in answer], device=device)
        by_answer = logits.float().log_softmax(1)[places, tokens].split(list(map(len, answers)), dim=1)
        return torch.stack([each.sum(1) for each in by_answer], dim=1), last_layer[places[:, 0]].float()

    def prefix(self, tokens: Tokens) -> Prefix:
        """Return the tokens as a `Prefix`. It is empty for a model that does not read trees."""
        if not tokens or self.model.config.model_type not in READS_TREES:
            return NO_PREFIX
        ids, cache = torch.tensor([tokens], device=self.model.device), NO_PREFIX.cache()
        self.model.base_model(input_ids=ids, cache=cache, use_cache=True)
        return Prefix(tokens, [(layer.keys, layer.values) for layer in cache.layers])

    def _embedded(self, tokens: Tensor, vectors: Tensor | None) -> Tensor:
        words = self.word_vectors(tokens.clamp(min=0))
        return words if vectors is None else words.index_put((tokens < 0,), vectors[~tokens[tokens < 0]])

    def _read_tree(
        self, inputs: Tensor, ancestors: Tensor, wanted: Tensor, prefix: Prefix
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and the last layer at the `wanted` nodes, from one pass."""
        visible = F.pad(ancestors, (len(prefix.tokens), 0), value=True)
        positions = visible.sum(1) - 1
        mask = full = torch.where(visible, 0.0, -torch.inf)[None, None]
        if window := getattr(self.model.config, "sliding_window", None):
            key_positions = torch.cat([torch.arange(len(prefix.tokens)).to(positions), positions])
            mask = full.masked_fill(positions[:, None] - key_positions >= window, -torch.inf)
        has_two_kinds = window and getattr(self.model.config, "layer_types", None)
        return self._read(
            inputs,
            wanted,
            attention_mask={"full_attention": full, "sliding_attention": mask} if has_two_kinds else mask,
            position_ids=positions[None],
            cache=prefix.cache() if prefix.tokens else None,
        )

    def _read_branches(
        self, inputs: Tensor, ancestors: Tensor, wanted: Tensor, prefix: Prefix
    ) -> tuple[Tensor, Tensor]:
        """Return the same as `_read_tree`, from a pass for each leaf."""
        found: dict[int, tuple[Tensor, ...]] = {}
        for branch in ancestors[ancestors.sum(0) == 1]:
            nodes = wanted[branch[wanted]]
            outputs = self._read(inputs[branch], ancestors[nodes].sum(1) - 1)
            found |= dict(zip(nodes.tolist(), zip(*outputs, strict=True), strict=True))
        logits, states = zip(*(found[node] for node in wanted.tolist()), strict=True)
        return torch.stack(logits), torch.stack(states)

    def _read(self, inputs: Tensor, wanted: Tensor, **options: object) -> tuple[Tensor, Tensor]:
        states = []
        head = self.model.get_output_embeddings()
        # `output_hidden_states` would keep every layer, and leave hooks that cannot be pickled.
        with HOOKS, head.register_forward_pre_hook(lambda _, arguments: states.append(arguments[0][0])):
            outputs = self.model(
                inputs_embeds=inputs[None], logits_to_keep=wanted, use_cache=False, **options
            )
        return outputs.logits[0], states[0]


def prompts_of(batch: Batch, vectors: Tensor | None) -> list[Tokens]:
    """Return each row's tokens before its answer slot, as `scores` takes them."""
    tokens = batch.ids
    if vectors is not None:  # The chat template's tokens keep their ids, so that rows still share them.
        tokens = tokens.where(batch.roles == Role.SPECIAL, ~torch.arange(len(tokens), device=tokens.device))
    # An empty text may leave nothing before the slot, and then the slot's own token stands in.
    return [row[:-1].tolist() or row.tolist() for row in tokens.cpu().split(batch.lengths)]


class _WideningLinear(nn.Linear):
    """Keeps its weights in 16 bits, and widens them for each product, which costs far less than emulation."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dtype == input.dtype or self.weight.numel() <= _MOST_WIDENED:
            return F.linear(input, self.weight.to(input.dtype), self.bias)
        blocks = self.weight.split(_MOST_WIDENED // self.in_features)
        output = torch.cat([F.linear(input, block.to(input.dtype)) for block in blocks], dim=-1)
        return output if self.bias is None else output + self.bias


def _widened(module: nn.Module, arguments: object, output: Tensor) -> Tensor:
    return output.float()


def _compute_in_fp32(model: "PreTrainedModel", hardware: Hardware) -> None:
    """Make a model with 16-bit weights compute as one in fp32 does, while its large matrices stay narrow."""
    is_fp32 = hardware.precision == "fp32"  # In bf16, autocast converts the matrices.
    for module in model.modules():
        is_linear = type(module) in (nn.Linear, _WideningLinear)
        if is_linear and is_fp32:
            module.__class__ = _WideningLinear
        if isinstance(module, nn.Embedding):
            module.register_forward_hook(_widened)
            continue
        for parameter in module.parameters(recurse=False):
            if parameter.ndim == 1 or (is_fp32 and not is_linear):
                parameter.data = parameter.data.float()
