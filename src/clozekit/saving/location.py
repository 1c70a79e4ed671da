"""Where a saved or an exported model is: in a folder, or on the hub, from which it is downloaded."""

import os
import re
from pathlib import Path, PurePosixPath

from clozekit.errors import InputError
from clozekit.runtime.manifest import EXPORT, model_files
from clozekit.saving.manifest import SAVED, read_manifest

_HUB_ID = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)


def model_folder(name: str | os.PathLike[str]) -> Path:
    """A string "owner/name" is a hub id unless `owner` is a folder here.

    So a slip in "models/mine" never fetches a stranger's model.
    """
    match = _HUB_ID.fullmatch(name) if isinstance(name, str) else None
    if match is None or os.path.lexists(match["owner"]):
        return Path(name)
    return _downloaded(match["repository"], match["revision"])


def _downloaded(repository: str, revision: str | None) -> Path:
    """The files that the manifest lists, all of one commit. The cache names their folder for the commit."""
    from clozekit.models.hub import (
        UnreachableError,
        cannot_load,
        fetch,
    )  # The hub's client is slow to import.

    try:
        path = fetch(repository, SAVED.file, revision) or fetch(repository, EXPORT.file, revision)
    except UnreachableError:  # With no network, the cache may still hold an export.
        path = fetch(repository, EXPORT.file, revision)
    if path is None:
        raise cannot_load(repository, f"clozekit did not save it, for it has no {SAVED.file}.")
    folder = path.parent
    files = read_manifest(folder)["files"] if path.name == SAVED.file else model_files(EXPORT.read(folder))
    for file in files:
        if PurePosixPath(file).is_absolute() or re.search(r"\.\.|[\\:]", file):
            raise InputError(f"The model {repository} lists a file outside its own folder: {file}.")
        if fetch(repository, file, folder.name) is None:
            raise cannot_load(repository, f"its {file} was not uploaded. Upload the whole folder.")
    return folder
