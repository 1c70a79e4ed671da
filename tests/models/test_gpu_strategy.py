"""The GPU's strategies, forced on a CPU. `test_against_transformers.py` checks their logits and gradients."""

import inspect
from contextlib import nullcontext
from itertools import groupby, pairwise

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import varlen
from torch.overrides import TorchFunctionMode

import tiny
from clozekit.blend.views.pooling import POOLING, pool
from clozekit.models import hardware, training
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.fast.architectures import MODEL_TYPES
from clozekit.models.hardware import Hardware, Strategy
from clozekit.runtime import rows as runtime_rows
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.tokens import Role
from clozekit.templates.pattern import Pattern

CPU = torch.device("cpu")
ATTENTION = F.scaled_dot_product_attention


class Calls(TorchFunctionMode):
    """Records each call of a torch function, as its name and its arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.calls.append((function.__name__, (*arguments, *(options or {}).values())))
        return function(*arguments, **options or {})

    def of(self, name):
        return [arguments for each, arguments in self.calls if each == name]


def backbone_on(strategy, kind="roberta", precision="fp32", device=CPU, **changes):
    tokenizer = tiny.byte_tokenizer()
    model = tiny.build_model(kind, tokenizer, **changes)
    return Backbone(model, tokenizer, Hardware(device, precision, strategy))


def encoded(backbone, count):
    pattern = Pattern(backbone.tokenizer, ["text"], 64, tiny.TEMPLATE)
    return pattern.encode([(text,) for text in tiny.reviews(count)[0]])


@pytest.fixture
def like_gpu(monkeypatch):
    """Call it, and estimators take the padded strategy from then on."""
    return lambda: monkeypatch.setattr(hardware, "strategy_for", lambda device: Strategy.PADDED)


@pytest.fixture
def varlen_calls(monkeypatch):
    """Stands in for `varlen_attn`, which has no CPU kernel, and insists on what FlashAttention does."""

    def stand_in(*arguments):
        given = signature.bind(*arguments).arguments
        inputs = [given[name] for name in ("query", "key", "value")]
        assert all(x.dtype == torch.bfloat16 and x.ndim == 3 and x.stride(2) == 1 for x in inputs)
        for side, tokens in zip("qk", inputs, strict=False):
            starts = given[f"cu_seq_{side}"]
            assert starts.dtype == torch.int32 and starts.is_contiguous()
            assert (starts[0], starts[-1], starts.diff().max()) == (0, len(tokens), given[f"max_{side}"])
        calls.append(given)
        queries, keys, values = (each.transpose(0, 1) for each in inputs)
        spans = zip(pairwise(given["cu_seq_q"]), pairwise(given["cu_seq_k"]), strict=True)
        rows = [ATTENTION(queries[:, a:b], keys[:, c:d], values[:, c:d]) for (a, b), (c, d) in spans]
        return torch.cat(rows, dim=1).transpose(0, 1)

    calls, signature = [], inspect.signature(varlen.varlen_attn)
    monkeypatch.setattr(varlen, "varlen_attn", stand_in)
    return calls


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_a_layer_attends_once_however_many_rows_there_are(kind):
    backbone = backbone_on(Strategy.PADDED, kind)
    for count in 2, 32:
        with Calls() as calls:
            backbone.features(Batch.of(encoded(backbone, count), CPU))
        assert len(calls.of("scaled_dot_product_attention")) == 2


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_varlen_predicts_the_same_wherever_there_is_no_bias(kind, varlen_calls):
    exact, backbone = backbone_on(Strategy.BY_LENGTH, kind), backbone_on(Strategy.VARLEN, kind, "bf16")
    backbone.prepare_to_predict()
    rows = encoded(backbone, 8)
    for name in "states", "mean_states":
        ours, expected = (each.infer(getattr(each, name), rows) for each in (backbone, exact))
        torch.testing.assert_close(ours, expected, atol=0.03, rtol=0)
    assert len(varlen_calls) == (0 if kind in ("mpnet", "deberta-v2") else 4)


@pytest.mark.parametrize("case", ["fp32", "narrow heads", "gradients", "dropout", "prefix"])
def test_varlen_is_left_out_where_it_does_not_apply(case, varlen_calls):
    heads, precision = 8 if case == "narrow heads" else 4, "fp32" if case == "fp32" else "bf16"
    backbone = backbone_on(Strategy.VARLEN, precision=precision, num_attention_heads=heads)
    batch = Batch.of(encoded(backbone, 4), CPU)
    batch = batch.with_prefix(torch.ones(2, 2, 3, 32)) if case == "prefix" else batch
    with torch.set_grad_enabled(case == "gradients"):
        assert backbone.train(case == "dropout").states(batch).isfinite().all()
    assert not varlen_calls


@pytest.mark.parametrize("kind", ["roberta", "mpnet", "deberta-v2"])
@pytest.mark.parametrize("template", [None, tiny.TEMPLATE])
def test_a_prefix_and_unequal_numbers_of_queries_survive_padding(kind, template):
    def outputs(strategy):
        backbone = backbone_on(strategy, kind)
        rows = Pattern(backbone.tokenizer, ["text"], 64, template).encode([("a",), ("the dull plot",)] * 2)
        rows[1].roles[1:3] = Role.HIDDEN
        rows[2].roles[:] = Role.TEXT
        states = backbone.states(Batch.of(rows, CPU).with_prefix(prefix))
        return states, torch.autograd.grad(
            states[:, 0].sum(), [prefix, *backbone.model.base_model.parameters()]
        )

    prefix = torch.randn(2, 2, 3, 32, generator=torch.Generator().manual_seed(0), requires_grad=True)
    torch.testing.assert_close(outputs(Strategy.PADDED), outputs(Strategy.BY_LENGTH), atol=1e-4, rtol=1e-4)


def test_prediction_keeps_bf16_weights_with_q_k_and_v_in_one_product():
    backbone = backbone_on(Strategy.PADDED, precision="bf16")
    backbone.prepare_to_predict()
    with Calls() as calls:
        for _ in range(2):
            backbone.infer(backbone.states, encoded(backbone, 4))
    weights = [weight for _, weight, _ in calls.of("linear")]
    assert {weight.dtype for weight in weights} == {torch.bfloat16}
    assert (weights[0].shape, len(weights), len(set(weights))) == ((96, 32), 20, 10)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_a_pass_leaves_no_tensor_on_the_cpu_and_reads_none_back(kind, monkeypatch):
    """The meta device holds no values, and refuses to mix with the CPU."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    backbone = backbone_on(Strategy.PADDED, kind, device=torch.device("meta"))
    backbone.prepare_to_predict()
    assert backbone.infer(backbone.features, encoded(backbone, 4)).shape == (4, 32)


