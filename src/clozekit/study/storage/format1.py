"""Reading study stores of format 1. The tables here describe that format, so they never change.

Format 1 named a method by its class's path. It has no checksums, so damage has to show as an inconsistency.
"""

import lzma
import re
from collections import Counter
from collections.abc import Collection
from math import isclose

from clozekit.data.examples import digest
from clozekit.metrics import scores
from clozekit.study.storage.documents import DamageError, has_type, require
from clozekit.study.storage.record import Record, unpack
from clozekit.text import JsonObject

_CLASS_PATHS = {
    "autoprompt": "clozekit.methods.autoprompt:AutoPromptClassifier",
    "blend": "clozekit.methods.blend:FewShotClassifier",
    "dart": "clozekit.methods.dart:DartClassifier",
    "finetune": "clozekit.methods.finetune:FineTuneClassifier",
    "manual": "clozekit.methods.manual:ManualPromptClassifier",
    "refine": "clozekit.methods.refine:RefinedPromptClassifier",
    "tfidf": "clozekit.methods.tfidf:TfidfClassifier",
    "zeroshot": "clozekit.methods.zeroshot:ZeroShotClassifier",
}
_IDS = {path: method for method, path in _CLASS_PATHS.items()}

_RECORD: dict[str, object] = {
    **dict.fromkeys(["key", "dataset", "data_fingerprint", "metric", "method", "estimator"], str),
    **dict.fromkeys(["model", "model_revision", "precision", "gold", "predicted"], str),
    **dict.fromkeys(["k", "seed", "train_rows", "validation_rows"], int),
    **dict.fromkeys(["fit_seconds", "predict_seconds"], float),
    **dict.fromkeys(["positive", "error"], str | None),
    **dict.fromkeys(["classes", "notes"], list[str]),
    **dict.fromkeys(["settings", "prompt", "hardware"], dict),
    "method_revision": object,
    "scores": dict[str, float],
    "curve": list[dict[str, float]],
    "versions": dict[str, str],
}
_TRIAL = {"settings": dict, "scores": list[float], "loss": float}
_CHOICE: dict[str, object] = {
    **dict.fromkeys(["dataset", "model", "metric", "pool_fingerprint"], str),
    "method": str | None,
    "k": int,
    "trials": list,
}
_WRONG_FIELDS = "a field is missing, unknown or of the wrong type"


def record_from(fields: JsonObject) -> Record:
    """The record, with ids in place of class paths. It keeps its key and its variant."""
    require(has_type(fields, _RECORD), _WRONG_FIELDS)
    cell = [fields[name] for name in ("dataset", "model", "method", "k")]
    names = ("estimator", "method_revision", "settings", "model_revision", "precision")
    variant = digest([cell, fields["data_fingerprint"], [fields[name] for name in names]])
    require(fields["key"] == digest([variant, fields["seed"]]), "its key does not match its settings")
    renamed: JsonObject = {name: _with_ids(fields[name]) for name in ("estimator", "settings")}
    record = Record(**fields | renamed, variant=variant)
    shots = record.k * len(record.classes)
    require(
        shots <= record.train_rows <= record.train_rows + record.validation_rows <= 2 * shots,
        "its row counts do not fit K",
    )
    if record.error is None:
        _check_results(record)
    return record


def odd_ones_out(records: Collection[Record]) -> list[Record]:
    """The runs that differ from most of their variant's in the task, which all its seeds share."""
    sizes = Counter(record.variant for record in records)
    votes = Counter((record.variant, record.task) for record in records)
    return [record for record in records if 2 * votes[record.variant, record.task] <= sizes[record.variant]]


def check_index(fields: JsonObject, stored: Collection[str]) -> None:
    """`stored` are the variants that have runs. One that is listed with a typo would pass for outdated."""
    require(has_type(fields, {"requested": list[str]}), _WRONG_FIELDS)
    for listed in set(fields["requested"]).difference(stored):
        is_typo = any(sum(map(str.__ne__, listed, variant)) == 1 for variant in stored)
        require(re.fullmatch("[0-9a-f]{16}", listed) and not is_typo, f"{listed!r} names no runs")


def check_choices(fields: JsonObject) -> None:
    require(has_type(fields, {"choices": list}), _WRONG_FIELDS)
    for choice in fields["choices"]:
        require(has_type(choice, _CHOICE) and choice["k"] > 0 and choice["trials"], _WRONG_FIELDS)
        for trial in choice["trials"]:
            require(has_type(trial, _TRIAL) and trial["scores"], _WRONG_FIELDS)
            require(all(0 <= score <= 1 for score in trial["scores"]), "a score is out of range")
            if choice["method"] is None:
                settings = trial["settings"]
                require(has_type(settings.get("template", 0), str | None), _WRONG_FIELDS)
                words = dict[str, str | list[str]] | None
                require(has_type(settings.get("verbalizer", 0), words), _WRONG_FIELDS)


def _check_results(record: Record) -> None:
    try:
        # xz has a checksum of its own, so the predictions can vouch for the scores.
        gold, predicted = unpack(record.gold), unpack(record.predicted)
        positive = None if record.positive is None else record.classes.index(record.positive)
        computed = scores(gold, predicted, len(record.classes), positive)
    except (ValueError, lzma.LZMAError) as error:
        raise DamageError("its predictions cannot be read") from error
    stored = dict(record.scores)
    require(0 <= stored.pop("calibration_error", 0) <= 1, "its calibration error is out of range")
    require(
        stored.keys() == computed.keys()
        and record.metric in stored
        and all(isclose(stored[name], computed[name], abs_tol=1e-12, rel_tol=0) for name in stored),
        "its scores do not match its predictions",
    )
    require(min(record.fit_seconds, record.predict_seconds) >= 0, "a time is negative")


def _with_ids(value: object) -> object:
    """Return JSON data with each old class path replaced by its method's id."""
    if isinstance(value, dict):
        return {name: _with_ids(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_ids(item) for item in value]
    return _IDS.get(value, value) if isinstance(value, str) else value
