"""`clozekit distill`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import clozekit
from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.registry import DEFAULT_STUDENT


@reads_files(without=["multi_label"])
def distill(
    directory: o.SavedModel,
    data: Annotated[
        str, Argument(metavar="DATA", help="A file, a folder or a data set's id. Its rows need no labels.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to save the student.")],
    model: Annotated[
        str | None, Option(help=f"An encoder's hub name or folder. Default: {DEFAULT_STUDENT}.")
    ] = None,
    static: Annotated[
        bool, Option("--static", help="Only token vectors and a linear head: far faster, less accurate.")
    ] = False,
    no_labels: Annotated[
        bool, Option("--no-labels", help="Follow the teacher even where DATA has a label.")
    ] = False,
    overwrite: o.Overwrite = False,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 13,
    settings: o.Settings = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Teach a small, fast model to answer as a saved one does."""
    from clozekit.deploy.distill import distill_saved
    from clozekit.saving.loading import model_folder

    teacher = model_folder(directory)
    student = distill_saved(
        teacher,
        data,
        file_options.read_options(),
        out,
        lambda: clozekit.load(teacher, device or "auto", precision or "auto"),
        static=static,
        settings=o.parse_settings(
            settings, model=model, device=device, precision=precision, random_state=seed
        ),
        use_labels=not no_labels,
        may_lose_classes=overwrite,
    )
    counts = student.text_counts_
    print(f"Distilled from {counts['all']:,} texts, {counts['labelled']:,} with a label. Saved in {out}")
    print(f"Agreement with the teacher on {counts['held_out']:,} held-out texts: {student.agreement_:.1%}")
    if student.accuracy_:
        print(f"Held-out {'exact match' if student.multi_label_ else 'accuracy'}: {student.accuracy_}")
