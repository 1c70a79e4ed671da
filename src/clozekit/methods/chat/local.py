"""A decoder on this machine, as a `LanguageModel`."""

from collections.abc import Sequence
from itertools import takewhile
from typing import cast

import numpy as np
import torch

from clozekit.methods.chat.model import Chat, Message
from clozekit.models.backbone import Backbone, as_floats
from clozekit.models.causal import NO_PREFIX, CausalForwardPass, Prefix
from clozekit.models.checkpoint import quiet_transformers
from clozekit.runtime.encoder import Floats
from clozekit.runtime.predictor import Advance
from clozekit.templates.pattern import in_chat_template, turn_markers
from clozekit.templates.verbalizer import prefix_free

_CHATS_AT_ONCE = 64
_LINES = {"user": "{}\nLabel:", "assistant": " {}\n\n"}
"""A small model follows a list of labelled texts far better than it does a turn for each."""
_SAMPLE = [Message("system", "Classify."), Message("user", "Text")]


class LocalModel:
    """It keeps the keys and values of the last prefix that its chats shared."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self._prefix = backbone, NO_PREFIX
        added = backbone.tokenizer.added_tokens_decoder.values()
        self._special_tokens = [token.content for token in added if token.special]
        self._special_tokens += turn_markers(backbone.tokenizer).values()

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone]

    @torch.no_grad()
    def score(self, chats: Sequence[Chat], answers: Sequence[str], advance: Advance) -> Floats:
        forward_pass = cast(CausalForwardPass, self.backbone.forward_pass)
        tokens, scores = self._answer_tokens(answers), []
        with self.backbone.hardware.forward_pass():
            for start in range(0, len(chats), _CHATS_AT_ONCE):
                prompts = [self._tokens(self.text(chat)) for chat in chats[start : start + _CHATS_AT_ONCE]]
                prefix = self._shared_prefix(prompts, chats[start], forward_pass)
                scores.append(as_floats(forward_pass.scores(prompts, tokens, prefix=prefix)[0]))
                advance(len(prompts))
        return np.concatenate(scores)

    @torch.no_grad()
    def write(self, chat: Chat, seeds: Sequence[int], most_tokens: int) -> list[str]:
        """Return one line for each seed. The reply is begun for the model, so it writes no preamble."""
        hardware, tokenizer = self.backbone.hardware, self.backbone.tokenizer
        tokens = self._tokens(self._request("\n\n".join(content for _, content in chat)) + "Instruction:")
        line_ends = tokenizer(["\n", "\n\n", ".\n", ".\n\n"], add_special_tokens=False)["input_ids"]
        own_ends = np.ravel(self.backbone.model.generation_config.eos_token_id or []).tolist()
        ids = torch.tensor([tokens] * len(seeds), device=hardware.device)
        with hardware.seeded(sum(seeds)), hardware.forward_pass(), quiet_transformers():
            prefix = cast(CausalForwardPass, self.backbone.forward_pass).prefix(tokens[:-1])
            written = self.backbone.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                do_sample=True,
                temperature=1.0,
                max_new_tokens=most_tokens,
                eos_token_id=own_ends + [ends[-1] for ends in line_ends],
                cache_implementation=None,  # The model's own choice would clash with the prefix's cache.
                **({"cache": prefix.cache(len(seeds))} if prefix.tokens else {}),
            )
        return tokenizer.batch_decode(written[:, len(tokens) :], skip_special_tokens=True)

    def length(self, chat: Chat) -> int:
        return len(self._tokens(self.text(chat)))

    def state(self) -> dict[str, object]:
        return {"backbone": self.backbone}

    def text(self, chat: Chat) -> str:
        """Return the string that the model continues: the instruction, and a reply that lists the rest."""
        (_, instruction), *turns = chat
        lines = (_LINES[role].format(content) for role, content in turns)
        return self._request(instruction) + self._defused("".join(lines))

    def _request(self, content: str) -> str:
        """Return a user's message as the model reads it, up to the reply."""
        tokenizer, content = self.backbone.tokenizer, self._defused(content)
        return in_chat_template(tokenizer, content) if tokenizer.chat_template else f"{content}\n\n"

    def _defused(self, content: str) -> str:
        """Return the content with a space in each special token, so that it is read as text."""
        for token in self._special_tokens:
            content = content.replace(token, f"{token[0]} {token[1:]}")
        return content

    def _tokens(self, text: str) -> list[int]:
        tokenizer = self.backbone.tokenizer
        options = {"add_special_tokens": not tokenizer.chat_template, "split_special_tokens": False}
        return tokenizer(text, verbose=False, **options)["input_ids"]

    def _answer_tokens(self, answers: Sequence[str]) -> list[list[int]]:
        """Return each answer's tokens as they would be after an example."""
        prompt = self.text(_SAMPLE)
        start = len(self._tokens(prompt))
        end = self._tokens(f"{prompt} a\n\nText")[len(self._tokens(f"{prompt} a")) :][:1]
        return prefix_free([self._tokens(f"{prompt} {each}")[start:] for each in answers], end)

    def _shared_prefix(self, prompts: list[list[int]], chat: Chat, forward_pass: CausalForwardPass) -> Prefix:
        """Return what the prompts share before their last messages, computing it only if it is new."""
        blank = self._tokens(self.text([*chat[:-1], Message("user", "")]))
        columns = zip(blank, *(prompt[:-1] for prompt in prompts), strict=False)
        tokens = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        if (prefix := self._prefix).tokens != tokens:
            self._prefix = prefix = forward_pass.prefix(tokens)
        return prefix
