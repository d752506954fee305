"""Mapper (Singh et al., 2007): cover a lens with overlapping bins, cluster in each, link clusters that share events."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from .._jit import kernel
from .._parallel import thread_map
from .neighbors import as_block, nearest, squared_distances, unit_rows
from .xshift import find_roots

Metric = str | Callable[[np.ndarray, np.ndarray], float]
# Metrics that are a rising function of the squared Euclidean distance between transformed events.
_FROM_SQUARED: dict[Any, Callable[[np.ndarray], np.ndarray]] = {
    "correlation": lambda squared: squared / 2,
    "cosine": lambda squared: squared / 2,
    "angular": lambda squared: 2 * np.arcsin(np.minimum(np.sqrt(squared) / 2, 1)),
    "euclidean": np.sqrt,
    "sqeuclidean": lambda squared: squared,
}
_SCIPY_NAMES: dict[Any, str] = {"manhattan": "cityblock", "l1": "cityblock"}
_MAX_PAIRWISE = 20_000
_MAX_MEMBERSHIPS = 200_000_000


def check_metric(values: np.ndarray, metric: Metric) -> None:
    """Refuse an unknown metric before the work starts."""
    if not callable(metric) and metric not in _FROM_SQUARED and metric not in ("seuclidean", "mahalanobis"):
        from scipy.spatial.distance import pdist

        try:
            pdist(values[:2], _SCIPY_NAMES.get(metric, metric))
        except (TypeError, ValueError):
            raise ValueError(
                f"metric must be a function, 'angular' or a metric of SciPy's pdist; got {metric!r}."
            ) from None


def metric_space(values: np.ndarray, metric: Metric) -> np.ndarray:
    """Return the events as the metric sees them. Those without a direction are at distance 1 from all others."""
    if metric not in _FROM_SQUARED:
        return values
    if metric in ("euclidean", "sqeuclidean"):
        return (values - values.mean(axis=0)).astype(np.float32)
    units = unit_rows(values, center=metric == "correlation")
    undirected = ~units.any(axis=1)
    return np.column_stack([units, undirected]) if undirected.any() else units


def metric_neighbors(points: np.ndarray, metric: Metric, k: int, n_jobs: int | None) -> np.ndarray:
    """Return the rows of the `k` nearest other events."""
    if metric in _FROM_SQUARED or len(points) == 1:
        return nearest(points, k, n_jobs=n_jobs)[0]
    from sklearn.neighbors import NearestNeighbors

    parameters = _metric_parameters(points, metric)
    search = NearestNeighbors(n_neighbors=min(k, len(points) - 1), metric=metric, metric_params=parameters or None)
    return search.fit(points).kneighbors(return_distance=False).astype(np.int32)


def _metric_parameters(points: np.ndarray, metric: Metric) -> dict[str, np.ndarray]:
    """Estimate a metric's scales once, so that all bins share them."""
    if metric == "seuclidean":
        return {"V": np.where((variances := points.var(axis=0, ddof=1)) > 0, variances, 1)}
    return {"VI": np.linalg.pinv(np.atleast_2d(np.cov(points.T)))} if metric == "mahalanobis" else {}


def cover(lens: np.ndarray, resolution: int, gain: float) -> list[np.ndarray]:
    """Return the rows in each occupied bin: `resolution` equal intervals on each axis, each widened `gain` times."""
    n, n_axes = lens.shape
    reach = int(np.ceil(gain))
    if n * min(reach, resolution) ** n_axes > _MAX_MEMBERSHIPS or float(resolution) ** n_axes > 2**62:
        raise ValueError(
            f"A lens of {n_axes} dimensions with gain={gain:g} and resolution={resolution} needs too many bins for "
            f"{n:,} events. Use fewer dimensions or a lower gain."
        )
    spans = np.ptp(lens, axis=0)
    # In steps: interval i covers [i + 0.5 - gain / 2, i + 0.5 + gain / 2), and the maximum counts as just below.
    places = np.minimum((lens - lens.min(axis=0)) / np.where(spans > 0, spans, 1), 1 - 1e-12) * resolution
    last = np.where(spans > 0, np.minimum(np.floor(places - 0.5 + gain / 2), resolution - 1), 0).astype(np.int64)
    first = np.clip(np.floor(places - 0.5 - gain / 2).astype(np.int64) + 1, 0, last)
    strides = resolution ** np.arange(n_axes)
    bins, rows = [], []
    for offset in product(range(min(reach, resolution)), repeat=n_axes):
        inside = np.flatnonzero((first + offset <= last).all(axis=1))
        bins.append((first[inside] + offset) @ strides)
        rows.append(inside)
    all_bins, all_rows = np.concatenate(bins), np.concatenate(rows)
    order = np.lexsort((all_rows, all_bins))
    return np.split(all_rows[order], np.flatnonzero(np.diff(all_bins[order])) + 1)


