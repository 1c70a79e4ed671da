"""The options that say how to read a user's file, for every command that reads one."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Option

from clozekit.io.table import GivenOptions

Command = Callable[..., None]


@dataclass(frozen=True, kw_only=True)
class FileOptions(GivenOptions):
    """The same fields with their help. Each is an option of the commands that `reads_files` decorates."""

    text: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The text column, or a path such as data.text. Twice for pairs."),
    ] = None
    join: Annotated[bool, Option("--join", help="Read all the --text columns as one text.")] = False
    label: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The label column, or a path. Several are 0/1, or hold a label each."),
    ] = None
    multi_label: Annotated[
        bool,
        Option(
            "--multi-label", help='A row may have several labels: "a, b", or a 0/1 column for each class.'
        ),
    ] = False
    encoding: Annotated[str | None, Option(help="The file's encoding, if it is not UTF-8.")] = None
    sheet: Annotated[str | None, Option(help="The sheet of an xlsx file.")] = None
    quote: Annotated[str | None, Option(metavar="CHAR", help="A CSV file's quote character, or none.")] = None
    label_first: Annotated[bool, Option("--label-first", help="Each line's first word is its label.")] = False
    header_rows: Annotated[
        int | None, Option(metavar="N", min=0, help="How many rows the header has, where that is in doubt.")
    ] = None

    def study_keys(self) -> dict[str, object]:
        """Return only the options that were given, so that a study file's keys hold for the others."""
        return {name: value for name, value in asdict(self).items() if value or type(value) is int}


def reads_files(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the fields of `FileOptions` as options, and pass it their values as `file_options`.

    `without` names the fields that the command has no use for. Typer has no groups of options and reads only
    a command's signature, so the fields replace the parameter `file_options` in that signature.
    """
    options = [each for each in signature(FileOptions).parameters.values() if each.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            file_options = FileOptions(**{each.name: given.pop(each.name) for each in options})
            command(**given, file_options=file_options)

        parameters: list[Parameter] = []
        for each in signature(command).parameters.values():
            parameters += options if each.name == "file_options" else [each]
        run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
        return run

    return decorate
