"""`clozekit label`."""

import sys
import webbrowser
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.errors import InputError


@reads_files()
def label(
    data: Annotated[
        Path,
        Argument(metavar="DATA", help="A file of texts, or of predictions to review. It is never changed."),
    ],
    out: Annotated[
        Path, Option(metavar="FILE", help="Where to write DATA with its labels. The same command resumes.")
    ],
    labels: o.Classes = None,
    describe: Annotated[
        list[str] | None, Option(metavar="LABEL=TEXT", help="What a class means. May be repeated.")
    ] = None,
    relabel: Annotated[
        str | None, Option(metavar="CLASS", help="Go through this class's rows again, as when splitting it.")
    ] = None,
    save: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where finishing saves the model. Default: FILE's name, then -model."),
    ] = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    verbatim: o.Verbatim = False,
    effort: Annotated[str | None, Option(help="For the saved model: quick, default or best.")] = None,
    model: o.Model = None,
    embedder: Annotated[str | None, Option(help="A sentence embedding model's hub name or folder.")] = None,
    seed: o.Seed = 13,
    settings: o.Settings = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Label a file's most useful rows in the browser, and train a classifier on them."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError('The page needs the extra "label". In a clone of clozekit: pip install ".[label]"')
    from dataclasses import replace

    from clozekit.web.label.model import Recipe
    from clozekit.web.label.server import LabellingJob, label_sheet

    def announce(address: str) -> None:
        print(f"Label at {address} (Ctrl-C stops)", flush=True)
        if sys.stdout.isatty() and not no_browser:
            webbrowser.open(address)

    options = file_options.read_options()
    classes = tuple(o.parse_classes(labels) or ())
    given = o.parse_settings(
        settings, model=model, embedder=embedder, effort=effort, device=device, precision=precision
    )
    folder = save or out.with_name(f"{Path(out.name.removesuffix('.gz')).stem}-model")
    recipe = Recipe(given, o.parse_descriptions(describe), seed)
    job = LabellingJob(
        data, replace(options, classes=classes), out, folder, recipe, verbatim, relabel, save is not None
    )
    print(*label_sheet(job, port, announce), sep="\n")
