"""Text to token ids a word at a time, for the static student. Tokenising is most of its work."""

import re
from array import array

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

_MOST_BYTES = 2**25
_BYTES_FOR_A_WORD = 128
"""About what an entry takes, apart from its letters and ids."""
_STANDS_ALONE = re.compile(r"""([-.,;:!?'"()/$%&@#\u4e00-\u9fff])""")
"""Common punctuation, and Chinese characters. To BERT each is a word, whatever is beside it."""


class WordTokenizer(dict[str, bytes]):
    """Splits a text at white space, and tokenises each word alone, after a space.

    It is a cache of each word's ids, since looking a word up is many times faster than tokenising it. They
    are 64-bit integers in bytes, which are quicker to join than lists. Threads may share it.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        """`tokenizer` has no padding or truncation."""
        self._tokenizer, self._model = tokenizer, tokenizer.model
        self._is_uncased_bert = _is_uncased_bert(tokenizer)
        self._size = 0

    def __call__(self, text: str) -> NDArray[np.int64]:
        return np.frombuffer(b"".join(map(self.__getitem__, text.split())), np.int64)

    def __missing__(self, word: str) -> bytes:
        ids = self[word] = self._encode(word)
        self._size += _BYTES_FOR_A_WORD + len(word) + len(ids)
        if self._size > _MOST_BYTES:
            self.clear()
            self._size = 0
        return ids

    def __reduce__(self) -> tuple[type, tuple[Tokenizer]]:
        """A pickle must not hold the words of users' texts."""
        return type(self), (self._tokenizer,)

    def _encode(self, word: str) -> bytes:
        # Normalising and splitting take most of a tokenizer's time, and BERT's are simple for most words.
        if self._is_uncased_bert:
            if word.isascii() and word.isalnum():
                return array("q", [token.id for token in self._model.tokenize(word.lower())]).tobytes()
            if len(word) > 1 and len(parts := _STANDS_ALONE.split(word)) > 1:
                return b"".join(map(self.__getitem__, filter(None, parts)))
        # Lone surrogates are legal in Python's strings, but not in a tokenizer's.
        spaced = f" {word}".encode(errors="replace").decode()
        return array("q", self._tokenizer.encode(spaced, add_special_tokens=False).ids).tobytes()


def _is_uncased_bert(tokenizer: Tokenizer) -> bool:
    """Whether it finds words as uncased BERT does, with no added token that a shortcut would miss."""
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    return (
        isinstance(tokenizer.pre_tokenizer, BertPreTokenizer)
        and isinstance(normalizer := tokenizer.normalizer, BertNormalizer)
        and normalizer.lowercase
        and normalizer.handle_chinese_chars
        and not any(token.isalnum() or _STANDS_ALONE.search(token) for token in added)
    )
