"""The cutoffs, on simulated answers whose chances of being right are known."""

import numpy as np
import pytest
from scipy.stats import binom

from clozekit.errors import InputError
from clozekit.methods.base.accuracy import (
    HeldOut,
    cutoff_state,
    evidence_of,
    held_out_accuracy,
    untested_evidence,
)
from clozekit.runtime.cutoff import choose_cutoff


def held_out(confidence, right, labels=None, audit=None):
    """By default three rows in four are of one class, as rows that were drawn at random might be."""
    labels = (np.arange(len(right)) % 4 == 0).astype(int) if labels is None else np.array(labels)
    audit = np.zeros(len(right), bool) if audit is None else np.array(audit)
    return HeldOut(np.array(confidence), np.where(right, labels, 1 - labels).tolist(), labels.tolist(), audit)


def cutoff(confidence, right, target=0.95, strict=False, **more):
    return choose_cutoff(evidence_of(held_out(confidence, right, **more), len(right)), target, strict)


def all_right(rows):
    return np.linspace(0.8, 0.99, rows), np.ones(rows, bool)


def simulated(rows, runs, chance, strict=False):
    """Each run's true accuracy and coverage at a target of 90%, with confidence uniform from 0.5 to 1."""
    rng, population = np.random.RandomState(0), np.linspace(0.5, 1, 2000)
    found = []
    for confidence in rng.uniform(0.5, 1, (runs, rows)):
        lowest = cutoff(confidence, rng.rand(rows) < chance(confidence), 0.9, strict).confidence
        passing = population[population >= lowest]
        found.append((chance(passing).mean() if len(passing) else 1, len(passing) / len(population)))
    return np.array(found).T


def test_it_takes_59_right_answers_to_prove_95_per_cent():
    proven = cutoff(*all_right(59), strict=True)
    assert (proven.coverage, proven.confidence, proven.labels_needed) == (1, 0.8, 0)
    assert "59 held-out rows prove 95%" in proven.message
    for rows in 16, 58:
        short = cutoff(*all_right(rows), strict=True)
        assert (short.coverage, short.accuracy, short.labels_needed) == (0, None, 59 - rows)
        assert f"at least {59 - rows} more labelled row" in short.message


def test_the_strict_cutoff_stops_where_the_binomial_test_does():
    confidence, right = np.linspace(0.99, 0.6, 400), np.arange(400) < 200
    passed = round(400 * cutoff(confidence, right, strict=True).coverage)
    assert binom.cdf(passed - 200, passed, 0.05) <= 0.05 < binom.cdf(passed - 199, passed + 1, 0.05)


def test_the_strict_cutoff_seldom_falls_short():
    accuracy, coverage = simulated(600, 100, lambda confidence: confidence, strict=True)
    assert (accuracy < 0.9).mean() <= 0.05
    assert coverage.mean() > 0.1


@pytest.mark.parametrize(
    ("rows", "chance", "least_coverage"),
    [
        (50, lambda confidence: confidence, 0.05),
        (1000, lambda confidence: confidence, 0.33),
        (1000, lambda confidence: confidence**2, 0.12),
        (200, lambda confidence: 0.97 + 0 * confidence, 0.95),
    ],
    ids=["few rows", "many rows", "overconfident", "timid"],
)
def test_the_estimate_reaches_the_target_on_average(rows, chance, least_coverage):
    accuracy, coverage = simulated(rows, 20, chance)
    assert np.average(accuracy, weights=coverage) > 0.89
    assert coverage.mean() > least_coverage


def test_the_estimate_says_that_it_is_one():
    found = cutoff(*all_right(24), 0.85)
    assert found.coverage > 0.5
    assert "is an estimate, from 24 held-out rows" in found.message
    assert "Proving 90% takes at least 5 more" in cutoff(*all_right(24), 0.9).message


def test_sixteen_right_answers_may_be_luck():
    assert cutoff(*all_right(16), 0.9).coverage == 0


def test_a_target_out_of_reach_gets_a_reason_and_a_target_that_works():
    confidence, right = np.linspace(0.9, 0.5, 300), np.arange(300) % 3 > 0
    found = cutoff(confidence, right)
    assert (found.coverage, found.labels_needed) == (0, None)
    assert "right on 67% of them" in found.message
    lower = int(found.message.partition("lower the target: at ")[2].partition("%")[0])
    assert cutoff(confidence, right, lower / 100).coverage >= 0.5


def test_the_labels_that_a_proof_needs_are_those_of_the_test_that_failed():
    """The 40 surest rows would prove 90% by themselves, but the first test is of 100, with 9 errors."""
    confidence, right = np.linspace(0.99, 0.91, 200), ~np.isin(np.arange(200), range(50, 200, 6))
    needed = cutoff(confidence, right, 0.9, strict=True).labels_needed
    assert needed is None or needed > 1000

    right = ~np.isin(np.arange(200), range(50, 100, 9))
    assert 20 < cutoff(confidence, right, 0.9, strict=True).labels_needed < 200
    assert cutoff(np.repeat(confidence, 2), np.repeat(right, 2), 0.9, strict=True).coverage > 0


@pytest.mark.parametrize("audit_rows_are_right", [True, False])
def test_audit_rows_decide_whatever_the_picked_rows_say(audit_rows_are_right):
    confidence, audit = np.linspace(0.99, 0.9, 200), np.arange(200) % 5 == 0
    right = (audit == audit_rows_are_right) | (np.arange(200) % 3 > 0)
    found = cutoff(confidence, right, 0.9, strict=audit_rows_are_right, audit=audit)
    assert found.coverage == audit_rows_are_right
    assert "40 audit rows" in found.message

    rows = held_out(confidence, right, audit=audit)
    stated = held_out_accuracy(cutoff_state(evidence_of(rows, 200), False, rows))
    assert (stated.accuracy, stated.rows, stated.basis) == (right[audit].mean(), 40, "40 audit rows")


@pytest.mark.parametrize("strict", [False, True])
def test_even_rows_allow_for_a_sheet_that_is_mostly_of_the_hardest_class(strict):
    confidence, labels = np.linspace(0.99, 0.9, 600), np.arange(600) % 2
    right = np.arange(600) % 8 != 7
    assert cutoff(confidence, right, 0.8, strict, labels=labels, audit=[True] * 600).coverage == 1
    found = cutoff(confidence, right, 0.8, strict, labels=labels)
    assert found.coverage < 0.2
    assert "--audit-only" in found.message


def test_a_proof_takes_twice_as_many_even_rows():
    short = cutoff(*all_right(100), strict=True, labels=np.arange(100) % 2)
    assert (short.coverage, short.labels_needed) == (0, 17)


def test_a_model_that_no_label_has_tested_is_not_taken_at_its_word():
    found = choose_cutoff(untested_evidence(np.full(500, 0.999)), 0.9)
    assert found.coverage == 0
    assert "clozekit suggest" in found.message


def test_rows_of_equal_confidence_pass_together():
    assert cutoff(np.ones(200), np.arange(200) < 150).coverage == 0


@pytest.mark.parametrize("target", [0, 1, 95, float("nan"), "0.9", None])
def test_a_target_must_be_a_share(target):
    with pytest.raises(InputError, match="above 0 and below 1"):
        cutoff(*all_right(4), target)


@pytest.mark.parametrize(("target", "coverage"), [(5e-324, 1), (1 - 1e-16, 0)])
def test_a_target_at_the_edge_of_its_range(target, coverage):
    assert cutoff(*all_right(100), target, strict=True).coverage == coverage
