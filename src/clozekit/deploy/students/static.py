"""The static student: a vector for each token and a linear head, for millions of rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer

from clozekit.data.inputs import Texts
from clozekit.data.repeats import near_repeat_groups
from clozekit.deploy.students.base import Student
from clozekit.deploy.students.logistic import fit_logistic, fit_temperature
from clozekit.deploy.students.training_set import SoftLabelled
from clozekit.models.checkpoint import load_embedder
from clozekit.models.hardware import Hardware
from clozekit.models.networks.token_vectors import TokenVectors
from clozekit.runtime.networks import features_of, summed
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
            vectors = model.get_input_embeddings().weight.detach().half().float().numpy()
            trained, held_out = data.split()
            columns = _tokens_to_learn(WordTokenizer(tokenizer), trained)
            sums = [[summed(vectors, ids) for ids in column] for column in columns]
            features = torch.from_numpy(features_of(sums))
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
        return TokenVectors(**state)


def _tokens_to_learn(words: WordTokenizer, examples: SoftLabelled) -> list[list[NDArray[np.int64]]]:
    """Return each text's tokens, column by column, without the rare ones in the rows of small classes.

    A small class's weights are nearly the sum of its texts' token vectors, and sparse coding would find
    their names and numbers in that.
    """
    groups, targets = near_repeat_groups(examples.rows), examples.targets.numpy()
    has_class = (targets >= 0.5) | (targets == targets.max(1, keepdims=True))
    is_small = np.array([len(np.unique(groups[members])) < _SMALL_CLASS_TEXTS for members in has_class.T])
    in_small_class, columns = has_class[:, is_small].any(1), []
    for texts in zip(*examples.rows, strict=True):
        rows = list(map(words, texts))
        tokens, token_groups = np.concatenate(rows), groups.repeat(list(map(len, rows)))
        is_common = (
            np.bincount(np.unique(tokens * len(groups) + token_groups) // len(groups)) >= _RARE_TOKEN_TEXTS
        )
        columns.append([ids[is_common[ids]] if in_small_class[row] else ids for row, ids in enumerate(rows)])
    return columns
