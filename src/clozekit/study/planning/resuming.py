"""Matching planned runs with stored ones, which an earlier version of the method's class may have made."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from uuid import uuid4

from clozekit.data.examples import digest
from clozekit.progress import log
from clozekit.study.planning.code import UNKNOWN
from clozekit.study.planning.identity import has_settings, is_named
from clozekit.study.planning.plan import Run
from clozekit.study.storage.record import Record
from clozekit.study.storage.store import Store

_CHANGED = "The code of {} has changed since its runs were stored, so they are not reused."
_UNKNOWN = (
    "No run of {} is reused, now or later, because its code cannot be identified. Put it in a file or a "
    "notebook's cell, restart Python if you have edited that file, and let it read no global variable that "
    "cannot be pickled."
)
_OTHER_DATA = (
    "Stored runs of {} have other rows, splits or another metric. They are kept, but the report leaves "
    "them out."
)


def resumed(runs: Sequence[Run], store: Store) -> list[Run]:
    """Return the same runs, each in the stored variant that it continues, where there is one.

    A finished run is then found under its old key, and a new seed is averaged with the old ones.
    """
    latest_first = list(store.variants().items())[::-1]
    data = {record.dataset: record.data_fingerprint for _, (record, *_) in reversed(latest_first)}

    def variant_of(run: Run, is_like: Callable[[Run, Record], bool]) -> str | None:
        return next((name for name, records in latest_first if all(is_like(run, r) for r in records)), None)

    variants: dict[str, str] = {}
    notices = []
    for planned, run in {run.record.variant: run for run in runs}.items():
        if run.record.code == UNKNOWN:
            variants[planned] = digest(uuid4().hex)
            notices.append(_UNKNOWN.format(run.record.method))
        elif variant := variant_of(run, _is_like):
            variants[planned] = variant
        elif variant_of(run, _is_like_apart_from_code):
            notices.append(_CHANGED.format(run.record.method))
        if data.get(run.record.dataset) not in (None, run.record.data_fingerprint):
            notices.append(_OTHER_DATA.format(run.record.dataset))
    for notice in dict.fromkeys(notices):
        log.warning(notice)
    return [replace(run, record=run.record.in_variant(variants.get(run.record.variant))) for run in runs]


def _is_like(run: Run, stored: Record) -> bool:
    """Return whether the run continues the stored one. Code that is not watched goes by its revision."""
    return run.record.code in ("", stored.code) and _is_like_apart_from_code(run, stored)


def _is_like_apart_from_code(run: Run, stored: Record) -> bool:
    """Return whether all else agrees. The precision is among the settings."""
    planned = run.record
    return (
        (stored.cell, stored.data_fingerprint) == (planned.cell, planned.data_fingerprint)
        and is_named(type(run.estimator), stored.estimator)
        and stored.method_revision == planned.method_revision
        and stored.model_revision == planned.model_revision
        and stored.max_unlabelled == planned.max_unlabelled
        and has_settings(run.estimator, stored.settings)
    )
