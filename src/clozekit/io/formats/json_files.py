"""JSON and JSON Lines."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from clozekit.errors import InputError, listing
from clozekit.io import limits
from clozekit.io.formats.text_file import TextFile, extension
from clozekit.io.layout.header import grid_table
from clozekit.io.layout.names import KNOWN_NAMES, name_key
from clozekit.io.nested.paths import as_list, lookup
from clozekit.io.table import Cells, JsonNumber, ReadOptions, Table
from clozekit.text import Json

Items = Iterator[tuple[int, Json]]

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
_SPLITS = {"train", "test", "dev", "val", "valid", "validation"}
_DECODER = json.JSONDecoder(strict=False, parse_float=JsonNumber)
_SPACE = re.compile(r"\s*")
_AFTER_ITEM = re.compile(r"\s*([,\]])")


def looks_like_json(file: TextFile) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', file.head))


def json_table(file: TextFile, expected: Sequence[str], options: ReadOptions) -> Table:
    table_of, split = partial(_table, expected=expected, header_rows=options.header_rows), options.split
    if _is_json_lines(file):
        return table_of(file.name, "JSON Lines", partial(_lines, file))
    if file.head.lstrip().startswith("["):
        return table_of(file.name, "JSON", partial(_array, file))
    with file.open() as stream:
        document = _parse(stream.read(), file.name)
    name, splits = file.name, _split_keys(document)
    notices: tuple[str, ...] = ()
    if splits:
        if split not in splits:
            raise InputError(f"{name} has no {split} split, only {listing(document)}. Rename one to {split}.")
        if split == "train" and (others := [key for key in document if key.lower() not in ("train", "test")]):
            notices = (f"only the keys train and test are read, not {listing(others)}.",)
        name, document = f"{splits[split]!r} in {name}", document[splits[split]]
    items = partial(enumerate, _unwrapped(document, name, expected), 1)
    # A split's list of [text, label] pairs has no header, however short its first text.
    table = table_of(name, "JSON", items, guess_header=not isinstance(document, list))
    return replace(table, notices=table.notices + notices, splits=tuple(splits))


def _split_keys(document: Json) -> dict[str, str]:
    """Each split's key, if the document holds a train split and another."""
    items = document.items() if isinstance(document, dict) else []
    keys = {
        key.lower(): key
        for key, rows in items
        if key.lower() in _SPLITS and isinstance(rows, list | dict) and rows
    }
    return keys if "train" in keys and len(keys) > 1 else {}


def _table(
    name: str,
    format: str,
    items: Callable[[], Items],
    expected: Sequence[str],
    header_rows: int | None,
    guess_header: bool = True,
) -> Table:
    first: Json = next((item for _, item in items() if item is not None), {})
    if spacy_rows := _spacy_rows(first):
        first, items = spacy_rows[0], partial(_from_spacy, items)
    if isinstance(first, list):
        grid = partial(_all_of, list, items, name)
        return grid_table(name, format, grid, expected, header_rows, guess_header=guess_header)
    if isinstance(first, str):
        texts = partial(_all_of, str, items, name)
        return Table(name, format, ("text",), lambda: ((number, [text]) for number, text in texts()))
    records = partial(_all_of, dict, items, name)
    keys = tuple({key: None for _, record in records() for key in record})

    def rows() -> Iterator[tuple[int, Cells]]:
        return ((number, [record.get(key) for key in keys]) for number, record in records())

    return Table(name, format, keys, rows)


def _spacy_rows(item: Json) -> list[Json]:
    """The rows in one of spaCy's `[text, {"cats": ...}]` pairs, or in a document of its version 2 format."""
    match item:
        case [str(text), {"cats": _} as annotations]:
            return [{"text": text, **annotations}]
        case {"paragraphs": [{"raw": _, "cats": _}, *_] as paragraphs}:
            return list(paragraphs)
    return []


def _from_spacy(items: Callable[[], Items]) -> Items:
    return enumerate((row for _, item in items() for row in _spacy_rows(item) or [item]), 1)


