"""AutoPrompt: the paper's Auto.

Its search is HotFlip (Ebrahimi et al. 2018), which chooses a prompt's tokens by the gradient at their
embeddings. It swaps the tokens of one role: the triggers here, and a written template's own in `refine.py`.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Self, cast

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from clozekit import progress
from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.label_words import search_label_words
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.runtime.encoder import passes
from clozekit.runtime.tokens import Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer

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
        for step in range(rounds):
            sample, position = examples.sample(rows_per_round), step % len(triggers)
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


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class SearchedPromptClassifier(PromptClassifier):
    """The base of a method that searches for some of a prompt's tokens before it trains.

    Parameters
    ----------
    n_candidates : int, default=10
        Tokens that are tried in a round.
    search_rows : int, default=32
        Training rows that a round scores, so that its cost does not grow with their number.
    """

    n_candidates: int = number(10, at_least=1)
    search_rows: int = number(32, at_least=1)

    _searched_role: ClassVar[Role]

    def fit(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Search for a prompt with the model frozen, and then fine-tune the model with it."""
        task, role = self.check_input(X, y, validation, sample_weight), self._searched_role
        with self.fitting(task):
            backbone = task.load(self.model)
            pattern = task.pattern(backbone, self.initial_triggers(backbone))
            examples, held_out = task.split(pattern)
            ids, verbalizer = self._search(task, backbone, pattern, examples, held_out)
            examples, held_out = examples.with_ids(role, ids), held_out and held_out.with_ids(role, ids)
            self.network_ = prompt = self.make_prompt(backbone, pattern.with_ids(role, ids), verbalizer)
            self.curve_ = self.train_prompt(prompt, examples, held_out)
        return self

    def _search(
        self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled, held_out: Labelled | None
    ) -> tuple[list[int], Verbalizer]:
        """Return the ids of the tokens in the searched role, and the label words."""
        raise NotImplementedError


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class AutoPromptClassifier(SearchedPromptClassifier):
    """Searches for label words, then for trigger tokens, and then fine-tunes with that prompt.

    Parameters
    ----------
    template : str, optional
        It must hold {triggers}. By default "{text} {triggers} {mask}.", or for pairs "{text} {mask}
        {triggers} {text_pair}".
    verbalizer : dict, optional
        Each class's label word, or a list of them, in the place of the search for those.
    n_triggers : int, default=10
        The number of trigger tokens.
    n_label_words : int, default=1
        The number of words to find for each class.
    search_rounds : int, default=20
        Rounds of the search for triggers. Each tries one position.
    label_search_on_validation : bool, default=False
        Whether the search for label words sees the validation rows too.

    Attributes
    ----------
    triggers_ : list of str
        The trigger tokens.
    prompt_ : dict
        The "template", the "verbalizer" and the "triggers".

    References
    ----------
    Shin et al. 2020, "AutoPrompt: Eliciting Knowledge from Language Models with Automatically Generated
    Prompts", arXiv:2010.15980.

    Examples
    --------
    >>> clf = AutoPromptClassifier("distilbert/distilroberta-base", n_triggers=3, search_rounds=3)
    >>> len(clf.fit(["A joy.", "A bore."], ["positive", "negative"]).triggers_)
    3
    """

    n_triggers: int = number(10, at_least=1)
    n_label_words: int = number(1, at_least=1)
    search_rounds: int = number(20, at_least=0)
    label_search_on_validation: bool = False

    takes_triggers: ClassVar[bool] = True
    """So `check_input` wants a template with {triggers}, and by default takes one."""
    searches_label_words: ClassVar[bool] = True
    _searched_role: ClassVar[Role] = Role.TRIGGER

    def _search(
        self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled, held_out: Labelled | None
    ) -> tuple[list[int], Verbalizer]:
        # Label words come first, while the triggers are still masks.
        if task.given_words:
            verbalizer = Verbalizer.from_words(task.given_words, pattern)
        else:
            searched = examples + held_out if held_out and self.label_search_on_validation else examples
            tokens = search_label_words(backbone, searched, self.n_label_words)
            verbalizer = Verbalizer.from_tokens(task.classes.tolist(), tokens, pattern)
        triggers = search_triggers(
            ClozePrompt(backbone, pattern, verbalizer),
            examples,
            held_out,
            rounds=self.search_rounds,
            candidates=self.n_candidates,
            rows_per_round=self.search_rows,
        )
        return triggers, verbalizer

    def initial_triggers(self, backbone: Backbone) -> list[int]:
        """Return masks, from which the search for triggers starts."""
        return [backbone.tokenizer.mask_token_id] * self.n_triggers

    @property
    def triggers_(self) -> list[str]:
        pattern = cast(ClozePrompt, self.network_).pattern
        return [pattern.pieces.decode(token) for token in pattern.ids(Role.TRIGGER)]
