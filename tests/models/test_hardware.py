from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Event

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import clozekit
import tiny
from clozekit.models import hardware
from clozekit.models.fast import kernels, layer, packed
from clozekit.models.hardware import Hardware, Strategy, has_native_bf16
from clozekit.models.networks.cloze import ClozePrompt

METHODS = ["finetune", "manual", "autoprompt", "dart", "refine", "blend"]
needs_gpu = pytest.mark.skipif(Hardware.choose().device.type == "cpu", reason="needs a GPU")
CPU, CUDA = torch.device("cpu"), torch.device("cuda")
TOO_OLD = "CUDA error: no kernel image is available for execution on the device\nCompile with..."


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Settings for models whose heads have a real model's size, by which a GPU chooses its kernels."""

    def settings(method, kind="roberta"):
        folders = {"model": kind} | ({"embedder": "mpnet"} if method == "blend" else {})
        return {
            name: tiny.save_model(tmp_path_factory.mktemp(each), each, **tiny.REAL_HEADS)
            for name, each in folders.items()
        }

    return settings


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "fp32")])
def test_bf16_is_chosen_only_with_native_instructions(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": native})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert Hardware.choose("cpu").precision == precision


@pytest.fixture
def gpus(monkeypatch):
    """Makes up some GPUs, each from the error that computing on it raises, or None."""

    def install(*errors):
        def ones(size, device):
            if device != "cpu" and (error := errors[torch.device(device).index or 0]):
                raise RuntimeError(error)
            return torch.zeros(size)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(errors))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    hardware._first_working.cache_clear()
    yield install
    hardware._first_working.cache_clear()


@pytest.mark.parametrize(
    ("errors", "chosen"),
    [([None], "cuda"), ([TOO_OLD], "cpu"), ([TOO_OLD, None], "cuda:1"), (["CUDA out of memory."], "cuda")],
)
def test_auto_takes_a_device_that_works_and_says_why_once(gpus, caplog, errors, chosen):
    gpus(*errors)
    assert [str(Hardware.choose().device) for _ in range(2)] == [chosen] * 2
    assert caplog.text.count("cuda: CUDA error: no kernel image") == errors.count(TOO_OLD)


def test_a_named_gpu_that_cannot_work_is_refused(gpus):
    gpus(TOO_OLD)
    with pytest.raises(clozekit.InputError, match=r"no kernel image.*Install a build of torch"):
        Hardware.choose("cuda")


def test_auto_with_int8_is_the_cpu(gpus, monkeypatch):
    gpus(None)
    monkeypatch.setattr(hardware, "_onednn_has", lambda instructions: True)
    assert Hardware.choose("auto", "int8").device == CPU


@pytest.mark.parametrize(
    ("capability", "cuda", "has_flash", "strategy"),
    [
        ((8, 0), "13.0", True, Strategy.VARLEN),
        ((7, 5), "13.0", True, Strategy.PADDED),
        ((9, 0), "13.0", False, Strategy.PADDED),
        ((9, 4), None, True, Strategy.PADDED),  # ROCm.
    ],
)
def test_varlen_needs_flash_attention(gpus, monkeypatch, capability, cuda, has_flash, strategy):
    gpus(None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: has_flash)
    assert (Hardware.choose().strategy, Hardware.choose("cpu").strategy) == (strategy, Strategy.BY_LENGTH)


@pytest.mark.parametrize("method", METHODS)
def test_bf16_keeps_fp32_weights_and_stays_close(make, method, tmp_path):
    texts, labels = tiny.reviews(8)
    fitted = make(method, precision="bf16", device="cpu").fit(texts, labels)
    assert {
        parameter.dtype for backbone in fitted.network_.backbones for parameter in backbone.parameters()
    } == {torch.float32}
    fitted.save(tmp_path / "saved")
    exact = clozekit.load(tmp_path / "saved", precision="fp32").predict_proba(texts)
    assert 0 < np.abs(fitted.predict_proba(texts) - exact).max() < 0.03


@needs_gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_model_trained_on_a_gpu_loads_on_a_cpu(make, wide, method, tmp_path):
    texts, labels = tiny.reviews(16)
    fitted = make(method, **wide(method)).fit(texts, labels)
    assert fitted.hardware_["device"] != "cpu"
    fitted.save(tmp_path / "saved")
    on_cpu = clozekit.load(tmp_path / "saved", device="cpu", precision="fp32")
    np.testing.assert_allclose(on_cpu.predict_proba(texts), fitted.predict_proba(texts), atol=1e-4)


