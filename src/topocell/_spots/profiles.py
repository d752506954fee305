"""Types as distributions over genes. Every array of profiles here is types × genes, each row summing to one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .._jit import kernel

Floats = NDArray[Any]

_LEAST_SMOOTHING = 0.04
_FIRST_AMBIENT = 0.1


class Types(NamedTuple):
    """A reference on the genes that it shares with a slide."""

    profiles: Floats
    """Types × shared genes."""
    errors: Floats
    """The variance of each of those values, from the cells behind it."""
    numbers: NDArray[np.int32]
    """For each gene of the slide, its number among the shared genes, or -1."""
    listed: NDArray[np.bool_] | None = None
    """Types × shared genes, if marker lists are all that is known. Then there may be no types at all."""

    @property
    def marked(self) -> bool:
        """Whether the types are marker lists."""
        return self.listed is not None


def normalised(values: Floats) -> Floats:
    """Scale the last axis to a sum of one."""
    return values / values.sum(axis=-1, keepdims=True)


def shrinkage(n_genes: int, detections: Floats) -> Floats:
    """Return, as a column, the part of each smoothed profile that is the average type's."""
    return (_LEAST_SMOOTHING + (1 - _LEAST_SMOOTHING) * n_genes / (n_genes + 2 * detections))[:, None]


def smoothed(means: Floats, detections: Floats) -> NDArray[np.float32]:
    """Shrink each type towards the average type, the more so the fewer (cell, gene) detections it rests on."""
    own = normalised(means)
    n_genes = own.shape[1]
    average = normalised(own.mean(axis=0) + 1e-3 / n_genes)
    share = shrinkage(n_genes, detections)
    return ((1 - share) * own + share * average).astype(np.float32)


def blended(profiles: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Return the profiles as a slide with these gene totals might show them, before any fit, and its frequencies.

    Just the genes whose share of the slide no mixture of types could give are rescaled, and by just enough.
    """
    frequencies = normalised(totals + len(totals) / 2 * profiles.mean(axis=0)).astype(np.float32)
    for _ in range(2):
        reachable = np.clip(frequencies, profiles.min(axis=0), profiles.max(axis=0))
        profiles = normalised(profiles * (frequencies / reachable))
    return np.float32(1 - _FIRST_AMBIENT) * profiles + np.float32(_FIRST_AMBIENT) * frequencies, frequencies


def platform_factors(profiles: Floats, frequencies: Floats, shares: Floats, power: float) -> Floats:
    """Return a power of the factor for each gene that would turn a mixture of the types into a slide's average."""
    return (frequencies / (shares.astype(np.float32) @ profiles)).astype(np.float32) ** np.float32(power)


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


def scores(counts: csr_matrix, weights: Floats) -> Floats:
    """Return rows × types, the summed weights (types × genes) of each row's molecules."""
    return counts @ np.ascontiguousarray(weights.T)


def informative_genes(profiles: Floats, n_genes: int) -> NDArray[np.intp]:
    """Return the genes that most set a type apart from the average type, taking the types in turn."""
    average = profiles.mean(axis=0)
    gains = profiles * np.log(profiles / average) - profiles + average
    ranking = np.argsort(-gains * np.sign(profiles - average), axis=1, kind="stable").T.ravel()
    return np.sort(ranking[np.sort(np.unique(ranking, return_index=True)[1])[:n_genes]])


@kernel
def sum_cells(starts: NDArray, genes: NDArray, values: NDArray, types: NDArray, n_types: int, n_genes: int) -> NDArray:
    """Return (type, gene, 3): the sums over cells of the gene's share, its presence and its squared share.

    Cells of type -1 are skipped.
    """
    sums = np.zeros((n_types, n_genes, 3), np.float32)
    for cell in range(len(types)):
        first, last, total = np.uint64(starts[cell]), np.uint64(starts[cell + 1]), 0.0
        for i in range(first, last):
            total += values[i]
        if types[cell] >= 0 and total > 0:
            own, unit = sums[types[cell]], 1 / total
            for i in range(first, last):
                own[np.uint32(genes[i]), 0] += values[i] * unit
                own[np.uint32(genes[i]), 1] += values[i] > 0
                own[np.uint32(genes[i]), 2] += (values[i] * unit) ** 2
    return sums
