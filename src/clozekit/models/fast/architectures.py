"""Where each architecture that the fast path knows keeps its parts."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.nn import functional as F

from clozekit.models.fast.layer import Layer, Step

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MODEL_TYPES = ("bert", "camembert", "deberta-v2", "distilbert", "mpnet", "roberta", "xlm-roberta")


_DEBERTA_V3 = {
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "type_vocab_size": 0,
}
"""DeBERTa has many variants. The fast path knows the one that the v3 models and their offspring use."""


def is_known(model: "PreTrainedModel") -> bool:
    config = model.config
    if config.model_type != "deberta-v2":
        return config.model_type in MODEL_TYPES and not getattr(config, "is_decoder", False)
    return (
        all(getattr(config, name, None) == value for name, value in _DEBERTA_V3.items())
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and model.base_model.encoder.conv is None
        and model.base_model.embeddings.embed_proj is None
        and not hasattr(model, "lm_predictions")  # That head ends in no linear layer.
    )


def transformers_layers(model: "PreTrainedModel") -> nn.ModuleList:
    base = model.base_model
    return (base.transformer if model.config.model_type == "distilbert" else base.encoder).layer


def layers(model: "PreTrainedModel") -> list[Layer]:
    adapters = {"deberta-v2": _deberta_layer, "distilbert": _distilbert_layer, "mpnet": _mpnet_layer}
    return list(map(adapters.get(model.config.model_type, _bert_layer), transformers_layers(model)))


def head_transform(model: "PreTrainedModel") -> list[Step]:
    """The masked LM's head, short of the vocabulary."""
    if model.config.model_type == "distilbert":
        return [model.vocab_transform, model.activation, model.vocab_layer_norm]
    if model.config.model_type in ("bert", "deberta-v2"):
        return [model.cls.predictions.transform]
    return [model.lm_head.dense, F.gelu, model.lm_head.layer_norm]


def sequence_logits(model: "PreTrainedModel", first_states: Tensor) -> Tensor:
    """A sequence classifier's own head, on each row's first token."""
    kind, as_rows = model.config.model_type, first_states[:, None]
    if kind == "distilbert":
        return model.classifier(F.relu(model.pre_classifier(first_states)))
    if kind in ("bert", "deberta-v2"):
        return model.classifier((model.base_model if kind == "bert" else model).pooler(as_rows))
    return model.classifier(as_rows)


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
