"""`clozekit export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import clozekit
from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files


@reads_files(without=["label", "multi_label", "label_first"])
def export(
    directory: o.SavedModel,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder, or an earlier export.")],
    precision: Annotated[str, Option(help="fp32, or int8, which is about a quarter of the size.")] = "fp32",
    check: Annotated[
        str | None,
        Option(metavar="DATA", help="Your own texts, on which to compare the export with the original too."),
    ] = None,
    *,
    file_options: FileOptions,
) -> None:
    """Write a folder that predicts and serves with ONNX Runtime, without torch."""
    from clozekit.deploy.export import export_saved
    from clozekit.saving.loading import model_folder

    options = file_options.read_options()
    saved = model_folder(directory)
    comparison = export_saved(
        saved, out, precision, check, options, lambda: clozekit.load(saved, "cpu", "fp32")
    )
    print(f"Exported to {out}. Try it: python {out / 'predict.py'} < lines.txt")
    print(comparison)
