"""A fitted estimator to a saved model's folder, and back."""

import shutil
from pathlib import Path

import numpy as np

from clozekit import __version__, registry
from clozekit.atomic import copy_access, replacing
from clozekit.errors import InputError, first_line
from clozekit.memory import is_out_of_memory
from clozekit.models.hardware import Hardware
from clozekit.progress import log
from clozekit.registry import Estimator
from clozekit.runtime.encoder import Floats
from clozekit.runtime.manifest import Manifest, set_task, task_state
from clozekit.saving.card import model_card
from clozekit.saving.manifest import CARD, SAVED, replaceable_files, write_manifest
from clozekit.saving.packing import Packer, Unpacker
from clozekit.saving.privacy import stored_review
from clozekit.saving.schema import ESTIMATOR, STORED_APART, own_attributes, set_state, state_of


def write_folder(folder: Path, contents: Manifest, packer: Packer, card: str) -> None:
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


def save(
    estimator: Estimator, folder: Path, label_column: str | None = None, include_base: bool = False
) -> None:
    """`label_column` is the one that `clozekit fit` was told to read, for `evaluate` to prefer."""
    if (method := registry.method_id(type(estimator))) is None:
        raise registry.unregistered(type(estimator))
    packer, state = Packer(include_base), state_of(estimator, ESTIMATOR)
    if "review" in state:
        state["review"] = stored_review(estimator)
    own = own_attributes(estimator, [*ESTIMATOR.values(), *STORED_APART])
    contents = {
        "clozekit_version": __version__,
        "method": method,
        **task_state(estimator),
        "label_column": label_column,
        "network": packer.pack(estimator.network_.state(), "network"),
        "state": packer.pack(state, "state"),
        "attributes": packer.pack(own, type(estimator).__name__),
        "settings": packer.pack_settings(estimator),
    }
    if not getattr(estimator, "base_url", None):  # Saving sends no request.
        _check_that_it_would_load(estimator, contents, packer)
    write_folder(folder, contents, packer, model_card(estimator, method))


def restore(method: type[Estimator], contents: Manifest, unpacker: Unpacker) -> Estimator:
    """Return the estimator that `contents` describe, with its `network_`."""
    settings = unpacker.unpack(contents["settings"])
    estimator = method(**settings)
    # A setting that was added since the model was saved gets the value that describes its fit.
    former, added = getattr(method, "former_defaults", {}), estimator.get_params().keys() - settings.keys()
    estimator.set_params(**{name: former[name] for name in added & former.keys()})
    set_task(estimator, contents)
    network, state, own = (unpacker.unpack(contents[part]) for part in ("network", "state", "attributes"))
    set_state(estimator, ESTIMATOR, state, own)
    estimator.network_ = estimator.restore_network(network)
    return estimator


def sample_logits(estimator: Estimator) -> Floats:
    row = ("The film was good, and the bill was late.",) * len(estimator.fields_)
    return estimator.network_.read([row], with_vectors=False).logits


def _check_that_it_would_load(estimator: Estimator, contents: Manifest, packer: Packer) -> None:
    """A method's own code may keep something where saving does not look. Now is the time to find that out."""
    advice = (
        "Build the prompt with make_prompt, from settings that have not changed since the fit. Keep a "
        "prompt's tensors as parameters or buffers, and what a view learns in attributes that end in _."
    )
    backbones = estimator.network_.backbones
    with (backbones[0].hardware if backbones else Hardware.choose("cpu")).seeded(0):
        try:
            copy = restore(type(estimator), contents, packer.unpacker())
            is_same = type(copy.network_) is type(estimator.network_) and np.allclose(
                sample_logits(copy), sample_logits(estimator), atol=1e-3, equal_nan=True
            )
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"This model could not be loaded again ({first_line(error)}). {advice}"
            ) from error
    if not is_same:
        raise InputError(f"This model would give other answers once loaded, so it was not saved. {advice}")
