"""An embedder's own description, against what sentence-transformers makes of it."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import clozekit
import tiny
from clozekit import InputError
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.models import checkpoint
from clozekit.models.hub import model_revision

TEXTS, LABELS = tiny.reviews(24)
SAMPLES = [*TEXTS[:5], "It was GOOD, Yes", "the film is very dull " * 40]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"prompts": {"query": "This is: ", "document": "It was "}, "default_prompt_name": "query"}


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def older_layout(folder, plain, *modules, transformer=""):
    """As releases before 6 wrote it. Each module is its class's name and its configuration."""
    shutil.copytree(plain, folder / transformer, dirs_exist_ok=True)
    listed = [("Transformer", transformer)]
    for number, (kind, config) in enumerate(modules, 1):
        listed.append((kind, path := f"{number}_{kind}"))
        if config is not None:
            (folder / path).mkdir()
            edit(folder / path / "config.json", **config)
        if kind == "Dense":
            with torch.random.fork_rng():
                torch.manual_seed(number)
                linear = torch.nn.Linear(config["in_features"], config["out_features"])
            torch.save(linear.state_dict(prefix="linear."), folder / path / "pytorch_model.bin")
    entries = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, path) in enumerate(listed)
    ]
    (folder / "modules.json").write_text(json.dumps(entries))
    return folder


def pooling(*flags, **config):
    flagged = {f"pooling_mode_{flag}": True for flag in flags}
    return "Pooling", {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False} | flagged | config


def dense(inputs=32, activation="torch.nn.modules.activation.Tanh", **config):
    return "Dense", {"in_features": inputs, "out_features": 12, "activation_function": activation} | config


@pytest.fixture
def described(tmp_path, embedder):
    """An embedder with CLS and max pooling, a Dense module, a prompt and a length of its own."""
    modules = pooling("cls_token", "max_tokens"), dense(64), ("Normalize", None)
    folder = older_layout(tmp_path / "described", embedder, *modules)
    edit(folder / "config_sentence_transformers.json", **PROMPTS)
    edit(folder / "sentence_bert_config.json", max_seq_length=24, do_lower_case=True)
    return folder


@pytest.fixture
def view(make):
    task = replace(make("blend", max_windows=1).check_input(TEXTS, LABELS), keeps_end=False)
    return lambda folder: EmbeddingView(folder).fit(task)


@pytest.mark.parametrize(
    ("name", "prompt"), [("e5-small-v2", "query: "), ("multilingual-e5-base", "query: "), ("be5t", "")]
)
def test_a_named_e5_gets_its_prefix(view, embedder, tmp_path, name, prompt):
    assert view(shutil.copytree(embedder, tmp_path / name)).prompt_ == prompt


def reference(folder, texts=SAMPLES):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    model.max_seq_length = min(model.max_seq_length, 128)  # It overlooks that MPNet skips two positions.
    return model.encode(texts, convert_to_tensor=True, normalize_embeddings=True)


