"""The static student: a vector for each token and a linear head, for millions of rows."""

import os
from dataclasses import dataclass
from typing import Self

import model2vec_rs
import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize
from tokenizers import Tokenizer

from clozekit.data.inputs import SomeLabels, Texts
from clozekit.data.repeats import near_repeat_groups
from clozekit.deploy.students.base import Student
from clozekit.deploy.students.logistic import fit_logistic, fit_temperature
from clozekit.deploy.students.training_set import SoftLabelled
from clozekit.models.checkpoint import load_embedder
from clozekit.models.hardware import Hardware
from clozekit.models.networks.token_vectors import TokenVectors
from clozekit.registry import Estimator
from clozekit.runtime.encoder import Floats
from clozekit.runtime.manifest import State
from clozekit.runtime.static import BagOfTokens, features_of
from clozekit.text import JsonObject

_HEAD_PENALTY = 0.1
_SMALL_CLASS_TEXTS = 8
_RARE_TOKEN_TEXTS = 3
"""A class is small, and a token is rare, where fewer different texts than these have it."""


@dataclass(eq=False, repr=False, kw_only=True)
class StaticStudent(Student):
    def fit(self, X: Texts, y: SomeLabels | None = None, teacher: Estimator = None) -> Self:
        """`y` has None for a text with no label."""
        data = self.check_input(X, y, teacher)
        with self.learning(data) as objective:
            tokenizer, vectors = _token_vectors(self.model)
            trained, held_out = data.split()
            columns = _tokens_to_learn(BagOfTokens(tokenizer, vectors), trained)
            features = torch.from_numpy(features_of([normalize(counts @ vectors) for counts in columns]))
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
    def hardware_(self) -> JsonObject:
        return Hardware.choose("cpu", "fp32").description()

    def restore_network(self, state: State) -> TokenVectors:
        return TokenVectors(**state)


def _token_vectors(name: str | os.PathLike[str]) -> tuple[Tokenizer, Floats]:
    """Return an encoder's tokenizer and its token vectors, in the form that model2vec reads fastest."""
    model, wrapped = load_embedder(name)
    tokenizer = Tokenizer.from_str(wrapped.backend_tokenizer.to_str())
    # Adding them again clears options such as MPNet's `lstrip`, which rule out model2vec's own WordPiece.
    added = tokenizer.get_added_tokens_decoder().values()
    tokenizer.add_special_tokens([token.content for token in added if token.special])
    vectors = model.get_input_embeddings().weight.detach().half().float().numpy()
    if (unknown := model2vec_rs.Tokenizer.from_str(tokenizer.to_str()).unk_token_id) is not None:
        vectors[unknown] = 0  # model2vec skips this token, and making up for that is slow.
    return tokenizer, vectors


def _tokens_to_learn(bag: BagOfTokens, examples: SoftLabelled) -> list[csr_array]:
    """Return each column's counts of tokens by row, without the rare ones in the rows of small classes.

    A small class's weights are nearly the sum of its texts' token vectors, and sparse coding would find
    their names and numbers in that.
    """
    groups, targets = near_repeat_groups(examples.rows), examples.targets.numpy()
    has_class = (targets >= 0.5) | (targets == targets.max(1, keepdims=True))
    is_small = np.array([len(np.unique(groups[members])) < _SMALL_CLASS_TEXTS for members in has_class.T])
    in_small_class, columns = has_class[:, is_small].any(1), []
    for texts in zip(*examples.rows, strict=True):
        tokens, offsets = bag.tokens(texts)
        rows = np.arange(len(texts)).repeat(np.diff(offsets))
        token_in_group = np.unique(tokens.astype(np.int64) * len(groups) + groups[rows])
        is_common = np.bincount(token_in_group // len(groups)) >= _RARE_TOKEN_TEXTS
        counts = (is_common[tokens] | ~in_small_class[rows]).astype(np.float32)
        columns.append(csr_array((counts, tokens, offsets), shape=(len(texts), len(bag.vectors))))
    return columns
