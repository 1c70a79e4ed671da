"""`clozekit evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import clozekit
from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.errors import InputError


@reads_files()
def evaluate(
    directory: o.SavedModel,
    data: Annotated[
        str, Argument(metavar="DATA", help="A labelled file; or a folder or an id, for its test split.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the wrong rows to this file, such as wrong.xlsx.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="OLD", help="An earlier model, to compare with on the same rows.")
    ] = None,
    links: Annotated[
        list[str] | None,
        Option(
            "--map",
            metavar="LABEL=LABEL",
            help="A new class and the old one that it was split from, or renamed from. May be repeated.",
        ),
    ] = None,
    as_json: o.AsJson = False,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Score a saved model on labelled rows."""
    from clozekit.evaluation.evaluate import evaluate_saved, scored_classes
    from clozekit.report.check.text import class_lines, comparison_text, mistakes_text
    from clozekit.report.check.wording import score_titles
    from clozekit.saving.loading import model_folder
    from clozekit.saving.manifest import is_model_file

    if out and is_model_file(out):
        raise InputError(f"{out} is part of a saved model. Give --out another name.")
    if links and not against:
        raise InputError("--map needs the model that has the other classes, as in --against OLD.")
    result, numbers = evaluate_saved(
        model_folder(directory),
        data,
        file_options.read_options(),
        lambda folder: clozekit.load(folder, device or "auto", precision or "auto"),
        out,
        model_folder(against) if against else None,
        links or (),
    )
    if as_json:
        print(json.dumps(result, ensure_ascii=False))
        return
    titles = score_titles(result)
    width = 2 + max(map(len, titles.values()))
    print(f"{'Rows':<{width}}{result['rows']:,}")
    for metric, title in titles.items():
        print(f"{title:<{width}}{result[metric]:.1%}")
    if result["trained_rows"]:
        print(f"These scores are too high: it was trained on about {result['trained_rows']:,} of the rows.")
    classes = {str(name): result["classes"][name] for name in scored_classes(result, result["classes"])}
    print("", *class_lines(classes), sep="\n")
    if result["wrong"]:
        print("", mistakes_text(result, numbers, out), sep="\n")
    if against:
        print("", comparison_text(result, numbers, against), sep="\n")
