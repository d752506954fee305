"""Drawings of graphs: the force-directed layout of a neighbour graph, and the tree of cluster means."""

import numpy as np

from .._jit import kernel
from .neighbors import unit_rows

_REPULSIONS = 5


@kernel
def _relax(positions: np.ndarray, neighbors: np.ndarray, n_steps: int, state: int) -> None:
    """In each step every event is drawn to one of its neighbours and pushed from a few random events.

    The forces are those of LargeVis (Tang et al., 2016), whose cost is linear in the number of events.
    """
    n, k = neighbors.shape
    for step in range(n_steps):
        rate = 1 - step / n_steps
        for event in range(n):
            other = neighbors[event, (step + event) % k]
            x, y = positions[event, 0], positions[event, 1]
            dx, dy = positions[other, 0] - x, positions[other, 1] - y
            pull = rate * min(0.5, 2 / (1 + dx * dx + dy * dy))
            positions[other, 0] -= pull * dx
            positions[other, 1] -= pull * dy
            x, y = x + pull * dx, y + pull * dy
            push_x, push_y = 0.0, 0.0
            for _ in range(_REPULSIONS):
                state = state * 6364136223846793005 + 1442695040888963407  # Knuth's linear congruential generator.
                other = (((state >> 32) & 0xFFFFFFFF) * n) >> 32
                dx, dy = x - positions[other, 0], y - positions[other, 1]
                squared = dx * dx + dy * dy
                push = rate * 2 / ((0.1 + squared) * (1 + squared)) if other != event else 0.0
                push_x, push_y = push_x + push * dx, push_y + push * dy
            positions[event, 0], positions[event, 1] = x + push_x, y + push_y


def principal_components(points: np.ndarray) -> np.ndarray:
    """Project points on their first two principal axes."""
    from sklearn.decomposition import PCA

    count = min(2, len(points) - 1, points.shape[1])
    with np.errstate(invalid="ignore"):  # constant points have no shares of variance
        scores = (
            PCA(count, svd_solver="covariance_eigh").fit_transform(points - points.mean(axis=0, dtype=float))
            if count
            else points[:, :0]
        )
    return np.pad(scores, ((0, 0), (0, 2 - count))).astype(float)


def force_layout(points: np.ndarray, neighbors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Lay the neighbour graph out in the plane, starting from the points' principal components."""
    start = principal_components(points)
    positions = (5 * start / (start.std() or 1) + rng.normal(0, 0.01, start.shape)).astype(np.float32)
    if neighbors.size:
        _relax(positions, neighbors, 600 if len(points) <= 100_000 else 200, int(rng.integers(2**62)))
    return positions


def cluster_tree(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of the minimum spanning tree of the means under the angle, and those angles."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    units = unit_rows(means).astype(np.float64)
    angles = np.arccos(np.clip(units @ units.T, -1, 1))
    # SciPy reads a zero as no edge, and adding to every edge leaves the tree as it is.
    edges = np.column_stack(minimum_spanning_tree(np.triu(angles + 1, 1)).nonzero())
    return edges, angles[edges[:, 0], edges[:, 1]]


def tree_layout(n_nodes: int, edges: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Place the nodes of a tree so that distances in the plane follow those along the tree."""
    import igraph

    graph = igraph.Graph(n_nodes, edges.tolist())
    radial = graph.layout_reingold_tilford_circular()
    if n_nodes < 3 or n_nodes > 500:
        return np.array(radial.coords)
    # The added length keeps the nodes of near-identical clusters apart.
    weights = lengths + (lengths.mean() or 1)
    return np.array(graph.layout_kamada_kawai(seed=radial.coords, weights=weights.tolist()).coords)
