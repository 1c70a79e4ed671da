"""Opening a model without the slow imports. It must answer as it does when it is opened the usual way."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import clozekit
import tiny
from clozekit.blend.views.reuse import reusing_features
from clozekit.deploy.export.samples import sample_texts
from clozekit.models import bare, checkpoint, known
from clozekit.models.backbone import Backbone
from clozekit.models.hardware import Hardware
from clozekit.runtime.rows import layout_state
from clozekit.saving.loading import load_to_predict
from clozekit.saving.students import SavedStudent
from clozekit.templates.pattern import Pattern

SAMPLES = Path(__file__).parents[1] / "formats"
TEXTS = [*tiny.reviews(20)[0], "zzz \U0001f642", "a [SEP] <mask> [MASK]", "good " * 300]


def run_without(packages, *arguments):
    code = f"import sys; sys.modules.update(dict.fromkeys({packages})); from clozekit.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("sample", ["model-2/static", "model-3/static", "model-2/student", "model-3/student"])
def test_a_saved_student_answers_the_same_without_its_estimator(sample):
    alone, estimator = load_to_predict(SAMPLES / sample), clozekit.load(SAMPLES / sample)
    assert isinstance(alone, SavedStudent)
    assert alone.answer(TEXTS, 0.6).records() == estimator.answer(TEXTS, 0.6).records()
    assert np.array_equal(alone.novelty(TEXTS), estimator.novelty(TEXTS))


@pytest.mark.parametrize(
    "sample", ["model-1/blend", "model-2/reranked", "model-3/default", "model-3/cascade"]
)
def test_the_default_method_predicts_the_same_with_bare_models(sample):
    ours, usual = load_to_predict(SAMPLES / sample), clozekit.load(SAMPLES / sample)
    assert any(isinstance(each.model, bare.BareModel) for each in ours.network_.backbones)
    assert not any(isinstance(each.model, bare.BareModel) for each in usual.network_.backbones)
    np.testing.assert_allclose(ours.predict_proba(TEXTS), usual.predict_proba(TEXTS), atol=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_student_keeps_to_the_precision_that_is_asked_for(precision):
    if not torch.cpu.get_capabilities().get("avx2"):
        pytest.skip("int8 needs AVX2.")
    models = (
        each(SAMPLES / "model-3/student", "cpu", precision) for each in (load_to_predict, clozekit.load)
    )
    assert np.array_equal(*(each.predict_proba(TEXTS) for each in models))


@pytest.mark.parametrize(("sample", "more"), [("static", ["torch"]), ("student", [])])
def test_the_command_predicts_without_the_slow_imports(tmp_path, sample, more):
    (tmp_path / "in.csv").write_text("text\na good film\n")
    [expected] = clozekit.load(folder := SAMPLES / "model-3" / sample).answer(["a good film"]).records()
    slow = ["huggingface_hub", "pandas", "scipy", "sklearn", "transformers", *more]
    output = run_without(slow, "predict", folder, tmp_path / "in.csv")
    assert output.splitlines()[1] == "a good film,{prediction},{confidence}".format(**expected)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        (bare.CONFIG, {"hidden_act": "relu"}),
        (bare.CONFIG, {"model_type": "electra"}),
        (bare.TOKENIZER_CONFIG, {"tokenizer_class": "XLMRobertaTokenizer"}),
    ],
)
def test_an_unusual_model_is_left_to_transformers(tmp_path, file, change):
    folder = shutil.copytree(SAMPLES / "model-3/student", tmp_path / "copy")
    assert bare.is_plain(folder)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    assert not bare.is_plain(folder)


def assert_same_tokens(ours, theirs):
    for fields, template in (["text"], None), (["a", "b"], None), (["text"], tiny.TEMPLATE):
        patterns = [Pattern(each, fields, 128, template) for each in (ours, theirs)]
        rows = [(text,) * len(fields) for text in [*TEXTS, *sample_texts()]]
        first, second = (
            (
                layout_state(each.row_tokenizer.layout),
                each.pieces.reserved,
                [row.ids.tolist() for row in each.encode(rows)],
            )
            for each in patterns
        )
        assert first == second


@pytest.mark.parametrize(
    ("kind", "head", "load"), [("bert", "", "encoder"), ("roberta", "MaskedLM", "masked_lm")]
)
def test_a_bare_model_reads_and_is_saved_as_the_real_one(tmp_path, kind, head, load):
    tokenizer = tiny.wordpiece_tokenizer() if kind == "bert" else tiny.byte_tokenizer()
    model = tiny.build_model(kind, tokenizer)
    real = Backbone(model if head else model.base_model, tokenizer, Hardware.choose("cpu", "fp32"))
    for part in real.model, tokenizer:
        part.save_pretrained(tmp_path)
    ours = Backbone(
        *bare.open_bare(tmp_path, safetensors.torch.load_file(tmp_path / bare.WEIGHTS)), real.hardware
    )
    assert (ours.kind, ours.longest_input) == (load, real.longest_input)
    assert_same_tokens(ours.tokenizer, tokenizer)

    ours.model.save_pretrained(tmp_path / "again", state_dict=ours.model.state_dict())
    ours.tokenizer.save_pretrained(tmp_path / "again")
    again = Backbone(*checkpoint.load_embedder(tmp_path / "again"), real.hardware)
    rows = Pattern(tokenizer, ["text"], 64, tiny.TEMPLATE).encode([(text,) for text in TEXTS])
    for each in ours, again:
        torch.testing.assert_close(each.infer(each.states, rows), real.infer(real.states, rows))
    if head:
        words = torch.arange(9)
        torch.testing.assert_close(ours.infer(ours.features, rows), real.infer(real.features, rows))
        torch.testing.assert_close(ours.output_embeddings(words), real.output_embeddings(words))


@pytest.mark.real_model
def test_the_usual_models_are_the_same_bare(tmp_path):
    for name in known.E5, known.ROBERTA:
        assert_same_tokens(checkpoint.load_bare(name)[1], checkpoint.load_tokenizer(name))
    texts, labels = tiny.reviews(8)
    quick = clozekit.FewShotClassifier(effort="quick", precision="fp32")
    expected = quick.fit(texts, labels).predict_proba(texts)
    with reusing_features():
        quick.fit(texts, labels).save(tmp_path / "saved")
    assert all(isinstance(each.model, bare.BareModel) for each in quick.network_.backbones)
    for each in quick, clozekit.load(tmp_path / "saved", precision="fp32"):
        np.testing.assert_allclose(each.predict_proba(texts), expected, atol=1e-4)
    rows = (f"{text},{label}" for text, label in zip(texts, labels, strict=True))
    (tmp_path / "in.csv").write_text("\n".join(["text,label", *rows]))
    assert "Accuracy" in run_without(["transformers"], "check", tmp_path / "in.csv", "--folds", "2")
