"""Predicting for a folder of files on Ray Data.

Only texts and answers travel. This process reads and writes the files with the code of a local prediction,
so the rows are the same, no disk needs to be shared, and a worker that dies has written nothing.
"""

import json
import logging
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from clozekit.data.examples import Row
from clozekit.deploy.predict import (
    NoRowsError,
    Records,
    Request,
    open_source,
    prepared,
    records,
    write_predictions,
)
from clozekit.deploy.ray_connection import connected
from clozekit.errors import InputError, first_line, listing
from clozekit.io.formats.text_file import extension
from clozekit.io.table import ReadOptions
from clozekit.progress import log
from clozekit.saving.loading import load

_TABLES = (".parquet", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx")
_RETRIES = 3
_MOST_CPUS_BY_DEFAULT = 4


@dataclass(frozen=True)
class Workers:
    address: str
    model_folder: Path
    device: str
    precision: str
    cpus: int | None


def predict_on_ray(
    path: Path, options: ReadOptions, out: Path | None, workers: Workers, verbatim: bool, request: Request
) -> None:
    if workers.address.startswith("ray://"):
        raise InputError("Ray Data does not work through ray://. Run this on a node, with --ray auto.")
    # The copy here only tells which columns to read, and shows any fault before the cluster starts.
    model = cache(lambda: load(workers.model_folder, "cpu"))
    targets = {}
    for file, target in _targets(path, out).items():
        try:
            with open_source(file, options, target, model):
                targets[file] = target
        except NoRowsError:
            if not path.is_dir():
                raise
            log.warning(f"{file} has no rows, so it is left out.")
    if not targets:
        raise InputError(f"{path} has no rows in any file of the kinds {', '.join(_TABLES)}.")
    request = prepared(request, model(), options)
    workers = replace(workers, device=_device(model(), workers))

    def batches() -> Iterator[list[Row]]:
        for file, target in targets.items():
            with open_source(file, options, target, model) as source:
                yield from source.batches()

    with (
        connected(workers.address, []) as ray,
        closing(_answers(ray, batches(), workers, request)) as answers,
    ):
        for file, target in targets.items():
            with open_source(file, options, target, model) as source:
                write_predictions(source, target, lambda rows: next(answers), verbatim, request)


def _device(model: object, workers: Workers) -> str:
    """Return "cpu" for a model that cannot use a GPU, so that its workers reserve none."""
    has_torch_model = getattr(getattr(model, "network_", None), "backbones", None)
    if has_torch_model and workers.precision != "int8":
        return workers.device
    if workers.device not in ("auto", "cpu"):
        what = "The precision int8" if has_torch_model else str(workers.model_folder)
        raise InputError(f"{what} runs only on a CPU. Leave out --device.")
    return "cpu"


def _targets(path: Path, out: Path | None) -> dict[Path, Path | None]:
    """Each input file, and where its rows go."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir():
        is_folder = out is not None and (out.is_dir() or not out.suffix)
        return {path: out / path.name if out and is_folder else out}
    if out is None or out.is_file() or out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{path} is a folder, so --out must name another folder, outside it.")
    names = [name for name in _file_names(path) if extension(name) in _TABLES]
    if others := [str(name) for name in _file_names(path) if extension(name) not in _TABLES]:
        log.warning(f"{path}: left out {listing(others, most=5)}. Only {', '.join(_TABLES)} files are read.")
    if strangers := sorted({name for name in _file_names(out) if extension(name) in _TABLES} - set(names)):
        raise InputError(f"{out} holds {strangers[0]}, whose rows would mix with these. Name another folder.")
    return {path / name: out / name for name in names}


def _file_names(folder: Path) -> list[Path]:
    """Spark and the like keep files of their own under names that start with "_" or ".", and Excel "~$"."""
    names = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if file.is_file())
    return [name for name in names if not any(part.startswith(("_", ".", "~$")) for part in name.parts)]


def _answers(
    ray: ModuleType, batches: Iterable[list[Row]], workers: Workers, request: Request
) -> Generator[Records, None, None]:
    """For each batch, in order. A batch is one cell of JSON, since Arrow cannot hold every Python string."""
    blocks = [ray.put(pa.table({"json": [json.dumps(rows)]})) for rows in batches]
    folder = workers.model_folder
    files = {
        file.relative_to(folder).as_posix(): ray.put(np.fromfile(file, np.uint8))
        for file in folder.rglob("*")
        if file.is_file()
    }
    cpus, gpus, count = _reservation(ray, workers)
    dataset = _quiet_ray_data().from_arrow_refs(blocks)
    with warnings.catch_warnings():
        # Ray Data has no other limit on retries, and would retry a batch that kills its worker for ever.
        # These arguments go in Ray 2.64, which pyproject.toml therefore rules out.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        answered = dataset.map_batches(
            _Worker,
            fn_constructor_args=(files, workers.device, workers.precision, request),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(count, len(blocks))),
            num_cpus=cpus,
            num_gpus=gpus,
            max_restarts=_RETRIES,
            max_task_retries=_RETRIES,
        )
    try:
        for row in answered.iter_rows():
            yield json.loads(row["json"])
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        raise InputError(f"Ray's workers could not predict: {first_line(cause)}") from error


def _quiet_ray_data() -> Any:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    return ray.data


def _reservation(ray: ModuleType, workers: Workers) -> tuple[int, int, int]:
    """Each worker's CPUs and GPUs, and how many workers the cluster holds."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    has_gpu = any(node.get("GPU") for node in nodes)
    gpus = int(workers.device.startswith("cuda") or (workers.device == "auto" and has_gpu))
    nodes = [node for node in nodes if node.get("GPU", 0) >= gpus]
    most = int(max((node.get("CPU", 0) for node in nodes), default=0))
    cpus = workers.cpus or (1 if gpus else max(1, min(most, _MOST_CPUS_BY_DEFAULT)))
    if cpus > most:
        raise InputError(
            f"No node has {'a GPU and ' * gpus}{cpus} CPU(s). Change --device or --cpus-per-worker."
        )
    count = sum(min(node.get("CPU", 0) // cpus, node["GPU"] if gpus else np.inf) for node in nodes)
    return cpus, gpus, int(count)


class _Worker:
    """Ray makes one for each process, and limits its threads to the CPUs that it reserves."""

    def __init__(self, files: dict[str, Any], device: str, precision: str, request: Request) -> None:
        import ray

        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(ray.get(content))
            self._model, self._request = load(Path(folder), device, precision), request

    def __call__(self, block: dict[str, Any]) -> dict[str, list[str]]:
        batches = ([tuple(row) for row in json.loads(cell)] for cell in block["json"])
        return {"json": [json.dumps(records(self._model, self._request, rows)) for rows in batches]}
