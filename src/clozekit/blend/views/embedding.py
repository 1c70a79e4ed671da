"""A sentence embedding, as a view."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.blend.views.pooling import apply_layer, pool
from clozekit.blend.views.reuse import cached_reader, frozen_backbone
from clozekit.blend.views.sentence_transformers import describe
from clozekit.blend.views.tuning import tune_upper_third
from clozekit.blend.views.view import Tuned, View
from clozekit.data.examples import Examples, Row, digest
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.checkpoint import explained, load_embedder
from clozekit.models.fast.architectures import is_known
from clozekit.models.hub import find_weights, is_folder, model_revision
from clozekit.models.known import E5, known_prompt
from clozekit.models.task import Task
from clozekit.models.training import Schedule
from clozekit.runtime.encoder import Floats
from clozekit.runtime.manifest import State
from clozekit.runtime.views import Embedding
from clozekit.templates.pattern import Pattern


@dataclass(eq=False, repr=False)
class EmbeddingView(View):
    """An embedding model's vector for a text. For a pair: how the two differ, and how alike they are.

    A sentence-transformers model says how to make the vector. For any other, it is the last layer's mean.

    Parameters
    ----------
    model : str or path
        A sentence embedding model: a hub name or a folder.
    prompt : str, optional
        What goes before each text. By default the model's own, or for one of the e5 family "query: ".
    frozen : bool, default=False
        Never tune it. Otherwise it is tuned unless the effort is "quick".
    lower_layer : bool, default=False
        Add the mean of the layer two thirds of the way up. It keeps more of a text's form, such as whether it
        asks or complains, than the last layer does. A model off the fast path does without.
    """

    model: str | os.PathLike[str]
    prompt: str | None = None
    frozen: bool = False
    lower_layer: bool = False

    is_pretrained = True
    keeps_end_ = folds_capitals_ = has_lower_layer_ = False  # For a view that was saved without them.

    def fit(self, task: Task) -> Self:
        description = describe(self.model)

        def load() -> Backbone:
            model, tokenizer = load_embedder(self.model, description.transformer_folder)
            if description.max_seq_length:
                tokenizer.model_max_length = description.max_seq_length
            return Backbone(model, tokenizer, task.hardware)

        self.embedder_ = frozen_backbone(self, task.hardware, load, E5) if self.frozen else load()
        self.prompt_ = (
            (description.prompt or known_prompt(self.model)) if self.prompt is None else self.prompt
        )
        self.has_lower_layer_ = self.lower_layer and is_known(self.embedder_.model)
        self.lower_case_ = description.lower_case
        self.pooling_ = description.pooling
        self.max_length_, self.max_windows_ = task.max_length, task.max_windows
        self.keeps_end_, self.folds_capitals_ = task.keeps_end, task.folds_capitals
        self.skipped_tokens_ = 0 if description.include_prompt else self._prompt_length()
        self.layers_ = self._loaded(description.layers)
        # A name is no pair, so for pairs the classes have no place in this view.
        self.names_ = task.class_names if len(task.fields) == 1 else None
        return self

    def transform(self, rows: Sequence[Row]) -> Floats:
        return self._embedding().transform(rows)

    def class_vectors(self) -> Floats | None:
        if not self.names_:
            return None
        vectors = self.transform([(name,) for name in self.names_])
        if self.has_lower_layer_:  # That layer shows a name to be a noun, and says little of its topic.
            vectors[:, -self.embedder_.model.config.hidden_size :] = 0
        return vectors

    def tune(self, task: Task, examples: Examples, validation: Examples | None, schedule: Schedule) -> Tuned:
        if self.frozen or len(task.fields) > 1:  # A pair's label says nothing about either text alone.
            return super().tune(task, examples, validation, schedule)
        examples = replace(examples, rows=self._prompted(examples.rows))
        validation = validation and replace(validation, rows=self._prompted(validation.rows))
        return tune_upper_third(
            self.embedder_, self._read, self.pattern, task, examples, validation, schedule
        )

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        columns = self._embedding().columns(rows)
        return {row: length for column in columns for row, length in self.pattern.truncated(column).items()}

    def check(self) -> None:
        describe(self.model)

    def model_revision(self) -> str:
        """Return the weights' revision, with a suffix for a model's sentence-transformers modules."""
        revision = model_revision(self.model)
        if not (folders := describe(self.model).folders):
            return revision
        local = [Path(self.model, folder) for folder in folders] if is_folder(self.model) else []
        return f"{revision}-{digest([model_revision(folder) for folder in local if folder.is_dir()])}"

    @cached_property
    def pattern(self) -> Pattern:
        longest = min(self.max_length_, self.embedder_.longest_input)
        return Pattern(
            self.embedder_.tokenizer,
            ["text"],
            longest,
            max_windows=self.max_windows_,
            keeps_end=self.keeps_end_,
            folds_capitals=self.folds_capitals_,
        )

    def _embedding(self) -> Embedding:
        def embed(batch: Batch) -> Tensor:
            return self._read(self.embedder_, batch)

        reader = cached_reader(self.embedder_, self.pattern, "vectors", embed, f"{self.has_lower_layer_=}")
        return Embedding(reader, self.prompt_, self.lower_case_)

    def _read(self, backbone: Backbone, batch: Batch) -> Tensor:
        if not self.has_lower_layer_:
            return self._sentence_embeddings(backbone.token_states(batch), batch)
        lower, last = backbone.lower_and_last_states(batch)
        means = F.normalize(batch.layout.means(lower), dim=1)
        return torch.cat([self._sentence_embeddings(last, batch), means], dim=1) / math.sqrt(2)

    def _sentence_embeddings(self, states: Tensor, batch: Batch) -> Tensor:
        vectors = pool(states, batch.layout, self.pooling_, self.skipped_tokens_)
        for layer in self.layers_:
            vectors = apply_layer(layer, vectors)
        return F.normalize(vectors, dim=1)

    def _prompted(self, rows: Sequence[Row]) -> list[Row]:
        return self._embedding().columns(rows)[0]

    def _prompt_length(self) -> int:
        """As sentence-transformers counts it: the prompt tokenised alone, with the start token but no end."""
        if not self.prompt_:
            return 0
        tokenizer, prompt = self.embedder_.tokenizer, self._embedding().prompted("")
        ids = tokenizer(prompt, split_special_tokens=True)["input_ids"]
        return len(ids) - (ids[-1] in tokenizer.all_special_ids)

    def _loaded(self, layers: list[State]) -> list[State]:
        """The layers with their weights, which tuning leaves as they are."""
        if layers and layers[-1]["kind"] == "normalize":
            layers = layers[:-1]  # The view ends with that itself, and doing it twice would change last bits.
        with explained(self.model):
            sample = torch.zeros(1, self.embedder_.model.config.hidden_size * len(self.pooling_))
            for layer in layers:
                if layer["kind"] == "dense":
                    layer["weights"] = _read_weights(find_weights(self.model, layer.pop("folder")))
                sample = apply_layer(layer, sample)  # Weights of the wrong shape show here.
        return layers


def _read_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load(path.read_bytes())
    return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=False))
