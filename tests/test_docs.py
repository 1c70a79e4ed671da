"""The manual's examples run as they are written, with a tiny model in place of the named ones."""

import ast
import doctest
import json
import re
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import clozekit
import command_reference
from clozekit import registry
from clozekit.web.label.server import label_sheet
from serving import Client

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def checkout(model, entailment, decoder, tmp_path, monkeypatch):
    """A folder like the repository's, where the hub's names are folders that hold the tiny model."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in (
        "FacebookAI/roberta-base",
        "distilbert/distilroberta-base",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-base-v2",
    ):
        shutil.copytree(model, tmp_path / name)
    shutil.copytree(entailment, tmp_path / "MoritzLaurer/deberta-v3-base-zeroshot-v2.0")
    shutil.copytree(decoder, tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for each in registry.methods, registry.views:
        monkeypatch.setattr(each, "registered", {})
    return tmp_path


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("clozekit ")]


def run_each(cli, commands):
    assert commands
    for command in commands:
        status, _, errors = cli(*command)
        assert status == 0, errors


def run_commands(cli, page):
    run_each(cli, commands(page))


def run_python(*code):
    names = {"__name__": __name__}
    for block in code:
        exec(block, names)
    return names


def test_the_readme(cli, checkout):
    # The demo has a test of its own, and so does the walk-through.
    walked = commands("docs/walkthrough.md")
    run_each(cli, [command for command in commands("README.md") if command not in [["demo"], *walked]])
    assert (checkout / "predicted.csv").exists()
    names = run_python(*blocks("README.md", "python"))
    assert list(names["clf"].classes_) == ["negative", "positive"]


def test_the_walk_through(cli, checkout, start):
    first, *others = commands("docs/walkthrough.md")
    server, classes = start(*first), first[-1].split(",")
    try:
        port = next(filter(None, (re.search(r"127\.0\.0\.1:(\d+)", line) for line in server.stdout)))[1]
        state = (page := Client(int(port))).get("/api/state").json()
        for name in classes * 4:
            answer = {"id": state["text"]["id"], "labels": [name]}
            state = page.request("POST", "/api/label", json=answer).json()
        page.request("POST", "/api/finish")
        output, _ = server.communicate(timeout=300)
    finally:
        server.kill()
    assert server.returncode == 0, output
    assert clozekit.load("labelled-model").classes_.tolist() == sorted(classes)
    run_each(cli, others)
    rows = pd.read_csv("predictions.csv")
    assert (len(rows), rows["label"].count(), rows["needs_review"].dtype) == (80, 16, bool)


def test_the_second_walk_through(cli, checkout, monkeypatch):
    def answer_all(address):
        state = (page := Client(urlsplit(address).port)).get("/api/state").json()
        while text := state["text"]:
            name = text["labels"][0] if text["labels"] else text["guesses"][0][0]
            if "points" in (words := text["parts"][0][1]):
                name = "loyalty"
            elif text["labels"] and re.search("refund|money back", words):
                name = "refund"
            state = page.request("POST", "/api/label", json={"id": text["id"], "labels": [name]}).json()
        raise KeyboardInterrupt

    monkeypatch.setattr(
        "clozekit.web.label.server.label_sheet", lambda job, port, _: label_sheet(job, port, answer_all)
    )
    *steps, comparison = commands("docs/next-version.md")
    run_each(cli, steps)
    assert pd.read_csv("topics.csv")["topic"].count() == len(pd.read_csv("examples/next/week.csv"))
    assert "<svg" in Path("topics.html").read_text(encoding="utf-8")
    assert set(clozekit.load("v2").classes_) - set(clozekit.load("v1").classes_) == {"loyalty", "refund"}
    assert json.loads(cli(*comparison, "--json").out)["against"]["fixed"] > 0


def test_the_section_on_topics(cli, checkout):
    run_commands(cli, "docs/labelling.md")
    found = run_python(*blocks("docs/labelling.md", "python"))["found"]
    assert found.rows["topic"].tolist() == pd.read_csv("topics.csv")["topic"].tolist()


def test_the_first_study(cli, checkout):
    run_commands(cli, "docs/first-study.md")
    assert set(pd.read_csv("study/results.csv")["method"]) == {"tfidf", "finetune", "manual"}
    study = run_python(*blocks("docs/first-study.md", "python"))["study"]
    assert set(study.results["method"]) == {"tfidf", "bayes"}
    assert not study.failures


def test_the_page_on_the_default_method(checkout):
    clf = run_python(*blocks("docs/default-method.md", "python"))["clf"]
    assert clf.classes_.tolist() == ["billing", "bug"]


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text(encoding="utf-8") == command_reference.page(), "Run `make docs`."


def table_row(page, first_cell):
    """Return the other cells of the table row that starts with `first_cell`, without bold type."""
    text = (ROOT / page).read_text(encoding="utf-8").replace("**", "")
    return re.search(rf"^\| {first_cell} \| (.*) \|$", text, re.M)[1].split(" | ")


def stored_scores(study):
    """Return the mean and standard deviation of a published study's scores, by data set and method."""
    runs = pd.read_csv(ROOT / "results" / study / "results.csv")
    return 100 * runs.groupby(["dataset", "method"])["score"].agg(["mean", "std"])


