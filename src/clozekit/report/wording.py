"""How numbers and names read, the same in every part of a report."""

from collections.abc import Iterable

from clozekit.metrics import MCC
from clozekit.study.scorers import OF_ONE_CLASS
from clozekit.study.storage.record import Record


def mean_and_std(mean: float, std: float | None) -> str:
    return f"{100 * mean:.1f}" if std is None else f"{100 * mean:.1f} ± {100 * std:.1f}"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def span(interval: tuple[float, float]) -> str:
    return f"{points(interval[0])} to {points(interval[1])}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def distinct(values: Iterable[object]) -> str:
    """Each value once, in order of appearance."""
    return ", ".join(dict.fromkeys(str(value) for value in values if value not in ("", None)))


def listed(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def shots(ks: Iterable[int]) -> str:
    """Return the values of K with the labels that they take, which K alone understates."""
    ordered = sorted(set(ks))
    return f"K = {distinct(ordered)} ({distinct(2 * k for k in ordered)} labelled rows per class)"


def extent(values: Iterable[int]) -> str:
    ordered = sorted(set(values))
    return f"{ordered[0]:,}" if len(ordered) == 1 else f"{ordered[0]:,} to {ordered[-1]:,}"


def metric_name(run: Record) -> str:
    accuracy = "exact-match accuracy" if run.multi_label else "accuracy"
    names = {"accuracy": accuracy, "macro_f1": "macro F1", "micro_f1": "micro F1", "f1": "F1", MCC: "MCC"}
    name = names.get(run.metric, run.metric)
    return f"{name} of {run.positive}" if run.metric in OF_ONE_CLASS and run.positive is not None else name
