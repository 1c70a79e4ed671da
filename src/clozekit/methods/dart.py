"""DART, a prompt of free vectors with a fluency loss (Zhang et al. 2022): the paper's Diff."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.errors import InputError
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.hardware import to_device
from clozekit.models.networks.cloze import ClassWords, written_scores
from clozekit.models.networks.prompt import Prompt, words_in
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.progress import log
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer

HIDDEN_SHARE = 0.1
"""How much of a text the fluency loss masks."""


class DartPrompt(Prompt):
    """It starts out equal to the written prompt, with copies of that prompt's vectors that train freely."""

    def __init__(
        self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer, fluency_weight: float
    ) -> None:
        if not backbone.forward_pass.has_plain_decoder:
            kind = backbone.model.config.model_type
            raise InputError(
                f"DART starts from output embeddings, and a {kind} model has none of the usual kind."
            )
        super().__init__(backbone, pattern, verbalizer)
        self.fluency_weight = fluency_weight
        words = ClassWords(verbalizer.tokens, self.device)
        with torch.no_grad():
            self.template_vectors = nn.Parameter(backbone.word_vectors(pattern.ids(Role.TEMPLATE)))
            self.label_vectors, self.label_biases = map(nn.Parameter, words.output_embeddings(backbone))
            # Where a model's input and output embeddings differ, a class needs one of each.
            inputs = words.mean(backbone.word_vectors(words.ids))
            self.label_inputs = (
                None if backbone.forward_pass.is_tied else nn.Parameter(inputs, fluency_weight > 0)
            )

    def answer_vectors(self, batch: Batch) -> Tensor:
        return self.backbone.features(batch, self._vectors(batch))

    def class_logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self.label_vectors, self.label_biases)

    def words_used(self, rows: Sequence[Encoded]) -> Tensor | None:
        return None if self.fluency_weight else words_in(rows, self.device)  # Fluency scores every word.

    def loss(self, examples: Labelled) -> Tensor:
        """The classes' loss, plus the fluency loss of a masked copy of each row that holds a random class."""
        if not self.fluency_weight:
            return super().loss(examples)
        # The masked copies share a pass with the rows themselves, so the weights are read once.
        copies = [hide_some_text(row, self.backbone.tokenizer.mask_token_id) for row in examples.rows]
        batch = Batch.of(examples.rows + copies, self.device)
        offered = to_device(torch.randint(len(self.label_vectors), (len(examples),)), self.device)
        answers = (self.label_vectors if self.label_inputs is None else self.label_inputs)[offered]
        features = self.backbone.features(batch, batch.placed(self._vectors(batch), Role.FILLED, answers))
        at_answers, at_hidden = features[: len(examples)], features[len(examples) :]
        class_loss = examples.losses(self.class_logits(at_answers)).sum()
        originals = [
            row.ids[copy.roles == Role.HIDDEN] for row, copy in zip(examples.rows, copies, strict=True)
        ]
        is_gold = offered == examples.targets
        fluency = fluency_loss(self.backbone.word_logits(at_hidden), originals, is_gold, examples.weights)
        return class_loss + self.fluency_weight * fluency

    def describe(self) -> dict[str, object]:
        """The prompt that it began as, and the words that are now nearest to each vector."""
        description = super().describe()
        first_tokens = map(self.pattern.pieces.decode, self.pattern.ids(Role.TEMPLATE))
        template = self._nearest_words(self.template_vectors, self.backbone.word_table)
        labels = self._nearest_words(self.label_vectors, self.backbone.model.get_output_embeddings().weight)
        return description | {
            "template_neighbours": [list(pair) for pair in zip(first_tokens, template, strict=True)],
            "label_neighbours": dict(zip(description["verbalizer"], labels, strict=True)),
        }

    def _vectors(self, batch: Batch) -> Tensor:
        return batch.placed(self.backbone.word_vectors(batch.ids), Role.TEMPLATE, self.template_vectors)

    @torch.no_grad()
    def _nearest_words(self, vectors: Tensor, table: Tensor) -> list[list[str]]:
        table = table.float()
        lengths, nearest = table.norm(dim=1).clamp(1e-9), []
        for block in vectors.split(512):  # Thousands of classes by the whole vocabulary would take gigabytes.
            nearest += self.backbone.ordinary_words(block @ table.T / lengths).topk(3).indices.tolist()
        return [[self.pattern.pieces.decode(i) for i in ids] for ids in nearest]


