"""From labelled spots to cells: place them, give each its spots, and sum those.

The slide is read a tile at a time, but the cells are placed for all of it at once, so that there are no seams.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from .._affine import moved
from .._parallel import thread_map
from .._spots.grid import Box
from .centres import COST, Centres, Points, joined, levelled, place_cells
from .evidence import unlikeness
from .outline import polygons
from .regions import Spots, molecules_in
from .runs import Floats, Ints, Runs

_EXTENT = 2.2  # of a cell, over the root mean square distance of its molecules. That of a disc is 1.4
_BESIDE_GIVEN = 1.5  # the factor on the cost of a cell that no stain shows


class Sums(NamedTuple):
    """What the molecules of each cell add up to."""

    counts: csr_matrix
    votes: csr_matrix
    """Cells × labels from 1, with 0 for none: the molecules on spots of each."""

    def take(self, rows: NDArray) -> "Sums":
        """Return some of the cells."""
        return Sums(self.counts[rows], self.votes[rows])

    @property
    def totals(self) -> Floats:
        """The number of molecules."""
        return np.asarray(self.votes.sum(axis=1)).ravel()


class Cells(NamedTuple):
    """A row for each cell, in the element's units."""

    given: Ints
    """Which of the given nuclei or segments it is, or -1."""
    centroids: Floats
    polygons: NDArray[np.object_]
    confidence: Floats
    sums: Sums

    @property
    def areas(self) -> Floats:
        """Those of the polygons."""
        return shapely.area(self.polygons)

    def take(self, rows: NDArray) -> "Cells":
        """Return some of the cells."""
        return Cells(*(column[rows] for column in self[:-1]), self.sums.take(rows))  # type: ignore[call-arg]


def call_cells(spots: Spots, widths: Floats, nuclei: Floats, *, n_genes: int, n_jobs: int) -> Cells:
    """Call cells of each label's width in spots, around any `nuclei` and wherever else the molecules ask for one."""
    width, tiles = float(widths[0]), spots.occupied(spots.tile_size)
    x, y = moved(np.linalg.inv(spots.pixel_to_units), nuclei).T
    inside = np.flatnonzero((x >= 0) & (x < spots.box.x1) & (y >= 0) & (y < spots.box.y1))
    grains, by_label = _grains(spots, tiles, widths, n_genes, n_jobs)
    given = Points(y[inside] / width, x[inside] / width, np.zeros(len(inside), np.int32), np.zeros(len(inside)))
    centres = Centres(given, np.ones(len(inside)), np.zeros((len(widths),) * 2))
    if len(grains.y):
        grains, usual = levelled(grains)
        cost = COST * (_BESIDE_GIVEN if len(nuclei) else 1)
        centres = place_cells(grains, given, unlikeness(by_label, usual), widths / width, cost, usual, n_jobs)
    extents = np.maximum(_EXTENT * centres.radii(grains), centres.widths / 3)
    del grains

    def in_tile(tile: Box) -> Runs:
        rows, columns = np.nonzero(spots.raster("tissue", tile))
        y, x = (rows + tile.y0 + 0.5) / width, (columns + tile.x0 + 0.5) / width
        cell = centres.nearest(y, x, spots.raster("label", tile)[rows, columns].astype(np.int32))[0]
        # A speck of another type that is no cell belongs to the cell around it.
        speck = np.flatnonzero(cell < 0)
        cell[speck] = centres.nearest(y[speck], x[speck], np.zeros(len(speck), np.int32))[0]
        raster, own = np.zeros(tile.shape, np.int32), np.flatnonzero(cell >= 0)
        cell = cell[own]
        near = np.hypot(y[own] - centres.points.y[cell], x[own] - centres.points.x[cell]) <= extents[cell]
        raster[rows[own], columns[own]] = (cell + 1) * near
        return Runs.of(raster, tile)

    runs, number = _largest_pieces(
        Runs.of_tiles(thread_map(in_tile, tiles, n_jobs=n_jobs, description="Growing cells"))
    )
    sums, scores = _sum_spots(spots, runs, tiles, n_genes, n_jobs)
    return Cells(
        np.append(inside, -1)[np.minimum(number - 1, len(inside))],
        moved(spots.pixel_to_units, np.column_stack(runs.centroids()[::-1]) + 0.5),
        polygons(runs, spots.pixel_to_units, n_jobs),
        scores / runs.areas(),
        sums,
    )


