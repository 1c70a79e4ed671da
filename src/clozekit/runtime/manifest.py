"""An export's `export.json`, which describes the model and has a checksum for each file."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

from clozekit.errors import InputError

FORMAT = "clozekit-export"
FORMAT_VERSION = 2
NAME = "export.json"
MODEL_FOLDER = "model"
"""It holds the graphs, their weights and the tokenizers. The other files are code, which users may edit."""


def is_export(folder: str | os.PathLike[str]) -> bool:
    return Path(folder, NAME).is_file()


def write_manifest(folder: Path, contents: dict[str, Any]) -> None:
    """Describe the model, and every file now in `folder`."""
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **contents, "files": checksums(folder)}
    (folder / NAME).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    if not is_export(folder):
        problem = f"it has no {NAME}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{folder} is not an exported model: {problem}.")
    try:
        manifest = json.loads((folder / NAME).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
        if manifest["format"] != FORMAT or not isinstance(manifest["files"], dict):
            raise ValueError(manifest["format"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(folder, f"{NAME} cannot be read") from error
    if is_newer:
        raise InputError(f"{folder} was exported by a newer clozekit. Upgrade, or run its own scripts.")
    return manifest


def check_model_files(folder: Path, manifest: dict[str, Any]) -> None:
    for name, expected in manifest["files"].items():
        if not name.startswith(f"{MODEL_FOLDER}/"):
            continue
        if not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        if _checksum(folder / name) != expected:
            raise damaged(folder, f"{name} has changed since it was exported")


def checksums(folder: Path) -> dict[str, str]:
    """Of everything but the manifest and Python's own caches."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir()]
    return {
        path.relative_to(folder).as_posix(): _checksum(path) if path.is_file() else ""
        for path in paths
        if path != folder / NAME and path.parent.name != "__pycache__"
    }


def damaged(folder: Path, problem: str) -> InputError:
    return InputError(f"The exported model in {folder} is damaged: {problem}.")


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"
