"""Seeded, stratified splits. NumPy's `RandomState` is frozen, so a seed means the same rows for good.

A multi-label row is stratified by the rarest of its labels, and the rows with no label form one more class.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import mode

import numpy as np

from clozekit.data.audit import audit_mask
from clozekit.data.examples import Examples, text_key
from clozekit.data.repeats import copies, near_copies, near_repeat_groups
from clozekit.errors import InputError, listing
from clozekit.labels import Label, LabelSet

FEWEST_HELD_OUT = 16
"""On fewer rows than this, validation loss is too noisy to stop by."""
NEVER_DRAWN = -1
"""In the place of a row's group: the row nearly repeats a test row."""
_TEST_SEED = 0
_NO_LABEL: LabelSet = ()

_Stratum = Label | LabelSet
"""A class, or `_NO_LABEL`."""


@dataclass(frozen=True)
class Split:
    train: Examples
    validation: Examples
    note: str | None
    """Says so if the validation set is short."""
    unlabelled: Examples | None = None
    """Other texts of the pool. Its `labels` are empty."""


def k_shot_split(pool: Examples, k: int, seed: int, groups: Sequence[int] | None = None) -> Split:
    """Per class, K rows to train on and K more to validate on, or at least a quarter of that.

    At most one row is drawn from each of the `groups`, which by default are those of near repeats. The others
    are passed over where they come up, so they change no draw that would not have held two of a group.
    """
    groups = near_repeat_groups(pool.rows).tolist() if groups is None else groups
    firsts: dict[int, int] = {}
    for index in np.random.RandomState(seed).permutation(len(pool)).tolist():
        firsts.setdefault(groups[index], index)
    order = [index for group, index in firsts.items() if group != NEVER_DRAWN]
    if pool.is_multi_label:
        return _multi_label_split(pool, k, order)
    by_class: dict[Label, list[int]] = {label: [] for label in pool.counts()}
    for index in order:
        by_class[pool.labels[index]].append(index)
    needed = k + math.ceil(k / 4)
    train, validation, short = [], [], []
    for label, indices in by_class.items():
        if len(indices) < needed:
            raise InputError(
                f"K={k} takes {k} training and {k} validation rows per class ({needed} in all at the least), "
                f"but the class {label!r} has {len(indices)} outside the test set, with near repeats "
                "counted once. Lower K."
            )
        train += indices[:k]
        validation += indices[k : 2 * k]
        if len(indices) < 2 * k:
            short.append(f"{label!r} has {len(indices) - k}")
    note = f"At K={k} the validation set is short of rows: {', '.join(short)}." if short else None
    # In the pool's order, not class by class, for the sake of estimators that do not shuffle.
    return Split(pool.take(sorted(train)), pool.take(sorted(validation)), note)


def _multi_label_split(pool: Examples, k: int, order: list[int]) -> Split:
    """Draw rows, rarest class first, until each class has K or has run out. Then the same for validation.

    A row counts for each of its labels, so a common class may end with many more than K.
    """
    strata = [labels or (_NO_LABEL,) for labels in pool.labels]
    rows_of: dict[_Stratum, list[int]] = {}
    for index in order:
        for stratum in strata[index]:
            rows_of.setdefault(stratum, []).append(index)

    def draw(taken: set[int]) -> set[int]:
        drawn: set[int] = set()
        counts: Counter[_Stratum] = Counter()
        for stratum, indices in sorted(rows_of.items(), key=lambda item: len(item[1])):
            free = [i for i in indices if i not in taken and i not in drawn]
            for index in free[: max(0, k - counts[stratum])]:
                drawn.add(index)
                counts.update(strata[index])
        return drawn

    train = draw(set())
    validation = draw(train)
    if not validation:
        raise InputError(
            f"K={k} takes all {len(order):,} rows outside the test set, leaving none to validate. Lower K."
        )
    rare = [label for label, count in pool.counts().items() if count < 2 * k]
    note = f"At K={k}, {len(rare)} class(es) have fewer than {2 * k} rows to draw from: {listing(rare)}."
    return Split(pool.take(sorted(train)), pool.take(sorted(validation)), note if rare else None)


def with_unlabelled(
    split: Split, pool: Examples, most: int, seed: int, groups: Sequence[int] | None = None
) -> Split:
    """Add up to `most` of the pool's other texts. They are drawn blind to their labels, as a user's are."""
    if not most:
        return split
    labelled = {*split.train.rows, *split.validation.rows}
    others = [i for i, row in enumerate(pool.rows) if row not in labelled]
    # Not the order that the split was drawn in, whose first rows have lost their rare classes to it.
    order = np.random.RandomState([seed, 1]).permutation(others).tolist()
    drawn = [i for i in order if groups is None or groups[i] != NEVER_DRAWN][:most]
    return replace(split, unlabelled=Examples(pool.fields, [pool.rows[i] for i in sorted(drawn)], []))


