"""Rasters as runs of equal spots along their rows.

A slide's runs take about a byte a spot, so regions are joined and split for the whole slide at once, and no cell
depends on where a tile ends.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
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
    def of_tiles(cls, tiles: Sequence[tuple["Runs", Floats]]) -> tuple["Runs", Floats]:
        """Put together the runs of tiles that come row by row, each with a number for each run."""
        runs, numbers = zip(*tiles, strict=True)
        joined = cls(*map(np.concatenate, zip(*runs, strict=True)))
        order = np.argsort(joined.row, kind="stable")
        return joined.take(order), np.concatenate(numbers)[order]

    def sums(self, raster: NDArray, box: Box) -> Floats:
        """Return the sum over each run of the raster of a box that holds them all."""
        offsets = (self.row - box.y0).astype(np.int64) * box.shape[1] - box.x0
        ends = np.column_stack([offsets + self.start, offsets + self.stop]).ravel()
        return np.add.reduceat(np.append(raster, 0.0), ends)[::2]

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
        sets = np.arange(len(self.row), dtype=np.int32)
        return self.valued(join(*self, sets, np.zeros(len(sets), bool)))

    def lookup(self, values: NDArray) -> NDArray:
        """Return, for each value of these runs, the entry of `values` that its runs share."""
        found = np.zeros(self.value.max(initial=-1) + 1, values.dtype)
        found[self.value] = values
        return found


@kernel
def join(row: Ints, start: Ints, stop: Ints, value: Ints, sets: Ints, anchored: NDArray) -> Ints:
    """Unite the `sets` of touching runs of equal value, but never two `anchored` sets. Return each run's new set."""
    parent, anchored, above = np.arange(len(anchored)), anchored.copy(), 0
    for run in range(len(row)):
        while row[above] < row[run] - 1 or (row[above] < row[run] and stop[above] <= start[run]):
            above += 1
        other = above
        while row[other] < row[run] and start[other] < stop[run]:
            if value[other] == value[run]:
                _unite(parent, anchored, sets[other], sets[run])
            other += 1
        if run and row[run - 1] == row[run] and stop[run - 1] == start[run] and value[run - 1] == value[run]:
            _unite(parent, anchored, sets[run - 1], sets[run])
    numbers, joined, count = np.zeros(len(parent), np.int32), np.empty(len(row), np.int32), 0
    for run in range(len(row)):
        root = _root(parent, sets[run])
        if not numbers[root]:
            count += 1
            numbers[root] = count
        joined[run] = numbers[root] - 1
    return joined


@kernel
def _root(parent: Ints, member: int) -> int:
    root = np.int64(member)
    while parent[root] != root:
        parent[root] = parent[parent[root]]
        root = parent[root]
    return root  # type: ignore[return-value]


@kernel
def _unite(parent: Ints, anchored: NDArray, first: int, second: int) -> None:
    a, b = _root(parent, first), _root(parent, second)
    if a != b and not (anchored[a] and anchored[b]):
        parent[max(a, b)] = min(a, b)
        anchored[min(a, b)] = anchored[a] or anchored[b]


@kernel
def majority(padded: NDArray, radius: int, n_types: int) -> NDArray:
    """Give each spot the commonest type (from 1) in the square around it, if that type fills a third of the square.

    The raster is padded by `radius`. A spot keeps its own type in a tie.
    """
    side = 2 * radius + 1
    out = np.zeros((padded.shape[0] - 2 * radius, padded.shape[1] - 2 * radius), padded.dtype)
    for y in range(out.shape[0]):
        counts = np.zeros(n_types + 1, np.int32)
        for x in range(padded.shape[1]):
            for row in range(y, y + side):
                entering, leaving = padded[row, x], padded[row, max(x - side, 0)]
                if x < side or entering != leaving:
                    counts[entering] += 1
                    counts[leaving] -= x >= side
            if x >= side - 1:
                best: Any = max(np.int64(1), np.int64(padded[y + radius, x - radius]))
                if 2 * counts[best] <= side * side:
                    for candidate in range(1, n_types + 1):
                        if counts[candidate] > counts[best]:
                            best = candidate
                if 3 * counts[best] >= side * side:
                    out[y, x - side + 1] = best
    return out
