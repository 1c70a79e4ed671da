"""Files with one text per line: plain, after a one-word label, or with fastText's `__label__` marks."""

import re
from collections.abc import Iterator

from clozekit.io.formats.text_file import TextFile
from clozekit.io.table import Cells, Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def lines_table(file: TextFile) -> Table:
    def rows() -> Iterator[tuple[int, Cells]]:
        return enumerate(([line.rstrip("\r\n")] for line in file.lines()), 1)

    return Table(file.name, "plain lines", ("text",), rows)


def label_first_table(file: TextFile) -> Table:
    def rows() -> Iterator[tuple[int, Cells]]:
        for number, line in enumerate(file.lines(), 1):
            yield number, [*line.strip().split(maxsplit=1), None, None][:2]

    return Table(file.name, "lines with the label first", ("label", "text"), rows)


def looks_like_fasttext(file: TextFile) -> bool:
    return bool(_LABEL.search(file.head))


def fasttext_table(file: TextFile) -> Table:
    def rows() -> Iterator[tuple[int, Cells]]:
        for number, line in enumerate(file.lines(), 1):
            labels = _LABEL.findall(line)
            yield number, [_LABEL.sub("", line).strip(), labels if len(labels) > 1 else "".join(labels)]

    return Table(file.name, "fastText", ("text", "label"), rows)
