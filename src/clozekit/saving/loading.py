"""Finding and opening a saved or an exported model. torch is imported only for a model that needs it."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from clozekit import registry
from clozekit.errors import InputError
from clozekit.registry import Estimator
from clozekit.runtime.manifest import EXPORT, model_files
from clozekit.saving.manifest import SAVED, read_manifest

if TYPE_CHECKING:
    from clozekit.runtime.exported import ExportedModel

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


def load(folder: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Estimator:
    """Open a model that `save` or `export` wrote. It runs no code from the folder.

    Parameters
    ----------
    folder : str or path
        The model's folder, which needs no network. Or its id on the Hugging Face Hub, as in "owner/name" or
        "owner/name@revision".
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" takes the first that works of CUDA, MPS and the CPU.
    precision : {"auto", "fp32", "bf16", "int8"}, default="auto"
        "auto" is bf16 where the hardware has instructions for it, and else fp32.

    Returns
    -------
    estimator
        The fitted estimator, of the class that was saved. An export has the methods that predict, and no
        others.
    """
    path = model_folder(folder)
    return (_exported if EXPORT.is_in(path) else _saved)(path, device, precision)


def load_to_predict(name: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Estimator:
    """Open a model as `load` does, for a caller that only predicts. Its usual kinds then start sooner."""
    folder = model_folder(name)
    manifest = read_manifest(folder) if SAVED.is_in(folder) else {}
    if manifest.get("method") in ("static", "student") and "review" in manifest["state"]:
        from clozekit.saving.students import open_student

        if student := open_student(folder, manifest, device, precision):
            return student
    if manifest.get("method") == "blend":
        views = {view["$view"]["id"] for view in manifest["network"]["views"]}
        # A user's own view may call the Transformers model.
        return _saved(folder, device, precision, may_be_bare=views <= registry.VIEWS.keys())
    return load(folder, device, precision)


def _saved(folder: Path, device: str, precision: str, may_be_bare: bool = False) -> Estimator:
    manifest = read_manifest(folder)
    with ThreadPoolExecutor(1) as thread:  # The checksums take one core while the imports take another.
        checked = thread.submit(SAVED.check_files, folder, manifest["files"])
        from clozekit.models.hardware import Hardware
        from clozekit.saving.opening import open_estimator

        method = registry.methods.saved_class(manifest["method"])
        hardware = Hardware.choose(device, precision)
        checked.result()
    estimator = open_estimator(method, folder, manifest, hardware, may_be_bare)
    return estimator.set_params(device=device, precision=precision)


def _exported(folder: Path, device: str, precision: str) -> "ExportedModel":
    from clozekit.runtime.exported import ExportedModel

    model = ExportedModel(folder)
    if device not in ("auto", "cpu") or precision not in ("auto", model.precision):
        raise InputError(
            f"{folder} is an export, which runs on the CPU in {model.precision}. Leave out the device and "
            "the precision, or name the saved model."
        )
    return model
