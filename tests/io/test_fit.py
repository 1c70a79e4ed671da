"""What `fit` hands to an estimator: its labelled rows, the unlabelled texts, and the classes' names."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator

SHEET = "text,label\nOne,Bug\nTwo,billing\nThree,\n,\n,Bug\nFour,#REF!\nFive,\nSix,Bug\nSeven,billing\n"


@dataclass(eq=False)
class Spy(BaseEstimator):
    labels: Any = None
    class_weight: Any = None
    random_state: int = 0

    accepts_pairs = accepts_multi_label = restore_network = True
    prompt_: ClassVar[dict] = {}
    fits: ClassVar[list] = []

    def fit(self, X, y=None, unlabelled=None):
        texts = [None if table is None else table.iloc[:, 0].tolist() for table in (X, unlabelled)]
        self.fits.append({"X": texts[0], "y": y, "unlabelled": texts[1], **self.get_params()})
        self.classes_ = np.array(sorted(self.labels or np.unique(np.hstack(y))))
        return self

    def predict(self, X):
        return [self.classes_[0]] * len(X)


@pytest.fixture
def fit(cli, write, tmp_path, monkeypatch):
    monkeypatch.setattr("clozekit.evaluation.fit_file.method_class", lambda method: Spy)
    monkeypatch.setattr("clozekit.evaluation.fit_file.save", lambda *arguments, **options: None)
    Spy.fits.clear()

    def fit(content, *options, name="a.csv"):
        write(name, content)
        return cli("fit", tmp_path / name.split("/")[0], "--out", tmp_path / "saved", *options)

    return fit


def test_rows_with_a_blank_label_are_unlabelled_texts(fit):
    result = fit(SHEET, "--class-weight", "balanced", "--cv", "2")
    assert (Spy.fits[0]["X"], Spy.fits[0]["class_weight"]) == (["One", "Two", "Six", "Seven"], "balanced")
    assert [each["unlabelled"] for each in Spy.fits] == [["Three", "Five"]] * 3
    assert "learns from the texts of 2 rows with no label" in result.err
    assert "skipped 2 rows" not in result.err
    assert "skipped 1 row with a formula error" in result.err


@pytest.mark.parametrize("option", [["--no-unlabelled"], ["--k", "1"]])
def test_unlabelled_texts_can_be_left_out(fit, option):
    assert "skipped 2 rows with no label" in fit(SHEET, *option).err
    assert Spy.fits[0]["unlabelled"] is None


def test_a_test_text_is_never_an_unlabelled_one(fit, write):
    write("data/test.csv", "text,label\nthree,Bug\n")
    fit(SHEET, name="data/train.csv")
    assert Spy.fits[0]["unlabelled"] == ["Five"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label\nOne,\nTwo,\nThree,\n"),
        ("a.csv", "text\nOne\nTwo\nThree\n"),
        ("a.csv", "text,channel,team\nOne,web,x\nTwo,web,x\nThree,web,x\n"),
        ("a.txt", "One\nTwo\nThree\n"),
    ],
)
def test_named_classes_need_no_labels(fit, name, content):
    assert fit(content, "--labels", "bug, billing", name=name).status == 0
    (given,) = Spy.fits
    assert (given["X"], given["y"], given["labels"]) == (["One", "Two", "Three"], None, ["bug", "billing"])


def test_labels_take_the_given_spelling_and_are_found_by_it(fit):
    sheet = "text,channel,mine\nOne,web,BUG\nTwo,web,\nThree,web,\n"
    fit(sheet, "--labels", "bug,billing", "--describe", "Bug=x = y, or so")
    assert (Spy.fits[0]["y"], Spy.fits[0]["labels"]) == (["bug"], {"billing": None, "bug": "x = y, or so"})


def test_descriptions_alone_add_to_the_files_classes(fit):
    assert (
        "--describe adds that class" in fit(SHEET, "--describe", "bug=broken", "--describe", "spam=ads").err
    )
    assert Spy.fits[0]["labels"] == {"Bug": "broken", "billing": None, "spam": "ads"}


def test_several_labels_with_named_classes(fit):
    fit('text,label\nOne,"A, b"\nTwo,[]\nThree,\n', "--multi-label", "--labels", "a,b,c")
    assert (Spy.fits[0]["y"], Spy.fits[0]["unlabelled"]) == ([["a", "b"], []], None)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (SHEET, ["--labels", "bug,spam"], "has the label 'billing', but --labels has only 'bug', 'spam'"),
        (SHEET, ["--labels", "bug,billing", "--describe", "bugs=x"], "Did you mean 'bug'?"),
        (SHEET, ["--describe", "bug"], "--describe takes LABEL=TEXT"),
        (SHEET, ["--describe", "bug=a", "--describe", "bug=b"], "two descriptions"),
        (SHEET, ["--describe", "bug=a", "--method", "zeroshot"], "takes no descriptions"),
        ("text\nOne\n", ["--labels", "a,b", "--multi-label"], "needs labelled rows"),
        ("text\nOne\n", ["--labels", "a,b", "--no-unlabelled"], "leave out --no-unlabelled"),
        ("text,label\nOne,\n", ["--labels", "a,b", "--cv", "2"], "Label some rows"),
        ("text,label\nOne,[]\n", ["--multi-label"], "No row of"),
    ],
)
def test_mistakes_show_before_the_fit(fit, content, options, message):
    result = fit(content, *options)
    assert (result.status, Spy.fits) == (2, [])
    assert message in result.err.splitlines()[-1]
