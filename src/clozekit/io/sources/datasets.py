"""The rows that `DATA` gives to train and to test on, and the pool and test set that a study makes of it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from clozekit.data.examples import Examples, Row, digest, text_key
from clozekit.data.inputs import as_examples, as_table
from clozekit.data.label_inputs import checked_classes
from clozekit.data.repeats import representatives
from clozekit.data.splits import NEVER_DRAWN, distinct, groups_apart_from, split_off_test, stratified_sample
from clozekit.errors import InputError, listing
from clozekit.io.sources.catalog import CatalogEntry
from clozekit.io.sources.locating import catalog_entry, load_named, paths
from clozekit.io.sources.reading import Reading, read_file, read_texts
from clozekit.io.table import ReadOptions, Table, row_count
from clozekit.labels import matching_class
from clozekit.progress import log

Source = str | os.PathLike[str] | tuple[Any, Any]
"""An id, a path, or `(X, y)`."""


@dataclass(frozen=True)
class Dataset:
    name: str
    pool: Examples
    """What K-shot splits are drawn from. It has no repeats, and no text of the test set."""
    test: Examples
    metric: str = "accuracy"
    positive: str | None = None
    entry: CatalogEntry | None = None
    notes: list[str] = field(default_factory=list)
    groups: list[int] | None = None
    """Each pool row's group of near repeats, or `NEVER_DRAWN`. None where no row is passed over."""

    @property
    def draw_groups(self) -> Sequence[int]:
        """The groups from each of which a split draws at most one row."""
        return self.groups or range(len(self.pool))

    @cached_property
    def pool_fingerprint(self) -> str:
        """Equal where every K and seed draws the same rows."""
        return digest([self.pool.fingerprint, self.groups]) if self.groups else self.pool.fingerprint

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.pool_fingerprint, self.test.fingerprint, self.metric, self.positive])

    def adjusted(self, max_test: int | None, metric: str | None, note: str | None) -> "Dataset":
        """Return the data set with a study's own sample of test rows, metric and note."""
        test = stratified_sample(self.test, max_test) if max_test else self.test
        notes = [note, *self.notes] if note else self.notes
        if metric == "micro_f1" and not self.pool.is_multi_label:
            metric = "accuracy"  # With one label a row, the two are equal.
        return replace(self, test=test, metric=metric or self.metric, notes=notes)


@dataclass(frozen=True)
class TrainingData:
    """What one fit is given."""

    examples: Examples
    unlabelled: list[Row] = field(default_factory=list)
    joined_columns: list[str | int] = field(default_factory=list)
    """The columns that were joined into each text, if any were."""
    numbers: list[int] = field(default_factory=list)
    """The row that each example came from."""
    table: Table | None = None
    """The file's rows, with all their columns."""
    guessed_column: str | int | None = None
    """The labels' column, if neither the user nor the file's format said which it is."""

    def unlabelled_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.unlabelled, columns=list(self.examples.fields), dtype=object)


def load_dataset(source: Source, options: ReadOptions) -> Dataset:
    """Read a source, and divide it into a pool and a test set that share no text."""
    entry = catalog_entry(source)
    name, train, test = _read(source, options)
    checked_classes(train.counts())
    if test is None:
        texts = distinct(train)
        notes = ["The data has no test split, so a fifth of each class is held out, for every seed alike."]
        kept = representatives(texts)
        if dropped := len(texts) - len(kept):
            log.info(f"{name}: {dropped:,} rows nearly repeat another, and are left out.")
        return _dataset(name, *split_off_test(texts.take(kept)), entry, notes)
    pool = distinct(train, apart_from=test)
    dataset, groups = _dataset(name, pool, test, entry, []), groups_apart_from(pool, test)
    if dropped := len(train) - len(pool) + groups.count(NEVER_DRAWN):
        log.info(f"{name}: {dropped:,} training rows repeat another or a test row, and are never drawn.")
    has_near_repeats = len(set(groups) - {NEVER_DRAWN}) < len(pool)
    return replace(dataset, groups=groups) if has_near_repeats else dataset


def _dataset(
    name: str, pool: Examples, test: Examples, entry: CatalogEntry | None, notes: list[str]
) -> Dataset:
    if pool.is_multi_label or test.is_multi_label:
        return _multi_label_dataset(name, pool, test, notes)
    matches = matching_class(test.counts(), pool.counts())
    if missing := [label for label in test.counts() if label not in matches]:
        raise InputError(f"{name} has no rows outside its test set for the class {listing(missing)}.")
    labels = [matches[label] for label in test.labels]
    dataset = Dataset(name, pool, Examples(pool.fields, test.rows, labels), entry=entry, notes=notes)
    return replace(dataset, metric=entry.metric, positive=entry.positive) if entry else dataset


def _multi_label_dataset(name: str, pool: Examples, test: Examples, notes: list[str]) -> Dataset:
    if not pool or not test:
        raise InputError(f"{name} has too few different texts to make both a training pool and a test set.")
    if pool.is_multi_label != test.is_multi_label:
        lists, single = ("training", "test") if pool.is_multi_label else ("test", "training")
        raise InputError(
            f"The {lists} rows of {name} have lists of labels, but its {single} rows have one each."
        )
    checked_classes(pool.counts())
    matches = matching_class(test.counts(), pool.counts())
    if not matches:
        raise InputError(f"No test row of {name} has any of its training labels, {listing(pool.counts())}.")
    if missing := [label for label in test.counts() if label not in matches]:
        notes = [*notes, f"Labels that occur only in the test set are not scored: {listing(missing)}."]
    labels = [tuple(sorted({matches[label] for label in row if label in matches})) for row in test.labels]
    return Dataset(name, pool, Examples(pool.fields, test.rows, labels), metric="micro_f1", notes=notes)


