"""A pretrained model, as the methods see it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.data.examples import Row
from clozekit.errors import InputError, listing
from clozekit.models.batch import Batch, PassPlanner
from clozekit.models.causal import CausalForwardPass, Tokens, prompts_of
from clozekit.models.fast.architectures import MODEL_TYPES, first_position, is_known
from clozekit.models.fast.kernels import SAMPLE_TEXT
from clozekit.models.fast.packed import PackedForwardPass
from clozekit.models.forward import ForwardPass, WordSubset, undeclared
from clozekit.models.hardware import Hardware, mend_transformers_attention, to_device
from clozekit.models.lora import adapter_rank
from clozekit.models.padded import PaddedForwardPass
from clozekit.runtime.encoder import Floats, Reader
from clozekit.runtime.predictor import Advance, no_progress
from clozekit.runtime.rows import in_groups
from clozekit.runtime.tokens import Encoded
from clozekit.templates.pattern import Pattern

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from clozekit.models.checkpoint import BaseModel

Output = TypeVar("Output")


class Backbone(nn.Module):
    """A pretrained model on the engine, which runs it on the fast path where it can. `Task.load` makes one.

    Its outputs are in fp32, whatever the precision.

    Attributes
    ----------
    model : transformers.PreTrainedModel
        The Transformers model, whose weights the engine uses. The fast path does not call its modules, so
        hooks on those do not run.
    tokenizer : transformers.PreTrainedTokenizer
        Its tokenizer.
    """

    def __init__(
        self,
        model: "PreTrainedModel",
        tokenizer: "PreTrainedTokenizerBase",
        hardware: Hardware,
        forward_pass: ForwardPass | None = None,
        base: "BaseModel | None" = None,
    ) -> None:
        """`base` says where frozen weights came from, so that a saved model need not copy them."""
        super().__init__()
        self.model = model.to(hardware.device).eval()
        self.tokenizer = tokenizer
        self.hardware, self.base = hardware, base
        self.forward_pass = forward_pass or _choose_forward_pass(model, tokenizer, hardware)
        self._is_final = False

    @classmethod
    def load(
        cls, name: str | os.PathLike[str], hardware: Hardware, needs_mlm_head: bool = True
    ) -> "Backbone":
        from clozekit.models.checkpoint import (  # The hub's client is slow to import.
            load_model,
            load_tokenizer,
        )

        return cls(load_model(name, needs_mlm_head), load_tokenizer(name), hardware)

    @property
    def is_decoder(self) -> bool:
        return isinstance(self.forward_pass, CausalForwardPass)

    @property
    def kind(self) -> str:
        """What the model is: "masked_lm", "decoder", "classifier", or with no head at all "encoder"."""
        if self.is_decoder:
            return "decoder"
        if self.model.base_model is self.model:
            return "encoder"
        return "classifier" if type(self.model).__name__.endswith("SequenceClassification") else "masked_lm"

    @property
    def longest_input(self) -> int:
        positions = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 512
        return min(positions - first_position(self.model), self.tokenizer.model_max_length)

    # The forward pass.

    def states(self, batch: Batch, vectors: Tensor | None = None) -> Tensor:
        """The last layer at each row's answer slot.

        Parameters
        ----------
        batch : Batch
            The rows.
        vectors : Tensor, optional
            A vector for each token, in the place of its word embedding.
        """
        with self.hardware.forward_pass():
            return self.forward_pass.states(batch, vectors).float()

    def features(self, batch: Batch, vectors: Tensor | None = None) -> Tensor:
        """The `states` after the masked LM head's transform, from which the words' logits are computed.

        Parameters
        ----------
        batch : Batch
            The rows.
        vectors : Tensor, optional
            A vector for each token, in the place of its word embedding.
        """
        with self.hardware.forward_pass():
            return self.forward_pass.features(batch, vectors).float()

    def answer_scores(
        self, batch: Batch, answers: Sequence[Tokens], vectors: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """For a decoder: each answer's log-probability in each row's answer slot, and the rows' `states`."""
        with self.hardware.forward_pass():
            return cast(CausalForwardPass, self.forward_pass).scores(
                prompts_of(batch, vectors), answers, vectors
            )

    def token_states(self, batch: Batch) -> Tensor:
        """The last layer as [row, token, width], with zeros after each row."""
        return batch.layout.pad(self.states(batch.wanting_every_token()))

    def lower_and_last_states(self, batch: Batch) -> list[Tensor]:
        """The `token_states` of the layer below the upper third, and those of the last layer."""
        with self.hardware.forward_pass():
            layers = self.forward_pass.lower_and_last_states(batch.wanting_every_token())
        return [batch.layout.pad(states.float()) for states in layers]

    def mean_states(self, batch: Batch) -> Tensor:
        """The last layer, averaged over each row."""
        return batch.layout.means(self.token_states(batch))

    def sequence_logits(self, batch: Batch) -> Tensor:
        """For a sequence classifier, such as an entailment model: the logits of its own head."""
        with self.hardware.forward_pass():
            return self.forward_pass.sequence_logits(batch).float()

    def read(self, pattern: Pattern, rows: Sequence[Row]) -> Tensor:
        """Each row's `features` at the pattern's mask, with no gradient and dropout off.

        Parameters
        ----------
        pattern : Pattern
            From `Task.pattern`.
        rows : list of tuple of str
            Each row's texts.
        """
        encoder = TorchEncoder(self, lambda batch: {"features": self.features(batch)})
        features = TorchReader(pattern.row_tokenizer, encoder).means(rows)["features"]
        return torch.from_numpy(features).to(self.hardware.device)

    def in_parts(self, rows: Sequence[Row]) -> Iterable[Sequence[Row]]:
        """Return the rows in the parts to tokenise at a time. A GPU reads one while the next is tokenised."""
        return in_groups(rows) if self.hardware.is_like_gpu else [rows]

    def infer(
        self, function: Callable[[Batch], Tensor], rows: Sequence[Encoded], advance: Advance = no_progress
    ) -> Tensor:
        """Return a `function` of a batch, for any number of `rows`, in their order. Dropout is off."""
        outputs, places = self.in_passes(function, rows, advance)
        return torch.cat(outputs)[places]

    @torch.no_grad()
    def in_passes(
        self, function: Callable[[Batch], Output], rows: Sequence[Encoded], advance: Advance
    ) -> tuple[list[Output], Tensor]:
        """Return the `function` of each pass's batch, and each row's place among those batches' rows."""
        switch_off_dropout(self)
        device = self.hardware.device

        def read(groups: list[list[int]]) -> tuple[list[Output], Tensor]:
            outputs, order = [], []
            for group in groups:
                outputs.append(function(Batch.of([rows[i] for i in group], device)))
                order += group
                advance(len(group))
            return outputs, to_device(torch.tensor(order).argsort(), device)

        return PassPlanner(self.hardware).run(read, rows)

    # Words.

    def word_vectors(self, ids: Tensor | list[int]) -> Tensor:
        """The input embeddings of some tokens.

        Parameters
        ----------
        ids : Tensor or list of int
            The tokens' ids.
        """
        return self.forward_pass.word_vectors(
            torch.as_tensor(ids, dtype=torch.int64, device=self.hardware.device)
        )

    @property
    def word_table(self) -> Tensor:
        """The input embeddings of all tokens."""
        self._check_whole_vocabulary()
        return self.model.get_input_embeddings().weight

    def output_embeddings(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The output vectors and biases of some words. A word's logit is `features @ vector + bias`."""
        no_bias = torch.zeros(len(ids), device=ids.device)
        if not self.forward_pass.has_plain_decoder:
            return F.one_hot(ids, self.model.config.vocab_size).float(), no_bias
        decoder, subset = self.model.get_output_embeddings(), self.forward_pass.word_subset
        vectors = subset(ids) if subset else F.embedding(ids, decoder.weight).float()
        return vectors, no_bias if decoder.bias is None else decoder.bias[ids]

    def word_logits(self, features: Tensor, bias: bool = True) -> Tensor:
        """Logits over the whole vocabulary."""
        self._check_whole_vocabulary()
        if not self.forward_pass.has_plain_decoder:
            return features
        decoder = self.model.get_output_embeddings()
        return F.linear(features, decoder.weight.float(), decoder.bias if bias else None)

    def ordinary_words(self, scores: Tensor) -> Tensor:
        """Scores over the vocabulary, with special tokens and the table's spare rows ruled out."""
        scores = scores.clone()
        scores[..., len(self.tokenizer) :] = -torch.inf
        scores[..., self.tokenizer.all_special_ids] = -torch.inf
        return scores

    # Speed-ups. None of them changes what is computed.

    def upper_third(self, cache: bool = True) -> "Backbone":
        """The same weights, of which only the upper layers train. Off the fast path, all still do."""
        return Backbone(self.model, self.tokenizer, self.hardware, self.forward_pass.upper_third(cache))

    @contextmanager
    def prepared_to_train(self, words: Tensor | None) -> Iterator[WordSubset | None]:
        """For one run of the training loop. Yields what stands in for the word table, if anything does."""
        if self._is_final:
            raise InputError(
                "A fitted model's weights are final. Train inside the estimator's `fitting` block."
            )
        usual, self.forward_pass = self.forward_pass, self.forward_pass.for_training(self.hardware, words)
        try:
            yield self.forward_pass.word_subset
        finally:
            self.forward_pass = usual

    @torch.no_grad()
    def prepare_to_predict(self) -> None:
        """Call it once the weights are final. From then on there may be no gradients."""
        if self._is_final:
            return
        self.forward_pass, self._is_final = self.forward_pass.for_prediction(self.hardware), True
        if self.hardware.precision == "int8":  # Its kernels calibrate on the first text that they see.
            rows = Pattern(self.tokenizer, ["text"], self.longest_input).encode([(SAMPLE_TEXT,)])
            self.infer(self.mean_states, rows)

    def _check_whole_vocabulary(self) -> None:
        if self.forward_pass.word_subset:
            raise undeclared("the whole vocabulary")


@dataclass(frozen=True)
class TorchEncoder:
    """The runtime's `Encoder` for a fitted or loaded model. `outputs` computes a batch's named tensors."""

    backbone: Backbone
    outputs: Callable[[Batch], dict[str, Tensor]]
    advance: Advance = no_progress

    def __call__(self, windows: Sequence[Encoded]) -> dict[str, Floats]:
        return {name: as_floats(each) for name, each in self.queued(windows).items()}

    def queued(self, windows: Sequence[Encoded]) -> dict[str, Tensor]:
        """Return the outputs on the device, without waiting for it."""
        parts, places = self.backbone.in_passes(self.outputs, windows, self.advance)
        return {name: torch.cat([part[name] for part in parts])[places] for name in parts[0]}


@dataclass(frozen=True)
class TorchReader(Reader):
    """A reader that waits for the device only once it has tokenised every row."""

    encoder: TorchEncoder

    def _encode(self, rows: Sequence[Row]) -> tuple[dict[str, Floats], list[int]]:
        parts, counts = [], list[int]()
        for by_row in map(self.tokenizer.windows, self.encoder.backbone.in_parts(rows)):
            parts.append(self.encoder.queued([window for row in by_row for window in row]))
            counts += map(len, by_row)
        return {name: as_floats(torch.cat([part[name] for part in parts])) for name in parts[0]}, counts


def as_floats(tensor: Tensor) -> Floats:
    """Return a tensor as the runtime takes it."""
    return tensor.detach().cpu().float().numpy()


def _choose_forward_pass(
    model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", hardware: Hardware
) -> ForwardPass:
    kind = model.config.model_type
    if is_known(model) and not adapter_rank(model):  # The fast path would read past the adapters.
        return PackedForwardPass.of(model).on(hardware)
    if hardware.precision == "int8":
        with_lora = " with LoRA" if adapter_rank(model) else ""
        raise InputError(f"The precision int8 is for {listing(MODEL_TYPES)} models, not {kind!r}{with_lora}.")
    from clozekit.models.checkpoint import is_causal

    mend_transformers_attention(model, hardware.device)
    if is_causal(model.config):
        return CausalForwardPass.of(model, hardware)
    return PaddedForwardPass.of(model, tokenizer.pad_token_id or 0)


def switch_off_dropout(network: nn.Module) -> None:
    """Looking is far quicker than `eval`, and that shows on a server's small batches."""
    if any(module.training for module in network.modules()):
        network.eval()
