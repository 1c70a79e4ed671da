"""Texts to token ids a word at a time, for the static student. Tokenising is nearly all of its work."""

from array import array
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

_MOST_BYTES = 2**25
_BYTES_FOR_A_WORD = 128
"""About what an entry takes, apart from its letters and ids."""


class WordTokenizer:
    """Splits a text at white space, and tokenises each word alone, after a space. No text is cut.

    It remembers each word's ids, since looking a word up is many times faster than tokenising it. Threads
    may share it: words are only ever added, and a full memory is replaced rather than emptied.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        """`tokenizer` has no padding or truncation."""
        self.tokenizer = tokenizer
        self._known: dict[str, bytes] = {}
        self._size = 0

    def __call__(self, texts: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """All the texts' ids end to end, and how many each text has."""
        split, known = [text.split() for text in texts], self._known
        if new := list(set(chain.from_iterable(split)).difference(known)):
            known.update(zip(new, encoded := self._encode(new), strict=True))
            self._size += _BYTES_FOR_A_WORD * len(new) + sum(map(len, chain(new, encoded)))
            if self._size > _MOST_BYTES:
                self._known, self._size = {}, 0
        rows = [b"".join(map(known.__getitem__, words)) for words in split]
        ids = np.frombuffer(b"".join(rows), dtype=np.int32).astype(np.int64)
        return ids, np.fromiter(map(len, rows), np.int64, len(rows)) // 4

    def _encode(self, words: list[str]) -> list[bytes]:
        """As 32-bit integers in bytes, which are quicker to join than lists."""
        # Lone surrogates are legal in Python's strings, but not in a tokenizer's.
        spaced = [f" {word}".encode(errors="replace").decode() for word in words]
        encodings = self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)
        return [array("i", encoding.ids).tobytes() for encoding in encodings]