def _all_of(kind: type, items: Callable[[], Items], name: str) -> Items:
    for number, item in items():
        if not isinstance(item, kind | None):
            raise InputError(f"Row {number} of {name} should be {_KINDS[kind]}, not {json.dumps(item)[:40]}.")
        yield number, item or kind()


def _is_json_lines(file: TextFile) -> bool:
    """The content decides, because JSON Lines is often named .json, and JSON sometimes .jsonl."""
    first, _, rest = file.head.lstrip().partition("\n")
    if not first.startswith("[") and first.strip() != "{" and extension(file.path) in (".jsonl", ".ndjson"):
        return True
    try:
        _DECODER.decode(first)
    except (ValueError, RecursionError):
        return False
    return bool(rest.strip())


def _parse(text: str, name: str, first_line: int = 1) -> Json:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(
            f"Line {line} of {name} is not valid JSON: {error.msg} (column {error.colno})."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Line {first_line} of {name} has JSON too deep or a number too long to read."
        ) from error


def _lines(file: TextFile) -> Items:
    for number, line in enumerate(file.lines(), 1):
        if not line.isspace():
            yield number, _parse(line, file.name, number)


def _array(file: TextFile) -> Items:
    """An array's items one at a time, since `json.load` would hold them all.

    ijson streams too, but it refuses NaN (which Python's `json.dump` writes for a missing value) and raw
    line breaks in strings, and it changes lone surrogates, which `predict` must write back as they came.
    """
    with file.open() as stream:
        text, position, number = stream.read(len(file.head)).lstrip(), 1, 1
        while True:
            start = _SPACE.match(text, position).end()  # type: ignore[union-attr]
            if text.startswith("]", start):
                break
            try:
                item, end = _DECODER.raw_decode(text, start)
                after = _AFTER_ITEM.match(text, end)
            except (ValueError, RecursionError):
                after = None
            if after:
                yield number, item
                position, number = after.end() if after[1] == "," else after.start(1), number + 1
            elif len(text) - start <= limits.MAX_FIELD_CHARACTERS and (more := stream.read(1 << 18)):
                text, position = text[start:] + more, 0
            else:
                raise InputError(
                    f"Row {number} of {file.name} is not valid JSON, is cut short, or is longer than the "
                    f"limit of {limits.MAX_FIELD_CHARACTERS:,} characters. "
                    f"It starts {text[start : start + 40]!r}."
                )
        if (text[start + 1 :] + stream.read(1 << 18)).strip():
            raise InputError(
                f"{file.name} goes on after the end of its JSON array. Put all rows in one array."
            )


def _unwrapped(document: Json, name: str, expected: Sequence[str]) -> list[Json]:
    """The rows in a JSON object: under one key, as one list or mapping per column, or the object itself."""
    if not isinstance(document, dict):
        return as_list(document)
    if (examples := lookup(document, "rasa_nlu_data.common_examples")) is not None:
        return as_list(examples)
    if isinstance(document.get("data"), dict) and "annotations" in document:  # One task from Label Studio.
        return [document]
    if {"columns", "data"} <= document.keys() and isinstance(document["data"], list):
        return [document["columns"], *document["data"]]
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    has_column_names = bool(set(map(name_key, document)) & (KNOWN_NAMES | set(map(name_key, expected))))
    all_lists = all(isinstance(value, list) for value in values)
    if len(lists) == 1:
        return lists[0]
    if has_column_names and all_lists and len(set(map(len, values))) == 1:
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if has_column_names and not lists and not all_lists:
        if not all(isinstance(value, dict) for value in values):
            return [document]
        indexes = {index: None for column in values for index in column}
        return [{key: column.get(index) for key, column in document.items()} for index in indexes]
    raise InputError(
        f"Expected one list of rows in {name}, but found an object with the keys {listing(document)}. "
        'Write it as [{"text": ..., "label": ...}, ...].'
    )
