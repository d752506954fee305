"""Integrals of landscapes, and tests of whether they differ."""

from typing import Any, NamedTuple

import numpy as np

_BATCH_VALUES = 2**22
_TIE = 1 - 1e-9  # a statistic that equals the observed one but for rounding counts as reaching it


def integration_weights(axis: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return weights that integrate, from `low` to `high`, the line through values sampled on an axis."""
    spacing = np.diff(axis)
    start, stop = (np.clip((bound - axis[:-1]) / spacing, 0, 1) for bound in (low, high))
    to_right = spacing * (stop**2 - start**2) / 2
    return np.r_[spacing * (stop - start) - to_right, 0] + np.r_[0, to_right]


class PermutationTest(NamedTuple):
    """The outcome for the whole landscape, and for each point of the grid."""

    statistic: float
    p_value: float
    explained: np.ndarray
    p_adjusted: np.ndarray


def strata_of(samples: np.ndarray) -> np.ndarray:
    """Return the sets within which labels are exchanged: each sample that has several groups, and all the rest."""
    return np.unique(np.where(np.bincount(samples)[samples] > 1, samples, -1), return_inverse=True)[1]


def permutation_test(
    values: np.ndarray, groups: np.ndarray, strata: np.ndarray, n_permutations: int, rng: np.random.Generator
) -> PermutationTest:
    """Test the sum of squares between groups: summed over the grid, and at each point by the maximum statistic.

    `values` has one landscape for each unit. The maximum (Westfall and Young) controls the family-wise error.
    """
    order = np.argsort(strata, kind="stable")
    shape, groups, strata = values.shape[1:], groups[order], strata[order]
    centred = values.reshape(len(values), -1)[order]
    rounding = 1e-9 * np.abs(centred).max()
    for stratum in np.unique(strata):
        centred[strata == stratum] -= centred[strata == stratum].mean(axis=0)
    varies = np.abs(centred).max(axis=0) > rounding
    centred = centred[:, varies]
    total = (centred**2).sum(axis=0)

    def between(labels: np.ndarray) -> Any:
        return sum(((labels == group) @ centred) ** 2 / size for group, size in enumerate(np.bincount(groups)))

    observed = between(groups)
    sums, maxima = [], []
    batch = max(1, _BATCH_VALUES // max(centred.shape))
    for done in range(0, n_permutations, batch):
        noise = rng.random((min(batch, n_permutations - done), len(groups)))
        permuted = between(groups[np.argsort(strata + noise, axis=1)])
        sums.append(permuted.sum(axis=1))
        maxima.append((permuted / total).max(axis=1, initial=0))

    explained = np.zeros(len(varies))
    explained[varies] = observed / total
    return PermutationTest(
        float(observed.sum()),
        float(_p_value(observed.sum(), np.concatenate(sums))),
        explained.reshape(shape),
        _p_value(explained, np.concatenate(maxima)).reshape(shape),
    )


def deviation_test(observed: np.ndarray, draws: np.ndarray) -> float:
    """Return the share of landscapes, the observed one included, that lie as far from their mean as it does."""
    landscapes = np.concatenate([observed[None], draws])
    distances = ((landscapes - landscapes.mean(axis=0)) ** 2).sum(axis=(1, 2))
    return float(_p_value(distances[0], distances[1:]))


def _p_value(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    return (1 + len(null) - np.searchsorted(np.sort(null), observed * _TIE)) / (1 + len(null))
