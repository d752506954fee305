"""Squares around the dense blobs of some types, and others in the background."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._parallel import thread_map
from .._spots.grid import Box
from .blobs import find_blobs, free_squares
from .regions import Spots

_BINS_ACROSS_A_PATCH = 24
_MOST_BINS = 16_000_000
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
    step = max(1, int(side // _BINS_ACROSS_A_PATCH), int(np.ceil(np.sqrt(spots.box.area / _MOST_BINS))))
    if step > max(1, side / 4):
        raise ValueError(
            f"The tissue's extent, {spots.box.shape[1]:,} × {spots.box.shape[0]:,} spots, is too large for patches of "
            f"{side:g} spots. If its pieces lie far apart, label each on its own; otherwise pass a larger size=."
        )
    share, tissue = _coarse_shares(spots, numbers, step, n_jobs)
    smallest = min(_SMALLEST_STRUCTURE * scale**2, side**2 / 16)
    blobs, needed = find_blobs(share, tissue, side / step, smallest / step**2, min_density)
    # On the edges of spots, so that equal patches hold equally many.
    structures = np.rint(np.column_stack([blobs.y, blobs.x]) * step - side / 2)
    whole_bins = tissue[: max(1, spots.box.y1 // step), : max(1, spots.box.x1 // step)]
    free = free_squares(whole_bins, side / step, structures / step, fringe / step) * step
    return Squares(structures, free, blobs.area * step**2, blobs.density, needed)


def _coarse_shares(result: Spots, numbers: list[int], step: int, n_jobs: int | None) -> NDArray[np.float32]:
    """Return the shares of each square of `step` spots that some types, and the tissue, cover."""
    chosen = np.isin(np.arange(len(result.labels) + 1) - 1, numbers)

    def in_tile(tile: Box) -> NDArray:
        masks = np.stack([chosen[result.raster("label", tile)], result.raster("tissue", tile)])
        padded = np.pad(masks, [(0, 0), (tile.y0 % step, -tile.y1 % step), (tile.x0 % step, -tile.x1 % step)])
        rows = padded.reshape(2, -1, step, padded.shape[2]).sum(axis=2, dtype=np.int32)
        return np.add.reduceat(rows, np.arange(0, rows.shape[2], step), axis=2)

    counts = np.zeros((2, *(-(-length // step) for length in result.box.shape)), np.float32)
    tiles = result.occupied(result.tile_size)
    for tile, part in zip(tiles, thread_map(in_tile, tiles, n_jobs=n_jobs, description="Reading labels"), strict=True):
        counts[:, tile.y0 // step :, tile.x0 // step :][:, : part.shape[1], : part.shape[2]] += part
    return counts / np.float32(step**2)
