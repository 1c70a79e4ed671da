"""Choosing a prompt (the paper's section 3.1.2) and training settings (3.1.3), on validation rows alone."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from clozekit.errors import InputError
from clozekit.evaluation.adapter import PROMPT, model_name, parameters
from clozekit.io.sources.catalog import Settings
from clozekit.io.sources.datasets import Dataset
from clozekit.progress import log
from clozekit.study.defaults import GRID
from clozekit.study.planning.plan import Planner
from clozekit.study.planning.resuming import resumed
from clozekit.study.planning.settings import Entry
from clozekit.study.running.runner import Backend, run_all
from clozekit.study.storage.choices import Choice, Trial
from clozekit.study.storage.record import Record
from clozekit.study.storage.store import Store


class Tuner:
    """Trials are runs like any other, in a store of their own, so a search resumes as a study does."""

    def __init__(self, planner: Planner, store: Store, backend: Backend) -> None:
        self.planner, self.backend = planner, backend
        self.store = store.tuning
        self.failures = 0

    def select_prompts(self) -> None:
        design = self.planner.design
        if len(design.k) != 1:
            raise InputError(f"Prompts are ranked at one K, not at {design.k}. Give --k.")
        searches = [
            (dataset, entry, self._candidates(dataset, entry, design.k[0]))
            for dataset in self.planner.datasets
            for entry in self.planner.entries
        ]
        for dataset, entry, candidates in searches:
            trials = self._rank(dataset, entry, design.k[0], candidates)
            self._save_choice(dataset, entry, design.k[0], trials, is_prompt=True)

    def tune_settings(self, given: Mapping[str, Sequence[float]], width: int) -> None:
        """`given` has the values to try, for each setting where those are not the default ones."""
        searches = []
        for dataset in self.planner.datasets:
            for k in self.planner.design.k:
                for entry in self.planner.entries:
                    present = parameters(self.planner.configurer.estimator(dataset, entry, k, tuned=False)[0])
                    if start := {setting: present[setting] for setting in GRID if setting in present}:
                        grid = _default_grid(start) | dict(given)
                        self._check(dataset, entry, k, [{key: value} for key in start for value in grid[key]])
                        searches.append((dataset, entry, k, start, grid))
        if not searches:
            raise InputError(f"None of the methods has any of the settings {', '.join(GRID)}.")
        for dataset, entry, k, start, grid in searches:
            self._save_choice(
                dataset, entry, k, self._beam_search(dataset, entry, k, start, grid, width), is_prompt=False
            )

    def _beam_search(
        self,
        dataset: Dataset,
        entry: Entry,
        k: int,
        start: Settings,
        grid: Mapping[str, Sequence[float]],
        width: int,
    ) -> list[Trial]:
        """Try every value of one setting after another, each time on the best `width` so far."""
        beam, trials = [start], []
        for setting in start:
            log.info(
                f"{dataset.name} K={k} {entry.name}: trying {setting} = {', '.join(map(str, grid[setting]))}."
            )
            trials = self._rank(
                dataset, entry, k, [kept | {setting: value} for kept in beam for value in grid[setting]]
            )
            beam = [trial.settings for trial in trials[:width]]
        return trials

    def _candidates(self, dataset: Dataset, entry: Entry, k: int) -> list[Settings]:
        given = self.planner.design.candidates or (dataset.entry.candidates if dataset.entry else [])
        if not given:
            raise InputError(
                f"{dataset.name} has no prompts to choose among. Give --template several times, or list "
                "[[candidates]] in a study file."
            )
        present = parameters(self.planner.configurer.estimator(dataset, entry, k, tuned=False)[0])
        candidates = [{half: present[half] for half in PROMPT} | candidate for candidate in given]
        self._check(dataset, entry, k, candidates)
        return candidates

    def _check(self, dataset: Dataset, entry: Entry, k: int, candidates: list[Settings]) -> None:
        """Planning a run checks it, so a mistake in any candidate is reported before any trains."""
        for candidate in candidates:
            self.planner.runs(dataset, entry, k, candidate)

    def _rank(self, dataset: Dataset, entry: Entry, k: int, candidates: list[Settings]) -> list[Trial]:
        """By mean score. Scores on so few rows often tie, and then the lower loss wins."""
        plans = [self.planner.runs(dataset, entry, k, candidate) for candidate in candidates]
        runs = {run.record.key: run for plan in plans for run in plan}  # Candidates may repeat.
        stored = run_all(resumed(list(runs.values()), self.store), self.store, self.backend)
        records = dict(zip(runs, stored, strict=True))
        trials = []
        for candidate, plan in zip(candidates, plans, strict=True):
            results = [records[run.record.key] for run in plan]
            if failures := sum(record.error is not None for record in results):
                self.failures += failures
            else:
                trials.append(
                    Trial(candidate, [record.score for record in results], fmean(map(_loss, results)))
                )
        return sorted(trials, key=lambda trial: (-round(trial.mean, 9), trial.loss))

    def _save_choice(
        self, dataset: Dataset, entry: Entry, k: int, trials: list[Trial], is_prompt: bool
    ) -> None:
        if trials:
            model = str(model_name(self.planner.configurer.estimator(dataset, entry, k)[0]))
            self.planner.choices.add(
                Choice(
                    dataset.name,
                    model,
                    None if is_prompt else entry.name,
                    k,
                    dataset.metric,
                    trials,
                    dataset.pool_fingerprint,
                )
            )


def _default_grid(start: Settings) -> dict[str, Sequence[float]]:
    """The rates move by powers of ten to the method's own, which is far higher where the model is frozen."""
    rates, own = GRID["learning_rate"], start.get("learning_rate")
    powers = round(math.log10(own / rates[1])) if isinstance(own, float) and own > 0 else 0
    return {**GRID, "learning_rate": [float(f"{rate * 10**powers:.1g}") for rate in rates]}


def _loss(record: Record) -> float:
    lowest = min((epoch.get("validation_loss", math.inf) for epoch in record.curve), default=math.inf)
    return lowest if math.isfinite(lowest) else 0.0
