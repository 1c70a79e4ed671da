"""The one seam of the methods that only prompt: a language model that scores answers, and writes."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from clozekit.models.backbone import Backbone
from clozekit.runtime.encoder import Floats
from clozekit.runtime.predictor import Advance


class Message(NamedTuple):
    role: str
    """"system", "user" or "assistant"."""
    content: str


Chat = Sequence[Message]
"""It begins with the system's message, and ends with the user's."""


class LanguageModel(Protocol):
    @property
    def backbones(self) -> list[Backbone]:
        """The pretrained models that it holds."""

    def score(self, chats: Sequence[Chat], answers: Sequence[str], advance: Advance) -> Floats:
        """Return each answer's log-probability as the reply to each chat. NaN where it says none of them."""

    def write(self, chat: Chat, seeds: Sequence[int], most_tokens: int) -> list[str]:
        """Return a sampled reply for each seed, to a chat that asks for an instruction."""

    def length(self, chat: Chat) -> int:
        """Return the number of tokens in a chat."""

    def state(self) -> dict[str, object]:
        """Return the arguments that make it again."""
