"""Tokenising a piece of text as it would be inside running text."""

from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path


class Spacing(Enum):
    """How a piece meets the one before it. Tokenisers spell a word differently in each case."""

    START = "start"
    SPACE = "space"
    GLUED = "glued"


class Pieces:
    """Tokenises the pieces of a prompt one by one. No text ever becomes a mask or an end token.

    A subclass gives the model's tokenizer as `_tokenise`.
    """

    def __init__(self, reserved: Mapping[int, str]) -> None:
        """`reserved` has the text of each special token, apart from the one for unknown words."""
        self.reserved = dict(reserved)
        self._anchors = dict(zip(("a", "a."), self._tokenise(["a", "a."]), strict=True))

    def encode(self, texts: Sequence[str], spacing: Spacing) -> list[list[int]]:
        # Lone surrogates are legal in Python's strings, but not in a tokenizer's.
        texts = [text.encode(errors="replace").decode() for text in texts]
        if spacing is Spacing.GLUED:
            encoded = self._glued(texts)
        else:
            encoded = self._tokenise(
                [f" {text}" if text and spacing is Spacing.SPACE else text for text in texts]
            )
        reserved = set(self.reserved)
        return [ids if reserved.isdisjoint(ids) else self._without_special_tokens(ids) for ids in encoded]

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        """Each text's ids, with no special token added or recognised."""
        raise NotImplementedError

    def _glued(self, texts: list[str]) -> list[list[int]]:
        """SentencePiece starts every string with a space, so each text goes behind a throwaway anchor."""
        anchors = ["a." if text[:1].isalnum() else "a" for text in texts]
        anchored = self._tokenise([anchor + text for anchor, text in zip(anchors, texts, strict=True)])
        encoded = []
        for text, anchor, ids in zip(texts, anchors, anchored, strict=True):
            prefix = self._anchors[anchor]
            stands_apart = ids[: len(prefix)] == prefix
            encoded.append(ids[len(prefix) :] if stands_apart else self._tokenise([text])[0])
        return encoded

    def _without_special_tokens(self, ids: list[int]) -> list[int]:
        """SentencePiece finds "<mask>" in plain text even when told not to. Spell it letter by letter."""
        letters = {
            token: [i for letter in self._glued(list(self.reserved[token])) for i in letter]
            for token in self.reserved.keys() & ids
        }
        return [i for token in ids for i in letters.get(token, [token]) if i not in self.reserved]


class FilePieces(Pieces):
    """From a `tokenizer.json`, with no need of Transformers."""

    def __init__(self, path: Path, reserved: Mapping[int, str]) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(str(path))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        super().__init__(reserved)

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        return [each.ids for each in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
