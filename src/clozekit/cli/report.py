"""`clozekit report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clozekit.cli import options as o
from clozekit.cli.study import Reference, show


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A study's folder.")],
    methods: Annotated[
        str | None,
        Option(metavar="A,NEW=B", help="The methods to show, in order. NEW=B renames B. Default: all."),
    ] = None,
    reference: Reference = None,
    metric: o.Metric = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Where to write the report. Default: the study's folder, or with --methods or "
            "--metric its subfolder selection.",
        ),
    ] = None,
) -> None:
    """Write a study's report, tables and plots again, from its stored runs."""
    from clozekit.api import rebuild_report
    from clozekit.report.selection import Selection

    show(rebuild_report(folder, Selection(o.parse_names(methods), reference, metric), out))
