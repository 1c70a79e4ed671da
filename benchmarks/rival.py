"""The peers: what someone would use in clozekit's place.

The stored runs in results/ know SetFit and FrozenE5 by this module's name, their settings and their
`revision`. Raise that when a change moves a peer's results.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from unittest.mock import patch

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForMaskedLM, AutoTokenizer

from clozekit.data.label_inputs import class_texts
from clozekit.runtime.graphs import import_onnxruntime

MPNET = "sentence-transformers/all-mpnet-base-v2"
SETFIT_BATCH = 16
"""SetFit's default for training, in pairs of texts."""
TRAINING_BATCH, PREDICTION_BATCH = 4, 32


@dataclass(eq=False, repr=False)
class SetFit(ClassifierMixin, BaseEstimator):
    """SetFit with its own defaults. `max_steps`, `max_length` and `bf16` make it affordable on a CPU."""

    model: str = MPNET
    max_steps: int = -1
    max_length: int | None = None
    bf16: bool = False
    random_state: int = 13

    watch_code = False

    def fit(self, X: list[str], y: list[str]) -> Self:
        from datasets import Dataset
        from setfit import Trainer, TrainingArguments

        self.classes_, targets = np.unique(y, return_inverse=True)
        self.model_ = self._pretrained()
        if self.max_length:
            self.model_.model_body.max_seq_length = self.max_length
        # SetFit's own max_steps would also lengthen a fit that needs fewer.
        steps = self.max_steps if self.max_steps < default_steps(y) else -1
        with TemporaryDirectory() as folder:
            # Checkpoints and logs would only add to its time.
            quiet = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
            arguments = TrainingArguments(folder, max_steps=steps, seed=self.random_state, **quiet)
            rows = Dataset.from_dict({"text": X, "label": targets.tolist()})
            # Autocast's cache would keep the first step's weights for the whole fit.
            with torch.autocast("cpu", enabled=self.bf16, cache_enabled=False):
                Trainer(self.model_, arguments, train_dataset=rows).train()
        return self

    def predict(self, X: list[str]) -> np.ndarray:
        with torch.autocast("cpu", enabled=self.bf16):
            return self.classes_[self.model_.predict(X, as_numpy=True, use_labels=False)]

    def _pretrained(self):
        from setfit import SetFitModel

        return SetFitModel.from_pretrained(self.model)


class UnpaddedSetFit(SetFit):
    """SetFit with the same outputs and gradients in about half the time: for scores, never for timings."""

    def _pretrained(self):
        model = super()._pretrained()
        skip_padding(model.model_body[0].auto_model)
        return model


def skip_padding(model: torch.nn.Module) -> None:
    """Make the linear layers of a BERT or an MPNet pass over padding, which nothing after them reads."""
    padded_forward, is_token = model.forward, torch.empty(0)

    @wraps(padded_forward)
    def forward(**inputs):
        nonlocal is_token
        is_token = inputs["attention_mask"].bool()
        return padded_forward(**inputs)

    def pack(layer, inputs):
        return inputs[0][is_token]

    def unpack(layer, inputs, packed):
        return packed.new_zeros(*is_token.shape, layer.out_features).index_put_((is_token,), packed)

    model.forward = forward
    for layer in model.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            # The tokens stay packed between the two layers of a feed-forward block.
            if layer.in_features == model.config.hidden_size:
                layer.register_forward_pre_hook(pack)
            if layer.out_features == model.config.hidden_size:
                layer.register_forward_hook(unpack)


def default_steps(labels: list[str]) -> int:
    """Return SetFit's steps: one epoch over all pairs, with the rarer of like and unlike ones oversampled."""
    alike = sum(math.comb(rows + 1, 2) for rows in Counter(labels).values())  # A row pairs with itself too.
    unlike = math.comb(len(labels) + 1, 2) - alike
    return math.ceil(2 * max(alike, unlike) / SETFIT_BATCH)


def untrained_setfit() -> SetFit:
    """Return a SetFit that is only for timing predictions."""
    return SetFit(max_steps=1).fit(["good", "fine", "bad", "dull"], ["a", "a", "b", "b"])


def setfit_onnx(setfit: SetFit, path: Path) -> Callable[[list[str]], np.ndarray]:
    """Return `predict` for SetFit's own ONNX export. Its batches are sorted by length, as SetFit's are."""
    onnxruntime = import_onnxruntime()  # Before SetFit's exporter imports it.
    from setfit.exporters.onnx import export_onnx

    body, head = setfit.model_.model_body, setfit.model_.model_head
    with patch("torch.onnx.export", partial(torch.onnx.export, dynamo=False)):  # SetFit expects this one.
        export_onnx(body, head, 17, str(path))
    session = onnxruntime.InferenceSession(path)

    def predict(texts: list[str]) -> np.ndarray:
        texts, answers = sorted(texts, key=len), []
        for start in range(0, len(texts), PREDICTION_BATCH):
            batch = texts[start : start + PREDICTION_BATCH]
            tokens = body.tokenizer(batch, padding=True, truncation=True, return_token_type_ids=True)
            inputs = {each.name: np.array(tokens[each.name]) for each in session.get_inputs()}
            answers.append(session.run(None, inputs)[0])
        return np.concatenate(answers)

    return predict


