"""`lora_rank`, on encoders and decoders."""

import pickle
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import clozekit
import tiny
from clozekit import InputError
from clozekit.models.lora import adapter_weights

TEXTS, LABELS = tiny.reviews(16)
ON_ENCODERS = ["finetune", "manual", "autoprompt", "dart", "refine", "lmbff", "pet", "ptuning", "ptr"]
CASES = [
    *(("model", method) for method in ON_ENCODERS),
    *(("decoder", method) for method in ("finetune", "manual", "dart")),
]


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_only_the_adapters_move(make, request, kind, method, tmp_path):
    base = request.getfixturevalue(kind)
    fitted = make(method, model=base, lora_rank=2, max_epochs=1).fit(TEXTS, LABELS)
    adapters = adapter_weights(fitted.network_.backbones[0].model)
    assert adapters
    assert all(each.any() and 2 in each.shape and each.dtype == torch.float32 for each in adapters.values())

    fitted.save(tmp_path)
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (base, tmp_path))
    torch.testing.assert_close(after, before, atol=0, rtol=0, check_dtype=False)
    for copy in clozekit.load(tmp_path, precision="fp32"), pickle.loads(pickle.dumps(fitted)):
        assert np.array_equal(copy.predict_proba(TEXTS), fitted.predict_proba(TEXTS))


@pytest.mark.parametrize(("kind", "precision"), [("model", "fp32"), ("decoder", "fp32"), ("decoder", "bf16")])
def test_it_starts_as_the_plain_model_and_learns_its_rows(make, request, kind, precision):
    settings = {"model": request.getfixturevalue(kind), "precision": precision, "batch_size": 16}
    plain, adapted = (make("manual", lora_rank=rank, max_epochs=0, **settings) for rank in (None, 8))
    expected = plain.fit(TEXTS, LABELS).predict_proba(TEXTS)
    np.testing.assert_allclose(adapted.fit(TEXTS, LABELS).predict_proba(TEXTS), expected, atol=5e-3)
    adapted.set_params(max_epochs=10, batch_size=4, learning_rate=1e-3).fit(TEXTS, LABELS)
    assert adapted.score(TEXTS, LABELS) > 0.8 > plain.score(TEXTS, LABELS)


def test_an_encoders_export_has_the_adapters_merged_in(make, tmp_path):
    fitted = make("manual", lora_rank=2).fit(TEXTS, LABELS)
    expected = fitted.predict_proba(TEXTS)
    clozekit.export(fitted, tmp_path)
    np.testing.assert_allclose(clozekit.load(tmp_path).predict_proba(TEXTS), expected, atol=1e-3)
    assert np.array_equal(fitted.predict_proba(TEXTS), expected)


@pytest.mark.parametrize(
    ("method", "rank", "message"),
    [
        ("manual", 0, "lora_rank must be a whole number, at least 1"),
        ("softprompt", 4, "does not train the model"),
        ("prefix", 4, "does not train the model"),
        ("manual", 4, r"pip install 'clozekit\[lora\]'"),
    ],
)
def test_a_bad_rank_or_a_missing_extra_is_refused_before_weights_load(
    make, monkeypatch, method, rank, message
):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=message):
        make(method, lora_rank=rank).check_input(TEXTS, LABELS)
