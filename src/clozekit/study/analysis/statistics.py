"""The difference between two methods, its uncertainty from seeds and test rows, and its verdict."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import exp, inf, log

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from clozekit.metrics import confusion, from_margins
from clozekit.study.scorers import FROM_COUNTS, SHARES, Scorer

ALPHA = 0.05
NEGLIGIBLE = 0.02
"""A smaller difference in score is of no practical use."""
UNSEEN_SPREAD = 0.08
"""A standard deviation from seed to seed that "better" and "worse" allow for, beyond the one observed.

Bad seeds are rare and far from the rest, so a few seeds often miss them and look both high and steady.
This much holds the error rate where one run in five ends 30 points lower.
"""
FEWEST_SEEDS, MOST_SEEDS = 5, 100
"""The range of what a report advises."""
SMALLEST_P = 1e-12
GROUPS = 30
"""How many times the jackknife calls a metric of scikit-learn's for each run."""


@dataclass(frozen=True)
class PairedRuns:
    """Two methods' predictions on one test set. Both arrays are [K, seed, test row] of class indices.

    In a multi-label task, they and `gold` have a further axis, of a boolean for each class. For a metric of
    probabilities, they have a further axis of those.
    """

    metric: str
    n_classes: int
    positive: int | None
    gold: NDArray
    method: NDArray
    reference: NDArray


@dataclass(frozen=True)
class Difference:
    """A method's mean score minus its reference's, and the two parts of that mean's variance."""

    mean: float
    seeds: int
    seed_variance: float
    test_rows: int
    """Or the groups of them, where the jackknife leaves out a group at a time."""
    test_variance: float
    largest: float = 1.0
    """No difference in the metric can be larger."""
    datasets: int = 1
    family: int = 1
    """How many comparisons share the error rate `ALPHA`, by Bonferroni's correction."""

    @cached_property
    def verdict(self) -> str:
        """As `verdicts`, or "too few test rows" if they are most of the doubt and no seeds would do."""
        verdict = str(self.verdicts())
        is_mostly_rows = self._margin(ALPHA) > 2**0.5 * replace(self, test_variance=0)._margin(ALPHA)
        if verdict == "too few seeds" and (is_mostly_rows or self.test_rows == 1):
            return verdict if self.to_settle and self.to_settle[1] == 1 else "too few test rows"
        return verdict

    def verdicts(self) -> NDArray[np.str_]:
        """Return the verdict as an array, so that the mean and variances may be those of many studies."""
        alpha = ALPHA / self.family
        firm, probable = self._cautious()._margin(alpha), self._margin(ALPHA)
        conditions = {
            "no practical difference": abs(self.mean) + self._margin(alpha) < NEGLIGIBLE,
            "better": self.mean > firm,
            "worse": self.mean < -firm,
            "probably better": self.mean > probable,
            "probably worse": self.mean < -probable,
        }
        return np.select(list(conditions.values()), list(conditions), "too few seeds")

    @property
    def is_settled(self) -> bool:
        return self.verdict in ("better", "worse", "no practical difference")

    @cached_property
    def to_settle(self) -> tuple[int, int] | None:
        """The seeds, and the multiple of the test rows, that would settle it if the estimates hold."""
        if self.interval is None:
            return None
        alpha = ALPHA / self.family
        for times in 1, 2, 4, 8, 16:
            for seeds in range(max(FEWEST_SEEDS, self.seeds + (times == 1)), MOST_SEEDS + 1):
                larger = replace(
                    self,
                    seeds=seeds,
                    seed_variance=self.seed_variance * self.seeds / seeds,
                    test_variance=self.test_variance / times,
                )
                # The mean will move as seeds are added. Four times in five, it moves the wrong way by less.
                size, drift = abs(self.mean), 0.84 * larger.seed_variance**0.5
                if (
                    size - drift > larger._cautious()._margin(alpha)
                    or size + drift + larger._margin(alpha) < NEGLIGIBLE
                ):
                    return seeds, times
        return None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval. One seed, or one test row, says nothing of the spread, and gives none."""
        if min(self.seeds, self.test_rows) < 2:
            return None
        margin = self._margin(ALPHA)
        return max(self.mean - margin, -self.largest), min(self.mean + margin, self.largest)

    @property
    def p_value(self) -> float:
        """The smallest error rate at which the interval leaves out zero."""

        def slack(log_alpha: float) -> float:
            return self._margin(exp(log_alpha)) - abs(self.mean)

        if self.interval is None or slack(0) >= 0:
            return 1.0
        if slack(log(SMALLEST_P)) <= 0:
            return SMALLEST_P
        return exp(brentq(slack, log(SMALLEST_P), 0, xtol=1e-9))

    @property
    def corrected_p(self) -> float:
        """Under `ALPHA` where the difference is large enough to be called better or worse."""
        return min(1.0, self.family * self._cautious().p_value)

    def _cautious(self) -> "Difference":
        # It joins the test variance because it is assumed, not estimated from the few seeds.
        return replace(
            self, test_variance=self.test_variance + UNSEEN_SPREAD**2 / (self.datasets * self.seeds)
        )

    def _margin(self, alpha: float) -> float:
        # Each variance keeps its own t quantile (Banerjee's interval). Pooling the degrees of freedom, as
        # Welch does, is overconfident whenever two or three seeds happen to agree.
        t_seeds, t_rows = stdtrit([self.seeds - 1, self.test_rows - 1], alpha / 2)
        return (t_seeds**2 * self.seed_variance + t_rows**2 * self.test_variance) ** 0.5


def paired_difference(test_sets: Sequence[PairedRuns]) -> Difference:
    """The mean difference over every K of every test set. All must list the same seeds in the same order."""
    settings = sum(len(runs.method) for runs in test_sets)
    seeds = test_sets[0].method.shape[1]
    by_seed, test_variance, fewest_parts = np.zeros(seeds), 0.0, inf
    for runs in test_sets:
        rows = len(runs.gold)
        jackknife: Callable[..., tuple[float, NDArray]] = (
            _multi_label_jackknife if runs.gold.ndim == 2 else _jackknife
        )
        parts = rows
        if runs.metric not in FROM_COUNTS:
            jackknife, parts = _grouped_jackknife, min(rows, GROUPS)
        fewest_parts = min(fewest_parts, parts)
        # All runs share the test set, so the jackknife leaves a row out of all of them at once.
        without_row = np.zeros(parts)
        for sign, predictions in ((1, runs.method), (-1, runs.reference)):
            for k, seed in np.ndindex(predictions.shape[:2]):
                score, scores_without_row = jackknife(runs, predictions[k, seed])
                by_seed[seed] += sign * score / settings
                without_row += sign * scores_without_row / (settings * seeds)
        # A tiny test set can show no variance, so add that of two rows on which each method wins once.
        small_sample = 2 * (len(runs.method) / settings / rows) ** 2
        test_variance += (parts - 1) * without_row.var() + small_sample
    return Difference(
        mean=float(by_seed.mean()),
        seeds=seeds,
        seed_variance=float(by_seed.var(ddof=1) / seeds) if seeds > 1 else 0.0,
        test_rows=int(fewest_parts),
        test_variance=float(test_variance),
        largest=1.0 if all(runs.metric in SHARES for runs in test_sets) else inf,
        datasets=len(test_sets),
    )


def _jackknife(runs: PairedRuns, predicted: NDArray) -> tuple[float, NDArray]:
    """A run's score, and its score with each test row left out in turn."""
    matrix = confusion(runs.gold, predicted, runs.n_classes)
    hits, actual, claimed = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    score = float(from_margins(runs.metric, hits, actual, claimed, runs.positive))
    if len(predicted) == 1:
        return score, np.array([score])
    # Rows in one cell of the confusion matrix are alike, so each occupied cell is scored only once.
    truths, guesses = matrix.nonzero()
    classes = np.arange(runs.n_classes)
    truth, guess = truths[:, None] == classes, guesses[:, None] == classes
    by_cell = np.zeros(matrix.shape)
    by_cell[truths, guesses] = from_margins(
        runs.metric, hits - (truth & guess), actual - truth, claimed - guess, runs.positive
    )
    return score, by_cell[runs.gold, predicted]