class CausalDartPrompt(DartPrompt):
    """A decoder's, with no fluency loss. A class scores its words, plus what its vector has learnt."""

    written_vectors: Tensor

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer, fluency_weight=0.0)
        self.tokens = verbalizer.tokens
        self.register_buffer("written_vectors", self.label_vectors.detach().clone())

    def logits_and_vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        scores, states = written_scores(self.backbone, batch, self.tokens, self._vectors(batch))
        return scores + self.class_logits(states) - F.linear(states, self.written_vectors), states


def hide_some_text(row: Encoded, mask_id: int) -> Encoded:
    """A copy of `row` with some of its own tokens masked, and its answer slot ready to be filled."""
    text = np.flatnonzero(row.roles == Role.TEXT)
    roles = np.where(row.roles == Role.ANSWER, Role.FILLED, row.roles).astype(np.int8)
    roles[text[torch.randperm(len(text))[: max(1, round(HIDDEN_SHARE * len(text)))].numpy()]] = Role.HIDDEN
    return replace(row, roles=roles).with_ids(Role.HIDDEN, mask_id)


def fluency_loss(logits: Tensor, originals: list[np.ndarray], is_gold: Tensor, weights: Tensor) -> Tensor:
    """Hidden tokens should be likely beside the right class and unlikely beside a wrong one.

    Binary cross-entropy on each one's probability: the mean within a row, in a weighted sum over the rows.
    """
    sizes = np.array([len(ids) for ids in originals])
    by_token = np.stack([np.concatenate(originals), np.arange(len(sizes)).repeat(sizes), sizes.repeat(sizes)])
    words, rows, counts = to_device(torch.from_numpy(by_token), logits.device)
    words = words[:, None]
    # The log-odds of the word against all the others stay finite where its probability rounds to 0 or 1.
    log_odds = logits.gather(1, words)[:, 0] - logits.scatter(1, words, -torch.inf).logsumexp(1)
    targets = is_gold[rows].float()
    losses = F.binary_cross_entropy_with_logits(log_odds, targets, reduction="none")
    return (weights[rows] * losses / counts).sum()


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class DartClassifier(PromptClassifier):
    """Turns the template's tokens and the label words into vectors, and trains them with the model.

    Parameters
    ----------
    prompt_learning_rate : float, default=1e-4
        The learning rate of the prompt's vectors.
    fluency_weight : float, default=1.0
        The weight of the fluency loss, which asks that masked tokens of a text be likely only beside the
        right class. A decoder trains without it.

    Attributes
    ----------
    prompt_ : dict
        The "template" and the "verbalizer" that it began with, and each trained vector's nearest words, as
        "template_neighbours" and "label_neighbours".

    References
    ----------
    Zhang et al. 2022, "Differentiable Prompt Makes Pre-trained Language Models Better Few-shot Learners",
    arXiv:2108.13161.

    Examples
    --------
    >>> clf = DartClassifier("distilbert/distilroberta-base", template="{text} It was {mask}.", max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["good", "bad"]).prompt_["label_neighbours"]["good"][0]
    'good'
    """

    prompt_learning_rate: float = number(1e-4, at_least=0.0)
    fluency_weight: float = number(1.0, at_least=0.0)

    accepts_decoders: ClassVar[bool] = True

    def make_prompt(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> DartPrompt:
        if backbone.is_decoder:
            return CausalDartPrompt(backbone, pattern, verbalizer)
        return DartPrompt(backbone, pattern, verbalizer, self.fluency_weight)

    def _checked_task(self, task: Task) -> Task:
        if task.is_causal and self.fluency_weight:
            log.warning("A decoder cannot fill in masked tokens, so dart trains without its fluency loss.")
        return task
