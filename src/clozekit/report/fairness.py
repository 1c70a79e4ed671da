"""Where compared methods differ in more than their method: in model, prompt or label budget."""

from collections.abc import Iterator, Mapping
from typing import Any

from clozekit.report.wording import distinct, extent, listed
from clozekit.study.analysis.grid import Cell, Column, Grid, Setting
from clozekit.study.storage.record import Record

Facts = tuple[str, str]
"""What each of two methods had, as words that follow its name."""
_LONGEST_PROMPT = 300


def disparities(grid: Grid, column: Column, reference: Column, settings: list[Setting]) -> list[str]:
    """Return a sentence for each respect in which two methods differ, in any of these settings."""
    sentences, first, second = [], grid.label(column), grid.label(reference)
    for respect in _RESPECTS:
        found = {each: _facts(grid, respect, each, column, reference) for each in settings}
        if unequal := {setting: facts for setting, facts in found.items() if facts}:
            (dataset, k), (ours, theirs) = next(iter(unequal.items()))
            where = ":" if len(set(found.values())) == 1 else f". On {dataset} at K={k}, for one,"
            sentences.append(
                f"{first} and {second} differ in {respect}{where} {first} {ours}; {second} {theirs}."
            )
    return sentences


def table_note(grid: Grid) -> str:
    """One short sentence for every table: each respect, with the methods that stand out in it."""
    parts = []
    for respect in _RESPECTS:
        odd = {column for setting in grid.rows for column in _standing_out(grid, respect, setting)}
        if odd:
            parts.append(f"{respect} ({distinct(grid.label(each) for each in grid.columns if each in odd)})")
    return f"The methods differ in {listed(parts)}." if parts else ""


def _standing_out(grid: Grid, respect: str, setting: Setting) -> Iterator[Column]:
    """Not only against the reference, which may have no prompt to compare: a table invites any pair."""
    alike: list[Column] = []
    for column in sorted(grid.rows[setting], key=lambda column: column.method != grid.reference):
        if any(_facts(grid, respect, setting, column, other) for other in alike):
            yield column
        else:
            alike.append(column)


def _facts(grid: Grid, respect: str, setting: Setting, one: Column, other: Column) -> Facts | None:
    if respect == "model" and one.model != other.model and all(map(grid.has_several_models, (one, other))):
        return None  # Their labels say so.
    return _RESPECTS[respect](grid.rows[setting][one], grid.rows[setting][other])


def _models(ours: Cell, theirs: Cell) -> Facts | None:
    runs = ours.runs[0], theirs.runs[0]
    if set(runs[0].models) != set(runs[1].models):
        first, second = (f"has {listed(run.models) or 'no pretrained model on record'}" for run in runs)
        return first, second
    first, second = (f"has {listed(run.models)} at {run.model_revision[:12]}" for run in runs)
    # A method of the user's may name its model without saying which revision that is.
    are_known = all(len(run.models) == 1 and run.model_revision for run in runs)
    return (first, second) if are_known and first != second else None


def _prompts(ours: Cell, theirs: Cell) -> Facts | None:
    """To have no prompt, or to search for one, is a method's own nature and no unfairness."""
    seeds = sorted(ours.by_seed.keys() & theirs.by_seed.keys())
    for runs in [(ours.by_seed[seed], theirs.by_seed[seed]) for seed in seeds] or [
        (ours.runs[0], theirs.runs[0])
    ]:
        one, other = map(_prompt, runs)
        if halves := [half for half in one if half in other and one[half] != other[half]]:
            first, second = (f"has {' and '.join(each[half] for half in halves)}" for each in (one, other))
            if max(len(first), len(second)) > _LONGEST_PROMPT:
                return "has one prompt", "has another, as the table of prompts shows"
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
        halves["words"] = f"the label words {', '.join(map(str, by_class))}"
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