def _multi_label_jackknife(runs: PairedRuns, predicted: NDArray) -> tuple[float, NDArray]:
    """As `_jackknife`. A row is left out with all of its labels."""
    if runs.metric == "accuracy":
        # An exact match is all or nothing, so the whole set of labels counts as one class.
        is_right = (runs.gold == predicted).all(axis=1, keepdims=True)
        by_row = is_right, np.ones_like(is_right), np.ones_like(is_right)
    else:
        by_row = runs.gold & predicted, runs.gold, predicted
    hits, actual, claimed = (counts.sum(axis=0) for counts in by_row)
    score = float(from_margins(runs.metric, hits, actual, claimed, None))
    if len(predicted) == 1:
        return score, np.array([score])
    return score, from_margins(runs.metric, hits - by_row[0], actual - by_row[1], claimed - by_row[2], None)


def _grouped_jackknife(runs: PairedRuns, answers: NDArray) -> tuple[float, NDArray]:
    """For any metric: a run's score, and its score with each group of test rows left out in turn."""
    # scikit-learn's metrics are slow, and a run is in several comparisons. Arrays key a cache as bytes.
    arrays = pickle.dumps((runs.gold, answers))
    return _scores_by_group(Scorer(runs.metric, runs.n_classes, runs.positive), arrays)


@lru_cache(maxsize=1024)
def _scores_by_group(scorer: Scorer, arrays: bytes) -> tuple[float, NDArray]:
    gold, answers = pickle.loads(arrays)
    score, groups = scorer(gold, answers), min(len(gold), GROUPS)
    if groups == 1:
        return score, np.array([score])
    group = np.random.RandomState(0).permutation(len(gold)) % groups
    # A score such as ROC AUC is undefined once a rare class has gone with its group.
    return score, np.array(
        [scorer(gold[group != g], answers[group != g], undefined=score) for g in range(groups)]
    )
