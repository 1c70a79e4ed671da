"""The short training that a view of a pretrained model can have."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.blend.views.view import Tuned
from clozekit.data.examples import Examples
from clozekit.models.backbone import Backbone, as_floats
from clozekit.models.batch import Batch
from clozekit.models.networks.trainable import TrainableNetwork
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.models.training import Schedule, train
from clozekit.runtime.encoder import window_means
from clozekit.runtime.tokens import Encoded
from clozekit.templates.pattern import Pattern

ReadBatch = Callable[[Backbone, Batch], Tensor]
"""How a view gets its vectors from a model."""

_TEMPERATURE = 0.1
"""Cosine similarities lie between -1 and 1, and are divided by this to serve as logits."""
_MOST_CACHED_TOKENS = 1280 * 512
"""The most that tuning's usual rows hold: 2 GB in a base model. Only many classes bring more rows."""


class PrototypeNetwork(TrainableNetwork):
    """Training it pulls each row's vector towards its class's prototype: the class's mean at the start.

    That gathers the classes as a contrastive loss does, but a row's loss depends on no other row.
    """

    def __init__(
        self, backbone: Backbone, read: ReadBatch, start: Tensor, examples: Labelled, classes: int
    ) -> None:
        super().__init__(backbone)
        self.read, self.centre = read, start.mean(0)
        directions = examples.weights[:, None] * F.normalize(start - self.centre, dim=1)
        sums = start.new_zeros(classes, start.shape[1]).index_add_(0, examples.targets, directions)
        self.prototypes = F.normalize(sums, dim=1)

    def forward(self, batch: Batch) -> Tensor:
        directions = F.normalize(self.read(self.backbone, batch) - self.centre, dim=1)
        return (1 / _TEMPERATURE) * directions @ self.prototypes.T


def tune_upper_third(
    backbone: Backbone,
    read: ReadBatch,
    pattern: Pattern,
    task: Task,
    examples: Examples,
    validation: Examples | None,
    schedule: Schedule,
) -> Tuned:
    """Train the model's upper third in place."""
    windows = pattern.windows(examples.rows)
    labelled = _labelled_windows(task, examples, windows)
    held_out = _labelled_windows(task, validation, pattern.windows(validation.rows)) if validation else None
    tokens = sum(map(len, labelled.rows + (held_out.rows if held_out else [])))
    upper = backbone.upper_third(cache=tokens <= _MOST_CACHED_TOKENS)
    start = upper.infer(lambda batch: read(upper, batch), labelled.rows)
    network = PrototypeNetwork(upper, read, start, labelled, len(task.classes))
    curve = train(network, labelled, held_out, schedule)
    return Tuned(window_means(as_floats(start), list(map(len, windows))), curve)


def _labelled_windows(task: Task, examples: Examples, windows: list[list[Encoded]]) -> Labelled:
    """Each window trains as a row with its text's label, and a text's windows share its weight."""
    counts = torch.tensor([len(row) for row in windows])
    targets, weights = (
        each.repeat_interleave(counts).to(task.hardware.device)
        for each in (task.targets(examples), task.weights(examples) / counts)
    )
    return Labelled([window for row in windows for window in row], targets, weights)
