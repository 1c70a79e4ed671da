"""A fitted classifier as a folder that predicts with NumPy, tokenizers and ONNX Runtime alone."""

import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from clozekit.deploy.export.folder import check_replaceable
from clozekit.errors import InputError, unknown
from clozekit.io.sources.locating import file_to_predict
from clozekit.io.sources.reading import read_texts
from clozekit.io.table import ReadOptions
from clozekit.registry import Estimator
from clozekit.saving.manifest import read_manifest

if TYPE_CHECKING:
    from clozekit.data.inputs import Texts
    from clozekit.deploy.export.writing import ExportComparison

PRECISIONS = ("fp32", "int8")


def export(
    classifier: Estimator,
    folder: str | os.PathLike[str],
    precision: str = "fp32",
    texts: "Texts | None" = None,
) -> "ExportComparison":
    """Write a folder that predicts and serves with neither clozekit nor torch.

    It is first compared with the original on sample texts, long and odd ones among them. If the two differ
    by more than rounding explains, nothing is written and `InputError` is raised.

    Parameters
    ----------
    classifier : estimator
        A fitted student, or a fitted classifier of the default method, `finetune` or a single prompt.
    folder : str or path
        A new or empty folder, or an earlier export, which is replaced.
    precision : {"fp32", "int8"}, default="fp32"
        "int8" is a quarter of the size and faster, and moves the probabilities a little.
    texts : list of str, list of pairs, or DataFrame, optional
        Your own texts to compare the two on, beside the samples.

    Returns
    -------
    comparison
        Its attributes are the number of `rows` compared, the `largest_difference` in a probability, and the
        `agreement`: the share of the rows that get the same prediction.

    Examples
    --------
    >>> import tempfile
    >>> from clozekit import ZeroShotClassifier
    >>> clf = ZeroShotClassifier("distilbert/distilroberta-base").fit(["A joy.", "A bore."], ["good", "bad"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export(clf, folder).agreement
    1.0
    """
    _check(Path(folder), precision)
    from clozekit.deploy.export.writing import write_export  # It needs the extra.

    return write_export(classifier, Path(folder), precision, texts)


def export_saved(
    saved: Path,
    folder: Path,
    precision: str,
    source: str | None,
    options: ReadOptions,
    load: Callable[[], Estimator],
) -> "ExportComparison":
    """Loading is slow, so `load` is called only once `folder` and any texts have been checked."""
    manifest, rows = read_manifest(saved), None
    _check(folder, precision)
    if source is not None:
        options = replace(options, trained_join=tuple(manifest["joined_columns"]))
        with file_to_predict(source) as path:
            rows = read_texts(path, options, tuple(manifest["fields"]))[1]
    return export(load(), folder, precision, rows)


def _check(folder: Path, precision: str) -> None:
    if precision not in PRECISIONS:
        raise unknown("precision for an export", str(precision), PRECISIONS)
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("Exporting needs ONNX and ONNX Runtime: pip install 'clozekit[export]'")
    check_replaceable(folder)
