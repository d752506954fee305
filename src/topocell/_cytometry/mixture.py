"""A mixture of Student's t, with a full covariance for each component, whose number the evidence decides.

Events come centred and in units of each marker's spread within populations, so that one prior fits every panel.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from .._jit import kernel

# The prior. A component's variances are 1, with the weight of a few events, ...
_VARIANCE_EVENTS = 3.0
# ... its markers are uncorrelated, with the weight of a few events for each, or more on a large panel, ...
_EVENTS_PER_MARKER, _EVENTS_PER_PAIR = 4.5, 0.5
# ... and its mere existence has a price in log probability, so that no chance clump pays for itself.
_COMPONENT_PRICE = 5.0
# No real population is exactly a t, so a large one could always pay for another piece. This is the most that each event
# of a component adds to its price, which lets a tiny island stand.
_EVENT_PRICE = 1.0
_DEGREES_OF_FREEDOM = 5.0
_MERGE_CANDIDATES = 8
_TAIL_EVENTS, _MOMENT_EVENTS = 1000, 30_000
_BLOCK = 512


class Prior(NamedTuple):
    """The part of the prior that depends on the data.

    `floor` is added to every variance, or a spike at zero would count as a population. `price` is what a large
    component pays for its existence. At a `label_weight` of 1, cutting a flat stretch of density in two gains exactly
    what the labels cost.
    """

    floor: float
    price: float
    label_weight: float


class Components(NamedTuple):
    """Each component's size, mean, and sum of outer products of the deviations from the mean."""

    sizes: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    def covariances(self, prior: Prior) -> np.ndarray:
        """Return the covariances, drawn towards the prior as far as a component is small."""
        return _posterior_scatters(self, prior) / (self.sizes + _prior_events(self))[:, None, None]

    def take(self, chosen: np.ndarray | list[int]) -> "Components":
        """Return some of the components."""
        return Components(*(array[chosen] for array in self))


def rows_of(labels: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each label."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def compact(labels: np.ndarray) -> np.ndarray:
    """Renumber labels 0, 1, ... without gaps."""
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int16)[labels]


