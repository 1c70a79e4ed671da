"""Options that several commands share, and the parsing of their values."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from clozekit.errors import InputError
from clozekit.registry import DEFAULT_MODEL, METHODS
from clozekit.study.defaults import PAPER_SEEDS

Verbatim = Annotated[
    bool, Option("--verbatim", help="In a CSV or TSV file, keep the cells that a spreadsheet would run.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

SavedModel = Annotated[str, Argument(metavar="DIR", help="A saved model's folder, or its id on the hub.")]
Model = Annotated[
    str | None, Option("--model", help=f"A language model's hub name or folder. Default: {DEFAULT_MODEL}.")
]
Device = Annotated[
    str | None, Option("--device", help="cpu, cuda, cuda:N or mps. Default: the best there is.")
]
Precision = Annotated[
    str | None, Option("--precision", help="fp32, bf16 or int8. Default: bf16 where the hardware has it.")
]
TemplateText = Annotated[str | None, Option("--template", help='Such as "{text} It was {mask}."')]
LabelWords = Annotated[
    list[str] | None,
    Option("--verbalizer", metavar="LABEL=WORD,WORD", help="A class's label words. Give it for each class."),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="A method's setting, such as max_length=128. May be repeated."
    ),
]

TrainingSource = Annotated[str, Argument(metavar="DATA", help="A file, a folder or a data set's id.")]
Embedder = Annotated[
    str | None, Option("--embedder", help="For blend: a sentence embedding model's hub name or folder.")
]
Descriptions = Annotated[
    list[str] | None,
    Option("--describe", metavar="LABEL=TEXT", help="For blend, icl: what a class means. May be repeated."),
]
Classes = Annotated[
    list[str] | None,
    Option("--labels", metavar="A,B", help="The classes' names. Repeat it for names that hold a comma."),
]
ClassWeight = Annotated[
    str | None, Option("--class-weight", metavar="balanced", help="For blend: let each class count equally.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a model in DIR even if the new one lacks some of its classes.")
]
NoUnlabelled = Annotated[
    bool, Option("--no-unlabelled", help="Do not learn from the rows whose label is blank.")
]
Seed = Annotated[int, Option("--seed", min=0, max=2**32 - 1, help="The random seed.")]
RowsPerClass = Annotated[
    int | None, Option("--k", min=1, help="Use only K rows per class to train, and K to validate.")
]

StudyData = Annotated[
    list[str],
    Argument(
        metavar="DATA...", help="Data set ids, files or folders. Or one study file (.toml), or 'paper'."
    ),
]
StudyFolder = Annotated[
    Path, Option("--out", metavar="DIR", help="The study's folder. The same command resumes.")
]
Methods = Annotated[
    str | None,
    Option(
        "--methods", metavar="A,B", help=f"{', '.join(METHODS)} or package.module:Name. Default: the paper's."
    ),
]
Shots = Annotated[str | None, Option("--k", metavar="K,K", help="Training rows per class. Default: 16.")]
Seeds = Annotated[
    str | None,
    Option("--seeds", metavar="N,N", help=f"The seeds to run. Default: {','.join(map(str, PAPER_SEEDS))}."),
]
Metric = Annotated[
    str | None,
    Option(
        "--metric",
        help="accuracy, macro_f1, micro_f1, mcc or a scikit-learn name. Default: the data set's own.",
    ),
]
RayAddress = Annotated[
    str | None, Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster; 'local' starts one here.")
]
CpusPerRun = Annotated[int | None, Option("--cpus-per-run", help="What each run reserves on Ray.")]
MemoryPerRun = Annotated[
    float | None, Option("--memory-per-run", metavar="GB", help="What each run reserves on Ray. Default: 4.")
]


def numbers(text: str | None, option: str, kind: type[float] = int) -> list[float] | None:
    """Return the numbers in the value of `option`, which has commas between them."""
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between them, not {text!r}.") from None


def parse_settings(assignments: list[str] | None, **named: object) -> dict[str, Any]:
    """Merge `--set` values with the `named` options that were given. "dart.max_epochs=5" makes a table."""
    settings: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    for assignment in assignments or []:
        path, equals, text = assignment.partition("=")
        *scopes, name = path.strip().split(".")
        table = settings
        for scope in scopes:
            table = table.setdefault(scope, {}) if isinstance(table, dict) else table
        if not equals or not isinstance(table, dict):
            raise InputError(f"--set takes NAME=VALUE, such as max_length=128, not {assignment!r}.")
        table[name] = _value(text)
    return settings


def parse_names(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


def parse_classes(values: list[str] | None) -> list[str] | None:
    """Return the names in the values of --labels.

    A comma is part of a name that is in double quotes. Where --labels is repeated, so is one before a space.
    """
    if not values:
        return None
    plain = "(?:[^,]|, )+" if len(values) > 1 else "[^,]+"
    found = (each for value in values for each in re.findall(rf'\s*"([^"]+)"\s*(?=,|$)|({plain})', value))
    return [name for groups in found if (name := "".join(groups).strip())]


def parse_verbalizer(assignments: list[str] | None) -> dict[str, list[str]] | None:
    verbalizer: dict[str, list[str]] = {}
    for assignment in assignments or []:
        label, equals, words = assignment.rpartition("=")
        if not equals:
            raise InputError(
                f"--verbalizer takes LABEL=WORD,WORD, such as positive=good, not {assignment!r}."
            )
        verbalizer.setdefault(label.strip(), []).extend(words.split(","))
    return verbalizer or None


def parse_descriptions(assignments: list[str] | None) -> dict[str, str]:
    descriptions: dict[str, str] = {}
    for assignment in assignments or []:
        label, _, text = (part.strip() for part in assignment.partition("="))
        if not label or not text:
            raise InputError(f'--describe takes LABEL=TEXT, such as "bug=it is broken", not {assignment!r}.')
        if descriptions.setdefault(label, text) != text:
            raise InputError(f"--describe gives {label!r} two descriptions. Keep one.")
    return descriptions


def _value(text: str) -> object:
    """Parse None, or a number, a boolean, a list or a table as TOML writes it. Anything else stays text."""
    if text == "None":
        return None
    try:
        return tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
