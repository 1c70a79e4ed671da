"""How often verdicts on simulated studies are wrong. Run this file for the tables in docs/statistics.md."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pytest

from clozekit.study.analysis.statistics import ALPHA, NEGLIGIBLE, Difference, PairedRuns, paired_difference

NOISES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: 1 - rng.standard_exponential(shape),
    "collapse": lambda rng, shape: (0.2 - (rng.random(shape) < 0.2)) / 0.4,
}
"""Each has a mean of 0 and a standard deviation of 1."""


@dataclass(frozen=True)
class Case:
    """Some methods and a reference, which is right on 70% of the rows on average."""

    methods: int = 3
    datasets: int = 3
    ks: int = 1
    rows: int = 300
    gap: float = 0.0
    spread: float = 0.04
    reference_spread: float = 0.04
    noise: str = "normal"
    is_shared: bool = False
    """Whether a seed is as lucky in one setting as in every other."""

    def draw(self, trials, seeds):
        """Return the right answers, by [trial, method, data set, K, seed, row], the reference's first."""
        rng = np.random.default_rng(0)
        shape = trials, self.methods, *((1, 1) if self.is_shared else (self.datasets, self.ks)), seeds, 1
        reference = self.reference_spread * rng.standard_normal((trials, 1, *shape[2:]))
        skill = 0.7 + np.hstack([reference, self.gap + self.spread * NOISES[self.noise](rng, shape)])
        # On three rows in ten, each method has its own luck, which it keeps under every seed.
        rows = self.datasets, 1, 1, self.rows
        own, common = (rng.random((trials, count, *rows), np.float32) for count in (self.methods + 1, 1))
        luck = np.where(np.arange(self.rows) % 10 < 3, own, common)
        return np.repeat(luck < skill.astype(np.float32), self.ks if self.is_shared else 1, axis=3)


def differences(right, against=None):
    """Return the `Difference` in accuracy of each other method from each trial's `against`."""
    trials, columns, datasets, _, seeds, rows = right.shape
    against = np.zeros(trials, int) if against is None else against
    others = (against[:, None] + np.arange(1, columns)) % columns
    by_seed, by_row = (
        means[np.arange(trials)[:, None], others] - means[np.arange(trials), against, None]
        for means in (right.mean((2, 3, 5), np.float32), right.mean((3, 4), np.float32))
    )
    test_variance = (by_row.var(-1, ddof=1) / rows + 2 / rows**2).sum(-1) / datasets**2
    seed_variance = by_seed.var(-1, ddof=1) / seeds
    return Difference(by_seed.mean(-1), seeds, seed_variance, rows, test_variance, 1.0, datasets, columns - 1)


def error_rates(case, trials, seeds):
    """Return the shares of studies with a firm verdict, of any directed verdicts, and of a best method."""
    right = case.draw(trials, seeds)
    verdicts = differences(right).verdicts()
    leads = differences(right, right.mean((2, 3, 4, 5), np.float32).argmax(1)).verdicts()
    return (
        np.isin(verdicts, ["better", "worse"]).any(1).mean(),
        np.isin(verdicts, ["better", "worse", "probably better", "probably worse"]).mean(),
        (leads == "worse").all(1).mean(),
    )


def share_called(verdicts, case, trials, seeds):
    return np.isin(differences(case.draw(trials, seeds)).verdicts(), verdicts)


def share_settled(case, trials, seeds):
    """Return the share of unsettled comparisons that the advised number of seeds then settles."""
    right = case.draw(trials, 100)
    first, settled = differences(right[..., :seeds, :]), []
    for trial, method in np.ndindex(first.mean.shape):
        arrays = "mean", "seed_variance", "test_variance"
        one = replace(first, **{name: float(getattr(first, name)[trial, method]) for name in arrays})
        if not one.is_settled and one.to_settle and one.to_settle[1] == 1:
            verdict = differences(right[[trial], ..., : one.to_settle[0], :]).verdicts()[0, method]
            settled.append(verdict in ("better", "worse", "no practical difference"))
    return np.mean(settled)


