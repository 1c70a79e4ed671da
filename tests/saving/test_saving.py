import json
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from transformers import AutoModelForMaskedLM

import clozekit
import tiny
from clozekit import InputError, registry
from clozekit.saving import estimator as saving

TEXTS, LABELS = tiny.reviews(16)
METHODS = ["finetune", "manual", "autoprompt", "dart", "refine", "blend"]
RELEASED = Path(__file__).parents[1] / "formats"


@pytest.fixture
def fitted(make):
    return make("dart", max_epochs=1).fit(TEXTS, LABELS)


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    return tmp_path / "saved"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("method", METHODS)
def test_a_model_comes_back_the_same_with_no_network_and_no_source(
    make, model, method, tmp_path, monkeypatch
):
    source = shutil.copytree(model, tmp_path / "source")
    fitted = make(method, model=str(source)).fit(TEXTS, LABELS)
    fitted.save(tmp_path / "saved")
    shutil.rmtree(source)
    monkeypatch.delattr(socket, "socket")
    loaded = clozekit.load((tmp_path / "saved").rename(tmp_path / "moved"), precision="fp32")
    assert np.array_equal(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS))
    assert (type(loaded), loaded.get_params()) == (type(fitted), tiny.saved_settings(fitted))
    assert getattr(loaded, "prompt_", None) == getattr(fitted, "prompt_", None)
    assert {path.suffix for path in (tmp_path / "moved").rglob("*.*")} == {".json", ".md", ".safetensors"}


@pytest.mark.parametrize("method", sorted(registry.METHODS.keys() - {"zeroshot", "tfidf"}))
def test_the_schema_names_all_that_a_built_in_method_keeps(make, method, tmp_path):
    make(method, max_epochs=0).fit(TEXTS[:8], LABELS[:8]).save(tmp_path)
    assert set(re.findall(r'"attributes": (..)', (tmp_path / "clozekit.json").read_text())) == {"{}"}


@pytest.mark.parametrize(
    "y",
    [
        ["007", "None"] * 8,
        [3, 10] * 8,
        np.array([-1, 7] * 8, dtype=np.int8),
        pd.Series([-1, 7] * 8, dtype="Int32"),
        [True, False] * 8,
        [1.0, 2.0] * 8,
    ],
    ids=["strings", "integers", "int8", "nullable", "booleans", "floats"],
)
def test_labels_come_back_as_they_went_in(make, y, tmp_path):
    fitted = make("manual", verbalizer={y[0]: "good", y[1]: "bad"}).fit(TEXTS, y)
    fitted.save(tmp_path / "saved")
    for estimator in (fitted, clozekit.load(tmp_path / "saved")):
        predicted = estimator.predict(TEXTS)
        assert set(predicted) <= set(y)
        assert type(predicted[0]) is (str if isinstance(y[0], str) else type(np.asarray(y)[0]))
        assert estimator.verbalizer == fitted.verbalizer


def test_saving_again_replaces_the_model_and_keeps_the_users_files(make, saved):
    (saved / "notes").mkdir()
    (saved / "notes" / "why.txt").write_text("mine")
    make("manual").fit(TEXTS, LABELS).save(saved)
    clozekit.load(saved).save(saved)
    assert type(clozekit.load(saved)) is clozekit.ManualPromptClassifier
    assert (saved / "notes" / "why.txt").read_text() == "mine"
    assert b"template_vectors" not in (saved / "method.safetensors").read_bytes()


def test_saving_never_overwrites_anything_else(fitted, model, tmp_path):
    before = contents(Path(model))
    with pytest.raises(InputError, match="Will not overwrite"):
        fitted.save(model)
    assert contents(Path(model)) == before
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        fitted.save(tmp_path / "file")


def test_a_save_that_fails_leaves_the_old_model_whole(fitted, saved, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    before = contents(saved.parent)
    monkeypatch.setattr(saving, "write_manifest", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted.save(saved)
    assert contents(saved.parent) == before


@pytest.mark.parametrize(
    "name", ["model.safetensors", "method.safetensors", "tokenizer.json", "clozekit.json"]
)
def test_damage_to_any_file_is_reported(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-9] + b"\xff" * 9)
    with pytest.raises(InputError, match=f"is damaged: {name}"):
        clozekit.load(saved)
    (saved / name).unlink()
    with pytest.raises(InputError, match=name):
        clozekit.load(saved)


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 99}, "newer clozekit"), ({"network": {}}, "is damaged")]
)
def test_a_manifest_that_this_version_cannot_follow_is_refused(saved, change, message):
    manifest = saved / "clozekit.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        clozekit.load(saved)


@pytest.mark.parametrize("method", [*METHODS, "zeroshot"])
def test_models_saved_in_format_1_still_give_their_probabilities(method):
    expected = json.loads((RELEASED / "model-1" / "expected.json").read_text())
    loaded = clozekit.load(RELEASED / "model-1" / method, precision="fp32")
    np.testing.assert_allclose(loaded.predict_proba(expected["texts"]), expected[method], atol=1e-4)


@pytest.mark.parametrize("sample", ["dart", "named", "multi-label"])
def test_models_saved_in_format_2_still_give_their_probabilities(sample):
    expected = json.loads((RELEASED / "model-2" / "expected.json").read_text())
    loaded = clozekit.load(RELEASED / "model-2" / sample, precision="fp32")
    np.testing.assert_allclose(loaded.predict_proba(expected["texts"]), expected[sample], atol=1e-4)


