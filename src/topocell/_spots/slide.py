"""Molecules binned into spots, read one box at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .._jit import kernel, nested
from .batches import Batch
from .grid import Box

SQUARE = 64
"""The side of the squares in which `Slide.occupied` reports where molecules lie."""


class SpotCounts(NamedTuple):
    """The counts of a box as a sparse matrix, with one row a spot in raster order and its genes ascending."""

    box: Box
    starts: NDArray[np.int32]
    genes: NDArray[np.int32]
    counts: NDArray[np.float32]

    def matrix(self, n_genes: int) -> csr_matrix:
        """Return the counts as spots × genes."""
        return csr_matrix((self.counts, self.genes, self.starts), shape=(self.box.area, n_genes))

    def totals(self) -> NDArray[np.float32]:
        """Return the raster of molecules per spot."""
        return _row_sums(self.starts, self.counts).reshape(self.box.shape)

    def renumbered(self, numbers: NDArray[np.int32], n_genes: int) -> "SpotCounts":
        """Give the genes new numbers, summing those that share one and dropping those with -1."""
        genes = numbers[self.genes]
        kept = genes >= 0
        spots = np.repeat(np.arange(self.box.area, dtype=np.int32), np.diff(self.starts))
        return SpotCounts(self.box, *sum_entries(spots[kept], genes[kept], self.counts[kept], self.box.area, n_genes))


@dataclass(frozen=True)
class Slide:
    """One section's molecules on a grid whose spot k is centred on ``k * spot_size``."""

    batches: list[Batch]
    n_genes: int
    spot_size: float
    rounding: float = 0.5
    """A coordinate c is in spot ``floor(c / spot_size + rounding)``."""

    def bounds(self) -> Box:
        """Return the smallest box that holds every molecule."""
        spots = np.floor(np.array([batch.bounds for batch in self.batches]) / self.spot_size + self.rounding)
        low, high = spots.min(axis=0), spots.max(axis=0) + 1
        return Box(int(low[0]), int(high[1]), int(low[2]), int(high[3]))

    def split(self) -> list["Slide"]:
        """Return a slide for each batch."""
        return [replace(self, batches=[batch]) for batch in self.batches]

    def occupied(self) -> NDArray[np.int64]:
        """Return the first (row, column) of each square of side `SQUARE` that holds a molecule."""
        return distinct_rows(np.concatenate([_squares(b.rows(), self.spot_size, self.rounding) for b in self.batches]))

    def entries(self, box: Box) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32]]:
        """Return the spot (its place in the box's raster), gene and count of each molecule in a box."""
        found = list(self._runs(box))
        size = sum(int((runs[:, 1] - runs[:, 0]).sum()) for _, runs in found)
        spots, genes, counts = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.float32)
        n = 0
        for batch, runs in found:
            n += _gather(
                batch.rows(),
                runs,
                batch.gene_numbers,
                self.spot_size,
                self.rounding,
                tuple(box),
                spots[n:],
                genes[n:],
                counts[n:],
            )
        return spots[:n], genes[:n], counts[:n]

    def counts(self, box: Box) -> SpotCounts:
        """Return the counts of a box."""
        return SpotCounts(box, *sum_entries(*self.entries(box), box.area, self.n_genes))

    def totals(self, box: Box) -> NDArray[np.float32]:
        """Return the raster of molecules per spot."""
        spots, _, counts = self.entries(box)
        return _scatter(spots, counts, box.area).astype(np.float32).reshape(box.shape)

    def _runs(self, box: Box) -> Iterator[tuple[Batch, NDArray[np.int64]]]:
        rectangle = [edge * self.spot_size for edge in box.pad(1)]
        for batch in self.batches:
            if len(runs := batch.runs(*rectangle)):
                yield batch, runs


