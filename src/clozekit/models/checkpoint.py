"""Loading a pretrained model and its tokenizer with Transformers, which is imported only when needed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from clozekit.errors import InputError, first_line, listing
from clozekit.memory import is_out_of_memory
from clozekit.models import bare
from clozekit.models.hub import Name, cannot_load, find, find_weights, is_folder, model_revision, no_config
from clozekit.models.known import E5, ROBERTA
from clozekit.models.weight_cache import Loaded, current_cache

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

ModelAndTokenizer = tuple["PreTrainedModel", "PreTrainedTokenizerBase"]
_SUGGESTION = "Choose one such as FacebookAI/roberta-base"
_OR_FINETUNE = "or the method finetune, which needs no such head"
_OR_CAUSAL = "or a method that takes a decoder: finetune, manual, zeroshot, softprompt, dart, icl or opro"
_NO_HUB_KERNELS = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}
"""Transformers would download kernels and run them: on any GPU, and wherever a configuration names one."""
_TRANSFORMERS = RLock()
"""Transformers patches global state while it loads a model, so threads take turns."""


@dataclass(frozen=True)
class BaseModel:
    """A frozen model's place on the hub, which a saved model can name instead of copying the weights."""

    name: str
    revision: str

    @classmethod
    def of(cls, name: Name) -> "BaseModel | None":
        """Return None for a folder, whose weights cannot be fetched again."""
        return None if is_folder(name) else cls(os.fspath(name), model_revision(name))

    def load(self, is_causal: bool) -> "PreTrainedModel":
        if is_causal:
            return _load_weights("AutoModelForCausalLM", self.name, dtype="auto", revision=self.revision)[0]
        return _load_weights("AutoModelForMaskedLM", self.name, revision=self.revision)[0]


def load_model(name: Name, needs_mlm_head: bool = True) -> "PreTrainedModel":
    """A fresh copy of a masked LM's weights, in fp32. A head that is not needed may be missing from them."""
    check_model(name, needs_mlm_head)
    model, missing = _load_weights("AutoModelForMaskedLM", name)
    if in_body := [key for key in missing if key.startswith(f"{model.base_model_prefix}.")]:
        raise cannot_load(name, f"its weights lack {min(in_body)}. {_SUGGESTION}.")
    if missing and needs_mlm_head:
        raise InputError(
            f"The model {name} is not a masked language model: its weights lack {min(missing)}. "
            f"{_SUGGESTION}, {_OR_FINETUNE}."
        )
    return model


def load_tokenizer(name: Name, needs_mask: bool = True) -> "PreTrainedTokenizerBase":
    tokenizer = _load_tokenizer(name)
    if needs_mask and tokenizer.mask_token_id is None:
        raise InputError(f"The model {name} has no tokenizer with a mask token. {_SUGGESTION}.")
    return tokenizer


def load_decoder(name: Name, frozen: bool = True) -> ModelAndTokenizer:
    """A causal LM and its tokenizer. Weights that will train are in fp32, and frozen ones as stored."""
    tokenizer = _load_tokenizer(name)
    model, missing = _load_weights("AutoModelForCausalLM", name, dtype="auto" if frozen else torch.float32)
    if missing:
        raise cannot_load(name, f"its weights lack {min(missing)}. Choose another.")
    return model, tokenizer


def is_decoder(name: Name) -> bool:
    """Whether the configuration is that of a causal LM, such as GPT-2 or Llama."""
    return is_causal(_config(name)[0])


def is_causal(config: "PreTrainedConfig") -> bool:
    """BERT and its kin have a causal variant too, and are not counted."""
    transformers = _transformers()
    kind = type(config)
    is_other = kind in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder
    return not is_other and kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING


def load_embedder(name: Name, subfolder: str = "") -> ModelAndTokenizer:
    """An encoder with no head, and its tokenizer."""
    tokenizer = _load_tokenizer(name, subfolder)
    model, missing = _load_weights("AutoModel", name, subfolder)
    if missing := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"The weights of the embedder {name} lack {min(missing)}. Choose another.")
    return model, tokenizer


