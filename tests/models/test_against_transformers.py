"""The engine must compute what Transformers' own model does."""

from dataclasses import replace

import pytest
import torch

import tiny
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.checkpoint import load_model, load_tokenizer
from clozekit.models.fast.architectures import FAMILIES, MODEL_TYPES
from clozekit.models.fast.packed import PackedForwardPass
from clozekit.models.hardware import Hardware, Strategy
from clozekit.runtime.tokens import Role
from clozekit.templates.pattern import Pattern

CPU = Hardware.choose("cpu", "fp32")
TEXTS = ["a film", "the plot", "the cast is very good and the music is quite lovely", "rather dull story"]
ARCHITECTURES = {
    **{kind: (kind, {}) for kind in MODEL_TYPES},
    "untied": ("bert", {"tie_word_embeddings": False}),
    "older deberta": ("deberta-v2", {"share_att_key": False}),
    "modernbert": ("modernbert", {}),
    "electra": ("electra", {"embedding_size": 16}),
    "no plain decoder": ("esm", {}),
}


def prompted(tokenizer):
    return Pattern(tokenizer, ["text"], 64, tiny.TEMPLATE).encode([(text,) for text in TEXTS])


def reference_logits(model, tokenizer, rows):
    """One row at a time, so that padding plays no part."""
    ids = [torch.from_numpy(row.ids) for row in rows]
    return torch.cat([model(input_ids=each[None]).logits[0, each == tokenizer.mask_token_id] for each in ids])


@pytest.fixture(params=[Strategy.BY_LENGTH, Strategy.PADDED], ids=lambda strategy: strategy.name)
def hardware(request):
    return replace(CPU, strategy=request.param)


@pytest.fixture(params=ARCHITECTURES)
def backbone(request, hardware):
    kind, changes = ARCHITECTURES[request.param]
    tokenizer = tiny.byte_tokenizer()
    return Backbone(tiny.build_model(kind, tokenizer, **changes), tokenizer, hardware)


def test_a_new_family_is_one_entry_in_the_table(monkeypatch):
    monkeypatch.setitem(FAMILIES, "ernie", FAMILIES["bert"])
    tokenizer = tiny.byte_tokenizer()
    backbone, rows = Backbone(tiny.build_model("ernie", tokenizer), tokenizer, CPU), prompted(tokenizer)
    assert isinstance(backbone.forward_pass, PackedForwardPass)
    ours = backbone.word_logits(backbone.infer(backbone.features, rows))
    torch.testing.assert_close(ours, reference_logits(backbone.model, tokenizer, rows), atol=1e-5, rtol=1e-4)


