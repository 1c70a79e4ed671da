"""The JSON file that describes a saved model or an export, and has its other files' checksums."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clozekit.errors import InputError
from clozekit.runtime.predictor import Predictor

Manifest = dict[str, Any]
State = dict[str, Any]
"""What is stored of one part of a model, by name, and what rebuilds that part."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of model folder."""

    id: str
    version: int
    file: str
    """The manifest's name."""
    noun: str
    made: str
    """For messages, such as "a saved model" and "saved"."""
    if_newer: str
    """What to do with a folder of a later version."""
    ignores_line_ends: bool = False
    """Whether a text file still passes once Git has rewritten its line ends."""

    def is_in(self, folder: str | os.PathLike[str]) -> bool:
        return Path(folder, self.file).is_file()

    def manifest(self, contents: Manifest, files: Mapping[str, str]) -> Manifest:
        """Return the manifest of a model, given its files' checksums."""
        return {"format": self.id, "format_version": self.version, **contents, "files": files}

    def write(self, folder: Path, manifest: Manifest) -> None:
        (folder / self.file).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")

    def read(self, folder: Path) -> Manifest:
        """Return the manifest, checked only as far as its files, so that a damaged model can be replaced."""
        if not self.is_in(folder):
            problem = f"it has no {self.file}" if folder.is_dir() else "there is no such folder"
            raise InputError(f"{folder} is not {self.noun}: {problem}.")
        try:
            manifest = json.loads((folder / self.file).read_bytes())
            is_newer = manifest["format_version"] > self.version
            if not is_newer and (manifest["format"] != self.id or not isinstance(manifest["files"], dict)):
                raise ValueError(manifest["format"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self.damaged(folder, f"{self.file} cannot be read") from error
        if is_newer:
            raise InputError(
                f"The model in {folder} was {self.made} by a newer clozekit (format "
                f"{manifest['format_version']}; this one reads up to {self.version}). {self.if_newer}"
            )
        return manifest

    def check_files(self, folder: Path, files: Mapping[str, str]) -> None:
        """Raise `InputError` unless each of the files has its checksum."""
        for name, expected in files.items():
            if not (folder / name).is_file():
                raise self.damaged(folder, f"{name} is missing")
            if self.checksum(folder / name) != expected:
                raise self.damaged(folder, f"{name} has changed since it was {self.made}")

    def checksum(self, path: Path) -> str:
        crc, drops_returns = 0, self.ignores_line_ends and path.suffix != ".safetensors"
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                crc = zlib.crc32(block.replace(b"\r", b"") if drops_returns else block, crc)
        return f"{crc:08x}"

    def damaged(self, folder: Path, problem: str) -> InputError:
        return InputError(f"The {self.made} model in {folder} is damaged: {problem}.")


EXPORT = Format(
    id="clozekit-export",
    version=2,
    file="export.json",
    noun="an exported model",
    made="exported",
    if_newer="Upgrade clozekit, or run the export's own scripts.",
)
MODEL_FOLDER = "model"
"""An export's graphs, weights and tokenizers. Its other files are code, which users may edit."""


def model_files(manifest: Manifest) -> dict[str, str]:
    """Return the checksums of an export's files that are not code."""
    return {name: each for name, each in manifest["files"].items() if name.startswith(f"{MODEL_FOLDER}/")}


def task_state(model: Predictor) -> Manifest:
    """Return what a model takes and gives, as both kinds of manifest have it."""
    return {
        "classes": model.classes_.tolist(),
        "class_type": "str" if model.classes_.dtype.kind == "U" else model.classes_.dtype.name,
        "multi_label": model.multi_label_,
        "fields": list(model.fields_),
        "joined_columns": list(model.joined_columns_),
    }


def set_task(model: Predictor, manifest: Manifest) -> None:
    """Give a model what `task_state` took."""
    model.classes_ = np.array(manifest["classes"], dtype=manifest["class_type"])
    model.fields_, model.multi_label_ = tuple(manifest["fields"]), manifest["multi_label"]
    model.joined_columns_ = tuple(manifest["joined_columns"])
