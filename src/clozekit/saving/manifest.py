"""A saved model's `clozekit.json`, and the checks that need nothing else. Needs no torch."""

import os
from dataclasses import replace
from pathlib import Path

from safetensors import safe_open

from clozekit.atomic import check_writable
from clozekit.data.examples import digest
from clozekit.errors import InputError, first_line
from clozekit.io.table import ReadOptions
from clozekit.runtime.manifest import EXPORT, Format, Manifest
from clozekit.saving import format_1, format_2

SAVED = Format(
    id="clozekit-model",
    version=3,
    file="clozekit.json",
    noun="a saved model",
    made="saved",
    if_newer="Upgrade clozekit.",
    ignores_line_ends=True,
)
TENSORS = "method.safetensors"
CARD = "README.md"
"""It is not among the manifest's `files`, since users are meant to edit it."""


def write_manifest(folder: Path, contents: Manifest, card: str | None = None) -> None:
    """Describe the model, with a checksum of that description and of every file now in `folder`."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): SAVED.checksum(path) for path in paths}
    manifest = SAVED.manifest(contents, files)
    if card is not None:
        (folder / CARD).write_text(card, encoding="utf-8")
        manifest["card"] = SAVED.checksum(folder / CARD)
    SAVED.write(folder, manifest | {"checksum": digest(manifest)})


def read_manifest(folder: Path) -> Manifest:
    """Return the manifest, checked, and laid out as `schema.py` has it."""
    manifest = _parsed(folder)
    version = manifest["format_version"]
    if version > 1 and manifest.pop("checksum", None) != digest(manifest):
        raise SAVED.damaged(folder, f"{SAVED.file} has changed since it was saved")
    if version == SAVED.version:
        return manifest
    tensor_names = _tensor_names(folder, manifest) if version < 2 else []
    try:
        return format_2.migrated(format_1.migrated(manifest, tensor_names) if version < 2 else manifest)
    except (LookupError, TypeError, ValueError) as error:
        raise SAVED.damaged(
            folder, f"{SAVED.file} does not describe it ({first_line(error).rstrip('.')})"
        ) from error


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
    is_as_written = (folder / CARD).is_file() and manifest.get("card") == SAVED.checksum(folder / CARD)
    return {SAVED.file, *manifest["files"], *[CARD] * is_as_written}


def _check_access(folder: Path, path: Path) -> None:
    """A save empties every folder of the old model, and copies the files that the user has put there."""
    if not os.access(path, os.R_OK | (os.W_OK | os.X_OK if path.is_dir() else 0)):
        fault = "is read-only" if os.access(path, os.R_OK) else "cannot be read"
        what = "it" if path == folder else path
        raise InputError(f"Cannot save to {folder}: {what} {fault}. Change that, or name another folder.")


def is_model_file(path: Path) -> bool:
    folders = [folder for folder in path.parents[:2] if SAVED.is_in(folder)]
    return any(path.relative_to(each).as_posix() in {SAVED.file, *_parsed(each)["files"]} for each in folders)


def _parsed(folder: Path) -> Manifest:
    if EXPORT.is_in(folder) and not SAVED.is_in(folder):
        raise InputError(
            f"{folder} is not a saved model: it is an export, which can only predict and serve. Name the "
            "model that it was made from."
        )
    return SAVED.read(folder)


def _tensor_names(folder: Path, manifest: Manifest) -> list[str]:
    if TENSORS not in manifest["files"]:
        return []
    SAVED.check_files(folder, {TENSORS: manifest["files"][TENSORS]})
    with safe_open(folder / TENSORS, framework="numpy") as file:
        return list(file.keys())


def options_for_model(options: ReadOptions, manifest: Manifest) -> ReadOptions:
    """Return how to read a labelled file for a saved model: by the columns and classes of its own fit."""
    return replace(
        options,
        multi_label=options.multi_label or manifest["multi_label"],
        trained_label=manifest["label_column"],
        trained_join=tuple(manifest["joined_columns"]),
        classes=tuple(manifest["classes"]),
    )
