"""The stand-ins for `nn.Linear` must compute what it does."""

import copy
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import clozekit
import tiny
from clozekit import InputError
from clozekit.models.fast import packed
from clozekit.models.fast.kernels import BufferedLinear, Int8Linear, PrepackedLinear, RoundedLinear
from clozekit.models.hardware import has_native_bf16

needs_x86 = pytest.mark.skipif(
    not (torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available()),
    reason="needs AVX2",
)
needs_bf16 = pytest.mark.skipif(not has_native_bf16(torch.device("cpu")), reason="needs a CPU with bf16")
TEXTS, LABELS = tiny.reviews(16)


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        (partial(BufferedLinear, dtype=torch.float32), torch.float32),
        (partial(BufferedLinear, dtype=torch.bfloat16), torch.bfloat16),
        (RoundedLinear, torch.bfloat16),
    ],
)
def test_gradients_are_autocasts_over_steps_and_passes(kernel, dtype):
    torch.manual_seed(0)
    reference = nn.Linear(16, 8)
    ours = copy.deepcopy(reference)
    layers = {reference: reference, ours: kernel(ours)}
    for _ in range(2):
        passes, found = [torch.randn(rows, 16) for rows in (5, 3)], []
        for linear, layer in layers.items():
            linear.zero_grad()
            inputs = [each.clone().requires_grad_() for each in passes]
            for each in inputs:
                with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
                    outputs = layer(each)
                outputs.float().square().sum().backward()
            found.append([outputs, *(each.grad for each in (*inputs, *linear.parameters()))])
            torch.optim.SGD(linear.parameters(), lr=0.01).step()
        torch.testing.assert_close(*found)


@needs_x86
@pytest.mark.parametrize("kind", ["roberta", "distilbert"])
@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_prepacked_layers_give_the_reference_probabilities(make, monkeypatch, tmp_path, kind, activation):
    """In fp32, which every x86 has, and where no rounding can hide a slip."""
    setting = "activation" if kind == "distilbert" else "hidden_act"
    model = tiny.save_model(tmp_path, kind, **{setting: activation})
    fitted = make("manual", model=model, device="cpu").fit(TEXTS, LABELS)
    expected, backbone = fitted.predict_proba(TEXTS), fitted.network_.backbone
    monkeypatch.setattr(PrepackedLinear, "dtype", torch.float32)
    layers = [layer.for_prediction(PrepackedLinear) for layer in backbone.forward_pass.layers]
    backbone.forward_pass = replace(backbone.forward_pass, layers=layers)
    np.testing.assert_allclose(fitted.predict_proba(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(copy.deepcopy(fitted).predict_proba(TEXTS), expected, atol=1e-5)


@needs_x86
@torch.no_grad()
def test_int8_neither_overflows_nor_lets_one_token_blur_another():
    torch.manual_seed(0)
    linear = nn.Linear(256, 64)
    linear.weight[0] = 1.0
    inputs = torch.cat(
        [torch.ones(1, 256), torch.zeros(1, 256), torch.randn(6, 256) * torch.logspace(-3, 3, 6)[:, None]]
    )
    kernel = Int8Linear(linear)
    kernel(inputs[:1])
    errors = (kernel(inputs) - linear(inputs))[:, 1:].norm(dim=1)
    assert (errors < 0.03 * linear(inputs)[:, 1:].norm(dim=1)).all()
    torch.testing.assert_close(kernel(inputs)[0, 0], linear(inputs)[0, 0], rtol=1e-4, atol=0)


@needs_x86
@torch.no_grad()
def test_int8_sees_small_channels_beside_a_huge_one():
    torch.manual_seed(0)
    linear, inputs = nn.Linear(256, 64), torch.randn(50, 256)
    linear.weight[:, 0], inputs[:, 0] = 0, 100
    assert (Int8Linear(linear)(inputs) - linear(inputs)).norm() < 0.06 * linear(inputs).norm()


@needs_x86
@pytest.mark.parametrize("method", ["finetune", "dart"])
def test_int8_stays_close_and_leaves_the_saved_weights_whole(make, method, tmp_path):
    fitted = make(method, precision="int8", device="cpu").fit(TEXTS, LABELS)
    rough, exact = (
        fitted.predict_proba(TEXTS),
        make(method, device="cpu").fit(TEXTS, LABELS).predict_proba(TEXTS),
    )
    assert 0 < np.abs(rough - exact).max() < 0.03
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(TEXTS), rough)
    fitted.save(tmp_path / "saved")
    for precision, expected in {"int8": rough, "fp32": exact}.items():
        assert np.array_equal(
            clozekit.load(tmp_path / "saved", "cpu", precision).predict_proba(TEXTS), expected
        )


@needs_x86
def test_int8_is_refused_where_it_would_do_nothing(make, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="not 'modernbert'"):
        make("manual", model=tiny.save_model(tmp_path, "modernbert"), precision="int8", device="cpu").fit(
            TEXTS, LABELS
        )
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.raises(InputError, match="AVX2"):
        make("manual", precision="int8").fit(TEXTS, LABELS)


@pytest.mark.parametrize("is_native", [pytest.param(True, marks=needs_bf16), False])
def test_bf16_is_prepacked_where_it_is_native_and_else_emulated(make, monkeypatch, is_native):
    monkeypatch.setattr(packed, "has_native_bf16", lambda device: is_native)
    fitted = make("manual", precision="bf16", device="cpu", max_epochs=0).fit(TEXTS, LABELS)
    kernel = fitted.network_.backbone.forward_pass.layers[0].attention_output
    assert isinstance(kernel, PrepackedLinear if is_native else RoundedLinear)


def test_a_search_before_training_is_emulated_too(make, monkeypatch):
    """Its backward passes would otherwise run in torch's own bf16, which is far slower on such a CPU."""
    monkeypatch.setattr(packed, "has_native_bf16", lambda device: False)
    reference_shapes, forward = set(), nn.Linear.forward

    def watched(linear, inputs):
        reference_shapes.add(linear.weight.shape)
        return forward(linear, inputs)

    monkeypatch.setattr(nn.Linear, "forward", watched)
    fitted = make("autoprompt", precision="bf16", device="cpu", search_rounds=1).fit(TEXTS, LABELS)
    feed_forward = fitted.network_.backbone.forward_pass.layers[0].intermediate.linear
    assert reference_shapes  # The head reads only the masks, so it is left to torch.
    assert feed_forward.weight.shape not in reference_shapes
