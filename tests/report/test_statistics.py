from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from clozekit.metrics import multi_label_scores, scores
from clozekit.study.analysis.comparisons import rank
from clozekit.study.analysis.grid import Column, Grid, Setting
from clozekit.study.analysis.statistics import Difference, PairedRuns, paired_difference


@pytest.mark.parametrize("metric", ["accuracy", "f1", "macro_f1"])
def test_variances_match_leaving_out_each_row_in_turn(metric):
    rng = np.random.default_rng(1)
    gold = np.append(rng.integers(3, size=19), 3)  # Class 3 vanishes with its only row.
    method, reference = rng.integers(3, size=(2, 2, 3, 20))

    def by_seed(rows):
        score = np.vectorize(lambda run: scores(gold[rows], run[rows], 5, 1)[metric], signature="(n)->()")
        return (score(method) - score(reference)).mean(axis=0)

    without = [by_seed(np.arange(20) != row).mean() for row in range(20)]
    found = paired_difference([PairedRuns(metric, 5, 1, gold, method, reference)])
    assert found.mean == pytest.approx(by_seed(slice(None)).mean())
    assert found.seed_variance == pytest.approx(by_seed(slice(None)).var(ddof=1) / 3)
    assert found.test_variance == pytest.approx(19 * np.var(without) + 2 / 20**2)


@pytest.mark.parametrize("metric", ["accuracy", "micro_f1", "macro_f1"])
def test_a_multi_label_row_is_left_out_with_all_its_labels(metric):
    rng = np.random.default_rng(1)
    gold = rng.random((20, 4)) < [0.5, 0.3, 0.2, 0]
    method, reference = gold ^ (rng.random((2, 2, 3, 20, 4)) < [0.2, 0.2, 0.2, 0])
    gold[0, 3] = True  # Class 3 vanishes with its only row.

    def by_seed(rows):
        score = np.vectorize(
            lambda run: multi_label_scores(gold[rows], run[rows])[metric], signature="(n,c)->()"
        )
        return (score(method) - score(reference)).mean(axis=0)

    without = [by_seed(np.arange(20) != row).mean() for row in range(20)]
    found = paired_difference([PairedRuns(metric, 4, None, gold, method, reference)])
    assert found.mean == pytest.approx(by_seed(slice(None)).mean())
    assert found.test_variance == pytest.approx(19 * np.var(without) + 2 / 20**2)


def test_with_an_exact_test_set_it_is_the_paired_t_test():
    gaps = np.array([0.02, 0.05, 0.01, 0.04])
    found = Difference(gaps.mean(), 4, gaps.var(ddof=1) / 4, test_rows=100, test_variance=0)
    expected = ttest_1samp(gaps, 0)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_clean_sweep_of_a_few_rows_is_no_finding(rows):
    gold = np.arange(rows) % 2
    right, wrong = np.tile(gold, (1, 5, 1)), np.tile(1 - gold, (1, 5, 1))
    assert paired_difference([PairedRuns("accuracy", 2, None, gold, right, wrong)]).p_value > 0.05


def gap(mean, seed_error=0.005, test_error=0.003, seeds=5):
    return Difference(mean, seeds, seed_error**2, 1000, test_error**2, family=3)


@pytest.mark.parametrize(
    ("difference", "verdict"),
    [
        (gap(0.2), "better"),
        (gap(-0.2), "worse"),
        (gap(0.03), "probably better"),
        (gap(-0.03), "probably worse"),
        (gap(0.001, seed_error=0.001), "no practical difference"),
        (gap(0.01, seed_error=0.0001, test_error=0.001), "no practical difference"),
        (gap(-0.05, seed_error=0.03), "too few seeds"),
        (gap(0.03, test_error=0.05), "too few test rows"),
    ],
)
def test_each_verdict(difference, verdict):
    assert difference.verdict == verdict
    assert (difference.corrected_p < 0.05) == (verdict in ("better", "worse"))


@pytest.mark.parametrize(
    ("difference", "verdict"),
    [
        (gap(-0.05, 0.03), "worse"),
        (gap(0, 0.01), "no practical difference"),
        (gap(0.05, 0.01, 0.04), "better"),
    ],
)
def test_the_advised_seeds_and_rows_settle_a_gap_that_holds(difference, verdict):
    seeds, times = difference.to_settle
    larger = gap(
        difference.mean,
        (difference.seed_variance * 5 / seeds) ** 0.5,
        (difference.test_variance / times) ** 0.5,
        seeds,
    )
    assert (difference.is_settled, larger.verdict) == (False, verdict)


def test_runs_are_paired_on_their_common_seeds(runs):
    manual, dart = runs("manual", seeds=[1, 2, 3]), runs("dart", seeds=[4, 3, 2])
    [found] = rank(Grid(manual + dart)).comparisons
    assert found.difference.seeds == 2
    gaps = dart[1].score - manual[2].score, dart[2].score - manual[1].score
    assert found.difference.mean == pytest.approx(np.mean(gaps))


def test_one_seed_is_too_few_however_large_the_gap(runs):
    [found] = rank(Grid(runs("manual", 0.5, seeds=[1]) + runs("dart", 1.0, seeds=[1]))).comparisons
    assert (found.difference.verdict, found.difference.interval) == ("too few seeds", None)


def test_identical_predictions_have_no_practical_difference(runs):
    manual = runs("manual")
    [found] = rank(Grid(manual + [replace(run, method="copy") for run in manual])).comparisons
    assert (found.difference.verdict, found.difference.corrected_p) == ("no practical difference", 1)


def test_the_reference_is_manual_of_the_same_model(runs):
    records = runs("tfidf", model="")
    for model in "ab":
        records += runs("manual", model=model) + runs("dart", model=model)
    assert {found.column: found.reference for found in rank(Grid(records)).comparisons} == {
        ("dart", "a"): ("manual", "a"),
        ("dart", "b"): ("manual", "b"),
        ("manual", "b"): ("manual", "a"),
        ("tfidf", ""): ("manual", "a"),
    }


def test_the_average_skips_a_setting_of_one_seed_and_has_an_error_rate_of_its_own(runs):
    records = []
    for k, seeds in {8: [1, 2, 3], 16: [1, 2, 3], 32: [1]}.items():
        records += runs("manual", 0.6, k=k, seeds=seeds) + runs("dart", 0.9, k=k, seeds=seeds)
    average, first, second, _ = rank(Grid(records)).comparisons
    assert [setting.k for setting in average.settings] == [8, 16]
    assert average.difference.mean == pytest.approx((first.difference.mean + second.difference.mean) / 2)
    assert (average.difference.family, first.difference.family) == (1, 3)
    assert (average.difference.verdict, average.wins) == ("better", 6)


def test_columns_follow_the_paper_and_name_a_model_only_where_they_must(runs):
    methods = "blend", "manual", "dart", "autoprompt", "finetune"
    grid = Grid([run for method in methods for run in runs(method)] + runs("dart", model="big"))
    labels = ["finetune", "autoprompt", "dart (big)", "dart (tiny-mlm)", "manual", "blend"]
    assert [grid.label(column) for column in grid.columns] == labels


def test_tied_means_share_a_rank(runs):
    grid = Grid(runs("a", 2.0, model="") + runs("b", 2.0, model="") + runs("c", 0.5, model=""))
    assert grid.ranks(Setting("reviews", 16)) == {Column("a", ""): 1, Column("b", ""): 1, Column("c", ""): 3}
