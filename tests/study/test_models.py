"""Studies of several models, and what a record says of the models that its run used."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from transformers import AutoModel

import clozekit
import tiny
from clozekit import InputError
from clozekit.models.known import DEBERTA, E5, MPNET, ROBERTA
from clozekit.study.planning.design import make_design
from clozekit.study.storage.store import Store

FRAME = pd.DataFrame(dict(zip(["review", "sentiment"], tiny.reviews(60), strict=True)))
QUICK = ["--k", "2", "--seeds", "1", "--set", "max_epochs=1", "--set", "min_steps=0"]


@pytest.fixture
def models(model, tmp_path):
    return [str(shutil.copytree(model, tmp_path / name)) for name in ("large", "small")]


@pytest.fixture
def sheet(tmp_path):
    FRAME.to_csv(tmp_path / "reviews.csv", index=False)
    return tmp_path / "reviews.csv"


def test_each_method_runs_with_each_model(cli, models, sheet, tmp_path):
    command = ["compare", sheet, "--methods", "tfidf,finetune,manual", *QUICK, "--out", tmp_path / "study"]
    assert cli(*command, "--model", models[0]).status == 0
    status, output, errors = cli(*command, "--model", ",".join(models))
    assert (status, "3 of 5 runs are already done" in errors) == (0, True)
    used = {(run.method, run.model): run.models for run in Store(tmp_path / "study").current()}
    assert used == {("tfidf", ""): []} | {
        (name, each): [each] for name in ("finetune", "manual") for each in models
    }
    table = pd.read_csv(tmp_path / "study/tables/models.csv", index_col="Method")
    assert (list(table.index), list(table.columns[:2])) == (["finetune", "manual"], ["large", "small"])
    assert "finetune (small)" in output
    assert "differ in model (tfidf)" in output


def test_each_model_gets_its_own_prompt_chosen(cli, models, sheet, tmp_path):
    options = ["--template", tiny.TEMPLATE, "--model", models[0], "--model", models[1]]
    assert cli("select", sheet, *QUICK, *options, "--out", tmp_path / "study").status == 0
    assert pd.read_csv(tmp_path / "study/tuning/prompts.csv")["Model"].tolist() == models


def test_the_ways_to_name_models(tmp_path):
    (comma := tmp_path / "a,b").mkdir()
    (tmp_path / "study.toml").write_text('data = "sst2"\nmodel = ["a,b", "hub/name"]')
    assert make_design([tmp_path / "study.toml"]).model == [str(comma), "hub/name"]
    assert make_design(["sst2"], model=["x, y", "x", comma]).model == ["x", "y", str(comma)]
    with pytest.raises(InputError, match="model must be hub names or folders"):
        clozekit.compare(FRAME, model=[3])


def test_a_record_lists_the_models_that_the_fit_used(models, tmp_path):
    class Foreign(DummyClassifier):
        def fit(self, X, y):
            self.encoder_ = AutoModel.from_pretrained(models[0])
            return super().fit(X, y)

    blend = clozekit.FewShotClassifier(model=models[0], embedder=models[1], effort="quick")
    methods = {
        "blend": blend,
        "foreign": Foreign(),
        "inside": make_pipeline(Foreign()),
        "none": DummyClassifier(),
    }
    study = clozekit.compare(FRAME, methods, k=2, seeds=1, progress=False)
    used = {method: set(names.split(";")) for method, names in study.results[["method", "models"]].to_numpy()}
    assert used == {"blend": set(models), "foreign": {models[0]}, "inside": {models[0]}, "none": {""}}


def test_an_older_record_gets_its_models_from_its_revisions():
    runs = Store(Path(__file__).parents[2] / "results/setfit").current()
    assert {run.method: run.models for run in runs} == {
        "blend": [ROBERTA, MPNET],
        "quick": [ROBERTA, MPNET],
        "default": [ROBERTA, MPNET, E5, DEBERTA],
        "setfit": [MPNET],
    }
