"""Each mistake gets one clear line, before any weights load."""

import numpy as np
import pandas as pd
import pytest

import tiny
from clozekit import InputError
from clozekit.models import checkpoint

X, Y = ["good film", "bad film", "fine plot"], ["pos", "neg", "pos"]


@pytest.fixture
def refused(make, monkeypatch):
    monkeypatch.delattr(checkpoint, "_load_weights")

    def refused(message, X=X, y=Y, validation=None, method="manual", **settings):
        with pytest.raises(InputError, match=message) as caught:
            make(method, **settings).fit(X, y, validation=validation)
        assert isinstance(caught.value, ValueError)
        assert "\n" not in str(caught.value)

    return refused


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, "", " \n"])
def test_a_missing_text_or_label_names_its_row(refused, blank):
    refused("Row 1 of X is missing a text", X=["a", blank, "c"])
    refused("Row 2 of X is missing a text", X=pd.DataFrame({"q": X, "a": ["a", "b", blank]}))
    refused("Row 1 of y is missing its label", y=["pos", blank, "neg"])
    refused("Row 0 of validation y is missing", validation=(["a"], [blank]))


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("at least two classes", {"y": ["pos"] * 3}),
        ("takes one label for each row", {"y": [["a"], ["a", "b"], ["b"]]}),
        ("takes one label for each row", {"y": np.eye(3)}),
        ("Row 1 of y has the label 1, but row 0", {"y": ["1", 1, 0]}),
        ("Row 0 of y has the label 0.5", {"y": [0.5, 1.0, 0.0]}),
        ("3 rows, but y has 2", {"y": Y[:2]}),
        ("no rows", {"X": [], "y": []}),
        ("not a single str", {"X": "good film"}),
        ("Row 2 of X is not text", {"X": ["a", "b", 3]}),
        ("Row 1 of X has 1 texts", {"X": [("a", "b"), "c", ("d", "e")]}),
        ("has 3: 'a', 'b', 'c'", {"X": pd.DataFrame({"a": X, "b": X, "c": X})}),
        ("'label' of X holds the labels", {"X": pd.DataFrame({"text": X, "label": Y})}),
        ("the limit is 10,000", {"X": ["a"] * 10_001, "y": range(10_001)}),
        ("'other' do not occur in y", {"validation": (["a"], ["other"])}),
        ("must be a pair", {"validation": X}),
        ("exactly one {mask}, but .* has 0", {"template": "{text} It was <mask>."}),
        ("exactly one {mask}, but .* has 2", {"template": "{text} {mask} {mask}"}),
        ("Unknown template field 'txet'. Did you mean 'text'", {"template": "{txet} {mask}"}),
        ("Unknown template field 'text_pair'", {"template": "{text} {mask} {text_pair}"}),
        ("leaves out 'text_pair'", {"template": "{text} {mask}", "X": list(zip(X, X, strict=True))}),
        ("no place for the text", {"template": "It was {mask}."}),
        ("lone '{'", {"template": "{text {mask}"}),
        ("has no {triggers}", {"template": "{text} {triggers} {mask}"}),
        ("needs {triggers}", {"template": "{text} {mask}", "method": "autoprompt"}),
        ("no word for 'neg'", {"verbalizer": {"pos": "good"}}),
        ("'neg' and 'pos' have the same word", {"verbalizer": {"pos": ["good", "fine"], "neg": "fine"}}),
        ("'poss'. Did you mean 'pos'", {"verbalizer": {"poss": "good", "neg": "bad"}}),
        ("needs a word", {"verbalizer": {"pos": "", "neg": "bad"}}),
        ("batch_size must be a whole number, at least 1", {"batch_size": 0}),
        ("learning_rate must be a number", {"learning_rate": "2e-5"}),
        ("n_triggers must be", {"n_triggers": 0, "method": "autoprompt"}),
        ("no device 'gpu'", {"device": "gpu"}),
        ("Unknown precision 'fp16'", {"precision": "fp16"}),
        ("Cannot load the model ./no/such/folder", {"model": "./no/such/folder"}),
    ],
)
def test_mistakes(refused, message, mistake):
    refused(message, **mistake)


def test_a_model_of_another_kind_is_refused_by_its_configuration(refused, tmp_path):
    from transformers import T5Config

    T5Config().save_pretrained(tmp_path)
    refused("not a masked language model but a t5", model=tmp_path)


def test_an_encoder_without_its_mlm_head_is_refused(make, tmp_path):
    tokenizer = tiny.byte_tokenizer()
    tiny.build_model("roberta", tokenizer).roberta.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a masked language model: its weights lack lm_head"):
        make("manual", model=tmp_path).fit(X, Y)


def test_predicting_checks_its_rows(make):
    fitted = make("manual").fit(X, Y)
    with pytest.raises(InputError, match="Row 1 of X is missing a text"):
        fitted.predict(["a", None])
    with pytest.raises(InputError, match="Expected 1 text"):
        fitted.predict([("a", "b")])
