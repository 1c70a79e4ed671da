"""The one training loop, with its early stopping."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from clozekit import progress
from clozekit.errors import InputError, unknown
from clozekit.models.batch import PassPlanner
from clozekit.models.forward import undeclared
from clozekit.models.networks.trainable import TrainableNetwork
from clozekit.models.objective import Labelled

Curve = list[dict[str, float]]

CRITERIA: dict[str, Callable[[dict[str, float]], tuple[float, ...]]] = {
    "accuracy": lambda epoch: (-epoch["validation_accuracy"], epoch["validation_loss"]),
    "loss": lambda epoch: (epoch["validation_loss"],),
}
"""For each value of `select_by`, a key by which the best epoch sorts first."""


@dataclass(frozen=True)
class StoppingRule:
    select_by: str
    patience: int
    min_steps: int
    steps_per_epoch: int

    def best_epoch(self, curve: Curve) -> int:
        """Return the first of the best epochs, counted from 1, or 0 while none has a finite loss."""
        sound = [epoch for epoch in curve if math.isfinite(epoch.get("validation_loss", math.nan))]
        return int(min(sound, key=CRITERIA[self.select_by])["epoch"]) if sound else 0

    def last_epoch(self, curve: Curve) -> int:
        """Return the epoch at which training ends, unless a better epoch comes first."""
        return max(self.best_epoch(curve) + self.patience, math.ceil(self.min_steps / self.steps_per_epoch))


MAX_GRADIENT_NORM = 1.0
LEARNT_LOSS = 0.01
"""The training loss at which a decoder stops. Its gradients are then too small to change its answers."""
FIXED_EPOCHS = 10
"""How long to train where there are no validation rows to tell when to stop."""


@dataclass(frozen=True)
class Schedule:
    """How to train. Each parameter but `decays` is the estimators' setting of the same name.

    Parameters
    ----------
    batch_size : int
        Rows in each step.
    learning_rate : float
        For the pretrained model. It warms up over the first epoch, and then holds.
    prompt_learning_rate : float
        For the parameters that a method adds to the pretrained model.
    weight_decay : float
        AdamW's, on everything but biases and LayerNorm.
    max_epochs : int
        The most epochs to train.
    patience : int
        Stop after this many epochs with no new best one.
    decays : bool, default=False
        If true, the learning rates warm up over the first tenth of the steps, and then fall linearly to 0.
    select_by : {"accuracy", "loss"}, default="loss"
        What makes an epoch the best on the validation rows. Loss breaks ties in accuracy.
    min_steps : int, default=0
        Early stopping waits for this many steps.
    """

    batch_size: int
    learning_rate: float
    prompt_learning_rate: float
    weight_decay: float
    max_epochs: int
    patience: int
    decays: bool = False
    select_by: str = "loss"
    min_steps: int = 0

    def __post_init__(self) -> None:
        if self.select_by not in list(CRITERIA):
            raise unknown("select_by", str(self.select_by), CRITERIA)

    @classmethod
    def of(cls, estimator: BaseEstimator) -> "Schedule":
        """Return the schedule that an estimator's settings describe.

        Parameters
        ----------
        estimator : estimator
            It has those settings. Without `prompt_learning_rate`, `learning_rate` serves.
        """
        return cls(
            batch_size=int(estimator.batch_size),
            learning_rate=estimator.learning_rate,
            prompt_learning_rate=getattr(estimator, "prompt_learning_rate", estimator.learning_rate),
            weight_decay=estimator.weight_decay,
            max_epochs=estimator.max_epochs,
            patience=estimator.patience,
            select_by=estimator.select_by,
            min_steps=estimator.min_steps,
        )


def train(
    network: TrainableNetwork, examples: Labelled, validation: Labelled | None, schedule: Schedule
) -> Curve:
    """Train a prompt's `trained_parameters` in place, with AdamW and gradients clipped at norm 1.

    Parameters
    ----------
    network : Prompt
        What to train.
    examples : labelled rows
        The rows to train on, from `Task.split`.
    validation : labelled rows or None
        Training stops early, and keeps the weights of the best epoch on these. With None it lasts
        10 epochs, or `max_epochs` if that is lower.
    schedule : Schedule
        The batch size, the learning rates and when to stop.

    Returns
    -------
    list of dict
        The learning curve: for each epoch its "epoch" and "train_loss", and with validation rows its
        "validation_loss" and "validation_accuracy".
    """
    words = network.to(network.device).words_used(examples.rows + (validation.rows if validation else []))
    with _only_trained(network) as parameters, network.backbone.prepared_to_train(words) as subset:
        if subset:
            parameters = [subset.vectors if each is subset.table else each for each in parameters]
        epochs = schedule.max_epochs if validation else min(schedule.max_epochs, FIXED_EPOCHS)
        trainer = _Trainer(network, parameters, examples, replace(schedule, max_epochs=epochs))
        curve = trainer.run(validation)
        if subset:
            subset.write_back(trainer.decay)
    network.eval()
    return curve


def validate(network: TrainableNetwork, validation: Labelled) -> dict[str, float]:
    """Return the loss and the accuracy on the validation rows."""
    logits = network.infer(validation.rows)
    return {
        "validation_loss": validation.losses(logits).mean().item(),
        "validation_accuracy": validation.accuracy(logits),
    }


@contextmanager
def _only_trained(network: TrainableNetwork) -> Iterator[list[nn.Parameter]]:
    """Yield the parameters that train. No gradient is computed for the others."""
    trained = set(network.trained_parameters())
    before = {parameter: parameter.requires_grad for parameter in network.parameters()}
    if not trained or not trained <= before.keys():
        raise InputError(
            f"{type(network).__name__}.trained_parameters must give some of its parameters, and no others."
        )
    for parameter in before:
        parameter.requires_grad_(parameter in trained)
    try:
        yield [parameter for parameter in before if parameter in trained]
    finally:
        for parameter, required in before.items():
            parameter.requires_grad_(required)


class _Trainer:
    def __init__(
        self,
        network: TrainableNetwork,
        parameters: list[nn.Parameter],
        examples: Labelled,
        schedule: Schedule,
    ) -> None:
        self.network, self.parameters, self.examples, self.schedule = network, parameters, examples, schedule
        self.steps_per_epoch = math.ceil(len(examples) / schedule.batch_size)
        self.steps, self.planner = 0, PassPlanner(network.backbone.hardware)
        self.decay = 1.0
        """What weight decay alone has made of a weight that started at 1."""
        own = set(network.own_parameters())
        groups = [
            {
                "params": [p for p in self.parameters if (p in own) == is_own and (p.ndim > 1) == is_matrix],
                "full_lr": schedule.prompt_learning_rate if is_own else schedule.learning_rate,
                "weight_decay": schedule.weight_decay if is_matrix else 0.0,  # Not biases or LayerNorm.
            }
            for is_own in (False, True)
            for is_matrix in (True, False)
        ]
        self.optimiser = torch.optim.AdamW(groups, fused=True)

    def run(self, validation: Labelled | None) -> Curve:
        curve: Curve = []
        best_weights: list[Tensor] = []
        best_decay, schedule = 1.0, self.schedule
        rule = StoppingRule(schedule.select_by, schedule.patience, schedule.min_steps, self.steps_per_epoch)
        for epoch in range(1, schedule.max_epochs + 1):
            end = min(rule.last_epoch(curve), schedule.max_epochs) if validation else schedule.max_epochs
            if epoch > end:
                break
            title = f"Epoch {epoch} of {end}" + (" or more" if end < schedule.max_epochs else "")
            curve.append({"epoch": epoch, "train_loss": self._epoch(epoch, title)})
            curve[-1] |= validate(self.network, validation) if validation else {}
            _check_words(self.network)
            if rule.best_epoch(curve) == epoch:
                best_decay = self.decay
                best_weights = best_weights or [torch.empty_like(p) for p in self.parameters]
                _copy(self.parameters, best_weights)
            if self.network.backbone.is_decoder and curve[-1]["train_loss"] < LEARNT_LOSS:
                break
        if best_weights:
            _copy(best_weights, self.parameters)
            self.decay = best_decay
        self.optimiser.zero_grad()
        return curve

    def _epoch(self, epoch: int, title: str) -> float:
        self.network.train()
        size, rows = self.schedule.batch_size, self.examples.rows
        # Each batch is put in its passes' order now, so that a step only slices what is on the device.
        batches = (indices.tolist() for indices in torch.randperm(len(rows)).split(size))
        shuffled = self.examples.take(
            [i for each in batches for i in sorted(each, key=lambda i: -len(rows[i]))]
        )
        losses: list[Tensor] = []
        with progress.bar(title, self.steps_per_epoch) as advance:
            for start in range(0, len(rows), size):
                losses += self._step(shuffled.between(start, start + size))
                advance(1)
        total = sum(torch.hstack(losses).tolist())
        if not math.isfinite(total):
            raise InputError(f"Training diverged in epoch {epoch}. Lower learning_rate.")
        return total / len(self.examples)

    def _backward(self, batch: Labelled, groups: list[list[int]]) -> list[Tensor]:
        """Compute a batch's gradients in one or more passes, so memory does not grow with the batch size."""
        self.optimiser.zero_grad()
        losses = []
        for group in groups:
            loss = self.network.loss(batch.between(group[0], group[-1] + 1))
            if not loss.requires_grad:
                raise InputError(
                    f"The loss of {type(self.network).__name__} depends on none of its trained parameters. "
                    "If those stand for the template's tokens, the template needs some words."
                )
            (loss / len(batch)).backward()
            losses.append(loss.detach())
        return losses

    def _step(self, batch: Labelled) -> list[Tensor]:
        """Update the weights, and return each pass's loss. After the first step, none waits for a GPU."""
        losses = self.planner.run(partial(self._backward, batch), batch.rows)
        if not self.steps:
            _check_words(self.network)
            _check_gradients(self.network)
        self.steps += 1
        share = self._share_of_learning_rate()
        for settings in self.optimiser.param_groups:
            settings["lr"] = settings["full_lr"] * share
        self.decay *= 1 - self.schedule.learning_rate * share * self.schedule.weight_decay
        self._clip()
        self.optimiser.step()
        return losses

    def _share_of_learning_rate(self) -> float:
        if not self.schedule.decays:
            return min(1.0, self.steps / self.steps_per_epoch)
        done = (self.steps - 0.5) / (self.schedule.max_epochs * self.steps_per_epoch)
        return min(done / 0.1, (1 - done) / 0.9)

    def _clip(self) -> None:
        """The fused optimiser divides by `grad_scale` as it reads the gradients, which saves a pass."""
        if self.network.device.type == "mps":  # Its kernel is not known to honour `grad_scale`.
            torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
            return
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        if self.network.backbone.hardware.is_like_gpu:
            norm = torch.nn.utils.get_total_norm(gradients).float()
        else:  # On a CPU a dot product is the quickest norm.
            norm = torch.stack([each @ each for each in map(torch.flatten, gradients)]).sum().sqrt()
        self.optimiser.grad_scale = (norm / MAX_GRADIENT_NORM).clamp(min=1)  # type: ignore[attr-defined]


def _check_words(network: TrainableNetwork) -> None:
    if subset := network.backbone.forward_pass.word_subset:
        subset.check()


def _check_gradients(network: TrainableNetwork) -> None:
    """Report the mistakes that the first backward pass shows, which would otherwise only train badly."""
    subset = network.backbone.forward_pass.word_subset
    if subset and subset.table.grad is not None:
        raise undeclared("the model's own word table, and not backbone.word_vectors")
    own = set(network.own_parameters())
    for name, parameter in network.named_parameters():
        if parameter in own and parameter.requires_grad and parameter.numel() and parameter.grad is None:
            progress.log.warning(
                f"{type(network).__name__}.{name} got no gradient in the first step. The fast path reads "
                "the model's weights without calling its modules, so hooks on those do not run."
            )


@torch.no_grad()
def _copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
