"""Writes docs/commands.md from the command line's own help. `make docs` runs it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from clozekit.cli import build_app
from clozekit.cli.file_options import FileOptions

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
FILE_OPTIONS = [field.name for field in fields(FileOptions)]
INTRODUCTION = """\
# Commands

`make docs` writes this page from the commands' own help, which `clozekit COMMAND --help` prints too. The
[glossary](glossary.md) explains its terms.

Results go to standard output, and progress and notices to standard error. Bad input gets a message and the
exit status 2. A study in which a run failed exits with 1, and so does a command that runs out of memory."""
ENVIRONMENT = """\
## Environment variables

| Variable | Meaning |
|---|---|
| `CLOZEKIT_CACHE`, `CLOZEKIT_CACHE_MB` | The folder and the size of [the cache](labelling.md#the-cache) |
| `CLOZEKIT_DATA` | A folder of [data sets](benchmarks.md#the-data), which is read instead of the hub |
| `CLOZEKIT_TOKEN` | The bearer token that [the server](deploying.md#serve) requires |"""

Parameter = TyperArgument | TyperOption


def is_argument(parameter: Parameter) -> bool:
    return isinstance(parameter, TyperArgument)


def usage(parameter: Parameter) -> str:
    """Return the parameter as it is typed, such as `--out DIR`."""
    if is_argument(parameter):
        return parameter.metavar
    names = ", ".join(parameter.opts)
    return names if parameter.is_flag else f"{names} {parameter.metavar or parameter.name.upper()}"


def meaning(parameter: Parameter) -> str:
    """Return the parameter's help and its default, with the options that it names set as code."""
    text = parameter.help or ""
    if parameter.default is not None and parameter.default is not False:
        text += f" Default: {parameter.default}."
    return re.sub(r"--[a-z-]+", r"`\g<0>`", text).strip()


def table(parameters: Iterable[Parameter]) -> str:
    rows = [f"| `{usage(each)}` | {meaning(each)} |" for each in parameters]
    return "\n".join(["| Argument or option | Meaning |", "|---|---|", *rows])


def section(name: str, command: TyperCommand) -> Iterator[str]:
    required = " ".join(usage(each) for each in command.params if each.required)
    yield f"## {name}"
    yield command.help
    yield f"```text\n{f'clozekit {name} {required}'.strip()} [OPTIONS]\n```"
    yield table(each for each in command.params if each.name not in FILE_OPTIONS)
    taken = {each.name for each in command.params}
    lacking = [f"`--{option.replace('_', '-')}`" for option in FILE_OPTIONS if option not in taken]
    if len(lacking) < len(FILE_OPTIONS):
        exceptions = f", except {', '.join(lacking)}" if lacking else ""
        yield f"It also takes the [options for reading files](#options-for-reading-files){exceptions}."


def blocks() -> Iterator[str]:
    commands = typer.main.get_command(build_app()).commands
    yield INTRODUCTION
    rows = [f"| [`{name}`](#{name}) | {command.help} |" for name, command in commands.items()]
    yield "\n".join(["| Command | What it does |", "|---|---|", *rows])
    for name, command in commands.items():
        yield from section(name, command)
    yield "## Options for reading files"
    yield "Most files need none of these. [Files](files.md) says how formats and columns are recognised."
    yield table(each for each in commands["fit"].params if each.name in FILE_OPTIONS)
    yield ENVIRONMENT


def page() -> str:
    return "\n\n".join(blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
