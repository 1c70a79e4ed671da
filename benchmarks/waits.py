"""What a user waits for: each command from start to end, through the command line, Python and the server."""

import asyncio
import os
import resource
import shlex
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from deployment import CLOZEKIT, running, send
from harness import ROOT, command, main, show, shuffled, timed

FIRST_TIME = [
    "clozekit suggest small.csv --out next.csv",
    "clozekit suggest large.csv --out next.csv",
    "clozekit check small.csv",
    "clozekit check large.csv",
    "clozekit fit large.csv --effort quick --out model",
    "clozekit distill model small.csv --out student",
    "clozekit export student --precision int8 --out export",
]
"""These fill the cache of vectors, and save the models that the others need."""
LINES = [
    *FIRST_TIME,
    "clozekit fit small.csv --effort quick --out other",
    "clozekit evaluate student small.csv",
    "clozekit predict model three.csv",
    "clozekit predict student three.csv",
    "clozekit predict student large.csv",
    "clozekit predict export three.csv",
    "clozekit predict export large.csv",
    "clozekit --help",
    "python suggest.py large.csv",
    "python predict.py three.csv",
    "clozekit serve student",
]
SCRIPTS = {
    "suggest.py": "clozekit.suggest(rows['text'], y=rows['label'])",
    "predict.py": "clozekit.load('student').predict(rows['text'].tolist())",
}
SMALL_ROWS, SERVED_ROWS, TEXTS_IN_A_REQUEST = 200, 1500, 250


@command(task="trec", rows=30, labelled=20)
def commands(
    trees=(ROOT / "src",), task="banking77", rows=5000, labelled=60, only="", out=ROOT / "build" / "waits"
):
    """Seconds for each command, with its vectors cached. Several source trees take turns, and are compared.

    The first run fills the cache and saves some models in --out. --only picks the lines that have some words.
    """
    sheet = shuffled(task, "train", rows)[["text", "label"]]
    sheet["label"] = sheet["label"].where(np.arange(len(sheet)) < labelled)
    parent = out.resolve() / f"{task}-{rows}-{labelled}"
    folders = {tree: parent / "-".join(tree.resolve().parts[1:]) for tree in trees}
    for tree, folder in folders.items():
        write_inputs(folder, sheet)
        if not (folder / "export").exists():
            for line in FIRST_TIME:
                run(line, folder, environment(tree, out))
    seconds = {str(tree): {} for tree in trees}
    for line in (line for line in LINES if only in line):
        for tree, folder in folders.items():
            measure = serve if " serve " in line else run
            seconds[str(tree)] |= measure(line, folder, environment(tree, out))
    for clock in "Seconds", "CPU seconds":
        table = pd.DataFrame({tree: pd.DataFrame(each).loc[clock] for tree, each in seconds.items()}).dropna()
        if len(trees) > 1:
            table["First over last"] = table.iloc[:, 0] / table.iloc[:, -1]
        show(table, f"{clock}. Of {len(sheet):,} rows of {task}, {labelled} have a label.")


def write_inputs(folder: Path, sheet: pd.DataFrame) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in {"large": sheet, "small": sheet[:SMALL_ROWS], "three": sheet[["text"]][:3]}.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    for name, call in SCRIPTS.items():
        (folder / name).write_text(
            f"import sys, clozekit, pandas\nrows = pandas.read_csv(sys.argv[1])\n{call}\n"
        )


def environment(tree: Path, out: Path) -> dict[str, str]:
    """An installed package has its bytecode, so a tree may keep its own."""
    paths = {"PYTHONPATH": tree, "CLOZEKIT_CACHE": out / "cache"}
    return (
        os.environ
        | {name: str(path.resolve()) for name, path in paths.items()}
        | {"PYTHONDONTWRITEBYTECODE": ""}
    )


def arguments_of(line: str) -> list[str]:
    program, *arguments = shlex.split(line)
    return [*(CLOZEKIT if program == "clozekit" else [sys.executable]), *arguments]


def run(line: str, folder: Path, variables: dict[str, str]) -> dict[str, dict[str, float]]:
    before = cpu_seconds()
    done, seconds = timed(subprocess.run, arguments_of(line), cwd=folder, env=variables, capture_output=True)
    if done.returncode:
        raise SystemExit(f"`{line}` failed in {folder}:\n{done.stderr.decode()}")
    return {line: {"Seconds": seconds, "CPU seconds": cpu_seconds() - before}}


def cpu_seconds() -> float:
    """Return the processor time of all the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def serve(line: str, folder: Path, variables: dict[str, str]) -> dict[str, dict[str, float]]:
    """Time the server's start, and then the same texts in a few large requests and in many small ones."""
    texts, start = pd.read_csv(folder / "large.csv")["text"].tolist()[:SERVED_ROWS], time.perf_counter()
    with running([*arguments_of(line), "--port", "0"], cwd=folder, env=variables) as (address, _):
        port = urlsplit(address).port
        asyncio.run(send(port, texts[:1]))
        seconds = {"to the first answer": time.perf_counter() - start}
        for clients, size in (1, TEXTS_IN_A_REQUEST), (32, 1):
            name = f"{len(texts):,} texts, {size} in a request, {clients} at a time"
            seconds[name] = timed(asyncio.run, send(port, texts, clients, size))[1]
    return {f"{line}: {name}": {"Seconds": each, "CPU seconds": np.nan} for name, each in seconds.items()}


if __name__ == "__main__":
    main(globals())
