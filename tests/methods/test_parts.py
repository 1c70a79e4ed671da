"""Methods and views from outside the project, on public names alone."""

import json
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer

import clozekit
import tiny
from clozekit import InputError, registry
from clozekit.data.examples import digest
from clozekit.parts import ClozePrompt, View, register

TEXTS, LABELS = tiny.reviews(24)


@pytest.fixture(autouse=True)
def fresh_registries(monkeypatch):
    for each in registry.methods, registry.views:
        monkeypatch.setattr(each, "registered", {})
        monkeypatch.setattr(each, "_entry_points", each._entry_points)
        monkeypatch.delattr(each, "_entry_points")


class Shifted(ClozePrompt):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.shift = torch.nn.Parameter(torch.randn(2))
        self.register_buffer("noise", torch.randn(2))

    def class_logits(self, features):
        return super().class_logits(features) + self.shift + self.noise


@dataclass(eq=False, repr=False, kw_only=True)
class ShiftedClassifier(clozekit.ManualPromptClassifier):
    options: object = None

    def make_prompt(self, *parts):
        return Shifted(*parts)


class Words(View):
    def __init__(self, lengths=(1, 20)):
        self.lengths = lengths

    def fit(self, task):
        words = {word for (text,) in task.rows for word in text.split()}
        self.words_ = np.array(sorted(word for word in words if len(word) in range(*self.lengths)))
        self.scales_ = np.array([1.0 + 4 * (word in tiny.GOOD + tiny.BAD) for word in self.words_])
        return self

    def transform(self, rows):
        return [self.scales_ * np.isin(self.words_, text.split()) for (text,) in rows]


class SecondModel(View):
    def __init__(self, model):
        self.model = model

    def fit(self, task):
        self.backbone_ = task.load(self.model)
        self.pattern_ = task.pattern(self.backbone_)
        return self

    def transform(self, rows):
        return self.backbone_.read(self.pattern_, rows)


def reloaded(fitted, folder):
    fitted.save(folder)
    loaded = clozekit.load(folder, precision="fp32")
    assert np.array_equal(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS))
    return loaded


def shifted(model, **settings):
    return ShiftedClassifier(model, max_epochs=1, precision="fp32", **settings).fit(TEXTS, LABELS)


def test_a_registered_method_comes_back_with_its_weights_settings_and_attributes(model, tmp_path):
    register("shifted")(ShiftedClassifier)
    fitted = shifted(model, options={"range": (1, 2), 3: {"a"}, "$tensor": None})
    fitted.threshold_ = np.array([[0.25, 0.5]], dtype=np.float32)
    loaded = reloaded(fitted, tmp_path / "saved")
    assert (type(loaded), loaded.get_params()) == (ShiftedClassifier, tiny.saved_settings(fitted))
    assert (loaded.threshold_.tolist(), loaded.threshold_.dtype) == ([[0.25, 0.5]], np.float32)


def test_saving_needs_an_id_and_loading_needs_it_too(model, tmp_path):
    fitted = shifted(model)
    with pytest.raises(InputError, match=r"ShiftedClassifier.*register"):
        fitted.save(tmp_path / "saved")
    register("shifted")(ShiftedClassifier)
    fitted.save(tmp_path / "saved")
    registry.methods.registered.clear()
    with pytest.raises(InputError, match="needs the method 'shifted', which is not registered"):
        clozekit.load(tmp_path / "saved")