READS = {"item", "tolist", "cpu", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "equal", "unique", "masked_select", "repeat_interleave", "bincount"}


def waits(name, arguments):
    """Whether the call would wait for a GPU, by reading from it or by a plain copy to it."""
    if name in ("__getitem__", "__setitem__"):
        indices = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
        return any(isinstance(x, list) or getattr(x, "dtype", None) == torch.bool for x in indices)
    if name in ("tensor", "as_tensor", "new_tensor"):
        is_placed = name == "new_tensor" or any(isinstance(x, torch.device) for x in arguments)
        return is_placed and not (name == "as_tensor" and torch.is_tensor(arguments[0]))
    return name in READS | SIZED_BY_VALUES


@pytest.mark.parametrize(
    ("method", "kind", "copies"),
    [
        *((method, "roberta", 1) for method in ("finetune", "manual", "softprompt", "ptuning", "prefix")),
        *((method, "roberta", 1) for method in ("ptr", "lmbff", "blend")),
        ("dart", "roberta", 3),  # With its random classes and its hidden words.
        ("manual", "mpnet", 1),
        ("manual", "deberta-v2", 2),  # With its distances.
    ],
)
def test_a_training_step_reads_nothing_back(make, like_gpu, tmp_path, monkeypatch, method, kind, copies):
    def watched(trainer, batch):
        if not trainer.steps:  # The first step checks the prompt for mistakes.
            return step(trainer, batch)
        with Calls() as calls:
            losses = step(trainer, batch)
        steps.append(calls)
        return losses

    like_gpu()
    steps, step = [], training._Trainer._step
    monkeypatch.setattr(training._Trainer, "_step", watched)
    make(method, model=tiny.save_model(tmp_path, kind)).fit(*tiny.reviews(16))
    assert steps
    for calls in steps:
        assert not [name for name, arguments in calls.calls if waits(name, arguments)]
        sent = [each for each in calls.of("to") if isinstance(each[1], torch.device) and each[0].ndim]
        assert len(sent) == copies
        assert calls.of("_fused_adamw_") and not calls.of("_foreach_mul_")  # The optimiser clips.


