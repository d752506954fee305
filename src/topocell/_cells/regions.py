"""Reading the spots within shapes, a tile at a time."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

from .._affine import Matrix, moved
from .._parallel import thread_map
from .._spots.grid import Box, tiles_touching

Summary = TypeVar("Summary")
Reader = Callable[[Box], NDArray]
GLASS = -1


class Spots(Protocol):
    """Labelled spots, read a box at a time."""

    box: Box
    pixel_to_units: Matrix

    @property
    def labels(self) -> list[str]:
        """The names that the raster of labels counts from 1."""

    @property
    def tile_size(self) -> int:
        """The side of the tiles to read."""

    def occupied(self, size: int) -> list[Box]:
        """Return the tiles that may hold spots."""

    def raster(self, field: str, box: Box) -> NDArray:
        """Return a box's "label", "tissue" or "score"."""

    def entries(self, box: Box) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Return the row, column, gene and count of a box's molecules."""


def molecules_in(box: Box, rows: NDArray, columns: NDArray, genes: NDArray, counts: NDArray) -> NDArray[np.float64]:
    """Return the raster of the numbers of molecules, given a box's entries."""
    places = (rows - box.y0).astype(np.int64) * box.shape[1] + (columns - box.x0)
    return np.bincount(places, counts, box.area).reshape(box.shape).astype(float, copy=False)


def types_reader(result: Spots) -> Reader:
    """Return what reads the types from 1, with 0 for unassigned spots and `GLASS` outside the tissue."""
    return lambda box: np.where(result.raster("tissue", box), result.raster("label", box).astype(np.int16), GLASS)


def map_shapes(
    summarize: Callable[[int, NDArray[np.int64], NDArray[np.int64], NDArray], Summary],
    polygons: Sequence[Any],
    read: Reader,
    extent: Box,
    pixel_to_units: Matrix,
    *,
    size: int,
    n_jobs: int | None,
) -> list[list[Summary]]:
    """Call ``summarize(shape, rows, columns, values)`` on the pixels of each shape in each tile.

    A pixel is in a shape if its centre is, or lies on the border. Of a mask, only the set pixels are passed. Return
    each shape's summaries.
    """
    inverse = np.linalg.inv(pixel_to_units)
    shapes = shapely.transform(np.asarray(polygons), lambda xy: moved(inverse, xy).round(6))
    bounds = shapely.bounds(shapes)
    first, last = np.ceil(bounds[:, :2] - 0.5).astype(int), np.floor(bounds[:, 2:] + 0.5).astype(int)
    boxes = [Box(y0, y1, x0, x1).overlap(extent) for x0, y0, x1, y1 in np.hstack([first, last]).tolist()]
    upright = shapely.area(shapes) >= (1 - 1e-12) * shapely.area(shapely.envelope(shapes))
    members: dict[Box, list[int]] = {}
    for number, box in enumerate(boxes):
        for tile in tiles_touching(np.array([[box.y0, box.x0]]), max(box.shape), 0, extent, size) if box.area else []:
            if tile.overlap(box).area:
                members.setdefault(tile, []).append(number)

    def in_tile(tile: Box) -> list[tuple[int, Summary]]:
        raster, found = read(tile), []
        for number in members[tile]:
            box = boxes[number].overlap(tile)
            values = raster[box.within(tile)]
            rows, columns = np.nonzero(values if values.dtype == bool else np.ones(box.shape, bool))
            rows, columns, values = rows + box.y0, columns + box.x0, values[rows, columns]
            if not upright[number]:
                # A copy, because threads cannot share a prepared geometry.
                inside = shapely.intersects_xy(shapely.from_wkb(shapes[number].wkb), columns + 0.5, rows + 0.5)
                rows, columns, values = rows[inside], columns[inside], values[inside]
            found.append((number, summarize(number, rows, columns, values)))
        return found

    summaries: list[list[Summary]] = [[] for _ in boxes]
    for found in thread_map(in_tile, sorted(members), n_jobs=n_jobs, description="Reading patches"):
        for number, summary in found:
            summaries[number].append(summary)
    return summaries


def spots_of_types(
    result: Spots, numbers: Sequence[int] | None, polygons: Sequence[Any], n_jobs: int | None = None
) -> list[NDArray[np.float64]]:
    """Return the centres, in raster order, of each polygon's spots of some types, or of all its spots."""
    chosen = np.isin(np.arange(len(result.labels) + 1) - 1, [] if numbers is None else numbers)

    def read(box: Box) -> NDArray[np.bool_]:
        return result.raster("tissue", box) if numbers is None else chosen[result.raster("label", box)]

    def places(_: int, rows: NDArray, columns: NDArray, values: NDArray) -> NDArray[np.int64]:
        return rows * result.box.x1 + columns

    found = map_shapes(places, polygons, read, result.box, result.pixel_to_units, size=result.tile_size, n_jobs=n_jobs)
    ordered = (np.sort(np.concatenate([np.empty(0, np.int64), *parts])) for parts in found)
    return [
        moved(result.pixel_to_units, np.column_stack(np.divmod(spots, result.box.x1)[::-1]) + 0.5) for spots in ordered
    ]


def spots_by_type(result: Spots, polygons: Any, n_jobs: int | None) -> NDArray[np.int64]:
    """Return polygons × (unassigned, then each type)."""
    n_values = len(result.labels) + 1
    parts = map_shapes(
        lambda _, rows, columns, values: np.bincount(values[values != GLASS], minlength=n_values),
        polygons,
        types_reader(result),
        result.box,
        result.pixel_to_units,
        size=result.tile_size,
        n_jobs=n_jobs,
    )
    return np.array([sum(counts, np.zeros(n_values, np.int64)) for counts in parts])