@pytest.mark.parametrize("value", [CountVectorizer(), len, b"bytes", Counter("ab")])
def test_what_would_need_a_pickle_is_refused_by_name(model, tmp_path, value):
    register("shifted")(ShiftedClassifier)
    fitted = shifted(model)
    fitted.extra_ = [value]
    with pytest.raises(InputError, match=r"Cannot save ShiftedClassifier\.extra_"):
        fitted.save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_an_installed_packages_method_needs_no_import(cli, model, reviews_csv, tmp_path, monkeypatch):
    package = tmp_path / "site"
    (package / "lab-1.dist-info").mkdir(parents=True)
    (package / "lab-1.dist-info" / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (package / "lab-1.dist-info" / "entry_points.txt").write_text("[clozekit.methods]\nmine = lab:Mine\n")
    (package / "lab.py").write_text("import clozekit\nclass Mine(clozekit.DartClassifier): pass\n")
    monkeypatch.syspath_prepend(package)
    options = ["--model", model, "--set", "max_epochs=0"]
    assert cli("fit", reviews_csv, "--method", "mine", "--out", tmp_path / "saved", *options).status == 0
    del sys.modules["lab"]
    assert type(clozekit.load(tmp_path / "saved")).__name__ == "Mine"
    study = cli(
        "compare", reviews_csv, "--methods", "mine", "--seeds", "13", "--out", tmp_path / "study", *options
    )
    assert (study.status, "mine" in study.out) == (0, True)
    del sys.modules["lab"]


def test_loading_imports_nothing_that_the_folder_names(make, tmp_path, monkeypatch):
    make("manual").fit(TEXTS, LABELS).save(folder := tmp_path / "saved")
    (folder / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(folder)
    manifest = json.loads((folder / "clozekit.json").read_text()) | {"method": "planted:Anything"}
    del manifest["checksum"]
    (folder / "clozekit.json").write_text(json.dumps(manifest | {"checksum": digest(manifest)}))
    with pytest.raises(InputError, match="not registered"):
        clozekit.load(folder)


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("dart", ShiftedClassifier, "belongs to clozekit"),
        ("a:b", Words, "letters"),
        ("x", dict, "Only the class"),
    ],
)
def test_bad_registrations_are_refused(name, kind, message):
    with pytest.raises(InputError, match=message):
        register(name)(kind)


def test_an_id_is_not_taken_from_another_class():
    register("words")(Words)
    register("words")(Words)
    with pytest.raises(InputError, match="belongs to"):
        register("words")(SecondModel)


def test_a_view_teaches_the_head_and_is_saved_with_it(make, model, tmp_path):
    register("words")(Words)
    register("second")(SecondModel)
    test, view = tiny.reviews(100, seed=1), Words((2, 9))
    plain = make("blend", effort="quick").fit(TEXTS, LABELS)
    fitted = make("blend", extra_views=[view, "words", SecondModel(model)]).fit(TEXTS, LABELS)
    assert fitted.score(*test) > plain.score(*test) + 0.1
    assert not hasattr(view, "words_")
    assert reloaded(fitted, tmp_path / "saved").extra_views[0].lengths == (2, 9)


def test_a_views_class_vectors_help_where_rows_are_few(make):
    class Scores(View):
        def transform(self, rows):
            return [
                [len(set(text.split()) & set(words)) for words in (tiny.BAD, tiny.GOOD)] for (text,) in rows
            ]

    class NamedScores(Scores):
        def class_vectors(self):
            return np.eye(2)

    def loss(view):
        fitted = make("blend", effort="quick", extra_views=[view]).fit(TEXTS[:4], LABELS[:4])
        return -np.log(fitted.predict_proba(TEXTS)[range(24), [1, 0] * 12]).mean()

    assert loss(NamedScores()) < loss(Scores())


def test_a_views_settings_and_revision_are_part_of_a_runs_key(make, tmp_path, monkeypatch):
    def stored_runs(view):
        clozekit.compare(
            tiny.reviews(60), [make("blend", effort="quick", extra_views=[view])], k=2, seeds=13, out=tmp_path
        )
        return len(list(tmp_path.glob("runs/*.json")))

    register("words")(Words)
    assert [stored_runs(Words()), stored_runs(Words()), stored_runs(Words((2, 5))), stored_runs("words")] == [
        1,
        1,
        2,
        3,
    ]
    monkeypatch.setattr(Words, "revision", 2)
    assert [stored_runs(Words()), stored_runs("words")] == [4, 5]


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ("words", "must be a list"),
        (["wrods"], "Unknown view"),
        ([CountVectorizer()], "instances of"),
        (["cloze"], "no default"),
    ],
)
def test_bad_views_are_refused(make, views, message):
    with pytest.raises(InputError, match=message):
        make("blend", extra_views=views).fit(TEXTS, LABELS)


@pytest.mark.parametrize("vectors", [[[1.0]], [1.0] * 24, [[np.nan]] * 24])
def test_a_view_that_gives_no_vector_for_each_row_is_named(make, vectors):
    class Broken(View):
        def transform(self, rows):
            return vectors

    with pytest.raises(InputError, match=r"Broken\.transform"):
        make("blend", effort="quick", extra_views=[Broken()]).fit(TEXTS, LABELS)
