"""An exported model, which answers as the estimator did."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from clozekit.errors import InputError, first_line
from clozekit.runtime.blend import Blend, Cascade, Reranker
from clozekit.runtime.encoder import Arrays, Reader
from clozekit.runtime.graphs import open_reader
from clozekit.runtime.head import Head
from clozekit.runtime.manifest import EXPORT, MODEL_FOLDER, State, model_files, set_task
from clozekit.runtime.networks import OneModel
from clozekit.runtime.ngrams import Ngrams
from clozekit.runtime.older import GraphHead, check_runtime, migrated_review
from clozekit.runtime.predictor import Network, Predictor, Texts
from clozekit.runtime.rows import Row
from clozekit.runtime.shortlist import Shortlist
from clozekit.runtime.views import Cloze, Embedding, Entailment, FittedView
from clozekit.text import normalised

"""A part's description in the manifest."""


class ExportedModel(Predictor):
    """Its methods are the estimators'. `X` is a list of texts, or of pairs. Threads may share it.

    Opening a folder runs no code from it. `threads` is the number of cores to use: by default
    `OMP_NUM_THREADS`, or else all that the process may use.
    """

    def __init__(self, folder: str | os.PathLike[str], threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"The number of threads must be at least 1, not {threads}.")
        folder = Path(folder)
        manifest = EXPORT.read(folder)
        if manifest.get("method") != "static" and not find_spec("onnxruntime"):
            raise InputError(f"An export needs ONNX Runtime: pip install -r {folder / 'requirements.txt'}")
        EXPORT.check_files(folder, model_files(manifest))
        check_runtime(folder, manifest)
        try:
            self.method, self.precision = manifest["method"], manifest["precision"]
            set_task(self, manifest)
            self.network_ = _open_network(folder / MODEL_FOLDER, manifest["network"], threads)
            if manifest["review"]:
                review = _arrays(folder / MODEL_FOLDER / manifest["review"])
                self.review_ = migrated_review(review) if manifest["format_version"] == 1 else review
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise EXPORT.damaged(
                folder, f"{EXPORT.file} does not describe it ({first_line(error)})"
            ) from error

    def _rows_to_predict(self, X: Texts) -> list[Row]:
        return as_rows(X, len(self.fields_))


def _open_network(folder: Path, state: State, threads: int | None) -> Network:
    def reader(part: State) -> Reader:
        return open_reader(folder, part["reader"], threads)

    def view(part: State) -> FittedView:
        match part["kind"]:
            case "cloze":
                return Cloze(reader(part))
            case "embedding":
                return Embedding(reader(part), part["prompt"], part["lower_case"], part["cosine_weight"])
            case "entailment":
                return Entailment(reader(part), part["hypotheses"])
        arrays = _arrays(folder / part["arrays"])
        return Ngrams(arrays["buckets"], arrays["idf"])

    if state["kind"] == "encoder":
        return OneModel(reader(state))
    if state["kind"] == "static":
        from clozekit.runtime.static import Static  # Only a static export requires model2vec.

        tokenizer = Tokenizer.from_file(str(folder / state["tokenizer"]))
        arrays = _arrays(folder / state["arrays"])
        return Static(tokenizer, arrays["vectors"] * arrays["steps"], arrays["weight"], arrays["bias"])
    reranker = None
    if part := state.get("reranker"):
        reranker = Reranker(
            Entailment(reader(part), part["hypotheses"]), Shortlist.from_state(state["shortlist"])
        )
    path = folder / state["head"]
    head = GraphHead(path, threads) if path.suffix == ".onnx" else Head.from_arrays(_arrays(path))
    cascade = Cascade.from_arrays(_arrays(folder / state["cascade"])) if "cascade" in state else None
    return Blend(list(map(view, state["views"])), head, reranker, cascade)


def _arrays(path: Path) -> Arrays:
    with np.load(path) as arrays:
        return dict(arrays)


def as_rows(X: Texts, width: int) -> list[Row]:
    # Looping over a string or a table would quietly classify its letters, or its columns' names.
    if isinstance(X, str | dict) or hasattr(X, "columns") or not hasattr(X, "__iter__"):
        raise InputError(f"X must be a list of texts, or of pairs of texts, not a {type(X).__name__}.")
    items: list[Any] = list(X)
    if width == 1 and set(map(type, items)) == {str}:  # The checks below would outlast a static student.
        return [(normalised(text),) for text in items]
    rows = [tuple(item) if isinstance(item, list | tuple | np.ndarray) else (item,) for item in items]
    for number, row in enumerate(rows):
        if len(row) != width or not all(isinstance(text, str) for text in row):
            expected = "one text" if width == 1 else f"{width} texts"
            raise InputError(f"Row {number} of X must be {expected}, not {row!r:.60}.")
    return [tuple(map(normalised, row)) for row in rows]