def training_data(
    source: str,
    options: ReadOptions,
    keep_unlabelled: bool = False,
    needs_labels: bool = True,
    fields: tuple[str, ...] = (),
) -> TrainingData:
    """All of a file, or a train split without the rows that repeat a test row. `fields` are a model's."""
    if catalog_entry(source):
        train, test = load_named(source)
        return _without_test_rows(
            source, TrainingData(train, numbers=_named_reading(train).numbers), test.rows
        )
    reading = read_file(
        paths(source)[0], options, fields=fields, keep_unlabelled=keep_unlabelled, needs_labels=needs_labels
    )
    joined = reading.text_columns if reading.joined else []
    data = TrainingData(
        reading.examples, reading.unlabelled, joined, reading.numbers, reading.table, reading.guessed_column
    )
    test_rows = _test_texts(_test_path(source, reading), options, reading.examples.fields)
    return _without_test_rows(source, data, test_rows)


def training_texts(source: str, options: ReadOptions) -> TrainingData:
    """Every text as unlabelled, for a method that takes no labels. It may see the test texts."""
    if catalog_entry(source):
        train = load_named(source)[0]
        return TrainingData(train.take([]), train.rows)
    texts, rows = read_texts(paths(source)[0], options)
    return TrainingData(Examples(texts.fields, [], []), rows, texts.references if texts.join else [])


def evaluation_rows(source: str, options: ReadOptions, fields: tuple[str, ...]) -> Reading:
    """All of a file, or the test split of an id, a folder or a JSON file of splits."""
    if catalog_entry(source):
        return _named_reading(load_named(source)[1])
    train, test = paths(source)
    if test is None and train != Path(source):
        raise InputError(f"{source} has no test.* to evaluate on. Name the file that you mean.")
    return read_file(test or train, replace(options, split="test"), fields=fields)


def readings(source: str, options: ReadOptions) -> Iterator[tuple[str, Reading]]:
    """Each split's name and how it was read, the train split first."""
    if catalog_entry(source):
        for split, examples in zip(("train", "test"), load_named(source), strict=True):
            yield f"{source} {split}", _named_reading(examples)
        return
    path = paths(source)[0]
    train = read_file(path, options)
    yield f"{path} train" if train.splits else str(path), train
    if test := _test_path(source, train):
        yield f"{test} test" if test == path else str(test), _read_test(test, options, train.examples)


def _named_reading(examples: Examples) -> Reading:
    return Reading(examples, "data set", [*examples.fields], ["label"], list(range(1, len(examples) + 1)), {})


def _read(source: Source, options: ReadOptions) -> tuple[str, Examples, Examples | None]:
    if isinstance(source, tuple):
        table = as_table(source[0])
        return "data", as_examples(table, source[1], list(table.columns)), None
    if catalog_entry(source):
        return str(source), *load_named(str(source))
    reading = read_file(paths(source)[0], options)
    train, test_path = reading.examples, _test_path(source, reading)
    test = _read_test(test_path, options, train).examples if test_path else None
    path = Path(source).resolve()
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem, train, test


def _test_path(source: str | os.PathLike[str], train: Reading) -> Path | None:
    """A folder's test split, or the JSON file itself if it holds one. A pipe cannot be read again."""
    return Path(source) if "test" in train.splits and Path(source).is_file() else paths(source)[1]


def _read_test(path: Path, options: ReadOptions, train: Examples) -> Reading:
    options = replace(options, split="test", multi_label=train.is_multi_label, classes=tuple(train.counts()))
    return read_file(path, options, fields=train.fields)


def _test_texts(path: Path | None, options: ReadOptions, fields: tuple[str, ...]) -> list[Row]:
    """Training needs no test labels, and goes on even if the test split cannot be read."""
    options = replace(options, label=None, indicators=(), split="test")
    try:
        return read_texts(path, options, fields)[1] if path else []
    except InputError as error:
        log.warning(f"The training rows were not checked against the test rows. {error}")
        return []


def _without_test_rows(source: str, data: TrainingData, test: Sequence[Row]) -> TrainingData:
    """Training on them, even with no labels, would inflate the test score."""
    test_keys = set(map(text_key, test))
    positions = [i for i, row in enumerate(data.examples.rows) if text_key(row) not in test_keys]
    kept = data.examples.take(positions)
    unlabelled = [row for row in data.unlabelled if text_key(row) not in test_keys]
    if data.examples and not kept:
        raise InputError(
            f"Every training row of {source} is also a test row. Train on a file of those rows alone."
        )
    if dropped := len(data.examples) + len(data.unlabelled) - len(kept) - len(unlabelled):
        log.warning(
            f"{source}: left out {row_count(dropped)} of the train split that the test split also has."
        )
    return replace(data, examples=kept, unlabelled=unlabelled, numbers=[data.numbers[i] for i in positions])