def distinct_rows(pairs: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the distinct rows of a two-column array, in order."""
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    return pairs[np.append(True, (pairs[1:] != pairs[:-1]).any(axis=1))]


@kernel
def _squares(rows: NDArray, spot_size: float, rounding: float) -> NDArray:
    """List each molecule's square, leaving out most repeats."""
    found = np.empty((len(rows), 2), np.int64)
    latest = np.ones((16, 16, 2), np.int64)
    n = 0
    for i in range(len(rows)):
        y = np.int64(np.floor(rows[i]["y"] / spot_size + rounding)) & -SQUARE
        x = np.int64(np.floor(rows[i]["x"] / spot_size + rounding)) & -SQUARE
        a, b = (y // SQUARE) & 15, (x // SQUARE) & 15
        if latest[a, b, 0] != y or latest[a, b, 1] != x:
            latest[a, b, 0] = found[n, 0] = y
            latest[a, b, 1] = found[n, 1] = x
            n += 1
    return found[:n]


@kernel
def _gather(
    rows: NDArray,
    runs: NDArray,
    gene_numbers: NDArray,
    spot_size: float,
    rounding: float,
    box: tuple[int, ...],
    spots: NDArray,
    genes: NDArray,
    counts: NDArray,
) -> int:
    y0, y1, x0, x1 = box
    n = np.uint64(0)
    for run in range(len(runs)):
        for i in range(np.uint64(runs[run, 0]), np.uint64(runs[run, 1])):
            row = rows[i]
            y = np.int64(np.floor(row["y"] / spot_size + rounding))
            x = np.int64(np.floor(row["x"] / spot_size + rounding))
            # Written always and kept if inside: a branch here is mispredicted half the time.
            spots[n] = (y - y0) * (x1 - x0) + x - x0
            genes[n] = gene_numbers[np.uint32(row["gene"])]
            counts[n] = row["count"]
            n += np.uint64((y >= y0) & (y < y1) & (x >= x0) & (x < x1))
    return np.int64(n)  # type: ignore[return-value]


@kernel
def _scatter(spots: NDArray, counts: NDArray, n_spots: int) -> NDArray:
    totals = np.zeros(n_spots)
    for i in range(len(spots)):
        totals[np.uint32(spots[i])] += counts[i]
    return totals


@kernel
def _row_sums(starts: NDArray, counts: NDArray) -> NDArray:
    sums = np.empty(len(starts) - 1, np.float32)
    for row in range(len(sums)):
        total = 0.0
        for i in range(starts[row], starts[row + 1]):
            total += counts[i]
        sums[row] = total
    return sums


@nested
def _first_places(keys: NDArray, n_keys: int) -> NDArray:
    """Return where each key's run begins once the keys are sorted."""
    places = np.zeros(n_keys + 1, np.uint32)
    for i in range(len(keys)):
        places[np.uint32(keys[i] + 1)] += 1
    for key in range(n_keys):
        places[key + 1] += places[key]
    return places


@kernel
def sum_entries(
    rows: NDArray, genes: NDArray, counts: NDArray, n_rows: int, n_genes: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the CSR arrays (starts, genes, counts) of a list of entries, the same for any order of the list."""
    by_gene, order = np.empty(len(rows), np.uint32), np.empty(len(rows), np.uint32)
    places = _first_places(genes, n_genes)
    for i in range(len(rows)):
        key = np.uint32(genes[i])
        by_gene[places[key]] = i
        places[key] += 1
    places = _first_places(rows, n_rows)
    for i in range(len(rows)):
        key = np.uint32(rows[by_gene[i]])
        order[places[key]] = by_gene[i]
        places[key] += 1

    starts = np.zeros(n_rows + 1, np.int32)
    summed_genes, summed = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)
    n, row, gene, total = 0, -1, -1, 0.0
    for i in range(len(rows)):
        entry = order[i]
        new = (rows[entry] != row) | (genes[entry] != gene)
        row, gene = rows[entry], genes[entry]
        n += new
        total = counts[entry] + (0.0 if new else total)
        summed_genes[n - 1], summed[n - 1] = gene, total
        starts[row + 1] = n
    for i in range(n_rows):
        starts[i + 1] = max(starts[i + 1], starts[i])
    return starts, summed_genes[:n], summed[:n]
