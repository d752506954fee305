"""Types as distributions over genes. Every array of profiles here is types × genes, each row summing to one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .._jit import kernel

Floats = NDArray[Any]

_LEAST_SMOOTHING = 0.04


def normalised(values: Floats) -> Floats:
    """Scale the last axis to a sum of one."""
    return values / values.sum(axis=-1, keepdims=True)


def smoothed(means: Floats, detections: Floats) -> NDArray[np.float32]:
    """Shrink each type towards the average type, the more so the fewer (cell, gene) detections it rests on."""
    own = normalised(means)
    n_genes = own.shape[1]
    average = normalised(own.mean(axis=0) + 1e-3 / n_genes)
    share = (_LEAST_SMOOTHING + (1 - _LEAST_SMOOTHING) * n_genes / (n_genes + 2 * detections))[:, None]
    return ((1 - share) * own + share * average).astype(np.float32)


def gene_frequencies(totals: Floats, profiles: Floats) -> NDArray[np.float32]:
    """Return each gene's share of a slide's molecules, never zero."""
    return normalised(totals + len(totals) / 2 * profiles.mean(axis=0)).astype(np.float32)


def with_ambient(profiles: Floats, frequencies: Floats, share: float) -> Floats:
    """Mix in molecules from anywhere on the slide. A gene that is everywhere then tells nothing."""
    return np.float32(1 - share) * profiles + np.float32(share) * frequencies


def within_reach(profiles: Floats, frequencies: Floats) -> Floats:
    """Rescale just the genes whose share of the slide no mixture of types could give, and by just enough.

    Fitting a free factor to every gene would also explain away the slide's own composition.
    """
    for _ in range(2):
        reachable = np.clip(frequencies, profiles.min(axis=0), profiles.max(axis=0))
        profiles = normalised(profiles * (frequencies / reachable))
    return profiles


def mixture(profiles: Floats, frequencies: Floats, steps: int = 10) -> Floats:
    """Return the shares of the types that best explain the frequencies, by expectation maximisation."""
    seen = np.flatnonzero(frequencies)
    if len(seen) < len(frequencies):
        profiles, frequencies = profiles[:, seen], frequencies[seen]
    shares = np.full(len(profiles), 1 / len(profiles), profiles.dtype)
    frequencies = frequencies.astype(profiles.dtype)
    for _ in range(steps):
        shares *= profiles @ (frequencies / (shares @ profiles))
    return shares


def divergences(profiles: Floats) -> Floats:
    """Return the Kullback-Leibler divergence of each type (row) from each other: the nats that one molecule gives."""
    cross = profiles @ np.log(profiles).T
    return np.maximum(np.diag(cross)[:, None] - cross, 0)


def information(profiles: Floats, frequencies: Floats) -> float:
    """Return the nats that a typical molecule of the slide gives for its type against the most similar type."""
    nearest = (divergences(profiles) + np.diag(np.full(len(profiles), np.inf))).min(axis=1)
    return float(mixture(profiles, frequencies) @ nearest)


def log_likelihood_ratios(profiles: Floats, frequencies: Floats, damping: float) -> Floats:
    """Return the weight of one molecule of each gene for each type.

    A gene counts 1 / (1 + damping · frequency) times, as under a negative binomial, so that no one gene decides.
    """
    trust = 1 / (1 + np.float32(damping) * frequencies)
    trust /= trust @ frequencies
    return trust * np.log(profiles / frequencies / (profiles @ trust)[:, None])


def scores(counts: csr_matrix, weights: Floats) -> Floats:
    """Return rows × types, the summed weights (types × genes) of each row's molecules."""
    return counts @ np.ascontiguousarray(weights.T)


def pooled(counts: csr_matrix, shares: Floats) -> Floats:
    """Return types × genes, the rows' counts summed with the weights `shares` (rows × types)."""
    return np.ascontiguousarray((counts.T @ shares.astype(np.float32)).T)


def informative_genes(profiles: Floats, n_genes: int) -> NDArray[np.intp]:
    """Return the genes that most set a type apart from the average type, taking the types in turn."""
    average = profiles.mean(axis=0)
    gains = profiles * np.log(profiles / average) - profiles + average
    ranking = np.argsort(-gains * np.sign(profiles - average), axis=1, kind="stable").T.ravel()
    return np.sort(ranking[np.sort(np.unique(ranking, return_index=True)[1])[:n_genes]])


@kernel
def sum_cells(starts: NDArray, genes: NDArray, values: NDArray, types: NDArray, n_types: int, n_genes: int) -> NDArray:
    """Return (type, gene, 2): the gene's summed share of each cell, and the cells that have it. Type -1 is skipped."""
    sums = np.zeros((n_types, n_genes, 2), np.float32)
    for cell in range(len(types)):
        first, last, total = np.uint64(starts[cell]), np.uint64(starts[cell + 1]), 0.0
        for i in range(first, last):
            total += values[i]
        if types[cell] >= 0 and total > 0:
            own, unit = sums[types[cell]], 1 / total
            for i in range(first, last):
                own[np.uint32(genes[i]), 0] += values[i] * unit
                own[np.uint32(genes[i]), 1] += values[i] > 0
    return sums
