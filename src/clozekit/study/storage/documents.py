"""The JSON files of a study's folder. Each names its format, and from format 2 on carries a checksum."""

import json
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from clozekit.data.examples import digest
from clozekit.errors import InputError
from clozekit.text import JsonObject

FORMAT_VERSION = 3


class DamageError(Exception):
    """A file is not as clozekit wrote it. The message says how that shows."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise DamageError(fault)


def with_checksum(contents: Mapping[str, object]) -> dict[str, object]:
    """What to write for `contents`."""
    # The round trip turns every key into a string, so that the checksum is of what a reader will see.
    document = json.loads(json.dumps({"format_version": FORMAT_VERSION, **contents}))
    return document | {"checksum": digest(document)}


def read_document(path: Path) -> tuple[int, JsonObject]:
    """A file's format and contents. Those of format 1 have no checksum, so the caller checks them."""
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamageError("it is not valid JSON") from error
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise DamageError("it names no format")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} was written by a newer clozekit (format {version}). Upgrade, or move the file away."
        )
    if version > 1:
        require(document.pop("checksum", None) == digest(document), "its checksum does not match")
    del document["format_version"]
    return version, document


def has_type(value: Any, kind: Any) -> bool:
    """Whether JSON data fits an annotation. A dict of annotations stands for an object with those keys."""
    if isinstance(kind, dict):
        has_keys = isinstance(value, dict) and value.keys() == kind.keys()
        return has_keys and all(has_type(value[name], kind[name]) for name in kind)
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return any(has_type(value, option) for option in inner)
    if origin is list:
        return isinstance(value, list) and all(has_type(item, inner[0]) for item in value)
    if origin is tuple:
        return isinstance(value, list) and len(value) == len(inner) and all(map(has_type, value, inner))
    if origin is dict:
        return isinstance(value, dict) and all(has_type(item, inner[1]) for item in value.values())
    return kind is Any or isinstance(value, (int, float) if kind is float else kind)
