"""A mixture with a full covariance for each component, whose number of components the evidence decides.

Events come centred and in units of each marker's noise, so that one prior fits every panel.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from .._jit import kernel

# The prior. A component's variances are those of the noise, with the weight of a few events, ...
_VARIANCE_EVENTS = 3.0
# ... its markers are uncorrelated, with the weight of many, since correlations are hard to estimate, ...
_PRIOR_EVENTS = 50.0
# ... and its mere existence has a price in log probability, so that no chance clump pays for itself.
_COMPONENT_PRICE = 5.0
# This share of the noise is added to every variance, or zero counts and clipped values would count as populations.
_VARIANCE_FLOOR = 0.07
# At 1, cutting a flat stretch of density in two would gain exactly what the labels cost, and chance would decide.
_LABEL_WEIGHT = 1.15
# Events are assigned with Student's t, because Gaussian tails hand a large population's outliers to its neighbours.
_DEGREES_OF_FREEDOM = 10.0
_MERGE_CANDIDATES = 8
_BLOCK = 512


class Components(NamedTuple):
    """Each component's size, mean, and sum of outer products of the deviations from the mean."""

    sizes: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    def covariances(self) -> np.ndarray:
        """Return the covariances, drawn towards the noise as far as a component is small."""
        return _posterior_scatters(self) / (self.sizes + _PRIOR_EVENTS)[:, None, None]


def compact(labels: np.ndarray) -> np.ndarray:
    """Renumber labels 0, 1, ... without gaps."""
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int16)[labels]


def estimate(events: np.ndarray, labels: np.ndarray) -> Components:
    """Summarise the components of compact labels."""
    sizes = np.bincount(labels)
    d = events.shape[1]
    means, scatters = np.empty((len(sizes), d)), np.zeros((len(sizes), d, d))
    for k, rows in enumerate(np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])):
        origin, total = events[rows[:64]].mean(axis=0), np.zeros(d)
        for start in range(0, len(rows), 8 * _BLOCK):
            block = events.take(rows[start : start + 8 * _BLOCK], axis=0) - origin
            total += np.ones(len(block), block.dtype) @ block
            scatters[k] += block.T @ block.astype(np.float64)
        means[k] = origin + total / len(rows)
        scatters[k] -= np.outer(total, total) / len(rows)
    return Components(sizes.astype(float), means, scatters)


def _prior_variances(components: Components) -> np.ndarray:
    """Return each marker's variance, drawn towards the noise."""
    squares = np.einsum("kjj->kj", components.scatters)
    return (squares + _VARIANCE_EVENTS) / (components.sizes[:, None] + _VARIANCE_EVENTS)


def _posterior_scatters(components: Components) -> np.ndarray:
    scatters = components.scatters.copy()
    diagonals = np.einsum("kjj->kj", scatters)
    diagonals += _PRIOR_EVENTS * _prior_variances(components) + _VARIANCE_FLOOR * components.sizes[:, None]
    return scatters


def evidence(components: Components, volume: float) -> np.ndarray:
    """Each component's term in the log probability of the events and their labels, up to a shared constant.

    `volume` is half the log determinant of the covariance of all events.
    """
    n, d = components.sizes, components.means.shape[1]
    freedom, halves = _PRIOR_EVENTS + d + 1, np.arange(d) / 2
    prior = _prior_variances(components)
    log_determinants = np.linalg.slogdet(_posterior_scatters(components))[1]
    # The normal-inverse-Wishart marginal likelihood, less the price of moving its variances from the noise.
    shape = (
        (gammaln((freedom + n[:, None]) / 2 - halves) - gammaln(freedom / 2 - halves)).sum(axis=1)
        + freedom / 2 * np.log(_PRIOR_EVENTS * prior).sum(axis=1)
        - (freedom + n) / 2 * log_determinants
        - _VARIANCE_EVENTS / 2 * (np.log(prior) + 1 / prior - 1).sum(axis=1)
    )
    # The price of the mean: its standard error's volume, among that of all events.
    place = (log_determinants - d * np.log((_PRIOR_EVENTS + n) * n) - d) / 2 - volume
    # The Dirichlet process prior on the labels. Paying for them keeps one hump in one piece, however many events.
    return shape + place + _LABEL_WEIGHT * gammaln(n) - _COMPONENT_PRICE


def _volume(components: Components) -> float:
    sizes, means, scatters = components
    shifts = means - sizes @ means / sizes.sum()
    covariance = (scatters.sum(axis=0) + (shifts.T * sizes) @ shifts) / sizes.sum()
    return np.linalg.slogdet(covariance + np.eye(len(covariance)))[1] / 2


def _unions(components: Components, a: int, others: np.ndarray) -> Components:
    sizes, means, scatters = components
    shifts, united = means[others] - means[a], sizes[a] + sizes[others]
    between = (sizes[a] * sizes[others] / united)[:, None, None] * shifts[:, :, None] * shifts[:, None]
    return Components(
        united, means[a] + shifts * (sizes[others] / united)[:, None], scatters[a] + scatters[others] + between
    )


