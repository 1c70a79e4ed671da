"""A text file, perhaps gzipped, that can be read more than once."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from clozekit.errors import InputError, first_line, listing
from clozekit.io import limits


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def extension(path: Path) -> str:
    """The extension that names the format: ".csv" for "Rows.CSV.gz"."""
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def open_text(path: Path, mode: str, gzipped: bool, **options: Any) -> IO[Any]:
    opener: Any = gzip.open if gzipped else open
    return opener(path, f"{mode}t", newline="", **options)


class EncodingError(InputError):
    pass


class TextFile:
    def __init__(self, path: Path, name: str, encoding: str | None) -> None:
        self.path, self.name, self.encoding = path, name, encoding or "UTF-8"
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise InputError(f"Unknown encoding {encoding!r}. Common ones are cp1252 and utf-16.") from None
        if is_gzipped(path):
            self._check_archive()

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        try:
            with open_text(self.path, "r", is_gzipped(self.path), encoding=self.encoding) as file:
                if file.read(1) != "\N{BYTE ORDER MARK}":
                    file.seek(0)
                yield file
        except UnicodeError as error:
            raise EncodingError(self._encoding_advice()) from error

    def _encoding_advice(self) -> str:
        """Another encoding is advised only if it would not garble what is UTF-8 already."""
        bad, good = self.lines_beyond_ascii()
        if self.encoding == "UTF-8" and good >= len(bad) > 0:
            return (
                f"{self.name} is UTF-8 text but for line{'s' * (len(bad) > 1)} {listing(bad, most=5)}. Type "
                "the broken characters there again, and save the file as UTF-8."
            )
        return (
            f"{self.name} is not {self.encoding} text. Save it as UTF-8, or name the encoding of all the "
            "files that you give with --encoding: files from Windows are often cp1252 or utf-16."
        )

    def lines_beyond_ascii(self) -> tuple[list[int], int]:
        """Return the numbers of those that are not UTF-8, and how many are."""
        bad, good = [], 0
        with open_text(
            self.path, "r", is_gzipped(self.path), encoding="utf-8", errors="surrogateescape"
        ) as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.MAX_FIELD_CHARACTERS), ""), 1):
                if re.search("[\udc80-\udcff]", line):
                    bad.append(number)
                else:
                    good += not line.isascii()
        return bad, good

    def lines(self) -> Iterator[str]:
        """The lines, with their line ends."""
        longest = limits.MAX_FIELD_CHARACTERS
        with self.open() as file:
            for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                if len(line) > longest:
                    limits.check_field(len(line), f"Line {number} of {self.name}")
                yield line

    @cached_property
    def head(self) -> str:
        """Enough of the start to tell the format."""
        with self.open() as file:
            return file.read(1 << 18)

    @property
    def needs_bom(self) -> bool:
        """Whether a UTF-8 copy needs one to open as this file does. Without it, Excel reads a code page."""
        if codecs.lookup(self.encoding).name not in ("utf-8", "utf-8-sig"):
            return True
        with open_text(self.path, "r", is_gzipped(self.path), encoding="utf-8") as file:
            return file.read(1) == "\N{BYTE ORDER MARK}"

    def _check_archive(self) -> None:
        """Unpack the file to check its size, because the size in a gzip trailer wraps at 4 GB."""
        try:
            with gzip.open(self.path) as archive:
                while archive.read(1 << 20):
                    limits.check_unpacked(archive.tell(), self.name)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self.name} is not a whole gzip file: {first_line(error)}.") from error
