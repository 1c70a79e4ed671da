"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import io
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import Annotated, Any, NoReturn, TextIO, cast

import typer

from clozekit import __version__
from clozekit.errors import InputError
from clozekit.text import printable, printable_lines

COMMANDS = [
    "demo",
    "topics",
    "label",
    "suggest",
    "fit",
    "check",
    "predict",
    "evaluate",
    "distill",
    "export",
    "serve",
    "inspect",
    "compare",
    "select",
    "tune",
    "report",
]


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Few-shot text classification with pretrained language models.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_common_options)
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"clozekit.cli.{name}"), name))
    return app


class _EscapedOutput:
    """Standard output on which no printed name or label can drive the terminal. `buffer` stays verbatim."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable_lines(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"clozekit {__version__}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    from clozekit import progress

    if arguments is None:  # The process is the command's own.
        _collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Redirected output would take the locale's, such as cp1252.
    try:
        with progress.shown(), redirect_stdout(cast(TextIO, _EscapedOutput(sys.stdout))):
            build_app()(arguments, prog_name="clozekit")
    except InputError as error:
        _fail(str(error), status=2)
    except MemoryError as error:
        _fail(str(error) or "Out of memory.", status=1)
    except OSError as error:
        _fail(str(error), status=2)


def _collect_garbage_seldom() -> None:
    """torch and Transformers import a great many lasting objects, and each full collection walks them all."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)


def _fail(message: str, status: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    sys.exit(status)
