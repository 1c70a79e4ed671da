"""`clozekit select`."""

from typing import Annotated

from typer import Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.cli.study import Models, design_from, show
from clozekit.study.running.options import RayOptions


@reads_files()
def select(
    data: o.StudyData,
    out: o.StudyFolder,
    templates: Annotated[
        list[str] | None,
        Option("--template", help="A candidate; give several. Default: the paper's Table 3."),
    ] = None,
    verbalizer: o.LabelWords = None,
    k: Annotated[int, Option("--k", help="Training rows per class.")] = 16,
    seeds: o.Seeds = None,
    model: Models = None,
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
    """Rank prompts on validation rows, for `compare` to use the winner."""
    from clozekit.api import select_prompts

    design = design_from(
        data,
        "manual",
        str(k),
        seeds,
        candidates=[{"template": template} for template in templates] if templates else None,
        model=model,
        metric=metric,
        settings=o.parse_settings(
            settings, verbalizer=o.parse_verbalizer(verbalizer), device=device, precision=precision
        ),
        **file_options.study_keys(),
    )
    show(select_prompts(design, out, RayOptions(ray, cpus_per_run, memory_per_run)))
