"""Rows packed end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from clozekit.errors import InputError
from clozekit.runtime.tokens import Encoded, Role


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
    lengths: list[int]
    wanted: Tensor
    """The indices of the tokens whose outputs are read: the answer slots and the hidden tokens."""
    wanted_counts: list[int]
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

        def joined(arrays: list[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).to(device, torch.int64)

        wanted = [(row.roles == Role.ANSWER) | (row.roles == Role.HIDDEN) for row in rows]
        return cls(
            ids=joined([row.ids for row in rows]),
            roles=joined([row.roles for row in rows]),
            segments=joined([row.segments for row in rows]),
            positions=joined([np.arange(len(row)) for row in rows]),
            lengths=[len(row) for row in rows],
            wanted=joined([np.flatnonzero(np.concatenate(wanted))]),
            wanted_counts=[int(flags.sum()) for flags in wanted],
        )

    def wanting_every_token(self) -> "Batch":
        """The same rows, with every token's output read."""
        every_token = torch.arange(len(self.ids), device=self.ids.device)
        return replace(self, wanted=every_token, wanted_counts=self.lengths)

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
        slots = (self.roles == role).nonzero()[:, 0]
        if len(replacements) not in (len(slots), len(slots) / len(self.lengths)):
            raise InputError(
                f"The prompt has {len(replacements)} vectors for the role {role.name}, but a row has "
                f"{len(slots) // len(self.lengths)} such tokens. Check the template."
            )
        if not len(slots):
            return vectors
        return vectors.index_copy(0, slots, replacements.repeat(len(slots) // len(replacements), 1))
