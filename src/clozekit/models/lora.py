"""Low-rank adapters on a frozen model, through peft (Hu et al. 2021, "LoRA", arXiv:2106.09685)."""

import copy
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from torch import Tensor

from clozekit.errors import InputError, first_line

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_ALPHA = 128
"""Eight times the usual 16. Under Adam, raising it is much like raising the learning rate (Hu et al., section
4.1), so adapters learn at the rates that suit whole models, and a method needs no second default."""


def require_peft() -> None:
    if not find_spec("peft"):
        raise InputError("lora_rank needs the extra `lora`: pip install 'clozekit[lora]'")


def add_adapters(model: "PreTrainedModel", rank: int) -> None:
    """Freeze the model, and give each linear layer of its body an adapter in fp32 that starts at zero."""
    require_peft()
    from peft import LoraConfig, inject_adapter_in_model

    is_transposed = model.config.model_type == "gpt2"
    config = LoraConfig(r=rank, lora_alpha=_ALPHA, target_modules="all-linear", fan_in_fan_out=is_transposed)
    try:
        inject_adapter_in_model(config, model.requires_grad_(False).base_model)
    except ValueError as error:
        raise InputError(f"A {model.config.model_type} model takes no LoRA: {first_line(error)}") from error
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def adapter_rank(model: "PreTrainedModel") -> int | None:
    """Return the rank of the model's adapters, or None if it has none."""
    configs = getattr(model.base_model, "peft_config", None)
    return configs["default"].r if configs else None


def adapter_weights(model: "PreTrainedModel") -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if ".lora_" in name}


def base_weights(model: "PreTrainedModel") -> dict[str, Tensor]:
    """Return all the other weights, under the names that they have without adapters."""
    weights = model.state_dict().items()
    return {name.replace(".base_layer.", "."): tensor for name, tensor in weights if ".lora_" not in name}


def restore_adapters(model: "PreTrainedModel", rank: int, weights: Mapping[str, Tensor]) -> None:
    add_adapters(model, rank)
    if weights.keys() != adapter_weights(model).keys():
        raise ValueError("its adapters are for other layers")
    model.load_state_dict(weights, strict=False)


def merged(model: "PreTrainedModel") -> "PreTrainedModel":
    """Return a copy with the adapters added into its weights, or the model itself if it has none."""
    if not adapter_rank(model):
        return model
    plain = copy.deepcopy(model)
    for name, layer in list(plain.named_modules()):
        if hasattr(layer, "base_layer"):
            layer.merge()
            plain.set_submodule(name, layer.base_layer)
    del plain.base_model.peft_config
    return plain
