import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional as F

from clozekit.blend import ridge
from clozekit.blend.calibration import Calibration, fit_calibration, prior_calibration
from clozekit.blend.ridge import NameTrust, ViewFeatures

CLASSES, WIDTH = 4, 30
MEANS = torch.randn(CLASSES, WIDTH, generator=torch.Generator().manual_seed(0))


def sample(rows, noise, seed):
    targets = torch.arange(rows) % CLASSES
    return MEANS[targets] + noise * torch.randn(
        rows, WIDTH, generator=torch.Generator().manual_seed(seed)
    ), targets


def scores(fit, features):
    return torch.from_numpy(fit.head([features.numpy()]))


def fitted(rows, noise, names=None, seed=1, weights=None):
    features, targets = sample(rows, noise, seed)
    weights = torch.ones(rows) if weights is None else weights
    return ridge.fit_ridge([ViewFeatures(features, names, NameTrust(0.2))], targets, weights, CLASSES)


@pytest.mark.parametrize("rows", [12, 60])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_it_is_ridge_regression_and_its_left_out_scores_are_those_of_real_refits(rows, is_weighted):
    # Each class has the same total weight, so that the share of the frequencies in the bias cancels.
    weights = 0.2 + torch.arange(rows) // CLASSES % 3 if is_weighted else torch.ones(rows)
    (features, targets), fit = sample(rows, 2, seed=1), fitted(rows, 2, weights=weights)
    X, Y, w = (
        ridge.joined([features], [torch.from_numpy(fit.head.centre)]).numpy(),
        F.one_hot(targets).numpy(),
        weights.numpy(),
    )

    def centred(values):
        return np.asarray(values) - np.asarray(values).mean(1, keepdims=True)

    refits = [
        Ridge(0.5).fit(*(np.delete(each, i, 0) for each in (X, Y, w))).predict(X[[i]])[0] for i in range(rows)
    ]
    np.testing.assert_allclose(
        centred(scores(fit, features)), centred(Ridge(0.5).fit(X, Y, w).predict(X)), atol=1e-4
    )
    np.testing.assert_allclose(centred(fit.left_out_scores(torch.arange(rows))), centred(refits), atol=1e-4)


def test_telling_names_help_and_misleading_ones_are_ignored():
    features, targets = sample(2000, 3, seed=0)

    def accuracy(names):
        heads = [fitted(16, 3, names, seed) for seed in range(1, 9)]
        return np.mean([(scores(head, features).argmax(1) == targets).float().mean() for head in heads])

    assert accuracy(MEANS) > accuracy(None) + 0.05
    assert accuracy(-MEANS) > accuracy(None) - 0.01


@pytest.mark.parametrize("noise", [2, 4, 10])
def test_confidence_matches_accuracy_however_hard_the_task(noise):
    (features, targets), head = sample(4000, noise, seed=0), fitted(200, noise)
    confidence, predicted = (
        (scores(head, features) / fit_calibration(head, prior_calibration(CLASSES, 200)).temperature)
        .softmax(1)
        .max(1)
    )
    assert abs(confidence.mean() - (predicted == targets).float().mean()) < 0.08


def test_rows_that_cannot_judge_leave_the_temperature_as_expected():
    prior = Calibration(0.3)
    assert fit_calibration(fitted(CLASSES, 2), prior) == prior
    assert fit_calibration(fitted(40, 2), prior, usable=torch.zeros(40, dtype=torch.bool)) == prior


@pytest.mark.parametrize("shape", [(40, 32), (64, 64), (80, 64), (200, 128)])
@pytest.mark.parametrize("scale", [1e-7, 1])
def test_rows_that_are_all_alike_still_decompose(shape, scale):
    """Long texts with one start and end give such rows, and only some of those trouble LAPACK."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(100):
        row = scale * torch.randn(shape[1], generator=generator).relu()
        u, _, ut_x = ridge._thin_svd(rows := row.expand(shape))
        torch.testing.assert_close(u @ ut_x, rows, atol=scale * 1e-3, rtol=0)
