"""Euclidean nearest neighbours in the 5 to 50 dimensions of a cytometry panel.

Trees prune little there, so the events are cut into compact cells, and a query scans whole cells with vector
instructions, nearest cell first. It skips a cell that cannot hold a neighbour, which keeps the search exact. With a
budget it also stops after that many events, which keeps the time near-linear.

Distances are single precision. Of events at equal distance, the earlier row is the nearer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._jit import kernel
from .._parallel import thread_map

EXACT_LIMIT = 100_000
"""Up to this many events the search is exact by default."""
_BUDGET = 4096
_BLOCK = 2048
_BATCH, _RANKED_CELLS = 16, 48
_CELL_SIZE = 512
_LANES = 32
_NO_LIMIT = np.iinfo(np.int64).max


class Index(NamedTuple):
    """Events grouped into cells."""

    order: np.ndarray  # Rows of the events, cell after cell.
    starts: np.ndarray  # Where each cell starts in `order`.
    offsets: np.ndarray  # Where each cell starts in `columns`.
    columns: np.ndarray  # Each cell as a padded markers × events block, flattened.
    centers: np.ndarray  # The cells' means as one such block.
    radii: np.ndarray
    budget: int


def unit_rows(values: np.ndarray, *, center: bool = False) -> np.ndarray:
    """Scale each row to length 1, in single precision. A row without a direction becomes zero."""
    units = np.empty(values.shape, np.float32)
    for start in range(0, len(values), 16 * _BLOCK):
        block = values[start : start + 16 * _BLOCK].astype(np.float64)
        if center:
            block -= block[:, :1].copy()  # Makes a constant row exactly zero.
            block -= block.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(block, axis=1, keepdims=True)
        units[start : start + len(block)] = block / np.where(lengths > 0, lengths, 1)
    return units


def _halve(points: np.ndarray) -> np.ndarray:
    """Split points in two by a few steps of 2-means on a sample."""
    sample = points[:: 1 + len(points) // 512]
    middle = sample.mean(axis=0)
    sample = sample - middle
    axis = sample[np.einsum("ij,ij->i", sample, sample).argmax()]
    cut = 0.0
    for _ in range(3):
        side = sample @ axis > cut
        if side.all() or not side.any():
            break
        high, low = sample[side].mean(axis=0), sample[~side].mean(axis=0)
        axis, cut = high - low, (high - low) @ (high + low) / 2
    heights = np.einsum("ij,j->i", points, axis)
    side = heights > cut + middle @ axis
    if not 0 < side.sum() < len(points):  # Identical points.
        side = np.arange(len(points)) >= len(points) // 2
    return side


def as_block(points: np.ndarray) -> np.ndarray:
    """Lay points out for `squared_distances`: transposed, flat, and padded to whole vector registers."""
    n, d = points.shape
    block = np.zeros((d, n + -n % _LANES), np.float32)
    block[:, :n] = points.T
    return block.ravel()


def build_index(points: np.ndarray, *, exact: bool | None = None) -> Index:
    """Group single-precision points into cells."""
    n = len(points)
    largest = max(_CELL_SIZE, int(np.sqrt(n) / 2))
    cells, blocks, centers, radii = [], [], [], []
    pending = [np.arange(n, dtype=np.int32)]
    while pending:
        rows = pending.pop()
        members = points[rows]
        if len(rows) > largest:
            side = _halve(members)
            pending += [rows[side], rows[~side]]
            continue
        cells.append(rows)
        blocks.append(as_block(members))
        centers.append(members.mean(axis=0, dtype=np.float64).astype(np.float32))
        radii.append(np.linalg.norm(members - centers[-1], axis=1).max())
    return Index(
        order=np.concatenate(cells),
        starts=np.cumsum([0, *map(len, cells)]),
        offsets=np.cumsum([0, *map(len, blocks)]),
        columns=np.concatenate(blocks),
        centers=as_block(np.array(centers)),
        radii=np.array(radii, np.float32),
        budget=n if (n <= EXACT_LIMIT if exact is None else exact) else _BUDGET,
    )


@kernel(fastmath={"contract"})  # Fused multiply-adds only: equal events still tie.
def squared_distances(point: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    """Write the squared distances from a point to those of a block (see `as_block`) into the start of `out`."""
    d = len(point)
    width = len(block) // d
    for i in range(width):
        out[i] = 0
    for j in range(0, d - 3, 4):  # Four markers at a time, to pass over `out` less often.
        a, b, c, e = block[j * width :], block[(j + 1) * width :], block[(j + 2) * width :], block[(j + 3) * width :]
        p, q, r, s = point[j], point[j + 1], point[j + 2], point[j + 3]
        for i in range(width):
            t, u, v, w = a[i] - p, b[i] - q, c[i] - r, e[i] - s
            out[i] = out[i] + t * t + u * u + v * v + w * w
    for j in range(d - d % 4, d):
        a, p = block[j * width :], point[j]
        for i in range(width):
            out[i] += (a[i] - p) * (a[i] - p)


@kernel
def select_smallest(keys: np.ndarray, count: int, k: int) -> None:
    """Move the `k` smallest of `count` distinct keys to the front, with the largest of them last."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        pivot = keys[middle]
        keys[middle] = keys[high]
        split = low
        for i in range(low, high):  # No branch: the comparison is unpredictable.
            key = keys[np.uint64(i)]
            keys[np.uint64(i)] = keys[np.uint64(split)]
            keys[np.uint64(split)] = key
            split += key < pivot
        keys[high] = keys[split]
        keys[split] = pivot
        if split >= k - 1:
            high = split - 1
        if split <= k - 1:
            low = split + 1


