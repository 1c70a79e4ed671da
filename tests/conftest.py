import csv
import gc
import os
import shutil
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest

import tiny

Outcome = namedtuple("Outcome", "status out err")


def pytest_addoption(parser):
    parser.addoption(
        "--repin", action="store_true", help="Rewrite the files that test_pinned.py compares with."
    )


def pytest_collection_finish():
    gc.freeze()  # A study collects garbage after each run, and would walk all of torch every time.


@pytest.fixture(scope="session", autouse=True)
def _own_feature_cache(tmp_path_factory):
    os.environ["CLOZEKIT_CACHE"] = str(tmp_path_factory.mktemp("feature-cache"))


@pytest.fixture(autouse=True)
def _plots_only_where_they_are_tested(request, monkeypatch):
    """Drawing takes most of a small study's time."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("clozekit.report.plots.plots", lambda *arguments: [])


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a tiny RoBERTa with random weights."""
    return tiny.save_model(tmp_path_factory.mktemp("tiny-roberta"))


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    """The folder of a tiny MPNet with random weights."""
    return tiny.save_model(tmp_path_factory.mktemp("tiny-mpnet"), "mpnet")


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    """The folder of a tiny Llama with a chat template, and random weights in bf16."""
    return tiny.save_decoder(tmp_path_factory.mktemp("tiny-llama"), dtype="bfloat16")


@pytest.fixture(scope="session")
def entailment(tmp_path_factory):
    """The folder of a tiny DeBERTa for entailment, with random weights."""
    outputs = {0: "contradiction", 1: "ENTAILMENT", 2: "neutral"}
    folder = tmp_path_factory.mktemp("entailment")
    return tiny.save_model(folder, "deberta-v2", head="SequenceClassification", id2label=outputs)


@pytest.fixture
def tiny_hub(model, embedder, entailment, tmp_path, monkeypatch):
    """A working folder where the default models' names are folders of tiny ones."""
    for name, folder in {
        "FacebookAI/roberta-base": model,
        "FacebookAI/roberta-large": model,
        "sentence-transformers/all-mpnet-base-v2": embedder,
        "FacebookAI/xlm-roberta-base": model,
        "ibm-granite/granite-embedding-278m-multilingual": embedder,
        "intfloat/e5-base-v2": embedder,
        "MoritzLaurer/deberta-v3-base-zeroshot-v2.0": entailment,
    }.items():
        shutil.copytree(folder, tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make(model, embedder, decoder):
    """Makes a method's estimator, set up to learn the toy task on the tiny model in a moment."""
    from clozekit.registry import method_class

    def make(method, **changes):
        settings = {
            "model": model,
            "learning_rate": 3e-3,
            "max_epochs": 2,
            "batch_size": 8,
            "precision": "fp32",
        }
        if method in ("icl", "opro"):
            changes.pop("max_epochs", None)  # Nothing trains.
            settings = {"model": decoder, "embedder": embedder, "precision": "fp32"}
        if method == "autoprompt":
            settings |= {"n_triggers": 2, "search_rounds": 4, "n_candidates": 4}
        if method in ("blend", "lmbff"):
            settings |= {"embedder": embedder}
        if method == "opro":
            settings |= {"search_rounds": 1, "n_candidates": 1}
        if method == "refine":
            settings |= {"search_rounds": 2, "n_candidates": 4}
        return method_class(method)(**settings | changes)

    return make


@pytest.fixture
def reviews_csv(tmp_path):
    path = tmp_path / "reviews.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(*tiny.reviews(120), strict=True)])
    return path


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit status, standard output and standard error."""
    from clozekit.cli import main

    def cli(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return cli


@pytest.fixture
def start(tmp_path):
    """Starts a command in a process of its own, in `tmp_path`, where it can import the tests' methods."""
    started = []

    def start(*arguments, **variables):
        paths = str(Path(tiny.__file__).parent), os.environ.get("PYTHONPATH")
        process = subprocess.Popen(
            [sys.executable, "-m", "clozekit", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:  # After a failure, so that it does not slow the other tests.
        process.terminate()


@pytest.fixture
def seen():
    """What the spying methods are given during this test."""
    from probes import SEEN

    SEEN.clear()
    return SEEN