def test_a_pass_counts_its_padding(monkeypatch):
    monkeypatch.setattr(Hardware, "tokens_per_pass", 128)
    backbone = backbone_on(Strategy.PADDED)
    rows = Pattern(backbone.tokenizer, ["text"], 64).encode([("a",)] * 20 + [("a " * 99,)])
    assert backbone.in_passes(lambda batch: len(batch.lengths), rows, lambda _: None)[0] == [2, 19]


@pytest.mark.parametrize("method", ["manual", "blend"])
def test_a_part_is_tokenised_while_the_last_one_runs(make, like_gpu, monkeypatch, method):
    def encode(self, *arguments, **options):
        calls.calls.append(("tokenise", ()))
        return real(self, *arguments, **options)

    (texts, labels), real = tiny.reviews(8), runtime_rows.RowTokenizer._encode
    expected = make(method, max_epochs=0).fit(texts, labels).predict_proba(texts)
    like_gpu()
    estimator = make(method, max_epochs=0).fit(texts, labels)
    monkeypatch.setattr(runtime_rows, "CHARACTERS_AT_ONCE", 60)
    monkeypatch.setattr(runtime_rows.RowTokenizer, "_encode", encode)
    with Calls() as calls:
        logits = estimator.network_.read([(text,) for text in texts], with_vectors=False).logits
    np.testing.assert_allclose(probabilities_from(logits), expected, atol=1e-4)
    names = (name for name, arguments in calls.calls if name in ("tokenise", "linear") or name in READS)
    assert [name for name, _ in groupby(names)][:6] == ["tokenise", "linear"] * 3


@pytest.mark.parametrize("mode", POOLING)
def test_pooling_takes_as_many_operations_however_many_rows_there_are(mode):
    def operations(count):
        batch = Batch.of(encoded(backbone, count), CPU)
        with Calls() as calls:
            pool(backbone.token_states(batch), batch.layout, [mode], skipped=2)
        assert not [name for name, arguments in calls.calls if waits(name, arguments)]
        return len(calls.calls)

    backbone = backbone_on(Strategy.PADDED)
    assert operations(2) == operations(32)


def test_passes_shrink_until_they_fit_and_nothing_is_counted_twice(make, like_gpu, tmp_path, monkeypatch):
    def features(self, batch, vectors=None):
        passes.append(len(batch.ids))
        # The failure comes after other passes have added their gradients.
        if len(batch.ids) > room or (len(passes) == 4 and len(batch.lengths) > 1):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(self, batch, vectors)

    like_gpu()
    model = tiny.save_model(tmp_path, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    estimator, (texts, labels) = make("manual", model=model), tiny.reviews(16)
    expected = estimator.fit(texts, labels).predict_proba(texts)
    passes, room, real = [], 70, Backbone.features
    monkeypatch.setattr(Backbone, "features", features)
    np.testing.assert_allclose(estimator.fit(texts, labels).predict_proba(texts), expected, atol=1e-4)
    assert max(passes) > room
    room = 1
    with pytest.raises(MemoryError, match="Out of memory"):
        estimator.fit(texts, labels)