def load_sequence_classifier(name: Name) -> ModelAndTokenizer:
    """A model with a trained head for classification, and its tokenizer."""
    tokenizer = _load_tokenizer(name)
    model, missing = _load_weights("AutoModelForSequenceClassification", name)
    if missing:
        raise InputError(f"The weights of the entailment model {name} lack {min(missing)}. Choose another.")
    return model, tokenizer


def load_with_new_head(name: Name, labels: Sequence[str], multi_label: bool) -> ModelAndTokenizer:
    """An encoder as a sequence classifier whose head is still to train, and its tokenizer."""
    tokenizer = _load_tokenizer(name)
    model, missing = _load_weights(
        "AutoModelForSequenceClassification",
        name,
        id2label=dict(enumerate(labels)),
        label2id={label: number for number, label in enumerate(labels)},
        problem_type="multi_label_classification" if multi_label else "single_label_classification",
        ignore_mismatched_sizes=True,  # It may have a head already, for other labels.
    )
    in_body = (key for key in missing if key.startswith(f"{model.base_model_prefix}."))
    if lacking := [key for key in in_body if ".pooler." not in key]:
        raise cannot_load(name, f"its weights lack {min(lacking)}. Choose another.")
    return model, tokenizer


def is_pinned(name: Name, known: str) -> bool:
    """Return whether a model is the `known` one on the hub, whose files are fixed and need no checking."""
    return os.fspath(name) == known and not is_folder(name)


def load_bare(name: Name) -> ModelAndTokenizer:
    """A pinned BERT or RoBERTa that will only predict, and its tokenizer."""
    with explained(name):
        for file in bare.SMALL_FILES:
            find(name, file)
        path = find_weights(name)
        return bare.open_bare(path.parent, safetensors.torch.load_file(path))


def load_generator(name: Name) -> ModelAndTokenizer:
    """A model like T5, which fills in the gaps of a text, and its tokenizer."""
    check_generator(name)
    return _load_weights("AutoModelForSeq2SeqLM", name)[0], _load_tokenizer(name)


def check_generator(name: Name) -> None:
    if (kind := _config(name)[0].model_type) not in ("t5", "mt5"):
        raise InputError(
            f"The generator {name} is not a T5 model but a {kind}. Choose one such as google-t5/t5-small."
        )


def entailment_index(name: Name) -> int:
    """Which of an entailment model's outputs is the one for "entailment"."""
    outputs = _config(name)[0].id2label
    if not (found := [index for index, label in outputs.items() if label.lower().startswith("entail")]):
        raise InputError(
            f"The model {name} is no entailment model: its outputs are {listing(outputs.values())}."
        )
    return found[0]


def embedder_type(name: Name, subfolder: str = "") -> str:
    """Return an embedder's `model_type`, or refuse a model that is no encoder."""
    if is_pinned(name, E5):
        return "bert"
    config, is_encoder = _config(name, subfolder)
    if not is_encoder:
        raise InputError(f"The embedder {name} is not an encoder like BERT or MPNet. Choose another.")
    return config.model_type


def check_model(name: Name, needs_mlm_head: bool = True, method: str = "blend") -> None:
    """Refuse what the configuration alone shows to be no masked LM, before any weights download."""
    if is_pinned(name, ROBERTA):
        return
    config, is_encoder = _config(name)
    if is_causal(config):
        raise InputError(
            f"{method} needs a masked language model, but {name} is a decoder ({config.model_type}). "
            f"{_SUGGESTION}, {_OR_CAUSAL}."
        )
    made_as = config.architectures or []
    has_other_head = any(kind.endswith(("Classification", "QuestionAnswering")) for kind in made_as)
    if not is_encoder or (has_other_head and needs_mlm_head):
        kind = made_as[0] if made_as else config.model_type
        advice = f"{_SUGGESTION}, {_OR_FINETUNE}" if is_encoder else _SUGGESTION
        raise InputError(f"The model {name} is not a masked language model but a {kind}. {advice}.")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its loading reports and bars are about layers that we leave unused on purpose."""
    from transformers.utils import logging

    with _TRANSFORMERS, ExitStack() as stack:
        logger = logging.get_logger()
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        # Its own switch for bars would reset the hub's settings too.
        hook = logging.set_tqdm_hook(lambda bar, given, options: bar(*given, **options | {"disable": True}))
        stack.callback(logging.set_tqdm_hook, hook)
        yield


@contextmanager
def explained(name: Name) -> Iterator[None]:
    """Damaged files raise errors of any kind, down to a bare Exception from the tokenizers library."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error):
            raise cannot_load(name, "it needs to run code of its own. Choose another.") from error
        raise cannot_load(name, f"its files cannot be read. ({first_line(error)})") from error