def estimate(events: np.ndarray, labels: np.ndarray) -> Components:
    """Summarise the components of compact labels."""
    sizes = np.bincount(labels)
    d = events.shape[1]
    means, scatters = np.empty((len(sizes), d)), np.zeros((len(sizes), d, d))
    for k, members in enumerate(rows_of(labels)):
        rows = members[:: 1 + len(members) // _MOMENT_EVENTS]
        origin, total = events[rows[:64]].mean(axis=0), np.zeros(d)
        for start in range(0, len(rows), 8 * _BLOCK):
            block = events.take(rows[start : start + 8 * _BLOCK], axis=0) - origin
            total += np.ones(len(block), block.dtype) @ block
            scatters[k] += block.T @ block
        means[k] = origin + total / len(rows)
        scatters[k] = (scatters[k] - np.outer(total, total) / len(rows)) * len(members) / len(rows)
    return Components(sizes.astype(float), means, scatters)


def _prior_events(components: Components) -> float:
    d = components.means.shape[1]
    return max(_EVENTS_PER_MARKER * d, _EVENTS_PER_PAIR * d * (d - 1) / 2)


def _prior_variances(components: Components) -> np.ndarray:
    """Return each marker's variance, drawn towards 1."""
    squares = np.einsum("kjj->kj", components.scatters)
    return (squares + _VARIANCE_EVENTS) / (components.sizes[:, None] + _VARIANCE_EVENTS)


def _posterior_scatters(components: Components, prior: Prior) -> np.ndarray:
    scatters = components.scatters.copy()
    diagonals = np.einsum("kjj->kj", scatters)
    diagonals += _prior_events(components) * _prior_variances(components) + prior.floor * components.sizes[:, None]
    return scatters


def evidence(components: Components, prior: Prior, volume: float) -> np.ndarray:
    """Each component's term in the log probability of the events and their labels, if its tails were normal.

    `volume` is half the log determinant of the covariance of all events.
    """
    n, d, weight = components.sizes, components.means.shape[1], _prior_events(components)
    freedom, halves = weight + d + 1, np.arange(d) / 2
    variances = _prior_variances(components)
    log_determinants = np.linalg.slogdet(_posterior_scatters(components, prior))[1]
    # The normal-inverse-Wishart marginal likelihood, less the price of moving its variances from 1.
    shape = (
        (gammaln((freedom + n[:, None]) / 2 - halves) - gammaln(freedom / 2 - halves)).sum(axis=1)
        + freedom / 2 * np.log(weight * variances).sum(axis=1)
        - (freedom + n) / 2 * log_determinants
        - _VARIANCE_EVENTS / 2 * (np.log(variances) + 1 / variances - 1).sum(axis=1)
    )
    # The price of the mean: its standard error's volume, among that of all events.
    place = (log_determinants - d * np.log((weight + n) * n) - d) / 2 - volume
    price = _COMPONENT_PRICE - prior.price * np.expm1(-_EVENT_PRICE * n / prior.price)
    # The last term is the Dirichlet process prior on the labels.
    return shape + place - price + prior.label_weight * gammaln(n)


def tail_gain(events: np.ndarray, rows: np.ndarray, component: Components, prior: Prior) -> float:
    """Return how much likelier one component's events are under the t than under the normal of the same shape."""
    d, freedom = events.shape[1], _DEGREES_OF_FREEDOM
    whitening = np.linalg.inv(np.linalg.cholesky(component.covariances(prior)[0]))
    white = (events.take(rows[:: 1 + len(rows) // _TAIL_EVENTS], axis=0) - component.means[0]) @ whitening.T
    distances = np.einsum("ij,ij->i", white, white) + prior.floor * (whitening**2).sum()
    scale = 1.0
    for _ in range(4):
        weights = 1 / (freedom + distances / scale)
        scale = weights @ distances / (d * weights.sum())
    student = gammaln((freedom + d) / 2) - gammaln(freedom / 2) - d / 2 * np.log(freedom * scale / 2)
    student -= (freedom + d) / 2 * np.log1p(distances / (scale * freedom)).mean()
    return len(rows) * (student + d / 2 * (np.log(distances.mean() / d) + 1))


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


def merge(events: np.ndarray, labels: np.ndarray, prior: Prior) -> np.ndarray:
    """Return the labels of fewer components: unite neighbours into a tree, and take the cut with the greatest evidence.

    The tree is built to the end because the pieces of one hump can be worse in pairs and better all together.
    """
    state, rows = estimate(events, labels), rows_of(labels)
    count = len(state.sizes)
    volume = _volume(state)
    own = evidence(state, prior, volume)
    best = own + [tail_gain(events, rows[k], state.take([k]), prior) for k in range(count)]
    cuts = {k: [[k]] for k in range(count)}
    gains, gone = np.full((count, count), -np.inf), np.zeros(count, bool)

    def rate(a: int) -> None:
        distances = np.where(gone, np.inf, ((state.means - state.means[a]) ** 2).sum(axis=1))
        distances[a] = np.inf
        near = np.argsort(distances, kind="stable")[: min(_MERGE_CANDIDATES, len(cuts) - 1)]
        others = np.union1d(near, np.flatnonzero(np.isfinite(gains[a])))
        united = _unions(state, a, others)
        # Per event of the smaller side, or large pairs would always go first.
        weights = state.sizes[a] * state.sizes[others] / united.sizes
        gains[a, others] = gains[others, a] = (evidence(united, prior, volume) - own[a] - own[others]) / weights

    for a in range(count):
        rate(a)
    while len(cuts) > 1:
        a, b = divmod(int(gains.argmax()), count)
        united = _unions(state, a, np.array([b]))
        for array, new in zip(state, united, strict=True):
            array[a] = new[0]
        own[a], rows[a] = evidence(united, prior, volume)[0], np.r_[rows[a], rows[b]]
        whole = own[a] + tail_gain(events, rows[a], united, prior)
        cuts[a] += cuts.pop(b)
        if whole >= best[a] + best[b]:
            cuts[a] = [[k for part in cuts[a] for k in part]]
        best[a], gone[b] = max(whole, best[a] + best[b]), True
        gains[a] = np.maximum(gains[a], gains[b])
        gains[a, a] = gains[b] = gains[:, b] = -np.inf
        rate(a)
    mapping = np.empty(count, np.int16)
    for number, part in enumerate(cuts.popitem()[1]):
        mapping[part] = number
    return mapping[labels]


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


def assign(events: np.ndarray, components: Components, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return each event's likeliest component, and its squared Mahalanobis distance from it."""
    sizes, means, _ = components
    d = means.shape[1]
    covariances = components.covariances(prior)
    # The distance is a quadratic form in (x, 1), so all events and components meet in one matrix product.
    lift = np.concatenate([np.tile(np.eye(d), (len(sizes), 1, 1)), -means[:, :, None]], axis=2)
    forms = lift.transpose(0, 2, 1) @ np.linalg.solve(covariances, lift)
    i, j = np.triu_indices(d + 1)
    # Single precision is lost to cancellation only where events lie hundreds of units out.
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


def reassign(events: np.ndarray, labels: np.ndarray, prior: Prior, steps: int = 2) -> np.ndarray:
    """Estimate the components and assign the events, in turn."""
    for _ in range(steps):
        labels = compact(assign(events, estimate(events, labels), prior)[0])
    return labels


def separations(components: Components, prior: Prior) -> np.ndarray:
    """Return the Mahalanobis distance between each two components' means, under the average of their covariances."""
    covariances = components.covariances(prior)
    rows = []
    for mean, covariance in zip(components.means, covariances, strict=True):
        shifts = components.means - mean
        rows.append((shifts * np.linalg.solve((covariances + covariance) / 2, shifts[..., None])[..., 0]).sum(axis=1))
    return np.sqrt(np.maximum(rows, 0))
