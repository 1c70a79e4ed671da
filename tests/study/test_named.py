"""The six data sets by id, on small files of the shapes that the hub and `CLOZEKIT_DATA` have."""

import json
import os
from dataclasses import replace
from io import StringIO
from pathlib import Path

import datasets
import pandas as pd
import pytest

import clozekit
from clozekit.io.sources.catalog import catalog
from clozekit.io.sources.locating import load_named
from clozekit.study.storage.store import Store
from clozekit.templates.template import Template

# From the data sets' cards: the hub's id, its configuration, text columns, label column, and test split.
HUB = {
    "sst2": ("nyu-mll/glue", "sst2", ["sentence"], "label", "validation"),
    "qnli": ("nyu-mll/glue", "qnli", ["question", "sentence"], "label", "validation"),
    "mnli-matched": ("nyu-mll/glue", "mnli", ["premise", "hypothesis"], "label", "validation_matched"),
    "mnli-mismatched": ("nyu-mll/glue", "mnli", ["premise", "hypothesis"], "label", "validation_mismatched"),
    "enron-spam": ("SetFit/enron_spam", None, ["text"], "label", "test"),
    "tweets-hate-offensive": ("tdavidson/hate_speech_offensive", None, ["tweet"], "class", None),
}
MNLI = ["entailment", "neutral", "contradiction"]
LABELS = {
    "sst2": ["negative", "positive"],
    "qnli": ["entailment", "not_entailment"],
    "mnli-matched": MNLI,
    "mnli-mismatched": MNLI,
    "enron-spam": ["ham", "spam"],
    "tweets-hate-offensive": ["hate", "offensive", "neither"],
}


def rows(name, split, per_class=20):
    _, _, columns, label_column, _ = HUB[name]
    return [
        dict.fromkeys(columns, f"{label} {split} {number}") | {label_column: index}
        for number in range(per_class)
        for index, label in enumerate(LABELS[name])
    ]


@pytest.fixture
def local_copies(tmp_path, monkeypatch):
    for name in HUB:
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        for split, mark in {"train": "train", "test": name}.items():
            (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows(name, mark))))
    monkeypatch.setenv("CLOZEKIT_DATA", str(tmp_path / "data"))


@pytest.mark.parametrize("name", HUB)
def test_loading_through_datasets(name, tmp_path, monkeypatch):
    path, configuration, columns, _, test_split = HUB[name]
    splits = ["train", *filter(None, [test_split])]
    for split in splits:
        table = rows(name, split)
        pd.DataFrame([*table, table[0] | {columns[0]: ""}]).to_parquet(tmp_path / f"{split}.parquet")
    files = [{"split": split, "path": f"{split}.parquet"} for split in splits]
    card = {"configs": [{"config_name": configuration or "default", "data_files": files}]}
    (tmp_path / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    entry = catalog()[name]
    assert entry.hub.path == path
    monkeypatch.setitem(catalog(), name, replace(entry, hub=replace(entry.hub, path=str(tmp_path))))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.delenv("CLOZEKIT_DATA", raising=False)
    train, test = load_named(name)
    for examples, split, per_class in [
        (train, "train", 20 if test_split else 18),
        (test, splits[-1], 20 if test_split else 2),
    ]:
        assert examples.fields == tuple(columns)
        assert examples.counts() == dict.fromkeys(LABELS[name], per_class)
        assert all(
            row[0].startswith(f"{label} {split}")
            for row, label in zip(examples.rows, examples.labels, strict=True)
        )


def test_an_unreachable_hub_names_the_variable(cli, tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("No route to host")

    monkeypatch.delenv("CLOZEKIT_DATA", raising=False)
    monkeypatch.setattr(datasets, "load_dataset", unreachable)
    status, _, errors = cli("compare", "sst2", "--methods", "tfidf", "--out", tmp_path)
    assert (status, errors.count("\n")) == (2, 1)
    assert "CLOZEKIT_DATA" in errors


@pytest.mark.parametrize("name", HUB)
def test_every_prompt_fits_its_data_set(name):
    entry = catalog()[name]
    assert entry.prompt in entry.candidates
    for settings in [*entry.candidates, entry.methods["autoprompt"]]:
        assert set(Template(settings["template"]).bind(entry.fields).values()) == set(HUB[name][2])


def test_ids_bring_their_metric_prompt_and_settings(local_copies, model, make, tmp_path):
    methods = {"manual": "manual", "mine": make("manual", max_epochs=0)}
    clozekit.compare(
        list(HUB), methods, k=2, seeds=13, model=model, settings={"max_epochs": 0}, out=tmp_path / "out"
    )
    records = {(record.dataset, record.method): record for record in Store(tmp_path / "out").current()}
    assert [records[name, "manual"].metric for name in HUB] == ["accuracy"] * 4 + ["f1", "macro_f1"]
    enron, mine = records["enron-spam", "manual"], records["enron-spam", "mine"]
    assert enron.positive == "spam"
    assert (enron.settings["batch_size"], enron.settings["weight_decay"]) == (8, 0.05)
    assert enron.prompt == {
        "template": "{mask} email: {text}.",
        "verbalizer": {"ham": ["genuine"], "spam": ["spam"]},
    }
    assert "Table 4" in enron.notes[0]
    assert (mine.settings["template"], mine.settings["weight_decay"], mine.notes) == (None, 0.01, [])


def test_one_fit_serves_both_mnli_test_sets(local_copies, seen):
    clozekit.compare(["mnli-matched", "mnli-mismatched"], "probes:Spy", k=2, seeds=13)
    assert [step for step, _, _ in seen] == ["fit", "predict", "predict"]
    assert "mnli-mismatched" in seen[2][1][0]


def test_the_papers_grid_has_720_runs(cli, local_copies, model, tmp_path):
    from clozekit.study.planning.design import read_study_file

    study = read_study_file("paper")
    assert (study["data"], study["k"]) == (list(HUB), [8, 16, 32, 64, 100, 1000])
    status, output, _ = cli(
        "compare", "paper", "--k", "1,2,3,4,5,6", "--model", model, "--out", tmp_path / "out", "--dry-run"
    )
    assert (status, output.splitlines()[-1]) == (0, "720 runs: 0 done, 720 to do.")
    assert not (tmp_path / "out").exists()


def test_inspect_takes_an_id(cli, local_copies):
    _, output, _ = cli("inspect", "qnli", "--json")
    assert json.loads(output)["labels"] == {"entailment": 20, "not_entailment": 20}


def test_predict_takes_an_id_or_a_folder_for_its_test_split(cli, local_copies, make, tmp_path):
    make("manual", max_epochs=0).fit(["good", "bad"], [1, 0]).save(tmp_path / "saved")
    sources = "sst2", Path(os.environ["CLOZEKIT_DATA"], "sst2")
    by_id, by_folder = (
        pd.read_csv(StringIO(cli("predict", tmp_path / "saved", each).out)) for each in sources
    )
    assert set(by_id["label"]) == {"negative", "positive"}
    pd.testing.assert_frame_equal(by_id.drop(columns="label"), by_folder.drop(columns="label"))
