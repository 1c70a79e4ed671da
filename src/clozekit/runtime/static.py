"""The static student's network. model2vec's Rust core tokenises its texts and pools their vectors."""

import re
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

from clozekit.runtime.encoder import Floats
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.rows import Row

if TYPE_CHECKING:
    from model2vec_rs import StaticModel

_PASSAGE_CHARACTERS = 16384
_PASSAGE = re.compile(rf".{{1,{_PASSAGE_CHARACTERS}}}\S{{0,{_PASSAGE_CHARACTERS}}}", re.DOTALL)
"""A piece of a long text. It runs on to the end of a word, unless that is absurdly far."""


class Static:
    """The static student: a text's mean token vector, under a linear layer. It cuts no text short.

    `vectors` has a row for each token, whose length is that token's weight in a text.
    """

    def __init__(self, tokenizer: Tokenizer, vectors: ArrayLike, weight: ArrayLike, bias: ArrayLike) -> None:
        self.tokenizer, self.bag = tokenizer, BagOfTokens(tokenizer, np.asarray(vectors, np.float32))
        self.vectors = self.bag.vectors
        self.weight, self.bias = np.asarray(weight, np.float32), np.asarray(bias, np.float32)

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        features = features_of([self.bag.directions(texts) for texts in zip(*rows, strict=True)])
        advance(len(rows))
        return Outputs(features @ self.weight.T + self.bias, [features])

    def __reduce__(self) -> tuple[type, tuple[Tokenizer, Floats, Floats, Floats]]:
        """model2vec's objects cannot be pickled, so they are made again."""
        return type(self), (self.tokenizer, self.vectors, self.weight, self.bias)


def features_of(directions: Sequence[Floats]) -> Floats:
    """Return the directions of single texts as they are. For a pair's u and v: u, v, |u - v| and u v."""
    if len(directions) == 1:
        return directions[0]
    first, second = directions
    return np.concatenate([first, second, abs(first - second), first * second], axis=1)


def _static_model(
    tokenizer: Tokenizer, vectors: Floats, rows: NDArray[np.int64] | None = None
) -> "StaticModel":
    from model2vec_rs import StaticModel  # Every method imports this module, and only one needs model2vec.

    return StaticModel.from_arrays(tokenizer.to_str(), vectors, token_mapping=rows, max_length=None)


class BagOfTokens:
    """Turns texts into tokens, and into the direction of their tokens' vectors. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, vectors: Floats) -> None:
        self._model = _static_model(tokenizer, vectors)
        self.vectors = np.asarray(self._model.embeddings)
        self._spell = None if self._model.tokenizer.backend == "wordpiece" else _spaced
        unknown = self._model.tokenizer.unk_token_id
        if unknown is not None and vectors[unknown].any():
            self._spell = stand_ins = _StandIns(tokenizer, unknown)
            self._model = stand_ins.model(self.vectors)

    def directions(self, texts: Sequence[str]) -> Floats:
        """Return each text's mean vector, scaled to length 1. It is zero for a text with no known token."""
        # Some tokenizers take a kilobyte for each token, so a huge text is read a passage at a time.
        short = [text if len(text) <= _PASSAGE_CHARACTERS else "" for text in texts]
        directions = self._model.encode(self._spelt(short), normalize=True)
        for row in [row for row, text in enumerate(texts) if len(text) > _PASSAGE_CHARACTERS]:
            total = np.sum([self._sum(passage) for passage in _PASSAGE.findall(texts[row])], axis=0)
            directions[row] = total / np.linalg.norm(total).clip(1e-12)
        return directions

    def tokens(self, texts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Return the texts' token ids end to end, and the offsets that bound each text's."""
        return self._model.tokenizer.tokenize(self._spelt(texts))

    def _sum(self, text: str) -> Floats:
        [text] = self._spelt([text])
        return self._model.encode(text) * len(self._model.tokenizer.tokenize(text)[0])

    def _spelt(self, texts: Sequence[str]) -> Sequence[str]:
        return list(map(self._spell, texts)) if self._spell else texts


def _spaced(text: str) -> str:
    """Put one space before each word. Tokenizers other than BERT's spell a word by what comes before it."""
    return " ".join(["", *text.split()])


class _StandIns:
    """Keeps the unknown token's vector, which model2vec leaves out, for a student that was fitted with it.

    Only an earlier release fitted such students: in newer ones that vector is zero. A text gains a stand-in
    token for each of its unknown tokens.
    """

    _STAND_IN = "\x1f"
    """It is white space to Python, so no spaced text has one of its own."""

    def __init__(self, tokenizer: Tokenizer, unknown: int) -> None:
        self._tokenizer, self._unknown = tokenizer, unknown
        self._unknown_text = str(tokenizer.id_to_token(unknown))
        self._longest = getattr(tokenizer.model, "max_input_chars_per_word", _PASSAGE_CHARACTERS)
        self._known = "".join(each for each in string.printable if not self._count([each, each * 2]))

    def model(self, vectors: Floats) -> "StaticModel":
        """Return the model in which a stand-in has the unknown token's vector."""
        tokenizer = Tokenizer.from_str(self._tokenizer.to_str())
        tokenizer.add_special_tokens([self._STAND_IN])
        rows = np.arange(tokenizer.get_vocab_size(), dtype=np.int64)
        rows[tokenizer.token_to_id(self._STAND_IN)] = self._unknown
        return _static_model(tokenizer, vectors, rows)

    def __call__(self, text: str) -> str:
        # Counting is slow, so it skips the words that are sure to be known.
        doubtful = [
            word
            for word in text.split()
            if word.strip(self._known) or len(word) > self._longest or self._unknown_text in word
        ]
        return _spaced(text) + self._STAND_IN * (self._count(doubtful) if doubtful else 0)

    def _count(self, words: list[str]) -> int:
        [encoding] = self._tokenizer.encode_batch_fast([_spaced(" ".join(words))], add_special_tokens=False)
        return encoding.ids.count(self._unknown)
