"""Reading the manifest of a model saved in format 2, as the same model in today's format."""

from typing import Any


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    network = manifest["network"]
    if "views" in network:
        network = {"reranker": None} | network | {"head": _head(network["head"])}
    return manifest | {"network": network}


def _head(old: dict[str, Any]) -> dict[str, Any]:
    head = {"names_share": 0.0} | {name: old[name] for name in old.keys() - {"ridge", "names"}}
    head |= {
        f"{part}_{name}": each for part in ("ridge", "names") for name, each in (old.get(part) or {}).items()
    }
    return {name: each for name, each in head.items() if each is not None}
