"""Scoring classes by their label words' logits at the mask."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.prompt import Prompt, words_in
from clozekit.runtime.tokens import Encoded
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import LabelTokens, Verbalizer

_MOST_DENSE_CLASSES = 1000
"""The matrix of classes by tokens grows with the square of the classes, so beyond this it is kept sparse."""


class ClassWords:
    """Averages over label words: a class is the mean of its words, and a word the mean of its tokens."""

    def __init__(self, tokens: LabelTokens, device: torch.device) -> None:
        self.tokens = tokens
        entries = [
            (label, token, 1 / len(word) / len(words))
            for label, words in enumerate(tokens)
            for word in words
            for token in word
        ]
        classes, ids, shares = (torch.tensor(column, device=device) for column in zip(*entries, strict=True))
        self.ids, columns = ids.unique(return_inverse=True)
        shape = len(tokens), len(self.ids)
        matrix = torch.sparse_coo_tensor(
            torch.stack([classes, columns]), shares, shape, check_invariants=True
        )
        self._shares = matrix if len(tokens) > _MOST_DENSE_CLASSES else matrix.to_dense()

    def mean(self, values: Tensor) -> Tensor:
        """From a row of `values` for each of `ids` to a row for each class."""
        return self._shares @ values

    def output_embeddings(self, backbone: Backbone) -> tuple[Tensor, Tensor]:
        """Each class's output vector and bias. Its logit is `features @ vector + bias`."""
        vectors, biases = backbone.output_embeddings(self.ids)
        return self.mean(vectors), self.mean(biases)


def written_scores(
    backbone: Backbone, batch: Batch, tokens: LabelTokens, vectors: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return each class's mean log-probability of a decoder's writing one of its words, and the `states`."""
    scores, states = backbone.answer_scores(batch, [word for words in tokens for word in words], vectors)
    return torch.stack([each.mean(1) for each in scores.split(list(map(len, tokens)), dim=1)], dim=1), states


class ClozePrompt(Prompt):
    """A prompt in which a class's logit is the mean of its label words' logits at the mask.

    It has no parameters of its own. A subclass may add some, and put them in with `input_vectors`. With a
    decoder, a word scores the log-probability of all its tokens, and `class_logits` is not used.

    Parameters
    ----------
    backbone : Backbone
        The pretrained model.
    pattern : Pattern
        What turns a row of text into tokens, from `Task.pattern`.
    verbalizer : Verbalizer
        The label words, from `choose_verbalizer`.

    References
    ----------
    Schick and Schütze 2021, "Exploiting Cloze Questions for Few Shot Text Classification and Natural
    Language Inference", arXiv:2001.07676.
    """

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        self.class_words = ClassWords(verbalizer.tokens, self.device)

    def logits_and_vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.backbone.is_decoder:
            return written_scores(self.backbone, batch, self.class_words.tokens, self.input_vectors(batch))
        return super().logits_and_vectors(batch)

    def answer_vectors(self, batch: Batch) -> Tensor:
        return self.backbone.features(batch, self.input_vectors(batch))

    def input_vectors(self, batch: Batch) -> Tensor | None:
        """A vector for each token of the batch, or None, the default, for their word embeddings.

        Parameters
        ----------
        batch : Batch
            The rows.
        """
        return None

    def class_logits(self, features: Tensor) -> Tensor:
        """The classes' logits.

        Parameters
        ----------
        features : Tensor
            Each row's `Backbone.features` at the mask.
        """
        return F.linear(features, *self.class_words.output_embeddings(self.backbone))

    def words_used(self, rows: Sequence[Encoded]) -> Tensor | None:
        return torch.cat([words_in(rows, self.device), self.class_words.ids])


class CentredPrompt(ClozePrompt):
    """Each class's logit, less what it is on an average text."""

    centre: Tensor

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        self.register_buffer("centre", torch.zeros(len(verbalizer.tokens), device=self.device))

    def logits_and_vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits, vectors = super().logits_and_vectors(batch)
        return logits - self.centre, vectors
