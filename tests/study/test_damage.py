"""A study's files with one character changed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from clozekit import InputError
from clozekit.report import summary_text
from clozekit.report.choices import prompts_table, settings_table
from clozekit.study.storage.choices import Choices
from clozekit.study.storage.store import Store

ROOT = Path(__file__).parents[2]
SAMPLES = ["study-1", "study-3"]
# Format 1 holds nothing to check these against.
UNCHECKED = {"notes": [], "versions": {}, "hardware": {}, "fit_seconds": 0, "predict_seconds": 0}


def copy_of(sample, tmp_path):
    return shutil.copytree(ROOT / "tests" / "formats" / sample, tmp_path / "study")


def each_typo(path):
    """Changes each character of the file in turn: a digit to another, and anything else to a letter."""
    text = path.read_text()
    for place, old in enumerate(text):
        new = str((int(old) + 1) % 10) if old.isdigit() else "B" if old == "A" else "A"
        path.write_text(text[:place] + new + text[place + 1 :])
        yield text[max(0, place - 30) : place + 1]


@pytest.mark.parametrize("sample", SAMPLES)
def test_any_typo_in_a_record_is_named_or_changes_no_result(sample, tmp_path, caplog):
    def results(records):
        lenient = [replace(run, **UNCHECKED, gold="", predicted="") for run in records]
        lenient = [replace(run, scores={k: round(x, 10) for k, x in run.scores.items()}) for run in lenient]
        return lenient if sample == "study-1" else records

    out = copy_of(sample, tmp_path)
    sound, path = Store(out).current(), min(out.glob("runs/*.json"))
    for where in each_typo(path):
        caplog.clear()
        try:
            records = Store(out).current()
        except InputError as error:
            assert path.name in str(error) and where.endswith('"format_version": 3')
            continue
        assert path.name in caplog.text or results(records) == results(sound), where
        assert all(run in results(sound) for run in results(records)), where
        assert summary_text(records)


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize(
    ("old", "new"),
    [('"accuracy": 0.6', '"accuracy": 0.9'), ('"negative"', '"negbtive"'), ('"k": 4', '"k": "4"')],
)
def test_a_damaged_run_is_redone(cli, sample, old, new, tmp_path):
    out = copy_of(sample, tmp_path)
    path, expected = min(out.glob("runs/*.json")), pd.read_csv(out / "expected.csv")
    path.write_text(path.read_text().replace(old, new))
    command = ["compare", out / "toy.csv", "--methods", "tfidf", "--k", "4", "--seeds", "13,21", "--out", out]
    status, _, errors = cli(*command)
    assert (status, errors.count(path.name), "1 of 2 runs are already done" in errors) == (0, 1, True)
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv")[expected.columns], expected)
    assert " damaged" not in cli(*command, "--dry-run").err


def test_a_damaged_run_with_no_other_seed_is_set_aside_once_redone(cli, tmp_path):
    out = copy_of("study-1", tmp_path)
    damaged, other = sorted(out.glob("runs/*.json"))
    other.unlink()
    damaged.write_text("{")
    command = ["compare", out / "toy.csv", "--methods", "tfidf", "--k", "4", "--seeds", "13", "--out", out]
    assert damaged.name in cli(*command).err
    assert " damaged" not in cli(*command, "--dry-run").err
    assert damaged.with_suffix(".damaged").read_text() == "{"


@pytest.mark.parametrize("sample", SAMPLES)
def test_any_typo_in_the_index_is_named(sample, tmp_path):
    out = copy_of(sample, tmp_path)
    for _ in each_typo(out / "study.json"):
        with pytest.raises(InputError, match=r"study\.json"):
            Store(out).current()


def test_any_typo_in_the_choices_is_named(tmp_path):
    out = copy_of("study-2", tmp_path)
    assert Choices(Store(out)).all
    for where in each_typo(out / "choices.json"):
        try:
            same = Choices(Store(out)).all == Choices(Store(ROOT / "tests/formats/study-2")).all
        except InputError as error:
            assert "choices.json" in str(error)
        else:
            assert same, where


def test_choices_in_format_1_are_checked_against_their_trials(tmp_path, caplog, monkeypatch):
    out = shutil.copytree(ROOT / "results" / "verbalizers", tmp_path / "study")
    store, path = Store(out), out / "choices.json"
    variants = store.tuning.variants()
    monkeypatch.setattr(store.tuning, "variants", lambda: variants)  # Read once, to save time.
    sound = Choices(store).all
    assert not caplog.text
    path.write_text(json.dumps(json.loads(path.read_text())))
    for where in each_typo(path):
        caplog.clear()
        try:
            [choice] = Choices(store).all
        except InputError as error:
            assert path.name in str(error)
            continue
        same = [replace(trial, loss=0) for trial in choice.trials] == [
            replace(trial, loss=0) for trial in sound[0].trials
        ]
        assert path.name in caplog.text or (same and choice.slot == sound[0].slot), where
        assert prompts_table([choice]).groups and not settings_table([choice]).groups
