"""Prompt tuning, P-tuning and P-tuning v2."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import torch

import tiny
from clozekit import InputError, ZeroShotClassifier
from clozekit.models.hardware import Hardware
from clozekit.parts import Backbone, Batch, Role
from clozekit.templates.pattern import Pattern

TEXTS, LABELS = tiny.reviews(16)
PROMPT = {"template": tiny.TEMPLATE, "verbalizer": tiny.VERBALIZER}
CPU = Hardware.choose("cpu", "fp32")


def test_a_soft_prompt_of_length_0_gives_the_zero_shot_logits(make, model, tmp_path):
    zero_shot = ZeroShotClassifier(model, calibrate=False, precision="fp32", **PROMPT).fit(TEXTS, LABELS)
    empty = make("softprompt", prompt_length=0, **PROMPT).fit(TEXTS, LABELS)
    assert np.array_equal(empty.predict_proba(TEXTS), zero_shot.predict_proba(TEXTS))
    empty.save(tmp_path)


@pytest.mark.parametrize(
    ("template", "spelt_out"),
    [
        (tiny.TEMPLATE, " bad good film plot bad{}. It was<mask>."),
        ("{text} {triggers} {mask}", "{} bad good film plot bad<mask>"),
    ],
)
def test_a_soft_prompt_starts_as_the_label_words_and_the_commonest(make, template, spelt_out):
    fitted = make("softprompt", prompt_length=5, max_epochs=0, template=template, verbalizer=tiny.VERBALIZER)
    fitted.fit([". film film film film plot plot plot", ". film plot bad bad bad"], ["negative", "positive"])
    backbone = fitted.network_.backbone
    words = backbone.tokenizer.convert_tokens_to_ids(["Ġbad", "Ġgood"])
    spelt_out = spelt_out.replace("bad good", "bad good" if words[0] < words[1] else "good bad")
    ids = torch.tensor(backbone.tokenizer(spelt_out.format("a"), split_special_tokens=False)["input_ids"])
    logits = backbone.model(ids[None]).logits[0, ids == backbone.tokenizer.mask_token_id][:, words]
    np.testing.assert_allclose(fitted.predict_proba(["a"]), logits.detach().softmax(1), atol=1e-5)


def test_p_tuning_trains_the_model_and_the_generator_and_keeps_only_its_vectors(make):
    validation = tiny.reviews(8, seed=1)
    start = make("ptuning", max_epochs=0).fit(TEXTS, LABELS).network_
    fitted = make("ptuning", max_epochs=3, prompt_learning_rate=1e-2).fit(TEXTS, LABELS, validation)
    assert not any(map(torch.equal, start.parameters(), fitted.network_.parameters()))
    assert [each.shape for each in fitted.network_.own_parameters()] == [(3, 32)]
    # The stored vectors give what the generator gave at the epoch that was kept.
    kept = max(fitted.curve_, key=lambda epoch: (epoch["validation_accuracy"], -epoch["validation_loss"]))
    at_gold = fitted.predict_proba(validation[0])[range(8), np.searchsorted(fitted.classes_, validation[1])]
    assert -np.log(at_gold).mean() == pytest.approx(kept["validation_loss"], abs=1e-5)


def prefixed(kind):
    """A backbone, some rows of which two have one length, and a prefix of three."""
    tokenizer = tiny.byte_tokenizer()
    backbone = Backbone(tiny.build_model(kind, tokenizer), tokenizer, CPU)
    rows = Pattern(tokenizer, ["text"], 64).encode([("a film",), ("a plot",), ("a rather dull story",)])
    prefix = torch.randn(2, 2, 3, 32, generator=torch.Generator().manual_seed(0), requires_grad=True)
    return backbone, rows, prefix


def reference_states(model, ids, prefix):
    """Transformers' own model on a row behind some dummy tokens, whose keys and values are overwritten."""
    length = prefix.shape[2]

    def overwrite(vectors, module, inputs, output):
        return torch.cat([vectors[None], output[:, length:]], dim=1)

    positions = torch.tensor([0] * length + list(range(len(ids))))
    with ExitStack() as hooks:
        for layer, (keys, values) in zip(model.encoder.layer, prefix, strict=True):
            hooks.enter_context(layer.attention.self.key.register_forward_hook(partial(overwrite, keys)))
            hooks.enter_context(layer.attention.self.value.register_forward_hook(partial(overwrite, values)))
        inputs = torch.tensor([[9] * length + list(ids)])
        return model(inputs, torch.ones_like(inputs), position_ids=positions[None])[0][0, length:]


def test_a_prefix_matches_a_plain_reference_and_so_does_its_gradient():
    backbone, rows, prefix = prefixed("bert")
    ours = backbone.states(Batch.of(rows, CPU.device).with_prefix(prefix).wanting_every_token())
    reference = torch.cat([reference_states(backbone.model.base_model, row.ids, prefix) for row in rows])
    torch.testing.assert_close(ours, reference, atol=1e-5, rtol=1e-4)
    gradients = [torch.autograd.grad(states[:, 0].sum(), prefix) for states in (ours, reference)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("kind", ["roberta", "distilbert", "mpnet", "deberta-v2"])
def test_every_layers_prefix_counts_and_has_no_position(kind):
    backbone, rows, prefix = prefixed(kind)
    batch = Batch.of(rows, CPU.device)
    states = backbone.upper_third().states(batch.with_prefix(prefix))
    [gradient] = torch.autograd.grad(states[:, 0].sum(), prefix)
    assert gradient.abs().amax(3).min() > 0
    torch.testing.assert_close(backbone.states(batch.with_prefix(prefix.flip(2))), states)


def test_a_prefix_is_refused_off_the_fast_path():
    backbone, rows, prefix = prefixed("electra")
    with pytest.raises(InputError, match=r"A prefix is for .* not this 'electra' one"):
        backbone.states(Batch.of(rows, CPU.device).with_prefix(prefix))


def test_a_long_text_makes_room_for_the_vectors(make):
    pattern = make("softprompt", max_length=32, max_epochs=0).fit(TEXTS, LABELS).network_.pattern
    [row] = pattern.encode([("film " * 99,)])
    assert (len(row), np.sum(row.roles == Role.TRIGGER)) == (32, 20)
