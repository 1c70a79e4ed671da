"""Writes docs/api.md from the public names' docstrings. `make docs` runs it.

The public surface is what `GROUPS`, `SHARED_METHODS` and `PUBLIC_METHODS` list.
"""

import inspect
import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import clozekit
from clozekit import parts
from clozekit.api import Study
from clozekit.evaluation.check import Check
from clozekit.evaluation.cross_validation import Estimate
from clozekit.evaluation.topics import Topics
from clozekit.methods.base.accuracy import HeldOutAccuracy
from clozekit.runtime.answers import Answers
from clozekit.runtime.cutoff import Cutoff
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
PUBLIC = [getattr(clozekit, name) for name in clozekit.__all__ if name != "parts"]
ESTIMATORS = [each for each in PUBLIC if hasattr(each, "fit")]
GROUPS = {
    "Estimators": ESTIMATORS,
    "Functions": [each for each in PUBLIC if inspect.isfunction(each)],
    "Results and errors": [
        Study,
        Estimate,
        Check,
        Topics,
        Answers,
        Cutoff,
        HeldOutAccuracy,
        clozekit.InputError,
    ],
    "Parts": [*(getattr(parts, name) for name in parts.__all__), Pattern, Verbalizer],
}
SHARED_METHODS = (
    "predict",
    "predict_proba",
    "answer",
    "explain",
    "novelty",
    "needs_review",
    "review_cutoff",
    "save",
)
"""Every estimator's public methods, beside `fit`."""
PUBLIC_METHODS = {
    "Backbone": ["states", "features", "read", "word_vectors"],
    "Batch": ["of", "with_prefix", "placed"],
    "ClozePrompt": ["input_vectors", "class_logits"],
    "Pattern": ["ids"],
    "Prompt": ["answer_vectors", "class_logits", "trained_parameters", "loss", "words_used"],
    "PromptClassifier": ["fit", "make_prompt", "initial_triggers", "train_prompt", "check_input", "fitting"],
    "Schedule": ["of"],
    "Study": ["report"],
    "Task": ["load", "pattern", "split"],
    "View": ["fit", "transform", "class_vectors"],
}
"""The other classes' public methods. To list one here is to promise that it keeps working."""
INTRODUCTIONS = {
    "Estimators": "Each is a scikit-learn classifier, so it also has `score`, `get_params` and `set_params`. "
    "`model` may be given by position, and every other parameter by keyword. [Methods](methods.md) says how "
    "they work.",
    "Parts": "These are in `clozekit.parts`, apart from `Pattern` and `Verbalizer`, which other parts make "
    "for you. [Your own method](new-method.md) puts them together. Only the members listed here are "
    "[promised](development.md#what-releases-promise).",
}
TABLES = {"Parameters": "Parameter", "Attributes": "Attribute"}

Documented = Callable[..., object]
"""A class, a function or a method."""
Entry = tuple[str, str, str]
"""The name, type and description of a parameter or an attribute."""


def parsed(thing: Documented) -> NumpyDocString:
    return NumpyDocString(inspect.cleandoc(thing.__doc__ or ""))


def entries(thing: Documented, section: str) -> list[Entry]:
    return [(each.name, each.type, " ".join(each.desc)) for each in parsed(thing)[section]]


def public_methods(kind: type) -> list[Documented]:
    """Return the methods that the page lists under a class."""
    names = ["fit"] if kind in ESTIMATORS else PUBLIC_METHODS.get(kind.__name__, [])
    return [getattr(kind, name) for name in names]


def shared(things: Iterable[Documented], section: str) -> list[Entry]:
    """Return the entries that three or more have word for word, which the page gives only once."""
    counts = Counter(entry for thing in things for entry in entries(thing, section))
    return [entry for entry, count in counts.items() if count >= 3]


def call(thing: Documented) -> str:
    """Return its name and parameters, with no annotations."""
    given = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{thing.__name__}{inspect.Signature(bare)}".replace("'", '"')


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def table(heading: str, rows: Collection[Entry]) -> str:
    lines = [f"| `{name}` | {kind.replace('default=', 'default ')} | {text} |" for name, kind, text in rows]
    return "\n".join([f"| {heading} | Type | |", "|---|---|---|", *lines]) if rows else ""


def prose(thing: Documented) -> list[str]:
    doc = parsed(thing)
    text = "\n".join([*doc["Summary"], "", *doc["Extended Summary"]])
    return [paragraph(each) for each in text.strip().split("\n\n")]


def described(thing: Documented, given_once: Collection[Entry]) -> Iterator[str]:
    yield from prose(thing)
    for section, heading in TABLES.items():
        rows = entries(thing, section)
        yield table(heading, [row for row in rows if row not in given_once])
        names = ", ".join(f"`{row[0]}`" for row in rows if row in given_once)
        if names and inspect.isclass(thing):  # A method's signature already lists its parameters.
            yield paragraph(f"[Shared {section.lower()}](#what-they-share): {names}.")
    for section in "Returns", "Raises":
        for _, kind, text in entries(thing, section):
            yield paragraph(f"**{section}** {kind}. {text}")
    if references := parsed(thing)["References"]:
        yield paragraph("**Source.** " + " ".join(references))
    if examples := parsed(thing)["Examples"]:
        yield "\n".join(["```pycon", *examples, "```"])


def method_section(owner: str, method: Documented, given_once: Collection[Entry] = ()) -> Iterator[str]:
    yield f"#### `{owner}.{call(method)}`"
    yield from described(method, given_once)


def section(thing: Documented, given_once: Collection[Entry]) -> Iterator[str]:
    yield f"### {thing.__name__}"
    if parsed(thing)["Parameters"] and not hasattr(thing, "predict"):
        yield f"```python\n{textwrap.fill(call(thing), 100, subsequent_indent=' ' * 4)}\n```"
    yield from described(thing, given_once)
    for method in public_methods(thing) if inspect.isclass(thing) else []:
        yield from method_section(thing.__name__, method, given_once)


def blocks() -> Iterator[str]:
    yield "# API reference"
    yield "<!-- `make docs` writes this page from the docstrings. Edit those. -->"
    for title, group in GROUPS.items():
        links = ", ".join(f"[`{each.__name__}`](#{each.__name__.lower()})" for each in group)
        yield paragraph(f"**{title}:** {links}")
    usual_order = entries(parts.PromptClassifier, "Parameters")
    common = {
        "Parameter": [row for row in usual_order if row in shared(ESTIMATORS, "Parameters")],
        "Attribute, after a fit": sorted(shared(ESTIMATORS, "Attributes")),
        "Parameter of `fit`": shared([each.fit for each in ESTIMATORS], "Parameters"),
    }
    given_once = [row for rows in common.values() for row in rows]
    for title, group in GROUPS.items():
        yield f"## {title}"
        yield paragraph(INTRODUCTIONS.get(title, ""))
        if group is ESTIMATORS:
            yield "### What they share"
            yield "Each estimator below names the ones that it has, and describes only what differs."
            yield from (table(heading, rows) for heading, rows in common.items())
            for name in SHARED_METHODS:
                yield from method_section("clf", getattr(parts.PromptClassifier, name))
        for thing in group:
            yield from section(thing, given_once if hasattr(thing, "predict") else ())


def page() -> str:
    return "\n\n".join(filter(None, blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
