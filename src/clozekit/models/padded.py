"""Any other masked LM, through its own forward pass on padded rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import RLock
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from clozekit.errors import InputError, listing
from clozekit.models.batch import Batch
from clozekit.models.fast.architectures import MODEL_TYPES
from clozekit.models.forward import ForwardPass

if TYPE_CHECKING:
    from transformers import PreTrainedModel

HOOKS = RLock()
"""A pass puts hooks on the model for its own batch, which a pass in another thread must not meet."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PaddedForwardPass(ForwardPass):
    padding_id: int

    @classmethod
    def of(cls, model: "PreTrainedModel", padding_id: int) -> "PaddedForwardPass":
        trial = cls(model=model, padding_id=padding_id, has_plain_decoder=False)
        return replace(trial, has_plain_decoder=trial._ends_in_one_linear_layer())

    def states(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        with HOOKS, self._embedding_as(batch, vectors):
            return self.model.base_model(**self._inputs(batch))[0][_places(batch, batch.wanted)]

    def features(self, batch: Batch, vectors: Tensor | None) -> Tensor:
        """What the output embeddings are applied to. With no plain decoder, the logits themselves."""
        inputs, wanted = self._inputs(batch), _places(batch, batch.wanted)
        with HOOKS, self._embedding_as(batch, vectors):
            if self.has_plain_decoder:
                return self._decoder_input(inputs, wanted)
            return self.model(**inputs).logits[wanted]

    def sequence_logits(self, batch: Batch) -> Tensor:
        return self.model(**self._inputs(batch)).logits

    def word_vectors(self, ids: Tensor) -> Tensor:
        with HOOKS:
            return super().word_vectors(ids)

    def _inputs(self, batch: Batch) -> dict[str, Tensor]:
        if batch.prefix is not None:
            kind = self.model.config.model_type
            raise InputError(f"A prefix is for {listing(MODEL_TYPES)} models, not this {kind!r} one.")

        def padded(values: Tensor, padding: int = 0) -> Tensor:
            return pad_sequence(list(values.split(batch.lengths)), batch_first=True, padding_value=padding)

        inputs = {
            "input_ids": padded(batch.ids, self.padding_id),
            "attention_mask": padded(batch.ids >= 0).long(),
        }
        return inputs | ({"token_type_ids": padded(batch.segments)} if batch.segments.any() else {})

    @contextmanager
    def _embedding_as(self, batch: Batch, vectors: Tensor | None) -> Iterator[None]:
        """Swap `vectors` in at the word table. Some models take another course if given `inputs_embeds`."""
        if vectors is None:
            yield
            return
        unused = [vectors]

        def swap(module: nn.Module, arguments: tuple[object, ...], output: Tensor) -> Tensor:
            return output.index_put(_places(batch, slice(None)), unused.pop()) if unused else output

        with self.model.get_input_embeddings().register_forward_hook(swap):
            yield
        if unused:
            raise InputError(
                f"A {self.model.config.model_type} model takes no prompt vectors. Choose another."
            )

    def _decoder_input(self, inputs: dict[str, Tensor], wanted: tuple[Tensor, Tensor]) -> Tensor:
        """Run the model's own head on the wanted tokens only, and stop short of the vocabulary."""
        caught = []

        def keep_wanted(module: nn.Module, arguments: tuple[object, ...], output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[wanted][None]

        def catch(module: nn.Module, arguments: tuple[Tensor]) -> tuple[Tensor]:
            caught.append(arguments[0][0])
            return (arguments[0][:, :0],)

        with (
            self.model.base_model.register_forward_hook(keep_wanted),
            self.model.get_output_embeddings().register_forward_pre_hook(catch),
        ):
            self.model(**inputs)
        return caught[0]

    def _ends_in_one_linear_layer(self) -> bool:
        """Heads differ too much to trust their names, so try the short cut against the model's logits."""
        decoder = self.model.get_output_embeddings()
        if not isinstance(decoder, nn.Linear):
            return False
        ids = torch.arange(5, 13, device=decoder.weight.device)[None]
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        wanted = (ids.new_tensor([0, 0]), ids.new_tensor([1, 4]))
        with torch.no_grad():
            expected = self.model(**inputs).logits[wanted]
            try:
                return torch.allclose(decoder(self._decoder_input(inputs, wanted)), expected, atol=1e-3)
            except (AttributeError, IndexError, RuntimeError):
                return False


def _places(batch: Batch, tokens: Tensor | slice) -> tuple[Tensor, Tensor]:
    """Some tokens' rows and columns in the padded layout."""
    rows = (batch.positions == 0).cumsum(0) - 1
    return rows[tokens], batch.positions[tokens]
