"""Keeping pretrained models between fits, so that a study's worker reads each from disk once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import nn

if TYPE_CHECKING:
    from transformers import PreTrainedModel

Loaded = tuple["PreTrainedModel", list[str]]
"""A model, and the names of the weights that its files lack."""
_MOST_MODELS = 5
"""Enough for all of the default method's."""


@dataclass
class WeightCache:
    """The originals stay on the CPU, and each fit gets its own copy, made straight on `device`."""

    device: torch.device
    _models: dict[str, "PreTrainedModel"] = field(default_factory=dict)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = current_cache.set(self)
        try:
            yield
        finally:
            current_cache.reset(token)

    def get(self, key: str, read: Callable[[], Loaded]) -> Loaded:
        model, missing = (self._models.pop(key), []) if key in self._models else read()
        if missing:  # Those weights are drawn at random, and each seed needs its own.
            return model, missing
        self._models = dict([*self._models.items(), (key, model)][-_MOST_MODELS:])
        copies = {
            id(each): nn.Parameter(each.detach().to(self.device, copy=True), each.requires_grad)
            for each in model.parameters()
        }
        return deepcopy(model, copies).to(self.device), []


current_cache: ContextVar[WeightCache | None] = ContextVar("weight_cache", default=None)
