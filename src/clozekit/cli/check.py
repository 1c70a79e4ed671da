"""`clozekit check`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.registry import METHODS


@reads_files()
def check(
    data: o.TrainingSource,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write a page, and a sheet with every row's result.")
    ] = None,
    as_json: o.AsJson = False,
    folds: Annotated[int, Option("--folds", "--cv", min=2, help="The parts to divide the rows into.")] = 5,
    no_curve: Annotated[
        bool, Option("--no-curve", help="Skip the learning curve, which takes most of the fits.")
    ] = False,
    xlsx: Annotated[bool, Option("--xlsx", help="Write the sheet as xlsx, even if DATA is not.")] = False,
    verbatim: Annotated[
        bool, Option("--verbatim", help="In a CSV sheet, keep the cells that a spreadsheet would run.")
    ] = False,
    method: Annotated[str, Option(metavar="ID", help=f"One of {', '.join(METHODS)}.")] = "blend",
    model: o.Model = None,
    template: o.TemplateText = None,
    verbalizer: o.LabelWords = None,
    effort: Annotated[
        str | None, Option(help="For blend: quick, default or best. Default: quick, unlike in fit.")
    ] = None,
    embedder: o.Embedder = None,
    labels: o.Classes = None,
    describe: o.Descriptions = None,
    class_weight: o.ClassWeight = None,
    no_unlabelled: o.NoUnlabelled = False,
    seed: o.Seed = 13,
    k: Annotated[
        int | None, Option("--k", min=1, help="Use only the rows that fit --k does: twice K per class.")
    ] = None,
    settings: o.Settings = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Estimate accuracy from a file's labelled rows, and find the labels that look wrong."""
    from clozekit.evaluation.check_file import file_check
    from clozekit.report.check.folder import CheckFolder
    from clozekit.report.check.summary import summary
    from clozekit.report.check.text import check_text

    given = o.parse_settings(
        settings,
        model=model,
        template=template,
        verbalizer=o.parse_verbalizer(verbalizer),
        labels=o.parse_classes(labels),
        effort=effort,
        class_weight=class_weight,
        embedder=embedder,
        device=device,
        precision=precision,
    )
    job = file_check(
        method,
        given,
        data,
        file_options.read_options(),
        folds=folds,
        seed=seed,
        k=k,
        descriptions=o.parse_descriptions(describe),
        use_unlabelled=not no_unlabelled,
    )
    folder = CheckFolder.ready(out, Path(data), job.table, xlsx) if out else None
    result = job.run(learning_curve=not no_curve)
    found = summary(job, result)
    print(json.dumps(found, ensure_ascii=False) if as_json else check_text(found, has_page=bool(folder)))
    if folder:
        folder.write(job, result, found, verbatim)
