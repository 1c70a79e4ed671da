"""What a report shows of a study's runs: which methods, in what order, under what names, by what metric."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from clozekit.errors import InputError, unknown
from clozekit.report.scores import dataset_order
from clozekit.study.analysis.grid import PAPER_ORDER, Grid
from clozekit.study.defaults import REFERENCE
from clozekit.study.scorers import known_metric, needs_probabilities, positive_for
from clozekit.study.storage.record import Record


@dataclass(frozen=True)
class Selection:
    methods: Iterable[str] | Mapping[str, str] | None = None
    """Names, each perhaps after "NEW NAME=". Or new names with the old. By default, all of them."""
    reference: str | None = None
    metric: str | None = None
    usual_reference: str | None = None
    """The study's own, which serves if `reference` is not given."""

    def grid(self, records: list[Record]) -> Grid:
        present = dict.fromkeys(run.method for run in records)
        names = self._new_names(present)
        shown = [replace(run, method=names[run.method]) for run in records if run.method in names]
        if self.metric is not None:
            metric = known_metric(self.metric)
            shown = [_rescored(run, metric) for run in shown]
        reference = self.reference or self.usual_reference or REFERENCE
        if self.reference is None or reference not in names.values():
            reference = names.get(reference, reference)
        if self.reference is not None and reference not in names.values():
            raise unknown("method", reference, names.values())
        order = PAPER_ORDER if self.methods is None else list(names.values())
        grid = Grid(shown, dataset_order(), reference, order)
        grid.study_names = {new: old for old, new in names.items()}
        grid.left_out = [name for name in present if name not in names]
        return grid

    def _new_names(self, present: Collection[str]) -> dict[str, str]:
        """Each chosen method's name in the report, by its name in the study."""
        if self.methods is None:
            return {name: name for name in present}
        if isinstance(self.methods, Mapping):
            pairs = [(str(new), str(old)) for new, old in self.methods.items()]
        else:
            texts = [self.methods] if isinstance(self.methods, str) else map(str, self.methods)
            pairs = [(text, text) if text in present else _parted(text) for text in texts]
        for _, old in pairs:
            if old not in present:
                raise unknown("method", old, present)
        names = {old: new for new, old in pairs}
        if not pairs or len(set(names.values())) < len(pairs):
            raise InputError("Choose at least one method, each once, and each with a name of its own.")
        return names


EVERYTHING = Selection()


def _parted(text: str) -> tuple[str, str]:
    """ "NEW=module:Class" serves too, as it does for `compare`."""
    new, _, method = text.rpartition("=")
    old = method.rpartition(":")[2].strip()
    return new.strip() or old, old


def _rescored(run: Record, metric: str) -> Record:
    if metric == "micro_f1" and not run.multi_label:
        metric = "accuracy"  # With one label a row, the two are equal.
    positive = positive_for(metric, run.classes, run.positive, run.multi_label, run.dataset)
    run = replace(run, metric=metric, positive=positive)
    if run.error is not None:
        return run
    if needs_probabilities(metric) and not run.probabilities:
        raise InputError(
            f"{metric} needs probabilities, which {run.title} did not store. Give this metric to `compare`."
        )
    try:
        return replace(run, scores=run.scores | {metric: run.scorer(run.gold_labels, run.answers)})
    except ValueError as error:
        raise InputError(f"Cannot score {run.title} by {metric}: {error}") from error
