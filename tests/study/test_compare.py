import gc
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline

import clozekit
import tiny
from clozekit import InputError
from clozekit.study.storage.record import unpack
from clozekit.study.storage.store import Store
from probes import Spy, ValidatingSpy

DATA = tiny.reviews(120)


def run_files(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "runs").glob("*.json")}


def test_the_four_methods_from_the_command_line(cli, model, reviews_csv, tmp_path):
    out = tmp_path / "study"
    status, output, errors = cli(
        *("compare", reviews_csv, "--out", out, "--model", model, "--k", "4", "--seeds", "13,21"),
        *("--template", tiny.TEMPLATE, "--verbalizer", "negative=bad", "--verbalizer", "positive=good,great"),
        *("--set", "max_epochs=2", "--set", "autoprompt.search_rounds=2"),
    )
    assert status == 0
    assert "±" in output
    assert "[1/8]" in errors
    assert " left" in errors
    results = pd.read_csv(out / "results.csv")
    assert {"dataset", "model", "k", "method", "seed", "metric", "score", "seconds"} <= set(results)
    assert results["method"].value_counts().to_dict() == dict.fromkeys(
        ["finetune", "autoprompt", "dart", "manual"], 2
    )
    records = {record.method: record for record in Store(out).current()}
    for record in records.values():
        gold, predicted = unpack(record.gold), unpack(record.predicted)
        assert record.score == pytest.approx((gold == predicted).mean())
        assert record.scores["macro_f1"] == pytest.approx(f1_score(gold, predicted, average="macro"))
        assert len(record.curve) == 2
        assert record.precision in ("fp32", "bf16")
        assert record.model_revision and record.versions["torch"] and record.hardware["threads"]
        assert len(record.to_json()) < 4000
    assert records["dart"].prompt["verbalizer"] == {"negative": ["bad"], "positive": ["good", "great"]}
    assert len(records["autoprompt"].prompt["triggers"]) == 10
    assert records["autoprompt"].settings["verbalizer"] is None
    (out / "report.html").unlink()
    assert cli("report", out)[:2] == (0, output)
    assert (out / "report.html").exists()


def test_every_method_gets_the_same_2k_labels_and_none_of_the_test_rows(seen):
    study = clozekit.compare(
        DATA, {"plain": Spy(), "validating": ValidatingSpy()}, k=4, seeds=[13, 21], max_test=10
    )
    all_2k, test, validation, train, same_test, other_seed, *_, last_test = (texts for _, texts, _ in seen)
    assert (len(train), len(validation), len(test)) == (8, 8, 10)
    assert sorted(all_2k) == sorted(train + validation) != sorted(other_seed)
    assert test == same_test == last_test
    assert set(test).isdisjoint(all_2k + other_seed)
    assert [settings["random_state"] for _, _, settings in seen] == [13] * 5 + [21] * 5
    assert (
        sorted(zip(study.results["train_rows"], study.results["validation_rows"], strict=True))
        == [(8, 8)] * 2 + [(16, 0)] * 2
    )


def test_a_pipeline_takes_pairs_and_a_seed():
    pairs = [(text, "and the cast") for text in DATA[0]], DATA[1]
    methods = {"sgd": make_pipeline(CountVectorizer(), SGDClassifier()), "tfidf": "tfidf"}
    first, second = (clozekit.compare(pairs, methods, k=16, seeds=13).results["score"] for _ in range(2))
    assert first.tolist() == second.tolist()
    assert first.min() > 0.7


def test_the_same_command_resumes_and_any_change_runs_afresh(seen, tmp_path, monkeypatch):
    def fits(data=DATA, method=None, **changes):
        seen.clear()
        study = clozekit.compare(
            data, [method or Spy()], **{"k": 4, "seeds": [13, 21], "out": tmp_path} | changes
        )
        return sum(step == "fit" for step, _, _ in seen), len(study.results)

    assert fits() == (2, 2)
    before = run_files(tmp_path)
    assert fits() == (0, 2)
    assert fits(seeds=[13, 21, 42]) == (1, 3)
    for change in [
        {"method": Spy("other")},
        {"method": Spy(lambda text: text.lower())},
        {"method": Spy(lambda text: text.upper())},
        {"method": Spy(CountVectorizer(binary=True))},
        {"method": Spy(CountVectorizer())},
        {"max_test": 10},
        {"metric": "macro_f1"},
        {"data": (["new", *DATA[0][1:]], DATA[1])},
    ]:
        assert fits(**change) == (2, 2), change  # Seed 42 of the old settings is not averaged in.
        assert fits(**change) == (0, 2), change
    assert fits() == (0, 3)
    assert before.items() <= run_files(tmp_path).items()
    monkeypatch.setattr(Spy, "revision", 2, raising=False)
    assert fits() == (2, 2)


def test_the_weights_and_the_precision_are_part_of_the_key(model, make, tmp_path):
    def stored_runs(**changes):
        clozekit.compare(
            DATA, [make("manual", model=copy, max_epochs=0, **changes)], k=2, seeds=13, out=tmp_path
        )
        return len(run_files(tmp_path))

    copy = shutil.copytree(model, tmp_path / "model")
    assert [stored_runs(), stored_runs(device="cpu"), stored_runs(precision="bf16")] == [1, 1, 2]
    tiny.save_model(copy, initializer_range=0.05)
    assert stored_runs() == 3