class FrozenE5(ClassifierMixin, BaseEstimator):
    """Logistic regression on e5's vectors, which are standardised because they hardly differ in direction."""

    watch_code = False

    def fit(self, X: list[str], y: list[str]) -> Self:
        from sentence_transformers import SentenceTransformer

        self.encoder_ = SentenceTransformer("intfloat/e5-base-v2", model_kwargs={"dtype": torch.bfloat16})
        self.head_ = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        self.head_.fit(self._vectors(X), y)
        return self

    def predict(self, X: list[str]) -> np.ndarray:
        return self.head_.predict(self._vectors(X))

    def _vectors(self, X: list[str]) -> np.ndarray:
        return self.encoder_.encode(X, prompt="query: ", show_progress_bar=False)


def nearest_names(classes: list[str], texts: list[str]) -> list[str]:
    """Return, for each text, the class whose name is nearest by MPNet's cosine similarity."""
    from sentence_transformers import SentenceTransformer

    embedder = SentenceTransformer(MPNET)
    names = embedder.encode(class_texts(classes, [None] * len(classes)))
    return [classes[row] for row in (embedder.encode(texts) @ names.T).argmax(1)]


def fit_model2vec(encoder: str, texts: list[str], labels: list[str]) -> Callable[[list[str]], np.ndarray]:
    """Return `predict` for model2vec's classifier, on static vectors that it distils from the encoder."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    classifier = StaticModelForClassification.from_static_model(model=distill(encoder))
    return classifier.fit(texts, labels).to_pipeline().predict


@dataclass(frozen=True)
class Style:
    padded_to: int = 0
    fused_optimiser: bool = True
    sorted_by_length: bool = False
    bf16: bool = False


class PlainPrompt:
    """The manual prompt as it is usually written with Transformers. Rows come as token ids, for free."""

    def __init__(self, name: str, words: list[int], style: Style, device: torch.device) -> None:
        # On a GPU, Transformers would download kernels, and benchmarks/gpu.py runs with no network.
        model = AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32, use_kernels=False)
        self.model = model.to(device)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.words, self.style, self.device = words, style, device

    def fit(
        self, train: tuple[list[Tensor], Tensor], validation: tuple[list[Tensor], Tensor] | None, epochs: int
    ) -> None:
        (rows, targets), parameters = train, list(self.model.parameters())
        optimiser = torch.optim.AdamW(parameters, lr=2e-5, fused=self.style.fused_optimiser)
        best_loss, best_weights = math.inf, None
        for _ in range(epochs):
            self.model.train()
            batches = self._batches(rows, torch.randperm(len(rows)).tolist(), TRAINING_BATCH)
            for number in torch.randperm(len(batches)):
                optimiser.zero_grad()
                logits = self._class_logits([rows[i] for i in batches[number]])
                F.cross_entropy(logits, targets[batches[number]].to(self.device)).backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimiser.step()
            if (
                validation
                and (loss := F.cross_entropy(self.logits(validation[0]), validation[1])) < best_loss
            ):
                best_loss = loss.item()
                best_weights = {name: value.clone() for name, value in self.model.state_dict().items()}
        if best_weights:
            self.model.load_state_dict(best_weights)

    @torch.inference_mode()
    def logits(self, rows: list[Tensor]) -> Tensor:
        self.model.eval()
        logits = torch.empty(len(rows), len(self.words))
        for batch in self._batches(rows, list(range(len(rows))), PREDICTION_BATCH):
            logits[batch] = self._class_logits([rows[i] for i in batch]).cpu()
        return logits

    def _batches(self, rows: list[Tensor], order: list[int], size: int) -> list[list[int]]:
        if self.style.sorted_by_length:
            order = sorted(order, key=lambda i: len(rows[i]))
        return [order[start : start + size] for start in range(0, len(order), size)]

    def _class_logits(self, rows: list[Tensor]) -> Tensor:
        padding = self.tokenizer.pad_token_id
        ids = pad_sequence(rows, batch_first=True, padding_value=padding).to(self.device)
        ids = F.pad(ids, (0, max(0, self.style.padded_to - ids.shape[1])), value=padding)
        logits = self._word_logits(ids, (ids != padding).long())
        return logits[ids == self.tokenizer.mask_token_id][:, self.words].float()

    def _word_logits(self, ids: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.style.bf16):
            return self.model(input_ids=ids, attention_mask=mask).logits


class OnnxPrompt(PlainPrompt):
    """Predicts with ONNX Runtime on the CPU, from a file that `export_masked_lm` wrote."""

    def __init__(self, name: str, words: list[int], path: Path) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.model, self.tokenizer = torch.nn.Identity(), AutoTokenizer.from_pretrained(name)
        self.words, self.style, self.device = words, Style(sorted_by_length=True), torch.device("cpu")

    def _word_logits(self, ids: Tensor, mask: Tensor) -> Tensor:
        inputs = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
        return torch.from_numpy(np.asarray(self.session.run(None, inputs)[0]))


def export_masked_lm(name: str, path: Path) -> None:
    model = AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32).eval()
    inputs = dict(
        AutoTokenizer.from_pretrained(name)(["A text.", "A longer text."], padding=True, return_tensors="pt")
    )
    shapes = {key: {0: "rows", 1: "tokens"} for key in inputs}
    torch.onnx.export(model, (), path, kwargs=inputs, dynamic_shapes=shapes, verbose=False)
