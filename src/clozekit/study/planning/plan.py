"""The runs of a study, each checked and given its key before anything trains."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from sklearn.base import BaseEstimator, clone

from clozekit.data.examples import Examples, digest
from clozekit.data.splits import NEVER_DRAWN, Split, k_shot_split, with_unlabelled
from clozekit.errors import InputError
from clozekit.evaluation import adapter
from clozekit.io.sources.catalog import Settings
from clozekit.io.sources.datasets import Dataset
from clozekit.progress import log
from clozekit.study import scorers
from clozekit.study.defaults import UNLABELLED
from clozekit.study.planning import methods
from clozekit.study.planning.code import code_digest
from clozekit.study.planning.design import Design
from clozekit.study.planning.identity import class_name, settings_of
from clozekit.study.planning.settings import Configurer, Entry
from clozekit.study.storage.choices import Choices
from clozekit.study.storage.record import Record

PrecisionRule = Callable[[str, str], str]
"""From the device and the precision asked for, to the precision that a run will use."""

_MOST_OF_THE_POOL = 0.9


@dataclass(frozen=True)
class Run:
    record: Record
    """With no results yet."""
    estimator: BaseEstimator
    split: Split
    test: Examples


class Planner:
    def __init__(self, design: Design, choices: Choices, precision_rule: PrecisionRule) -> None:
        self.design, self.choices, self.precision_rule = design, choices, precision_rule
        self.datasets = design.datasets()
        self.configurer = Configurer(design, self.datasets, choices)
        self.entries = self.configurer.entries
        self._splits = {
            (dataset.name, k, seed): self._split(dataset, k, seed)
            for dataset in self.datasets
            for k in design.k
            for seed in design.seeds
        }
        for name, note in {(key[0], split.note): None for key, split in self._splits.items() if split.note}:
            log.warning(f"{name}: {note}")
        if design.unlabelled and not any(map(adapter.takes_unlabelled, self.configurer.plain.values())):
            log.warning("None of these methods uses unlabelled texts, so none is given any.")
        for dataset in self.datasets:
            if any(choice.dataset == dataset.name and not choice.fits(dataset) for choice in choices.all):
                log.warning(f"{dataset.name} has changed, so what was chosen on its old rows is not used.")

    def study(self) -> list[Run]:
        """Return all runs, seed by seed, so that a study stopped early has every method on each split."""
        # By key, so that a method that takes no model runs once however many the study has.
        runs = {
            run.record.key: run
            for dataset in self.datasets
            for k in self.design.k
            for entry in self.entries
            for run in self.runs(dataset, entry, k)
        }
        datasets = [dataset.name for dataset in self.datasets]
        return sorted(
            runs.values(), key=lambda run: (datasets.index(run.record.dataset), run.record.k, run.record.seed)
        )

    def runs(self, dataset: Dataset, entry: Entry, k: int, trial: Settings | None = None) -> list[Run]:
        """Return a run for each seed. Those of a `trial` of settings are scored on their validation rows."""
        estimator, notes = self.configurer.estimator(
            dataset, entry, k, tuned=trial is None or not trial.keys() & adapter.PROMPT
        )
        adapter.configured(estimator, trial or {})
        _check_suits(dataset, entry.name, estimator)
        asked, takes_unlabelled = self.design.unlabelled, adapter.takes_unlabelled(estimator)
        unlabelled = int(UNLABELLED if asked is None else asked) if takes_unlabelled else 0
        splits = [
            with_unlabelled(
                self._splits[dataset.name, k, seed], dataset.pool, unlabelled, seed, dataset.groups
            )
            for seed in self.design.seeds
        ]
        models = [part for part in adapter.components(estimator) if hasattr(part, "model_revision")]
        precisions = self._resolve_precisions(estimator)
        _check_input(estimator, splits[0].train)
        note = getattr(estimator, "note", None)
        uses_validation = trial is not None or adapter.needs_validation(estimator)
        has_studys_model = entry.model and adapter.parameters(estimator).get("model") == entry.model
        model = entry.model if has_studys_model else adapter.model_name(models[0] if models else estimator)
        template = Record(
            key="",
            dataset=dataset.name,
            data_fingerprint=dataset.fingerprint
            if trial is None
            else digest([dataset.pool_fingerprint, dataset.metric]),
            classes=[str(label) for label in dataset.pool.counts()],
            metric=dataset.metric,
            positive=dataset.positive,
            method=entry.name,
            estimator=class_name(type(estimator)),
            method_revision=getattr(estimator, "revision", 0),
            code=code_digest(estimator),
            settings=settings_of(estimator),
            model=str(model) if models or isinstance(model, str) else "",
            model_revision=adapter.model_revisions(estimator),
            precision=",".join(precisions),
            k=k,
            seed=0,
            train_rows=0,
            validation_rows=0,
            max_unlabelled=min(unlabelled, len(dataset.pool)),
            multi_label=dataset.pool.is_multi_label,
            notes=[
                each
                for each in (*dataset.notes, *notes, splits[0].note, note)
                if each and isinstance(each, str)
            ],
        )
        return [
            Run(
                _record_for(template, seed, split, uses_validation),
                methods.seeded(estimator, seed),
                split,
                dataset.test if trial is None else split.validation,
            )
            for seed, split in zip(self.design.seeds, splits, strict=True)
        ]

    def _resolve_precisions(self, estimator: BaseEstimator) -> list[str]:
        """Replace "auto" with the precision that the runs will use, since results depend on it."""
        precisions = []
        for part in filter(adapter.takes_precision, adapter.components(estimator)):
            precisions.append(self.precision_rule(adapter.device_of(part), part.precision))
            part.set_params(precision=precisions[-1])
        return precisions

    def _split(self, dataset: Dataset, k: int, seed: int) -> Split:
        try:
            split = k_shot_split(dataset.pool, k, seed, dataset.draw_groups)
        except InputError as error:
            raise InputError(f"{dataset.name}: {error}") from error
        rows = len(set(dataset.draw_groups) - {NEVER_DRAWN})
        share = (len(split.train) + len(split.validation)) / rows
        if share < _MOST_OF_THE_POOL:
            return split
        amount, alike = ("the whole", "the same") if share == 1 else ("nearly the whole", "much the same")
        note = (
            f"K={k} takes {amount} pool of {rows:,} rows, so the seeds do not vary as they "
            f"should: each has {alike} labelled rows, and the spread is too small."
        )
        return replace(split, note=f"{split.note} {note}" if split.note else note)


def _check_suits(dataset: Dataset, name: str, estimator: BaseEstimator) -> None:
    if dataset.pool.is_multi_label and adapter.accepts_multi_label(estimator) is False:
        raise InputError(
            f"{dataset.name} is multi-label, but the method {name} takes one label a row. "
            "Choose methods that take several, such as blend and tfidf."
        )
    if scorers.needs_probabilities(dataset.metric) and not hasattr(estimator, "predict_proba"):
        raise InputError(f"The metric {dataset.metric} needs probabilities, but {name} has no predict_proba.")


def _record_for(template: Record, seed: int, split: Split, uses_validation: bool) -> Record:
    held_out = len(split.validation) if uses_validation else 0
    return replace(
        template,
        seed=seed,
        train_rows=len(split.train) + len(split.validation) - held_out,
        validation_rows=held_out,
        unlabelled_rows=len(split.unlabelled or ()),
    ).in_variant()


def _check_input(estimator: BaseEstimator, examples: Examples) -> None:
    """Call `check_input` on a copy set to the CPU, since this machine may lack the runs' hardware."""
    if not hasattr(estimator, "check_input"):
        return
    here = {"device": "cpu"} if "device" in adapter.parameters(estimator) else {}
    here |= {"precision": "fp32"} if adapter.takes_precision(estimator) else {}
    copy = adapter.configured(clone(estimator, safe=False), here)
    labels = adapter.labels_for(examples, copy, list(examples.counts()))
    copy.check_input(adapter.texts_for(examples, copy), labels)


def jobs(runs: Iterable[Run]) -> list[Sequence[Run]]:
    """Group the runs that one fit can serve: the two MNLI sets differ only in their test rows."""
    grouped: dict[str, list[Run]] = {}
    for run in runs:
        record, split = run.record, run.split
        rows = [split.train.fields, split.train.fingerprint, split.validation.fingerprint]
        rows.append(split.unlabelled.fingerprint if split.unlabelled else "")
        grouped.setdefault(
            digest([record.method, record.estimator, record.settings, record.seed, rows]), []
        ).append(run)
    return list(grouped.values())
