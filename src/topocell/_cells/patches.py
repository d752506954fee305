"""Squares around the dense blobs of some types, and others in the background."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .blobs import find_blobs, free_squares
from .raster import Raster, coarse_squares
from .regions import Spots

_BINS_ACROSS_A_PATCH = 24
_MOST_BINS = 16_000_000
_DENSE = 0.4  # the types' share of the area, above which a place is no background
_SMALLEST_STRUCTURE = 100  # spots, at a scale of one


class Squares(NamedTuple):
    """The first (row, column) of each square, in spots."""

    structures: NDArray
    free: NDArray
    """The places for background: in the tissue, and overlapping nothing."""
    areas: NDArray
    densities: NDArray
    min_density: float


def find_squares(
    spots: Spots,
    numbers: list[int],
    side: float,
    min_density: float | None,
    *,
    scale: float,
    fringe: float,
    n_jobs: int | None,
) -> Squares:
    """Find the structures of some types. The tissue's mask reaches `fringe` spots beyond its molecules."""
    step = max(1, int(side // _BINS_ACROSS_A_PATCH))
    while (squares := coarse_squares(spots, numbers, step, n_jobs)).tissue.size > _MOST_BINS and step < side / 8:
        step *= 2
    corners = np.array([[0, 0], [spots.box.x1 - 1, spots.box.y1 - 1]]) // step
    raster = Raster(np.r_[squares.bins, corners], int(side / step) + 2, padded=False)
    share, tissue = (raster.sums(np.r_[values, 0, 0]) for values in squares[1:])
    smallest = min(_SMALLEST_STRUCTURE * scale**2, side**2 / 16)
    blobs, needed, smooth = find_blobs(share, tissue, side / step, smallest / step**2, min_density)
    centres = np.column_stack([blobs.y, blobs.x])
    whole = tuple(slice(max(1, n - bool(end % step))) for n, end in zip(raster.shape, spots.box.shape, strict=True))
    # A structure may be far larger than its patch, as a tumour is.
    dense = smooth >= min(needed, _DENSE)
    free = free_squares(tissue[whole], dense[whole], side / step, centres - side / step / 2, fringe / step)
    centres, background = (step * raster.unpacked(places[:, ::-1])[:, ::-1] for places in (centres, free))
    # On the edges of spots, so that equal patches hold equally many.
    return Squares(np.rint(centres - side / 2), background, blobs.area * step**2, blobs.density, needed)
