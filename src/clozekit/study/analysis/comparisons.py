"""Which methods a study compares, and how it ranks them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations, groupby
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from clozekit.study.analysis.grid import Column, Grid, Setting
from clozekit.study.analysis.statistics import Difference, PairedRuns, paired_difference


@dataclass(frozen=True)
class Comparison:
    """A method against another, in one setting or on average over several."""

    column: Column
    reference: Column
    settings: list[Setting]
    difference: Difference
    wins: int
    """The paired runs in which it scored higher."""

    @property
    def is_average(self) -> bool:
        return len(self.settings) > 1


@dataclass(frozen=True)
class Ranking:
    """What a study shows. Each of its three sets of comparisons is corrected for its own size."""

    settings: list[Setting]
    scores: dict[Column, float]
    """The mean over `settings` of each method that has them all, best first."""
    overall: dict[Column, Comparison]
    """The primary comparisons: each method against its reference, over all that they share."""
    leads: dict[Column, Comparison]
    """The first of `scores` against each of the others."""
    by_setting: list[Comparison]

    @property
    def comparisons(self) -> list[Comparison]:
        """Every comparison with a reference, the primary ones first."""
        return [*self.overall.values(), *self.by_setting]


def rank(grid: Grid) -> Ranking:
    """Rank the methods by their mean scores, and compare them with the reference and with the best."""
    settings = _most_shared(grid)
    means = {
        column: fmean(grid.rows[setting][column].mean for setting in settings)
        for column in grid.columns
        if settings and all(column in grid.rows[setting] for setting in settings)
    }
    order = sorted(means, key=lambda column: -means[column])
    overall = _family(
        _compare(grid, column, reference_for(column, grid.columns, grid.reference), grid.rows)
        for column in grid.columns
    )
    leads = _family(_compare(grid, order[0], other, settings) for other in order[1:])
    primary = [(found.column, found.reference, found.settings) for found in overall]
    by_setting = _family(
        _compare(grid, column, reference, [setting])
        for setting, row in grid.rows.items()
        for column in row
        if (column, reference := reference_for(column, list(row), grid.reference), [setting]) not in primary
    )
    return Ranking(
        settings,
        {column: means[column] for column in order},
        {found.column: found for found in overall},
        {found.reference: found for found in leads},
        by_setting,
    )


def reference_for(column: Column, present: list[Column], preferred: str) -> Column:
    """The `preferred` method, or else the first method: with the column's own model where it can be."""
    method = preferred if any(other.method == preferred for other in present) else present[0].method
    candidates = [other for other in present if other.method == method]
    same_model = Column(method, column.model)
    return same_model if same_model in candidates and same_model != column else candidates[0]


def _most_shared(grid: Grid) -> list[Setting]:
    """Return the most settings that two methods share, which a third with fewer does not narrow."""
    shared = (
        [setting for setting, row in grid.rows.items() if one in row and other in row]
        for one, other in combinations(grid.columns, 2)
    )
    return max(shared, key=len, default=list(grid.rows))


def _family(comparisons: Iterable[Comparison | None]) -> list[Comparison]:
    """Return those that could be made, with one error rate shared between them."""
    made = [found for found in comparisons if found]
    return [replace(found, difference=replace(found.difference, family=len(made))) for found in made]


def _compare(grid: Grid, column: Column, reference: Column, among: Iterable[Setting]) -> Comparison | None:
    """Compare two methods over the settings that both have, on the seeds that all of those have."""
    shared = {
        setting: seeds
        for setting in among
        if column != reference
        and {column, reference} <= (row := grid.rows[setting]).keys()
        and (seeds := row[column].by_seed.keys() & row[reference].by_seed.keys())
    }
    # A setting that has only just begun must not reduce the whole average to one seed.
    shared = {setting: seeds for setting, seeds in shared.items() if len(seeds) > 1} or shared
    if not shared or not (common := sorted(set.intersection(*shared.values()))):
        return None
    wins = sum(
        grid.rows[setting][column].by_seed[seed].score > grid.rows[setting][reference].by_seed[seed].score
        for setting in shared
        for seed in common
    )
    return Comparison(
        column, reference, list(shared), _difference(grid, column, reference, list(shared), common), wins
    )


def _difference(
    grid: Grid, column: Column, reference: Column, settings: list[Setting], seeds: list[int]
) -> Difference:
    def predictions(of: Column, within: list[Setting]) -> NDArray:
        cells = [grid.rows[setting][of] for setting in within]
        return np.array([[cell.by_seed[seed].answers for seed in seeds] for cell in cells])

    test_sets = []
    for dataset, group in groupby(settings, key=lambda setting: setting.dataset):
        run, within = grid.datasets[dataset], list(group)
        test_sets.append(
            PairedRuns(
                metric=run.metric,
                n_classes=len(run.classes),
                positive=run.scorer.positive,
                gold=run.gold_labels,
                method=predictions(column, within),
                reference=predictions(reference, within),
            )
        )
    return paired_difference(test_sets)