def assert_same_as_reference(view, folder):
    ours = view(folder).transform([(text,) for text in SAMPLES])
    torch.testing.assert_close(torch.from_numpy(ours), reference(folder), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["mpnet", "bert", "modernbert"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_what_sentence_transformers_writes_today(view, tmp_path, kind, include_prompt):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

    modules = [
        Transformer(tiny.save_model(tmp_path / "plain", kind), max_seq_length=40),
        Pooling(32, MODES[::-1], include_prompt=include_prompt),
        Normalize(),
        Dense(192, 20, activation_function=torch.nn.GELU(), use_residual=True),
        Dense(20, 20, bias=False, activation_function=None, use_residual=True),
        Normalize(),
    ]
    model = SentenceTransformer(modules=modules, device="cpu", truncate_dim=16, **PROMPTS)
    model.save(str(tmp_path / "new"), create_model_card=False)
    assert_same_as_reference(view, tmp_path / "new")


@pytest.mark.parametrize(
    "flag",
    ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"],
)
def test_an_older_pooling_flag(view, tmp_path, embedder, flag):
    assert_same_as_reference(view, older_layout(tmp_path, embedder, pooling(flag), dense()))


def test_an_older_prompt_length_and_lower_case(view, described):
    assert_same_as_reference(view, described)
    assert view(described).truncated([(text,) for text in SAMPLES[-2:]]) == {1: 24}


def test_a_transformer_in_a_subfolder(view, tmp_path, embedder):
    older_layout(tmp_path, embedder, pooling("cls_token"), transformer="0_Transformer")
    edit(tmp_path / "0_Transformer" / "sentence_bert_config.json", max_seq_length=12)
    assert_same_as_reference(view, tmp_path)


def test_prompts_with_no_default_are_not_used(view, described):
    edit(described / "config_sentence_transformers.json", default_prompt_name=None)
    assert_same_as_reference(view, described)


def test_an_empty_text_after_a_prompt_that_is_left_out(view, described):
    edit(described / "1_Pooling" / "config.json", include_prompt=False)
    assert np.isfinite(view(described).transform([("",)])).all()


def test_each_text_of_a_pair_gets_the_prompt(view, described):
    first, second = reference(described, TEXTS[:4]), reference(described, TEXTS[4:8])
    ours = view(described).transform(list(zip(TEXTS[:4], TEXTS[4:8], strict=True)))
    torch.testing.assert_close(torch.from_numpy(ours[:, :-1]), (first - second).abs(), atol=1e-5, rtol=1e-4)


def test_tuning_reads_what_prediction_does(make, view, described):
    from clozekit.models.training import Schedule

    estimator, tuned = make("blend"), view(described)
    task = estimator.check_input(TEXTS, LABELS)
    before, _ = tuned.tune(task, task.examples, task.examples, Schedule.of(estimator))
    torch.testing.assert_close(torch.from_numpy(before), reference(described, TEXTS), atol=1e-5, rtol=1e-4)
    assert not np.allclose(tuned.transform(task.rows), before, atol=1e-3)


@pytest.mark.parametrize("rows", [TEXTS, list(zip(TEXTS, TEXTS[::-1], strict=True))], ids=["texts", "pairs"])
def test_a_saved_model_keeps_the_description(make, described, tmp_path, rows):
    fitted = make("blend", embedder=described).fit(rows, LABELS)
    fitted.save(tmp_path / "saved")
    shutil.rmtree(described)
    rows = [*rows, SAMPLES[-1] if rows is TEXTS else SAMPLES[-2:]]
    loaded = clozekit.load(tmp_path / "saved", precision="fp32")
    assert np.array_equal(loaded.predict_proba(rows), fitted.predict_proba(rows))


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([pooling(), ("LayerNorm", {})], "the module sentence_transformers.models.LayerNorm"),
        ([dense(), pooling()], "the modules Transformer, Dense, Pooling in that order"),
        ([], "the modules Transformer in that order"),
        ([pooling(pooling_mode="median")], "the pooling mode 'median'"),
        ([pooling("attention")], "the pooling mode 'pooling_mode_attention'"),
        ([pooling(), dense(activation="mine.Tanh")], "the activation mine.Tanh"),
        ([pooling(), dense(module_input_name="token_embeddings")], "module_input_name='token_embeddings'"),
        ([("Pooling", None)], "lacks 1_Pooling/config.json"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(make, tmp_path, embedder, monkeypatch, modules, message):
    monkeypatch.delattr(checkpoint, "_load_weights")
    with pytest.raises(InputError, match=message):
        make("blend", embedder=older_layout(tmp_path, embedder, *modules)).fit(TEXTS, LABELS)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", lambda text: text[:-5], "modules.json of the embedder .* is not JSON"),
        ("modules.json", lambda text: "[1]", "damaged sentence-transformers files"),
        ("modules.json", lambda text: text.replace("2_Dense", "../2_Dense"), "outside its own folder"),
        (
            "modules.json",
            lambda text: text.replace("sentence_transformers.models.D", "my.D"),
            "module my.Dense",
        ),
        ("config_sentence_transformers.json", lambda text: text.replace("query", "q", 1), "'query'"),
        ("sentence_bert_config.json", lambda text: '{"transformer_task": "fill-mask"}', "fill-mask"),
        ("1_Pooling/config.json", lambda text: "{}", "cannot be read.*shapes"),
        ("2_Dense/pytorch_model.bin", lambda text: "no weights", "cannot be read"),
    ],
)
def test_a_damaged_description(view, described, file, change, message):
    (described / file).write_text(change((described / file).read_text(errors="replace")))
    with pytest.raises(InputError, match=message):
        view(described)


def test_dense_weights_run_no_code(view, described, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"linear.weight": Payload()}, described / "2_Dense" / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot be read"):
        view(described)
    assert not (tmp_path / "ran").exists()


def test_only_a_described_embedder_has_a_new_revision(described, embedder):
    assert EmbeddingView(embedder).model_revision() == model_revision(embedder)
    revision = EmbeddingView(described).model_revision()
    assert revision != model_revision(described)
    edit(described / "1_Pooling" / "config.json", include_prompt=False)
    assert EmbeddingView(described).model_revision() != revision


@pytest.mark.real_model
def test_the_default_embedder_has_its_own_length(view):
    name = "sentence-transformers/all-mpnet-base-v2"
    assert view(name).truncated([("word " * 400,)]) == {0: 384}


def test_a_fit_on_an_embedder_off_the_fast_path_can_be_pickled(make, tmp_path):
    fitted = make("blend", embedder=tiny.save_model(tmp_path, "modernbert"), effort="quick").fit(
        TEXTS, LABELS
    )
    assert np.array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(TEXTS), fitted.predict_proba(TEXTS)
    )
