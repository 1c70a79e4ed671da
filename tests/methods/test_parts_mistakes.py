"""The mistakes that are easy to make with the parts. Each must be named, and none may pass in silence."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import clozekit
import tiny
from clozekit import InputError, registry
from clozekit.parts import (
    ClozePrompt,
    PromptClassifier,
    Role,
    Schedule,
    View,
    choose_verbalizer,
    register,
    train,
)
from clozekit.study.storage.store import Store

TEXTS, LABELS = tiny.reviews(16)


@pytest.fixture(autouse=True)
def fresh_registries(monkeypatch):
    for each in registry.methods, registry.views:
        monkeypatch.setattr(each, "registered", {})


def method(prompt, in_fit=None, triggers=(), **attributes):
    """A classifier whose `make_prompt` is `prompt`, and whose fit builds that or else `in_fit`."""

    def fit(self, X, y, validation=None):
        task = self.check_input(X, y, validation)
        with self.fitting(task):
            backbone = task.load(self.model)
            pattern = task.pattern(backbone, triggers)
            examples, held_out = task.split(pattern)
            self.network_ = (in_fit or prompt)(
                backbone, pattern, choose_verbalizer(task, backbone, pattern, examples)
            )
            train(self.network_, examples, held_out, Schedule.of(self))
        return self

    return register("mine")(
        type("Mine", (PromptClassifier,), {"fit": fit, "make_prompt": prompt} | attributes)
    )


def soft(count, role):
    class Soft(ClozePrompt):
        def __init__(self, *parts):
            super().__init__(*parts)
            self.vectors = torch.nn.Parameter(torch.zeros(count, 32))

        def input_vectors(self, batch):
            return batch.placed(self.backbone.word_vectors(batch.ids), role, self.vectors)

        def trained_parameters(self):
            return [self.vectors]

    return Soft


class Reversed(ClozePrompt):
    def class_logits(self, features):
        return -super().class_logits(features)


class PlainTensor(ClozePrompt):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.shift = torch.randn(2)

    def class_logits(self, features):
        return super().class_logits(features) + self.shift


class OwnTable(ClozePrompt):
    def input_vectors(self, batch):
        return self.backbone.model.get_input_embeddings()(batch.ids)


@pytest.mark.parametrize(
    ("prompt", "in_fit"),
    [(ClozePrompt, Reversed), (ClozePrompt, soft(4, Role.TEMPLATE)), (PlainTensor, None)],
)
def test_a_model_that_would_not_load_as_it_is_is_not_saved(model, tmp_path, prompt, in_fit):
    fitted = method(prompt, in_fit)(model, template=tiny.TEMPLATE, max_epochs=0).fit(TEXTS, LABELS)
    with pytest.raises(InputError, match=r"make_prompt.*parameters or buffers"):
        fitted.save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_nor_is_a_view_that_keeps_what_it_learns_out_of_sight(make, tmp_path):
    @register("hidden")
    class Hidden(View):
        word = "bad"

        def fit(self, task):
            self.word = "film"

        def transform(self, rows):
            return [[self.word in text, 1] for (text,) in rows]

    with pytest.raises(InputError, match="attributes that end in _"):
        make("blend", effort="quick", extra_views=[Hidden()]).fit(TEXTS, LABELS).save(tmp_path / "saved")


@pytest.mark.parametrize(
    ("kind", "template", "message"),
    [
        (
            lambda: method(soft(8, Role.TEMPLATE)),
            tiny.TEMPLATE,
            "8 vectors for the role TEMPLATE, but a row has 4",
        ),
        (lambda: method(soft(2, Role.TRIGGER)), None, "2 vectors for the role TRIGGER, but a row has 0"),
        (lambda: method(soft(0, Role.TEMPLATE)), "{text} {mask}", "the template needs some words"),
        (lambda: method(soft(2, Role.TRIGGER), triggers=[4, 4]), None, "takes_triggers = True"),
        (lambda: method(soft(2, Role.TRIGGER), takes_triggers=True), None, "pass triggers"),
        (lambda: method(OwnTable), None, "backbone.word_vectors"),
    ],
)
def test_vectors_that_would_not_train_are_refused(model, kind, template, message):
    with pytest.raises(InputError, match=message):
        kind()(model, template=template, max_epochs=1).fit(TEXTS, LABELS)


def test_a_parameter_that_gets_no_gradient_is_named(model, caplog):
    class Unused(ClozePrompt):
        def __init__(self, *parts):
            super().__init__(*parts)
            self.adapter = torch.nn.Parameter(torch.zeros(1))

    method(Unused)(model, max_epochs=1).fit(TEXTS, LABELS)
    assert "Unused.adapter got no gradient" in caplog.text


def test_a_fitted_model_cannot_be_trained_on(make):
    fitted = make("manual").fit(TEXTS, LABELS)
    with pytest.raises(InputError, match="weights are final"):
        train(fitted.network_, tiny.labelled(fitted, TEXTS, LABELS), None, Schedule.of(fitted))


def test_a_subclass_keeps_its_settings_checks_and_hears_of_a_missing_decorator(model, caplog):
    @dataclass(eq=False, repr=False, kw_only=True)
    class Decorated(clozekit.ManualPromptClassifier):
        batch_size: int = 0

    class Undecorated(clozekit.ManualPromptClassifier):
        max_epochs = 1
        length: int = 3
        revision: int = 2

    with pytest.raises(InputError, match="batch_size must be"):
        Decorated(model).fit(TEXTS, LABELS)
    assert not caplog.text
    Undecorated(model).check_input(TEXTS, LABELS)
    assert "Undecorated sets 'length', 'max_epochs', which are not its settings" in caplog.text


def test_a_study_gives_its_label_words_to_a_method_with_triggers(model, tmp_path):
    method(soft(2, Role.TRIGGER), triggers=[4, 4], takes_triggers=True)
    settings = {"template": tiny.TEMPLATE, "verbalizer": tiny.VERBALIZER, "max_epochs": 0, "search_rounds": 0}
    clozekit.compare(
        tiny.reviews(60),
        ["manual", "mine", "autoprompt"],
        k=2,
        seeds=13,
        model=model,
        settings=settings,
        out=tmp_path,
    )
    given = {record.method: record.settings["verbalizer"] for record in Store(tmp_path).current()}
    assert given == {"manual": tiny.VERBALIZER, "mine": tiny.VERBALIZER, "autoprompt": None}


@pytest.mark.parametrize("vectors", [[[np.nan], [1]], [[1]], np.eye(2)])
def test_bad_class_vectors_are_named(make, vectors):
    class Lengths(View):
        def transform(self, rows):
            return [[len(text)] for (text,) in rows]

        def class_vectors(self):
            return vectors

    with pytest.raises(InputError, match=r"Lengths\.class_vectors"):
        make("blend", effort="quick", extra_views=[Lengths()]).fit(TEXTS, LABELS)
