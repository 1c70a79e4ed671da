"""Reading what a sentence-transformers model says about how it embeds a text. No weights load here."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from clozekit.blend.views.pooling import ACTIVATIONS, POOLING
from clozekit.errors import InputError, first_line
from clozekit.models.checkpoint import embedder_type
from clozekit.models.hub import Name, UnreachableError, find, is_folder
from clozekit.progress import log
from clozekit.runtime.manifest import State
from clozekit.text import Json, JsonObject

_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""How older releases name the modes, in the order that their vectors are joined."""
_USUAL_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    **dict.fromkeys(["processing_kwargs", "processor_kwargs", "tokenizer_args", "tokenizer_name_or_path"]),
    **dict.fromkeys(["config_args", "config_kwargs"]),
}
_USUAL_LAYER = dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")
"""Any other value of these settings would change the vectors in a way that we do not follow."""


@dataclass(frozen=True, kw_only=True)
class Description:
    """The defaults are those of a plain Transformers model."""

    folders: list[str] = field(default_factory=list)
    """Each module's subfolder, with the Transformer's first."""
    prompt: str = ""
    lower_case: bool = False
    max_seq_length: int | None = None
    pooling: list[str] = field(default_factory=lambda: ["mean"])
    include_prompt: bool = True
    layers: list[State] = field(default_factory=list)
    """What follows the pooling, as `pooling.apply_layer` takes it, but with no weights yet."""

    @property
    def transformer_folder(self) -> str:
        return self.folders[0] if self.folders else ""


def describe(name: Name) -> Description:
    """Raises InputError for an embedder whose vectors we could not reproduce."""
    try:
        if (modules := _optional(name, "modules.json")) is None:
            embedder_type(name)
            return Description()
        return _description(name, modules)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(
            f"The embedder {name} has damaged sentence-transformers files. ({reason})"
        ) from error


def _description(name: Name, modules: list[JsonObject]) -> Description:
    kinds = [_kind(name, module["type"]) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise _unsupported(name, f"the modules {', '.join(kinds)} in that order")
    folders = [module["path"] for module in modules]
    for path in map(PureWindowsPath, folders):  # It reads both kinds of slash.
        if path.anchor or ".." in path.parts:
            raise _unsupported(name, f"a module outside its own folder, at {path.as_posix()}")

    model_type = embedder_type(name, folders[0])
    transformer = (
        _optional(name, folders[0], "sentence_bert_config.json")
        or _optional(name, folders[0], f"sentence_{model_type}_config.json")
        or {}
    )
    _check_usual(name, transformer, _USUAL_TRANSFORMER)
    pooling = _required(name, folders[1], "config.json")
    layers = [_layer(name, kind, folder) for kind, folder in zip(kinds[2:], folders[2:], strict=True)]
    whole = _optional(name, "config_sentence_transformers.json") or {}
    if whole.get("truncate_dim"):
        layers.append({"kind": "truncate", "width": int(whole["truncate_dim"])})
    # As in sentence-transformers' `encode`, a model with prompts but no default one gets none.
    default, length = whole.get("default_prompt_name"), transformer.get("max_seq_length")
    return Description(
        folders=folders,
        prompt=str(whole["prompts"][default] or "") if default else "",
        lower_case=bool(transformer.get("do_lower_case")),
        max_seq_length=int(length) if length else None,
        pooling=_pooling_modes(name, pooling),
        include_prompt=bool(pooling.get("include_prompt", True)),
        layers=layers,
    )


def _kind(name: Name, path: str) -> str:
    """Releases keep their classes in different subpackages, so those do not count."""
    kind = path.rpartition(".")[2]
    if path.startswith("sentence_transformers.") and kind in ("Transformer", "Pooling", "Dense", "Normalize"):
        return kind
    raise _unsupported(name, f"the module {path}")


def _pooling_modes(name: Name, config: JsonObject) -> list[str]:
    flags = [*_POOLING_FLAGS, *(key for key in config if key.startswith("pooling_mode_"))]
    flagged = [_POOLING_FLAGS.get(flag, flag) for flag in dict.fromkeys(flags) if config.get(flag)]
    given = config.get("pooling_mode") or flagged or "mean"
    modes = [given] if isinstance(given, str) else list(given)
    if others := [mode for mode in modes if mode not in POOLING]:
        raise _unsupported(name, f"the pooling mode {others[0]!r}")
    return modes


def _layer(name: Name, kind: str, folder: str) -> State:
    if kind == "Normalize":
        _check_usual(name, _optional(name, folder, "config.json") or {}, _USUAL_LAYER)
        return {"kind": "normalize"}
    config = _required(name, folder, "config.json")
    _check_usual(name, config, _USUAL_LAYER)
    path = config.get("activation_function", "torch.nn.Tanh")
    activation = path.rpartition(".")[2]
    if not path.startswith("torch.nn.") or activation not in ACTIVATIONS:
        raise _unsupported(name, f"the activation {path}")
    has_residual = bool(config.get("use_residual"))
    return {"kind": "dense", "folder": folder, "activation": activation, "has_residual": has_residual}


def _check_usual(name: Name, config: JsonObject, usual: JsonObject) -> None:
    for key, value in usual.items():
        if config.get(key) and config[key] != value:
            raise _unsupported(name, f"the setting {key}={config[key]!r}")


def _required(name: Name, *parts: str) -> Json:
    file = Path(*parts).as_posix()
    if (path := find(name, file)) is None:
        raise InputError(f"The embedder {name} lacks {file}, which its modules.json calls for.")
    return _read(name, file, path)


def _optional(name: Name, *parts: str) -> Json:
    file = Path(*parts).as_posix()
    path = find(name, file) if is_folder(name) else _find_if_reachable(str(name), file)
    return path and _read(name, file, path)


@lru_cache
def _find_if_reachable(repository: str, file: str) -> Path | None:
    """A cache seldom knows that a file does not exist, and a cached model must work with no network."""
    try:
        return find(repository, file)
    except UnreachableError:
        if not file.endswith("Normalize/config.json"):  # Hardly any model has one.
            log.warning(f"Cannot ask the hub whether {repository} has a {file}, so it is read without one.")
        return None


def _read(name: Name, file: str, path: Path) -> Json:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"The {file} of the embedder {name} is not JSON. ({first_line(error)})") from error


def _unsupported(name: Name, what: str) -> InputError:
    return InputError(f"The embedder {name} has {what}, which clozekit does not support. Choose another.")
