"""Which stored runs a study reuses, after the methods' classes or the store's format have changed."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import clozekit
import tiny
from clozekit.study.storage.store import Store
from probes import Spy
from versions import version

ROOT = Path(__file__).parents[2]
DATA = tiny.reviews(40)


def stored_bytes(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


@pytest.fixture(params=["alone", "nested", "in a long list"])
def fits(request, seen, tmp_path, monkeypatch):
    """Runs a study of a method, and gives how many fits that took and how many runs its report shows."""
    monkeypatch.setattr("clozekit.api.write_report", lambda *arguments: None)  # Plots are slow.
    padding = [CountVectorizer()] * 10 * (request.param == "in a long list")

    def fits(method, seeds=(13, 21)):
        seen.clear()
        method = method if request.param == "alone" else Spy([("step", method), *padding])
        study = clozekit.compare(DATA, {"mine": method}, k=2, seeds=seeds, out=tmp_path)
        return sum(step == "fit" for step, _, _ in seen), len(study.results)

    return fits


def test_a_new_option_orphans_no_run_and_new_seeds_join_the_old(fits):
    assert fits(version(depth=1)()) == (2, 2)
    later = version(depth=1, views=())
    assert fits(later()) == (0, 2)
    assert fits(later(), seeds=[42]) == (1, 3)
    assert fits(later(views=(CountVectorizer(),))) == (2, 2)
    assert fits(later(), seeds=[13, 21, 42]) == (0, 3)
    # Seed 42 names the option, which shows that its default has changed since.
    assert fits(version(depth=1, views=("extra",))()) == (2, 2)


def test_a_changed_default_runs_afresh(fits):
    assert fits(version(depth=1)()) == (2, 2)
    assert fits(version(depth=2)()) == (2, 2)
    assert fits(version(depth=1.0)()) == (2, 2)
    assert fits(version(depth=2)(depth=1)) == (0, 2)


def test_former_defaults_say_what_an_added_or_removed_option_meant(fits):
    assert fits(version(depth=1)()) == (2, 2)
    later = version(depth=1, stop="early", former_defaults={"stop": "never"})
    assert fits(later()) == (2, 2)
    assert fits(later(stop="never")) == (0, 2)
    assert fits(version(former_defaults={"depth": 1})()) == (0, 2)
    assert fits(version(renamed_depth=5)()) == (2, 2)


def test_registering_a_class_orphans_no_run(fits, monkeypatch):
    first, moved = version(depth=1), version(depth=1)
    moved.__module__ = "elsewhere"
    assert fits(first()) == (2, 2)
    monkeypatch.setattr("clozekit.study.planning.identity.method_id", {first: "mine", moved: "mine"}.get)
    assert fits(first()) == (0, 2)
    assert fits(first(depth=2)) == (2, 2)
    assert fits(moved(depth=2)) == (0, 2)


@pytest.mark.parametrize("sample", ["study-1", "study-2", "study-3"])
def test_a_stored_study_reports_the_same_resumes_untouched_and_takes_new_seeds(cli, sample, tmp_path):
    out = shutil.copytree(ROOT / "tests" / "formats" / sample, tmp_path / "study")
    expected, before = pd.read_csv(out / "expected.csv"), stored_bytes(out)
    command = ["compare", out / "toy.csv", "--methods", "tfidf", "--k", "4", "--out", out, "--seeds"]
    assert cli(*command, "13,21", "--dry-run").out.endswith("2 runs: 2 done, 0 to do.\n")
    status, _, errors = cli("report", out)
    assert (status, "damaged" in errors) == (0, False)
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv")[expected.columns], expected)
    assert "2 of 3 runs are already done" in cli(*command, "13,21,42").err
    assert pd.read_csv(out / "results.csv")["seed"].tolist() == [13, 21, 42]
    assert before.items() < stored_bytes(out).items()


@pytest.mark.parametrize(
    "table", sorted(ROOT.glob("results/*/results.csv")), ids=lambda path: path.parent.name
)
def test_the_published_runs_are_sound_and_still_shown(table, caplog):
    assert {run.key for run in Store(table.parent).current()} == set(pd.read_csv(table, dtype=str)["key"])
    assert "damaged" not in caplog.text


def test_a_record_names_its_method_by_id(tmp_path):
    clozekit.compare(DATA, "tfidf", k=2, seeds=13, out=tmp_path)
    [path] = (tmp_path / "runs").iterdir()
    assert json.loads(path.read_text())["estimator"] == "tfidf"
