"""`compare`, and the functions behind the other study commands: each goes from a plan to its report."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from clozekit import progress as display
from clozekit.errors import InputError, unknown
from clozekit.report import MANIFEST, SELECTION_FOLDER, plan_text, results_frame, summary_text, write_report
from clozekit.report.choices import prompts_table, settings_table, write_table
from clozekit.report.selection import Selection
from clozekit.study.planning.design import Data, Design, is_table, make_design
from clozekit.study.planning.methods import Method, new_estimator
from clozekit.study.planning.plan import Planner
from clozekit.study.planning.resuming import resumed
from clozekit.study.running.cluster import backend
from clozekit.study.running.options import NO_RAY, RayOptions
from clozekit.study.running.runner import Backend, run_all
from clozekit.study.running.tuning import Tuner
from clozekit.study.storage.choices import Choices
from clozekit.study.storage.record import Record
from clozekit.study.storage.store import Store


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The outcome of `compare`. Printing it shows which method is best, the ranking and the scores.

    Attributes
    ----------
    results : pandas.DataFrame
        One row for each finished run that the study's report shows, as in `results.csv`. `dataset`, `model`,
        `k`, `method` and `seed` name the run. `score` is its `metric`, as a fraction. The other columns hold
        further scores, times in seconds, row counts, the precision, the model's revision, the run's key,
        and in `models` every pretrained model that the run used.
    failures : list of str
        A line for each of the requested runs that failed. The same call tries those again.
    tracebacks : list of str
        The traceback of each of those failures.
    """

    results: pd.DataFrame
    failures: list[str]
    tracebacks: list[str]
    _records: list[Record]
    _selection: Selection

    def __repr__(self) -> str:
        return summary_text(self._records, self._selection)

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        methods: Sequence[str] | Mapping[str, str] | None = None,
        reference: str | None = None,
        metric: str | None = None,
    ) -> "Study":
        """The same runs, shown another way. Nothing trains.

        Parameters
        ----------
        out : str or path, optional
            A folder for the report, its tables and its plots. By default nothing is written. In a study's
            own folder, a report of some of its runs or by another metric goes in the subfolder `selection`.
        methods : list of str or dict, optional
            The methods to show, in order. A dict from new names to the study's renames them. By default, all.
        reference : str, optional
            The method to measure the others against. By default, the study's.
        metric : str, optional
            Another metric to score the stored predictions by.

        Returns
        -------
        Study
            Its `results`, and what it prints, are those of the chosen methods.
        """
        selection = Selection(methods, reference, metric, self._selection.usual_reference)
        shown = replace(self, results=results_frame(self._records, selection), _selection=selection)
        if out is not None:
            is_own = {run.key for run in self._records} == {run.key for run in Store(Path(out)).current()}
            _write_report(self._records, _report_folder(Path(out), selection, is_own), selection)
        return shown


class Outcome(NamedTuple):
    """What a command has to show."""

    text: str
    failures: int = 0
    report: Path | None = None


