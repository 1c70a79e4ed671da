"""What `select` and `tune` found, kept in the study's folder for `compare` to use."""

import math
from collections import Counter
from dataclasses import asdict, dataclass

from clozekit.data.examples import digest
from clozekit.errors import InputError
from clozekit.io.sources.catalog import Settings
from clozekit.io.sources.datasets import Dataset
from clozekit.progress import log
from clozekit.study.storage import format1
from clozekit.study.storage.documents import DamageError, read_document
from clozekit.study.storage.record import Record
from clozekit.study.storage.store import Store, write_json


@dataclass(frozen=True)
class Trial:
    """Settings, and how they did on validation over the seeds."""

    settings: Settings
    scores: list[float]
    loss: float

    @property
    def mean(self) -> float:
        return math.fsum(self.scores) / len(self.scores)


@dataclass(frozen=True)
class Choice:
    dataset: str
    model: str
    method: str | None
    """None for a prompt, which serves every method that starts from a written one."""
    k: int
    metric: str
    trials: list[Trial]
    """The best first."""
    pool_fingerprint: str
    """Once the data changes, the rows that it was chosen on may be in the test set."""

    @property
    def winner(self) -> Settings:
        return self.trials[0].settings

    def fits(self, dataset: Dataset) -> bool:
        return self.pool_fingerprint == dataset.pool_fingerprint

    @property
    def slot(self) -> tuple[object, ...]:
        """A later choice for the same slot replaces this one."""
        return self.dataset, self.model, self.method, self.k if self.method else None

    @property
    def note(self) -> str:
        what = "The training settings were" if self.method else "The prompt was"
        return f"{what} chosen on validation rows at K={self.k}."


class Choices:
    def __init__(self, store: Store) -> None:
        self.store, self._path = store, store.folder / "choices.json"
        self.all = self._read()

    def matching(self, dataset: Dataset, model: str, methods: list[str], k: int) -> list[Choice]:
        """The prompt, and the settings tuned at the nearest K for the first of `methods` that has any."""
        ours = [c for c in self.all if c.model == model and c.dataset == dataset.name and c.fits(dataset)]
        tuned = [choice for choice in ours if choice.method in methods]
        tuned.sort(key=lambda choice: (methods.index(str(choice.method)), abs(math.log(choice.k / k))))
        return [choice for choice in ours if choice.method is None] + tuned[:1]

    def add(self, choice: Choice) -> None:
        with self.store.lock("index"):
            before = self._read()
            self.all = list({each.slot: each for each in [*before, choice]}.values())
            if self.all != before:
                write_json(self._path, {"choices": [asdict(each) for each in self.all]})

    def _read(self) -> list[Choice]:
        if not self._path.exists():
            return []
        remedy = "Move it away and repeat `select` or `tune`; no run is lost."
        try:
            version, fields = read_document(self._path)
            if version == 1:
                format1.check_choices(fields)
        except DamageError as error:
            raise InputError(f"{self._path} is damaged ({error}). {remedy}") from error
        choices = [
            Choice(**each | {"trials": [Trial(**trial) for trial in each["trials"]]})
            for each in fields["choices"]
        ]
        # With no checksum, only the trials' own runs can confirm it. Some may be lost, so this only warns.
        if version == 1 and (variants := self.store.tuning.variants().values()):
            trials = [(choice, trial) for choice in choices for trial in choice.trials]
            if not all(any(_confirms(runs, *each) for runs in variants) for each in trials):
                log.warning(f"{self._path} differs from the runs in tuning/, so it may be damaged. {remedy}")
        return choices


def _confirms(runs: list[Record], choice: Choice, trial: Trial) -> bool:
    """Whether these runs of one variant are those that the trial's scores came from."""
    run = runs[0]
    return (
        (run.dataset, run.k, run.method) == (choice.dataset, choice.k, choice.method or run.method)
        and run.data_fingerprint == digest([choice.pool_fingerprint, choice.metric])
        and choice.model in ("", run.model)
        and all(
            name in run.settings and run.settings[name] == value for name, value in trial.settings.items()
        )
        and Counter(trial.scores) <= Counter(each.score for each in runs if each.error is None)
    )