ONE, UNEQUAL = Case(methods=1, datasets=1), {"spread": 0.08, "reference_spread": 0.02}
CASES = {
    "Three methods on three data sets": Case(),
    "One method on one data set": ONE,
    "The same, with no seed noise": replace(ONE, spread=0, reference_spread=0),
    "Nine methods on one data set": Case(methods=9, datasets=1),
    "Four values of K, a seed as lucky in all": Case(datasets=1, ks=4, is_shared=True),
    "Three data sets, a seed as lucky in all": Case(is_shared=True),
    "Unequal variances": Case(**UNEQUAL),
    "Skew": Case(**UNEQUAL, noise="skewed"),
    "Skew, one method on one data set": replace(ONE, **UNEQUAL, noise="skewed"),
    "Skew, nine methods on one data set": Case(methods=9, datasets=1, **UNEQUAL, noise="skewed"),
}
COLLAPSE = Case(spread=0.12, reference_spread=0.02, noise="collapse")
COLLAPSES = {
    "Collapse": COLLAPSE,
    "Collapse, one method on one data set": replace(COLLAPSE, methods=1, datasets=1),
}
JUST_TOO_FAR = Case(rows=3000, gap=NEGLIGIBLE, spread=0.01, reference_spread=0.005, noise="skewed")


def allowed(trials):
    """5%, and the error of the simulation itself."""
    return ALPHA + 2.5 * np.sqrt(ALPHA * (1 - ALPHA) / trials)


def test_the_simulation_finds_the_differences_that_a_study_does():
    right = Case(methods=1, ks=2).draw(1, 3)
    gold = np.ones(right.shape[-1], int)
    by_dataset = zip(right[0, 1].astype(int), right[0, 0].astype(int), strict=True)
    found = paired_difference([PairedRuns("accuracy", 2, None, gold, *runs) for runs in by_dataset])
    simulated = {name: np.asarray(value).item() for name, value in asdict(differences(right)).items()}
    assert simulated == pytest.approx(asdict(found), rel=1e-3)


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("case", CASES)
def test_equal_methods_are_seldom_called_different(case, seeds):
    rates = error_rates(CASES[case], 600, seeds)
    assert max(rates) <= allowed(600)


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("case", COLLAPSES)
def test_a_method_that_sometimes_collapses_seldom_gets_a_false_firm_verdict(case, seeds):
    firm, _, best = error_rates(COLLAPSES[case], 600, seeds)
    assert max(firm, best) <= allowed(600)


def test_a_gap_that_matters_is_seldom_called_no_practical_difference():
    assert share_called(["no practical difference"], JUST_TOO_FAR, 200, 5).any(1).mean() <= allowed(200)
    assert share_called(["no practical difference"], replace(JUST_TOO_FAR, gap=0), 50, 5).mean() > 0.5


def test_a_real_difference_is_found():
    assert share_called(["better"], Case(gap=0.1), 200, 5).mean() > 0.7


def test_the_advised_seeds_usually_settle_it():
    assert share_settled(Case(gap=-0.08), 30, 3) > 0.6


@pytest.mark.parametrize(("metric", "shares"), [("f1", [0.8, 0.2]), ("macro_f1", [0.6, 0.3, 0.1])])
def test_intervals_of_f1_cover_the_truth(metric, shares):
    rng, missed = np.random.default_rng(0), []
    for reference, method in replace(ONE, spread=0.01, reference_spread=0.01).draw(200, 5)[:, :, 0]:
        gold = rng.choice(len(shares), ONE.rows, p=shares)
        answers = (np.where(right, gold, (gold + 1) % len(shares)) for right in (method, reference))
        low, high = paired_difference([PairedRuns(metric, len(shares), 1, gold, *answers)]).interval
        missed.append(not low <= 0 <= high)
    assert np.mean(missed) <= allowed(200)


if __name__ == "__main__":
    TRIALS, SEEDS = 4000, (2, 3, 5, 10)

    def show(title, rates):
        print(f"| {title} |", " | ".join(f"{100 * rate:.1f}" for rate in rates), "|", flush=True)

    for title, case in (CASES | COLLAPSES).items():
        firm, probable, best = zip(*(error_rates(case, TRIALS, seeds) for seeds in SEEDS), strict=True)
        show(title, [*firm, max(probable), max(best)])
    equivalent = ["no practical difference"]
    show(
        "2 points, called none",
        [share_called(equivalent, JUST_TOO_FAR, 500, n).any(1).mean() for n in SEEDS],
    )
    for gap in 0.05, 0.1, 0.2:
        for called in ["better"], ["better", "probably better"]:
            show(
                f"{gap} | {called[-1]}", [share_called(called, Case(gap=gap), 1000, n).mean() for n in SEEDS]
            )
    show("Settled from 3 seeds", [share_settled(Case(gap=gap), 200, 3) for gap in (0, 0.05, 0.1)])
