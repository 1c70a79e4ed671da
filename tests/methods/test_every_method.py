"""What the six methods of docs/prompting.md have in common."""

import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.base import clone
from transformers import AutoModelForMaskedLM, AutoTokenizer

import clozekit
import tiny
from clozekit import InputError
from clozekit.models.backbone import Backbone

METHODS = ["lmbff", "pet", "softprompt", "ptuning", "prefix", "ptr"]
TEXTS, LABELS = tiny.reviews(16)
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))


@pytest.mark.parametrize("method", ["lmbff", "ptuning"])
def test_it_learns(make, method):
    fitted = make(method, max_epochs=16, patience=16, batch_size=16).fit(*tiny.reviews(128))
    assert fitted.score(*tiny.reviews(40, seed=2)) > 0.85


@pytest.mark.parametrize("method", ["softprompt", "prefix"])
def test_a_frozen_model_learns_its_rows(make, method):
    """Its weights are random, so it knows nothing by which to do more."""
    texts, labels = ["film film film", "plot plot plot"], ["positive", "negative"]
    fitted = make(method, max_epochs=40, learning_rate=0.03).fit(texts, labels, validation=(texts, labels))
    assert fitted.predict(texts).tolist() == labels
    assert fitted.curve_[-1]["validation_loss"] < fitted.curve_[0]["validation_loss"]


@pytest.mark.parametrize("method", METHODS)
def test_a_model_is_the_same_under_its_seed_in_any_batch_and_once_loaded(make, method, tmp_path):
    fitted = make(method, max_epochs=1).fit(TEXTS, LABELS, validation=tiny.reviews(4, seed=1))
    expected = fitted.predict_proba(TEXTS)
    again = clone(fitted).fit(TEXTS, LABELS, validation=tiny.reviews(4, seed=1))
    assert np.array_equal(again.predict_proba(TEXTS), expected)
    np.testing.assert_allclose(fitted.predict_proba(TEXTS[5:6]), expected[5:6], atol=1e-5)
    assert fitted.predict([]).shape == (0,)
    fitted.save(tmp_path)
    loaded = clozekit.load(tmp_path, precision="fp32")
    assert loaded.get_params() == tiny.saved_settings(fitted)
    assert not tiny.files_that_hold(fitted.model, tmp_path)
    for copy in loaded, pickle.loads(pickle.dumps(fitted)):
        assert np.array_equal(copy.predict_proba(TEXTS), expected)
        assert copy.prompt_ == fitted.prompt_


@pytest.mark.parametrize("method", METHODS)
def test_it_takes_pairs_codes_weights_and_a_lone_row_in_bf16(make, method):
    fitted = make(method, max_epochs=1, precision="bf16", max_length=32)
    fitted.fit([*PAIRS, ("music " * 99, "a")], [0, 1] * 8 + [2], sample_weight=[1, 2] * 8 + [1])
    np.testing.assert_allclose(fitted.predict_proba(PAIRS).sum(1), 1)


@pytest.mark.parametrize("method", [method for method in METHODS if method != "prefix"])
def test_it_takes_an_ordinary_prompt(make, method):
    verbalizer = {"negative": ["bad"], "positive": ["good", "great"]}
    fitted = make(method, template=tiny.TEMPLATE, verbalizer=verbalizer, max_epochs=0).fit(TEXTS, LABELS)
    assert (fitted.prompt_["template"], fitted.prompt_["verbalizer"]) == (tiny.TEMPLATE, verbalizer)


@pytest.mark.parametrize("method", ["softprompt", "prefix"])
def test_a_frozen_model_gets_no_gradient_and_does_not_move(make, model, method, monkeypatch, tmp_path):
    gradients, load = [], Backbone.load

    def load_watched(*arguments):
        backbone = load(*arguments)
        for parameter in backbone.parameters():
            parameter.register_hook(gradients.append)
        return backbone

    monkeypatch.setattr(Backbone, "load", load_watched)
    untrained, trained = (make(method, max_epochs=epochs).fit(TEXTS, LABELS) for epochs in (0, 2))
    assert not gradients
    assert not any(map(torch.equal, untrained.network_.own_parameters(), trained.network_.own_parameters()))
    trained.save(tmp_path)
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (model, tmp_path))
    torch.testing.assert_close(after, before, atol=0, rtol=0, check_dtype=False)


def test_a_pairs_logits_are_the_reference_models_on_the_same_string(model):
    prompt = {"template": "{text}? {mask}, {text_pair}", "verbalizer": {0: "Yes", 1: "No"}}
    pair = ("The plot is good.", "It was a dull film.")
    fitted = clozekit.ZeroShotClassifier(model, calibrate=False, precision="fp32", **prompt).fit([pair])
    tokenizer, reference = AutoTokenizer.from_pretrained(model), AutoModelForMaskedLM.from_pretrained(model)
    ids = tokenizer("The plot is good?<mask>, It was a dull film.", return_tensors="pt").input_ids
    logits = reference(ids).logits[ids == tokenizer.mask_token_id][
        :, tokenizer.convert_tokens_to_ids(["ĠYes", "ĠNo"])
    ]
    torch.testing.assert_close(fitted.network_.logits([pair], int), logits, atol=1e-5, rtol=0)


TWO_MASKS = "{text} {mask} {mask}"


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("manual", {"select_by": "f1"}, "select_by must be 'accuracy' or 'loss', not 'f1'"),
        ("finetune", {"min_steps": -1}, "min_steps must be a whole number"),
        ("softprompt", {"template": TWO_MASKS}, "exactly one {mask}"),
        ("softprompt", {"learning_rate": -1}, "learning_rate must be a number"),
        ("ptuning", {"prompt_length": 0}, "prompt_length must be a whole number, at least 1"),
        ("lmbff", {"demonstrations": "no"}, "demonstrations must be True or False"),
        ("lmbff", {"ensemble": True}, "An ensemble needs prompts"),
        ("lmbff", {"embedder": 3}, "embedder must be a hub name or a folder"),
        ("pet", {"extra_templates": "{mask} {text}"}, "must be a list of templates"),
        ("pet", {"extra_templates": [TWO_MASKS]}, "exactly one {mask}"),
        ("pet", {"extra_templates": ["{text} {mask} {text_pair}"]}, "template field 'text_pair'"),
        ("ptr", {"template": TWO_MASKS}, "needs a list of 2 words for 'negative', 'positive'"),
        (
            "ptr",
            {"template": TWO_MASKS, "verbalizer": {"negative": ["a", "film"], "positive": ["a", "film"]}},
            "have the same word to the model, 'a film'",
        ),
    ],
)
def test_a_bad_setting_is_refused_before_weights_load(make, method, settings, message):
    with pytest.raises(InputError, match=message):
        make(method, **settings).check_input(TEXTS, LABELS)
