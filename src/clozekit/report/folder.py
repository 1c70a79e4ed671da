"""Putting a report's files into a folder that may also hold an older report, and the user's own files."""

from hashlib import sha256
from pathlib import Path

from clozekit.atomic import replacing, write_text

MANIFEST = ".report-files"
"""The digest and name of each file that the report wrote, as `sha256sum` prints them."""
SELECTION_FOLDER = "selection"
"""In a study's folder, the place of a report that shows less than the study's own."""


def publish(files: dict[str, bytes], folder: Path) -> None:
    """Write the files, and delete the tables and plots of an older report that nobody has changed since."""
    manifest = folder / MANIFEST
    older = set(manifest.read_text("utf-8", errors="replace").splitlines()) if manifest.is_file() else set()
    current = {_line(name, content) for name, content in files.items()}
    # Listed before they are written, so that an interrupted call leaves no file unaccounted for.
    write_text(manifest, "\n".join(sorted(older | current)) + "\n")
    for name, content in files.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != content:
            with replacing(path) as draft:
                draft.write_bytes(content)

    listed = {line.partition("  ")[2] for line in older}
    for path in [*folder.glob("tables/*"), *folder.glob("plots/*")]:
        name = path.relative_to(folder).as_posix()
        if name in listed - files.keys() and path.is_file() and _line(name, path.read_bytes()) in older:
            path.unlink(missing_ok=True)
    write_text(manifest, "\n".join(sorted(current)) + "\n")


def _line(name: str, content: bytes) -> str:
    return f"{sha256(content).hexdigest()}  {name}"
