"""Writing the default method: its views, and its head."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clozekit.heads.blend import BlendHead
from clozekit.heads.ridge import LinearHead
from clozekit.views.blend import Blend
from clozekit.views.cloze import ClozeView
from clozekit.views.embedding import _COSINE_WEIGHT, EmbeddingView
from clozekit.views.entailment import EntailmentView
from clozekit.views.ngrams import NgramView
from clozekit.workflow.export.graphs.encoder import EncoderGraph
from clozekit.workflow.export.graphs.graph import Value
from clozekit.workflow.export.graphs.pooling import pooled, through_layer
from clozekit.workflow.export.readers import State, Writer


def write_blend(blend: Blend, writer: Writer) -> State:
    names = [f"view_{number}" for number in range(len(blend.views))]
    views = [VIEWS[type(view)](view, name, writer) for view, name in zip(blend.views, names, strict=True)]
    graph = writer.graph("head")
    inputs = [graph.input(name, np.float32, "rows", f"{name}_width") for name in names]
    graph.save({"logits": _head(blend.head, inputs)})
    state: State = {"kind": "blend", "views": views, "head": "head.onnx"}
    if reranker := blend.reranker:
        state |= {
            "reranker": _entailment(reranker.view, "reranker", writer),
            "shortlist": vars(reranker.shortlist),
        }
    return state


def _head(head: BlendHead, views: list[Value]) -> Value:
    logits = _ridge(head.ridge, views) if head.ridge else None
    if head.names:
        by_name = views[0].graph.concat(views) @ head.names.coefficients + head.names.bias
        logits = _with_names(head, logits, by_name) if logits else by_name
    assert logits
    return logits if head.offsets is None else logits + head.offsets


def _ridge(head: LinearHead, views: list[Value]) -> Value:
    centres = head.centre.split(head.widths)
    parts = [(view - centre).normalised() for view, centre in zip(views, centres, strict=False)]
    return views[0].graph.concat(parts) @ (head.coefficients / math.sqrt(len(parts))) + head.bias


def _with_names(head: BlendHead, ridge: Value, by_name: Value) -> Value:
    if (known := head.ridge_classes) is None:
        return ridge + by_name * float(head.names_share)
    theirs = by_name.take(known, axis=1)
    divided = (ridge + theirs * float(head.names_share)).op("LogSoftmax") + theirs.op("ReduceLogSumExp", [1])
    columns = ridge.graph.op("Expand", known, ridge.op("Shape"))
    return by_name.op("ScatterElements", columns, divided, axis=1)


def _cloze(view: ClozeView, name: str, writer: Writer) -> State:
    rows = view.pattern_.row_tokenizer
    reader = writer.reader(name, view.backbone_, rows, lambda encoder: {"vectors": encoder.features()})
    return {"kind": "cloze", "reader": reader}


def _embedding(view: EmbeddingView, name: str, writer: Writer) -> State:
    def outputs(encoder: EncoderGraph) -> dict[str, Value]:
        vectors = pooled(encoder, encoder.token_states(), view.pooling_, view.skipped_tokens_)
        for layer in view.layers_:
            vectors = through_layer(layer, vectors)
        return {"vectors": vectors.normalised()}

    return {
        "kind": "embedding",
        "reader": writer.reader(name, view.embedder_, view.pattern.row_tokenizer, outputs),
        "prompt": view.prompt_,
        "lower_case": view.lower_case_,
        "cosine_weight": _COSINE_WEIGHT,
    }


def _entailment(view: EntailmentView, name: str, writer: Writer) -> State:
    def outputs(encoder: EncoderGraph) -> dict[str, Value]:
        states = encoder.answer_states()
        if not view.hypotheses_:
            return {"vectors": states}
        logits = encoder.sequence_logits(states)
        others = [label for label in range(encoder.model.config.num_labels) if label != view.entailed_]
        against = logits.take(others, axis=1).op("ReduceLogSumExp", [1])
        return {"log_odds": logits.take([view.entailed_], axis=1) - against}

    reader = writer.reader(name, view.entailment_, view.pattern_.row_tokenizer, outputs)
    return {"kind": "entailment", "reader": reader, "hypotheses": view.hypotheses_}


def _ngrams(view: NgramView, name: str, writer: Writer) -> State:
    np.savez(writer.folder / f"{name}.npz", buckets=view.ngrams_, idf=view.idf_)
    return {"kind": "ngrams", "arrays": f"{name}.npz"}


VIEWS: dict[type, Callable[[Any, str, Writer], State]] = {
    ClozeView: _cloze,
    EmbeddingView: _embedding,
    EntailmentView: _entailment,
    NgramView: _ngrams,
}