@kernel
def _spanning_tree(points: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Prim's algorithm: each point's parent, the squared distance to it, and the largest squared distance of all."""
    n = len(points)
    parents, heights = np.empty(n, np.int32), np.empty(n, np.float32)
    distances, gaps = np.empty(len(block) // points.shape[1], np.float32), np.empty(n, np.int32)
    bits, height_bits = distances.view(np.int32), heights.view(np.int32)  # They order alike, and integers vectorise.
    for i in range(n):
        parents[i], gaps[i] = 0, 0x7FFFFFFF
    point, widest = 0, np.int32(0)
    for _ in range(n):
        height_bits[point], gaps[point] = gaps[point], -1  # Negative: in the tree.
        squared_distances(points[point], block, distances)
        following = 0x7FFFFFFFFFFFFFFF
        for i in range(n):
            widest = max(widest, bits[i])
            parents[i] = point if bits[i] < gaps[i] else parents[i]
            gaps[i] = min(gaps[i], bits[i])
        for i in range(n):
            following = min(following, ((gaps[i] & 0x7FFFFFFF) << 32) | i)
        point = following & 0xFFFFFFFF
    heights[0], bits[0] = 0, widest
    return parents, heights, distances[0]


def first_gap(heights: np.ndarray, diameter: float, n_bins: int) -> float:
    """Return the start of the first empty bin in the histogram of merge heights, which runs up to the diameter."""
    low = heights.min()
    step = (diameter - low) / n_bins
    if not step > 0:
        return np.inf
    counts = np.bincount(((heights - low) / step).astype(np.intp), minlength=n_bins)[: n_bins - 1]
    return np.inf if counts.all() else low + step * counts.argmin()


def single_linkage(points: np.ndarray, metric: Metric, n_bins: int, parameters: dict[str, np.ndarray]) -> np.ndarray:
    """Cluster the events of one bin, cutting at the first gap. Labels are distinct numbers below the event count."""
    if len(points) < 3:
        return np.zeros(len(points), np.int32)
    if metric in _FROM_SQUARED:
        parents, squared, widest = _spanning_tree(points, as_block(points))
        heights = _FROM_SQUARED[metric](np.append(squared, widest))
        cut = np.flatnonzero(heights[:-1] >= first_gap(heights[1:-1], heights[-1], n_bins))
        parents[cut] = cut
        return find_roots(parents)

    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import pdist

    distances = pdist(points, _SCIPY_NAMES.get(metric, metric), **parameters)
    if not np.isfinite(distances).all():
        raise ValueError(f"metric={metric!r} is undefined for some pairs of events.")
    tree = linkage(distances, "single")
    return fcluster(tree, np.nextafter(first_gap(tree[:, 2], distances.max(), n_bins), 0), "distance") - 1


def build_nodes(
    points: np.ndarray, bins: list[np.ndarray], *, metric: Metric, n_bins: int, n_jobs: int | None
) -> sparse.csr_matrix:
    """Return the events × nodes membership matrix."""
    if metric not in _FROM_SQUARED and (largest := max(map(len, bins))) > _MAX_PAIRWISE:
        raise ValueError(
            f"A bin holds {largest:,} events, and metric={metric!r} allows {_MAX_PAIRWISE:,}. Raise the resolution, or "
            f"use one of {', '.join(_FROM_SQUARED)}."
        )
    parameters = _metric_parameters(points, metric)

    def cluster(batch: list[np.ndarray]) -> list[np.ndarray]:
        return [single_linkage(points.take(rows, axis=0), metric, n_bins, parameters) for rows in batch]

    batches = [bins[start : start + 32] for start in range(0, len(bins), 32)]
    labels = np.concatenate(
        [row for batch in thread_map(cluster, batches, n_jobs=n_jobs, description="Mapper") for row in batch]
    )
    sizes = np.array([len(rows) for rows in bins])
    labels = labels + np.repeat(np.cumsum(sizes) - sizes, sizes)
    nodes = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
    return sparse.csr_matrix((np.ones(len(nodes), bool), (np.concatenate(bins), nodes)), (len(points), nodes.max() + 1))


def build_edges(membership: sparse.csr_matrix) -> sparse.coo_matrix:
    """Return the number of events that each two nodes share, as an upper triangle."""
    counts = membership.astype(np.int32)
    return sparse.triu(counts.T @ counts, 1, format="csr").sorted_indices().tocoo()


def node_means(membership: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
    """Average the known values of each column over each node's events; NaN for a node without any."""
    weights, known = membership.astype(np.float64).T, ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return (weights @ np.where(known, values, 0)) / (weights @ known)
