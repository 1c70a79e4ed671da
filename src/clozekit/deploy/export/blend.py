"""Writing the default method: its views, and its head."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from clozekit.blend.network import FittedBlend
from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.entailment import EntailmentView
from clozekit.blend.views.ngrams import NgramView
from clozekit.deploy.export.graphs.encoder import EncoderGraph
from clozekit.deploy.export.graphs.graph import Value
from clozekit.deploy.export.graphs.pooling import pooled, through_layer
from clozekit.deploy.export.readers import Writer
from clozekit.runtime.manifest import State
from clozekit.runtime.views import COSINE_WEIGHT


def write_blend(blend: FittedBlend, writer: Writer) -> State:
    names = [f"view_{number}" for number in range(len(blend.views))]
    views = [VIEWS[type(view)](view, name, writer) for view, name in zip(blend.views, names, strict=True)]
    head: dict[str, Any] = blend.head.arrays()
    np.savez(writer.folder / "head.npz", **head)
    state: State = {"kind": "blend", "views": views, "head": "head.npz"}
    if blend.cascade:
        arrays: dict[str, Any] = blend.cascade.arrays()
        np.savez(writer.folder / "cascade.npz", **arrays)
        state["cascade"] = "cascade.npz"
    if reranker := blend.reranker:
        state |= {
            "reranker": _entailment(cast(EntailmentView, reranker.judge), "reranker", writer),
            "shortlist": reranker.shortlist.state(),
        }
    return state


def _cloze(view: ClozeView, name: str, writer: Writer) -> State:
    rows = view.pattern_.row_tokenizer
    reader = writer.reader(name, view.backbone_, rows, lambda encoder: {"vectors": encoder.features()})
    return {"kind": "cloze", "reader": reader}


def _embedding(view: EmbeddingView, name: str, writer: Writer) -> State:
    def outputs(encoder: EncoderGraph) -> dict[str, Value]:
        vectors = pooled(encoder, encoder.token_states(), view.pooling_, view.skipped_tokens_)
        for layer in view.layers_:
            vectors = through_layer(layer, vectors)
        if not view.has_lower_layer_:
            return {"vectors": vectors.normalised()}
        means = pooled(encoder, encoder.lower_states(), ["mean"])
        return {"vectors": encoder.graph.concat([vectors.normalised(), means.normalised()]).normalised()}

    return {
        "kind": "embedding",
        "reader": writer.reader(name, view.embedder_, view.pattern.row_tokenizer, outputs),
        "prompt": view.prompt_,
        "lower_case": view.lower_case_,
        "cosine_weight": COSINE_WEIGHT,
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
