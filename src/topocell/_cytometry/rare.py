"""Rare populations: independent searches for the mixture with the greatest evidence, and their consensus."""

import warnings
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from .._parallel import thread_map
from .mixture import Components, assign, compact, estimate, merge, separations
from .neighbors import nearest
from .scores import overlaps

MAX_MARKERS = 100
_NOISE_EVENTS, _NOISE_NEIGHBORS, _NOISE_FLOOR = 5000, 10, 0.25
_COMMON_EVENTS = 50_000  # Enough to describe the common populations; the rare ones are sought among all events.
_CELLS, _EVENTS_PER_CELL = 200, 10
_MISFIT_SHARE, _MISFIT_EVENTS, _MISFIT_CELLS = 0.02, 10_000, 40
_AGREED_GROUPS = 300
_FRAGMENT_STABILITY, _FRAGMENT_VALLEY = 1 / 3, 0.5


class Populations(NamedTuple):
    """Each event's label and stability, then what describes each population."""

    labels: np.ndarray
    event_stability: np.ndarray
    distinctness: np.ndarray
    nearest: np.ndarray
    valley: np.ndarray
    stability: np.ndarray
    score: np.ndarray


def noise(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return how much each marker differs between otherwise similar events."""
    sample = values[rng.permutation(len(values))[:_NOISE_EVENTS]]
    sample = sample - sample.mean(axis=0)
    neighbors, _ = nearest(sample, _NOISE_NEIGHBORS, n_jobs=1)
    variances = ((sample - sample[neighbors].mean(axis=1)) ** 2).mean(axis=0, dtype=np.float64)
    # A silent channel must not be blown up into a marker.
    return np.sqrt(np.maximum(variances, max(_NOISE_FLOOR**2 * variances.mean(), 1e-4 * values.var(), 1e-30)))


def _cells(events: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Cut events into small cells by k-means. Its seeding favours remote events, and so rare populations."""
    from sklearn.cluster import KMeans, kmeans_plusplus

    count = max(1, min(limit, len(events) // _EVENTS_PER_CELL))
    centers = events[kmeans_plusplus(events, count, random_state=rng.integers(2**31))[1]]
    with threadpool_limits(1, "openmp"):  # threads would add up the centres in a varying order
        return compact(KMeans(count, init=centers, n_init=1, max_iter=7, tol=0).fit(events).labels_)


def _reassign(events: np.ndarray, labels: np.ndarray, steps: int = 2) -> np.ndarray:
    for _ in range(steps):
        labels = compact(assign(events, estimate(events, labels))[0])
    return labels


def _simplify(events: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return _reassign(events, merge(estimate(events, labels))[labels])


def search(events: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fit one mixture: from many small cells, and then with new components for the events that fit worst."""
    common = events[np.sort(rng.permutation(len(events))[:_COMMON_EVENTS])]
    labels = _simplify(common, _reassign(common, _cells(common, _CELLS, rng)))
    labels, misfits = assign(events, estimate(common, labels))
    worst = np.argsort(-misfits, kind="stable")[: min(int(_MISFIT_SHARE * len(events)), _MISFIT_EVENTS)]
    if len(worst):
        labels[worst] = labels.max() + 1 + _cells(events[worst], _MISFIT_CELLS, rng)
    return _simplify(events, _reassign(events, compact(labels)))


def consensus(events: np.ndarray, runs: list[np.ndarray]) -> np.ndarray:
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
    inside = kept[groups]
    labels = np.empty(len(events), np.int16)
    labels[inside] = compact(groups[inside])
    labels[~inside] = assign(events[~inside], estimate(events[inside], labels[inside]))[0]
    return _simplify(events, _simplify(events, labels))


def _stability(labels: np.ndarray, runs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each population's mean Jaccard index with its best match, and how often each event is in that match."""
    jaccard, held = np.zeros(labels.max() + 1), np.zeros(len(labels), np.float32)
    for run in runs:
        shared = overlaps(labels, run)
        indices = shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared)
        jaccard += indices.max(axis=1)
        held += indices.argmax(axis=1)[labels] == run
    return jaccard / len(runs), held / len(runs)


def _valleys(events: np.ndarray, labels: np.ndarray, components: Components, rivals: np.ndarray) -> np.ndarray:
    """Return how far the density falls between each population and its rival, along their discriminant axis."""
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    covariances, depths = components.covariances(), np.zeros(len(rivals))
    for k, rival in enumerate(rivals):
        axis = np.linalg.solve(covariances[k] + covariances[rival], components.means[k] - components.means[rival])
        own, other = (events[members[group]] @ axis.astype(events.dtype) for group in (k, rival))
        line, centers = np.sort(np.r_[own, other]), np.linspace(np.median(own), np.median(other), 50)
        reach = min(own.std(), other.std())
        counts = np.searchsorted(line, centers + reach, "right") - np.searchsorted(line, centers - reach)
        depths[k] = 1 - counts.min() / max(min(counts[0], counts[-1]), 1)
    return depths


def _describe(events: np.ndarray, labels: np.ndarray, runs: list[np.ndarray]) -> Populations:
    components = estimate(events, labels)
    sizes, apart = components.sizes, separations(components)
    # Distinct from what is more common: a rare population is no less so for having a rarer sibling.
    rivals = (sizes >= sizes[:, None]) | (sizes == sizes.max())[:, None]
    np.fill_diagonal(rivals, len(sizes) == 1)
    apart[~rivals] = np.inf
    distinctness, rival = apart.min(axis=1), apart.argmin(axis=1)
    valley = _valleys(events, labels, components, rival)
    stability, event_stability = _stability(labels, runs)
    score = np.log10(len(events) / sizes) * (valley - np.expm1(-(distinctness**2) / 8)) / 2 * stability
    return Populations(labels, event_stability, distinctness, rival, valley, stability, score)


def _without_fragments(events: np.ndarray, found: Populations, min_size: int) -> np.ndarray:
    """Hand out the events of groups that are too small, or that neither recur in the runs nor lie beyond a valley."""
    sizes = np.bincount(found.labels)
    fragments = (sizes < min_size) | ((found.stability < _FRAGMENT_STABILITY) & (found.valley < _FRAGMENT_VALLEY))
    fragments[sizes.argmax()] = False
    labels, stray = found.labels.copy(), fragments[found.labels]
    labels[~stray] = compact(labels[~stray])
    labels[stray] = assign(events[stray], estimate(events[~stray], labels[~stray]))[0]
    return labels


def find_populations(
    values: np.ndarray, *, n_runs: int, min_size: int, rng: np.random.Generator, n_jobs: int | None
) -> Populations:
    """Label every event, and rank the populations."""
    varying = values.max(axis=0) > values.min(axis=0)
    if not varying.any():
        return Populations(np.zeros(len(values), int), np.ones(len(values)), *np.array([[0], [0], [0], [1], [0]]))
    events = values if varying.all() else values[:, varying]
    # One BLAS thread for each run, so that the rounding, and with it the result, is the same at any n_jobs.
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")  # duplicate events
        scale = noise(events, rng)
        events = np.subtract(events, events.mean(axis=0, dtype=np.float64), dtype=np.float32, order="C")
        events /= scale.astype(np.float32)
        seeds = np.random.default_rng(rng.integers(2**63)).spawn(n_runs)
        runs = thread_map(lambda seed: search(events, seed), seeds, n_jobs=n_jobs, description="Populations")
        found = _describe(events, consensus(events, runs), runs)
        found = _describe(events, _without_fragments(events, found, min_size), runs)

    order = np.argsort(-found.score, kind="stable")
    rank = np.argsort(order)
    ranked = Populations(rank[found.labels], found.event_stability, *(column[order] for column in found[2:]))
    return ranked._replace(nearest=rank[ranked.nearest])
