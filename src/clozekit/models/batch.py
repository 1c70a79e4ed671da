"""Rows packed end to end, with no padding, and how many of them go in one pass."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from clozekit.errors import InputError
from clozekit.models.hardware import Hardware, to_device
from clozekit.runtime.encoder import passes
from clozekit.runtime.tokens import Encoded, Role

Output = TypeVar("Output")
passes_may_shrink = ContextVar("passes_may_shrink", default=True)


@dataclass(frozen=True)
class Layout:
    """Where each row's tokens lie among the packed ones. No method reads a value back from the device."""

    lengths: list[int]
    starts: Tensor
    """Each row's first index, and then the number of tokens."""

    @cached_property
    def longest(self) -> int:
        return max(self.lengths)

    @cached_property
    def padding_mask(self) -> Tensor:
        """Return what to add to attention scores so that padding is ignored, as [row, 1, 1, key]."""
        columns = torch.arange(self.longest, device=self.starts.device)
        return torch.where(columns < self.starts.diff()[:, None], 0.0, -torch.inf)[:, None, None]

    def pad(self, tokens: Tensor) -> Tensor:
        """Return [token, ...] as [row, longest, ...], with zeros after each row."""
        zeros = tokens.new_zeros(len(self.lengths) * self.longest, *tokens.shape[1:])
        return zeros.index_copy_(0, self._padded_places, tokens).unflatten(0, (-1, self.longest))

    def unpad(self, rows: Tensor) -> Tensor:
        return rows.flatten(0, 1).index_select(0, self._padded_places)

    def means(self, rows: Tensor) -> Tensor:
        """Return each row's mean token, from what `pad` gave."""
        return rows.sum(1) / self.starts.diff()[:, None]

    @cached_property
    def _padded_places(self) -> Tensor:
        tokens = torch.arange(sum(self.lengths), device=self.starts.device)
        rows = torch.searchsorted(self.starts, tokens, right=True) - 1
        return rows * self.longest + tokens - self.starts[rows]


@dataclass(frozen=True)
class Batch:
    """Several rows' tokens, end to end.

    Attributes
    ----------
    ids : Tensor
        Each token's id.
    roles : Tensor
        Each token's `Role`.
    lengths : list of int
        The number of tokens in each row.
    """

    ids: Tensor
    roles: Tensor
    segments: Tensor
    positions: Tensor
    layout: Layout
    wanted: Tensor
    """The indices of the tokens whose outputs are read: the answer slots and the hidden tokens."""
    wanted_layout: Layout
    rows: Sequence[Encoded]
    """The same tokens on the CPU, where reading them does not wait for a GPU."""
    prefix: Tensor | None = None

    @classmethod
    def of(cls, rows: Sequence[Encoded], device: torch.device) -> "Batch":
        """A batch of encoded rows.

        Parameters
        ----------
        rows : list
            Such as the `rows` of what `Prompt.loss` is given.
        device : torch.device
            The prompt's `device`.
        """
        lengths = [len(row) for row in rows]
        wanted = [(row.roles == Role.ANSWER) | (row.roles == Role.HIDDEN) for row in rows]
        counts = [int(flags.sum()) for flags in wanted]
        arrays = [
            np.concatenate([row.ids for row in rows]),
            np.concatenate([row.roles for row in rows]),
            np.concatenate([row.segments for row in rows]),
            np.concatenate([np.arange(length) for length in lengths]),
            np.flatnonzero(np.concatenate(wanted)),
            np.cumsum([0, *lengths]),
            np.cumsum([0, *counts]),
        ]
        # They travel to the device as one tensor.
        joined = to_device(torch.from_numpy(np.concatenate(arrays, dtype=np.int64)), device)
        ids, roles, segments, positions, places, starts, wanted_starts = joined.split(list(map(len, arrays)))
        layout, wanted_layout = Layout(lengths, starts), Layout(counts, wanted_starts)
        return cls(ids, roles, segments, positions, layout, places, wanted_layout, rows)

    @property
    def lengths(self) -> list[int]:
        return self.layout.lengths

    def wanting_every_token(self) -> "Batch":
        """The same rows, with every token's output read."""
        every_token = torch.arange(len(self.ids), device=self.ids.device)
        return replace(self, wanted=every_token, wanted_layout=self.layout)

    def with_prefix(self, prefix: Tensor) -> "Batch":
        """The same rows, whose tokens also attend to some extra keys and values. They take up no position.

        Parameters
        ----------
        prefix : Tensor
            Of shape [layers, 2, length, hidden size]: each layer's keys, and its values.
        """
        return replace(self, prefix=prefix)

    def placed(self, vectors: Tensor, role: Role, replacements: Tensor) -> Tensor:
        """A copy of `vectors` with others in the place of some tokens.

        Parameters
        ----------
        vectors : Tensor
            A vector for each token of the batch.
        role : Role
            The tokens to replace.
        replacements : Tensor
            A vector for each such token: those of one row, which then serve every row, or those of all.
        """
        count = sum(int((row.roles == role).sum()) for row in self.rows)
        if len(replacements) not in (count, count / len(self.rows)):
            raise InputError(
                f"The prompt has {len(replacements)} vectors for the role {role.name}, but a row has "
                f"{count // len(self.rows)} such tokens. Check the template."
            )
        if not count:
            return vectors
        # `nonzero` would wait for a GPU, to learn how many there are.
        seen = (self.roles == role).cumsum(0)
        slots = torch.searchsorted(seen, torch.arange(count, device=seen.device), right=True)
        return vectors.index_copy(0, slots, replacements.repeat(count // len(replacements), 1))


class PassPlanner:
    """Groups rows into the largest passes that the hardware takes, and halves them if memory runs out."""

    def __init__(self, hardware: Hardware) -> None:
        self.tokens, self.counts_padding = hardware.tokens_per_pass, hardware.is_like_gpu

    def run(self, work: Callable[[list[list[int]]], Output], rows: Sequence[Encoded]) -> Output:
        """Return `work` of the passes' indices, longest rows first. `work` may have to start again."""
        while True:
            groups = list(passes(rows, self.tokens, self.counts_padding))
            try:
                return work(groups)
            except torch.OutOfMemoryError:
                if len(groups) == len(rows) or not passes_may_shrink.get():
                    raise
            self.tokens = min(self.tokens, len(rows) * max(map(len, rows))) // 2
