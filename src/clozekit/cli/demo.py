"""`clozekit demo`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Option

from clozekit.cli import options as o
from clozekit.cli.study import design_from, show


def demo(
    out: o.StudyFolder = Path("clozekit-demo"),
    model: Annotated[
        str | None, Option(help="A masked LM's hub name or folder. Default: distilbert/distilroberta-base.")
    ] = None,
    seeds: Annotated[str | None, Option(metavar="N,N", help="The seeds to run. Default: 13,21,42.")] = None,
) -> None:
    """Compare the four methods on a small, model-written data set (no benchmark)."""
    from clozekit.api import run_study
    from clozekit.progress import log

    design = design_from(
        [str(files("clozekit") / "demo" / "study.toml")], None, None, seeds, model=model and [model]
    )
    log.info(design.note)
    show(run_study(design, out))
