"""A study's folder: one file per run, and a list of what was asked for, in order."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock

from clozekit.atomic import check_writable, write_text
from clozekit.errors import InputError
from clozekit.models.known import KNOWN_MODELS
from clozekit.progress import log
from clozekit.study.storage import format1
from clozekit.study.storage.documents import DamageError, read_document, with_checksum
from clozekit.study.storage.record import Record
from clozekit.text import JsonObject


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._index, self._runs = folder / "study.json", folder / "runs"
        self.damaged: set[Path] = set()
        """The records found to be damaged so far. Each is reported once."""

    @cached_property
    def tuning(self) -> "Store":
        """Where `select` and `tune` keep their trials."""
        return Store(self.folder / "tuning")

    def check_usable(self) -> None:
        check_writable(self.folder)
        taken = [name for name in ("results.csv", "report.html") if (self.folder / name).exists()]
        if taken and not self._index.exists() and not self._runs.exists():
            raise InputError(f"{self.folder} is not a study's folder, yet holds a {taken[0]}. Name another.")

    def has_runs(self) -> bool:
        return bool(self.run_files())

    def run_files(self) -> set[Path]:
        return set(self._runs.glob("*.json"))

    def request(self, records: Iterable[Record], reference: str | None = None) -> None:
        """Note that these are the runs now wanted, rather than stored ones with other settings."""
        wanted = dict.fromkeys(record.variant for record in records)
        with self.lock("index"):
            before = self._requested(self._records().values())
            after = [*(variant for variant in before if variant not in wanted), *wanted]
            if (after, reference) != (before, self.reference()):
                named = {"reference": reference} if reference else {}
                write_json(self._index, {"requested": after} | named)

    def reference(self) -> str | None:
        """The method that the last request named to measure the others against."""
        return self._index_fields([]).get("reference")

    def get(self, planned: Record) -> Record | None:
        path = self.path(planned)
        stored = self._read(path) if path.exists() else None
        if stored is not None and (stored.key, stored.task) != (planned.key, planned.task):
            self._report_damage(path, "it is not the run that its name says")
            return None
        return stored

    def is_done(self, planned: Record) -> bool:
        stored = self.get(planned)
        return stored is not None and stored.error is None

    def put(self, record: Record) -> None:
        if record.error is not None and self.is_done(record):  # Another process has succeeded.
            return
        path = self.path(record)
        # A damaged record may have had another key. Left in place, it would be reported for ever.
        for damaged in [old for old in self.damaged if old.name.startswith(self._name(record))]:
            self.damaged.remove(damaged)
            if damaged != path:
                with suppress(FileNotFoundError):
                    damaged.replace(damaged.with_suffix(".damaged"))
        write_text(path, record.to_json())

    def variants(self) -> dict[str, list[Record]]:
        """The stored runs by variant, in the order of their latest requests."""
        records = self._records().values()
        rank = {variant: place for place, variant in enumerate(self._requested(records))}
        variants: dict[str, list[Record]] = {}
        for record in sorted(records, key=lambda run: (rank.get(run.variant, -1), run.variant, run.seed)):
            variants.setdefault(record.variant, []).append(record)
        return variants

    def current(self) -> list[Record]:
        """For each cell of the results, the runs of its most recently requested variant."""
        ranked = [record for records in self.variants().values() for record in records]
        data = {record.dataset: record.data_fingerprint for record in ranked}
        same_data = [record for record in ranked if record.data_fingerprint == data[record.dataset]]
        variants = {record.cell: record.variant for record in same_data}
        current = [record for record in same_data if record.variant == variants[record.cell]]
        if others := len(ranked) - len(current):
            log.info(f"{others} stored run(s) with earlier settings or data are kept, but not shown.")
        doubtful = format1.odd_ones_out(current)
        for record in doubtful:
            log.warning(
                f"{self.path(record)} differs from another seed's run in its classes or row counts, so it "
                "may be damaged and is left out. The study's own command runs the damaged one again."
            )
        return [record for record in current if record not in doubtful]

    def lock(self, name: str) -> BaseFileLock:
        """The system frees a lock when its process dies, however that happens."""
        locks = self.folder / ".locks"
        if not locks.exists():
            write_text(locks / ".gitignore", "*\n")
        return FileLock(locks / name)

    def _records(self) -> dict[str, Record]:
        """By key, so that a copy of a file does not count as another run."""
        return {run.key: run for path in sorted(self.run_files()) if (run := self._read(path))}

    def _read(self, path: Path) -> Record | None:
        try:
            version, fields = read_document(path)
            if version == 2:
                fields.pop("unlabelled_withheld", None)  # Some records have it, and nothing reads it.
            record = format1.record_from(fields) if version == 1 else Record(**fields)
            return record if version > 2 else replace(record, models=_planned_models(record))
        except DamageError as error:
            self._report_damage(path, str(error))
            return None

    def _report_damage(self, path: Path, fault: str) -> None:
        if path not in self.damaged:
            self.damaged.add(path)
            log.warning(f"{path} is damaged ({fault}), and counts as not run.")

    def _requested(self, stored: Iterable[Record]) -> list[str]:
        return self._index_fields(stored).get("requested", [])

    def _index_fields(self, stored: Iterable[Record]) -> JsonObject:
        if not self._index.exists():
            return {}
        try:
            version, fields = read_document(self._index)
            if version == 1:
                format1.check_index(fields, {record.variant for record in stored})
        except DamageError as error:
            raise InputError(
                f"{self._index} is damaged ({error}). Move it away and repeat `compare`; no run is lost."
            ) from error
        return fields

    def path(self, record: Record) -> Path:
        return self._runs / f"{self._name(record)}{record.key}.json"

    def _name(self, record: Record) -> str:
        """The part of a file's name before the key."""
        dataset, method = (
            re.sub(r"[^A-Za-z0-9-]+", "-", name)[:40] for name in (record.dataset, record.method)
        )
        return f"{dataset}_k{record.k}_{method}_{record.seed}_"


def _planned_models(record: Record) -> list[str]:
    """Return the models of a record of format 1 or 2, which names the first and has all revisions."""
    revisions = re.split("[+,]", record.model_revision)
    names = [record.model, record.settings.get("embedder") if len(revisions) > 1 else None]
    if not record.multi_label:  # The revisions were always those for one label a row.
        names += [name for name, known in KNOWN_MODELS.items() if known.commit in record.model_revision]
    return list(dict.fromkeys(name for name in names if isinstance(name, str) and name not in ("", "auto")))


def write_json(path: Path, contents: Mapping[str, object]) -> None:
    write_text(path, json.dumps(with_checksum(contents), indent=1) + "\n")
