"""X-shift (Samusik et al., 2016): density ascent on the sphere, for many K from one neighbour search."""

from collections.abc import Sequence

import numpy as np

from .._jit import kernel
from .._parallel import thread_map
from .groups import by_size, moments, spread
from .neighbors import Index, build_index, for_each_block, query, unit_rows

SWEEP = tuple(range(5, 151, 5))
# The weights w at which the path between two roots is tested. A valley is likeliest in the middle, so that goes first.
_PATH = (np.array([0.5]), np.array([0.25, 0.75]), np.setdiff1d(np.arange(1, 19), [5, 10, 15]) / 20)
_SD_DIVISOR = 1.03
_MERGE_BELOW = 2.0


def prepare(values: np.ndarray, *, noise_threshold: float | None, scale: bool) -> np.ndarray:
    """Apply the paper's preparation: v becomes max(v - threshold, 0), then is divided by its marker's deviation."""
    if noise_threshold is not None:
        values = np.maximum(values - values.dtype.type(noise_threshold), 0)
    return values / spread(values).astype(values.dtype) if scale else values


def default_sweep(n_events: int) -> list[int]:
    """Return the paper's values of K, as far as there are events for them."""
    return [k for k in SWEEP if k <= n_events] or [n_events]


def ascent_neighbors(n_events: int, n_markers: int) -> int:
    """N, the size of the neighbourhood in which an event looks for its parent, itself included."""
    return min(n_events, int(max((n_markers + 1) / 2, int(np.log2(100 * n_events)))))


def densities(chords: np.ndarray) -> np.ndarray:
    """ρ for K = 1, 2, ...: minus the sum of the angles to the K nearest events, from ascending chord lengths."""
    return -2 * np.cumsum(np.arcsin(np.minimum(chords / 2, 1)), axis=1, dtype=np.float64)


