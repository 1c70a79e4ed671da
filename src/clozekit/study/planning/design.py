"""What a study is to run, and the TOML file that says the same."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from importlib.resources import files
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypeGuard

import pandas as pd

from clozekit.data.inputs import as_table
from clozekit.data.sequences import has_column_names
from clozekit.errors import InputError, listing, unknown
from clozekit.io.sources.catalog import Settings, catalog
from clozekit.io.sources.datasets import Dataset, Source, load_dataset
from clozekit.io.table import GivenOptions, ReadOptions
from clozekit.study.defaults import PAPER_METHODS, PAPER_SEEDS
from clozekit.study.planning.methods import Method
from clozekit.study.scorers import known_metric, positive_for

PAPER_STUDY = "paper"
Data: TypeAlias = Source | pd.DataFrame | Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Design(GivenOptions):
    """The fields are a study file's keys."""

    data: Sequence[Data]
    """Each an id, a path, a tuple (X, y), a table, or tables under "train" and "test"."""
    methods: Sequence[Method] | Mapping[str, Method] = PAPER_METHODS
    """Each an id, "package.module:Name" or "NAME=" and one of those. Or names with their estimators."""
    k: Sequence[int] = (16,)
    seeds: Sequence[int] = PAPER_SEEDS
    model: Sequence[str] = ()
    """Each method that takes a model runs with each of these. One may be several, with commas between."""
    max_test: int | None = None
    metric: str | None = None
    reference: str | None = None
    """The method that the report measures the others against."""
    unlabelled: int | None = None
    """How many other texts of the pool go to each method that can use them, if not the default number."""
    settings: Settings = field(default_factory=dict)
    """A table under a method's or a data set's name is for that one alone."""
    overrides: Settings = field(default_factory=dict)
    """The caller's settings, which win over a file's. This one is no key of the file."""
    candidates: Sequence[Settings] = ()
    """Prompts for `select` to rank."""
    note: str | None = None
    """Shown with every result."""

    def __post_init__(self) -> None:
        for name, least in {"k": 1, "seeds": 0}.items():
            values = getattr(self, name)
            if not values or not all(
                isinstance(value, Integral) and least <= int(value) < 2**32 for value in values
            ):
                raise InputError(f"{name} must list whole numbers from {least} up, not {values!r}.")
            object.__setattr__(self, name, list(dict.fromkeys(map(int, values))))
        if self.max_test is not None and (not isinstance(self.max_test, Integral) or self.max_test < 1):
            raise InputError(f"max_test must be a whole number from 1 up, not {self.max_test!r}.")
        if self.unlabelled is not None and (
            not isinstance(self.unlabelled, Integral)
            or isinstance(self.unlabelled, bool)
            or self.unlabelled < 0
        ):
            raise InputError(f"unlabelled must be a number of texts, from 0 up, not {self.unlabelled!r:.60}.")
        object.__setattr__(self, "model", _model_names(self.model))
        if self.metric is not None:
            object.__setattr__(self, "metric", known_metric(self.metric))
        if not self.data or not self.methods:
            raise InputError("A study needs at least one data set and one method.")

    def named_methods(self) -> dict[str, Method]:
        if isinstance(self.methods, Mapping):
            return {str(name): method for name, method in self.methods.items()}
        named: dict[str, Method] = {}
        for given in self.methods:
            name, method = getattr(given, "__name__", type(given).__name__), given
            if isinstance(given, str):
                alias, _, method = given.rpartition("=")
                name = alias or method.rpartition(":")[2]
            if named.setdefault(name, method) != method:
                raise InputError(f"Two methods are called {name!r}. Give one a name of its own.")
        return named

    def datasets(self) -> list[Dataset]:
        loaded: list[Dataset] = []
        for source in self.data:
            dataset = _loaded(source, self.read_options())
            if not _is_named(source) and any(each.name == dataset.name for each in loaded):
                dataset = replace(dataset, name=f"{dataset.name}-{len(loaded) + 1}")
            loaded.append(dataset)
        names = [dataset.name for dataset in loaded]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Two data sets are called {listing(repeated)}. Rename one.")
        return [_with_positive(each.adjusted(self.max_test, self.metric, self.note)) for each in loaded]


