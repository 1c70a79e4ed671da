"""Where compared methods differ in more than their method: in model, prompt or label budget."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from clozekit.report.wording import distinct, extent, listed
from clozekit.study.analysis.grid import Cell, Column, Grid, Setting
from clozekit.study.storage.record import Record

Facts = tuple[str, str]
"""What each of two methods had, as words that follow its name."""


def disparities(grid: Grid, column: Column, reference: Column, settings: Iterable[Setting]) -> str:
    """A sentence for each respect in which two methods differ, in any of these settings."""
    sentences, settings = [], list(settings)
    for respect, differ in _RESPECTS.items():
        found = {each: differ(grid.rows[each][column], grid.rows[each][reference]) for each in settings}
        if unequal := {setting: facts for setting, facts in found.items() if facts}:
            (dataset, k), (ours, theirs) = next(iter(unequal.items()))
            is_general = len(set(found.values())) == 1
            where = "" if is_general else f" On {dataset} at K={k}, for one,"
            facts = f"{grid.label(column)} {ours}; {grid.label(reference)} {theirs}"
            sentences.append(f"They differ in {respect}{'.' if where else ':'}{where} {facts}.")
    return " ".join(sentences)


def table_note(grid: Grid) -> str:
    """One short sentence for every table: each respect, with the methods that stand out in it."""
    parts = []
    for respect, differ in _RESPECTS.items():
        odd = {column for row in grid.rows.values() for column in _standing_out(row, differ, grid.reference)}
        if odd:
            parts.append(f"{respect} ({distinct(grid.label(each) for each in grid.columns if each in odd)})")
    return f"The methods differ in {listed(parts)}." if parts else ""


def _standing_out(
    row: dict[Column, Cell], differ: Callable[[Cell, Cell], Facts | None], reference: str
) -> Iterator[Column]:
    """Not only against the reference, which may have no prompt to compare: a table invites any pair."""
    alike: list[Cell] = []
    for column in sorted(row, key=lambda column: column.method != reference):
        if any(differ(row[column], other) for other in alike):
            yield column
        else:
            alike.append(row[column])


def _models(ours: Cell, theirs: Cell) -> Facts | None:
    def fact(run: Record, other: Record) -> str:
        if not run.model:
            return "names no pretrained model"
        if run.model != other.model or not _weights(run) - _weights(other):
            return f"has {run.model}"
        if _weights(other) < _weights(run):
            return f"has {run.model} and other pretrained models"
        return f"has {run.model} at {distinct(sorted(each[:12] for each in _weights(run) - _weights(other)))}"

    one, other = ours.runs[0], theirs.runs[0]
    # A method of the user's may name its model without saying which revision that is.
    same_weights = _weights(one) == _weights(other) or not _weights(one) or not _weights(other)
    is_same = one.model == other.model and (same_weights or not one.model)
    return None if is_same else (fact(one, other), fact(other, one))


def _weights(run: Record) -> set[str]:
    """A method with several pretrained models joins their revisions."""
    return set(re.split("[+,]", run.model_revision)) - {""}


def _prompts(ours: Cell, theirs: Cell) -> Facts | None:
    """To have no prompt, or to search for one, is a method's own nature and no unfairness."""
    seeds = sorted(ours.by_seed.keys() & theirs.by_seed.keys())
    for runs in [(ours.by_seed[seed], theirs.by_seed[seed]) for seed in seeds] or [
        (ours.runs[0], theirs.runs[0])
    ]:
        one, other = map(_prompt, runs)
        if halves := [half for half in one if half in other and one[half] != other[half]]:
            first, second = (f"has {' and '.join(each[half] for half in halves)}" for each in (one, other))
            return first, second
    return None


def _prompt(run: Record) -> dict[str, str]:
    """The halves of the prompt that a run was given or, where it was given none, that it made for itself."""
    given = next(_prompt_settings(run.settings), {})
    template = given.get("template") or run.prompt.get("template")
    has_triggers = "{triggers}" in str(template)
    words = given.get("verbalizer") or (None if has_triggers else run.prompt.get("verbalizer"))
    halves = {}
    if template:
        halves["triggers" if has_triggers else "template"] = f'the template "{template}"'
    if isinstance(words, Mapping):
        by_class = [
            "/".join(map(str, each)) if isinstance(each, list) else each for _, each in sorted(words.items())
        ]
        text = ", ".join(map(str, by_class))
        halves["words"] = f"the label words {text}"
    return halves


def _prompt_settings(settings: object) -> Iterator[Mapping[str, Any]]:
    """The settings of each estimator that takes a prompt, such as a pipeline's last step."""
    if isinstance(settings, Mapping) and {"template", "verbalizer"} & settings.keys():
        yield settings
    elif isinstance(settings, Mapping | list):
        for inner in settings.values() if isinstance(settings, Mapping) else settings:
            yield from _prompt_settings(inner)


def _budgets(ours: Cell, theirs: Cell) -> Facts | None:
    def fact(runs: list[Record]) -> str:
        parts = [f"{extent(run.train_rows for run in runs)} rows to train on"]
        if runs[0].validation_rows:
            parts.append(f"{extent(run.validation_rows for run in runs)} to validate on")
        if runs[0].unlabelled_rows:
            parts.append(f"{extent(run.unlabelled_rows for run in runs)} unlabelled texts")
        return f"gets {listed(parts)}"

    # How many multi-label rows a seed draws is a matter of chance, so only the same seeds can be compared.
    seeds = ours.by_seed.keys() & theirs.by_seed.keys()
    first, second = (fact([cell.by_seed[seed] for seed in seeds] or cell.runs) for cell in (ours, theirs))
    return None if first == second else (first, second)


_RESPECTS = {"model": _models, "prompt": _prompts, "label budget": _budgets}
