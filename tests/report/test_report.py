import csv
import re
import subprocess
import sys
from html import unescape
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from clozekit.models.known import DEBERTA
from clozekit.report import results_frame, summary_text, write_report
from clozekit.report.conditions import scope
from clozekit.report.selection import Selection
from clozekit.study.analysis.grid import Grid
from clozekit.study.storage.store import Store
from clozekit.text import is_formula

NOTE = "These rows are made up."
AWKWARD = "=1+1 <script>x</script> | *b* [a](b) $\\frac$ \\input{a} & 5% ../天\x1b[31m\nline"


def read(folder, name):
    return (folder / name).read_text(encoding="utf-8")


def page_text(folder):
    return unescape(re.sub("<[^>]+>", " ", read(folder, "report.html")))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def tags_in(html):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(html)
    return tags


@pytest.fixture(scope="module")
def study(runs):
    prompts = {
        "manual": {"template": "{text} It was {mask}.", "verbalizer": {"bad": ["awful"], "good": "fine"}},
        "autoprompt": {"template": "{text} {triggers} {mask}", "triggers": ["zig", ",", "zag"]},
        "dart": {"template_neighbours": [["It", ["This"]]], "label_neighbours": {"bad": ["dire", "poor"]}},
    }
    records = runs("finetune", dataset="sst2", seeds=[13], error="Out of memory.", notes=[NOTE])
    for k in (16, 20):
        for method, skill in {"manual": 0.85, "autoprompt": 0.5, "dart": 0.84}.items():
            records += runs(
                method, skill, dataset="sst2", k=k, seeds=range(5), prompt=prompts[method], notes=[NOTE]
            )
    return records


