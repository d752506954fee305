"""Which of a cell's molecules are its own, and which have spilled in from cells of other types."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from .._jit import kernel
from .evidence import by_type
from .runs import Floats, Ints

_NEIGHBOURS = 12
_FAR = 1.5  # what the whole slide counts for, in touching neighbours
_ROUNDS = 12
_PRIOR = (20.0, 12.0)  # the molecules of its own and from around it that every cell is taken to have
_SMOOTHING = 2.0


def sources(places: Floats, types: Ints, totals: Floats, unlike: Floats) -> Floats:
    """Return cells × labels: the shares of the unlike types in what lies around each cell. Places are in widths."""
    near = np.zeros((len(types), len(unlike)), np.float32)
    distances, others = cKDTree(places).query(places, np.arange(2, 2 + _NEIGHBOURS), distance_upper_bound=3)
    for distance, other in zip(distances.T, np.minimum(others, len(types) - 1).T, strict=True):
        near[np.arange(len(types)), types[other]] += totals[other] * np.exp(-(distance**2) / 2)
    near += _FAR * np.bincount(types, totals, len(unlike)) / len(types)
    near[:, 0] = 0
    return near / np.maximum(near.sum(axis=1, keepdims=True), 1e-9) * unlike.astype(np.float32)[types]


def own_shares(counts: csr_matrix, types: Ints, around: Floats) -> Floats:
    """Return the share of each nonzero count that is the cell's own, given the `sources` around it.

    A cell is a mixture of its type and of those. The types' profiles are learnt from what is their cells' own, so that
    they lose the spill too.
    """
    own, prior = by_type(counts, types, around.shape[1]), _PRIOR[1] * around
    prior[np.arange(len(types)), types] = _PRIOR[0]
    average, mixture = own.sum(axis=1, keepdims=True) / max(own.sum(), 1e-9), prior / prior.sum(axis=1, keepdims=True)
    for _ in range(_ROUNDS):
        profiles = average * (own + _SMOOTHING) / (average * own.sum(axis=0) + _SMOOTHING)
        profiles = np.ascontiguousarray(profiles / np.maximum(profiles.sum(axis=0), 1e-12))
        shares, own = _unmix(counts.indptr, counts.indices, counts.data, types, prior, profiles, mixture)
    return shares


@kernel
def _unmix(
    ends: Ints, genes: Ints, counts: Floats, types: Ints, prior: Floats, profiles: Floats, mixture: Floats
) -> tuple[Floats, Floats]:
    """Improve each cell's `mixture` of types in place, by a step of EM with the `prior` molecules.

    Return the own share of each count, and the own counts as genes × types.
    """
    shares, own, gained = np.ones(len(genes), np.float32), np.zeros(profiles.shape), np.empty(profiles.shape[1])
    for cell in range(len(types)):
        mixed, label = mixture[cell], types[cell]
        for other in range(len(gained)):
            gained[other] = 0
        for i in range(ends[cell], ends[cell + 1]):
            rates, total = profiles[genes[i]], 1e-30
            for other in range(len(rates)):
                total += mixed[other] * rates[other]
            for other in range(len(rates)):
                gained[other] += counts[i] / total * rates[other]
            shares[i] = mixed[label] * rates[label] / total
            own[genes[i], label] += counts[i] * shares[i]
        total = 0.0
        for other in range(len(gained)):
            gained[other] = gained[other] * mixed[other] + prior[cell, other]
            total += gained[other]
        for other in range(len(gained)):
            mixed[other] = gained[other] / total
    return shares, own
