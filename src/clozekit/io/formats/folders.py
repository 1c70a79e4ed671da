"""Folders: one with a folder of text files per class, or one with a train and a test split."""

from collections.abc import Iterator
from pathlib import Path

from clozekit.errors import InputError, listing
from clozekit.io import limits
from clozekit.io.formats.text_file import EncodingError, TextFile, extension
from clozekit.io.table import Cells, Table

_SYSTEM_FILES = {"Thumbs.db", "desktop.ini", "__MACOSX"}
_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"}


def split_files(folder: Path) -> tuple[Path, Path | None] | None:
    """A folder's train split and its test split, if any. None for a path that holds no train split."""
    train = _split(folder, "train") if folder.is_dir() else None
    return (train, _split(folder, "test")) if train else None


def _split(folder: Path, name: str) -> Path | None:
    found = [
        path
        for path in _entries(folder)
        # A folder called "train" with no subfolders is a class (beside "bus", say), not a split.
        if path.name.lower().split(".")[0] == name
        and (path.is_file() or any(map(Path.is_dir, _entries(path))))
    ]
    if len(found) > 1:
        raise InputError(
            f"{folder} has several {name} splits: {listing(path.name for path in found)}. Keep one."
        )
    return found[0] if found else None


def folder_table(folder: Path, encoding: str | None) -> Table:
    """One row per file. A file outside the class folders has no label."""
    if splits := split_files(folder):
        raise InputError(f"{folder} holds splits, not classes. Name one of them, such as {splits[0]}.")

    def rows() -> Iterator[tuple[int, Cells]]:
        for number, path in enumerate(_files(folder), 1):
            if extension(path) in _TABLES:
                raise InputError(
                    f"Expected one text per file in {folder}, but {path} is a table. Name that file instead."
                )
            try:
                with TextFile(path, str(path), encoding).open() as file:
                    text = file.read(limits.MAX_FIELD_CHARACTERS + 1)
            except EncodingError:
                if encoding is None:
                    _refuse_mixed_encodings(folder)
                raise
            limits.check_field(len(text), str(path))
            place = path.relative_to(folder)
            yield number, [place.as_posix(), text, place.parts[0] if len(place.parts) > 1 else None]

    return Table(str(folder), "folder per class", ("file", "text", "label"), rows)


def _refuse_mixed_encodings(folder: Path) -> None:
    """Refuse a folder for which no --encoding is right, since it would garble the files that are UTF-8."""
    lines = {path: TextFile(path, str(path), None).lines_beyond_ascii() for path in _files(folder)}
    odd = [path for path, (bad, _) in lines.items() if bad]
    # UTF-16 would garble even the files that are all ASCII.
    is_wide = len(odd) < len(lines) and any(b"\0" in path.read_bytes() for path in odd)
    if is_wide or any(good for bad, good in lines.values() if not bad):
        raise InputError(
            f"The files in {folder} are UTF-8 text but for {listing(map(str, odd), most=5)}. "
            f"Save {'those' if len(odd) > 1 else 'that one'} as UTF-8 too."
        )


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name not in _SYSTEM_FILES)


def _files(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        yield from _files(path) if path.is_dir() else [path]
