"""Putting a saved model's folder in the place of an older one."""

import shutil
from pathlib import Path
from typing import Any

from clozekit.atomic import copy_access, replacing
from clozekit.errors import InputError
from clozekit.progress import log
from clozekit.saving.manifest import CARD, SAVED, replaceable_files, write_manifest
from clozekit.saving.packing import Packer


def write_folder(folder: Path, contents: dict[str, Any], packer: Packer, card: str) -> None:
    """`contents` go in the manifest, and `packer` holds the tensors and models that they name."""
    old_files = replaceable_files(folder)
    has_own_card = (folder / CARD).exists() and CARD not in old_files
    with replacing(folder) as draft:
        draft.mkdir()
        packer.write(draft)
        write_manifest(draft, contents, None if has_own_card else card)
        _set_access(draft, folder)
        if old_files:  # What the user has put beside the old model stays.
            _carry_over(folder, draft, old_files)
    if has_own_card:
        log.warning(f"Kept your {folder / CARD}, which may describe the old model. Check it.")


def _set_access(draft: Path, folder: Path) -> None:
    """What replaces a file or a folder takes its mode. Anything new has the umask's already, except weights.

    safetensors makes those readable by their owner alone, so they take the manifest's mode instead.
    """
    for path in draft.rglob("*"):
        if (old := folder / path.relative_to(draft)).exists():
            copy_access(old, path)
    for path in draft.rglob("*.safetensors"):
        copy_access(draft / SAVED.file, path)


def _carry_over(folder: Path, draft: Path, old_files: set[str]) -> None:
    for path in folder.iterdir():
        name = path.name
        inside = {old.removeprefix(f"{name}/") for old in old_files if old.startswith(f"{name}/")}
        if name in old_files:
            continue
        if inside and path.is_dir():
            _carry_over(path, draft / name, inside)
            continue
        if (draft / name).exists():
            raise InputError(f"Saving would overwrite {path}, which is not part of the old model. Move it.")
        draft.mkdir(exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, draft / name, symlinks=True)
        else:
            shutil.copy2(path, draft / name, follow_symlinks=False)
