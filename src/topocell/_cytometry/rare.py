"""Rare populations: find them, gather them into lineages, and rank them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from .._parallel import thread_map
from .batches import align
from .groups import by_size
from .mixture import Components, Prior, assign, compact, estimate, merge, rows_of
from .scores import overlaps
from .search import cells, common_fit, consensus, draw, for_share, hand_out, search, simplify, units, worst
from .shapes import Borders, cut, populations_of, unite_nearest

MAX_MARKERS, MAX_POPULATIONS, MAX_LINEAGES = 100, 100, 12
_MAX_COMPONENTS, _DEARER_LABELS = 98, (1.1, 1.2, 1.35)
_ALL_EVENTS, _SAMPLED_EVENTS, _REMOTE_EVENTS, _PILOT_EVENTS = 100_000, 45_000, 7000, 15_000
# Enough to describe the common populations. With very many events, more of the time goes to the passes over all.
_COMMON_EVENTS, _MANY_EVENTS = 50_000, 500_000
_FRAGMENT_STABILITY, _FRAGMENT_VALLEY = 0.25, 0.5
_CLUMP_EVENTS, _CLUMP_DISTANCE = 15, 5.0  # The tail of a large population has such clumps by chance.
_CELLS_OF_POPULATION, _EVENTS_OF_CELL, _EVENTS_OF_POPULATION = 4, 150, 10_000
_FOREIGN_QUANTILE, _FOREIGN_FACTOR = 0.99, 2.0


class Populations(NamedTuple):
    """Each event's label and stability, then what describes each population. `means` are in units of the spread."""

    labels: np.ndarray
    event_stability: np.ndarray
    means: np.ndarray
    distinctness: np.ndarray
    nearest: np.ndarray
    valley: np.ndarray
    stability: np.ndarray


@contextmanager
def _repeatable() -> Iterator[None]:
    """Use one BLAS thread for each run, so that the rounding, and with it the result, is the same at any n_jobs."""
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")  # duplicate events
        yield


def _standardize(values: np.ndarray, batches: np.ndarray | None, rng: np.random.Generator) -> tuple[np.ndarray, Prior]:
    if batches is not None:
        values = align(values, batches, rng)
    scale, prior = units(values, rng)
    events = np.subtract(values, values.mean(axis=0, dtype=np.float64), dtype=np.float32, order="C")
    events /= scale.astype(np.float32)
    return events, prior


