"""Weka's ARFF, with dense rows."""

import re
from collections.abc import Iterator

from clozekit.errors import InputError
from clozekit.io.formats.text_file import TextFile
from clozekit.io.table import Cells, Table

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)", re.IGNORECASE)
# A row may end in a weight such as {5}, and in a comment.
_VALUE = re.compile(rf"""{_QUOTED}|(?P<end>\{{[\d.]+\}}|%.*)|(?P<stray>['"{{])|[^\s,%]+""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def looks_like_arff(file: TextFile) -> bool:
    return bool(re.match(r"(?:\s|%.*+)*+@relation\s", file.head, re.IGNORECASE))


def arff_table(file: TextFile) -> Table:
    header = tuple(_unquoted(match[1]) for line in file.lines() if (match := _ATTRIBUTE.match(line.lstrip())))

    def rows() -> Iterator[tuple[int, Cells]]:
        lines = enumerate(file.lines(), 1)
        next((line for _, line in lines if line.lstrip().lower().startswith("@data")), None)
        for number, line in lines:
            if not (values := [match for match in _VALUE.finditer(line) if not match["end"]]):
                continue
            if len(values) != len(header) or any(match["stray"] for match in values):
                raise InputError(
                    f"Line {number} of {file.name} should have a value for each of its {len(header)} ARFF "
                    "attributes, with quotes around each text. Sparse rows, in braces, are not read."
                )
            yield number, [None if match[0] == "?" else _unquoted(match[0]) for match in values]

    return Table(file.name, "ARFF", header, rows)


def _unquoted(value: str) -> str:
    if value[0] not in "'\"":
        return value
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])
