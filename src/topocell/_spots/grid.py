"""Rectangles of spots, and tilings."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Mapper = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""Applies a function to each item, on threads or a cluster, under a description for the progress bar."""


class Box(NamedTuple):
    """The spots with ``y0 <= row < y1`` and ``x0 <= column < x1``."""

    y0: int
    y1: int
    x0: int
    x1: int

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return max(0, self.y1 - self.y0), max(0, self.x1 - self.x0)

    @property
    def area(self) -> int:
        """The number of spots."""
        return self.shape[0] * self.shape[1]

    def pad(self, margin: int) -> "Box":
        """Grow on every side."""
        return Box(self.y0 - margin, self.y1 + margin, self.x0 - margin, self.x1 + margin)

    def snapped(self, origin: "Box", grain: int) -> "Box":
        """Grow to whole squares of side `grain`, which are laid out from the first corner of `origin`."""
        y0, y1, x0, x1 = self
        top, left = origin.y0, origin.x0
        return Box(y0 - (y0 - top) % grain, y1 + (top - y1) % grain, x0 - (x0 - left) % grain, x1 + (left - x1) % grain)

    def overlap(self, other: "Box") -> "Box":
        """Return the spots in both boxes."""
        return Box(max(self.y0, other.y0), min(self.y1, other.y1), max(self.x0, other.x0), min(self.x1, other.x1))

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Return the index of this box in a raster that covers `outer`."""
        return slice(self.y0 - outer.y0, self.y1 - outer.y0), slice(self.x0 - outer.x0, self.x1 - outer.x0)

    def around(self, mask: NDArray[np.bool_]) -> "Box | None":
        """Return the smallest box that holds the set spots of a raster of this box."""
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        if not len(rows):
            return None
        return Box(
            self.y0 + int(rows[0]),
            self.y0 + int(rows[-1]) + 1,
            self.x0 + int(columns[0]),
            self.x0 + int(columns[-1]) + 1,
        )

    def tiles(self, size: int) -> list["Box"]:
        """Cut into tiles, row by row from the first corner."""
        return [
            Box(y, y + size, x, x + size).overlap(self)
            for y in range(self.y0, self.y1, size)
            for x in range(self.x0, self.x1, size)
        ]


def hull(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that holds all the boxes."""
    y0, y1, x0, x1 = zip(*boxes, strict=True)
    return Box(min(y0), max(y1), min(x0), max(x1))


def tiles_touching(squares: NDArray[np.int64], side: int, margin: int, extent: Box, size: int) -> list[Box]:
    """Return those of `extent.tiles(size)` within `margin` of the squares, given by their first (row, column)."""
    origin = np.array([extent.y0, extent.x0])
    last_tile = (np.array(extent.shape) - 1) // size
    first = np.maximum((squares - margin - origin) // size, 0)
    last = np.minimum((squares + side - 1 + margin - origin) // size, last_tile)
    spans = set(map(tuple, np.hstack([first, last]).tolist()))
    touched = {(i, j) for i0, j0, i1, j1 in spans for i in range(i0, i1 + 1) for j in range(j0, j1 + 1)}
    corners = ((extent.y0 + i * size, extent.x0 + j * size) for i, j in sorted(touched))
    return [Box(y, y + size, x, x + size).overlap(extent) for y, x in corners]


def paste(pieces: Iterable[tuple[Box, NDArray]], box: Box, dtype: np.typing.DTypeLike) -> NDArray:
    """Return a raster of `box` that is zero but for the pieces."""
    raster = np.zeros(box.shape, dtype)
    for place, piece in pieces:
        if (shared := place.overlap(box)).area:
            raster[shared.within(box)] = piece[shared.within(place)]
    return raster


def centre(raster: NDArray, shape: tuple[int, int]) -> NDArray:
    """Return the middle rows and columns, which are the first and the last axis."""
    pad = (len(raster) - shape[0]) // 2
    return raster[pad : pad + shape[0], ..., pad : pad + shape[1]]


def coarsened(mask: NDArray[np.bool_], grain: int) -> NDArray[np.bool_]:
    """Return which squares of side `grain` hold a set spot."""
    rows = reduce(np.logical_or, (mask[i::grain] for i in range(grain)))
    return reduce(np.logical_or, (rows[:, i::grain] for i in range(grain)))
