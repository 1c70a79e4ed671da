"""PTR's prompt: several masks, and a class is one answer at each (Han et al. 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.labelled import Labelled
from clozekit.models.networks.cloze import ClassWords
from clozekit.models.networks.prompt import Prompt, words_in
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import LabelTokens, Verbalizer


class MaskAnswers:
    """The distinct answers that the classes have at one mask."""

    def __init__(self, tokens: LabelTokens, device: torch.device) -> None:
        """`tokens` has each class's words at this mask."""
        distinct = [words for number, words in enumerate(tokens) if tokens.index(words) == number]
        self.words = ClassWords(distinct, device)
        self.of_class = torch.tensor([distinct.index(words) for words in tokens], device=device)


class RulePrompt(Prompt):
    """A class scores the sum of its answers' logits. Classes that share an answer learn it together."""

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        masks, tokens = len(pattern.ids(Role.ANSWER)), verbalizer.tokens
        # At a lone mask all of a class's words make up its answer, as in any other prompt.
        by_mask = [tokens] if masks == 1 else [[[words[mask]] for words in tokens] for mask in range(masks)]
        self.masks = [MaskAnswers(each, self.device) for each in by_mask]

    def class_logits(self, features: Tensor) -> Tensor:
        return self._summed(self._answer_logits(features))

    def loss(self, examples: Labelled) -> Tensor:
        """The classes' cross-entropy, plus the mean of the masks' own."""
        logits = self._answer_logits(self.answer_vectors(Batch.of(examples.rows, self.device)))
        at_masks = [
            F.cross_entropy(each, mask.of_class[examples.targets], reduction="none")
            for mask, each in zip(self.masks, logits, strict=True)
        ]
        class_losses = examples.losses(self._summed(logits))
        return (class_losses + examples.weights * torch.stack(at_masks).mean(0)).sum()

    def words_used(self, rows: Sequence[Encoded]) -> Tensor:
        return torch.cat([words_in(rows, self.device), *(mask.words.ids for mask in self.masks)])

    def _answer_logits(self, features: Tensor) -> list[Tensor]:
        by_mask = features.unflatten(0, (-1, len(self.masks))).unbind(1)
        return [
            F.linear(each, *mask.words.output_embeddings(self.backbone))
            for mask, each in zip(self.masks, by_mask, strict=True)
        ]

    def _summed(self, answer_logits: list[Tensor]) -> Tensor:
        pairs = zip(self.masks, answer_logits, strict=True)
        return torch.stack([logits[:, mask.of_class] for mask, logits in pairs]).sum(0)
