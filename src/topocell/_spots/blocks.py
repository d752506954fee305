"""A sample of small square blocks of a slide, from which the model learns what the slide is like.

The blocks are laid out from the corner of the tissue, so the sample depends neither on the tiles, nor on the order of
the rows, nor on where the tissue lies.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from .._jit import kernel
from .batches import scramble
from .grid import Box, Mapper
from .slide import Slide, sum_entries

PATCH = 8
"""Blocks are drawn in patches of this many a side, so that most have their neighbours."""
_FEWEST_BLOCKS = 5000
_MOST_BLOCKS = 50_000
_SHARE = 0.05


class Blocks(NamedTuple):
    """The sampled blocks that hold a molecule."""

    counts: csr_matrix
    """Blocks × genes."""
    places: NDArray[np.int64]
    """Each block's (row, column) among the blocks."""
    side: int

    def depths(self) -> NDArray[np.float64]:
        """Return each block's number of molecules."""
        return self.counts @ np.ones(self.counts.shape[1])

    def subset(self, kept: NDArray[np.bool_]) -> "Blocks":
        """Return some of the blocks."""
        return self if kept.all() else Blocks(self.counts[kept], self.places[kept], self.side)

    def capped(self, most: float) -> "Blocks":
        """Scale down the blocks with more than `most` molecules."""
        factors = np.minimum(1, most / self.depths()).astype(np.float32)
        return self if factors.min() == 1 else self._replace(counts=csr_matrix(self.counts.multiply(factors[:, None])))

    def neighbours(self) -> csr_matrix:
        """Return blocks × blocks, with 1/2 for a shared side and 1/4 for a shared corner."""
        width = self.places[:, 1].max() + 2
        keys = self.places @ [width, 1]
        steps = np.array([-1, 1, -width, width, -width - 1, -width + 1, width - 1, width + 1])
        order = np.argsort(keys)
        found = order[np.minimum(np.searchsorted(keys[order], keys[:, None] + steps), len(keys) - 1)]
        weights = (keys[found] == keys[:, None] + steps) * np.repeat([0.5, 0.25], 4)
        return csr_matrix((weights.ravel(), found.ravel(), np.arange(0, found.size + 1, 8)), (len(keys), len(keys)))


def sample_blocks(
    slide: Slide, tiles: list[Box], extent: Box, side: int, tissue_area: int, numbers: NDArray[np.int32], run: Mapper
) -> Blocks:
    """Sample from tiles that start at `extent`'s corner and hold whole patches, renumbering the genes."""
    n_blocks = tissue_area / side**2
    # A power of √2, so that a few spots more or less of tissue draw the same sample.
    rate = 2 ** (np.ceil(2 * np.log2(np.clip(_SHARE * n_blocks, _FEWEST_BLOCKS, _MOST_BLOCKS) / n_blocks)) / 2)
    parts = run(partial(_tile_blocks, slide, extent, side, rate, numbers), tiles, "Sampling")
    places = np.concatenate([part.places for part in parts])
    order = np.lexsort(places.T[::-1])
    return Blocks(vstack([part.counts for part in parts], format="csr")[order], places[order], side)


def _tile_blocks(slide: Slide, extent: Box, side: int, rate: float, numbers: NDArray[np.int32], tile: Box) -> Blocks:
    top, left = (tile.y0 - extent.y0) // side, (tile.x0 - extent.x0) // side
    # A block cut by the tissue's edge would look shallow, unless it is all that there is.
    height, width = (
        max(length // side, int(whole < side)) for length, whole in zip(tile.shape, extent.shape, strict=True)
    )
    spots, genes, counts = slide.entries(tile)
    n = _keep_drawn(spots, genes, counts, numbers, tile.shape[1], side, _drawn(top, left, height, width, rate))
    n_genes = int(numbers.max()) + 1
    starts, genes, counts = sum_entries(spots[:n], genes[:n], counts[:n], height * width, n_genes)
    filled = np.flatnonzero(np.diff(starts))
    matrix = csr_matrix((counts, genes, np.append(starts[filled], starts[-1])), (len(filled), n_genes))
    return Blocks(matrix, np.column_stack(np.divmod(filled, max(1, width))) + np.array([top, left]), side)


@kernel
def _drawn(top: int, left: int, height: int, width: int, rate: float) -> NDArray:
    drawn = np.empty((height, width), np.bool_)
    for y in range(height):
        for x in range(width):
            patch = np.uint64((((top + y) // PATCH) << 32) + (left + x) // PATCH)
            drawn[y, x] = np.int64(scramble(patch) >> np.uint64(40)) < rate * 2**24
    return drawn


@kernel
def _keep_drawn(
    spots: NDArray, genes: NDArray, counts: NDArray, numbers: NDArray, width: int, side: int, drawn: NDArray
) -> int:
    """Move the entries of drawn blocks to the front, with their block for their spot and their new gene number."""
    n = 0
    for i in range(len(spots)):
        row, column = divmod(np.uint32(spots[i]), np.uint32(width))
        y, x = np.uint32(row) // np.uint32(side), np.uint32(column) // np.uint32(side)
        if y < drawn.shape[0] and x < drawn.shape[1] and drawn[y, x] and numbers[genes[i]] >= 0:
            spots[n], genes[n], counts[n] = y * drawn.shape[1] + x, numbers[genes[i]], counts[i]
            n += 1
    return n
