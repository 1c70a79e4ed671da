"""The manual prompt as it is usually written, on stock Transformers. Rows come as token ids, for free."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForMaskedLM, AutoTokenizer

from clozekit.runtime.graphs import import_onnxruntime

TRAINING_BATCH, PREDICTION_BATCH = 4, 32


@dataclass(frozen=True)
class Style:
    padded_to: int = 0
    fused_optimiser: bool = True
    sorted_by_length: bool = False
    bf16: bool = False


class Stock:
    def __init__(self, name: str, words: list[int], style: Style, device: torch.device) -> None:
        self.model = AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32).to(device)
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


class Onnx(Stock):
    """Predicts with ONNX Runtime on the CPU, from a file that `export` wrote."""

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


def export(name: str, path: Path) -> None:
    model = AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32).eval()
    inputs = dict(
        AutoTokenizer.from_pretrained(name)(["A text.", "A longer text."], padding=True, return_tensors="pt")
    )
    shapes = {key: {0: "rows", 1: "tokens"} for key in inputs}
    torch.onnx.export(model, (), path, kwargs=inputs, dynamic_shapes=shapes, verbose=False)
