"""Coarse rasters, whose size follows the occupied area."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .._parallel import thread_map
from .._spots.grid import Box
from .regions import Spots

MOST_BINS = 200_000_000


class Raster:
    """Holds bins, given as whole (x, y). A stretch of empty rows or columns is cut down to twice the `margin`."""

    def __init__(self, bins: NDArray[np.integer], margin: int, *, padded: bool = True) -> None:
        self._axes, places, shape = [], [], []
        for values in bins.T:
            used, number = np.unique(values, return_inverse=True)
            packed = margin * padded + np.r_[0, np.cumsum(np.minimum(np.diff(used), 2 * margin + 1))]
            self._axes.append((packed[1:] - margin, used - packed))
            places.append(packed[number])
            shape.append(int(packed[-1]) + 1 + margin * padded)
        self.shape = shape[1], shape[0]
        if shape[0] * shape[1] > MOST_BINS:
            raise ValueError(
                f"The section needs a raster of {shape[0]:,} × {shape[1]:,} bins, above the limit of {MOST_BINS:,}. "
                "Split it, or pass a larger smoothing= or size=."
            )
        self.index = places[1] * shape[0] + places[0]

    def sums(self, weights: NDArray | None = None) -> NDArray[np.float32]:
        """Return the raster of the bins' weights."""
        return np.bincount(self.index, weights, self.shape[0] * self.shape[1]).astype(np.float32).reshape(self.shape)

    def unpacked(self, xy: NDArray) -> NDArray[np.float64]:
        """Return where places of the raster lie among the bins. Bin i covers [i, i + 1)."""
        shifts = [
            shift[np.searchsorted(cuts, values, "right")]
            for (cuts, shift), values in zip(self._axes, xy.T, strict=True)
        ]
        return xy + np.column_stack(shifts)


def pack_squares(solid: NDArray[np.bool_], n: int) -> NDArray[np.int64]:
    """Return the first (y, x) corners of squares of `n` bins that lie in a mask and do not overlap."""
    fits = ndimage.minimum_filter(solid, n, mode="constant", origin=-(n // 2))
    corners = []
    for row in np.flatnonzero(fits.any(axis=1)):
        while fits[row, column := int(fits[row].argmax())]:
            corners.append((row, column))
            fits[row : row + n, max(0, column - n + 1) : column + n] = False
    return np.array(corners, np.int64).reshape(-1, 2)


class Coarse(NamedTuple):
    """The squares of spots that hold tissue."""

    bins: NDArray[np.int64]
    chosen: NDArray[np.float32]
    """The share that some types cover."""
    tissue: NDArray[np.float32]


def coarse_squares(spots: Spots, numbers: Sequence[int], step: int, n_jobs: int | None) -> Coarse:
    """Gather the spots into squares of `step`. One that several tiles share is listed for each."""
    chosen = np.isin(np.arange(len(spots.labels) + 1) - 1, numbers)

    def in_tile(tile: Box) -> Coarse:
        masks = np.stack([chosen[spots.raster("label", tile)], spots.raster("tissue", tile)])
        padded = np.pad(masks, [(0, 0), (tile.y0 % step, -tile.y1 % step), (tile.x0 % step, -tile.x1 % step)])
        rows = padded.reshape(2, -1, step, padded.shape[2]).sum(axis=2, dtype=np.int32)
        counts = np.add.reduceat(rows, np.arange(0, rows.shape[2], step), axis=2)
        y, x = np.nonzero(counts[1])
        return Coarse(np.c_[x + tile.x0 // step, y + tile.y0 // step], *(counts[:, y, x] / step**2).astype(np.float32))

    parts = thread_map(in_tile, spots.occupied(spots.tile_size), n_jobs=n_jobs, description="Reading labels")
    return Coarse(*map(np.concatenate, zip(*parts, strict=True)))
