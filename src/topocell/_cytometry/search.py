"""Searches for the mixture with the greatest evidence, and their consensus."""

import numpy as np
from threadpoolctl import threadpool_limits

from .groups import moments
from .mixture import Prior, assign, compact, estimate, merge, reassign

_UNIT_EVENTS, _UNIT_CELLS, _OTHER_UNITS = 10_000, 30, 6.0
_FLOOR, _LEAST_FLOOR, _PRICE_PER_EVENT, _LABEL_WEIGHT = 0.4, 0.03, 0.004, 0.85
_CELLS, _EVENTS_PER_CELL, _SEEDING_EVENTS = 200, 10, 15_000
_MISFIT_SHARE, _MISFIT_CELLS = 0.03, 100
_AGREED_GROUPS = 300


def cells(events: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Cut events into small cells by k-means. Its seeding favours remote events, and so rare populations."""
    from sklearn.cluster import KMeans, kmeans_plusplus

    count = max(1, min(limit, len(events) // _EVENTS_PER_CELL))
    some = events[draw(len(events), _SEEDING_EVENTS, rng)]
    centers = some[kmeans_plusplus(some, count, random_state=rng.integers(2**31), n_local_trials=2)[1]]
    with threadpool_limits(1, "openmp"):  # threads would add up the centres in a varying order
        return compact(KMeans(count, init=centers, n_init=1, max_iter=7, tol=0).fit(events).labels_)


def draw(count: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `limit` of `count` rows, in ascending order."""
    return np.sort(rng.choice(count, min(count, limit), replace=False))


def _step(values: np.ndarray) -> float:
    """Return the usual gap between the levels of counts, each of which would otherwise be a mode."""
    levels, sizes = np.unique(values, return_counts=True)
    return float(np.median(np.repeat(np.diff(levels), sizes[:-1]))) if len(levels) > 5 else 0


def units(values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Prior]:
    """Return each marker's spread among similar events, and the prior for events in those units."""
    sample = values[draw(len(values), _UNIT_EVENTS, rng)].astype(float)
    sizes, _, squares = moments(sample, cells(sample - sample.mean(axis=0), _UNIT_CELLS, rng))
    own = np.maximum(squares.sum(axis=0) / len(sample), max(1e-6 * sample.var(axis=0).mean(), 1e-30))
    # One unit for all, so that a silent channel is not blown up into a marker; but for one on quite another scale.
    usual = np.minimum(own, _OTHER_UNITS * np.quantile(own, 0.75, method="lower"))
    variances = usual.mean() * own / usual
    # The narrow quarter of the variances is that of markers where they are absent: detail below it is noise.
    narrow = np.quantile(np.repeat(squares / sizes[:, None] / variances, sizes, axis=0), 0.25)
    floor = max(
        _FLOOR * float(narrow), _LEAST_FLOOR, np.median([_step(column) ** 2 for column in sample.T] / variances) / 3
    )
    prior = Prior(floor, _PRICE_PER_EVENT * len(values), _LABEL_WEIGHT)
    return np.sqrt(variances), prior


def for_share(prior: Prior, share: float) -> Prior:
    """Return the prior for a share of the events."""
    return prior._replace(price=prior.price * share)


def simplify(events: np.ndarray, labels: np.ndarray, prior: Prior, steps: int = 2) -> np.ndarray:
    """Merge components, and let their events settle."""
    return reassign(events, merge(events, labels, prior), prior, steps)


def common_fit(events: np.ndarray, prior: Prior, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Fit a mixture to a sample, from many small cells. Return every event's label and misfit."""
    common = events[draw(len(events), size, rng)]
    own = for_share(prior, len(common) / len(events))
    labels = simplify(common, reassign(common, cells(common, _CELLS, rng), own, 1), own, 1)
    return assign(events, estimate(common, labels), prior)


def worst(misfits: np.ndarray, count: int) -> np.ndarray:
    """Return the rows that fit worst, in ascending order."""
    return np.sort(np.argpartition(-misfits, count)[:count])


def search(events: np.ndarray, prior: Prior, rng: np.random.Generator, size: int) -> np.ndarray:
    """Fit one mixture: to a sample of some size, and then with new components for the events that fit worst."""
    labels, misfits = common_fit(events, prior, rng, size)
    if len(remote := worst(misfits, int(_MISFIT_SHARE * len(events)))):
        labels[remote] = labels.max() + 1 + cells(events[remote], _MISFIT_CELLS, rng)
    return simplify(events, reassign(events, compact(labels), prior), prior)


def consensus(events: np.ndarray, runs: list[np.ndarray], prior: Prior) -> np.ndarray:
    """Fit once more, from the groups of events that every run keeps together.

    Unlike a vote, this keeps a population that only one run found, if the evidence supports it.
    """
    groups = np.zeros(len(events), np.int64)
    for labels in runs:
        _, first, groups = np.unique(groups * 2**16 + labels, return_index=True, return_inverse=True)
    order = np.argsort(-np.bincount(groups), kind="stable")
    kept = np.zeros(len(order), bool)
    kept[order[:_AGREED_GROUPS]] = True
    kept &= np.bincount(groups) >= 3
    for labels in runs:  # However small, each run's components keep their largest group.
        kept[order[np.unique(labels[first[order]], return_index=True)[1]]] = True
    return simplify(events, hand_out(events, groups, ~kept[groups], prior), prior)


def hand_out(events: np.ndarray, labels: np.ndarray, stray: np.ndarray, prior: Prior) -> np.ndarray:
    """Give some events to the likeliest of the components that the others form."""
    result = np.empty(len(events), np.int16)
    result[~stray] = kept = compact(labels[~stray])
    if stray.any():
        result[stray] = assign(events[stray], estimate(events[~stray], kept), prior)[0]
    return result
