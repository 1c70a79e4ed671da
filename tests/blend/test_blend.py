import re

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import clozekit
import tiny
from clozekit import InputError
from clozekit.blend import fit as blend_fit
from clozekit.blend import head
from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.models import checkpoint
from clozekit.models.checkpoint import load_model

TEXTS, LABELS = tiny.reviews(64)
both_efforts = pytest.mark.parametrize("effort", ["quick", "default"])


def test_tuning_learns_more_than_the_frozen_models_can(make):
    quick, tuned = (
        make("blend", effort=effort, max_epochs=10).fit(TEXTS, LABELS) for effort in ("quick", "default")
    )
    test = tiny.reviews(200, seed=1)
    assert 0.6 < quick.score(*test) < tuned.score(*test) - 0.05


def test_quick_changes_no_weight_and_tuning_only_the_upper_third(make, model):
    def changed(effort):
        after = (
            make("blend", effort=effort, device="cpu")
            .fit(TEXTS, LABELS)
            .network_.backbones[0]
            .model.state_dict()
        )
        return {
            name for name, before in load_model(model).state_dict().items() if not before.equal(after[name])
        }

    assert not changed("quick")
    assert {re.match(r"lm_head|.*layer\.\d", name)[0] for name in changed("default")} == {
        "lm_head",
        "roberta.encoder.layer.1",
    }


@pytest.mark.parametrize(
    "kind", ["mpnet", "bert", "modernbert", pytest.param(None, marks=pytest.mark.real_model)]
)
@torch.no_grad()
def test_an_embedding_is_the_reference_models_mean(make, kind, tmp_path):
    name = tiny.save_model(tmp_path, kind) if kind else "sentence-transformers/all-mpnet-base-v2"
    reference, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    means = torch.cat([reference(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in TEXTS[:8]])
    ours = (
        EmbeddingView(name)
        .fit(make("blend", device="cpu").check_input(TEXTS, LABELS))
        .transform([(text,) for text in TEXTS[:8]])
    )
    torch.testing.assert_close(
        torch.from_numpy(ours), torch.nn.functional.normalize(means), atol=1e-5, rtol=1e-4
    )


@both_efforts
def test_150_classes_with_one_row_each_and_no_names(make, effort):
    texts = list(dict.fromkeys(tiny.reviews(200)[0]))[:150]
    fitted = make("blend", effort=effort, max_epochs=1).fit(texts, range(150))
    assert fitted.score(texts, range(150)) > 0.8
    assert fitted.verbalizer_[7] == []


def test_pairs_are_told_apart_by_how_alike_their_texts_are(make):
    def pairs(texts):
        return [(text, text if number % 2 else texts[number - 1]) for number, text in enumerate(texts)]

    fitted = make("blend", effort="quick").fit(pairs(TEXTS[:16]), [False, True] * 8)
    assert fitted.score(pairs(TEXTS[16:]), [False, True] * 24) > 0.9


def test_tuning_is_capped_but_the_head_learns_from_every_row(make, monkeypatch):
    tuned, heads, tune, fit_ridge = [], [], ClozeView.tune, head.fit_ridge
    monkeypatch.setattr(blend_fit, "_MOST_TUNING_ROWS", 40)
    monkeypatch.setattr(ClozeView, "tune", lambda *a: tuned.append((len(a[2]), len(a[3]))) or tune(*a))
    monkeypatch.setattr(head, "fit_ridge", lambda *a: heads.append(len(a[1])) or fit_ridge(*a))
    make("blend").fit(*tiny.reviews(200))
    assert (tuned, heads[-1]) == ([(40, 10)], 200)


def test_a_study_gives_it_all_its_labels_to_train_on(make):
    results = clozekit.compare((TEXTS, LABELS), [make("blend", effort="quick")], k=4, seeds=13).results
    assert (results["train_rows"].item(), results["validation_rows"].item()) == (16, 0)


def test_both_models_are_saved_checked_and_replaced(make, tmp_path):
    saved = tmp_path / "saved"
    make("blend").fit(TEXTS, LABELS).save(saved)
    (saved / "embedder" / "notes.txt").write_text("mine")
    (saved / "embedder" / "config.json").write_text("{}")
    with pytest.raises(InputError, match=r"embedder/config\.json has changed"):
        clozekit.load(saved)
    alone = make("blend", embedder=None).fit(TEXTS, LABELS)
    alone.save(saved)
    assert [path.name for path in (saved / "embedder").iterdir()] == ["notes.txt"]
    assert np.array_equal(
        clozekit.load(saved, precision="fp32").predict_proba(TEXTS), alone.predict_proba(TEXTS)
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"effort": "quik"}, "Did you mean 'quick'"),
        ({"embedder": "./missing"}, "Cannot load the model ./missing"),
    ],
)
def test_mistakes_show_before_a_model_loads(make, monkeypatch, setting, message):
    monkeypatch.delattr(checkpoint, "_load_weights")
    with pytest.raises(InputError, match=message):
        make("blend", **setting).fit(TEXTS, LABELS)


