"""Training only the rows of the word table that a fit reads."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.errors import InputError


class WordSubset:
    """A copy of some words' vectors, which trains in the table's place.

    The table is a third of RoBERTa-base, and a fit reads few of its rows. The others get no gradient, so
    all that AdamW would do to them is decay, which `write_back` applies in one go.
    """

    def __init__(self, table: nn.Parameter, ids: Tensor) -> None:
        self.table, self.ids = table, ids.unique()
        self.vectors = nn.Parameter(table.detach()[self.ids])

    def __call__(self, ids: Tensor) -> Tensor:
        rows = torch.searchsorted(self.ids, ids).clamp(max=len(self.ids) - 1)
        if not torch.equal(self.ids[rows], ids):
            raise undeclared(f"the vector of token {int(ids[self.ids[rows] != ids][0])}")
        return F.embedding(rows, self.vectors)

    @torch.no_grad()
    def write_back(self, decay: float) -> None:
        self.table.mul_(decay)
        self.table[self.ids] = self.vectors


def undeclared(what: str) -> InputError:
    return InputError(
        f"Training read {what}, which the prompt's words_used does not declare. Override words_used, and "
        "return None from it to train every word."
    )
