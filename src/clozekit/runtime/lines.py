"""An export's `predict.py`: lines of text in, and a line of JSON out for each."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import Any, cast

from clozekit.errors import InputError
from clozekit.runtime.exported import ExportedModel
from clozekit.runtime.rows import Row

_BYTES_AT_ONCE = 1 << 20
_MOST_LINES = 1024


def main(load: Callable[[int | None], ExportedModel], arguments: list[str] | None = None) -> None:
    """`load` takes the number of threads."""
    parser = argparse.ArgumentParser(
        description="Classify each line of standard input, and print a line of JSON for it. A tab "
        "separates the texts of a pair."
    )
    parser.add_argument("--json", action="store_true", help="each line is a JSON string, or a list of them")
    parser.add_argument(
        "--target-accuracy", type=float, metavar="SHARE", help="add needs_review, for a target such as 0.95"
    )
    parser.add_argument("--explain", action="store_true", help="add runner_up, reason and words")
    parser.add_argument("--threads", type=int, metavar="N", help="default: one for each core that it may use")
    options = parser.parse_args(arguments)
    try:
        model = load(options.threads)
        blank = dict.fromkeys(["prediction", "confidence"])
        if options.target_accuracy is not None:
            print(model.review_cutoff(options.target_accuracy).message, file=sys.stderr)
            blank["needs_review"] = True
        if options.explain:
            blank |= dict.fromkeys(["runner_up", "reason", "words"])
        for rows in _rows(cast(BufferedIOBase, sys.stdin.buffer), len(model.fields_), options.json):
            asked = [row for row in rows if row], options.target_accuracy
            answers = iter(model.explanations(*asked) if options.explain else model.answer(*asked).records())
            print("\n".join(json.dumps(next(answers) if row else blank) for row in rows), flush=True)
    except InputError as error:
        parser.exit(2, f"{error}\n")
    except BrokenPipeError:  # As from `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _rows(stream: BufferedIOBase, width: int, is_json: bool) -> Iterator[list[Row]]:
    """Batches that start with one row and grow, so that the first answer comes at once.

    None waits for more input, so another program can ask a line at a time.
    """
    number, most = 0, 1
    for lines in _arrived_lines(stream):
        rows: list[Row] = []
        for line in lines:
            number += 1
            try:
                rows.append(_row(line.decode("utf-8-sig").removesuffix("\r"), width, is_json))
            except (ValueError, RecursionError) as error:
                yield from filter(None, [rows])  # The lines before it are still answered.
                raise InputError(f"Line {number} cannot be read: {error}.") from error
            if len(rows) == most:
                yield rows
                rows, most = [], min(4 * most, _MOST_LINES)
        yield from filter(None, [rows])


def _arrived_lines(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    unfinished = b""
    while block := stream.read1(_BYTES_AT_ONCE):
        *lines, unfinished = (unfinished + block).split(b"\n")
        yield lines
    if unfinished:
        yield [unfinished]


def _row(line: str, width: int, is_json: bool) -> Row:
    """Empty where a text is blank, which gets no prediction."""
    if not line.strip():
        return ()
    texts: Any = json.loads(line) if is_json else line.split("\t") if width > 1 else line
    texts = texts if isinstance(texts, list) else [texts]
    if len(texts) != width or not all(isinstance(text, str) for text in texts):
        form = "in a list" if is_json else "with a tab between them"
        raise ValueError("the model takes " + ("one string" if width == 1 else f"{width} texts, {form}"))
    return tuple(texts) if all(text.strip() for text in texts) else ()
