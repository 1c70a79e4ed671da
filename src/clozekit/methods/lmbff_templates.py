"""LM-BFF's templates: what T5 writes on both sides of the label word (Gao et al. 2021)."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import EncoderDecoderCache

from clozekit.data.examples import Row
from clozekit.errors import InputError
from clozekit.models.checkpoint import load_generator
from clozekit.runtime.pieces import Joint
from clozekit.templates.piece_tokenizer import PieceTokenizer
from clozekit.templates.template import FIELD_ALIASES, escaped

_MOST_STEPS = 18
_MOST_ROWS, _MOST_TOKENS = 32, 64
"""What T5 reads: so many rows, and so much of each text."""


@dataclass(frozen=True)
class _Hypothesis:
    tokens: list[int]
    log_probability: float
    cache: Any


@torch.no_grad()
def generate_templates(
    name: str | os.PathLike[str], rows: Sequence[Row], words: Sequence[str], width: int, device: torch.device
) -> list[str]:
    """Templates with a field for each text of a row, likeliest first. `words` has each row's label word."""
    writer = _Writer(name, device)
    sample = torch.randperm(len(rows))[:_MOST_ROWS].tolist()
    rows, words = [rows[i] for i in sample], [words[i] for i in sample]
    fields = [f"{{{alias}}}" for alias in FIELD_ALIASES[: len(rows[0])]]
    found = []
    # The number of texts before the answer: it goes after or before a single text, and between a pair.
    for place in [1, 0] if len(fields) == 1 else [1]:
        for hypothesis in writer.beam_search(writer.inputs(rows, words, place), width):
            before, after = map(escaped, writer.spans(hypothesis.tokens))
            parts = [*fields[:place], before, "{mask}", after, *fields[place:]]
            found.append((hypothesis.log_probability, _joined(parts)))
    if not found:
        raise InputError(
            f"The generator {name} finished no template in {_MOST_STEPS} tokens. Choose another."
        )
    return list(dict.fromkeys(template for _, template in sorted(found, reverse=True)))


class _Writer:
    """T5 answers "<X> word <Y>" with "<X> a span <Y> a span <Z>", where those three are its sentinels."""

    def __init__(self, name: str | os.PathLike[str], device: torch.device) -> None:
        model, self.tokenizer = load_generator(name)
        self.model, self.device = model.to(device).eval(), device
        self.x, self.y, self.z = self.tokenizer.convert_tokens_to_ids([f"<extra_id_{n}>" for n in range(3)])

    def inputs(self, rows: Sequence[Row], words: Sequence[str], place: int) -> list[Tensor]:
        pieces, inputs = PieceTokenizer(self.tokenizer), []
        for row, word in zip(rows, words, strict=True):
            answer, *texts = (ids[:_MOST_TOKENS] for ids in pieces.encode([word, *row], Joint.START))
            parts = [*texts[:place], [self.x, *answer, self.y], *texts[place:], [self.tokenizer.eos_token_id]]
            inputs.append(torch.tensor([token for part in parts for token in part], device=self.device))
        return inputs

    def beam_search(self, inputs: list[Tensor], width: int) -> list[_Hypothesis]:
        """One beam for all the inputs together, on their mean logits. It gives what was finished."""
        is_token = pad_sequence([torch.ones_like(ids) for ids in inputs], batch_first=True)
        encoded = self.model.encoder(pad_sequence(inputs, batch_first=True), attention_mask=is_token)
        beam = [_Hypothesis([self.model.config.decoder_start_token_id, self.x], 0.0, None)]
        finished: list[_Hypothesis] = []
        for _ in range(_MOST_STEPS):
            longer = [each for start in beam for each in self._continued(start, encoded, is_token, width)]
            best = sorted(longer, key=lambda each: -each.log_probability)[: width - len(finished)]
            finished += [each for each in best if self._is_finished(each.tokens)]
            if not (beam := [each for each in best if not self._is_finished(each.tokens)]):
                break
        return finished

    def spans(self, tokens: list[int]) -> list[str]:
        middle = tokens.index(self.y)
        return [self.tokenizer.decode(span).strip() for span in (tokens[2:middle], tokens[middle + 1 : -1])]

    def _continued(self, start: _Hypothesis, encoded: Any, is_token: Tensor, width: int) -> list[_Hypothesis]:
        cache, unread = start.cache, start.tokens
        if cache is not None:  # Its siblings need their own keys as they are. The inputs' are shared by all.
            cache = EncoderDecoderCache(deepcopy(cache.self_attention_cache), cache.cross_attention_cache)
            unread = unread[-1:]
        ids = torch.tensor([unread], device=self.device).expand(len(is_token), -1)
        # The cache goes in and out by position, since Transformers has renamed it within version 5.
        logits, cache = self.model(None, is_token, ids, None, encoded, cache, use_cache=True)[:2]
        scores = logits[:, -1].mean(0).log_softmax(0)[: len(self.tokenizer)]
        ends = [self.z, self.tokenizer.eos_token_id] if self.y in start.tokens else [self.y]
        scores[[token for token in self.tokenizer.all_special_ids if token not in ends]] = -torch.inf
        best = scores.topk(min(width, int(scores.isfinite().sum())))
        return [
            _Hypothesis([*start.tokens, token], start.log_probability + score, cache)
            for score, token in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]

    def _is_finished(self, tokens: list[int]) -> bool:
        return tokens[-1] in (self.z, self.tokenizer.eos_token_id)


def _joined(parts: list[str]) -> str:
    """With spaces between the parts, though none before closing punctuation."""
    return "".join(part if part[0] in ".,;:!?" else f" {part}" for part in parts if part).strip()
