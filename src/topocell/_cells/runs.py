"""Rasters as runs of equal spots along their rows.

A slide's runs take about a byte a spot, so regions are joined for the whole slide at once, and no cell
depends on where a tile ends.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import inner, kernel
from .._spots.grid import Box

Ints = NDArray[np.integer]
Floats = NDArray


class Runs(NamedTuple):
    """The spots ``start <= column < stop`` of `row` have `value`. Runs are in raster order."""

    row: Ints
    start: Ints
    stop: Ints
    value: Ints

    @classmethod
    def of(cls, raster: NDArray, box: Box) -> "Runs":
        """Encode the nonzero spots of a box's raster."""
        first = np.ones(raster.shape, bool)
        first[:, 1:] = raster[:, 1:] != raster[:, :-1]
        places = np.flatnonzero(first)
        lengths, values = np.diff(places, append=raster.size), raster.ravel()[places]
        row, start = np.divmod(places, raster.shape[1])
        columns = row + box.y0, start + box.x0, start + lengths + box.x0, values
        return cls(*(column[values > 0].astype(np.int32) for column in columns))

    @classmethod
    def of_tiles(cls, tiles: Sequence["Runs"]) -> "Runs":
        """Put together the runs of tiles that come row by row."""
        joined = cls(*map(np.concatenate, zip(*tiles, strict=True))) if tiles else cls(*np.empty((4, 0), np.int32))
        return joined.take(np.argsort(joined.row, kind="stable")).fused()

    def take(self, which: NDArray | slice) -> "Runs":
        """Return some of the runs."""
        return Runs(*(column[which] for column in self))

    def valued(self, value: NDArray) -> "Runs":
        """Return the same runs with other values."""
        return self._replace(value=value.astype(np.int32, copy=False))

    def fused(self) -> "Runs":
        """Make one run of neighbours that have the same value."""
        first = np.ones(len(self.row), bool)
        first[1:] = (np.diff(self.row) != 0) | (np.diff(self.value) != 0) | (self.start[1:] != self.stop[:-1])
        return Runs(self.row[first], self.start[first], self.stop[np.roll(first, -1)], self.value[first])

    def areas(self, n: int = 0) -> Floats:
        """Return the number of spots that have each value."""
        return np.bincount(self.value, self.stop - self.start, n).astype(float, copy=False)

    def centroids(self, n: int = 0) -> tuple[Floats, Floats]:
        """Return the mean row and column of each value's spots, or NaN if it has none."""
        lengths, areas = (self.stop - self.start).astype(float), self.areas(n)
        areas[areas == 0] = np.nan
        rows, columns = lengths * self.row, lengths * (self.start + self.stop - 1) / 2
        return np.bincount(self.value, rows, n) / areas, np.bincount(self.value, columns, n) / areas

    def within(self, box: Box) -> "Runs":
        """Return the runs that reach into a box."""
        band = self.take(slice(*np.searchsorted(self.row, np.array([box.y0, box.y1], self.row.dtype))))
        return band.take((band.stop > box.x0) & (band.start < box.x1))

    def paint(self, box: Box) -> NDArray[np.int32]:
        """Return the values in a box, and -1 elsewhere."""
        band = self.within(box)
        offsets = (band.row - box.y0).astype(np.int64) * box.shape[1] - box.x0
        ends = np.column_stack([offsets + np.maximum(band.start, box.x0), offsets + np.minimum(band.stop, box.x1)])
        values = np.full(2 * len(ends) + 1, -1, np.int32)
        values[1::2] = band.value
        return np.repeat(values, np.diff(ends.ravel(), prepend=0, append=box.area)).reshape(box.shape)

    def regions(self) -> "Runs":
        """Return the 4-connected regions of equal value, numbered in the order of their first spots."""
        return self.valued(_join(*self))

    def lookup(self, values: NDArray) -> NDArray:
        """Return, for each value of these runs, the entry of `values` that its runs share."""
        found = np.zeros(self.value.max(initial=-1) + 1, values.dtype)
        found[self.value] = values
        return found


@kernel
def _join(row: Ints, start: Ints, stop: Ints, value: Ints) -> Ints:
    """Return the region of each run, given runs that are fused."""
    parent, above = np.arange(len(row)), 0
    for run in range(len(row)):
        while row[above] < row[run] - 1 or (row[above] < row[run] and stop[above] <= start[run]):
            above += 1
        other = above
        while row[other] < row[run] and start[other] < stop[run]:
            if value[other] == value[run]:
                a, b = _root(parent, other), _root(parent, run)
                parent[max(a, b)] = min(a, b)
            other += 1
    regions, count = np.empty(len(row), np.int32), 0
    for run in range(len(row)):
        root = _root(parent, run)
        regions[run] = count if root == run else regions[root]
        count += root == run
    return regions


@inner
def _root(parent: Ints, member: int) -> int:
    root = np.int64(member)
    while parent[root] != root:
        parent[root] = parent[parent[root]]
        root = parent[root]
    return root  # type: ignore[return-value]
