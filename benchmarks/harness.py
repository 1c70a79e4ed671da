"""What the benchmarks share: their command line, reading a task, timing, records and tables.

A benchmark is a function under `@command`, whose parameters are its options. docs/benchmarks.md says where
the data comes from.
"""

import argparse
import inspect
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import clozekit
from clozekit.data.examples import text_key

ROOT = Path(__file__).parents[1]
RECORDS = ROOT / "benchmarks" / "records"
SEEDS = (13, 21, 42)
SHORT_TASKS = (
    *("app-reviews", "patient-themes", "shop-intents", "citation-intent", "drug-events", "climate-stance"),
    *("dialogue-acts", "products", "crisis-tweets", "complaints", "trec", "snips"),
)
NO_CLASS = "oos"
"""The label of clinc150's rows that belong to no class."""


def command(**smoke: object) -> Callable[[Callable], Callable]:
    """Make a function a subcommand of its script. `smoke` has the small options that `--smoke` runs with."""

    def mark(function: Callable) -> Callable:
        function.smoke = smoke
        return function

    return mark


def main(script: Mapping[str, object], arguments: Sequence[str] | None = None) -> None:
    """Run one of the commands among a script's `globals()`. An option has the type of its default."""
    commands = {name.replace("_", "-"): each for name, each in script.items() if hasattr(each, "smoke")}
    parser = argparse.ArgumentParser(description=script["__doc__"])
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, function in commands.items():
        about = inspect.getdoc(function)
        subparser = subparsers.add_parser(
            name, help=about.splitlines()[0], description=about, argument_default=argparse.SUPPRESS
        )
        subparser.add_argument("--smoke", action="store_true", help="Run on a few rows, and keep nothing.")
        for option, parameter in inspect.signature(function).parameters.items():
            default, is_list = parameter.default, isinstance(parameter.default, tuple)
            subparser.add_argument(
                f"--{option.replace('_', '-')}",
                type=json.loads if default is None else type(default[0] if is_list else default),
                nargs="*" if is_list else None,
                help=f"Default: {' '.join(map(str, default)) if is_list else default}",
            )
    options = vars(parser.parse_args(arguments))
    function = commands[options.pop("command")]
    with TemporaryDirectory() as scratch:
        if options.pop("smoke", False):
            out = {"out": Path(scratch, "out")} if "out" in inspect.signature(function).parameters else {}
            options = function.smoke | out | options
        function(**options)


def folder(task: str) -> Path:
    if "CLOZEKIT_DATA" not in os.environ:
        raise SystemExit("Set CLOZEKIT_DATA to a folder of tasks, as docs/benchmarks.md describes.")
    return Path(os.environ["CLOZEKIT_DATA"], task)


def read(task: str, split: str) -> pd.DataFrame:
    """Return the rows of "train" or "test" in the file's order, with the texts in the column `text`."""
    rows = pd.read_json(folder(task) / f"{split}.jsonl.gz", lines=True)
    return rows.rename(columns={"sentence": "text", "tweet": "text"})


def shuffled(task: str, split: str, most: int | None = None) -> pd.DataFrame:
    """Return up to `most` rows with no repeats, in an order that is the same in every run."""
    return read(task, split).drop_duplicates("text").sample(frac=1, random_state=0)[:most]


def partly_labelled(task: str, most: int, per_class: int = 8) -> pd.DataFrame:
    """Return training rows that the test set lacks. Only the first rows of each class keep their labels."""
    rows, test = shuffled(task, "train"), {text_key((text,)) for text in read(task, "test")["text"]}
    rows = rows[[text_key((text,)) not in test for text in rows["text"]]][:most]
    return rows.assign(
        label=rows["label"].astype(object).where(rows.groupby("label").cumcount() < per_class, None)
    )


def suggested(sheet, budget, rows_in_a_round, **options):
    """Return the positions of the rows that `suggest` picks round by round, and which are audit rows."""
    positions, audit = [], []
    while len(positions) < budget:
        y = sheet["label"].where(np.isin(np.arange(len(sheet)), positions))
        new, are_audit = clozekit.suggest(sheet["text"], rows_in_a_round, y=y, return_audit=True, **options)
        positions, audit = positions + new, audit + are_audit
    return positions, audit


def timed(function: Callable, *arguments: object, **options: object) -> tuple:
    """Return what the call returns, and its seconds."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def rows_a_second(predictors: Mapping[str, Callable], rows: list, rounds: int) -> pd.Series:
    """Return each one's median speed. They take turns, so that a busy moment slows them all alike."""
    for predict in predictors.values():
        predict(rows[:1])  # The first call prepares the weights.
    seconds = [{name: timed(predict, rows)[1] for name, predict in predictors.items()} for _ in range(rounds)]
    return len(rows) / pd.DataFrame(seconds).median()


def recorded(
    path: Path, run: Callable[..., Mapping[str, float]], revision: int | None = None, **grid: Iterable
) -> pd.DataFrame:
    """Return all the records of a CSV file, once it has `run`'s for each combination of the `grid`'s values.

    A record is written as soon as its run ends, and is reused until the default method's revision changes.
    A peer's records have a `revision` of their own.
    """
    revision, keys = revision or clozekit.FewShotClassifier.revision, ["revision", *grid]
    done = set(pd.read_csv(path)[keys].itertuples(index=False, name=None)) if path.exists() else set()
    for values in product(*grid.values()):
        if (revision, *values) not in done:
            options = dict(zip(grid, values, strict=True))
            record = pd.DataFrame([{"revision": revision, **options, **run(**options)}]).round(4)
            columns = pd.read_csv(path, nrows=0).columns if path.exists() else record.columns
            if set(columns) != set(record):
                raise SystemExit(f"{path} has other columns than this benchmark. Give another --out.")
            record[columns].to_csv(path, mode="a", header=not path.exists(), index=False)
    return pd.read_csv(path)


def show(table: pd.DataFrame, title: str) -> None:
    """Print a table in Markdown."""

    def cell(value: float | str) -> str:
        if isinstance(value, str) or pd.isna(value):
            return value if isinstance(value, str) else ""
        return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"

    labels = [", ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in table.index]
    rows = [[", ".join(filter(None, table.index.names)), *map(str, table.columns)]]
    rows += [["---", *["--:"] * table.shape[1]]]
    rows += [[label, *map(cell, row)] for label, row in zip(labels, table.to_numpy(), strict=True)]
    print(f"\n{title}\n", *(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)


def show_means(records: pd.DataFrame, by: list[str], measures: Sequence[str]) -> None:
    """Print the means of some shares in per cent, for each revision and each group of records."""
    show(100 * records.groupby(["revision", *by])[list(measures)].mean(), "Means, in per cent")