def _transformers() -> ModuleType:
    """It replaces its own module as it loads, and `import` may hand a second thread the discarded one."""
    return import_module("transformers")


def _config(name: Name, subfolder: str = "") -> tuple["PreTrainedConfig", bool]:
    """The configuration, and whether it is of a kind that can be a masked LM."""
    transformers = _transformers()
    if (path := find(name, Path(subfolder, "config.json").as_posix())) is None:
        raise no_config(name)
    with explained(name), quiet_transformers():
        config = transformers.AutoConfig.from_pretrained(path.parent, trust_remote_code=False)
        return config, type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING


def _load_weights(auto_class: str, name: Name, subfolder: str = "", **options: object) -> Loaded:
    """The model, and the names of the weights that its files lack."""
    read = partial(_read_weights, auto_class, name, subfolder, **options)
    if (
        cache := current_cache.get()
    ) is None or "ignore_mismatched_sizes" in options:  # A new head is random.
        return read()
    return cache.get(f"{auto_class} {name} {subfolder} {model_revision(name)} {options}", read)


def _read_weights(auto_class: str, name: Name, subfolder: str, **options: object) -> Loaded:
    transformers = _transformers()
    with explained(name):
        if "revision" not in options:
            find_weights(name, subfolder)
        options = {"dtype": torch.float32} | _NO_HUB_KERNELS | _pinned(name, subfolder) | options
        with quiet_transformers():
            model, report = getattr(transformers, auto_class).from_pretrained(
                os.fspath(name), output_loading_info=True, **options
            )
    if is_folder(name):
        # The weights are memory-mapped, and a folder's files may change, unlike those in the hub's cache.
        # Transformers' `disable_mmap` takes as much memory as this copy does, and still maps a .bin file.
        for tensor in chain(model.parameters(), model.buffers()):
            tensor.data = tensor.data.clone()
    return model, list(report["missing_keys"])


def _load_tokenizer(name: Name, subfolder: str = "") -> "PreTrainedTokenizerBase":
    transformers = _transformers()
    with explained(name), quiet_transformers(), _no_download_bars(name):
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                os.fspath(name), **_pinned(name, subfolder)
            )
        except (ImportError, ValueError) as error:
            if packages := _missing_packages(error):
                advice = f"Install it with `pip install {packages}`."
                raise cannot_load(name, f"its tokenizer needs another package. {advice}") from error
            raise
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise cannot_load(name, "the files of its tokenizer are missing.")
        # A tokenizer keeps its last call's options, and changing them is not safe while a thread uses it.
        tokenizer("a", split_special_tokens=True)
    return tokenizer


def _missing_packages(error: Exception) -> str | None:
    from transformers.utils import is_protobuf_available, is_sentencepiece_available

    cause = error.__cause__ or error.__context__ or error
    package = cause.name if isinstance(cause, ModuleNotFoundError) else None
    # Where it cannot read a SentencePiece model, Transformers tries tiktoken, and then blames that.
    if package == "tiktoken" or "sentencepiece" in str(error).lower() or "protobuf" in str(error):
        has = {"sentencepiece": is_sentencepiece_available(), "protobuf": is_protobuf_available()}
        return " ".join(name for name, is_there in has.items() if not is_there) or None
    return package


@contextmanager
def _no_download_bars(name: Name) -> Iterator[None]:
    """Transformers downloads a tokenizer's small files itself, and the hub's bars would cut across ours."""
    with ExitStack() as stack:
        for group in "huggingface_hub.http_get", "huggingface_hub.xet_get":
            if not is_folder(name) and not are_progress_bars_disabled(group):
                disable_progress_bars(group)
                stack.callback(enable_progress_bars, group)
        yield


def _pinned(name: Name, subfolder: str) -> dict[str, object]:
    """Keep to the commit that was checked, and run no code that comes with a model."""
    revision = {} if is_folder(name) else {"revision": model_revision(name)}
    return {"trust_remote_code": False, "subfolder": subfolder, **revision}
