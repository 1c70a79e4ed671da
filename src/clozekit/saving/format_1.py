"""Reading the manifest of a model saved in format 1, as the same model in format 2.

Format 1 had one flat "state", and no checksum of the manifest itself.
"""

from clozekit.runtime.manifest import Manifest
from clozekit.templates.template import Template
from clozekit.text import JsonObject

_METHODS = ("autoprompt", "blend", "dart", "finetune", "manual", "refine", "zeroshot")


def migrated(manifest: Manifest, tensor_names: list[str]) -> Manifest:
    """Raises KeyError, TypeError or ValueError for a manifest that format 1 could not have written."""
    state, settings, classes = manifest["state"], dict(manifest["settings"]), manifest["classes"]
    if classes != sorted(set(classes)):
        raise ValueError("its classes are out of order")
    if settings.get("verbalizer") is not None:
        settings["verbalizer"] = {"$dict": settings["verbalizer"]}
    fields, method = state["fields"], manifest["method"]
    if not isinstance(fields, list) or method not in _METHODS:
        raise ValueError("its method or its fields are not of that format")
    if ("triggers" in state, "template_ids" in state) != (method == "autoprompt", method == "refine"):
        raise ValueError(f"its prompt is not one of {method}")
    pattern = {"folder": ".", "fields": fields, "max_length": state["max_length"]}
    pattern |= {name: state[name] for name in ("template", "triggers", "template_ids") if name in state}
    prompt = {
        "backbone": {"$backbone": {"folder": ".", "kind": "masked_lm"}},
        "pattern": {"$pattern": pattern},
        "verbalizer": None,
    }
    if method != "finetune":
        Template(state["template"]).bind(fields)
        words = [list(pair) for pair in zip(classes, state["words"], strict=True)]
        prompt["verbalizer"] = {"$verbalizer": {"words": {"$dict": words}, "tokens": state["tokens"]}}
    if method == "blend":
        network = _blend(manifest, prompt)
    else:
        network = prompt | {"weights": {name: {"$tensor": name} for name in tensor_names}}
    # Format 1 did not say whether these usual names were a table's own, so they count as placeholders.
    attributes = {"has_column_names_": not set(fields) <= {"text", "text_pair"}}
    attributes |= {"multi_label_": False, "predicts_matrix_": False}
    attributes |= {"curve_": state["curve"]} if "curve" in state else {}
    return manifest | {"settings": settings, "fields": fields, "attributes": attributes, "network": network}


def _blend(manifest: Manifest, prompt: JsonObject) -> JsonObject:
    def view(name: str, model: str, attributes: JsonObject) -> JsonObject:
        return {"$view": {"id": name, "settings": {"model": model}, "attributes": attributes}}

    settings, state = manifest["settings"], manifest["state"]
    views = [view("cloze", settings["model"], {f"{name}_": part for name, part in prompt.items()})]
    if "embedder/config.json" in manifest["files"]:
        embedder = {
            "embedder_": {"$backbone": {"folder": "embedder", "kind": "encoder"}},
            "max_length_": state["max_length"],
            "max_windows_": 1,
            "names_": None,
            # Format 1 took the plain mean, whatever the embedder's own files said.
            "prompt_": "",
            "lower_case_": False,
            "pooling_": ["mean"],
            "skipped_tokens_": 0,
            "layers_": [],
        }
        views.append(view("embedding", settings["embedder"], embedder))
    tensors = {"centre": "centre", "coefficients": "weights", "bias": "bias"}
    head = {name: {"$tensor": stored} for name, stored in tensors.items()}
    return {"views": views, "head": {"ridge": head | {"widths": state["widths"]}}}