def merge(components: Components) -> np.ndarray:
    """Map the components to fewer: unite neighbours into a tree, and take its cut with the greatest evidence.

    The tree is built to the end because the pieces of one hump can be worse in pairs and better all together.
    """
    state = Components(*(array.copy() for array in components))
    count = len(state.sizes)
    volume = _volume(state)
    own = evidence(state, volume)
    best, cuts = own.copy(), {k: [[k]] for k in range(count)}
    gains, gone = np.full((count, count), -np.inf), np.zeros(count, bool)

    def rate(a: int) -> None:
        distances = np.where(gone, np.inf, ((state.means - state.means[a]) ** 2).sum(axis=1))
        distances[a] = np.inf
        near = np.argsort(distances, kind="stable")[: min(_MERGE_CANDIDATES, len(cuts) - 1)]
        others = np.union1d(near, np.flatnonzero(np.isfinite(gains[a])))
        united = _unions(state, a, others)
        # Per event of the smaller side, or large pairs would always go first.
        weights = state.sizes[a] * state.sizes[others] / united.sizes
        gains[a, others] = gains[others, a] = (evidence(united, volume) - own[a] - own[others]) / weights

    for a in range(count):
        rate(a)
    while len(cuts) > 1:
        a, b = divmod(int(gains.argmax()), count)
        united = _unions(state, a, np.array([b]))
        for array, new in zip(state, united, strict=True):
            array[a] = new[0]
        own[a] = evidence(united, volume)[0]
        cuts[a] += cuts.pop(b)
        if own[a] >= best[a] + best[b]:
            cuts[a] = [[k for part in cuts[a] for k in part]]
        best[a], gone[b] = max(own[a], best[a] + best[b]), True
        gains[a] = np.maximum(gains[a], gains[b])
        gains[a, a] = gains[b] = gains[:, b] = -np.inf
        rate(a)
    mapping = np.empty(count, np.int16)
    for number, part in enumerate(cuts.popitem()[1]):
        mapping[part] = number
    return mapping


@kernel
def _products(columns: np.ndarray, out: np.ndarray) -> None:
    """Multiply all pairs of rows, in the order of `np.triu_indices`."""
    row = 0
    for i in range(len(columns)):
        for j in range(i, len(columns)):
            a, b, product = columns[i], columns[j], out[row]
            for event in range(len(a)):
                product[event] = a[event] * b[event]
            row += 1


def assign(events: np.ndarray, components: Components) -> tuple[np.ndarray, np.ndarray]:
    """Return each event's likeliest component, and its squared Mahalanobis distance from it."""
    sizes, means, _ = components
    d = means.shape[1]
    covariances = components.covariances()
    # The distance is a quadratic form in (x, 1), so all events and components meet in one matrix product.
    lift = np.concatenate([np.tile(np.eye(d), (len(sizes), 1, 1)), -means[:, :, None]], axis=2)
    forms = lift.transpose(0, 2, 1) @ np.linalg.solve(covariances, lift)
    i, j = np.triu_indices(d + 1)
    # Single precision is lost to cancellation only where events lie hundreds of noise units out.
    dtype = np.float32 if abs(means).max() < 100 else np.float64
    coefficients = np.ascontiguousarray((forms[:, i, j] * np.where(i == j, 1, 2)).T, dtype)
    # The weighted t density falls as (freedom + distance) * handicap rises, which needs no logarithm.
    heights = np.log(sizes) - np.linalg.slogdet(covariances)[1] / 2
    handicaps = np.exp(2 * (heights.max() - heights) / (_DEGREES_OF_FREEDOM + d)).astype(dtype)

    labels, misfits = np.empty(len(events), np.int16), np.empty(len(events), np.float32)
    columns, products = np.ones((d + 1, _BLOCK), dtype), np.empty((len(i), _BLOCK), dtype)
    for start in range(0, len(events), _BLOCK):
        block = events[start : start + _BLOCK]
        columns[:d, : len(block)] = block.T
        _products(columns, products)
        distances = products.T[: len(block)] @ coefficients
        chosen = ((distances + dtype(_DEGREES_OF_FREEDOM)) * handicaps).argmin(axis=1)
        labels[start : start + _BLOCK], misfits[start : start + _BLOCK] = (
            chosen,
            distances[np.arange(len(block)), chosen],
        )
    return labels, misfits


def separations(components: Components) -> np.ndarray:
    """Return the Mahalanobis distance between each two components' means, under the average of their covariances."""
    covariances = components.covariances()
    rows = []
    for mean, covariance in zip(components.means, covariances, strict=True):
        shifts = components.means - mean
        rows.append((shifts * np.linalg.solve((covariances + covariance) / 2, shifts[..., None])[..., 0]).sum(axis=1))
    return np.sqrt(np.maximum(rows, 0))
