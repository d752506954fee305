"""A small graph with a few filled cycles that has the H₀ and H₁ of the Rips bifiltration at every grade."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from .._jit import inner, kernel
from .columns import add, empty_column, join, move_to_pool, pivot, toggle
from .lunes import edges_and_cycles, lune_point
from .tree import STACK_SIZE, Tree, build_tree

MAX_CYCLES = 20_000_000
# Points closer than this share of the largest coordinate differ by rounding alone, and count as one.
_SAME_POINT = 2.0**-46
_BUFFER_ROWS = 4  # for each point
_USUALLY_SEEN = 400  # points from one point, unless it looks across a hole
_CACHED_SPLITS = 1 << 14


@dataclass(frozen=True)
class Presentation:
    """Points, edges and filled cycles, each with the value and the radius at which it enters."""

    xy: np.ndarray  # distinct points, in ascending value
    values: np.ndarray
    edges: np.ndarray  # pairs of points, the later one second, in ascending radius
    edge_radii: np.ndarray
    cycle_starts: np.ndarray  # cycle i is the sum of cycle_edges[cycle_starts[i] : cycle_starts[i + 1]]
    cycle_edges: np.ndarray
    cycle_values: np.ndarray  # ascending
    cycle_radii: np.ndarray


def codensity(xy: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return the sum of the distances from each point to its nearest others; infinite if there are too few."""
    if len(xy) <= n_neighbors:
        return np.full(len(xy), np.inf)
    return cKDTree(xy, balanced_tree=False, compact_nodes=False).query(xy, n_neighbors + 1)[0].sum(axis=1)


def presentation(xy: np.ndarray, values: np.ndarray, max_edge: float = np.inf, degree: int = 1) -> Presentation:
    """Present the bifiltration without its edges longer than `max_edge`. Points of infinite value never enter."""
    xy, values = _distinct_in_order(xy, values)
    present = np.searchsorted(values, values, side="right")
    tree = build_tree(xy)
    edges, cycles = _search(xy, present, tree, max_edge, keep_cycles=degree == 1)

    edge_radii = _lengths(xy, edges)
    by_radius = np.argsort(edge_radii)
    rows = np.empty_like(by_radius)
    rows[by_radius] = np.arange(len(edges))
    first_edge = np.searchsorted(edges[:, 1], np.arange(len(xy) + 1))

    last, radii = np.maximum(cycles[:, 1], np.maximum(cycles[:, 2], cycles[:, 3])), _lengths(xy, cycles)
    order = np.argsort(radii)
    order = order[stable_order(present[last[order]])]
    cycles, last, radii = cycles[order], last[order], radii[order]
    pool = np.empty(32 * len(edges), np.int32)
    graph = (xy, present, *tree, edges, first_edge, rows)
    while not _minimise(*graph, cycles, present[last], radii, pool, spans := np.zeros((len(cycles), 2), np.int64)):
        pool = np.empty(4 * len(pool), np.int32)

    kept = np.flatnonzero(spans[:, 1])
    sizes = spans[kept, 1] - spans[kept, 0]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    entries = pool[np.arange(starts[-1]) + np.repeat(spans[kept, 0] - starts[:-1], sizes)]
    return Presentation(
        xy, values, edges[by_radius], edge_radii[by_radius], starts, entries, values[last[kept]], radii[kept]
    )


def stable_order(counts: np.ndarray) -> np.ndarray:
    """Return the stable argsort of small whole numbers, several times faster than NumPy's."""
    return np.sort(counts << 32 | np.arange(len(counts))) & (2**32 - 1)


