"""What the study commands share: making a design of their options, and printing the outcome."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from clozekit.cli.options import numbers
from clozekit.study.defaults import REFERENCE

if TYPE_CHECKING:
    from clozekit.api import Outcome
    from clozekit.study.planning.design import Design

RUN_FAILED = 1
"""The exit status when some runs failed. Bad input gives 2."""

Models = Annotated[
    list[str] | None,
    Option(
        "--model", metavar="A,B", help="Hub names or folders. Each method runs with each. Default: its own."
    ),
]
Reference = Annotated[
    str | None,
    Option(metavar="METHOD", help=f"The method to measure the others against. Default: {REFERENCE}."),
]


def design_from(
    data: list[str], methods: str | None, k: str | None, seeds: str | None, **given: Any
) -> "Design":
    """Return the study that a command's options describe."""
    from clozekit.study.planning.design import make_design

    # So that `--methods my_module:Name` finds a file in the current folder. It goes last, to hide no package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return make_design(
        list(data),
        methods=None if methods is None else [method.strip() for method in methods.split(",")],
        k=numbers(k, "--k"),
        seeds=numbers(seeds, "--seeds"),
        **given,
    )


def show(outcome: "Outcome") -> None:
    """Print a study's results, and exit with an error if any of its runs failed."""
    from clozekit.progress import log

    print(outcome.text)
    if outcome.report:
        log.info(f"The report is {outcome.report}")
    if outcome.failures:
        log.warning(f"{outcome.failures} run(s) failed. The same command tries them again.")
        raise Exit(RUN_FAILED)