@kernel
def _keep_nearer(bits: np.ndarray, rows: np.ndarray, keys: np.ndarray, count: int, limit: int) -> int:
    """Append the keys below `limit` to the first `count`, and return the new count."""
    nearest = bits[0]
    for i in range(len(rows)):
        nearest = min(nearest, bits[i])
    if nearest <= limit >> 32:
        for i in range(len(rows)):
            key = (np.int64(bits[i]) << 32) | rows[i]
            keys[np.uint64(count)] = key
            count += key < limit
    return count


@kernel
def search(index: Index, queries: np.ndarray, k: int) -> np.ndarray:
    """Find each query's `k` nearest events, unsorted, as keys: the squared distance's bits, then the row.

    Non-negative floats order as their bits do, so one integer comparison settles both distance and tie.
    """
    order, starts, offsets, columns, centers, radii, budget = index
    n_cells, d = len(radii), queries.shape[1]
    widest, ranked = 0, min(n_cells, _RANKED_CELLS)
    for cell in range(n_cells):
        widest = max(widest, (offsets[cell + 1] - offsets[cell]) // d)
    to_cell, to_event = np.empty((_BATCH, len(centers) // d), np.float32), np.empty(widest, np.float32)
    cell_bits, event_bits = to_cell.view(np.int32), to_event.view(np.int32)
    cells, keys = np.empty(n_cells, np.int64), np.empty((_BATCH, 2 * k + widest + 1), np.int64)
    counts, limits, scanned = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64)
    reaches = np.empty(_BATCH, np.float32)
    reach_bits = reaches.view(np.int32)
    found = np.empty((len(queries), k), np.int64)

    def visit(q: int, point: np.ndarray, cell: int) -> None:
        squared_distances(point, columns[offsets[cell] : offsets[cell + 1]], to_event)
        counts[q] = _keep_nearer(event_bits, order[starts[cell] : starts[cell + 1]], keys[q], counts[q], limits[q])
        scanned[q] += starts[cell + 1] - starts[cell]
        to_cell[q, cell] = np.nan  # Visited: no comparison with it holds.
        if counts[q] >= 2 * k:
            select_smallest(keys[q], counts[q], k)
            counts[q], limits[q], reach_bits[q] = k, keys[q, k - 1], keys[q, k - 1] >> 32
            reaches[q] = np.sqrt(reaches[q])

    def worth(q: int, cell: int) -> bool:
        near = to_cell[q, cell] <= (radii[cell] + reaches[q]) ** 2 * 1.0002  # The margin covers rounding.
        return near and (scanned[q] < budget or counts[q] < k)

    for first in range(0, len(queries), _BATCH):
        batch, unfinished = queries[first : first + _BATCH], False
        for q in range(len(batch)):  # The nearest cells first, which settles how far a neighbour can be.
            counts[q], scanned[q], limits[q], reaches[q] = 0, 0, _NO_LIMIT, np.inf
            squared_distances(batch[q], centers, to_cell[q])
            for cell in range(n_cells):
                cells[cell] = (np.int64(cell_bits[q, cell]) << 32) | cell
            select_smallest(cells, n_cells, ranked)
            for rank in range(ranked):
                for other in range(rank + 1, ranked):
                    cells[rank], cells[other] = min(cells[rank], cells[other]), max(cells[rank], cells[other])
                if worth(q, cells[rank] & 0xFFFFFFFF):
                    visit(q, batch[q], cells[rank] & 0xFFFFFFFF)
            unfinished = unfinished or scanned[q] < budget or counts[q] < k
        for cell in range(n_cells if unfinished else 0):  # The rest cell by cell, so that the batch shares each load.
            for q in range(len(batch)):
                if worth(q, cell):
                    visit(q, batch[q], cell)
        for q in range(len(batch)):
            select_smallest(keys[q], counts[q], k)
            for i in range(k):
                found[first + q, i] = keys[q, i]
    return found


def query(index: Index, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of each query's `k` nearest events and the distances to them, nearest first."""
    keys = search(index, np.ascontiguousarray(queries, np.float32), min(k, len(index.order)))
    keys.sort(axis=1)
    return keys.astype(np.int32), np.sqrt((keys >> 32).astype(np.int32).view(np.float32))


def for_each_block(rows: np.ndarray, function: Callable[[np.ndarray], None], n_jobs: int | None) -> None:
    """Call a function on blocks of rows, in threads. Rows in the index's order share cells, and so the cache."""
    blocks = [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]
    thread_map(function, blocks, n_jobs=n_jobs, description="Neighbours")


def nearest(
    points: np.ndarray,
    k: int,
    *,
    queries: np.ndarray | None = None,
    exact: bool | None = None,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and distances of the `k` points nearest to each query, or to each point other than itself."""
    points = np.ascontiguousarray(points, np.float32)
    index = build_index(points, exact=exact)
    k = min(k, len(points) - (queries is None))
    order = index.order if queries is None else np.arange(len(queries))
    neighbors, distances = np.empty((len(order), k), np.int32), np.empty((len(order), k), np.float32)

    def fill(rows: np.ndarray) -> None:
        if queries is not None:
            neighbors[rows], distances[rows] = query(index, queries[rows], k)
            return
        found, lengths = query(index, points[rows], k + 1)
        others = found != rows[:, None]
        others[others.all(axis=1), -1] = False  # Earlier copies can crowd an event out of its own list.
        neighbors[rows], distances[rows] = found[others].reshape(len(rows), k), lengths[others].reshape(len(rows), k)

    for_each_block(order, fill, n_jobs)
    return neighbors, distances
