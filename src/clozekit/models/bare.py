"""A BERT or a RoBERTa opened without Transformers, whose import takes longer than many a command's work.

The fast path reads a model's weights and never calls it. So a bare model is only the weights, in modules that
are named as those of Transformers are. It predicts and is saved as the real one is, but it cannot train.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Self

import safetensors.torch
from tokenizers import Tokenizer
from torch import Tensor, nn

WEIGHTS = "model.safetensors"
CONFIG, TOKENIZER, TOKENIZER_CONFIG = SMALL_FILES = "config.json", "tokenizer.json", "tokenizer_config.json"
_ARCHITECTURES = ["BertModel"], ["BertForSequenceClassification"], ["RobertaForMaskedLM"]
_UNKNOWN_AND_MASK = {"bert": ("[UNK]", "[MASK]"), "roberta": ("<unk>", "<mask>")}


def is_plain(folder: Path) -> bool:
    """Return whether a saved model's folder holds a BERT or a RoBERTa with nothing that a bare one lacks."""
    if not all((folder / file).is_file() for file in (WEIGHTS, *SMALL_FILES)):
        return False
    config, tokenizer = (json.loads((folder / file).read_bytes()) for file in (CONFIG, TOKENIZER_CONFIG))
    if (
        config.get("architectures") not in _ARCHITECTURES
        or (kind := config["model_type"]) not in _UNKNOWN_AND_MASK
    ):
        return False
    usual = {
        "hidden_act": "gelu",
        "is_decoder": False,
        "tie_word_embeddings": True,
        "model_input_names": None,
    }
    usual |= {"tokenizer_class": f"{kind.title()}Tokenizer", "unk_token": _UNKNOWN_AND_MASK[kind][0]}
    return all((config | tokenizer).get(name, value) == value for name, value in usual.items())


def open_saved(folder: Path) -> tuple["BareModel", "BareTokenizer"]:
    """The weights are copied and not left memory-mapped, since the folder's files may change."""
    mapped = safetensors.torch.load_file(folder / WEIGHTS)
    return open_bare(folder, {name: each.clone() for name, each in mapped.items()})


def open_bare(folder: Path, weights: Mapping[str, Tensor]) -> tuple["BareModel", "BareTokenizer"]:
    model = BareModel(Config(**json.loads((folder / CONFIG).read_bytes())), weights)
    return model, BareTokenizer(folder, model.config.model_type)


class Config(SimpleNamespace):
    def get_text_config(self) -> Self:
        return self


class _Part(nn.Module):
    """The modules that hold some weights. Any part has the settings that the fast path reads of some."""

    def __init__(self, config: Config, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.dropout, self.intermediate_act_fn = nn.Dropout(0), nn.GELU()
        self.num_attention_heads = config.num_attention_heads
        for name, inner in _by_module(weights).items():
            setattr(self, name, _module(name, config, inner))


def _by_module(weights: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in weights.items():
        module, _, rest = name.partition(".")
        groups[module][rest] = tensor
    return groups


def _module(name: str, config: Config, weights: Mapping[str, Tensor]) -> nn.Module | nn.Parameter:
    if "" in weights:
        return nn.Parameter(weights[""], requires_grad=False)
    if name == "layer":
        layers = _by_module(weights)
        return nn.ModuleList(_Part(config, layers[str(depth)]) for depth in range(len(layers)))
    if "weight" not in weights:
        return _Part(config, weights)
    if name.endswith("_embeddings"):
        starts_after_padding = (name, config.model_type) == ("position_embeddings", "roberta")
        padding = config.pad_token_id if starts_after_padding else None
        return nn.Embedding.from_pretrained(weights["weight"], padding_idx=padding)
    shape = weights["weight"].shape
    module = (
        nn.Linear(shape[1], shape[0], device="meta")
        if len(shape) == 2
        else nn.LayerNorm(shape, config.layer_norm_eps, device="meta")
    )
    module.load_state_dict(weights, assign=True)
    return module


class BareModel(_Part):
    def __init__(self, config: Config, weights: Mapping[str, Tensor]) -> None:
        super().__init__(
            config, {name: each.float() for name, each in weights.items() if each.is_floating_point()}
        )
        self.config = config

    @property
    def base_model(self) -> nn.Module:
        return getattr(self, self.config.model_type, self)

    def get_input_embeddings(self) -> nn.Module:
        return self.base_model.get_submodule("embeddings.word_embeddings")

    def get_output_embeddings(self) -> SimpleNamespace | None:
        """Return the weight and the bias of RoBERTa's masked LM head, which shares the word table."""
        if not hasattr(self, "lm_head"):
            return None
        return SimpleNamespace(
            weight=self.get_input_embeddings().weight, bias=self.get_parameter("lm_head.bias")
        )

    def save_pretrained(self, folder: Path, state_dict: dict[str, Tensor]) -> None:
        folder.mkdir(exist_ok=True)
        (folder / CONFIG).write_text(json.dumps(vars(self.config), indent=2))
        safetensors.torch.save_file(state_dict, folder / WEIGHTS, {"format": "pt"})


class BareTokenizer:
    """What a `Pattern` asks of a tokenizer. It never takes a text's "[SEP]" for the special token."""

    model_input_names, chat_template = ("input_ids", "token_type_ids"), None

    def __init__(self, folder: Path, model_type: str) -> None:
        self._files = {file: (folder / file).read_bytes() for file in (TOKENIZER, TOKENIZER_CONFIG)}
        self._backend = backend = Tokenizer.from_buffer(self._files[TOKENIZER])
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        self.model_max_length = json.loads(self._files[TOKENIZER_CONFIG])["model_max_length"]
        self.all_special_ids = [i for i, token in backend.get_added_tokens_decoder().items() if token.special]
        self.unk_token_id, self.mask_token_id = map(backend.token_to_id, _UNKNOWN_AND_MASK[model_type])

    def __call__(
        self, text: str | list[str], pair: str | None = None, add_special_tokens: bool = True, **_: bool
    ) -> dict[str, list]:
        if isinstance(text, list):
            encodings = self._backend.encode_batch_fast(text, add_special_tokens=add_special_tokens)
            return {"input_ids": [each.ids for each in encodings]}
        one = self._backend.encode(text, pair, add_special_tokens=add_special_tokens)
        return {
            "input_ids": one.ids,
            "special_tokens_mask": one.special_tokens_mask,
            "token_type_ids": one.type_ids,
        }

    def get_added_vocab(self) -> dict[str, int]:
        return {token.content: i for i, token in self._backend.get_added_tokens_decoder().items()}

    def decode(self, ids: list[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)

    def convert_ids_to_tokens(self, token: int) -> str | None:
        return self._backend.id_to_token(token)

    def save_pretrained(self, folder: Path) -> None:
        for file, contents in self._files.items():
            (folder / file).write_bytes(contents)