def hold_out(examples: Examples, seed: int) -> tuple[Examples, Examples | None]:
    """Keep a fifth of each class's texts for validation, unless that would be too few to judge by.

    A text's repeats and near repeats go with it. A text with conflicting labels always trains.
    """
    texts = [rows for rows in near_copies(examples) if len({examples.labels[i] for i in rows}) == 1]
    by_class = _shuffled_by_class(examples.take(rows[0] for rows in texts), seed).values()
    held = [texts[i] for indices in by_class for i in indices[: len(indices) // 5]]
    if len(held) < FEWEST_HELD_OUT:
        return examples, None
    return _parted(examples, {i for rows in held for i in rows})


def folds(examples: Examples, count: int, seed: int) -> list[tuple[Examples, Examples]]:
    """Rows to train on and rows to score, with each class dealt round the folds.

    A repeated text keeps one row, with its commonest label, and near repeats share a fold, or they would
    leak. A class's only row is dealt too: it stands for the classes that have no labelled row yet.
    """
    examples = distinct(replace(examples, audit=audit_mask(examples).tolist()))
    groups = near_copies(examples)
    firsts = examples.take(rows[0] for rows in groups)
    if max(firsts.counts().values(), default=0) < 2:
        raise InputError(
            "Cross-validation needs a class with two different texts at the least. Near repeats count as one."
        )
    dealt = [groups[i] for ids in _shuffled_by_class(firsts, seed).values() for i in ids]
    parts = (dealt[start::count] for start in range(min(count, len(dealt))))
    return [_parted(examples, set(chain(*part))) for part in parts]


def split_off_test(examples: Examples, share: float = 0.2) -> tuple[Examples, Examples]:
    """A pool and a test set that are the same for every seed."""
    by_class = _shuffled_by_class(examples, _TEST_SEED).values()
    # Multi-label data often has a class with one row. That row stays in the pool.
    shared = [ids for ids in by_class if len(ids) > 1 or not examples.is_multi_label]
    return _parted(examples, {i for ids in shared for i in ids[: max(1, round(share * len(ids)))]})


def stratified_sample(examples: Examples, size: int) -> Examples:
    """`size` rows with the classes in proportion, the same for every seed and method."""
    # Spread each class evenly over [0, 1], its first row at 0, and take what comes first.
    by_class = _shuffled_by_class(examples, _TEST_SEED).values()
    places = [((rank + 0.5) / len(ids) if rank else 0, i) for ids in by_class for rank, i in enumerate(ids)]
    return _parted(examples, {i for _, i in sorted(places)[:size]})[1]


def distinct(examples: Examples, apart_from: Examples | None = None) -> Examples:
    """One row for each text that `apart_from` lacks, with its commonest label, or in a tie its first."""
    texts, kept = copies(examples), []
    for row in apart_from.rows if apart_from else []:
        texts.pop(text_key(row), None)
    for rows in texts.values():
        labels = [examples.labels[i] for i in rows]
        kept.append(rows[labels.index(mode(labels))])
    if is_audit := examples.audit:
        return replace(examples.take(kept), audit=[any(is_audit[i] for i in rows) for rows in texts.values()])
    return examples.take(kept)


def groups_apart_from(examples: Examples, others: Examples) -> list[int]:
    """Each row's group of near repeats, or `NEVER_DRAWN` if one of `others` is in that group too."""
    groups = near_repeat_groups(examples.rows + others.rows).tolist()
    taken = set(groups[len(examples) :])
    return [NEVER_DRAWN if group in taken else group for group in groups[: len(examples)]]


def independent(examples: Examples, apart_from: Examples) -> Examples:
    """One row of each group of near repeats that `apart_from` lacks: those that can test a fit on it."""
    examples = distinct(examples)
    firsts: dict[int, int] = {}
    for position, group in enumerate(groups_apart_from(examples, apart_from)):
        if group != NEVER_DRAWN:
            firsts.setdefault(group, position)
    return examples.take(firsts.values())


def _shuffled_by_class(examples: Examples, seed: int) -> dict[_Stratum, list[int]]:
    counts, strata = examples.counts(), examples.labels
    if examples.is_multi_label:
        strata = [min(labels, key=counts.__getitem__, default=_NO_LABEL) for labels in strata]
    by_class: dict[_Stratum, list[int]] = {stratum: [] for stratum in (*counts, _NO_LABEL)}
    for index in np.random.RandomState(seed).permutation(len(examples)).tolist():
        by_class[strata[index]].append(index)
    return {stratum: indices for stratum, indices in by_class.items() if indices}


def _parted(examples: Examples, second: set[int]) -> tuple[Examples, Examples]:
    return examples.take(i for i in range(len(examples)) if i not in second), examples.take(sorted(second))
