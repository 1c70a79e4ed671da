"""The texts without labels that a study gives to the methods that can use them."""

import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import clozekit
from clozekit import InputError

DATA = [f"text {number}" for number in range(100)], ["a", "b"] * 50
SMALL = {"k": 4, "seeds": [13, 21], "progress": False}
FITS = []


class Reader(BaseEstimator):
    def fit(self, X, y, unlabelled=None):
        self.seen_ = {"labelled": X, "unlabelled": unlabelled}
        FITS.append(self.seen_)
        return self

    def predict(self, X):
        self.seen_["test"] = X
        return ["a"] * len(X)


@pytest.fixture(autouse=True)
def no_fits_yet():
    FITS.clear()


def test_each_method_gets_the_same_other_texts_of_the_pool(tmp_path):
    methods = {"one": Reader(), "two": Reader(), "tfidf": "tfidf"}
    study = clozekit.compare(DATA, methods, unlabelled=30, out=tmp_path, **SMALL)
    for fit in FITS:
        assert len(set(fit["unlabelled"]) - {*fit["labelled"], *fit["test"]}) == 30
    assert FITS[0] == FITS[1] and FITS[2] == FITS[3] and FITS[0]["unlabelled"] != FITS[2]["unlabelled"]
    given = {"one": 30, "two": 30, "tfidf": 0}
    assert dict(study.results[["method", "unlabelled_rows"]].to_numpy()) == given
    table = pd.read_csv(tmp_path / "tables" / "methods.csv")
    assert dict(table[["Method", "Unlabelled texts"]].to_numpy()) == given
    note = "one, two also had 30 unlabelled texts"
    assert note in str(study) and note in (tmp_path / "report.html").read_text()


def test_the_number_is_part_of_the_key_of_the_methods_that_take_them(tmp_path):
    def keys(unlabelled):
        study = clozekit.compare(DATA, [Reader(), "tfidf"], unlabelled=unlabelled, out=tmp_path, **SMALL)
        return dict(study.results.query("seed == 13")[["method", "key"]].to_numpy())

    found = [keys(number) for number in (0, 10, 500, 1000, None)]
    assert [len(fit["unlabelled"] or ()) for fit in FITS] == [0, 0, 10, 10, 64, 64]
    assert found[2] == found[3] == found[4]
    assert len({each["Reader"] for each in found}) == 3
    assert len({each["tfidf"] for each in found}) == 1


def test_runs_with_no_texts_are_not_averaged_with_those_that_have_them(tmp_path):
    clozekit.compare(DATA, [Reader()], unlabelled=0, out=tmp_path, **SMALL)
    study = clozekit.compare(DATA, [Reader()], out=tmp_path, **SMALL | {"seeds": [21, 42]})
    assert study.results[["seed", "unlabelled_rows"]].to_numpy().tolist() == [[21, 64], [42, 64]]


def test_from_the_command_line_and_a_study_file(cli, tmp_path):
    pd.DataFrame({"text": DATA[0], "label": DATA[1]}).to_csv(tmp_path / "rows.csv", index=False)
    study = tmp_path / "study.toml"
    study.write_text(f'data = "rows.csv"\nmethods = "{__name__}:Reader"\nk = 4\nseeds = 1\nunlabelled = 7')
    for options in ([], ["--unlabelled", "5"], ["--unlabelled", "0"]):
        assert cli("compare", study, "--out", tmp_path / "out", *options)[0] == 0
    assert [len(fit["unlabelled"] or ()) for fit in FITS] == [7, 5, 0]


def test_a_study_says_if_no_method_can_use_them(caplog):
    assert "unlabelled" not in str(clozekit.compare(DATA, "tfidf", unlabelled=10, **SMALL))
    assert "None of these methods uses unlabelled texts" in caplog.text


@pytest.mark.parametrize("given", [-1, 0.5, True, ["a text"]])
def test_it_must_be_a_number(given):
    with pytest.raises(InputError, match="unlabelled must be a number of texts"):
        clozekit.compare(DATA, "tfidf", unlabelled=given, **SMALL)
