"""The estimator for each cell of a study: which prompt and settings it gets, and from where."""

from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from sklearn.base import BaseEstimator

from clozekit.errors import InputError, unknown
from clozekit.evaluation.adapter import (
    PROMPT,
    applicable,
    catalog_settings,
    configured,
    model_name,
    parameters,
)
from clozekit.io.sources.catalog import Settings
from clozekit.io.sources.datasets import Dataset
from clozekit.progress import log
from clozekit.registry import method_ids
from clozekit.study.planning.design import Design
from clozekit.study.planning.methods import ancestor, inheritable, is_ready_made, new_estimator
from clozekit.study.storage.choices import Choices

PAPER_PROMPT_NOTE = (
    "The prompt is from the paper's Table 4, which its authors seem to have chosen on test scores."
)
_HARDWARE = {"device", "precision"}
"""These may be given to any study, and need no warning where a method has no use for them."""


class Entry(NamedTuple):
    """A method of a study, with one of the study's models."""

    name: str
    model: str
    """Empty where the study names none."""


class Configurer:
    def __init__(self, design: Design, datasets: list[Dataset], choices: Choices) -> None:
        self.design, self.choices = design, choices
        self.methods = design.named_methods()
        self.entries = [Entry(name, model) for model in design.model or [""] for name in self.methods]
        self.plain = {name: new_estimator(method) for name, method in self.methods.items()}
        """Each method's estimator, before the study has set anything."""
        self._datasets = [dataset.name for dataset in datasets]
        self._scopes = {*self.methods, *method_ids(), *self._datasets}
        known = {name for estimator in self.plain.values() for name in parameters(estimator)}
        for settings in (design.settings, design.overrides):
            self._check_names(settings, known | _HARDWARE)
        self._warn_of_unused()

    def estimator(
        self, dataset: Dataset, entry: Entry, k: int, tuned: bool = True
    ) -> tuple[BaseEstimator, list[str]]:
        """The estimator for a cell, and notes on where its settings came from.

        The user's settings override those chosen on validation, which override the catalog's. With `tuned`
        False the chosen ones are left out, so that a repeated search starts from the same settings.
        """
        method = self.methods[entry.name]
        estimator, given = new_estimator(method), self._given(dataset.name, entry)
        layers = {} if is_ready_made(method) else self._layers(dataset, entry.name, k, given, tuned)
        # Each setting's source is the last layer that has it. Only those that still count get their note.
        sources = {
            setting: note for note, layer in layers.items() for setting in layer if setting not in given
        }
        notes = [note for note in layers if note in sources.values() and note != PAPER_PROMPT_NOTE]
        if sources.get("verbalizer") == PAPER_PROMPT_NOTE == sources.get("template"):
            notes.append(PAPER_PROMPT_NOTE)
        for layer in (*layers.values(), given):
            configured(estimator, layer)
        return estimator, notes

    def _layers(
        self, dataset: Dataset, name: str, k: int, given: Settings, tuned: bool
    ) -> dict[str, Settings]:
        """The catalog's settings and then the chosen ones, each under its note."""
        estimator = self.plain[name]
        parent = ancestor(estimator)
        is_built_in = self.methods[name] == parent
        from_catalog = catalog_settings(parent, estimator, dataset.entry, given.get("model"))
        layers = {PAPER_PROMPT_NOTE: from_catalog if is_built_in else inheritable(from_catalog, estimator)}
        model = str(given.get("model", model_name(estimator)))
        tuned_as = [name] if is_built_in else [name, parent]
        for choice in self.choices.matching(dataset, model, tuned_as, k) if tuned else []:
            taken = applicable if is_built_in or choice.method == name else inheritable
            layers[choice.note] = taken(choice.winner, estimator)
        return layers

    def _given(self, dataset: str, entry: Entry) -> Settings:
        """What the user has set for a method on a data set, as far as it takes that."""
        estimator, is_ready = self.plain[entry.name], is_ready_made(self.methods[entry.name])

        def taken(shared: Settings) -> Settings:
            found = applicable(shared, estimator)
            # A prompt that suits no method is given to them all, so that their checks say what is wrong.
            if not any(applicable(shared, each).keys() & PROMPT for each in self.plain.values()):
                found |= {
                    half: shared[half] for half in shared.keys() & PROMPT & parameters(estimator).keys()
                }
            return {} if is_ready else found

        given: Settings = {}
        for table, is_its_own in self._tables(dataset, entry):
            given |= table if is_its_own else taken(table)
        return given

    def _tables(self, dataset: str, entry: Entry) -> list[tuple[Settings, bool]]:
        """The user's tables for a method on a data set, widest first, and whether each is for it alone."""

        def within(table: Settings, is_its_own: bool) -> list[tuple[Settings, bool]]:
            found = [({key: value for key, value in table.items() if key not in self._scopes}, is_its_own)]
            for scope in (dataset, entry.name):
                if not isinstance(inner := table.get(scope, {}), dict):
                    raise InputError(f"The settings for {scope} must be a table, not {inner!r}.")
                found += within(inner, is_its_own or scope == entry.name) if inner else []
            return found

        model = {"model": entry.model} if entry.model else {}
        return [(model, False), *within(self.design.settings, False), *within(self.design.overrides, False)]

    def _check_names(self, settings: Settings, known: Collection[str]) -> None:
        for name, value in settings.items():
            if name in self.methods or name in self._datasets:
                self._check_names(value if isinstance(value, dict) else {}, known)
            elif name in self._scopes and isinstance(value, dict):
                log.warning(f"The settings for {name} are not used: no method of this study has that name.")
            elif name not in known:
                raise unknown("setting", name, known)

    def _warn_of_unused(self) -> None:
        models = set()
        for name, method in self.methods.items():
            unused: set[str] = set()
            for dataset, entry in product(
                self._datasets, (each for each in self.entries if each.name == name)
            ):
                given = self._given(dataset, entry)
                unused |= {key for table, _ in self._tables(dataset, entry) for key in table} - given.keys()
                models |= {str(given["model"])} if "model" in given else set()
            if is_ready_made(method):
                unused -= _HARDWARE - parameters(method).keys()
                reason = "an estimator is used as it is. Give its class instead, or settings under its name"
            else:
                unused -= _HARDWARE
                reason = "it has no use for that"
            if unused:
                log.warning(f"{name} does not get the study's {', '.join(sorted(unused))}: {reason}.")
        for model in self.design.model:
            if models and model not in models:
                log.warning(f"The model {model} is not used, because the settings name another.")