@pytest.mark.parametrize(
    ("name", "file", "way"),
    [
        ("clozekit, 50 that it suggested", "natural.csv", "50-suggested"),
        ("clozekit, 50 at random", "natural.csv", "50-random"),
        ("SetFit, 100 at random", "natural_setfit.csv", "100-random"),
    ],
)
def test_the_readme_has_the_recorded_scores_against_setfit(name, file, way):
    runs = pd.read_csv(ROOT / "benchmarks" / "records" / file).query("way == @way")
    runs = runs[runs["embedder"].str.contains("mpnet")] if "embedder" in runs else runs
    assert runs["task"].nunique() == len(runs) == 12
    assert table_row("README.md", name) == [
        f"{100 * runs[each].mean():.1f}" for each in ("macro_f1", "accuracy")
    ]


@pytest.mark.parametrize(
    ("name", "task"), [("SST-2", "sst2"), ("QNLI", "qnli"), ("MNLI-matched", "mnli-matched")]
)
def test_the_readme_has_the_stored_scores_of_the_prompts(name, task):
    scores = stored_scores("four-methods").loc[task].loc[["finetune", "manual", "autoprompt", "dart"]]
    assert table_row("README.md", name) == [f"{mean:.1f} ± {std:.1f}" for mean, std in scores.to_numpy()]


def test_the_page_on_review(checkout):
    assert (
        run_python(*blocks("docs/review.md", "python"))["to_label"]["sentiment"].isna().tolist() == [True] * 5
    )


def test_the_page_on_deploying(cli, checkout):
    run_commands(cli, "docs/deploying.md")
    assert clozekit.load("deploy").precision == "int8"


def test_the_page_on_methods(cli, checkout):
    run_commands(cli, "docs/methods.md")
    assert clozekit.load("model").verbalizer_["positive"] == ["good", "great"]
    names = run_python(*blocks("docs/methods.md", "python"))
    assert (names["estimate"].rows, names["scores"]["rows"]) == (30, 10)


def test_the_page_on_more_prompting_methods(cli, checkout):
    run_commands(cli, "docs/prompting.md")
    assert clozekit.load("model", precision="fp32").prompt_length == 10
    assert run_python(*blocks("docs/prompting.md", "python"))["clf"].verbalizer_["like"] == ["rate", "song"]


SOFT_PROMPT, ITS_USE, OWN_FIT, VIEW, CENTROID, ITS_STUDY = blocks("docs/new-method.md", "python")
TEXTS = ["A joy.", "The plot is rather dull.", "good"]


def test_a_new_trained_prompt_takes_under_40_lines():
    assert len((SOFT_PROMPT + ITS_USE).splitlines()) < 40


def test_new_methods_need_only_names_in_the_api_reference():
    nodes = list(ast.walk(ast.parse(SOFT_PROMPT + ITS_USE + OWN_FIT + VIEW)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("clozekit")} == {"clozekit", "clozekit.parts"}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    not_ours = {"__init__", "nn", "Parameter", "join", "vectors", "letters"}
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"^(?:\| `|### |#### `\w+\.)(\w+)", reference, re.M))
    assert used - not_ours <= documented


def test_the_soft_prompt_moves_alone_and_comes_back(checkout, model):
    names = run_python(SOFT_PROMPT, ITS_USE)
    assert set(names["study"].results["method"]) == {"manual", "soft"}
    assert not names["study"].failures
    before, after = (load_file(Path(folder, "model.safetensors")) for folder in (model, "soft-model"))
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before)
    clf, loaded = names["clf"], names["loaded"]
    untrained = type(clf)(max_epochs=0).fit(TEXTS[:2], ["positive", "negative"])
    assert (clf.network_.vectors - untrained.network_.vectors).abs().amax(1).min() > 1e-3
    assert not np.array_equal(clf.predict_proba(TEXTS), untrained.predict_proba(TEXTS))
    assert np.array_equal(loaded.predict_proba(TEXTS), clf.predict_proba(TEXTS))


def test_the_fit_that_is_spelled_out_is_the_inherited_one(checkout):
    names = run_python(SOFT_PROMPT, OWN_FIT)
    inherited, own = (
        names[kind](max_epochs=2).fit(TEXTS, ["positive", "negative", "positive"], sample_weight=[1, 2, 3])
        for kind in ("SoftPromptClassifier", "OwnFit")
    )
    assert inherited.curve_ == own.curve_
    assert np.array_equal(inherited.predict_proba(TEXTS), own.predict_proba(TEXTS))


def test_the_view_counts_and_comes_back(checkout):
    blend = run_python(VIEW)["blend"]
    probabilities = blend.predict_proba(TEXTS)
    assert np.array_equal(clozekit.load("spelling-model").predict_proba(TEXTS), probabilities)
    plain = blend.set_params(extra_views=[]).fit(["A joy.", "A bore."], ["positive", "negative"])
    assert not np.allclose(plain.predict_proba(TEXTS), probabilities)


def test_any_estimator_enters_a_study(cli, checkout, monkeypatch):
    (checkout / "my_method.py").write_text(CENTROID)
    monkeypatch.syspath_prepend(checkout)
    study = run_python(ITS_STUDY)["study"]
    assert set(study.results["method"]) == {"tfidf", "centroid"}
    assert not study.failures
    run_commands(cli, "docs/new-method.md")


@pytest.mark.real_model
@pytest.mark.parametrize("name", sorted(set(clozekit.__all__) - {"InputError", "load", "parts"}))
def test_docstrings(name):
    module = import_module(getattr(clozekit, name).__module__)
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed
