"""Sizes, means and spreads of groups of events."""

from typing import NamedTuple

import numpy as np

from .._jit import kernel


class Moments(NamedTuple):
    """Each group's size, mean, and sum of squared deviations from the mean."""

    sizes: np.ndarray
    means: np.ndarray
    squares: np.ndarray


@kernel
def _accumulate(values: np.ndarray, labels: np.ndarray, origins: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(values)):
        if labels[i] >= 0:
            row, origin, first, second = values[i], origins[labels[i]], sums[0, labels[i]], sums[1, labels[i]]
            for j in range(len(row)):
                deviation = row[j] - origin[j]
                first[j] += deviation
                second[j] += deviation * deviation


def moments(values: np.ndarray, labels: np.ndarray, n_groups: int | None = None) -> Moments:
    """Summarise the groups 0, 1, ... in one pass. A negative label is in no group."""
    labels = labels.astype(np.int32)
    sizes = np.bincount(labels + 1, minlength=1 + (n_groups or 0))[1:]
    # Deviations from a member keep the sums accurate, and make a constant marker's spread exactly 0.
    member = np.zeros(len(sizes) + 1, np.intp)
    member[labels] = np.arange(len(labels))
    origins = values[member[:-1]].astype(np.float64)
    sums = np.zeros((2, *origins.shape))
    _accumulate(np.ascontiguousarray(values), labels, origins, sums)
    shifts = sums[0] / np.maximum(sizes, 1)[:, None]
    return Moments(sizes, origins + shifts, np.maximum(sums[1] - shifts * sums[0], 0))


def spread(values: np.ndarray) -> np.ndarray:
    """Return each marker's standard deviation, or 1 for a constant marker."""
    deviations = np.sqrt(moments(values, np.zeros(len(values))).squares[0] / max(len(values) - 1, 1))
    return np.where(deviations > 0, deviations, 1)


def by_size(labels: np.ndarray) -> np.ndarray:
    """Renumber groups 0, 1, ... from the largest to the smallest."""
    sizes = np.bincount(labels)
    return np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)[labels]


def sample_groups(labels: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Draw up to `limit` rows of each group, in ascending order."""
    rows = rng.permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    grouped = labels[rows]
    return np.sort(rows[np.arange(len(rows)) - np.searchsorted(grouped, grouped) < limit])
