"""`clozekit suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files


@reads_files()
def suggest(
    data: Annotated[Path, Argument(metavar="DATA", help="A file of texts. Some may have labels.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the rows.")],
    n: Annotated[int, Option("--n", min=1, help="How many rows to choose.")] = 20,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Write DATA's other rows after them, so that FILE can replace DATA.")
    ] = False,
    audit_only: Annotated[
        bool,
        Option("--audit-only", help="Draw every row at random, to measure a model rather than teach it."),
    ] = False,
    labels: o.Classes = None,
    verbatim: o.Verbatim = False,
    model: o.Model = None,
    embedder: o.Embedder = None,
    settings: o.Settings = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Choose the rows of a file that are the most useful to label next."""
    from dataclasses import replace

    from clozekit.evaluation.suggest.file import suggest_file

    names = o.parse_classes(labels)
    options = file_options.read_options()
    given = o.parse_settings(
        settings, model=model, embedder=embedder, labels=names, device=device, precision=precision
    )
    are_audit = suggest_file(
        data,
        replace(options, classes=tuple(names or ())),
        out,
        n,
        given,
        keep_all=keep_all,
        verbatim=verbatim,
        audit_only=audit_only,
    )
    print(f"The rows to label next are the first {len(are_audit):,} in {out}")
    if any(are_audit):
        print(f"Audit rows, drawn at random to measure the model: {sum(are_audit):,}. Keep their marks.")