def _model_names(given: Sequence[object], folder: Path = Path()) -> list[str]:
    """Return each model once. A comma parts two names, unless it is in the name of a folder."""
    names: list[str] = []
    for each in given:
        if not _is_named(each):
            raise InputError(f"model must be hub names or folders, not a {type(each).__name__}.")
        name = os.fspath(each)
        names += [name] if (folder / name).is_dir() else map(str.strip, name.split(","))
    return list(dict.fromkeys(filter(None, names)))


def is_table(source: object) -> bool:
    return isinstance(source, pd.DataFrame) or has_column_names(source)


def _is_named(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def _loaded(source: Data, options: ReadOptions) -> Dataset:
    """Tables go through files, so that their columns are found and their rows read just as a file's are."""
    if isinstance(source, str | os.PathLike | tuple):
        return load_dataset(source, options)
    splits = source if isinstance(source, Mapping) else {"train": source}
    if "train" not in splits or set(splits) - {"train", "test"} or not all(map(is_table, splits.values())):
        raise InputError(f'A dict of data holds tables under "train" and "test", not {listing(splits)}.')
    with TemporaryDirectory() as temporary:
        (folder := Path(temporary, "data")).mkdir()
        for split, table in splits.items():
            rows = as_table(table.rename(columns=str) if isinstance(table, pd.DataFrame) else table, "data")
            rows.to_json(folder / f"{split}.jsonl", orient="records", lines=True, date_format="iso")
        return load_dataset(folder, options)


def _with_positive(dataset: Dataset) -> Dataset:
    """Check that the metric suits the data, and name the positive class if the metric needs one."""
    classes = [str(label) for label in dataset.pool.counts()]
    positive = positive_for(
        dataset.metric, classes, dataset.positive, dataset.pool.is_multi_label, dataset.name
    )
    return replace(dataset, positive=positive)


def make_design(data: list[Data], **given: Any) -> Design:
    """What is `given`, and not None, overrides a study file's own keys."""
    for source in data:
        if not isinstance(source, str | os.PathLike | tuple | Mapping) and not is_table(source):
            raise InputError(
                f"data must be an id, a path, a DataFrame or a tuple (X, y), not a {type(source).__name__}."
            )
    study_files = [source for source in data if _is_named(source) and is_study_file(source)]
    if study_files and len(data) > 1:
        raise InputError(f"The study file {study_files[0]} names its own data, so give it alone.")
    keys: dict[str, Any] = read_study_file(study_files[0]) if study_files else {"data": data}
    given["overrides"] = given.pop("settings", None)
    return Design(**keys | {name: value for name, value in given.items() if value is not None})


def is_study_file(name: object) -> bool:
    return name == PAPER_STUDY or str(name).endswith(".toml")


def read_study_file(name: str | os.PathLike[str]) -> dict[str, Any]:
    """A file's keys, as arguments for `Design`. Paths in it are relative to the file."""
    path = Path(str(files("clozekit.study") / "paper.toml") if name == PAPER_STUDY else name)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the study file {name}: {error}") from error
    lists: dict[str, type] = dict.fromkeys(("data", "methods", "model", "text", "label"), str)
    lists |= {"k": int, "seeds": int, "candidates": dict}
    singles: dict[str, type] = {each.name: str for each in fields(Design) if each.name != "overrides"}
    singles |= {"max_test": int, "unlabelled": int, "settings": dict}
    singles |= {each.name: bool for each in fields(Design) if each.type is bool}
    for key, value in table.items():
        if key not in singles:
            raise unknown("key in the study file:", key, singles)
        kind = lists.get(key, singles[key])
        items = value if key in lists and isinstance(value, list) else [value]
        if not all(isinstance(item, kind) for item in items):
            raise InputError(f"In {name}, {key} cannot be {value!r}: expected {kind.__name__}.")
        table[key] = items if key in lists else value
    table["data"] = [each if each in catalog() else path.parent / each for each in table.get("data", [])]
    models = _model_names(table.get("model", []), path.parent)
    table["model"] = [str(path.parent / each) if (path.parent / each).is_dir() else each for each in models]
    return table
