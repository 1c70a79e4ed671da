"""The report as one HTML page that needs no other file, no network and no script."""

from base64 import b64encode
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from clozekit import __version__
from clozekit.report import conditions, verdict
from clozekit.report.confusions import confusions
from clozekit.report.fairness import table_note
from clozekit.report.table import ReportTable
from clozekit.study.analysis.comparisons import Ranking
from clozekit.study.analysis.grid import Grid
from clozekit.text import printable

if TYPE_CHECKING:
    from clozekit.report.plots import Plot


def templates() -> Environment:
    """Whatever a template prints is escaped, unless it is `Markup`."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment


def page(grid: Grid, ranking: Ranking, tables: list[ReportTable], plots: list["Plot"]) -> str:
    return (
        templates()
        .get_template("report.html")
        .render(
            overview=conditions.overview(grid),
            headline=verdict.headline(grid, ranking),
            caveats=verdict.caveats(grid, ranking),
            notes=conditions.notes(grid),
            tables={table.name: table for table in tables},
            settings=len(grid.rows),
            plots=[plot for plot in plots if plot.kind == "scores"],
            curves=[plot for plot in plots if plot.kind == "curves"],
            tracebacks=conditions.tracebacks(grid),
            unequal=table_note(grid),
            confusions=confusions(grid),
            version=__version__,
        )
    )