@pytest.fixture(scope="module")
def folder(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_report(study, folder)
    return folder


def test_results_hold_each_finished_run(study, folder):
    stored = pd.read_csv(folder / "results.csv", dtype={"key": str})
    assert ",".join(stored.columns).startswith("dataset,model,k,method,seed,metric,score,seconds")
    finished = {run.key: run.score for run in study if run.error is None}
    assert dict(zip(stored.key, stored.score, strict=True)) == pytest.approx(finished)
    pd.testing.assert_frame_equal(stored, results_frame(study), check_dtype=False)


def test_scores_are_means_and_sample_deviations_with_places_marked(study, folder):
    by_method = results_frame(study).query("k == 16").groupby("method").score.agg(["mean", "std"])
    _, second, best = (f"{100 * m:.1f} ± {100 * s:.1f}" for m, s in by_method.sort_values("mean").to_numpy())
    assert f"**{best}**" in read(folder, "tables/scores.md")
    assert f"<u>{second}</u>" in read(folder, "report.html")
    assert rf"\underline{{{second}}}".replace("±", r"$\pm$") in read(folder, "tables/scores.tex")
    assert f"{best} *" in summary_text(study)
    places = pd.read_csv(folder / "tables/places.csv", index_col="Method")
    assert (places.Best.sum(), places.Second.sum(), places.Best["autoprompt"]) == (2, 2, 0)


def test_every_report_leads_with_the_best_method_and_the_ranking(study, folder):
    page = page_text(folder).partition("5 seeds · 30 runs")[2].partition("5 seeds · 30 runs")[2]
    for text in (page, read(folder, "report.md"), summary_text(study)):
        words = " ".join(re.sub(r"[|*]|---", " ", text).split())
        assert re.match(r"(manual|dart) has the best score on sst2, but [^.]+\. Method Rank Score", words)
        assert re.search(r"autoprompt 3 \S+ \S+ \S+ to \S+ worse 0 of 10", words)
        assert "say nothing of other data sets" in text
        assert "1 of 31 runs failed." in text
        assert text.count(NOTE) == 1


def test_a_large_gap_and_a_tiny_one_get_different_verdicts(tmp_path):
    published = Path(__file__).parents[2] / "results/four-methods"
    write_report(Store(published).current(), tmp_path)
    table = pd.read_csv(tmp_path / "tables/ranking.csv", index_col="method")
    assert list(table.index) == ["dart", "manual", "autoprompt", "finetune"]
    assert table.loc["finetune", ["verdict", "runs_won"]].tolist() == ["worse", 0]
    assert (table.verdict["dart"], table.seeds_to_settle["dart"] > 3) == ("too few seeds", True)
    assert read(tmp_path, "report.md") == read(published, "report.md")


@pytest.mark.parametrize(
    ("skills", "headline"),
    [
        ((0.95, 0.5, 0.6), "a is best on reviews."),
        ((0.5, 0.84, 0.8), "b is probably best on reviews."),
        ((2, 2, 0.5), "a has the best score on reviews, but it shows no practical difference from b."),
    ],
)
def test_the_headline_does_not_depend_on_the_reference(runs, skills, headline):
    records = [run for name, skill in zip("abc", skills, strict=True) for run in runs(name, skill, rows=4000)]
    assert summary_text(records, Selection(reference="c")).splitlines()[0] == headline


def test_a_method_that_skipped_the_hard_data_set_is_not_ranked(runs):
    records = runs("mine", 0.9, dataset="easy")
    for dataset, skill in {"easy": 0.9, "hard": 0.6}.items():
        records += runs("manual", skill, dataset=dataset) + runs("dart", skill - 0.4, dataset=dataset)
    text = summary_text(records)
    assert text.startswith(
        "manual is best on average over 2 data sets, but that leaves out mine, for lack of results."
    )
    assert "Not ranked, for lack of results on some data set or K: mine." in text
    assert summary_text(runs("a", dataset="x") + runs("b", dataset="y")).startswith("No two methods")


def test_a_setting_that_the_average_hides_is_named(runs):
    records = []
    for dataset, skill in {"x": 0.3, "y": 0.3, "z": 0.9}.items():
        records += runs("manual", 0.6, dataset=dataset, seeds=range(5))
        records += runs("dart", skill, dataset=dataset, seeds=range(5))
    assert re.findall("Note: (On .*)", summary_text(records)) == ["On z at K=16, dart is better than manual."]


@pytest.mark.parametrize(
    ("dataset", "is_seen"),
    [("ag-news", True), ("SST-2_train", True), ("mnli-mismatched", True), ("trec", False)],
)
def test_a_model_that_was_trained_on_the_task_is_named(runs, dataset, is_seen):
    records = runs("blend", 0.9, dataset=dataset, models=["tiny-mlm", DEBERTA]) + runs(
        "manual", 0.5, dataset=dataset
    )
    text = summary_text(records)
    assert ("but it uses a model that was trained on this task" in text.splitlines()[0]) == is_seen
    assert bool(re.search(f"{DEBERTA} was trained on .* may flatter blend there", text)) == is_seen


def test_methods_that_trained_on_2k_rows_are_named(runs):
    records = runs("blend", k=4, train_rows=16, validation_rows=0) + runs("manual", k=4)
    text = summary_text(records)
    assert "K = 4 (8 labelled rows per class)" in text
    assert "blend got them all as training rows. The others trained on K" in text


def test_a_users_own_report_md_is_kept(runs, tmp_path, caplog):
    (tmp_path / "report.md").write_text("My notes.")
    write_report(runs("manual"), tmp_path)
    assert (read(tmp_path, "report.md"), "report.md is not clozekit's" in caplog.text) == ("My notes.", True)


def test_another_method_can_be_the_reference(cli, study, tmp_path):
    for record in study:
        Store(tmp_path).put(record)
    status, output, _ = cli("report", tmp_path, "--reference", "autoprompt")
    assert status == 0
    for text in (output, page_text(tmp_path)):
        assert "Minus autoprompt" in text
        assert "the first method is the reference" not in text
    assert pd.read_csv(tmp_path / "tables/ranking.csv").verdict.dropna().tolist() == ["better", "better"]
    assert set(pd.read_csv(tmp_path / "tables/differences.csv").reference) == {"autoprompt"}

    before = page_text(tmp_path)
    status, _, errors = cli("report", tmp_path, "--reference", "drat")
    assert (status, page_text(tmp_path)) == (2, before)
    assert "Did you mean 'dart'?" in errors


def test_the_paper_stands_beside_the_cells_that_it_has(folder):
    table = pd.read_csv(folder / "tables/scores-beside-paper.csv").set_index(["k", "method"])
    assert table.paper_mean[16, "manual"] == 0.869
    assert table.paper_mean[20].isna().all()
    assert all(text in page_text(folder) for text in ("86.9 ± 1.6", "RoBERTa-large", "not comparable"))


def test_the_page_gives_prompts_conditions_and_failures(folder):
    text = page_text(folder)
    expected = ['zig "," zag', "It → This", "bad → dire, poor", "good: fine", "Out of memory."]
    expected += ["64 at K=16; 80 at K=20", "400", "tiny-mlm", "float32", "Abacus 3000, cpu, 2 threads"]
    assert [part for part in expected if part not in text] == []
    assert text.count("{text} It was {mask}.") == 1


def test_confusions_count_every_row_of_every_seed(study, folder):
    counts = pd.read_csv(folder / "tables/confusions.csv").query("k == 16 and method == 'dart'")
    mean = results_frame(study).query("k == 16 and method == 'dart'").score.mean()
    assert counts["count"].sum() == 5 * 400
    assert counts.query("true == predicted")["count"].sum() == pytest.approx(5 * 400 * mean)


def test_the_page_needs_no_other_file(folder):
    addresses = re.findall(r'(?:src|href)="([^"]*)', read(folder, "report.html"))
    assert addresses
    assert all(address.startswith(("data:", "#")) for address in addresses)


@pytest.mark.plots
def test_the_same_runs_give_the_same_bytes_whatever_matplotlib_is_set_to(study, folder, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = dict.copy(matplotlib.rcParams)
        write_report(study[::-1], tmp_path)
        assert dict.copy(matplotlib.rcParams) == before
    assert contents(tmp_path) == contents(folder)


@pytest.mark.plots
def test_a_new_report_removes_only_what_an_old_one_wrote(runs, tmp_path):
    write_report(runs("manual", dataset="old"), tmp_path)
    mine = ["plots/scores-mine.svg", "tables/failures.txt", "tables/scores.tex"]  # The last is an edit.
    for name in mine:
        (tmp_path / name).write_text("mine")
    write_report([], tmp_path)
    assert contents(tmp_path).keys() == {".report-files", "report.html", "report.md", "results.csv", *mine}


@pytest.mark.plots
def test_users_text_stays_text(runs, tmp_path):
    text = AWKWARD
    shared = {"dataset": text, "classes": (text, f"@{text}"), "metric": "f1", "notes": [text], "model": text}
    prompt = {"template": text, "triggers": [text, "\ud800"], "verbalizer": {text: [text]}}
    records = runs("broken", error=text, **shared) + runs("_private", dataset=text.upper(), model=text)
    for k in (8, 16):
        records += runs(text, k=k, prompt=prompt, **shared) + runs("_private", k=k, **shared)
    write_report(records, tmp_path)

    assert "script" not in tags_in(read(tmp_path, "report.html"))
    assert text.replace("\x1b", r"\x1b").replace("\n", r"\n") in page_text(tmp_path)
    assert "\x1b" not in summary_text(records)
    assert len(list(tmp_path.glob("plots/*.svg"))) == 3
    for name in contents(tmp_path):
        assert re.fullmatch(r"((tables|plots)/)?[a-z0-9.-]+", name)
        if name.endswith(".csv"):
            cells = [cell for row in csv.reader(read(tmp_path, name).splitlines()) for cell in row]
            assert not any(cell.startswith("=") or is_formula(cell) for cell in cells)
        elif name.endswith(".md"):
            html = MarkdownIt().enable("table").render(read(tmp_path, name))
            assert tags_in(html) <= {
                "table",
                "thead",
                "tbody",
                "tr",
                "th",
                "td",
                "p",
                "strong",
                "ins",
                "ul",
                "li",
                "code",
            }
            assert "| *b* [a](b)" in html
        elif name.endswith(".tex"):
            body = read(tmp_path, name).partition("\n")[2]
            assert r"\textbackslash{}input\{a\} \& 5\%" in body
            assert r"\input" not in body.lower()
        elif name.endswith(".svg"):
            words = "".join(ElementTree.parse(tmp_path / name).getroot().itertext())
            assert "=1+1 <script>" in words.lower()
            assert "_private" in words


def test_many_classes_give_the_commonest_mistakes(runs, tmp_path):
    classes = [f"intent {number}" for number in range(77)]
    write_report(runs("manual", classes=classes, metric="macro_f1", seeds=[1]), tmp_path)
    assert len(re.findall(r"intent \d+ → intent \d+", page_text(tmp_path))) == 8
    assert "Only one method has results" in page_text(tmp_path)
    assert "RoBERTa" not in page_text(tmp_path)


def test_a_study_in_which_every_run_failed(runs, tmp_path):
    records = runs("manual", error="No such model.")
    write_report(records, tmp_path)
    assert pd.read_csv(tmp_path / "results.csv").empty
    assert "K=16, seed 13, 21, 42" in page_text(tmp_path)
    assert summary_text(records).startswith("No run has finished")


def test_without_manual_the_first_method_is_the_reference(runs):
    text = summary_text(runs("tfidf", 0.99) + runs("finetune", 0.5))
    assert "Minus finetune" in text
    assert "the first method is the reference" in text
    assert "fewer than five seeds" in text


def test_uneven_seeds_are_said(runs):
    text = summary_text(
        runs("manual") + runs("finetune") + runs("dart", seeds=[13]) + runs("mine", seeds=[7])
    )
    assert text.count("(1 seed)") == 2
    assert re.search(r"dart .* too few seeds .* start with 5 seeds", text)
    assert re.search(r"mine .* no runs to pair", text)


def test_a_note_names_the_runs_that_it_applies_to(runs):
    grid = Grid(run for name in "ab" for k in (8, 16) for run in runs("manual", dataset=name, k=k, seeds=[1]))
    a8, a16, _, b16 = grid.records
    assert scope(grid, grid.records) == "all runs"
    assert scope(grid, [a8, a16]) == "a"
    assert scope(grid, [b16]) == "b; K = 16"
    assert scope(grid, [a8, b16]) == "2 of 4 runs"


def test_a_summary_needs_neither_torch_nor_matplotlib():
    script = "import sys, clozekit.report as report; report.summary_text([]); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert modules & {"torch", "matplotlib", "clozekit.report"} == {"clozekit.report"}
