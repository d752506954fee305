"""The gain: how much better than the slide's average a window predicts molecules that it has not seen.

A molecule of gene g in a window with beliefs b has the likelihood ratio ``Σ_k b_k (a + (1 - a) r_k(g))``, where a is
the ambient share and r a component's profile over the slide's. It is divided by the same ratio for all the
genes that its patch hides, so that their choice gains nothing. The gain is the mean of its logarithm.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from .._jit import kernel
from .beliefs import exponentiate
from .lanes import LANES, load, loadable, repeat, store, total
from .profiles import Floats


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
    terms, ratios = loadable(terms), loadable(ratios)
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
    (n_molecules, n_terms, n), gain = terms.shape, 0.0
    slope, information = np.zeros(n_terms), np.zeros((n_terms, n_terms))
    odds, own = np.empty(n + LANES, np.float32), np.empty(n_terms)
    for i in range(n_molecules):
        for lane in range(0, n, LANES):
            sums = repeat(0)
            for j in range(n_terms):
                sums += weights[j] * load(terms, (i * n_terms + j) * n + lane)
            store(odds, lane, sums)
        exponentiate(odds, n)
        of_gene, of_patch, expected, usual = i * n, (n_molecules + i) * n, repeat(0), repeat(0)
        for lane in range(0, n, LANES):
            expected += load(odds, lane) * load(ratios, of_gene + lane)
            usual += load(odds, lane) * load(ratios, of_patch + lane)
        per_gene, per_patch = np.float32(1) / total(expected), np.float32(1) / total(usual)
        gain += counts[i] * np.log(per_patch / per_gene)
        for lane in range(0, n, LANES):
            lead = per_gene * load(ratios, of_gene + lane) - per_patch * load(ratios, of_patch + lane)
            store(odds, lane, load(odds, lane) * lead)
        for j in range(n_terms):
            sums = repeat(0)
            for lane in range(0, n, LANES):
                sums += load(odds, lane) * load(terms, (i * n_terms + j) * n + lane)
            own[j] = total(sums)
            slope[j] += counts[i] * own[j]
            for other in range(j + 1):
                information[j, other] += counts[i] * own[j] * own[other]
                information[other, j] = information[j, other]
    return gain, slope, information
