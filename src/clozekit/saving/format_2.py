"""Reading the manifest of a model saved in format 2, as the same model in today's format.

Format 2 stored every fitted attribute under its own name. Its review differs too, but that takes the tensors,
so `opening.py` converts it.
"""

from clozekit.runtime.manifest import Manifest
from clozekit.text import Json, JsonObject

_ESTIMATOR = (
    *("has_column_names_", "predicts_matrix_", "max_length_", "template_", "verbalizer_", "curve_"),
    *("review_", "templates_", "agreement_", "text_counts_"),
)
_VIEWS = ("cloze", "embedding", "entailment", "ngrams")


def migrated(manifest: Manifest) -> Manifest:
    """Return the manifest as format 3 lays it out. Its "format_version" still says what it was."""
    # "$default" marked a model that the user had not named.
    settings = {
        name: "auto" if isinstance(value, dict) and "$default" in value else _value(value)
        for name, value in manifest["settings"].items()
    }
    network, own = _value(manifest["network"]), _value(manifest["attributes"])
    if "views" in network:
        network = {"reranker": None} | network | {"head": _head(network["head"])}
    task = {"multi_label": own.pop("multi_label_"), "joined_columns": own.pop("joined_columns_", [])}
    state = {name.removesuffix("_"): own.pop(name) for name in _ESTIMATOR if name in own}
    parts = {"settings": settings, "network": network, "state": state, "attributes": own}
    return {"label_column": None} | manifest | task | parts


def _value(old: Json) -> Json:
    match old:
        case {"$default": model}:  # In a view, which must say which model it has.
            return model
        case {"$view": view}:
            return {"$view": _view(_value(view))}
        case dict():
            return {key: _value(item) for key, item in old.items()}
        case list():
            return list(map(_value, old))
    return old


def _view(old: JsonObject) -> JsonObject:
    if old["id"] not in _VIEWS:
        return old | {"state": {}}
    state = {name.removesuffix("_"): value for name, value in old["attributes"].items()}
    if "ngrams" in state:
        state.setdefault("fewest_texts", 1)
    return old | {"state": state, "attributes": {}}


def _head(old: JsonObject) -> JsonObject:
    head = {"names_share": 0.0} | {name: each for name, each in old.items() if name not in ("ridge", "names")}
    for part in "ridge", "names":
        head |= {f"{part}_{name}": each for name, each in (old.get(part) or {}).items()}
    return {name: each for name, each in head.items() if each is not None}