def test_it_is_the_default_of_fit_which_can_estimate_its_accuracy(
    cli, model, embedder, reviews_csv, tmp_path
):
    options = ["--model", model, "--embedder", embedder, "--effort", "quick", "--cv", "3"]
    output = cli("fit", reviews_csv, "--out", tmp_path / "saved", *options).out
    loaded = clozekit.load(tmp_path / "saved")
    numbers = re.findall(r"([\d.]+)%(?! interval)", output.partition("by cross-validation")[2])
    accuracy, low, high, _ = (float(number) / 100 for number in numbers)
    assert type(loaded) is clozekit.FewShotClassifier
    assert low < accuracy < loaded.score(*tiny.reviews(120))
    assert low < loaded.score(*tiny.reviews(400, seed=1)) < high + 0.05


def test_a_search_never_trains_it_on_the_rows_that_score_it(
    cli, model, embedder, reviews_csv, tmp_path, monkeypatch
):
    heads, fit_ridge = [], head.fit_ridge
    monkeypatch.setattr("clozekit.blend.fit.self_trained", lambda data, fit, *more: fit.head)
    monkeypatch.setattr(head, "fit_ridge", lambda *a: heads.append(len(a[1])) or fit_ridge(*a))
    settings = ["--model", model, "--set", f"embedder={embedder}", "--set", "effort=quick"]
    command = ["tune", reviews_csv, "--methods", "blend", "--k", "4", "--seeds", "13", *settings]
    assert cli(*command, "--out", tmp_path / "out").status == 0
    assert set(heads) == {2 * 4}


@both_efforts
def test_repeated_rows_add_no_confidence(make, effort):
    once, thrice = (make("blend", effort=effort).fit(TEXTS[:24] * n, LABELS[:24] * n) for n in (1, 3))
    assert np.array_equal(once.predict_proba(TEXTS), thrice.predict_proba(TEXTS))


def test_identical_texts_leave_it_unsure(make):
    fitted = make("blend", effort="quick").fit(["the film"] * 4, ["positive", "negative"] * 2)
    assert fitted.predict_proba(TEXTS).max(1).mean() < 0.8


def test_tuning_leaves_what_the_embedders_lower_layers_read(make, embedder):
    after = make("blend", device="cpu").fit(TEXTS, LABELS).network_.backbones[1].model.state_dict()
    before = AutoModel.from_pretrained(embedder).state_dict()
    changed = {name for name in before if "pooler" not in name and not before[name].equal(after[name])}
    assert {name[: len("encoder.layer.1")] for name in changed} == {"encoder.layer.1"}


def test_the_command_line_can_do_without_an_embedder(cli, model, reviews_csv, tmp_path):
    cli("fit", reviews_csv, "--out", tmp_path / "saved", "--model", model, "--set", "embedder=None")
    assert clozekit.load(tmp_path / "saved").embedder is None


def test_a_precision_that_the_embedder_lacks_is_not_called_damage(make, tmp_path):
    make("blend", embedder=tiny.save_model(tmp_path / "other", "modernbert"), effort="quick").fit(
        TEXTS, LABELS
    ).save(tmp_path / "saved")
    with pytest.raises(InputError, match=r"^The precision int8"):
        clozekit.load(tmp_path / "saved", "cpu", "int8")


def test_every_column_of_a_template_is_in_the_embedding_view(make):
    frame = pd.DataFrame({"a": TEXTS, "b": TEXTS[::-1], "c": TEXTS[1:] + TEXTS[:1]})
    fitted = make("blend", effort="quick", template="{a} {b} {c} {mask}").fit(frame, LABELS)
    assert fitted.network_.head.ridge.widths == [32, 2 * (2 * 32 + 1)]