@kernel
def ascend(density: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Return each event's parent: its nearest denser neighbour, or itself for a root."""
    parents = np.empty(len(density), np.int32)
    for event in range(len(density)):
        # The first neighbour is the event itself or, for a duplicate, its first copy, which it follows.
        parents[event] = neighbors[event, 0]
        if parents[event] == event:
            for other in neighbors[event]:
                if density[other] > density[event]:
                    parents[event] = other
                    break
    return parents


@kernel
def find_roots(parents: np.ndarray) -> np.ndarray:
    """Return the root that each chain of parents leads to."""
    roots = parents.copy()
    for start in range(len(roots)):
        root = roots[start]
        while roots[root] != root:
            root = roots[root]
        event = start
        while roots[event] != root:
            following = roots[event]
            roots[event] = root
            event = following
    return roots


@kernel
def _is_gabriel_pair(roots: np.ndarray, a: int, b: int, closer: np.ndarray) -> bool:
    """Whether none of the roots `closer` is nearer than a and b to their midpoint on the sphere."""
    for other in closer:
        # Nearer to the midpoint means a greater product with a + b.
        excess = 0.0
        for j in range(roots.shape[1]):
            excess += (roots[other, j] - (roots[a, j] + roots[b, j]) / 2) * (roots[a, j] + roots[b, j])
        if excess > 0:
            return False
    return True


@kernel
def _next_candidates(roots: np.ndarray, pending: np.ndarray, ranked: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Advance each pending root's place in its list to the next denser Gabriel neighbour, and return it, or -1."""
    candidates = np.empty(len(pending), np.int32)
    for i in range(len(pending)):
        row, a = ranked[pending[i]], ranked[pending[i], 0]
        candidates[i] = -1
        for place in range(places[pending[i]] + 1, len(row)):
            # A root between a and b is nearer to a than b is.
            if row[place] < a and _is_gabriel_pair(roots, a, row[place], row[1:place]):
                candidates[i], places[pending[i]] = row[place], place
                break
    return candidates


def _no_valley(index: Index, a: np.ndarray, b: np.ndarray, floor: np.ndarray, k: int) -> np.ndarray:
    """Return the pairs along whose path the density stays at or above the floor."""
    pairs = np.arange(len(a))
    for weights in _PATH:
        path = weights[:, None] * a[pairs, None] + (1 - weights[:, None]) * b[pairs, None]
        density = densities(query(index, unit_rows(path.reshape(-1, a.shape[1])), k)[1])[:, -1]
        pairs = pairs[density.reshape(len(pairs), len(weights)).min(axis=1) >= floor[pairs]]
        if not len(pairs):
            break
    return pairs


def join(index: Index, roots: np.ndarray, density: np.ndarray, k: int) -> np.ndarray:
    """Give each root its nearest candidate as parent. The roots come in order of falling density."""
    parents = np.arange(len(roots), dtype=np.int32)
    among_roots = build_index(roots, exact=True)
    exact = roots.astype(np.float64)
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    # Most roots join a near one, so the lists of nearest roots start short and grow for those that are left.
    left, tried, length = parents[1:].copy(), 1, 32
    while len(left) and tried < len(roots):
        for group in np.array_split(left, 1 + len(left) * length // 2**21):
            ranked = query(among_roots, roots[group], length)[0]
            ranked[:, 0] = group
            places, pending = np.full(len(group), tried - 1), np.arange(len(group))
            while len(pending):
                b = _next_candidates(exact, pending, ranked, places)
                pending, b = pending[b >= 0], b[b >= 0]
                a = group[pending]
                joined = _no_valley(index, roots[a], roots[b], density[a], k)
                parents[a[joined]] = b[joined]
                pending = np.delete(pending, joined)
        left, tried, length = left[parents[left] == left], length, min(8 * length, len(roots))
    return parents


@kernel
def _separations(means: np.ndarray, deviations: np.ndarray, a: int, out: np.ndarray) -> None:
    """D² from cluster a to every cluster, given as markers × clusters; infinite where it is undefined."""
    for b in range(len(out)):
        out[b] = 0
    for j in range(len(means)):
        mean, deviation = means[j], deviations[j]
        for b in range(len(out)):
            out[b] += np.divide(mean[a] - mean[b], (deviation[a] + deviation[b]) / 2) ** 2
    for b in range(len(out)):
        if b == a or np.isnan(out[b]):
            out[b] = np.inf


def merge(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Unite the closest pair of clusters while D < 2, and return the new labels."""
    sizes, means, squares = moments(values, labels)
    # A marker that is constant throughout says nothing, and would leave every D undefined.
    varying = squares.any(axis=0) | (means != means[0]).any(axis=0)
    means, squares = np.ascontiguousarray(means.T[varying]), squares.T[varying]
    with np.errstate(invalid="ignore", divide="ignore"):
        deviations = np.ascontiguousarray(np.sqrt(squares / (sizes - 1)) / _SD_DIVISOR)
    parents = np.arange(len(sizes), dtype=np.int32)
    closest, gaps, row = parents.copy(), np.empty(len(sizes)), np.empty(len(sizes))

    def refresh(cluster: int) -> None:
        _separations(means, deviations, cluster, row)
        closest[cluster] = row.argmin()
        gaps[cluster] = row[closest[cluster]]

    for cluster in range(len(sizes)):
        refresh(cluster)
    while gaps.min() < _MERGE_BELOW**2:
        a = int(gaps.argmin())
        b = int(closest[a])
        shift, size = means[:, b] - means[:, a], sizes[a] + sizes[b]
        squares[:, a] += squares[:, b] + shift**2 * sizes[a] * sizes[b] / size
        means[:, a] += shift * sizes[b] / size
        sizes[a], deviations[:, a] = size, np.sqrt(squares[:, a] / (size - 1)) / _SD_DIVISOR
        parents[b], deviations[:, b], gaps[b] = a, np.nan, np.inf
        # A pair with the new cluster is seen from its side, so only those that pointed at a or b are out of date.
        for cluster in {a, *np.flatnonzero(((closest == a) | (closest == b)) & (gaps < _MERGE_BELOW**2)).tolist()}:
            refresh(cluster)
    return find_roots(parents)[labels]


def sweep(values: np.ndarray, ks: Sequence[int], *, exact: bool | None = None, n_jobs: int | None = None) -> np.ndarray:
    """Cluster the events for each K, into an array of K × events. All-zero events form one cluster of their own."""
    directed = values.any(axis=1)
    if not directed.all():
        labels = np.zeros((len(ks), len(values)), np.int32)
        if directed.any():
            labels[:, directed] = 1 + sweep(values[directed], ks, exact=exact, n_jobs=n_jobs)
        return np.array([by_size(row) for row in labels])

    n = len(values)
    ks = [min(k, n) for k in ks]
    units = unit_rows(values)
    index = build_index(units, exact=exact)
    density = np.empty((len(ks), n))
    neighbors = np.empty((n, ascent_neighbors(*values.shape)), np.int32)

    def measure(rows: np.ndarray) -> None:
        found, chords = query(index, units[rows], max(*ks, neighbors.shape[1]))
        density[:, rows] = densities(chords)[:, np.subtract(ks, 1)].T
        first = np.where(chords[:, 0] > 0, rows, np.minimum(rows, found[:, 0]))
        missed = (found[:, 0] != first)[:, None]  # An approximate search can miss the event itself.
        found = np.where(missed, np.roll(found, 1, axis=1), found)
        found[:, 0] = first
        neighbors[rows] = found[:, : neighbors.shape[1]]

    labels = np.empty((len(ks), n), np.int32)

    def cluster(i: int) -> None:
        parents = ascend(density[i], neighbors)
        roots = np.flatnonzero(parents == np.arange(n))
        roots = roots[np.argsort(-density[i, roots], kind="stable")]
        parents[roots] = roots[join(index, units[roots], density[i, roots], ks[i])]
        numbers = np.cumsum(parents == np.arange(n), dtype=np.int32) - 1
        labels[i] = by_size(merge(values, numbers[find_roots(parents)]))

    for_each_block(index.order, measure, n_jobs)
    thread_map(cluster, range(len(ks)), n_jobs=n_jobs, description="X-shift")
    return labels


def elbow(ks: np.ndarray, counts: np.ndarray) -> int:
    """Return the position of the K where the cluster count turns from an exponential fall into a line."""
    from scipy.optimize import least_squares

    if len(ks) < 5:  # Too few for a curve and a line.
        return 0
    x, y = ks / ks.max(), counts.astype(float)

    def error(split: int) -> float:
        excess = y - np.polyval(np.polyfit(x[split:], y[split:], 1), x)
        start = np.polyfit(x[: split + 1], np.log(np.maximum(1, excess[: split + 1])), 1)
        fit = least_squares(lambda line: excess - np.exp(np.minimum(line[0] * x + line[1], 50)), start, method="lm")
        return round(float(fit.cost), 6)  # On a flat curve all splits tie, and rounding noise must not choose.

    return min(range(2, len(ks) - 2), key=error)
