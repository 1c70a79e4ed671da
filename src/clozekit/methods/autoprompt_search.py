"""HotFlip (Ebrahimi et al. 2018): choosing a prompt's tokens by the gradient at their embeddings.

Each function swaps the tokens of one role: AutoPrompt's triggers, or a written template's own tokens.
"""

import math

import torch
from torch import Tensor

from clozekit import progress
from clozekit.models.batch import Batch
from clozekit.models.labelled import Labelled
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.runtime.encoder import passes
from clozekit.runtime.tokens import Role

VALIDATION_ROWS_PER_TRAINING_ROW = 4
"""Validation is sampled like the training rows, so that a search's cost does not grow with K."""


def search_triggers(
    prompt: ClozePrompt,
    examples: Labelled,
    validation: Labelled | None,
    *,
    rounds: int,
    candidates: int,
    rows_per_round: int,
) -> list[int]:
    """Try one position a round, in turn. Returns the triggers that did best on validation, or the last."""
    role = Role.TRIGGER
    best = triggers = prompt.pattern.ids(role)
    validation = validation and validation.sample(VALIDATION_ROWS_PER_TRAINING_ROW * rows_per_round)
    best_loss = mean_losses(prompt, validation, role, [triggers])[0] if validation else math.inf
    with progress.bar("Searching for triggers", rounds) as advance:
        for number in range(rounds):
            sample, position = examples.sample(rows_per_round), number % len(triggers)
            if swapped := best_swap(prompt, sample, role, triggers, position, candidates):
                triggers = swapped
                if validation and (loss := mean_losses(prompt, validation, role, [triggers])[0]) < best_loss:
                    best, best_loss = triggers, loss
            advance(1)
    return best if validation else triggers


def best_swap(
    prompt: ClozePrompt, examples: Labelled, role: Role, tokens: list[int], position: int, candidates: int
) -> list[int] | None:
    """The tokens with the best candidate at `position`, if that really lowers the loss."""
    loss, proposed = propose(prompt, examples, role, tokens, position, candidates)
    trials = [[*tokens[:position], token, *tokens[position + 1 :]] for token in proposed]
    trial_loss, trial = min(zip(mean_losses(prompt, examples, role, trials), trials, strict=True))
    return trial if trial_loss < loss else None


def propose(
    prompt: ClozePrompt, examples: Labelled, role: Role, tokens: list[int], position: int, count: int
) -> tuple[float, list[int]]:
    """The present loss, and the tokens that its gradient expects to lower it most at `position`."""
    loss, gradients = _loss_and_gradients(prompt, examples.with_ids(role, tokens), role, tokens)
    with torch.no_grad():
        # Swapping in the word w changes the loss by about (e_w - e_now) . g, so the lowest e_w . g wins.
        gains = prompt.backbone.ordinary_words(-(prompt.backbone.word_table @ gradients[position]))
    gains[prompt.class_words.ids] = gains[tokens[position]] = -torch.inf
    return loss, gains.topk(min(count, int(gains.isfinite().sum()))).indices.tolist()


def mean_losses(prompt: ClozePrompt, examples: Labelled, role: Role, trials: list[list[int]]) -> list[float]:
    """The mean loss under each list of tokens, all scored together."""
    logits = prompt.infer([row for trial in trials for row in examples.with_ids(role, trial).rows])
    return torch.stack([examples.losses(each) for each in logits.split(len(examples))]).mean(1).tolist()


def _loss_and_gradients(
    prompt: ClozePrompt, examples: Labelled, role: Role, tokens: list[int]
) -> tuple[float, Tensor]:
    backbone = prompt.eval().backbone
    vectors = backbone.word_vectors(tokens).detach().requires_grad_()
    total, gradients = 0.0, torch.zeros_like(vectors)
    for group in passes(examples.rows, backbone.hardware.tokens_per_pass):
        part = examples.take(group)
        batch = Batch.of(part.rows, prompt.device)
        features = backbone.features(batch, batch.placed(backbone.word_vectors(batch.ids), role, vectors))
        loss = part.losses(prompt.class_logits(features)).sum() / len(examples)
        gradients += torch.autograd.grad(loss, vectors)[0]  # Asking for these alone skips the weights'.
        total += loss.item()
    return total, gradients
