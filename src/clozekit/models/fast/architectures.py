"""The families of models that the fast path knows, and where each keeps its parts.

A new family is one entry in `FAMILIES`, which the tests compare with Transformers. Any other masked language
model needs no code at all: it runs on the padded path.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.models.fast.layer import Layer, Step

if TYPE_CHECKING:
    from transformers import PreTrainedModel


@dataclass(frozen=True)
class Family:
    """Each field is a function of the Transformers model, or of one of its layers."""

    layer: Callable[[nn.Module], Layer]
    head_transform: Callable[["PreTrainedModel"], list[Step]]
    classify: Callable[["PreTrainedModel", Tensor], Tensor]
    """A sequence classifier's head, on [row, 1, hidden size]."""
    layers: Callable[["PreTrainedModel"], nn.ModuleList] = lambda model: model.base_model.encoder.layer
    is_known: Callable[["PreTrainedModel"], bool] = lambda model: (
        not getattr(model.config, "is_decoder", False)
    )


def is_known(model: "PreTrainedModel") -> bool:
    return model.config.model_type in FAMILIES and FAMILIES[model.config.model_type].is_known(model)


def transformers_layers(model: "PreTrainedModel") -> nn.ModuleList:
    return FAMILIES[model.config.model_type].layers(model)


def layers(model: "PreTrainedModel") -> list[Layer]:
    return list(map(FAMILIES[model.config.model_type].layer, transformers_layers(model)))


def head_transform(model: "PreTrainedModel") -> list[Step]:
    """Return the masked LM's head, short of the vocabulary."""
    return FAMILIES[model.config.model_type].head_transform(model)


def sequence_logits(model: "PreTrainedModel", first_states: Tensor) -> Tensor:
    """Return the logits of a sequence classifier's own head, from each row's first token."""
    return FAMILIES[model.config.model_type].classify(model, first_states[:, None])


def first_position(model: "PreTrainedModel") -> int:
    """RoBERTa and its kin number positions from just after the padding token's id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def _bert_layer(layer: Any) -> Layer:
    attention, after_attention = layer.attention.self, layer.attention.output
    return Layer(
        query=attention.query,
        key=attention.key,
        value=attention.value,
        attention_output=after_attention.dense,
        attention_output_dropout=after_attention.dropout,
        attention_norm=after_attention.LayerNorm,
        attention_dropout=attention.dropout,
        heads=attention.num_attention_heads,
        **_bert_feed_forward(layer),
    )


def _deberta_layer(layer: Any) -> Layer:
    attention, after_attention = layer.attention.self, layer.attention.output
    return Layer(
        query=attention.query_proj,
        key=attention.key_proj,
        value=attention.value_proj,
        attention_output=after_attention.dense,
        attention_output_dropout=after_attention.dropout,
        attention_norm=after_attention.LayerNorm,
        attention_dropout=attention.dropout,
        heads=attention.num_attention_heads,
        scale=(3 * attention.attention_head_size) ** -0.5,  # Its score is the sum of three products.
        **_bert_feed_forward(layer),
    )


def _mpnet_layer(layer: Any) -> Layer:
    attention = layer.attention.attn
    return Layer(
        query=attention.q,
        key=attention.k,
        value=attention.v,
        attention_output=attention.o,
        attention_output_dropout=layer.attention.dropout,
        attention_norm=layer.attention.LayerNorm,
        attention_dropout=attention.dropout,
        heads=attention.num_attention_heads,
        **_bert_feed_forward(layer),
    )


def _bert_feed_forward(layer: Any) -> dict[str, Any]:
    return {
        "intermediate": layer.intermediate.dense,
        "activation": layer.intermediate.intermediate_act_fn,
        "output": layer.output.dense,
        "output_dropout": layer.output.dropout,
        "output_norm": layer.output.LayerNorm,
    }


def _distilbert_layer(layer: Any) -> Layer:
    attention = layer.attention
    return Layer(
        query=attention.q_lin,
        key=attention.k_lin,
        value=attention.v_lin,
        attention_output=attention.out_lin,
        attention_output_dropout=nn.Identity(),
        attention_norm=layer.sa_layer_norm,
        intermediate=layer.ffn.lin1,
        activation=layer.ffn.activation,
        output=layer.ffn.lin2,
        output_dropout=layer.ffn.dropout,
        output_norm=layer.output_layer_norm,
        attention_dropout=attention.dropout,
        heads=attention.n_heads,
    )


def _is_deberta_v3(model: "PreTrainedModel") -> bool:
    """DeBERTa has many variants. The fast path knows the one that the v3 models and their offspring use."""
    v3 = {
        "relative_attention": True,
        "share_att_key": True,
        "position_biased_input": False,
        "type_vocab_size": 0,
    }
    return (
        all(getattr(model.config, name, None) == value for name, value in v3.items())
        and set(model.config.pos_att_type or ()) == {"c2p", "p2c"}
        and model.base_model.encoder.conv is None
        and model.base_model.embeddings.embed_proj is None
        and not hasattr(model, "lm_predictions")  # That head ends in no linear layer.
    )


_ROBERTA = Family(
    _bert_layer,
    head_transform=lambda model: [model.lm_head.dense, F.gelu, model.lm_head.layer_norm],
    classify=lambda model, states: model.classifier(states),
)
FAMILIES = {
    "bert": Family(
        _bert_layer,
        head_transform=lambda model: [model.cls.predictions.transform],
        classify=lambda model, states: model.classifier(model.base_model.pooler.dense(states[:, 0]).tanh()),
    ),
    "camembert": _ROBERTA,
    "deberta-v2": Family(
        _deberta_layer,
        head_transform=lambda model: [model.cls.predictions.transform],
        classify=lambda model, states: model.classifier(model.pooler(states)),
        is_known=_is_deberta_v3,
    ),
    "distilbert": Family(
        _distilbert_layer,
        head_transform=lambda model: [model.vocab_transform, model.activation, model.vocab_layer_norm],
        classify=lambda model, states: model.classifier(F.relu(model.pre_classifier(states[:, 0]))),
        layers=lambda model: model.base_model.transformer.layer,
    ),
    "mpnet": replace(_ROBERTA, layer=_mpnet_layer),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}
"""By `model_type`. The relative positions of MPNet and DeBERTa are in `relative_positions.py`."""
MODEL_TYPES = FAMILIES.keys()
