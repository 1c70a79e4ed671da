"""The static student: a vector for each token and a linear head, for millions of rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from clozekit.data.inputs import Texts
from clozekit.data.repeats import near_repeat_groups
from clozekit.deploy.students.base import Student
from clozekit.deploy.students.logistic import fit_logistic, fit_temperature
from clozekit.deploy.students.training_set import SoftLabelled
from clozekit.models.checkpoint import load_embedder
from clozekit.models.hardware import Hardware
from clozekit.models.networks.token_vectors import Tokens, TokenVectors, features_of, tokenised
from clozekit.runtime.words import WordTokenizer

_HEAD_PENALTY = 0.1
_SMALL_CLASS_TEXTS = 8
_RARE_TOKEN_TEXTS = 3
"""A class is small, and a token is rare, where fewer different texts than these have it."""


@dataclass(eq=False, repr=False, kw_only=True)
class StaticStudent(Student):
    def fit(self, X: Texts, y: Any = None, teacher: Any = None) -> Self:
        """`y` has None for a text with no label."""
        data = self.check_input(X, y, teacher)
        with self.learning(data) as objective:
            model, wrapped = load_embedder(self.model)
            tokenizer = Tokenizer.from_str(wrapped.backend_tokenizer.to_str())
            vectors: Tensor = model.get_input_embeddings().weight.detach().half().float()
            trained, held_out = data.split()
            features = features_of(_tokens_to_learn(WordTokenizer(tokenizer), trained), vectors)
            weight, bias = fit_logistic(features, trained.targets, objective, _HEAD_PENALTY)
            logits = torch.from_numpy(
                TokenVectors(tokenizer, vectors, weight, bias).read(held_out.rows).logits
            )
            temperature = fit_temperature(logits, held_out.targets, objective)
            self.network_ = TokenVectors(tokenizer, vectors, weight / temperature, bias / temperature)
            self.judge(data, trained, held_out, logits / temperature, objective)
        return self

    def finish_network(self) -> None:
        """There is no model to ready, and no text is cut."""

    @property
    def hardware_(self) -> dict[str, Any]:
        return Hardware.choose("cpu", "fp32").description()

    def restore_network(self, state: dict[str, Any]) -> TokenVectors:
        return TokenVectors(**state | {"vectors": state["vectors"].float()})


def _tokens_to_learn(words: WordTokenizer, examples: SoftLabelled) -> list[Tokens]:
    """The rows' tokens, without the rare ones in the rows of small classes.

    A small class's weights are nearly the sum of its texts' token vectors, and sparse coding would find
    their names and numbers in that.
    """
    groups, targets = near_repeat_groups(examples.rows), examples.targets.numpy()
    has_class = (targets >= 0.5) | (targets == targets.max(1, keepdims=True))
    is_small = np.array([len(np.unique(groups[members])) < _SMALL_CLASS_TEXTS for members in has_class.T])
    in_small_class, columns = has_class[:, is_small].any(1), []
    for ids, counts in tokenised(words, examples.rows):
        rows = np.repeat(np.arange(len(counts)), counts)
        texts_with_token = np.bincount(np.unique(ids * len(groups) + groups[rows]) // len(groups))
        is_kept = ~in_small_class[rows] | (texts_with_token[ids] >= _RARE_TOKEN_TEXTS)
        columns.append((ids[is_kept], np.bincount(rows[is_kept], minlength=len(counts))))
    return columns
