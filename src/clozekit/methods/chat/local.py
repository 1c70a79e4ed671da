"""A decoder on this machine, as a `LanguageModel`."""

from collections.abc import Sequence
from itertools import takewhile
from typing import cast

import numpy as np
import torch
from jinja2 import TemplateError

from clozekit.methods.chat.model import Chat, Message
from clozekit.models.backbone import Backbone, as_floats
from clozekit.models.causal import NO_PREFIX, CausalForwardPass, Prefix
from clozekit.models.checkpoint import quiet_transformers
from clozekit.runtime.encoder import Floats
from clozekit.runtime.predictor import Advance
from clozekit.templates.pattern import in_chat_template
from clozekit.templates.verbalizer import prefix_free

_CHATS_AT_ONCE = 64
_PLAIN_TURNS = {"system": "{}\n\n", "user": "{}\nAnswer:", "assistant": " {}\n\n"}
"""For a model with no chat template."""
_SAMPLE = [Message("system", "{system}"), Message("user", "{text}")]


class LocalModel:
    """It keeps the keys and values of the last prefix that its chats shared."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self._prefix = backbone, NO_PREFIX
        added = backbone.tokenizer.added_tokens_decoder.values()
        self._special_tokens = [token.content for token in added if token.special]
        self._has_system_role = True
        try:  # But some chat templates refuse that role, and some drop it.
            self._has_system_role = "{system}" in self.text(_SAMPLE)
        except TemplateError:
            self._has_system_role = False

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone]

    @torch.no_grad()
    def score(self, chats: Sequence[Chat], answers: Sequence[str], advance: Advance) -> Floats:
        forward_pass, tokens = (
            cast(CausalForwardPass, self.backbone.forward_pass),
            self._answer_tokens(answers),
        )
        scores = []
        with self.backbone.hardware.forward_pass():
            for start in range(0, len(chats), _CHATS_AT_ONCE):
                prompts = list(map(self._tokens, chats[start : start + _CHATS_AT_ONCE]))
                prefix = self._shared_prefix(prompts, chats[start], forward_pass)
                scores.append(as_floats(forward_pass.scores(prompts, tokens, prefix=prefix)[0]))
                advance(len(prompts))
        return np.concatenate(scores)

    def write(self, chat: Chat, seeds: Sequence[int], most_tokens: int) -> list[str]:
        hardware, tokenizer = self.backbone.hardware, self.backbone.tokenizer
        ids = torch.tensor([self._tokens(chat)] * len(seeds), device=hardware.device)
        with hardware.seeded(sum(seeds)), hardware.forward_pass(), quiet_transformers():
            written = self.backbone.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                do_sample=True,
                temperature=1.0,
                max_new_tokens=most_tokens,
            )
        return tokenizer.batch_decode(written[:, ids.shape[1] :], skip_special_tokens=True)

    def length(self, chat: Chat) -> int:
        return len(self._tokens(chat))

    def state(self) -> dict[str, object]:
        return {"backbone": self.backbone}

    def text(self, chat: Chat) -> str:
        """Return the string that the model continues. No message can put a special token in it."""
        system, first, *rest = messages = [Message(role, self._defused(content)) for role, content in chat]
        if not self.backbone.tokenizer.chat_template:
            return "".join(_PLAIN_TURNS[role].format(content) for role, content in messages)
        if not self._has_system_role:
            messages = [Message("user", f"{system.content}\n\n{first.content}"), *rest]
        return in_chat_template(self.backbone.tokenizer, [each._asdict() for each in messages])

    def _defused(self, content: str) -> str:
        for token in self._special_tokens:
            content = content.replace(token, f"{token[0]} {token[1:]}")
        return content

    def _tokens(self, chat: Chat, answer: str = "") -> list[int]:
        tokenizer = self.backbone.tokenizer
        options = {"add_special_tokens": not tokenizer.chat_template, "split_special_tokens": False}
        return tokenizer(self.text(chat) + answer, verbose=False, **options)["input_ids"]

    def _answer_tokens(self, answers: Sequence[str]) -> list[list[int]]:
        """Return each answer's tokens as they would be in an example's reply."""
        example = self.text([*_SAMPLE, Message("assistant", "{answer}"), _SAMPLE[-1]])
        before, _, after = example.partition("{answer}")
        space, start = (
            " " * (before.endswith(" ") and not self.text(_SAMPLE).endswith(" ")),
            self.length(_SAMPLE),
        )
        end = self._tokens(_SAMPLE, f"{space}a{after}")[len(self._tokens(_SAMPLE, f"{space}a")) :][:1]
        return prefix_free([self._tokens(_SAMPLE, space + each)[start:] for each in answers], end)

    def _shared_prefix(self, prompts: list[list[int]], chat: Chat, forward_pass: CausalForwardPass) -> Prefix:
        """Return what the prompts share before their last messages, computing it only if it is new."""
        blank = self._tokens([*chat[:-1], Message("user", "")])
        columns = zip(blank, *(prompt[:-1] for prompt in prompts), strict=False)
        tokens = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        if (prefix := self._prefix).tokens != tokens:
            self._prefix = prefix = forward_pass.prefix(tokens)
        return prefix