def test_logits_and_gradients_match(backbone):
    rows, words = prompted(backbone.tokenizer), [270, 280, 290]
    network = tiny.cloze_prompt(backbone, [[[word]] for word in words])
    ours = network(Batch.of(rows, CPU.device))
    reference = reference_logits(backbone.model, backbone.tokenizer, rows)[:, words]
    torch.testing.assert_close(ours, reference, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(network.infer(rows), reference, atol=1e-5, rtol=1e-4)
    weights = list(backbone.parameters())
    gradients = [
        torch.autograd.grad(each.square().sum(), weights, materialize_grads=True)
        for each in (ours, reference)
    ]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("upper_third", [False, True])
@torch.no_grad()
def test_given_vectors_stand_in_for_the_words(backbone, upper_third):
    """Other words' vectors in the template's place must give Transformers' logits for those other words."""
    backbone = backbone.upper_third() if upper_third else backbone
    rows, others = prompted(backbone.tokenizer), [270, 280, 290, 300]
    batch = Batch.of(rows, CPU.device)
    written = backbone.word_logits(backbone.features(batch))  # This also fills the upper third's cache.
    vectors = batch.placed(backbone.word_vectors(batch.ids), Role.TEMPLATE, backbone.word_vectors(others))
    reference = reference_logits(
        backbone.model, backbone.tokenizer, [row.with_ids(Role.TEMPLATE, others) for row in rows]
    )
    torch.testing.assert_close(
        backbone.word_logits(backbone.features(batch, vectors)), reference, atol=1e-5, rtol=1e-4
    )
    assert not torch.allclose(written, reference, atol=1e-5, rtol=1e-4)


def test_a_class_of_several_words_scores_their_mean():
    tokenizer = tiny.byte_tokenizer()
    backbone, rows = Backbone(tiny.build_model("roberta", tokenizer), tokenizer, CPU), prompted(tokenizer)
    reference = reference_logits(backbone.model, tokenizer, rows)
    expected = torch.stack(
        [reference[:, 270], (reference[:, 271] + (reference[:, 270] + reference[:, 272]) / 2) / 2], dim=1
    )
    torch.testing.assert_close(
        tiny.cloze_prompt(backbone, [[[270]], [[271], [270, 272]]]).infer(rows), expected
    )


def test_very_many_classes_score_as_a_few_do():
    tokenizer, words = tiny.byte_tokenizer(), [[[270]], [[271], [270, 272, 272]]]
    backbone, rows = Backbone(tiny.build_model("roberta", tokenizer), tokenizer, CPU), prompted(tokenizer)
    few = tiny.cloze_prompt(backbone, words).infer(rows)
    torch.testing.assert_close(tiny.cloze_prompt(backbone, words * 600).infer(rows), few.repeat(1, 600))


@pytest.mark.parametrize("kind", ["bert", "electra"])
def test_pairs_keep_their_segments(kind):
    tokenizer, pairs = tiny.wordpiece_tokenizer(), [("a film", "the dull plot"), ("very good music", "cast")]
    backbone = Backbone(tiny.build_model(kind, tokenizer), tokenizer, CPU)
    batch = Batch.of(Pattern(tokenizer, ["text", "text_pair"], 64).encode(pairs), CPU.device)
    reference = backbone.model.base_model(
        **tokenizer(pairs, padding=True, return_tensors="pt")
    ).last_hidden_state
    torch.testing.assert_close(backbone.states(batch), reference[:, 0], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", [*MODEL_TYPES, "electra"])
@torch.no_grad()
def test_a_sequence_classifiers_own_logits_match(kind, hardware):
    tokenizer, pairs = tiny.byte_tokenizer(), list(zip(TEXTS, TEXTS[::-1], strict=True))
    backbone = Backbone(
        tiny.build_model(kind, tokenizer, "SequenceClassification", num_labels=3), tokenizer, hardware
    )
    ours = backbone.infer(
        backbone.sequence_logits, Pattern(tokenizer, ["text", "text_pair"], 64).encode(pairs)
    )
    reference = backbone.model(**tokenizer(pairs, padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(ours, reference, atol=1e-5, rtol=1e-4)
    assert (type(backbone.forward_pass).__name__ == "PackedForwardPass") == (kind != "electra")


@pytest.mark.parametrize("kind", ["mpnet", "deberta-v2"])
@torch.no_grad()
def test_final_weights_match_whatever_the_lengths_of_earlier_passes(kind, hardware):
    tokenizer = tiny.byte_tokenizer()
    backbone = Backbone(tiny.build_model(kind, tokenizer), tokenizer, hardware)
    backbone.prepare_to_predict()
    for texts in ([""], TEXTS[:2], TEXTS, TEXTS[:1] * 2):
        batch = Batch.of(Pattern(tokenizer, ["text"], 64).encode([(text,) for text in texts]), CPU.device)
        for ids, ours in zip(batch.ids.split(batch.lengths), backbone.token_states(batch), strict=True):
            reference = backbone.model.base_model(ids[None]).last_hidden_state[0]
            torch.testing.assert_close(ours[: len(ids)], reference, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
@torch.no_grad()
def test_the_lower_layer_is_the_one_below_the_upper_third(kind):
    tokenizer = tiny.byte_tokenizer()
    backbone = Backbone(tiny.build_model(kind, tokenizer), tokenizer, CPU)
    batch = Batch.of(Pattern(tokenizer, ["text"], 64).encode([(text,) for text in TEXTS]), CPU.device)
    for each in backbone, backbone.upper_third():
        for ids, *ours in zip(
            batch.ids.split(batch.lengths), *each.lower_and_last_states(batch), strict=True
        ):
            reference = backbone.model.base_model(ids[None], output_hidden_states=True).hidden_states
            torch.testing.assert_close(
                torch.stack(ours)[:, : len(ids)], torch.cat(reference[1:]), atol=1e-5, rtol=1e-4
            )


def test_only_the_tokens_that_count_are_computed():
    tokenizer = tiny.byte_tokenizer()
    model, rows, seen = tiny.build_model("roberta", tokenizer), prompted(tokenizer), []
    for layer in (
        *(layer.intermediate.dense for layer in model.roberta.encoder.layer),
        model.lm_head.decoder,
    ):
        layer.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    tiny.cloze_prompt(Backbone(model, tokenizer, CPU), [[[270]], [[271]]])(Batch.of(rows, CPU.device))
    assert seen == [sum(map(len, rows)), len(rows)]


@pytest.mark.real_model
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilroberta-base",
        "google-bert/bert-base-uncased",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
@torch.no_grad()
def test_pretrained_models_match(name):
    backbone = Backbone(load_model(name), load_tokenizer(name), CPU)
    tokenizer, rows = backbone.tokenizer, prompted(backbone.tokenizer)
    ours = backbone.word_logits(backbone.features(Batch.of(rows, CPU.device)))
    torch.testing.assert_close(ours, reference_logits(backbone.model, tokenizer, rows), atol=2e-3, rtol=1e-4)
    assert backbone.forward_pass.has_plain_decoder
    running = tokenizer(f"{TEXTS[0]}. It was good.")["input_ids"]
    assert rows[0].ids.tolist() == [*running[:-3], tokenizer.mask_token_id, *running[-2:]]
