"""Splitting regions into given numbers of compact cells of about equal area."""

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .runs import Floats, Ints, Runs, join
from .sizes import long_axis

_SAMPLES_ACROSS_A_CELL = 4
_LLOYD_STEPS = 4
_REACH = 1.3  # in cell widths


def split(regions: Runs, n_cells: Ints) -> Runs:
    """Return connected cells, numbered in the order of their first spots, that cover the same spots as the regions.

    Each region is halved across its long axis until there is a part for each cell. Lloyd's steps then move the parts'
    centres, and each spot goes to the nearest.
    """
    if not (n_cells > 1).any():
        return regions.regions()
    width = np.sqrt(regions.areas(len(n_cells)) / n_cells)
    stride = np.maximum(1, width // _SAMPLES_ACROSS_A_CELL).astype(np.int32)
    reach = np.ceil(_REACH * width).astype(np.int64)
    thinned = regions.take((n_cells[regions.value] > 1) & (regions.row % stride[regions.value] == 0))
    owner, y, x = _halve(thinned, stride, n_cells)
    for _ in range(_LLOYD_STEPS):
        nearest, _ = _nearest(thinned, owner, y, x, reach)
        moved_y, moved_x = nearest.take(nearest.value >= 0).centroids(len(owner))
        y, x = np.where(np.isnan(moved_y), y, moved_y), np.where(np.isnan(moved_x), x, moved_x)

    nearest, region = _nearest(regions, owner, y, x, reach)
    # A centre can also be nearest to spots beyond a gap. Those go to a cell that they touch.
    seed = np.where(nearest.value >= 0, nearest.value, len(owner) + region)
    pieces = nearest.valued(seed).regions()
    areas, seed_of_piece = pieces.areas(), pieces.lookup(seed)
    by_area = np.argsort(-areas, kind="stable")
    seeds, largest = np.unique(seed_of_piece[by_area], return_index=True)
    anchored = np.zeros(len(areas), bool)
    anchored[by_area[largest[seeds < len(owner)]]] = True
    return pieces.valued(join(*pieces.valued(region), pieces.value, anchored)).fused()


def _halve(runs: Runs, stride: Ints, n_cells: Ints) -> tuple[Ints, Floats, Floats]:
    """Return the region, row and column of the parts' centres, from a lattice of the regions' spots."""
    step = stride[runs.value]
    first = -(-runs.start // step)
    counts = -(-runs.stop // step) - first
    run = np.repeat(np.arange(len(counts)), counts)
    x = (np.arange(len(run)) + (first - np.cumsum(counts) + counts)[run]) * step[run]
    owner, part = np.unique(runs.value[run], return_inverse=True)
    y, wanted = runs.row[run], n_cells[owner]
    while True:
        sizes = np.bincount(part)
        mean_y, mean_x = np.bincount(part, y) / sizes, np.bincount(part, x) / sizes
        wanted = np.minimum(wanted, sizes)
        if not (wanted > 1).any():
            return owner, mean_y, mean_x
        dy, dx = y - mean_y[part], x - mean_x[part]
        along_y, along_x = long_axis(*(np.bincount(part, product) for product in (dy * dy, dx * dx, dy * dx)))
        place = dy * along_y[part] + dx * along_x[part]
        order = np.argsort(part * (2 * np.abs(place).max() + 1) + place)
        y, x, part = y[order], x[order], part[order]
        lower = wanted // 2
        halves = np.column_stack([lower, wanted - lower]).ravel()
        upper = np.arange(len(part)) >= (np.cumsum(sizes) - sizes + sizes * lower // wanted)[part]
        part = (np.cumsum(halves > 0) - 1)[2 * part + upper]
        owner, wanted = np.repeat(owner, 2)[halves > 0], halves[halves > 0]


def _nearest(runs: Runs, owner: Ints, y: Floats, x: Floats, reach: Ints) -> tuple[Runs, Ints]:
    """Cut runs where their region's nearest centre changes. Return them with that centre (or -1), and their regions."""
    # Centres are filed by region, by band of rows and by column.
    n_bands = np.zeros(len(reach), np.int64)
    band = y.astype(np.int64) // reach[owner]
    np.maximum.at(n_bands, owner, band + 1)
    first_band = np.r_[0, np.cumsum(n_bands)]
    order = np.lexsort((x, first_band[owner] + band))
    ends = np.r_[0, np.cumsum(np.bincount(first_band[owner] + band, minlength=first_band[-1]))]
    room = 2 * len(runs.row) + 16
    while True:
        out = np.empty((5, room), np.int32)
        if (count := _cut(*runs, reach, first_band, ends, y[order], x[order], out)) <= room:
            row, start, stop, centre, region = out[:, :count]
            return Runs(row, start, stop, np.append(order, -1).astype(np.int32)[centre]), region
        room = count


@kernel
def _cut(
    row: Ints,
    start: Ints,
    stop: Ints,
    region: Ints,
    reach: Ints,
    first_band: Ints,
    ends: Ints,
    y: Floats,
    x: Floats,
    out: NDArray[np.int32],
) -> int:
    """Write as many of the cut runs as fit in `out`, and return how many there are."""
    count, near = 0, np.empty(len(x), np.int64)
    for run in range(len(row)):
        r, column = region[run], np.int64(start[run])
        band = first_band[r] + row[run] // reach[r]
        while column < stop[run]:
            n_near, best, least = 0, -1, np.inf
            for b in range(max(band - 1, first_band[r]), min(band + 2, first_band[r + 1])):
                low, high = ends[b], ends[b + 1]
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if x[middle] < column - reach[r] else (low, middle)
                while low < ends[b + 1] and x[low] <= column + 2 * reach[r]:
                    distance = (y[low] - row[run]) ** 2 + (x[low] - column) ** 2
                    if distance < least:
                        best, least = low, distance
                    near[n_near] = low
                    n_near, low = n_near + 1, low + 1
            length = float(min(stop[run] - column, reach[r]))
            for i in range(n_near):
                other = near[i]
                if x[other] > x[best]:
                    lead = (y[other] - row[run]) ** 2 + (x[other] - column) ** 2 - least
                    length = min(length, lead / (2 * (x[other] - x[best])) + 1)
            if count < out.shape[1]:
                out[0, count], out[1, count], out[2, count] = row[run], column, column + int(length)
                out[3, count], out[4, count] = best, r
            count, column = count + 1, column + int(length)
    return count