def _grains(spots: Spots, tiles: list[Box], widths: Floats, n_genes: int, n_jobs: int) -> tuple[Points, Floats]:
    """Return the molecules pooled by label in small squares, and summed as genes × labels."""
    side, shape = max(1, round(min(widths[0] / 3, widths.min() / 2))), (n_genes, len(spots.labels) + 1)

    def in_tile(tile: Box) -> tuple[Points, csr_matrix]:
        rows, columns, genes, counts = entries = spots.entries(tile)
        labels, density = spots.raster("label", tile), molecules_in(tile, *entries)
        y, x = np.nonzero(density)
        by_label = csr_matrix((counts.astype(float), (genes, labels[rows - tile.y0, columns - tile.x0])), shape)
        return Points(y + tile.y0 + 0.5, x + tile.x0 + 0.5, labels[y, x], density[y, x]).pooled(side), by_label

    parts = thread_map(in_tile, tiles, n_jobs=n_jobs, description="Reading molecules")
    grains = joined([part[0] for part in parts]).pooled(side)
    # Rounded, so that it does not matter which squares two tiles shared.
    y, x = (axis.round(6) / widths[0] for axis in grains[:2])
    return grains._replace(y=y, x=x), sum((part[1] for part in parts), csr_matrix(shape)).toarray()


def _largest_pieces(runs: Runs) -> tuple[Runs, Ints]:
    """Keep the largest connected piece of each value. Return them numbered from 0, and their former values."""
    pieces = runs.regions()
    owner = pieces.lookup(runs.value)
    order = np.lexsort((-pieces.areas(), owner))
    largest = order[np.diff(owner[order], prepend=-1) > 0]
    number = np.full(len(owner), -1)
    number[largest] = np.arange(len(largest))
    pieces = pieces.valued(number[pieces.value])
    return pieces.take(pieces.value >= 0), owner[largest]


def _sum_spots(spots: Spots, runs: Runs, tiles: list[Box], n_genes: int, n_jobs: int) -> tuple[Sums, Floats]:
    """Return each cell's sums, and the sum of its spots' scores."""
    n_cells = int(runs.value.max(initial=-1)) + 1

    def in_tile(tile: Box) -> tuple[Ints, Sums, Floats]:
        local = runs.within(tile)
        present, numbers = np.unique(local.value, return_inverse=True)
        raster, (rows, columns, genes, counts) = local.valued(numbers).paint(tile), spots.entries(tile)
        at = rows - tile.y0, columns - tile.x0
        shape = len(present), n_genes, len(spots.labels) + 1
        scores = np.bincount(raster.ravel() + 1, spots.raster("score", tile).ravel())[1:]
        return present, summed(raster[at], genes, spots.raster("label", tile)[at], counts, shape), scores

    parts = thread_map(in_tile, tiles, n_jobs=n_jobs, description="Summing counts")
    cells, scores = (np.concatenate([part[i] for part in parts]) for i in (0, 2))
    return merged(cells, [part[1] for part in parts], n_cells), np.bincount(cells, scores, n_cells)


def summed(cell: Ints, genes: Ints, labels: Ints, counts: Floats, shape: tuple[int, int, int]) -> Sums:
    """Add up molecules, but for those of cell -1. The `shape` is the numbers of cells, genes and labels."""
    own = cell >= 0
    cell, counts = cell[own], counts[own].astype(np.float32, copy=False)
    return Sums(
        csr_matrix((counts, (cell, genes[own])), shape[:2]), csr_matrix((counts, (cell, labels[own])), shape[::2])
    )


def merged(cell: Ints, parts: Iterable[Sums], n_cells: int) -> Sums:
    """Add up the parts' rows, given the `cell` of each."""

    def merge(matrices: tuple[csr_matrix, ...]) -> csr_matrix:
        # Once a cell's rows are next to each other, they are one row.
        stacked = vstack(matrices, format="csr")[np.argsort(cell, kind="stable")]
        ends = stacked.indptr[np.r_[0, np.cumsum(np.bincount(cell, minlength=n_cells))]]
        matrix = csr_matrix((stacked.data, stacked.indices, ends), (n_cells, stacked.shape[1]))
        matrix.sum_duplicates()
        return matrix

    return Sums(*map(merge, zip(*parts, strict=True)))