def compare(
    data: Data | Sequence[Data],
    methods: Method | Sequence[Method] | Mapping[str, Method] | None = None,
    *,
    k: int | Iterable[int] | None = None,
    seeds: int | Iterable[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    model: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    max_test: int | None = None,
    metric: str | None = None,
    reference: str | None = None,
    unlabelled: int | None = None,
    settings: Mapping[str, object] | None = None,
    text: str | Sequence[str] | None = None,
    label: str | Sequence[str] | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Study:
    """Train every method on the same K-shot splits, and compare their scores.

    Each seed draws K rows per class to train on and K more to validate on. A method whose `fit` takes no
    `validation` trains on both. All methods are scored on the same test rows.

    The data is multi-label if each row has a list of labels, or `y` is an indicator matrix. Rows are then
    drawn, rarest class first, until each class has K or has run out.

    Parameters
    ----------
    data : str, path, DataFrame, tuple (X, y), or a list of those
        A data set's id, a file, a folder with `train.*` and `test.*`, a DataFrame, a dict of those under
        "train" and "test", or texts with their labels. With no test split, a fifth of each class is held
        out. Or one study file (`.toml`, or "paper"), whose keys the other arguments override.
    methods : list or dict, optional
        Method ids, classes, "package.module:Name" or scikit-learn estimators, or a dict from names to those.
        An id takes the data set's own prompt and settings. A class takes those of its nearest built-in
        ancestor, or else those of "manual". An estimator is used as it is, apart from its seed. By default,
        the paper's "finetune", "autoprompt", "dart" and "manual".
    k : int or list of int, optional
        Training rows per class. By default 16.
    seeds : int or list of int, optional
        Each draws a split and seeds the training. By default, the paper's 13, 21, 42, 87 and 100.
    out : str or path, optional
        The folder for the runs and the report. The same call resumes there. By default nothing is kept.
    model : str or path, or a list of those, optional
        A pretrained model's hub name or folder. With several, each method runs with each. By default, each
        method's own. A method that takes none, such as a ready-made estimator, runs once, with a warning.
    max_test : int, optional
        Score on one stratified sample of this many test rows. By default, on all of them.
    metric : str, optional
        "accuracy", "macro_f1", "micro_f1", "mcc", or any of scikit-learn's by name, such as
        "balanced_accuracy" or "roc_auc". By default the data set's own. For your data that is accuracy, or
        micro F1 if it is multi-label.
    reference : str, optional
        The name of the method to measure the others against. By default "manual", or else the first.
    unlabelled : int, optional
        Give up to this many other texts of the training pool, without their labels, to each method whose
        `fit` takes `unlabelled`. By default 1,000.
    settings : dict, optional
        Constructor arguments, such as `{"max_length": 128}`. A dict under a method's or a data set's name
        applies to that one alone. A ready-made estimator gets only those under its name.
    text : str or list of str, optional
        The text column of a DataFrame or a file, or a pair's two. By default it is found from the table.
    label : str or list of str, optional
        Its label column, or each class's column of 0 and 1. By default it is found from the table.
    ray : str, optional
        The address of a Ray cluster to run on, or "local" to start one. By default, runs are made on this
        machine: one after another, or on a GPU as many at a time as fit.
    progress : bool, default=True
        Whether to show progress and notices on standard error.

    Returns
    -------
    Study
        The results, and any failures. A run that fails does not stop the others.

    Raises
    ------
    InputError
        If the data, a method or a setting is at fault. These are checked before anything trains.

    References
    ----------
    Zhou, Zhao, Shumailov, Mullins and Gal. "Revisiting Automated Prompting: Are We Actually Doing Better?"
    ACL 2023. arXiv:2304.03609.

    Examples
    --------
    >>> texts = [f"{word} film {n}" for word in ("fine", "dull") for n in range(20)]
    >>> study = compare((texts, [1] * 20 + [0] * 20), ["tfidf"], k=4, seeds=[13, 21], progress=False)
    >>> study.results["score"].tolist()
    [1.0, 1.0]
    """
    is_rows = isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str | os.PathLike)
    design = make_design(
        [data] if is_rows else _listed(data),
        methods=methods if isinstance(methods, Mapping) else _listed(methods),
        k=_listed(k),
        seeds=_listed(seeds),
        model=_listed(model),
        max_test=max_test,
        metric=metric,
        reference=reference,
        unlabelled=unlabelled,
        settings=settings,
        text=_listed(text),
        label=_listed(label),
    )
    with (
        TemporaryDirectory() if out is None else nullcontext(out) as folder,
        display.shown() if progress else nullcontext(),
    ):
        return _study(design, Path(folder), RayOptions(ray), is_kept=out is not None)


def run_study(design: Design, folder: Path, ray: RayOptions = NO_RAY) -> Outcome:
    """Make the runs that the folder lacks, and write the report."""
    study = _study(design, folder, ray)
    return Outcome(str(study), len(study.failures), folder / "report.html")


def list_runs(design: Design, folder: Path, ray: RayOptions = NO_RAY) -> Outcome:
    """Each planned run and its state. Trains nothing and writes nothing."""
    with _planning(design, folder, ray) as (planner, store, _):
        planned = [run.record for run in resumed(planner.study(), store)]
    return Outcome(plan_text(planned, [store.get(record) for record in planned]))


def select_prompts(design: Design, folder: Path, ray: RayOptions = NO_RAY) -> Outcome:
    """Rank the candidate prompts on validation rows, and keep the winner for `compare`."""
    with _planning(design, folder, ray) as (planner, store, chosen):
        tuner = Tuner(planner, store, chosen)
        tuner.select_prompts()
    return Outcome(write_table(prompts_table(planner.choices.all), store.tuning.folder), tuner.failures)


def tune_settings(
    design: Design, folder: Path, grid: Mapping[str, Sequence[float]], beam: int, ray: RayOptions = NO_RAY
) -> Outcome:
    """Search the grid of training settings on validation rows, and keep the winners for `compare`."""
    with _planning(design, folder, ray) as (planner, store, chosen):
        tuner = Tuner(planner, store, chosen)
        tuner.tune_settings(grid, beam)
    return Outcome(write_table(settings_table(planner.choices.all), store.tuning.folder), tuner.failures)


def rebuild_report(folder: Path, selection: Selection, out: Path | None = None) -> Outcome:
    """Write the rankings and the report again, from what the folder stores. `out` is another place for it."""
    store, out = Store(folder), out or folder
    choices = Choices(store).all
    tables = [table for table in (prompts_table(choices), settings_table(choices)) if table.groups]
    if choices and not store.has_runs():
        return Outcome("\n".join(write_table(table, Store(out).tuning.folder) for table in tables))
    if not store.has_runs():
        raise InputError(f"{folder} holds no runs. Make some with `clozekit compare`.")
    with store.lock("report"):
        records, selection = store.current(), replace(selection, usual_reference=store.reference())
        out = _report_folder(out, selection, is_own=out.resolve() == folder.resolve())
        _write_report(records, out, selection)
    texts = [write_table(table, Store(out).tuning.folder) for table in tables]
    return Outcome("\n".join([*texts, summary_text(records, selection)]), report=out / "report.html")


def _study(design: Design, folder: Path, ray: RayOptions, is_kept: bool = True) -> Study:
    with _planning(design, folder, ray) as (planner, store, chosen):
        runs = resumed(planner.study(), store)
        store.request((run.record for run in runs), design.reference)
        failed = [record for record in run_all(runs, store, chosen) if record.error]
    selection = Selection(usual_reference=design.reference)
    with store.lock("report"):
        records = store.current()
        if is_kept:
            write_report(records, folder, selection)
    failures = [f"{record.title}: {record.error}" for record in failed]
    return Study(
        results_frame(records), failures, [record.traceback for record in failed], records, selection
    )


@contextmanager
def _planning(design: Design, folder: Path, ray: RayOptions) -> Iterator[tuple[Planner, Store, Backend]]:
    store = Store(folder)
    store.check_usable()
    _check_reference(design, store)
    estimators = [new_estimator(method) for method in design.named_methods().values()]
    with backend([*estimators, design.overrides], ray) as chosen:
        yield Planner(design, Choices(store), chosen.precision), store, chosen


def _check_reference(design: Design, store: Store) -> None:
    """It may also be a method that an earlier call has run."""
    if design.reference is not None and design.reference not in (names := list(design.named_methods())):
        names += [records[0].method for records in store.variants().values()]
        if design.reference not in names:
            raise unknown("method", str(design.reference), dict.fromkeys(names))


def _report_folder(folder: Path, selection: Selection, is_own: bool) -> Path:
    """`folder`, or a subfolder if the report would take the place of a study's full one.

    `is_own` says that the runs to report on are those that `folder` holds now.
    """
    is_full = is_own and selection.methods is None and selection.metric is None
    if is_full or not Store(folder).has_runs():
        return folder
    display.log.warning(f"{folder} keeps its full report, so this one goes in {folder / SELECTION_FOLDER}.")
    return folder / SELECTION_FOLDER


def _write_report(records: list[Record], folder: Path, selection: Selection) -> None:
    if not (folder / MANIFEST).exists():  # Otherwise its files are those of an older report.
        Store(folder).check_usable()
    write_report(records, folder, selection)


def _listed(value: Any) -> Any:
    is_one = isinstance(value, str | Mapping) or is_table(value) or hasattr(value, "fit")
    is_single = is_one or not isinstance(value, Iterable)
    return value if value is None else [value] if is_single else list(value)
