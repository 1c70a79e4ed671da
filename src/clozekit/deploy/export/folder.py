"""An export's folder: what it may replace, and the code that goes in it."""

import os
import re
import sys
from importlib.metadata import version
from pathlib import Path
from string import Template

from clozekit import __version__
from clozekit.atomic import check_writable
from clozekit.errors import InputError
from clozekit.runtime.graphs import import_onnxruntime
from clozekit.runtime.manifest import EXPORT, MODEL_FOLDER, Manifest

PACKAGE = "clozekit_runtime"
"""The copy has a name of its own, so that it never hides an installed clozekit."""
_COPIED = (
    "cgroups.py",
    "errors.py",
    "text.py",
    "runtime",
    "web/__init__.py",
    "web/listening.py",
    "web/serve",
)
_SOURCE = Path(__file__).parents[2]


def check_replaceable(folder: Path) -> None:
    """Refuse anything but a new or empty folder, or an export in which the user has done no work."""
    if folder.resolve() == Path.cwd() or os.path.ismount(folder.resolve()):
        raise InputError(
            f"Cannot take the place of {folder}. Name a folder in it, such as {folder / 'deploy'}."
        )
    check_writable(folder.resolve().parent)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not EXPORT.is_in(folder):
        raise InputError(f"Will not overwrite {folder}, which is not an export. Name a new or empty folder.")
    exported = EXPORT.read(folder)["files"]
    for name, checksum in _checksums(folder).items():
        if name not in exported or (checksum != exported[name] and not name.startswith(f"{MODEL_FOLDER}/")):
            raise InputError(
                f"Will not overwrite the export in {folder}: {name} was added or edited. Move that away, or "
                "name another folder."
            )


def write_code(folder: Path, **values: str) -> None:
    """Write the scripts, their requirements and the code that they run. `values` fill their templates."""
    values |= {name: version(name) for name in ("numpy", "tokenizers")}
    if values["method"] == "static":
        values["engine"] = f"model2vec-rs=={version('model2vec-rs')}"
    else:  # Its builds have other names, such as "-gpu".
        values["engine"] = f"onnxruntime=={import_onnxruntime().__version__}"
    values |= {"clozekit": __version__, "python": "{}.{}".format(*sys.version_info)}
    for path in Path(__file__).with_name("templates").glob("*.template"):
        text = Template(path.read_text(encoding="utf-8")).substitute(values)
        (folder / path.stem).write_bytes(text.encode())
    for path in _copied_files():
        target = folder / PACKAGE / path.relative_to(_SOURCE)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(_renamed(path.read_bytes()) if path.suffix == ".py" else path.read_bytes())
    start = f'"""The part of clozekit that this export runs."""\n\n__version__ = "{__version__}"\n'
    (folder / PACKAGE / "__init__.py").write_bytes(start.encode())


def write_manifest(folder: Path, contents: Manifest) -> None:
    """Describe the model, and every file now in `folder`."""
    EXPORT.write(folder, EXPORT.manifest(contents, _checksums(folder)))


def _checksums(folder: Path) -> dict[str, str]:
    """Return those of everything but the manifest and Python's own caches."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir()]
    return {
        path.relative_to(folder).as_posix(): EXPORT.checksum(path) if path.is_file() else ""
        for path in paths
        if path != folder / EXPORT.file and path.parent.name != "__pycache__"
    }


def _copied_files() -> list[Path]:
    paths = [path for name in _COPIED for path in (_SOURCE / name, *(_SOURCE / name).rglob("*"))]
    return [path for path in paths if path.is_file() and path.parent.name != "__pycache__"]


def _renamed(code: bytes) -> bytes:
    return re.sub(rb"^( *from )clozekit\b", rb"\1" + PACKAGE.encode(), code, flags=re.M)
