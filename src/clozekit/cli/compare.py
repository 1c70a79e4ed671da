"""`clozekit compare`."""

from typing import Annotated

from typer import Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.cli.study import Models, Reference, design_from, show
from clozekit.study.defaults import UNLABELLED
from clozekit.study.running.options import RayOptions


@reads_files()
def compare(
    data: o.StudyData,
    out: o.StudyFolder,
    methods: o.Methods = None,
    k: o.Shots = None,
    seeds: o.Seeds = None,
    model: Models = None,
    max_test: Annotated[
        int | None, Option(metavar="N", help="Score on one stratified sample of N rows.")
    ] = None,
    metric: o.Metric = None,
    reference: Reference = None,
    unlabelled: Annotated[
        int | None,
        Option(
            metavar="N",
            help=f"Unlabelled training texts for the methods that take them. Default: {UNLABELLED}.",
        ),
    ] = None,
    template: o.TemplateText = None,
    verbalizer: o.LabelWords = None,
    settings: o.Settings = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs and what is done; train nothing.")
    ] = False,
    ray: o.RayAddress = None,
    cpus_per_run: o.CpusPerRun = None,
    memory_per_run: o.MemoryPerRun = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Compare methods over data sets, models, values of K and seeds."""
    from clozekit.api import list_runs, run_study

    words = o.parse_verbalizer(verbalizer)
    design = design_from(
        data,
        methods,
        k,
        seeds,
        model=model,
        max_test=max_test,
        metric=metric,
        reference=reference,
        unlabelled=unlabelled,
        settings=o.parse_settings(
            settings, template=template, verbalizer=words, device=device, precision=precision
        ),
        **file_options.study_keys(),
    )
    show((list_runs if dry_run else run_study)(design, out, RayOptions(ray, cpus_per_run, memory_per_run)))
