"""A written prompt, improved by gradient-guided search: the proposal in the paper's section 3.4."""

from dataclasses import dataclass
from itertools import cycle
from typing import ClassVar

import torch
from torch.nn import functional as F

from clozekit import progress
from clozekit.methods.autoprompt import (
    VALIDATION_ROWS_PER_TRAINING_ROW,
    SearchedPromptClassifier,
    best_swap,
    mean_losses,
)
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.label_words import choose_verbalizer
from clozekit.methods.base.settings import number
from clozekit.models.backbone import Backbone
from clozekit.models.networks.cloze import ClassWords, ClozePrompt
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.runtime.tokens import Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import LabelTokens, Verbalizer

_PLAUSIBLE_WORDS = 200
"""A label word is sought among this many of the likeliest at the mask, or the gradient picks rare tokens."""


def refine(
    backbone: Backbone,
    pattern: Pattern,
    verbalizer: Verbalizer,
    examples: Labelled,
    validation: Labelled | None,
    *,
    rounds: int,
    candidates: int,
    rows_per_round: int,
) -> tuple[list[int], Verbalizer]:
    """Each round tries a token of the template, then a label word, and keeps what validation agrees with.

    Returns the template's token ids, and the label words.
    """
    if validation is None:
        examples, validation = _halves(examples)
    validation = validation.sample(VALIDATION_ROWS_PER_TRAINING_ROW * rows_per_round)
    role, classes = Role.TEMPLATE, list(verbalizer.words)

    def prompt_with(words: LabelTokens) -> ClozePrompt:
        return ClozePrompt(backbone, pattern, Verbalizer.from_tokens(classes, words, pattern))

    def validation_loss(template: list[int], words: LabelTokens) -> float:
        return mean_losses(prompt_with(words), validation, role, [template])[0]

    template, words = pattern.ids(role), verbalizer.tokens
    loss = validation_loss(template, words)
    places = cycle([(label, place) for label, each in enumerate(words) for place in range(len(each))])
    with progress.bar("Refining the prompt", rounds) as advance:
        for step in range(rounds):
            sample = examples.sample(rows_per_round)
            if template:
                tokens = best_swap(
                    prompt_with(words), sample, role, template, step % len(template), candidates
                )
                if tokens and (trial_loss := validation_loss(tokens, words)) < loss:
                    template, loss = tokens, trial_loss
            label, place = next(places)
            swapped = best_word_swap(
                backbone, sample.with_ids(role, template), words, label, place, candidates
            )
            if swapped and (trial_loss := validation_loss(template, swapped)) < loss:
                words, loss = swapped, trial_loss
            advance(1)
    return template, Verbalizer.from_tokens(classes, words, pattern)


@torch.no_grad()
def best_word_swap(
    backbone: Backbone, examples: Labelled, words: LabelTokens, label: int, place: int, candidates: int
) -> LabelTokens | None:
    """The words with the best candidate in one class's `place`, if that really lowers the loss."""
    in_class = examples.targets == label
    if not in_class.any():
        return None
    features = backbone.infer(backbone.features, examples.rows)

    def class_logits(trial: LabelTokens) -> torch.Tensor:
        return F.linear(features, *ClassWords(trial, features.device).output_embeddings(backbone))

    def with_word(token: int) -> LabelTokens:
        changed = [*words[label][:place], [token], *words[label][place + 1 :]]
        return [*words[:label], changed, *words[label + 1 :]]

    word_logits = backbone.word_logits(features)
    likelihood = backbone.ordinary_words(word_logits[in_class].log_softmax(1).mean(0))
    likelihood[ClassWords(words, features.device).ids] = -torch.inf
    plausible = likelihood.topk(min(_PLAUSIBLE_WORDS, int(likelihood.isfinite().sum()))).indices
    # The loss's gradient at the class's logit is p - y, row by row. A good word's logits oppose it.
    gradient = examples.weights * (class_logits(words).softmax(1)[:, label] - in_class.float())
    gains = -gradient @ (word_logits[:, plausible] - word_logits[:, plausible].mean(0))
    trials = map(with_word, plausible[gains.argsort(descending=True)[:candidates]].tolist())
    best = min([words, *trials], key=lambda trial: examples.losses(class_logits(trial)).mean().item())
    return None if best is words else best


def _halves(examples: Labelled) -> tuple[Labelled, Labelled]:
    """Each has half of every class, so that a change is judged on rows that did not propose it."""
    copies: dict[bytes, list[int]] = {}
    for index in torch.argsort(examples.targets, stable=True).tolist():
        copies.setdefault(examples.rows[index].ids.tobytes(), []).append(index)
    texts = list(copies.values())  # A text's repeats stay together.
    first, second = ([index for indices in half for index in indices] for half in (texts[::2], texts[1::2]))
    return examples.take(first), examples.take(second or first)


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class RefinedPromptClassifier(SearchedPromptClassifier):
    """Swaps the template's tokens and the label words in turn, where validation agrees, and then fine-tunes.

    Parameters
    ----------
    search_rounds : int, default=8
        Rounds of the search. Each tries one token of the template, and one label word.

    References
    ----------
    Zhou et al. 2023, "Revisiting Automated Prompting: Are We Actually Doing Better?", arXiv:2304.03609,
    section 3.4.

    Examples
    --------
    >>> clf = RefinedPromptClassifier("distilbert/distilroberta-base", search_rounds=2, max_epochs=1)
    >>> "{mask}" in clf.fit(["A joy.", "A bore."], ["good", "bad"]).prompt_["template"]
    True
    """

    search_rounds: int = number(8, at_least=0)

    _searched_role: ClassVar[Role] = Role.TEMPLATE

    def _search(
        self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled, held_out: Labelled | None
    ) -> tuple[list[int], Verbalizer]:
        return refine(
            backbone,
            pattern,
            choose_verbalizer(task, backbone, pattern, examples),
            examples,
            held_out,
            rounds=self.search_rounds,
            candidates=self.n_candidates,
            rows_per_round=self.search_rows,
        )
