"""Writing each kind of fitted network, for `runtime/exported.py` to open."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from clozekit.blend.network import FittedBlend
from clozekit.deploy.export.blend import VIEWS, write_blend
from clozekit.deploy.export.graphs.encoder import EncoderGraph
from clozekit.deploy.export.graphs.graph import Value, applied, linear, unsupported
from clozekit.deploy.export.graphs.kernels import quantised
from clozekit.deploy.export.graphs.pooling import pooled
from clozekit.deploy.export.readers import Writer, check_backbone
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.dart import DartPrompt
from clozekit.methods.finetune import FirstTokenScorer
from clozekit.models.networks.cloze import CentredPrompt, ClozePrompt
from clozekit.models.networks.prompt import Prompt
from clozekit.models.networks.sequence_classifier import SequenceClassifier
from clozekit.models.networks.token_vectors import TokenVectors
from clozekit.registry import Estimator
from clozekit.runtime.manifest import State
from clozekit.runtime.rows import Fixed, RowTokenizer
from clozekit.runtime.tokens import Role


def check_supported(classifier: Estimator) -> None:
    """Types must match exactly, because a subclass may compute anything."""
    kind = type(classifier)
    answering = ("predict", "predict_proba", "decide")
    is_ours = all(getattr(kind, name, None) is getattr(Classifier, name) for name in answering)
    if is_ours:
        check_is_fitted(classifier)
    if not is_ours or type(classifier.network_) not in _WRITERS:
        raise unsupported(f"a {kind.__name__}")
    for view in getattr(classifier.network_, "views", ()):
        if type(view) not in VIEWS:
            raise unsupported(f"the view {type(view).__name__}")
    for backbone in classifier.network_.backbones:
        check_backbone(backbone)


def write_network(network: Any, writer: Writer) -> State:
    return _WRITERS[type(network)](network, writer)


def _cloze(prompt: ClozePrompt, writer: Writer) -> State:
    vectors, biases = prompt.class_words.output_embeddings(prompt.backbone)
    if isinstance(prompt, CentredPrompt):
        biases = biases - prompt.centre

    def outputs(encoder: EncoderGraph) -> dict[str, Value]:
        features = encoder.features()
        return {"logits": linear(features, vectors, biases), "vectors": features}

    return _encoder(writer.reader("encoder", prompt.backbone, _one_window(prompt), outputs))


def _dart(prompt: DartPrompt, writer: Writer) -> State:
    """The template's trained vectors become tokens of their own, numbered on from the last word."""
    rows, new_ids = _one_window(prompt), count(len(prompt.backbone.word_table))
    rows.layout = [
        replace(part, ids=list(islice(new_ids, len(part.ids))))
        if isinstance(part, Fixed) and part.role is Role.TEMPLATE
        else part
        for part in rows.layout
    ]

    def outputs(encoder: EncoderGraph) -> dict[str, Value]:
        features = encoder.features()
        return {"logits": linear(features, prompt.label_vectors, prompt.label_biases), "vectors": features}

    return _encoder(writer.reader("encoder", prompt.backbone, rows, outputs, prompt.template_vectors))


def _first_token(scorer: FirstTokenScorer, writer: Writer) -> State:
    def outputs(encoder: EncoderGraph) -> dict[str, Value]:
        states = encoder.answer_states()
        return {"logits": applied(states, scorer.head), "vectors": states}

    return _encoder(writer.reader("encoder", scorer.backbone, _one_window(scorer), outputs))


def _student(student: SequenceClassifier, writer: Writer) -> State:
    def outputs(encoder: EncoderGraph) -> dict[str, Value]:
        states = encoder.token_states()
        logits = encoder.sequence_logits(states.take(0, axis=1))
        return {"logits": logits, "vectors": pooled(encoder, states, ["mean"])}

    return _encoder(writer.reader("encoder", student.backbone, student.pattern.row_tokenizer, outputs))


def _static(student: TokenVectors, writer: Writer) -> State:
    """It needs no graph. Its vectors hold 16 bits each, so fp32 stores them that way."""
    table = torch.tensor(student.vectors)
    vectors, steps = quantised(table) if writer.precision == "int8" else (table.half(), torch.ones(1))
    path = writer.folder / "static.npz"
    np.savez(path, vectors=vectors.numpy(), steps=steps.numpy(), weight=student.weight, bias=student.bias)
    return {
        "kind": "static",
        "arrays": "static.npz",
        "tokenizer": writer.tokenizer("static", student.tokenizer),
    }


def _one_window(prompt: Prompt) -> RowTokenizer:
    rows = prompt.pattern.row_tokenizer
    return RowTokenizer(rows.pieces, rows.layout, rows.max_length)


def _encoder(reader: State) -> State:
    return {"kind": "encoder", "reader": reader}


_WRITERS: dict[type, Callable[[Any, Writer], State]] = {
    FittedBlend: write_blend,
    CentredPrompt: _cloze,
    ClozePrompt: _cloze,
    DartPrompt: _dart,
    FirstTokenScorer: _first_token,
    SequenceClassifier: _student,
    TokenVectors: _static,
}
