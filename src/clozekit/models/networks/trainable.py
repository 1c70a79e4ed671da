"""What the training loop trains: a backbone, and a way of scoring classes with it."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from clozekit.models.backbone import Backbone, switch_off_dropout
from clozekit.models.batch import Batch
from clozekit.models.objective import Labelled
from clozekit.runtime.predictor import Advance, no_progress
from clozekit.runtime.tokens import Encoded


class TrainableNetwork(nn.Module):
    """A subclass gives `forward`, from a batch to class logits."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    @property
    def device(self) -> torch.device:
        return self.backbone.hardware.device

    def trained_parameters(self) -> Iterable[nn.Parameter]:
        """What `train` trains. No gradient is computed for anything else.

        Returns
        -------
        iterable of Parameter
            By default all that require a gradient: the prompt's own and the pretrained model's.
        """
        every = [*self.own_parameters(), *self.backbone.forward_pass.unfrozen_parameters()]
        return [parameter for parameter in every if parameter.requires_grad]

    def own_parameters(self) -> list[nn.Parameter]:
        """The parameters that are not the pretrained model's."""
        pretrained = set(self.backbone.parameters())
        return [parameter for parameter in self.parameters() if parameter not in pretrained]

    def loss(self, examples: Labelled) -> Tensor:
        """The training loss, summed over the rows so that a batch may be taken in several passes.

        Parameters
        ----------
        examples : labelled rows
            Part of one batch, with its encoded `rows`, their `targets` and their `weights`. Its method
            `losses(logits)` gives each row's weighted cross-entropy, which is also what validation uses.
        """
        return examples.losses(self(Batch.of(examples.rows, self.device))).sum()

    def words_used(self, rows: Sequence[Encoded]) -> Tensor | None:
        """The ids of all the tokens whose vectors training reads, or None for every token.

        Only those are given to the optimiser, which is faster. Reading another one is an error.

        Parameters
        ----------
        rows : list
            The encoded training and validation rows, each with its `ids`.
        """
        return None

    def infer(self, rows: Sequence[Encoded], advance: Advance = no_progress) -> Tensor:
        """The class logits of `rows`, with dropout off."""
        switch_off_dropout(self)
        return self.backbone.infer(self, rows, advance)
