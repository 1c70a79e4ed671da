"""A fitted estimator's values as JSON, with their arrays and models stored beside it.

What JSON lacks becomes an object with one key that starts with "$", such as {"$tensor": "head.weights"}.
Only the kinds below can be stored, so reading them back runs no code from the folder.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor

from clozekit import registry
from clozekit.blend.views.view import View
from clozekit.errors import InputError
from clozekit.models import bare, lora
from clozekit.models.backbone import Backbone
from clozekit.models.checkpoint import (
    BaseModel,
    ModelAndTokenizer,
    load_decoder,
    load_embedder,
    load_model,
    load_sequence_classifier,
    load_tokenizer,
    quiet_transformers,
)
from clozekit.models.hardware import Hardware
from clozekit.models.hub import LOCAL_PATH, is_hub_name
from clozekit.registry import Estimator
from clozekit.saving.manifest import TENSORS
from clozekit.saving.schema import own_attributes, set_state, state_of, view_names
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer
from clozekit.text import Json, JsonObject

_MODEL_SETTINGS = ("model", "embedder", "entailment", "generator")
"""Each holds a hub name or a folder."""
_LOADERS: dict[str, Callable[[Path], ModelAndTokenizer]] = {
    "masked_lm": lambda path: (load_model(path), load_tokenizer(path)),
    "decoder": load_decoder,
    "encoder": load_embedder,
    "classifier": load_sequence_classifier,
}
"""By `Backbone.kind`."""


class Packer:
    """`pack` sets a value's tensors and models aside, and `write` stores all of those.

    A backbone that has a `base` is only named, unless `include_base`.
    """

    def __init__(self, include_base: bool = False) -> None:
        self._include_base = include_base
        self._tensors: dict[str, Tensor] = {}
        self._folders: dict[Backbone, str] = {}
        self._tokenizers: dict[str, Tokenizer] = {}

    def pack_settings(self, estimator: Estimator, place: str = "settings") -> JsonObject:
        """The constructor's arguments, without their local paths, which may tell of the owner.

        An array in a setting, as a grid search gives, is kept as a list, and any mapping as a dict.
        """

        def plain(name: str, setting: Any) -> object:
            if _is_local_path(name, setting):
                return LOCAL_PATH
            if type(setting) in (list, tuple):
                return type(setting)(plain(name, item) for item in setting)
            if isinstance(setting, Mapping):
                return {key: plain(name, item) for key, item in setting.items()}
            return setting.tolist() if hasattr(setting, "tolist") else setting

        return self.pack(
            {name: plain(name, each) for name, each in estimator.get_params(deep=False).items()}, place
        )

    def pack(self, value: object, place: str) -> Json:
        """`place` names the value, in the file of tensors and in messages."""
        match value:
            case np.generic():
                return value.item()
            case None | str() | int() | float():
                return value
            case os.PathLike() | torch.device():
                return str(value)
            case np.random.RandomState():
                return None
            case Tensor():
                return {"$tensor": self._keep(value, place)}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"$array": self._keep(torch.from_numpy(value.copy()), place)}
            case np.ndarray():
                return {"$objects": self.pack(value.tolist(), place)}
            case Backbone():
                return {"$backbone": self._backbone(value, place)}
            case Pattern():
                return {"$pattern": {"folder": self._tokenizer_folder(value, place), **value.state()}}
            case Tokenizer():
                self._tokenizers[file := f"{place}.json"] = value
                return {"$tokenizer": file}
            case Verbalizer():
                return {"$verbalizer": self.pack({"words": value.words, "tokens": value.tokens}, place)}
            case View():
                return {"$view": self._view(value, place)}
            case Counter() | defaultdict():
                pass  # It would come back as a plain dict, which answers differently for a new key.
            case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self.pack(item, f"{place}.{key}") for key, item in value.items()}
            case Mapping():
                return {"$dict": self.pack([list(pair) for pair in value.items()], place)}
            case tuple():
                return {"$tuple": self.pack(list(value), place)}
            case set() | frozenset():
                return {"$set": self.pack(sorted(value, key=repr), place)}
            case Collection() if getattr(value, "ndim", 1) == 1 and not isinstance(value, bytes):
                return [self.pack(item, f"{place}.{number}") for number, item in enumerate(value)]
        raise InputError(
            f"Cannot save {place}, a {type(value).__name__}: a saved model holds no pickle. Keep it as plain "
            "values, arrays or tensors."
        )

    def write(self, folder: Path) -> None:
        with quiet_transformers():
            for backbone, name in self._folders.items():
                if backbone.base and not self._include_base:
                    backbone.model.config.save_pretrained(folder / name)
                else:
                    weights = _compact(lora.base_weights(backbone.model))
                    backbone.model.save_pretrained(folder / name, state_dict=weights)
                backbone.tokenizer.save_pretrained(folder / name)
        for file, tokenizer in self._tokenizers.items():
            (folder / file).write_text(tokenizer.to_str(), encoding="utf-8")
        if self._tensors:
            (folder / TENSORS).write_bytes(safetensors.torch.save(self._tensors))

    def unpacker(self) -> "Unpacker":
        """One that reads what was set aside, with the same models in memory."""
        backbones = {name: backbone for backbone, name in self._folders.items()}
        return Unpacker(
            self._tensors, lambda stored: backbones[stored["folder"]], self._tokenizers.__getitem__
        )

    def _keep(self, tensor: Tensor, place: str) -> str:
        name = _unused(place, self._tensors)
        self._tensors[name] = tensor.detach().cpu().contiguous().clone()
        return name

    def _backbone(self, backbone: Backbone, place: str) -> JsonObject:
        stored: JsonObject = {"folder": self._folder(backbone, place), "kind": backbone.kind}
        if backbone.base and not self._include_base:
            stored["base"] = asdict(backbone.base)
        if rank := lora.adapter_rank(backbone.model):
            stored["lora"] = self.pack({"rank": rank, "weights": lora.adapter_weights(backbone.model)}, place)
        return stored

    def _folder(self, backbone: Backbone, place: str) -> str:
        """The first model is at the top, where Transformers finds it. Others go by their stored name."""
        if backbone not in self._folders:
            name = place.rpartition(".")[2].strip("_")
            self._folders[backbone] = _unused(name, self._folders.values()) if self._folders else "."
        return self._folders[backbone]

    def _tokenizer_folder(self, pattern: Pattern, place: str) -> str:
        for backbone, name in self._folders.items():
            if backbone.tokenizer is pattern.tokenizer:
                return name
        raise InputError(f"Cannot save the pattern {place}: keep its backbone in an attribute before it.")

    def _view(self, view: View, place: str) -> JsonObject:
        if (name := registry.views.id_of(type(view))) is None:
            raise registry.unregistered(type(view))
        names = view_names(view)
        return {
            "id": name,
            "settings": self.pack_settings(view, place),
            "state": self.pack(state_of(view, names), place),
            "attributes": self.pack(own_attributes(view, names.values()), place),
        }


class Unpacker:
    """`open_backbone` takes what was stored under "$backbone". `open_tokenizer` takes a file."""

    def __init__(
        self,
        tensors: dict[str, Tensor],
        open_backbone: Callable[[JsonObject], Backbone],
        open_tokenizer: Callable[[str], Tokenizer],
    ) -> None:
        self._tensors, self._open_backbone, self._open_tokenizer = tensors, open_backbone, open_tokenizer
        self._backbones: dict[str, Backbone] = {}

    @classmethod
    def of(cls, folder: Path, hardware: Hardware, may_be_bare: bool) -> "Unpacker":
        def open_backbone(stored: JsonObject) -> Backbone:
            path, kind = folder / stored["folder"], stored["kind"]
            base = BaseModel(**stored["base"]) if "base" in stored else None
            if base:
                model, tokenizer = base.load(kind == "decoder"), load_tokenizer(path, needs_mask=False)
            elif may_be_bare and bare.is_plain(path):
                model, tokenizer = bare.open_saved(path)
            else:
                model, tokenizer = _LOADERS[kind](path)
            if "lora" in stored:
                lora.restore_adapters(model, **stored["lora"])
            return Backbone(model, tokenizer, hardware, base=base)

        path = folder / TENSORS
        tensors = safetensors.torch.load(path.read_bytes()) if path.exists() else {}
        return cls(tensors, open_backbone, lambda file: Tokenizer.from_buffer((folder / file).read_bytes()))

    def unpack(self, value: Json) -> Any:
        match value:
            case {"$tensor": name}:
                return self._tensors[name]
            case {"$array": name}:
                return self._tensors[name].numpy()
            case {"$objects": items}:
                return np.array(self.unpack(items), dtype=object)
            case {"$backbone": {"folder": name} as stored}:
                if name not in self._backbones:
                    self._backbones[name] = self._open_backbone(self.unpack(stored))
                return self._backbones[name]
            case {"$pattern": state}:
                return self._pattern(**state)
            case {"$tokenizer": file}:
                return self._open_tokenizer(file)
            case {"$verbalizer": {"words": words, "tokens": tokens}}:
                return Verbalizer(self.unpack(words), self.unpack(tokens))
            case {"$view": {"id": name, "settings": settings, "state": state, "attributes": own}}:
                view = registry.views.saved_class(name)(**self.unpack(settings))
                set_state(view, view_names(view), self.unpack(state), self.unpack(own))
                return view
            case {"$dict": pairs}:
                return dict(self.unpack(pairs))
            case {"$tuple": items}:
                return tuple(self.unpack(items))
            case {"$set": items}:
                return set(self.unpack(items))
            case dict():
                return {key: self.unpack(item) for key, item in value.items()}
            case list():
                return [self.unpack(item) for item in value]
        return value

    def _pattern(self, folder: str, **arguments: Any) -> Pattern:
        try:
            return Pattern(self._backbones[folder].tokenizer, **arguments)
        except InputError as error:  # Here it is the manifest that is at fault, and not the caller.
            raise ValueError(str(error)) from error


def _compact(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return each tensor in 16 bits if that is exact, as it is for many pretrained models. Ties are kept."""

    def narrowest(tensor: Tensor) -> Tensor:
        narrow = (tensor.to(dtype) for dtype in (torch.float16, torch.bfloat16) if tensor.is_floating_point())
        return next((each for each in narrow if each.to(tensor.dtype).equal(tensor)), tensor)

    by_address = {(tensor.data_ptr(), tensor.shape): narrowest(tensor) for tensor in weights.values()}
    return {name: by_address[tensor.data_ptr(), tensor.shape] for name, tensor in weights.items()}


def _is_local_path(name: str, setting: object) -> bool:
    """Whether a setting names a file or a folder. A word that happens to name one is no path."""
    if not isinstance(setting, str | os.PathLike):
        return False
    if name in _MODEL_SETTINGS:
        return setting != "auto" and not is_hub_name(setting)
    return isinstance(setting, os.PathLike) or (len(Path(setting).parts) > 1 and os.path.lexists(setting))


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
