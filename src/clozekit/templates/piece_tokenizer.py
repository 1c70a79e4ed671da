"""Tokenising the pieces of a prompt with one of Transformers' tokenizers."""

from typing import Any

from clozekit.runtime.pieces import Pieces


class PieceTokenizer(Pieces):
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        reserved = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        super().__init__({token: self.decode(token) for token in sorted(reserved)})

    def decode(self, *ids: int) -> str:
        """Tokens as people read them. What is only a space, or part of a character, shows raw."""
        text = self.tokenizer.decode(list(ids)).strip()
        is_readable = text and text.isprintable() and "\ufffd" not in text
        return (
            text if is_readable else "".join(self.tokenizer.convert_ids_to_tokens(i) or f"#{i}" for i in ids)
        )

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(texts, **options)["input_ids"] if texts else []