def _distinct_in_order(xy: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort by value, and drop each repeat of an earlier point: it changes no homology."""
    order = np.argsort(values, kind="stable")[: np.count_nonzero(values < np.inf)]
    xy = np.asarray(xy, dtype=np.float64)[order]
    if len(xy):
        cells = np.rint(xy / max(np.abs(xy).max() * _SAME_POINT, 1e-150))
        digests = np.sort(cells[:, 0] + np.pi * cells[:, 1])
        if (digests[1:] == digests[:-1]).any():
            distinct = np.sort(np.unique(cells[:, 0] + 1j * cells[:, 1], return_index=True)[1])
            xy, order = xy[distinct], order[distinct]
    return np.ascontiguousarray(xy), np.asarray(values, dtype=np.float64)[order]


def _lengths(xy: np.ndarray, edges: np.ndarray) -> np.ndarray:
    x, y = xy.T
    dx, dy = x[edges[:, 0]] - x[edges[:, 1]], y[edges[:, 0]] - y[edges[:, 1]]
    return np.sqrt(dx * dx + dy * dy)


def _search(
    xy: np.ndarray, present: np.ndarray, tree: Tree, max_edge: float, *, keep_cycles: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Run `edges_and_cycles` until it has seen every point."""
    n, rows = len(xy), _BUFFER_ROWS * len(xy)
    edge_buffer, cycle_buffer = np.empty((rows, 2), np.int32), np.empty((2 * rows, 4), np.int32)
    edges, cycles = [edge_buffer[:0]], [cycle_buffer[:0]]
    point = total = 0
    while point < n:
        point, n_edges, n_cycles = edges_and_cycles(
            xy, present, *tree, float(max_edge), _USUALLY_SEEN, point, edge_buffer, cycle_buffer
        )
        edges.append(edge_buffer[:n_edges].copy())
        if keep_cycles:
            cycles.append(cycle_buffer[:n_cycles].copy())
            total += n_cycles
        if total > MAX_CYCLES:
            raise ValueError(
                f"A cloud of {n:,} points has over {MAX_CYCLES:,} candidate cycles, above the limit. "
                "Pass shorter radii=, or use tl.landscape_subsample."
            )
    return np.concatenate(edges), np.concatenate(cycles)


@inner
def _add_as_generators(
    xy: np.ndarray,
    present: np.ndarray,
    boxes: np.ndarray,
    leaves: np.ndarray,
    stack: np.ndarray,
    edges: np.ndarray,
    first_edge: np.ndarray,
    rows: np.ndarray,
    splits: np.ndarray,
    path: np.ndarray,
    size: int,
    bits: np.ndarray,
) -> int:
    """Add the walk along `path[:size]` to the column, splitting edges at a lune point; return the last row used."""
    last = -1
    while size > 1:
        u, v = min(path[size - 1], path[size - 2]), max(path[size - 1], path[size - 2])
        edge = first_edge[v]
        while edge < first_edge[v + 1] and edges[edge, 0] != u:
            edge += 1
        if edge < first_edge[v + 1]:
            toggle(bits, rows[edge])
            last = max(last, rows[edge])
            size -= 1
        else:
            slot = (u * 40503 + v) % len(splits)
            if splits[slot, 0] != u or splits[slot, 1] != v:
                splits[slot, 0], splits[slot, 1] = u, v
                splits[slot, 2] = lune_point(xy, boxes, leaves, stack, u, v, 0.0, u, present[v], present[v])
            if size == len(path):
                raise RuntimeError("An edge could not be written in generators.")
            path[size - 1], path[size] = splits[slot, 2], path[size - 1]
            size += 1
    return last


@kernel
def _minimise(
    xy: np.ndarray,
    present: np.ndarray,
    boxes: np.ndarray,
    leaves: np.ndarray,
    edges: np.ndarray,
    first_edge: np.ndarray,
    rows: np.ndarray,
    cycles: np.ndarray,
    sizes: np.ndarray,
    radii: np.ndarray,
    pool: np.ndarray,
    kept: np.ndarray,
) -> bool:
    """Write the cycles in generators, and keep those that do not follow from cycles of lower grade.

    Cycles come in ascending value (`sizes` points are present), then radius. Each pivot belongs to the column of
    least radius; a column that loses its pivot is reduced further. Fills `kept` with the start and the stop of
    each kept cycle's column in the pool. Returns False if the pool is too small.
    """
    n_edges = len(edges)
    stack, splits = np.empty(STACK_SIZE, np.int64), np.zeros((min(4 * len(xy) + 1, _CACHED_SPLITS), 3), np.int64)
    bits, parent = empty_column(n_edges), np.arange(len(xy))
    starts, stops, deaths = np.zeros(n_edges, np.int64), np.zeros(n_edges, np.int64), np.zeros(n_edges)
    path = np.empty(4 * len(xy) + 64, np.int64)
    end = n_entered = n_open = 0
    last_death = 0.0
    for cycle in range(len(cycles)):
        while n_entered < first_edge[sizes[cycle]]:
            n_open += join(parent, edges[n_entered, 0], edges[n_entered, 1]) < 0
            n_entered += 1
        radius = radii[cycle]
        if n_open == 0 and radius >= last_death:
            continue  # H₁ is zero here already, which spares the many chords across a ring

        u, v, a, b = cycles[cycle, 0], cycles[cycle, 1], cycles[cycle, 2], cycles[cycle, 3]
        path[0], path[1], path[2], path[3], path[4] = u, a, v, b, u
        size = 4 if b == u else 5
        row = _add_as_generators(xy, present, boxes, leaves, stack, edges, first_edge, rows, splits, path, size, bits)
        row = pivot(bits, row)
        if end + row >= len(pool):
            return False
        # The cycle as it is, if it proves to be needed, is shorter than what reducing makes of it.
        first, last = end, move_to_pool(bits, row, pool, end)
        add(bits, pool, first, last)
        while row >= 0:
            start, stop, death = starts[row], stops[row], deaths[row]
            if start == stop or death > radius:
                if kept[cycle, 1] == 0:
                    kept[cycle, 0], kept[cycle, 1], end = first, last, last
                if end + row >= len(pool):
                    return False
                starts[row], deaths[row] = end, radius
                stops[row] = end = move_to_pool(bits, row, pool, end)
                if start == stop:
                    n_open -= 1
                    last_death = max(last_death, radius)
                    break
                if death == last_death:
                    last_death = 0.0
                    for other in range(n_edges):
                        last_death = max(last_death, deaths[other])
                add(bits, pool, starts[row], end)
                radius = death
            add(bits, pool, start, stop)
            row = pivot(bits, row)
    return True
