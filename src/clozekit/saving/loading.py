"""Opening a saved or an exported model. torch is imported only for a model that needs it."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from clozekit import registry
from clozekit.errors import InputError
from clozekit.runtime.manifest import EXPORT
from clozekit.saving.location import model_folder
from clozekit.saving.manifest import SAVED, read_manifest


def load(folder: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Any:
    """Open a model that `save` or `export` wrote. It runs no code from the folder.

    Parameters
    ----------
    folder : str or path
        The model's folder, which needs no network. Or its id on the Hugging Face Hub, as in "owner/name" or
        "owner/name@revision".
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" takes the first there is of CUDA, MPS and the CPU.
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


def _saved(folder: Path, device: str, precision: str) -> Any:
    manifest = read_manifest(folder)
    with ThreadPoolExecutor(1) as thread:  # The checksums take one core while the imports take another.
        checked = thread.submit(SAVED.check_files, folder, manifest["files"])
        from clozekit.models.hardware import Hardware
        from clozekit.saving.opening import open_estimator

        method = registry.methods.saved_class(manifest["method"])
        hardware = Hardware.choose(device, precision)
        checked.result()
    return open_estimator(method, folder, manifest, hardware).set_params(device=device, precision=precision)


def _exported(folder: Path, device: str, precision: str) -> Any:
    from clozekit.runtime.exported import ExportedModel

    model = ExportedModel(folder)
    if device not in ("auto", "cpu") or precision not in ("auto", model.precision):
        raise InputError(
            f"{folder} is an export, which runs on the CPU in {model.precision}. Leave out the device and "
            "the precision, or name the saved model."
        )
    return model
