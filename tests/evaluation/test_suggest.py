"""Choosing the rows to label next."""

import csv

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import clozekit
import tiny
from clozekit import InputError
from clozekit.evaluation.suggest.herding import herd, uncertainties
from clozekit.io.sources.reading import read_examples

TEXTS, LABELS = tiny.reviews(60)


def clusters(*sizes):
    """Tight groups of rows around different axes, and each row's group."""
    groups = np.repeat(range(len(sizes)), sizes)
    return np.eye(16)[groups] + np.random.RandomState(0).normal(0, 0.05, (len(groups), 16)), groups


def test_the_first_rows_cover_the_clusters_from_the_largest_down():
    rows, groups = clusters(20, 40, 30, 1)
    assert groups[herd([rows], np.ones(len(rows)), 3)].tolist() == [1, 2, 0]


def test_a_cluster_with_no_label_comes_first_however_sure_the_model_is():
    rows, groups = clusters(40, 40, 10)
    with_labelled = np.vstack([rows, rows[[0, 40]]])
    assert groups[herd([with_labelled], np.zeros(len(rows)), 1)].tolist() == [2]


def test_of_two_like_clusters_the_uncertain_one_comes_first():
    rows, groups = clusters(30, 30)
    probabilities = np.array([[0.95, 0.05], [0.55, 0.45]])[groups]
    assert groups[herd([rows], uncertainties(probabilities, multi_label=False), 1)].tolist() == [1]


def test_blank_repeated_and_labelled_rows_are_never_chosen(make):
    texts, y = [*TEXTS[:8], None, " ", TEXTS[0].upper(), TEXTS[7]], [*LABELS[:4], *[None] * 7, ""]
    assert sorted(clozekit.suggest(texts, 20, make("blend"), y=y)) == [4, 5, 6, 7]
    assert clozekit.suggest(TEXTS[:4], 20, make("blend"), y=LABELS[:4]) == []


def test_the_choice_does_not_depend_on_the_rows_order_or_index(make):
    chosen = [TEXTS[i] for i in clozekit.suggest(TEXTS, 5, make("blend"))]
    backwards = pd.Series(TEXTS)[::-1]
    assert backwards.iloc[clozekit.suggest(backwards, 5, make("blend"))].tolist() == chosen
    assert len(set(chosen)) == 5


def test_any_fitted_classifier_points_to_what_it_doubts():
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(TEXTS, LABELS)
    assert clozekit.suggest([*TEXTS[:10], "the film is good and bad"], 1, fitted) == [10]


def test_a_fitted_model_looks_beyond_the_rows_that_it_was_fitted_on(make):
    known = [f"{word} " * count for word in ("good", "bad") for count in range(3, 9)]
    fitted = make("blend", effort="quick").fit(known, [1] * 6 + [0] * 6)
    assert clozekit.suggest([*known, "the music and the cast"], 1, fitted) == [12]


@pytest.mark.parametrize("method", ["blend", "manual"])
def test_our_fitted_methods_serve_for_pairs(make, method):
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))
    fitted = make(method, max_epochs=1).fit(pairs[:8], LABELS[:8])
    assert len(set(clozekit.suggest(pairs, 6, fitted))) == 6


def test_several_labels_for_a_row(make):
    y = [["a"], ["a", "b"], [], ["b"], *[None] * 56]
    assert min(clozekit.suggest(TEXTS, 10, make("blend"), y=y)) >= 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"audit_share": 40}, "from 0 to 1"),
        ({"classifier": LogisticRegression()}, "must be fitted"),
        ({"y": LABELS[:3]}, "60 rows, but y has 3"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(InputError, match=message):
        clozekit.suggest(TEXTS, **arguments)


@pytest.fixture
def command(cli, model, embedder, tmp_path):
    with (tmp_path / "sheet.csv").open("w", newline="") as file:
        rows = zip(range(60), TEXTS, [*LABELS[:6], *[""] * 54], strict=True)
        csv.writer(file).writerows([("id", "text", "label"), *rows])
    models = "--model", model, "--embedder", embedder
    return lambda *more: cli(
        "suggest", tmp_path / "sheet.csv", "--out", tmp_path / "next.csv", *models, *more
    )


def test_the_command_writes_unlabelled_rows_with_their_numbers(command, tmp_path):
    assert command("--n", 5).status == 0
    rows = pd.read_csv(tmp_path / "next.csv")
    assert list(rows) == ["id", "text", "label", "audit", "row"]
    assert (len(rows), rows["label"].isna().all(), rows["id"].min() >= 6) == (5, True, True)
    assert (rows["row"] == rows["id"] + 2).all()

    assert command("--n", 5, "--keep-all").status == 0
    whole = pd.read_csv(tmp_path / "next.csv")
    assert (whole["id"][:5].tolist(), sorted(whole["id"])) == (rows["id"].tolist(), list(range(60)))
    assert whole["label"].count() == 6


def test_the_command_marks_its_audit_rows_and_fit_reads_the_marks(command, tmp_path):
    assert "measure the model: 4." in command("--n", 10, "--keep-all").out
    rows = pd.read_csv(tmp_path / "next.csv")
    assert rows["audit"][:10].count() == rows["audit"].count() == 4
    rows.loc[:9, "label"] = "positive"
    rows.to_csv(tmp_path / "filled.csv", index=False)
    assert sum(read_examples(tmp_path / "filled.csv").audit) == 4


def test_audit_rows_alone_need_no_model(command, tmp_path):
    assert command("--n", 7, "--audit-only", "--embedder", tmp_path / "missing").status == 0
    assert pd.read_csv(tmp_path / "next.csv")["audit"].tolist() == ["random"] * 7


def test_audit_rows_do_not_depend_on_the_model_and_keep_their_share_one_row_at_a_time():
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, LABELS)
    positions, are_audit = clozekit.suggest(TEXTS, 20, fitted, return_audit=True)
    assert np.array(positions)[are_audit].tolist() == clozekit.suggest(TEXTS, 8, audit_share=1)

    y, turns = [None] * len(TEXTS), []
    for _ in range(10):
        [position], [is_audit] = clozekit.suggest(TEXTS, 1, fitted, y=y, return_audit=True)
        y[position] = LABELS[position]
        turns.append(is_audit)
    assert sum(turns) == 4


def test_the_command_never_erases_labels_typed_into_its_output(command, tmp_path):
    command("--n", 3)
    pd.read_csv(tmp_path / "next.csv").assign(label="positive").to_csv(tmp_path / "next.csv", index=False)
    outcome = command("--n", 3)
    assert (outcome.status, "labels that the input lacks: 3" in outcome.err) == (2, True)
    assert pd.read_csv(tmp_path / "next.csv")["label"].count() == 3
