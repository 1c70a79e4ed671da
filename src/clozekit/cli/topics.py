"""`clozekit topics`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import clozekit
from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.errors import InputError
from clozekit.registry import Estimator


@reads_files(without=["multi_label"])
def topics(
    data: Annotated[Path, Argument(metavar="DATA", help="A file or a folder of texts. It needs no labels.")],
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write DATA with each row's topic, and a page with a map beside it. Or, as .html, the page.",
        ),
    ] = None,
    n: Annotated[int | None, Option("--n", min=1, help="The number of topics. Default: chosen.")] = None,
    against: Annotated[
        str | None,
        Option(metavar="MODEL", help="Group only the rows that this saved or exported model cannot place."),
    ] = None,
    verbatim: o.Verbatim = False,
    model: o.Model = None,
    embedder: Annotated[str | None, Option(help="A sentence embedding model's hub name or folder.")] = None,
    settings: o.Settings = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Show what a file's texts are about, or what is new in them since a model was fitted."""
    from clozekit.evaluation.adapter import configured
    from clozekit.report.topics import topic_lines, topics_file
    from clozekit.saving.manifest import is_model_file

    if out and is_model_file(out):
        raise InputError(f"{out} is part of a saved model. Give --out another name.")
    if against and (model or embedder or settings):
        raise InputError(
            "The model of --against reads the texts, so leave out --model, --embedder and --set."
        )
    given = o.parse_settings(settings, model=model, embedder=embedder, device=device, precision=precision)

    def load() -> Estimator:
        if against:
            return clozekit.load(against, device or "auto", precision or "auto")
        return configured(clozekit.FewShotClassifier(), given)

    print(*topic_lines(topics_file(data, file_options.read_options(), out, n, load, verbatim)), sep="\n")
