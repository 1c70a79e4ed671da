"""`clozekit tune`."""

from typing import Annotated

from typer import Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.cli.study import Models, design_from, show
from clozekit.study.defaults import BEAM_WIDTH, GRID
from clozekit.study.running.options import RayOptions

_LISTED = {name: ",".join(map(str, values)) for name, values in GRID.items()}


@reads_files()
def tune(
    data: o.StudyData,
    out: o.StudyFolder,
    methods: o.Methods = None,
    k: o.Shots = None,
    seeds: o.Seeds = None,
    model: Models = None,
    batch_sizes: Annotated[str, Option(metavar="N,N", help="The sizes to try.")] = _LISTED["batch_size"],
    learning_rates: Annotated[
        str | None,
        Option(
            metavar="X,X",
            help=f"Default: {_LISTED['learning_rate']}, moved by powers of ten to each method's own rate.",
        ),
    ] = None,
    weight_decays: Annotated[str, Option(metavar="X,X", help="The decays to try.")] = _LISTED["weight_decay"],
    beam: Annotated[int, Option(min=1, help="How many of the best go on to the next setting.")] = BEAM_WIDTH,
    metric: o.Metric = None,
    settings: o.Settings = None,
    ray: o.RayAddress = None,
    cpus_per_run: o.CpusPerRun = None,
    memory_per_run: o.MemoryPerRun = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Search training settings on validation rows, for `compare` to use the winners."""
    from clozekit.api import tune_settings

    given = {
        "batch_size": o.numbers(batch_sizes, "--batch-sizes"),
        "learning_rate": o.numbers(learning_rates, "--learning-rates", float),
        "weight_decay": o.numbers(weight_decays, "--weight-decays", float),
    }
    grid = {name: values for name, values in given.items() if values}
    design = design_from(
        data,
        methods,
        k,
        seeds,
        model=model,
        metric=metric,
        settings=o.parse_settings(settings, device=device, precision=precision),
        **file_options.study_keys(),
    )
    show(tune_settings(design, out, grid, beam, RayOptions(ray, cpus_per_run, memory_per_run)))
