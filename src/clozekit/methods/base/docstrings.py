"""Letting an estimator's docstring inherit what its base class documents, so that each is written once."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_HEADING = re.compile(r"\n\n(\w+)\n-+\n")
_ENTRY = re.compile(r"^((\w+) : .*(?:\n .*)*)", re.MULTILINE)
"""A line "name : type", and the indented lines below it."""


def inherit_docs(kind: Class) -> Class:
    """Add the base class's Parameters and Attributes to the docstrings of a class and of its `fit`.

    An entry of the class's own replaces the inherited one of that name. Put this above `@dataclass`.
    """
    base = kind.__mro__[1]
    kind.__doc__ = _merged(kind.__doc__, base.__doc__, first=_positional(kind))
    if (fit := vars(kind).get("fit")) and hasattr(base, "fit"):
        fit.__doc__ = _merged(fit.__doc__, base.fit.__doc__, first=_positional(fit))
    return kind


def _merged(own: str | None, inherited: str | None, first: Sequence[str]) -> str:
    """Return `own` with the entries that only `inherited` has. Those that `first` names lead, in order."""
    (summary, sections), (_, inherited_sections) = _parsed(own), _parsed(inherited)
    tables = {}
    for title in "Parameters", "Attributes":
        ours, theirs = (_entries(each.pop(title, "")) for each in (sections, inherited_sections))
        entries = theirs | ours
        names = dict.fromkeys([*first, *ours, *theirs])
        tables[title] = "\n".join(entries[name] for name in names if name in entries)
    headed = [f"{title}\n{'-' * len(title)}\n{body}" for title, body in (tables | sections).items() if body]
    return "\n\n".join([summary, *headed])


def _parsed(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Split a NumPy-style docstring into its opening text and its sections by title."""
    summary, *rest = _HEADING.split(inspect.cleandoc(docstring or ""))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _entries(section: str) -> dict[str, str]:
    return {name: entry for entry, name in _ENTRY.findall(section)}


def _positional(function: Callable[..., object]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