def edited(folder, edit):
    manifest = json.loads((folder / "clozekit.json").read_text())
    edit(manifest)
    (folder / "clozekit.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest["classes"].reverse(),
        lambda manifest: manifest["network"]["verbalizer"]["$verbalizer"]["tokens"].reverse(),
        lambda manifest: manifest["files"].popitem(),
        lambda manifest: manifest.pop("checksum"),
        lambda manifest: manifest.update(format_version=1),
    ],
)
def test_an_edited_manifest_is_refused_and_can_be_saved_over(fitted, saved, edit):
    with pytest.raises(InputError, match=r"is damaged: clozekit\.json"):
        clozekit.load(edited(saved, edit))
    (saved / "tokenizer_config.json").unlink()
    fitted.save(saved)
    assert clozekit.load(saved).classes_.tolist() == ["negative", "positive"]


def test_a_manifest_that_is_only_laid_out_anew_still_loads(saved):
    manifest = json.loads((saved / "clozekit.json").read_text())
    (saved / "clozekit.json").write_bytes(json.dumps(manifest, indent=4).replace("\n", "\r\n").encode())
    assert clozekit.load(saved).classes_.tolist() == ["negative", "positive"]


@pytest.mark.parametrize(
    ("method", "edit"),
    [
        ("finetune", lambda manifest: manifest["classes"].reverse()),
        ("finetune", lambda manifest: manifest["classes"].append("z")),
        ("finetune", lambda manifest: manifest.update(class_type="nonsense")),
        ("finetune", lambda manifest: manifest.update(class_type="bool")),
        ("finetune", lambda manifest: manifest.update(classes=[-1, 1], class_type="uint8")),
        ("manual", lambda manifest: manifest["state"].update(max_length=1)),
        ("manual", lambda manifest: manifest["state"]["tokens"].pop()),
        ("manual", lambda manifest: manifest["state"]["tokens"].reverse()),
        ("manual", lambda manifest: manifest["state"].update(tokens=[[[10**6]], [[5]]])),
        ("manual", lambda manifest: manifest["state"].update(template="{text}")),
        ("manual", lambda manifest: manifest["state"].update(max_length="long")),
        ("manual", lambda manifest: manifest["state"].update(fields="text")),
        ("manual", lambda manifest: manifest["settings"].update(colour="red")),
        ("manual", lambda manifest: manifest.update(method="dart")),
        ("manual", lambda manifest: manifest.update(method="tfidf")),
        ("manual", lambda manifest: manifest.update(method=["manual"])),
        ("dart", lambda manifest: manifest.update(method="manual")),
        ("autoprompt", lambda manifest: manifest["state"].pop("triggers")),
        ("refine", lambda manifest: manifest["state"]["template_ids"].pop()),
        ("blend", lambda manifest: manifest["state"].update(widths=[7, 9])),
        ("blend", lambda manifest: manifest["state"].update(widths=[16])),
        ("blend", lambda manifest: manifest["state"].update(widths=[-8, "8"])),
        ("blend", lambda manifest: manifest["state"].update(widths=None)),
    ],
)
def test_an_edited_manifest_of_format_1_is_named(method, edit, tmp_path):
    folder = shutil.copytree(RELEASED / "model-1" / method, tmp_path / "model")
    with pytest.raises(InputError, match=r"is damaged: clozekit\.json"):
        clozekit.load(edited(folder, edit))


@pytest.mark.parametrize("method", [*METHODS, "zeroshot"])
def test_a_model_of_format_1_can_be_saved_again_whole(method, tmp_path):
    old = clozekit.load(RELEASED / "model-1" / method, precision="fp32")
    old.save(tmp_path / "again")
    new = clozekit.load(tmp_path / "again", precision="fp32")
    assert (new.get_params(), new.prompt_) == (tiny.saved_settings(old), old.prompt_)
    assert getattr(new, "curve_", None) == getattr(old, "curve_", None)
    assert np.array_equal(new.predict_proba(TEXTS), old.predict_proba(TEXTS))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_weights_that_16_bits_hold_exactly_are_saved_so_and_trained_ones_are_not(
    make, model, dtype, tmp_path
):
    source = shutil.copytree(model, tmp_path / "source")
    AutoModelForMaskedLM.from_pretrained(source, dtype=dtype).save_pretrained(source)
    fitted = make("manual", model=source, max_epochs=0).fit(TEXTS, LABELS)
    fitted.network_.backbones[0].model.lm_head.dense.weight.data += 1e-6
    fitted.save(tmp_path / "saved")

    stored = safetensors.torch.load_file(tmp_path / "saved/model.safetensors")
    assert [name for name, each in stored.items() if each.itemsize > 2] == ["lm_head.dense.weight"]
    loaded = clozekit.load(tmp_path / "saved", precision="fp32")
    assert np.array_equal(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS))


def test_the_card_and_an_export_name_each_base_model_its_licence_and_its_caveat(tiny_hub, tmp_path):
    fitted = clozekit.FewShotClassifier(labels=["good", "bad"]).fit(TEXTS)
    fitted.save("saved")
    clozekit.export(fitted, "exported")
    for folder in "saved", "exported":
        lines = (tmp_path / folder / "README.md").read_text().splitlines()
        rows = [next(line for line in lines if line.startswith(f"| [{name}]")) for name in fitted.models_]
        assert all("`mit`" in row or "`apache-2.0`" in row for row in rows)
        assert ["non-commercial" in row for row in rows] == ["deberta" in name for name in fitted.models_]
