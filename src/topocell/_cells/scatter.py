"""Random clouds of spots, in which the spots of a cell stay together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import cKDTree

from .raster import Raster

_BRIDGED = 2  # steps of the lattice, across which spots are of one cell
_LARGEST_CELL = 2  # times the widest disc that fits into it
_ROOM = 0.9  # of their radii: cells are not discs, and may come closer
_RIM = 0.6  # of its radius, the least that a cell's centre lies from the region's edge


def cells_of_spots(xy: NDArray, step: float) -> NDArray[np.intp]:
    """Return the cell that each spot seems to be of. A chain of cells is cut into pieces by its thickness."""
    raster = Raster(np.rint((xy - xy[0]) / step).astype(np.int64), _BRIDGED + 1)
    solid = ndimage.binary_closing(raster.sums() > 0, np.ones((3, 3)), _BRIDGED)
    blobs, n_blobs = ndimage.label(solid, np.ones((3, 3)))
    thickness = np.zeros(n_blobs + 1)
    np.maximum.at(thickness, blobs, ndimage.distance_transform_edt(solid))
    pieces = np.bincount(blobs.ravel()) // (_LARGEST_CELL * np.pi * np.maximum(thickness, 1) ** 2)
    cells = blobs.ravel()[raster.index].astype(np.intp)
    for blob in 1 + np.flatnonzero(pieces[1:] > 1):
        rows = np.flatnonzero(cells == blob)
        seeds, gaps = [], np.hypot(*(xy[rows] - xy[rows].mean(axis=0)).T)
        for number in range(int(pieces[blob])):  # each seed is the spot farthest from the earlier ones
            seeds.append(xy[rows[gaps.argmax()]])
            gaps = np.minimum(gaps if number else np.inf, np.hypot(*(xy[rows] - seeds[-1]).T))
        cells[rows] = cells.max() + 1 + cKDTree(seeds).query(xy[rows])[1]
    return np.unique(cells, return_inverse=True)[1]


def scattering(xy: NDArray, places: Callable[[np.random.Generator], NDArray], region: Any) -> Callable[..., NDArray]:
    """Return what moves each cell of a cloud of spots, whole, to one of some random `places` where it has room.

    Without a `region`, the cells' centres are stretched to cover as much as they do in the cloud.
    """
    gaps = cKDTree(xy).query(xy, [2])[0]
    if not len(gaps := gaps[(gaps > 0) & (gaps < np.inf)]):
        return lambda _: xy
    cells = cells_of_spots(xy, step := float(np.median(gaps)))
    sizes = np.bincount(cells)
    centres = np.column_stack([np.bincount(cells, axis) for axis in xy.T]) / sizes[:, None]
    offsets = xy - centres[cells]
    radii = np.sqrt(2 * np.bincount(cells, (offsets**2).sum(axis=1)) / sizes) + step / 2
    edge, hull = None if region is None else region.boundary, shapely.multipoints(centres).convex_hull.area

    def draw(rng: np.random.Generator) -> NDArray:
        free = np.concatenate([places(rng) for _ in range(1 + 20 * len(sizes) // len(xy))])[: 50 * len(sizes)]
        clear = np.full(len(free), np.inf) if edge is None else shapely.distance(edge, shapely.points(free)) / _RIM
        tree, moved, start = cKDTree(free), np.empty_like(centres), 0
        for cell in np.argsort(-radii):
            # The next place that has room, so that the choice is even among those that do.
            start += int(np.argmax(fits)) if (fits := clear[start:] >= radii[cell]).any() else 0
            moved[cell], start = free[start], (start + 1) % len(free)
            near = tree.query_ball_point(moved[cell], 2 * radii[cell])
            clear[near] = np.minimum(clear[near], np.hypot(*(free[near] - moved[cell]).T) / _ROOM - radii[cell])
        if edge is None and (covered := shapely.multipoints(moved).convex_hull.area) and hull:
            moved *= np.sqrt(hull / covered)
        return moved[cells] + offsets

    return draw
