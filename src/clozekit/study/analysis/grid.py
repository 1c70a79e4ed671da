"""A study's finished runs, laid out with a row per data set and K, and a column per method and model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from clozekit.study.defaults import REFERENCE
from clozekit.study.storage.record import Record

PAPER_ORDER = ("finetune", "autoprompt", "dart", "manual")


class Setting(NamedTuple):
    dataset: str
    k: int


class Column(NamedTuple):
    method: str
    model: str


@dataclass(frozen=True)
class Cell:
    """One method's runs in one setting."""

    by_seed: dict[int, Record]

    @property
    def runs(self) -> list[Record]:
        return list(self.by_seed.values())

    @property
    def mean(self) -> float:
        return float(np.mean([run.score for run in self.runs]))

    @property
    def std(self) -> float | None:
        """The sample standard deviation, which one seed does not have."""
        return float(np.std([run.score for run in self.runs], ddof=1)) if len(self.by_seed) > 1 else None


class Grid:
    """Its order does not depend on the order of the records, so the same runs always give the same report."""

    def __init__(
        self,
        records: Iterable[Record],
        dataset_order: Sequence[str] = (),
        reference: str = REFERENCE,
        method_order: Sequence[str] = PAPER_ORDER,
    ) -> None:
        def method_place(column: Column) -> tuple:
            return _place(column.method, method_order), column.model

        self.reference = reference
        """The method that the others are measured against, wherever it has results."""
        self.study_names: dict[str, str] = {}
        """What the study called each method that the report has renamed."""
        self.left_out: list[str] = []
        """The study's methods that the report was told not to show."""
        self.records = sorted(
            records,
            key=lambda run: (
                _place(run.dataset, dataset_order),
                run.k,
                method_place(column_of(run)),
                run.seed,
            ),
        )
        self.finished = [run for run in self.records if run.error is None]
        self.failed = [run for run in self.records if run.error is not None]
        self.columns = sorted({column_of(run) for run in self.finished}, key=method_place)
        self.rows: dict[Setting, dict[Column, Cell]] = {}
        for run in self.finished:
            row = self.rows.setdefault(Setting(run.dataset, run.k), {})
            row.setdefault(column_of(run), Cell({})).by_seed[run.seed] = run
        self.datasets = {run.dataset: run for run in self.finished}
        """One run of each data set, for what they all share: classes, metric and gold labels."""
        self._models = Counter(column.method for column in {column_of(run) for run in self.records})
        self._model_stems = Counter(PurePath(model).name for model in {run.model for run in self.records})

    def has_several_models(self, column: Column) -> bool:
        return bool(column.model) and self._models[column.method] > 1

    def model_label(self, model: str) -> str:
        """Return a model's name without its owner or its parent folder, unless that is ambiguous."""
        stem = PurePath(model).name
        return stem if stem and self._model_stems[stem] == 1 else model

    def label(self, column: Column) -> str:
        if self.has_several_models(column):
            return f"{column.method} ({self.model_label(column.model)})"
        return column.method

    def runs_of(self, column: Column) -> list[Record]:
        return [run for run in self.finished if column_of(run) == column]

    def rows_of(self, dataset: str) -> dict[Setting, dict[Column, Cell]]:
        return {setting: row for setting, row in self.rows.items() if setting.dataset == dataset}

    def ranks(self, setting: Setting) -> dict[Column, int]:
        return places({column: cell.mean for column, cell in self.rows[setting].items()})


def places(means: dict[Column, float]) -> dict[Column, int]:
    """Return 1 for the best mean. Means that print alike share a place, and a lone method has none."""
    printed = {column: round(100 * mean, 1) for column, mean in means.items()}
    if len(printed) < 2:
        return {}
    return {column: 1 + sum(other > mean for other in printed.values()) for column, mean in printed.items()}


def column_of(run: Record) -> Column:
    return Column(run.method, run.model)


def _place(name: str, first: Sequence[str]) -> tuple[int, str]:
    return first.index(name) if name in first else len(first), name
