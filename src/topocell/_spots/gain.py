"""The gain: how much better than the slide's average a window predicts molecules that it has not seen.

A molecule of gene g in a window with beliefs b has the likelihood ratio ``Σ_k b_k (a + (1 - a) r_k(g))``, where a is
the ambient share and r a component's profile over the slide's. It is divided by the same ratio for all the
genes that its patch hides, so that their choice gains nothing. The gain is the mean of its logarithm.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from .._jit import kernel
from .profiles import Floats
from .softmax import exp_negative


def with_ambient(ratios: Floats, ambient: float) -> Floats:
    """Mix in molecules from anywhere on the slide, whose ratio is one."""
    return np.float32(ambient) + np.float32(1 - ambient) * ratios


def gains(expected: Floats, ambient: float) -> Floats:
    """Return each molecule's gain, from the ratios of its gene and of all hidden genes."""
    own, hidden = with_ambient(expected, ambient)
    return np.log(own / hidden)


def best_ambient(expected: Floats, weights: Floats) -> float:
    """Return the ambient share with the most gain, given each molecule's two ratios without any."""
    found = minimize_scalar(lambda a: -(gains(expected, a) @ weights), bounds=(0.01, 0.99), options={"xatol": 0.005})
    return round(float(found.x), 2)


def best_weights(terms: Floats, ratios: Floats, counts: Floats, start: Floats, spread: Floats) -> tuple[Floats, float]:
    """Return the weights w with the most gain for the beliefs ``softmax(w · terms)``, and that gain in all.

    `terms` is molecules × terms × components, and `ratios` are those of `Mixture.at_hidden`.
    Few molecules leave the weights near `start`, the mean of a normal prior with the deviations `spread`.
    """
    terms, ratios = np.ascontiguousarray(terms, np.float32), np.ascontiguousarray(ratios, np.float32)
    start = np.asarray(start, float)
    precision = 1 / np.asarray(spread) ** 2

    def evaluate(weights: Floats) -> tuple[float, float, Floats]:
        gain, slope, information = _gain_and_slopes(terms, ratios, counts, weights.astype(np.float32))
        step = np.linalg.solve(information + np.diag(precision), slope - precision * (weights - start))
        return gain - precision @ (weights - start) ** 2 / 2, gain, step

    weights = start
    objective, gain, step = evaluate(weights)
    for _ in range(12):
        found = evaluate(weights + step)
        if found[0] > objective:
            weights, improvement, (objective, gain, step) = weights + step, found[0] - objective, found
            if improvement < 0.1:
                break
        else:
            step = step / 3
    return weights, gain


@kernel
def _gain_and_slopes(
    terms: NDArray, ratios: NDArray, counts: NDArray, weights: NDArray
) -> tuple[float, NDArray, NDArray]:
    """Return the summed gain, its gradient, and the gradients' summed outer products, which stand for the curvature."""
    n_terms, n_components = terms.shape[1:]
    gain, slope, information = 0.0, np.zeros(n_terms), np.zeros((n_terms, n_terms))
    odds, own = np.empty(n_components, np.float32), np.empty(n_terms)
    for i in range(len(terms)):
        odds[:] = 0
        for j in range(n_terms):
            for k in range(n_components):
                odds[k] += weights[j] * terms[i, j, k]
        peak, total, expected = odds.max(), np.float32(0), np.float32(0)
        for k in range(n_components):
            odds[k] = exp_negative(odds[k] - peak)
        for k in range(n_components):
            expected += odds[k] * ratios[0, i, k]
            total += odds[k] * ratios[1, i, k]
        gain += counts[i] * np.log(expected / total)
        for k in range(n_components):
            odds[k] *= ratios[0, i, k] / expected - ratios[1, i, k] / total
        for j in range(n_terms):
            change = np.float32(0)
            for k in range(n_components):
                change += odds[k] * terms[i, j, k]
            own[j] = change
            slope[j] += counts[i] * change
            for other in range(j + 1):
                information[j, other] += counts[i] * own[j] * own[other]
                information[other, j] = information[j, other]
    return gain, slope, information