def _searched_rows(events: np.ndarray, prior: Prior, rng: np.random.Generator) -> np.ndarray:
    """Return the events for the searches: of very many, a sample and those that the common populations fit worst."""
    if len(events) <= _ALL_EVENTS:
        return np.arange(len(events))
    remote = worst(common_fit(events, prior, rng, _PILOT_EVENTS)[1], min(_REMOTE_EVENTS, len(events) // 50))
    return np.union1d(draw(len(events), _SAMPLED_EVENTS, rng), remote)


def _stability(labels: np.ndarray, rows: np.ndarray, runs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each population's mean Jaccard index with its best match, and how often each event is in that match.

    The runs label only `rows`. Any other event gets the mean of its population.
    """
    count, own = labels.max() + 1, labels[rows]
    jaccard, held = np.zeros(count), np.zeros(len(rows))
    for pieces in runs:
        shared = overlaps(own, pieces, (count, pieces.max() + 1))
        # The components that lie mostly in one population match it together.
        inside = 2 * shared.max(axis=0) > shared.sum(axis=0)
        run = np.where(inside, shared.argmax(axis=0), count + np.arange(len(inside)))[pieces]
        shared = overlaps(own, run, (count, run.max() + 1))
        indices = shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared)
        jaccard += indices.max(axis=1)
        held += indices.argmax(axis=1)[own] == run
    each = (np.bincount(own, held, count) / np.maximum(np.bincount(own, minlength=count), 1))[labels]
    each[rows] = held
    return jaccard / len(runs), (each / len(runs)).astype(np.float32)


def _describe(
    events: np.ndarray, labels: np.ndarray, prior: Prior, rows: np.ndarray, runs: list[np.ndarray]
) -> Populations:
    borders = Borders.of(events, labels, prior)
    nearest = borders.nearest()
    distinctness = borders.apart[np.arange(len(nearest)), nearest]
    valley = np.array([borders.valley(k, rival)[0] for k, rival in enumerate(nearest)])
    stability, each = _stability(labels, rows, runs)
    return Populations(labels, each, borders.components.means, distinctness, nearest, valley, stability)


def _without_fragments(events: np.ndarray, found: Populations, prior: Prior, min_size: int) -> np.ndarray:
    """Hand out the events of groups that are too small, or that neither recur in the runs nor lie beyond a valley.

    Then unite what is more than the limit.
    """
    sizes = np.bincount(found.labels)
    doubtful = (found.stability < _FRAGMENT_STABILITY) | (
        (sizes < _CLUMP_EVENTS) & (found.distinctness < _CLUMP_DISTANCE)
    )
    fragments = (sizes < min_size) | (doubtful & (found.valley < _FRAGMENT_VALLEY))
    fragments[sizes.argmax()] = False
    labels = hand_out(events, found.labels, fragments[found.labels], prior)
    for factor in _DEARER_LABELS:  # which unite the neighbours that overlap most
        if labels.max() >= _MAX_COMPONENTS:
            labels = merge(events, labels, prior._replace(label_weight=prior.label_weight * factor))
    return unite_nearest(events, labels, prior, limit=_MAX_COMPONENTS)


def find_populations(
    values: np.ndarray,
    batches: np.ndarray | None,
    *,
    n_runs: int,
    min_size: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Populations:
    """Label every event."""
    varying = values.max(axis=0) > values.min(axis=0)
    if not varying.any():
        each = np.zeros(len(values), int), np.ones(len(values))
        return Populations(*each, np.zeros((1, 1)), *np.array([[0], [0], [0], [1]]))
    with _repeatable():
        events, prior = _standardize(values if varying.all() else values[:, varying], batches, rng)
        rows = _searched_rows(events, prior, rng)
        some, own = events[rows], for_share(prior, len(rows) / len(events))

        common = _COMMON_EVENTS if len(events) <= _MANY_EVENTS else _COMMON_EVENTS // 2

        def run(seed: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            return (labels := search(some, own, seed, common)), cut(some, labels, own, 2 * MAX_POPULATIONS)

        seeds = np.random.default_rng(rng.integers(2**63)).spawn(n_runs)
        mixtures, runs = map(list, zip(*thread_map(run, seeds, n_jobs=n_jobs, description="Populations"), strict=True))
        labels = consensus(some, mixtures, own)
        if len(rows) < len(events):  # The remote events are too common in the sample, so all events have the last word.
            labels = simplify(events, compact(assign(events, estimate(some, labels), prior)[0]), prior, 1)
        labels = _without_fragments(events, _describe(events, labels, prior, rows, mixtures), prior, min_size)
        labels = populations_of(events, labels, prior, MAX_POPULATIONS)
        small = (sizes := np.bincount(labels)) < np.minimum(min_size, sizes.max())
        labels = hand_out(events, labels, small[labels], prior) if small.any() else labels
        return _describe(events, labels, prior, rows, runs)


def lineages(found: Populations) -> np.ndarray:
    """Gather the populations by Ward's rule, and number the lineages from the largest.

    A population weighs the root of its size, so that a small lineage is neither lost nor set above the large ones.
    """
    sizes = np.bincount(found.labels)
    weights, means, groups = np.sqrt(sizes), found.means.copy(), np.arange(len(sizes))

    def unite(a: int, b: int) -> None:
        if a != b:
            means[a] = np.average(means[[a, b]], axis=0, weights=weights[[a, b]])
            weights[a], groups[groups == b] = np.hypot(weights[a], weights[b]), a

    for k in np.flatnonzero((found.valley < _FRAGMENT_VALLEY) & (10 * sizes < sizes[found.nearest])):
        unite(groups[found.nearest[k]], groups[k])  # an end belongs with what it leaves
    while len(left := np.unique(groups)) > MAX_LINEAGES:
        costs = ((means[left, None] - means[left]) ** 2).sum(axis=2) / (1 / weights[left, None] + 1 / weights[left])
        np.fill_diagonal(costs, np.inf)
        unite(*left[list(divmod(int(costs.argmin()), len(left)))])
    numbers = np.empty(len(sizes), int)
    numbers[found.labels] = by_size(compact(groups)[found.labels])
    return numbers


def transfer(
    known: np.ndarray, labels: np.ndarray, new: np.ndarray, batches: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Give new events the likeliest of the labels of known ones, or -1 if they are like none.

    `batches` is of the known events and then the new ones.
    """
    with _repeatable():
        if batches is not None:
            known, new = np.split(align(np.concatenate([known, new]), batches, rng), [len(known)])
        scale, prior = units(known, rng)
        known, new = (((part - known.mean(axis=0, dtype=float)) / scale).astype(np.float32) for part in (known, new))
        # A few components for each population, since a merged or gated one can have any shape.
        parts, owners = [], []
        for label, rows in enumerate(rows_of(labels)):
            some = known[rows[draw(len(rows), _EVENTS_OF_POPULATION, rng)]]
            own = estimate(some, cells(some, min(_CELLS_OF_POPULATION, len(some) // _EVENTS_OF_CELL), rng))
            parts.append(Components(own.sizes * len(rows) / len(some), own.means, own.scatters * len(rows) / len(some)))
            owners += [label] * len(own.sizes)
        components = Components(*map(np.concatenate, zip(*parts, strict=True)))
        usual = assign(known[draw(len(known), _SAMPLED_EVENTS, rng)], components, prior)[1]
        chosen, misfits = assign(new, components, prior)
    foreign = misfits > _FOREIGN_FACTOR * max(np.quantile(usual, _FOREIGN_QUANTILE), known.shape[1] + 10)
    return np.where(foreign, -1, np.array(owners)[chosen])
