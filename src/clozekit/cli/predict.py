"""`clozekit predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.errors import InputError
from clozekit.registry import Estimator


@reads_files(without=["multi_label"])
def predict(
    directory: o.SavedModel,
    data: Annotated[
        str, Argument(metavar="DATA", help="A file, a folder of texts, an id, or - for standard input.")
    ],
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A .csv, .tsv, .json, .jsonl, .parquet or .xlsx file. Default: print CSV."
        ),
    ] = None,
    target_accuracy: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Add a column needs_review, such that the other rows reach this accuracy, as in 0.95.",
        ),
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Pass rows only as far as the labelled rows prove --target-accuracy.")
    ] = False,
    explain: Annotated[
        bool,
        Option("--explain", help="Add the runner-up, the reason for review, and the words that mattered."),
    ] = False,
    examples: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            exists=True,
            help="Explain, and add each row's nearest rows of this labelled file.",
        ),
    ] = None,
    verbatim: o.Verbatim = False,
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Predict on this Ray cluster; 'local' starts one here. DATA and --out may then be folders.",
        ),
    ] = None,
    cpus_per_worker: Annotated[
        int | None, Option(min=1, help="On Ray: the cores for each copy of the model. Default: up to 4.")
    ] = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Write a file's rows again, with a prediction and a confidence for each."""
    from clozekit.deploy.predict import Request, predict_file
    from clozekit.io.sources.locating import file_to_predict
    from clozekit.io.writing import check_target
    from clozekit.saving.loading import load_to_predict, model_folder
    from clozekit.saving.manifest import is_model_file

    if out and is_model_file(out):
        raise InputError(f"{out} is part of a saved model. Give --out another name.")
    if strict and target_accuracy is None:
        raise InputError("--strict needs a target, as in --target-accuracy 0.95.")
    if out and examples:
        check_target(out, examples)
    request = Request(target_accuracy, strict, explain or bool(examples), examples)
    options = file_options.read_options()
    device, precision = device or "auto", precision or "auto"
    if ray is not None:
        from clozekit.deploy.predict_on_ray import Workers, predict_on_ray

        workers = Workers(ray, model_folder(directory), device, precision, cpus_per_worker)
        predict_on_ray(Path(data), options, out, workers, verbatim, request)
        return
    if cpus_per_worker:
        raise InputError("--cpus-per-worker needs a cluster, as in --ray local.")

    def load() -> Estimator:
        return load_to_predict(directory, device, precision)

    with file_to_predict(data) as path:
        predict_file(path, options, out, load, verbatim, request)