def test_a_failed_run_is_recorded_the_others_go_on_and_it_is_tried_again(
    cli, reviews_csv, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    command = [
        "compare",
        reviews_csv,
        "--methods",
        "shaky=probes:FailsWhileFileExists,tfidf",
        "--seeds",
        "13",
        "--out",
        "study",
    ]
    Path("broken").touch()
    assert cli(*command)[0] == 1
    errors = {record.method: record.error for record in Store(Path("study")).current()}
    assert errors == {"shaky": "RuntimeError: It is broken.", "tfidf": None}
    assert [line.split()[0] for line in cli(*command, "--dry-run")[1].splitlines()] == ["failed", "done", "2"]
    Path("broken").unlink()
    assert cli(*command)[0] == 0
    assert len(pd.read_csv("study/results.csv")) == 2


def test_no_model_outlives_its_run(make):
    from clozekit.models.backbone import Backbone

    def live():
        return sum(type(thing) is Backbone for thing in gc.get_objects())

    gc.collect()
    before = live()
    study = clozekit.compare(DATA, [make("dart", max_epochs=1)], k=2, seeds=range(3), max_test=2)
    assert (len(study.results), live()) == (3, before)


def test_a_damaged_record_is_run_again_and_a_newer_one_is_left_alone(tmp_path):
    clozekit.compare(DATA, "tfidf", seeds=13, out=tmp_path)
    [path] = (tmp_path / "runs").iterdir()
    path.write_text(path.read_text()[:100])
    assert len(clozekit.compare(DATA, "tfidf", seeds=13, out=tmp_path).results) == 1
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="newer clozekit"):
        clozekit.compare(DATA, "tfidf", seeds=13, out=tmp_path)
    assert path.read_text() == newer


def test_a_study_file_scopes_settings_and_gives_way_to_options(cli, seen, reviews_csv, tmp_path):
    shutil.copy(reviews_csv, tmp_path / "other.csv")
    (tmp_path / "study.toml").write_text(
        """
        data = ["reviews.csv", "other.csv"]
        methods = ["a=probes:Spy", "b=probes:Spy", "tfidf"]
        k = 4
        seeds = [1, 2]
        settings = { tag = "all", other = { tag = "data set" }, b = { reviews = { tag = "both" } } }
        """
    )
    assert cli("compare", tmp_path / "study.toml", "--seeds", "7", "--out", tmp_path / "out")[0] == 0
    tags = {
        (each.dataset, each.method, each.seed): each.settings.get("tag")
        for each in Store(tmp_path / "out").current()
    }
    assert {key: tag for key, tag in tags.items() if tag} == {
        ("reviews", "a", 7): "all",
        ("reviews", "b", 7): "both",
        ("other", "a", 7): "data set",
        ("other", "b", 7): "data set",
    }
    seen.clear()
    cli("compare", tmp_path / "study.toml", "--set", "tag=option", "--out", tmp_path / "out")
    assert {settings["tag"] for _, _, settings in seen} == {"option"}


def test_a_study_files_model_is_relative_to_it_and_autoprompt_alone_takes_the_words(
    model, reviews_csv, tmp_path
):
    shutil.copytree(model, tmp_path / "beside")
    (tmp_path / "study.toml").write_text('data = "reviews.csv"\nmodel = "beside"\nmethods = "autoprompt"')
    settings = {"verbalizer": tiny.VERBALIZER, "max_epochs": 0, "search_rounds": 0}
    clozekit.compare(tmp_path / "study.toml", seeds=13, settings=settings, out=tmp_path / "out")
    assert Store(tmp_path / "out").current()[0].prompt["verbalizer"]["positive"] == ["good"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--k", "4,100"], "K=100 takes 100 training and 100 validation rows"),
        (["--k", "0"], "k must list whole numbers"),
        (["--k", "four"], "--k takes numbers"),
        (["--methods", "probes:Spy,manaul"], "Unknown method 'manaul'. Did you mean 'manual'?"),
        (["--methods", "probes:Spy,probes:Missing"], "Cannot import the method probes:Missing"),
        (["--methods", "builtins:dict"], "is not an estimator"),
        (["--methods", "probes:Spy,manual", "--model", "./missing"], "Cannot load the model ./missing"),
        (["--methods", "probes:Spy,manual", "--template", "{text}"], "exactly one {mask}"),
        (["--methods", "autoprompt", "--template", "{text} {mask}"], "needs {triggers}"),
        (["--methods", "manual", "--template", "{text} {triggers} {mask}"], "has no {triggers}"),
        (["--set", "tagg=1"], "Unknown setting 'tagg'. Did you mean 'tag'?"),
        (["--set", "tag"], "--set takes NAME=VALUE"),
        (["--metric", "auc"], "Unknown metric 'auc'"),
        (["sst-2"], "Did you mean 'sst2'?"),
        (["missing.toml"], "give it alone"),
    ],
)
def test_mistakes_are_reported_before_anything_trains(cli, seen, reviews_csv, tmp_path, arguments, message):
    status, output, errors = cli(
        "compare", reviews_csv, "--methods", "probes:Spy", "--out", tmp_path / "out", *arguments
    )
    assert (status, output, seen) == (2, "", [])
    assert message in errors.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_folder_that_cannot_take_a_study_is_refused(cli, reviews_csv, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    for out, message in [(tmp_path, "not a study's folder"), (reviews_csv / "below", "Cannot write")]:
        status, _, errors = cli("compare", reviews_csv, "--methods", "tfidf", "--out", out)
        assert (status, message in errors) == (2, True)
    assert (tmp_path / "results.csv").read_text() == "mine"
