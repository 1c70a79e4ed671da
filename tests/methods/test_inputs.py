"""The forms in which texts, labels and weights reach an estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from datasets import Dataset
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import clozekit
import tiny
from clozekit import InputError

TEXTS, LABELS = tiny.reviews(16)
OTHERS = TEXTS[::-1]
NUMBERS = [int(label == "positive") for label in LABELS]
TRAINED = ["finetune", "manual", "autoprompt", "dart", "refine", "blend"]


@pytest.fixture
def untrained(make):
    return make("manual", max_epochs=0, verbalizer=tiny.VERBALIZER)


@pytest.mark.parametrize(
    ("fitted_on", "given"),
    [
        (["review"], {" Review": TEXTS}),
        (["review"], {"id": range(16), "REVIEW": TEXTS, "text": OTHERS}),
        (["review"], {"author": OTHERS, "text": TEXTS}),
        (["question", "answer"], {"Answer": OTHERS, "question": TEXTS}),
        (["question", "answer"], {"answer": OTHERS, "query": TEXTS}),
        (["premise", "hypothesis"], {"sentence2": OTHERS, "sentence1": TEXTS}),
        (["question", "answer"], {7: TEXTS, 3: OTHERS}),
        (1, {"anything": TEXTS}),
        (1, {"topic": TEXTS}),
        ([3], {0: OTHERS, 3: TEXTS, 4: OTHERS}),
        (2, {"sentence": TEXTS, "question": OTHERS}),
        (2, {"title": TEXTS, "text": OTHERS}),
    ],
)
def test_columns_are_found_by_name(untrained, tmp_path, fitted_on, given):
    rows = list(
        zip(*[TEXTS, OTHERS][: fitted_on if isinstance(fitted_on, int) else len(fitted_on)], strict=True)
    )
    untrained.fit(rows if isinstance(fitted_on, int) else pd.DataFrame(rows, columns=fitted_on), LABELS)
    untrained.save(tmp_path / "saved")
    for fitted in untrained, clozekit.load(tmp_path / "saved", precision="fp32"):
        assert np.array_equal(fitted.predict_proba(pd.DataFrame(given)), untrained.predict_proba(rows))


@pytest.mark.parametrize(
    ("fitted_on", "given"),
    [
        (["review"], ["author"]),
        (["text"], ["author"]),
        (["question", "answer"], ["author", "question"]),
        (["question", "answer"], ["title", "body"]),
        (None, ["label"]),
    ],
)
def test_a_table_whose_names_are_wrong_is_refused(untrained, fitted_on, given):
    X = pd.DataFrame(dict.fromkeys(fitted_on, TEXTS)) if fitted_on else TEXTS
    wrong = dict.fromkeys(given, OTHERS)
    for table in pd.DataFrame(wrong), pl.DataFrame(wrong):
        with pytest.raises(InputError, match=f"but X has '{given[0]}'"):
            untrained.fit(X, LABELS).predict(table)
    with pytest.raises(InputError, match="but validation X has"):
        untrained.fit(X, LABELS, validation=(pd.DataFrame(wrong), LABELS))


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (pl.DataFrame({"text": TEXTS}), pl.Series(NUMBERS)),
        (pl.Series(TEXTS), pl.DataFrame({"label": NUMBERS})),
        (pa.table({"text": TEXTS}), pa.array(NUMBERS)),
        (pa.chunked_array([TEXTS[:3], TEXTS[3:]]), pa.table({"label": NUMBERS})),
        (pa.array(TEXTS).dictionary_encode(), torch.tensor(NUMBERS)),
        (Dataset.from_dict({"text": TEXTS}), list(torch.tensor(NUMBERS))),
        (Dataset.from_dict({"text": TEXTS})["text"], torch.tensor(NUMBERS)[:, None]),
        (pd.Series(TEXTS, dtype="string"), pd.Series(NUMBERS, dtype="Int64")),
    ],
)
def test_other_libraries_tables_and_arrays_are_read(untrained, X, y):
    expected = untrained.set_params(verbalizer={0: "bad", 1: "good"}).fit(TEXTS, NUMBERS).predict(TEXTS)
    predicted = untrained.fit(X, y).predict(X)
    assert (predicted.tolist(), predicted.dtype) == (expected.tolist(), expected.dtype)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (pa.array([None, *TEXTS[1:]]), LABELS, "Row 0 of X is missing a text"),
        (TEXTS, pl.Series([None, *LABELS[1:]]), "Row 0 of y is missing its label"),
        (TEXTS, torch.eye(16), "holds a list of labels"),
        (pl.LazyFrame({"text": TEXTS}), LABELS, "Collect"),
    ],
)
@pytest.mark.filterwarnings("ignore:Determining the column names")
def test_their_faults_are_named(untrained, X, y, message):
    with pytest.raises(InputError, match=message):
        untrained.fit(X, y)


@pytest.mark.parametrize("method", ["manual", "blend", "zeroshot"])
def test_a_named_verbalizer_works_where_scikit_learn_recodes_the_labels(make, model, method):
    verbalizer = {"positive": "good", "negative": "bad"}
    if method == "zeroshot":
        estimator = clozekit.ZeroShotClassifier(model, verbalizer=verbalizer)
    else:
        estimator = make(method, verbalizer=verbalizer, max_epochs=1)
    texts, labels, expected = np.array(TEXTS), np.array(LABELS), np.empty((16, 2))
    for train, test in StratifiedKFold(2).split(texts, labels):
        expected[test] = estimator.fit(texts[train], labels[train]).predict_proba(texts[test])
    assert np.array_equal(cross_val_predict(estimator, TEXTS, LABELS, cv=2, method="predict_proba"), expected)
    voting = VotingClassifier([("one", estimator)], voting="soft").fit(TEXTS, LABELS, sample_weight=[2] * 16)
    assert np.array_equal(voting.predict_proba(TEXTS), estimator.fit(TEXTS, LABELS).predict_proba(TEXTS))
    stacking = StackingClassifier([("one", estimator)], cv=2).fit(TEXTS, LABELS)
    assert set(stacking.predict(TEXTS)) <= set(LABELS)


@pytest.mark.parametrize(
    ("verbalizer", "y", "expected"),
    [
        ({"Spam": "bad", "Ham": "good"}, [0, 1], {0: ["good"], 1: ["bad"]}),
        ({2: "good", 1: "bad"}, [0, 1], {0: ["bad"], 1: ["good"]}),
        ({"1": "bad", "0": "good"}, [0, 1], {0: ["good"], 1: ["bad"]}),
    ],
)
def test_recoded_labels_follow_the_verbalizers_sorted_keys(untrained, verbalizer, y, expected):
    assert untrained.set_params(verbalizer=verbalizer).fit(TEXTS, y * 8).verbalizer_ == expected


@pytest.mark.parametrize(
    ("verbalizer", "y"),
    [
        ({"10": "good", "2": "bad"}, [0, 1]),
        (tiny.VERBALIZER, [1, 2]),
        ({"Good": "great", "bad": "awful"}, [0, 1]),
        (tiny.VERBALIZER | {"neutral": "fine"}, [0, 1]),
    ],
)
def test_recoding_is_not_guessed_where_it_is_in_doubt(untrained, verbalizer, y):
    with pytest.raises(InputError, match="Unknown class in the verbalizer"):
        untrained.set_params(verbalizer=verbalizer).fit(TEXTS, y * 8)


@pytest.mark.parametrize("method", ["manual", "blend"])
def test_lost_names_get_advice_that_brings_them_back(make, method, caplog):
    named = make(method).fit(TEXTS, LABELS).predict_proba(TEXTS)
    assert not caplog.text
    make(method).fit(TEXTS, NUMBERS)
    assert "verbalizer={name: name for name in set(y)}" in caplog.text
    advised = make(method, verbalizer={name: name for name in set(LABELS)}).fit(TEXTS, NUMBERS)
    assert np.array_equal(advised.predict_proba(TEXTS), named)


@pytest.mark.parametrize("method", TRAINED)
def test_sample_weights_count_by_their_ratios(make, method):
    def fitted(weights, rows=16):
        return (
            make(method, max_epochs=4)
            .fit(TEXTS[:rows], LABELS[:rows], sample_weight=weights)
            .predict_proba(TEXTS)
        )

    even = fitted(None)
    assert np.array_equal(fitted([3.0] * 16), even)
    assert np.array_equal(fitted([1] * 12 + [0] * 4), fitted(None, rows=12))
    assert fitted([20, 1] * 8)[:, 1].mean() > even[:, 1].mean() + 0.05


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1] * 15, "15 weights"),
        ([-1] + [1] * 15, "Row 0 of sample_weight"),
        ([np.nan] * 16, "Row 0 of sample_weight"),
        ([0, 1] * 8, "every row of the class 'positive'"),
        (2, "must be a list"),
    ],
)
def test_bad_weights_are_refused(untrained, weights, message):
    with pytest.raises(InputError, match=message):
        untrained.fit(TEXTS, LABELS, sample_weight=weights)


@pytest.mark.parametrize("method", ["finetune", "manual", "blend"])
def test_predicting_says_how_many_texts_it_truncated(make, method, caplog):
    one_window = {"max_windows": 1} if method == "blend" else {}
    fitted = make(method, max_length=32, **one_window).fit(TEXTS, LABELS)
    fitted.predict(TEXTS)
    assert not caplog.text
    fitted.predict(["film " * 40, *TEXTS, "é" * 20])
    assert caplog.messages == ["Truncated 2 of 18 texts to 32 tokens."]


def test_the_commands_give_one_total_of_truncated_texts(cli, untrained, tmp_path, monkeypatch):
    monkeypatch.setattr("clozekit.io.table.CHUNK_ROWS", 4)
    untrained.fit(TEXTS, LABELS).save(tmp_path / "saved")
    texts = [text * 80 if number % 6 == 0 else text for number, text in enumerate(TEXTS)]
    pd.DataFrame({"text": texts, "label": LABELS}).to_csv(tmp_path / "rows.csv")
    for command in "predict", "evaluate":
        errors = cli(command, tmp_path / "saved", tmp_path / "rows.csv").err
        assert [line for line in errors.splitlines() if "Trunc" in line] == [
            "Truncated 3 of 16 texts to 128 tokens."
        ]
