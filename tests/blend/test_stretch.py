import pytest
import torch

from clozekit.blend.ridge import ViewFeatures, fit_ridge, fit_stretch, joined


def two_clusters(count, seed):
    """The classes differ along one direction of 200, and the others are noise."""
    targets = torch.arange(count) % 2
    rows = torch.randn(count, 200, generator=torch.Generator().manual_seed(seed))
    rows[:, 0] += 4 * targets
    return rows, targets


def stretch_of(rows):
    return fit_stretch(joined([rows], [rows.mean(0)]), strength=1)


def test_unlabelled_rows_show_a_few_labels_where_to_look():
    stretch, (rows, targets), (test, gold) = (
        stretch_of(two_clusters(600, 0)[0]),
        two_clusters(8, 1),
        two_clusters(2000, 2),
    )
    plain, stretched = (
        (
            fit_ridge([ViewFeatures(rows)], targets, torch.ones(8), 2, each).head([test.numpy()]).argmax(1)
            == gold.numpy()
        ).mean()
        for each in (None, stretch)
    )
    assert stretched > plain + 0.03


def test_the_head_reads_plain_rows_as_a_regression_on_stretched_ones_would():
    stretch, (rows, targets), (test, _) = (
        stretch_of(two_clusters(100, 0)[0]),
        two_clusters(8, 1),
        two_clusters(5, 2),
    )
    known, new = (stretch(joined([each], [rows.mean(0)])) for each in (rows, test))
    known, new = known - known.mean(0), new - known.mean(0)
    expected = new @ known.T @ torch.linalg.solve(known @ known.T + 0.5 * torch.eye(8), targets - 0.5)
    scores = fit_ridge([ViewFeatures(rows)], targets, torch.ones(8), 2, stretch).head([test.numpy()])
    assert (scores[:, 1] - scores[:, 0]) / 2 == pytest.approx(expected.numpy(), abs=1e-5)


def test_stretching_keeps_the_mean_squared_length():
    rows = two_clusters(100, 0)[0]
    assert fit_stretch(rows, 1)(rows).norm().item() == pytest.approx(rows.norm().item(), rel=1e-4)


@pytest.mark.parametrize("rows", [torch.eye(3), torch.zeros(50, 8), torch.eye(2).repeat(25, 4)])
def test_few_or_repeated_rows_stretch_nothing(rows):
    assert fit_stretch(rows, 1) is None
