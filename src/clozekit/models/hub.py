"""A model's files: those of a folder, or those of a hub repository, which are downloaded to its cache."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import tqdm, validate_repo_id

from clozekit import progress
from clozekit.errors import InputError, first_line
from clozekit.models.known import KNOWN_MODELS

Name = str | os.PathLike[str]
"""A folder, or a hub name."""

CARD = "README.md"
LOCAL_PATH = "<local path>"
"""What a saved model's settings hold in the place of a path."""
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""In the order that Transformers prefers."""
_MEGABYTE = 10**6


class UnreachableError(InputError):
    """A file is not in the cache, and the hub gave no answer about it."""


def is_folder(name: Name) -> bool:
    try:
        return Path(name).is_dir()
    except OSError as error:
        raise cannot_load(name, f"{error.strerror}.") from error


def is_hub_name(name: Name) -> bool:
    """Whether a model is looked for on the hub: the name has that form, and no folder here has it."""
    try:
        validate_repo_id(os.fspath(name))
    except errors.HFValidationError:
        return False
    return not is_folder(name)


def find(name: Name, file: str) -> Path | None:
    """Where one of a model's files is on disk, or None if the model has no such file."""
    if is_folder(name):
        return path if (path := Path(name, file)).is_file() else None
    return fetch(os.fspath(name), file, _commit(os.fspath(name)))


def find_card(name: Name) -> Path | None:
    """A model's card, if it is on disk. It never asks the hub."""
    return find(name, CARD) if is_folder(name) else _downloaded(name, CARD)


def is_downloaded(name: Name) -> bool:
    """Whether this is the name of a hub model in the cache, and not that of a folder, past or present."""
    return not is_folder(name) and any(_downloaded(name, file) for file in ("config.json", "modules.json"))


def find_weights(name: Name, subfolder: str = "") -> Path:
    """The file of weights, or the index of its shards. It shows the progress of what it has to download."""
    files = [Path(subfolder, file).as_posix() for file in _WEIGHTS]
    if not is_folder(name):  # With no network, only a file in the cache can be found.
        files.sort(key=lambda file: not isinstance(_cached(os.fspath(name), file, model_revision(name)), str))
    for file in files:
        if path := find(name, file):
            if path.suffix == ".json":
                for shard in sorted(set(json.loads(path.read_bytes())["weight_map"].values())):
                    find(name, Path(subfolder, shard).as_posix())
            with suppress(InputError):  # It names the licence, which a saved model's own card passes on.
                find(name, CARD)
            return path
    raise cannot_load(name, f"it has no {Path(subfolder, _WEIGHTS[0]).as_posix()} or pytorch_model.bin.")


def model_revision(name: Name) -> str:
    """What identifies the weights: the hub's commit, or a digest of a folder's files."""
    if not is_folder(name):
        return _commit(os.fspath(name))
    files = sorted(path.resolve() for path in Path(name).iterdir() if path.is_file())
    return _files_digest(tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in files))


def cannot_load(name: Name, reason: str) -> InputError:
    return InputError(f"Cannot load the model {name}: {reason}")


def no_config(name: Name) -> InputError:
    return cannot_load(name, "it has no config.json. Choose a model in the format of Transformers.")


@lru_cache
def _commit(repository: str) -> str:
    """One process keeps to one commit of a hub model. The cache names a model's folder for its commit."""
    if repository in KNOWN_MODELS:
        return KNOWN_MODELS[repository].commit
    path = fetch(repository, "config.json") or fetch(repository, "modules.json")
    if path is None:
        raise no_config(repository)
    return path.parent.name


def _cached(repository: str, file: str, commit: str) -> object:
    """The file's path, or a mark that the commit has no such file, or None if the cache does not know."""
    return try_to_load_from_cache(repository, file, revision=commit)


def _downloaded(name: Name, file: str) -> Path | None:
    known = KNOWN_MODELS.get(os.fspath(name))
    try:
        cached = _cached(os.fspath(name), file, known.commit if known else "main")
    except errors.HFValidationError:  # It was a folder, which has gone since.
        return None
    return Path(cached) if isinstance(cached, str) else None


def fetch(repository: str, file: str, revision: str | None = None) -> Path | None:
    """A repository's file, or None if it has no such file. A commit's files are downloaded only once."""
    is_commit = bool(re.fullmatch("[0-9a-f]{40}", revision or ""))
    if is_commit and (cached := _cached(repository, file, str(revision))):
        return Path(cached) if isinstance(cached, str) else None
    try:
        with _download_bar(repository, file) as bar:
            return Path(hf_hub_download(repository, file, revision=revision, tqdm_class=bar))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.HFValidationError as error:
        reason = "there is no such folder. Check the spelling."
        if repository == LOCAL_PATH:
            reason = "a saved model keeps no path. To fit it again, name its base models with set_params."
        raise cannot_load(repository, reason) from error
    except errors.GatedRepoError as error:
        advice = f"Ask for access at {constants.ENDPOINT}/{repository}, then log in with `hf auth login`."
        raise cannot_load(repository, f"it is gated. {advice}") from error
    except errors.RevisionNotFoundError as error:
        raise cannot_load(repository, f"it has no branch, tag or commit {revision!r}.") from error
    except errors.RepositoryNotFoundError as error:
        advice = "Check the spelling, or log in with `hf auth login` if it is private."
        raise cannot_load(repository, f"there is no such folder, and no such hub model. {advice}") from error
    except errors.LocalEntryNotFoundError as error:
        # A mirror may leave out the header by which the hub says that a known commit lacks a file.
        if is_commit and getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
            return None
        message = f"Cannot load the model {repository}: its {file} is not downloaded, and {_no_answer(error)}"
        raise UnreachableError(message) from error
    except Exception as error:  # A broken transfer raises whatever the hub's HTTP or Xet client does.
        raise cannot_load(repository, f"the download of {file} failed. ({first_line(error)})") from error


def _no_answer(error: Exception) -> str:
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set. Unset it, or give a folder."
    if isinstance(error.__cause__, errors.HfHubHTTPError):
        status = error.__cause__.response.status_code
        advice = "Check that your token may read it." if status == 403 else "Try again later."
        return f"the hub answered with status {status}. {advice}"
    return "the hub cannot be reached. Check the network, or give a folder."


@contextmanager
def _download_bar(repository: str, file: str) -> Iterator[type[tqdm]]:
    """A class for the hub to report to in the place of its own bars. Only weights are worth showing."""
    bars: list[tqdm] = []

    class Bar(tqdm):
        def __init__(self, *, total: int | None = None, initial: int = 0, **options: object) -> None:
            super().__init__(disable=True)
            self._bytes, self._advance = 0, None
            # Xet makes a second bar for the same file.
            if not bars and file.endswith((".safetensors", ".bin", ".onnx")):
                size = total // _MEGABYTE if total else None
                if not progress.has_bars():
                    amount = f", {size:,} MB" if size else ""
                    progress.log.warning(f"Downloading {repository} ({file}{amount}).")
                self._advance = stack.enter_context(progress.bar(f"Downloading {repository} (MB)", size))
                self.update(initial)
            bars.append(self)

        def update(self, n: int = 1) -> None:
            if self._advance:
                self._advance((self._bytes + n) // _MEGABYTE - self._bytes // _MEGABYTE)
            self._bytes += n

    with ExitStack() as stack:
        yield Bar


@lru_cache
def _files_digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    """The times and sizes are there to tell the cache when a file has changed."""
    digest = hashlib.sha256()
    for path, _, _ in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
