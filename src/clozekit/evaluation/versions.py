"""Comparing a model with an earlier version, on the same rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from clozekit.errors import InputError, listing, unknown
from clozekit.labels import Label, RowLabel, as_set, class_key
from clozekit.metrics import Z_95
from clozekit.progress import log
from clozekit.text import JsonObject


@dataclass(frozen=True)
class SharedClasses:
    """The classes in which two models can be compared. Those that a mapping links count as one."""

    groups: dict[str, list[str]]
    """By its `class_key`, the names of all the classes that a class is linked with, itself among them."""

    @classmethod
    def of(cls, old: Sequence[Label], new: Sequence[Label], links: Sequence[str]) -> Self:
        """Each of `links` is "A=B", in either order."""
        groups = {class_key(label): [str(label)] for label in (*old, *new)}
        for link in links:
            # A class's own name may hold "=".
            cuts = [(link[:at], link[at + 1 :]) for at, letter in enumerate(link) if letter == "="]
            if not cuts:
                raise InputError(f"--map takes two classes, as in refund=billing, not {link!r}.")
            pair = max(cuts, key=lambda names: sum(class_key(name) in groups for name in names))
            for name in pair:
                if class_key(name) not in groups:
                    raise unknown("class in --map:", name, dict.fromkeys(map(str, (*old, *new))))
            linked = sorted({each for name in pair for each in groups[class_key(name)]})
            groups |= dict.fromkeys(map(class_key, linked), linked)
        shared = cls(groups)
        if not (both := shared.names(old) & shared.names(new)):
            raise InputError(
                f"The old model's classes are {listing(old)}, and the new one's {listing(new)}. Say which "
                "go together, as in --map NEW=OLD."
            )
        if unmatched := sorted(shared.names([*old, *new]) - both):
            log.warning(
                f"Only one of the models has the class {listing(unmatched)}, so the other gets those rows "
                "wrong. If a class was split, merged or renamed, add --map NEW=OLD."
            )
        return shared

    def names(self, labels: Label | Sequence[Label]) -> set[str]:
        """Return the shared classes of a row's label, or of its several."""
        return {" + ".join(self.groups.get(class_key(label), [str(label)])) for label in as_set(labels)}

    def renamed(self, label: Label, classes: Sequence[Label]) -> Label:
        """Return the one of `classes` that a label is linked with, or the label itself if there is no one."""
        linked = [each for each in classes if self.names(each) == self.names(label)]
        return linked[0] if len(linked) == 1 else label


def comparison(
    gold: list[RowLabel], old: list[RowLabel], new: list[RowLabel], shared: SharedClasses
) -> JsonObject:
    """Return both accuracies, their difference with its interval, and the rows that were fixed and broken."""
    totals: Counter[str] = Counter()
    by_class: dict[str, Counter[str]] = defaultdict(Counter)
    changes = []
    for position, (label, before, after) in enumerate(zip(gold, old, new, strict=True)):
        was_right, is_right = (shared.names(each) == shared.names(label) for each in (before, after))
        counts = {"rows": 1, "fixed": int(is_right > was_right), "broken": int(is_right < was_right)}
        totals.update(counts, right=is_right)
        for name in shared.names(label):
            by_class[name].update(counts)
        if is_right != was_right:
            row = {"position": position, "label": label, "old": before, "new": after}
            changes.append({"change": "fixed" if is_right else "broken", **row})
    rows, fixed, broken = totals["rows"], totals["fixed"], totals["broken"]
    return {
        "old_accuracy": (totals["right"] - fixed + broken) / rows,
        "new_accuracy": totals["right"] / rows,
        "difference": (fixed - broken) / rows,
        "interval": list(paired_interval(fixed, broken, rows)),
        "fixed": fixed,
        "broken": broken,
        "classes": {name: dict(by_class[name]) for name in sorted(by_class)},
        "changes": changes,
    }


def paired_interval(fixed: int, broken: int, rows: int) -> tuple[float, float]:
    """Return the 95% interval for a gain in accuracy on the same rows.

    It is Wald's, after adding half a row to each of the four kinds, so that it holds with few changes too.
    """
    gain, changed, size = fixed - broken, fixed + broken + 1, rows + 2
    half = Z_95 * math.sqrt(changed - gain**2 / size)
    return max(-1, (gain - half) / size), min(1, (gain + half) / size)
