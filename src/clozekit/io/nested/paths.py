"""Dotted paths, such as `data.text` or `answers.0.label`, to values inside a row."""

from collections.abc import Iterator

from clozekit.text import Json


def lookup(value: Json, path: str) -> Json:
    """The value at `path`, or None. In a list, a number picks an item from 0, and a key is read from each."""
    if not path:
        return value
    if isinstance(value, dict):
        # A key may hold dots itself, so the longest one that starts the path is taken.
        key = max((key for key in value if f"{path}.".startswith(f"{key}.")), key=len, default=None)
        return None if key is None else lookup(value[key], path[len(key) + 1 :])
    if not isinstance(value, list):
        return None
    first, _, rest = path.partition(".")
    if first.isdecimal():
        return lookup(value[int(first)], rest) if int(first) < len(value) else None
    found = [each for item in value for each in as_list(lookup(item, path))]
    return found[0] if len(found) == 1 else found or None


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [] if value is None else [value]


def leaf_paths(value: Json, path: str) -> Iterator[str]:
    """The paths to the strings and numbers inside `value`, which is itself at `path`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaf_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from leaf_paths(item, path)
    elif value is not None:
        yield path