@needs_gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_seed_repeats_on_a_gpu(make, wide, method):
    texts, labels = tiny.reviews(16)
    estimator = make(method, precision="auto", **wide(method))
    first, second = (estimator.fit(texts, labels).predict_proba(texts) for _ in range(2))
    np.testing.assert_allclose(first, second, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("kind", ["roberta", "electra"])
def test_few_queries_give_the_same_on_a_gpu_as_on_a_cpu(make, wide, kind):
    settings = wide("blend", kind) | {"effort": "quick", "template": "{text} {mask}"}
    texts = [f"{first} {second}" for first in tiny.FILLER for second in tiny.GOOD]  # Under eight tokens each.
    on_gpu, on_cpu = (
        make("blend", device=device, **settings).fit(*tiny.reviews(16)).predict_proba(texts)
        for device in ("auto", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


@pytest.mark.parametrize("kind", ["roberta", "electra"])
def test_attention_gets_no_strided_input_where_it_would_misread_one(make, wide, monkeypatch, kind):
    def spy(*inputs, **options):
        contiguous.extend(each.is_contiguous() for each in inputs[:3])
        return real(*inputs, **options)

    def probabilities():
        contiguous.clear()
        return estimator.fit(texts, labels).predict_proba(texts)

    contiguous, real, (texts, labels) = [], F.scaled_dot_product_attention, tiny.reviews(8)
    estimator = make("blend", effort="quick", device="cpu", **wide("blend", kind))
    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    usual = probabilities()
    assert not all(contiguous)  # A CPU is spared the copies.
    monkeypatch.setattr(hardware, "_misreads_strides", lambda device: True)
    np.testing.assert_allclose(probabilities(), usual, atol=1e-5)
    assert contiguous and all(contiguous)


@pytest.fixture
def no_autocast(monkeypatch):
    """So that a pass on CUDA can be entered without one."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())


def test_cudnn_attention_is_off_until_the_last_pass_on_cuda_ends(no_autocast):
    is_on, entered, may_end = torch.backends.cuda.cudnn_sdp_enabled, Event(), Event()

    def later_pass():
        with Hardware(CUDA, "bf16").forward_pass():
            entered.set()
            may_end.wait(10)
            return is_on()

    with ThreadPoolExecutor() as pool:
        with Hardware(CUDA, "bf16").forward_pass():
            later = pool.submit(later_pass)
            assert entered.wait(10) and not is_on()
        may_end.set()
    assert not later.result() and is_on()


@pytest.mark.parametrize(
    ("device", "allowed", "is_on"),
    [(CPU, ["MATH", "CUDNN_ATTENTION"], True), (CUDA, ["CUDNN_ATTENTION"], True), (CUDA, ["MATH"], False)],
)
def test_the_callers_choice_of_attention_kernels_holds(no_autocast, device, allowed, is_on):
    with sdpa_kernel([getattr(SDPBackend, name) for name in allowed]):
        with Hardware(device, "bf16").forward_pass():
            assert torch.backends.cuda.cudnn_sdp_enabled() == is_on
        assert torch.backends.cuda.cudnn_sdp_enabled() == is_on


@pytest.mark.skipif(not has_native_bf16(CPU), reason="needs a CPU with bf16")
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_onednn_sees_few_shapes_and_the_padding_changes_nothing(make, monkeypatch, precision):
    def spy(rows, *arguments):
        lengths.add(len(rows))
        return real(rows, *arguments)

    def probabilities():
        lengths.clear()
        return np.vstack([fitted.predict_proba(texts[:count]) for count in range(1, 45)])

    fitted = make("blend", effort="quick", precision=precision, device="cpu").fit(*tiny.reviews(8))
    ops, name = (
        (torch.ops.mkldnn, "_linear_pointwise")
        if precision == "bf16"
        else (torch.ops.onednn, "qlinear_pointwise")
    )
    lengths, real, texts = set(), getattr(ops, name), tiny.reviews(60)[0]
    monkeypatch.setattr(ops, name, spy)
    with_padding, shapes = probabilities(), len(lengths)
    for module in layer, packed, kernels:
        monkeypatch.setattr(module, "padded", lambda rows, dtype: rows.to(dtype))
    np.testing.assert_array_equal(with_padding, probabilities())
    assert shapes < len(lengths) / 2


def test_running_out_of_memory_ends_in_one_line(cli, model, reviews_csv, tmp_path, monkeypatch):
    monkeypatch.setattr(ClozePrompt, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    status, _, errors = cli(
        "fit", reviews_csv, "--method", "manual", "--model", model, "--out", tmp_path / "saved"
    )
    assert status == 1
    assert errors.splitlines()[-1] == "Out of memory on 120 rows in 2 classes. Try a smaller model."
    assert not (tmp_path / "saved").exists()
