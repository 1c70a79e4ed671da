"""A saved model's `clozekit.json`, and the checks that need nothing else. Needs no torch."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

from safetensors import safe_open

from clozekit.atomic import check_writable
from clozekit.data.examples import digest
from clozekit.errors import InputError, first_line
from clozekit.runtime.manifest import is_export
from clozekit.saving import format_1, format_2

FORMAT = "clozekit-model"
FORMAT_VERSION = 3
NAME = "clozekit.json"
TENSORS = "method.safetensors"
CARD = "README.md"
"""It is not among the manifest's `files`, since users are meant to edit it."""


def write_manifest(folder: Path, contents: dict[str, Any], card: str | None = None) -> None:
    """Describe the model, with a checksum of that description and of every file now in `folder`."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): _checksum(path) for path in paths}
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **contents, "files": files}
    if card is not None:
        (folder / CARD).write_text(card, encoding="utf-8")
        manifest["card"] = _checksum(folder / CARD)
    text = json.dumps(manifest | {"checksum": digest(manifest)}, indent=1)
    (folder / NAME).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, checked, and laid out as today's format has it."""
    manifest = _parsed(folder)
    if manifest["format_version"] > 1:
        if manifest.pop("checksum", None) != digest(manifest):
            raise damaged(folder, f"{NAME} has changed since it was saved")
        return format_2.migrated(manifest) if manifest["format_version"] == 2 else manifest
    tensor_names = _tensor_names(folder, manifest)
    try:
        return format_2.migrated(format_1.migrated(manifest, tensor_names))
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(folder, f"{NAME} does not describe it ({first_line(error).rstrip('.')})") from error


def check_files(folder: Path, manifest: dict[str, Any]) -> None:
    for name, checksum in manifest["files"].items():
        if not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        if _checksum(folder / name) != checksum:
            raise damaged(folder, f"{name} has changed since it was saved")


def replaceable_files(folder: Path) -> set[str]:
    """The files of the model that saving to `folder` would replace. Refuses any other full folder."""
    if folder.resolve() == Path.cwd() or os.path.ismount(folder.resolve()):
        raise InputError(
            f"Cannot save to {folder}: a model takes its folder's place, which the current folder or a mount "
            f"point cannot give up. Name one inside it, such as {folder / 'model'}."
        )
    check_writable(folder.resolve().parent)  # First, as it puts back a model that a killed save moved away.
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise InputError(f"Cannot save to {folder}: it is a file. Name a new folder.")
    _check_access(folder, folder)
    try:
        files = _own_files(folder) if any(folder.iterdir()) else set()
    except InputError as error:
        raise InputError(f"Will not overwrite the folder. {error} Name a new or empty one.") from error
    for path in folder.rglob("*"):
        if not path.is_symlink() and path.relative_to(folder).as_posix() not in files:
            _check_access(folder, path)
    return files


def _own_files(folder: Path) -> set[str]:
    """A card that the user has edited is the user's."""
    manifest = _parsed(folder)
    is_as_written = (folder / CARD).is_file() and manifest.get("card") == _checksum(folder / CARD)
    return {NAME, *manifest["files"], *[CARD] * is_as_written}


def _check_access(folder: Path, path: Path) -> None:
    """A save empties every folder of the old model, and copies the files that the user has put there."""
    if not os.access(path, os.R_OK | (os.W_OK | os.X_OK if path.is_dir() else 0)):
        fault = "is read-only" if os.access(path, os.R_OK) else "cannot be read"
        what = "it" if path == folder else path
        raise InputError(f"Cannot save to {folder}: {what} {fault}. Change that, or name another folder.")


def is_model_file(path: Path) -> bool:
    folders = [folder for folder in path.parents[:2] if (folder / NAME).is_file()]
    return any(path.relative_to(each).as_posix() in {NAME, *_parsed(each)["files"]} for each in folders)


def damaged(folder: Path, problem: str) -> InputError:
    return InputError(f"The saved model in {folder} is damaged: {problem}.")


def _parsed(folder: Path) -> dict[str, Any]:
    """Checks only what it takes to know the model's files, so that a damaged model can be replaced."""
    if not (folder / NAME).is_file():
        problem = f"it has no {NAME}" if folder.is_dir() else "there is no such folder"
        if is_export(folder):
            problem = (
                "it is an export, which can only predict and serve. Name the model that it was made from"
            )
        raise InputError(f"{folder} is not a saved model: {problem}.")
    try:
        manifest = json.loads((folder / NAME).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"The model in {folder} was saved by a newer clozekit (format {manifest['format_version']}; "
                f"this one reads up to {FORMAT_VERSION}). Upgrade clozekit."
            )
        if manifest["format"] != FORMAT or not isinstance(manifest["files"], dict):
            raise ValueError(manifest["format"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(folder, f"{NAME} cannot be read") from error
    return manifest


def _tensor_names(folder: Path, manifest: dict[str, Any]) -> list[str]:
    if TENSORS not in manifest["files"]:
        return []
    check_files(folder, {"files": {TENSORS: manifest["files"][TENSORS]}})
    with safe_open(folder / TENSORS, framework="numpy") as file:
        return list(file.keys())


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            # Git may rewrite the line ends of text files, which changes nothing in them.
            crc = zlib.crc32(block if path.suffix == ".safetensors" else block.replace(b"\r", b""), crc)
    return f"{crc:08x}"
