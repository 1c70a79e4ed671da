"""Finding labels that are probably wrong: those that a model disputes, and misspellings of a commoner class.

The probability that a row's label is wrong comes from the answer of a model that has not seen the row.
Suppose that with probability ε a row's label is drawn at random, with the classes' shares π, and that it is
otherwise the true class. With q the probability that the true class is the row's label y,

    P(y) = (1 - ε) q + ε π_y,    and    P(y is wrong) = ε π_y (1 - q) / P(y).

q is the model's own probability, recalibrated with a slope and a bias for each class (vector scaling, Guo et
al. 2017). A model that weights rare classes up underrates the common ones, and the rows of a catch-all class
such as "other" often look like those of another class. Neither is evidence of wrong labels, which would be
spread over all classes. The slopes, the biases and ε maximise the labels' likelihood, under normal priors. So
a model that is seldom contradicted raises little doubt, and nor does one that is often wrong.

Some slips favour the common classes and some hit any class alike, so π goes by the square root of a class's
frequency. With several labels a row, each class's yes or no is a choice between two answers, by frequency.
"""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from clozekit.data.repeats import is_typo
from clozekit.evaluation.cross_validation import OutOfFold
from clozekit.labels import Label, class_key

_USUAL_NOISE, _MOST_NOISE = 0.03, 0.3
_NOISE_DEVIATION, _SLOPE_DEVIATION = 0.5, 0.35
"""Of the priors on ε's logit and on the log of each class's slope. The shared slope and the biases have 1."""
_LEAST_PROBABILITY = 1e-9
"""Trees and nearest neighbours give probabilities of exactly 0, which have no logarithm."""


def error_probabilities(probabilities: NDArray, targets: NDArray) -> NDArray[np.float64]:
    """Each row's chance of a wrong label. `targets` holds its class index, or a row of booleans."""
    if targets.ndim == 1:
        roots = np.sqrt(np.bincount(targets))
        return _posteriors(probabilities, targets, roots[targets] / roots.sum())
    yes, frequencies = probabilities.ravel(), targets.mean(axis=0)
    shares = np.where(targets, frequencies, 1 - frequencies).ravel()
    each = _posteriors(np.stack([1 - yes, yes], axis=1), targets.ravel().astype(int), shares)
    return each.reshape(targets.shape).max(axis=1)


def _posteriors(probabilities: NDArray, targets: NDArray, shares: NDArray) -> NDArray[np.float64]:
    """`shares` holds each row's π_y.

    The parameters are in their priors' deviations: ε, the shared slope, the classes' slopes, their biases.
    """
    logits = np.log(probabilities.clip(min=_LEAST_PROBABILITY))
    labelled = np.arange(len(targets)), targets

    def model(parameters: NDArray) -> tuple[float, NDArray, NDArray]:
        """ε, the scaled logits, and the recalibrated probabilities."""
        slopes, biases = parameters[2:].reshape(2, -1)
        scaled = np.exp(parameters[1] + _SLOPE_DEVIATION * slopes) * logits
        noise = expit(logit(_USUAL_NOISE) + _NOISE_DEVIATION * parameters[0])
        return noise, scaled, softmax(scaled + biases, axis=1)

    def cost_and_gradient(parameters: NDArray) -> tuple[float, NDArray]:
        noise, scaled, recalibrated = model(parameters)
        q = recalibrated[labelled]
        likelihood = (1 - noise) * q + noise * shares
        recalibrated[labelled] -= 1
        by_logit = ((1 - noise) * q / likelihood)[:, None] * recalibrated
        by_slope = (by_logit * scaled).sum(axis=0)
        by_noise = _NOISE_DEVIATION * noise * (1 - noise) * ((q - shares) / likelihood).sum()
        gradient = np.r_[by_noise, by_slope.sum(), _SLOPE_DEVIATION * by_slope, by_logit.sum(axis=0)]
        return parameters @ parameters / 2 - np.log(likelihood).sum(), parameters + gradient

    most = (logit(_MOST_NOISE) - logit(_USUAL_NOISE)) / _NOISE_DEVIATION
    bounds = [(-20, most)] + [(-6, 6)] * (1 + 2 * logits.shape[1])
    noise, _, recalibrated = model(
        minimize(cost_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    )
    q = recalibrated[labelled]
    return noise * shares * (1 - q) / ((1 - noise) * q + noise * shares)


_MOST_ROWS, _RARER_BY = 2, 10
"""A misspelling has at most so many rows, or so many times fewer than the right spelling."""
_LONG_WORD = 5
_LEAST_SIMILARITY = 0.75


def misspellings(outcome: OutOfFold, counts: Mapping[Label, int]) -> dict[Label, Label]:
    """The class that each misspelt label probably means. `counts` holds each label's number of rows."""
    answers: dict[Label, set[Label]] = {label: set() for label in counts}
    for pair in zip(outcome.examples.labels, outcome.predicted.labels, strict=True):
        labels, predicted = pair if outcome.examples.is_multi_label else ([each] for each in pair)
        for label in labels:
            answers[label].update(predicted)
    words = {
        label: re.findall(r"[^\W_]+|[+#<>]", class_key(label)) for label in counts if isinstance(label, str)
    }
    commonest_first = sorted(words, key=counts.__getitem__, reverse=True)
    meant: dict[Label, Label] = {}
    for label in words:
        for other in commonest_first:
            if counts[other] < counts[label] * (2 if counts[label] <= _MOST_ROWS else _RARER_BY):
                break
            if _is_misspelling(words[label], words[other], other in answers[label]):
                meant[label] = other
                break
    return meant


def _is_misspelling(words: list[str], right: list[str], is_predicted: bool) -> bool:
    """Where the names alone leave doubt, as "cat" and "car" do, the model must have answered `right` too."""
    if any(map(str.isalpha, "".join(words))) and "".join(words) == "".join(right):
        return True
    differing = [pair for pair in zip(words, right, strict=False) if pair[0] != pair[1]]
    if len(words) != len(right) or len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    if is_typo(short, long):
        return is_predicted or len(short) >= _LONG_WORD
    # A prefix makes another word, often the opposite: "unverified", "deactivate".
    is_alike = (short + long).isalpha() and short[0] == long[0] and not long.endswith(short)
    return is_predicted and is_alike and SequenceMatcher(None, short, long).ratio() >= _LEAST_SIMILARITY
