"""From labelled spots to cells, with their counts and outlines."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from .._affine import Matrix, moved
from .._parallel import thread_map
from .._spots.grid import Box, paste
from .outline import outlines
from .regions import Spots
from .runs import Runs, majority
from .sizes import Sizes, cell_sizes, cells_in, credible, measure
from .split import split

SMOOTHING = 2  # spots, at a scale of one
FEWEST_MOLECULES = 0.5  # of those that the smallest cell holds at the slide's usual depth
_CELLS_IN_A_BATCH = 2048


class Cells(NamedTuple):
    """A row for each cell, with areas in spots and places in the element's units."""

    types: NDArray[np.integer]
    areas: NDArray[np.floating]
    confidence: NDArray[np.float32]
    counts: csr_matrix
    centroids: NDArray[np.float64]
    polygons: NDArray[np.object_]
    usual_areas: NDArray[np.floating]
    """For each type."""


def call_cells(
    spots: Spots,
    chosen: Sequence[int],
    given_areas: NDArray[np.float64],
    *,
    n_genes: int,
    scale: float,
    threshold: float,
    smooth: int,
    min_area: float | None,
    min_counts: float,
    n_jobs: int,
) -> Cells:
    """Call the cells of the chosen types. The usual area of a type is learnt where `given_areas` is NaN."""
    tiles, read = spots.occupied(spots.tile_size), partial(_tile_runs, spots, smooth)
    labels, run_scores = Runs.of_tiles(thread_map(read, tiles, n_jobs=n_jobs, description="Reading labels"))
    regions = labels.regions()
    types, region_scores = regions.lookup(labels.value) - 1, np.bincount(regions.value, run_scores)
    regions = regions.fused()
    forms = measure(regions, scale)
    is_cell = partial(credible, forms.area, region_scores, threshold, scale)
    learnt, free = cell_sizes(forms, types, is_cell(), len(given_areas), scale), np.isnan(given_areas)
    sizes = Sizes(np.where(free, learnt.area, given_areas), np.where(free, learnt.largest, 1.5))

    wanted = is_cell(sizes.area[types]) if min_area is None else forms.area >= min_area
    regions = regions.take((wanted & np.isin(types, chosen))[regions.value])
    runs = split(regions, cells_in(forms, sizes.area[types], sizes.largest[types]))
    types = types[_region_of_cells(runs, regions)]
    del labels, run_scores, regions

    counts, scores = _sum_spots(spots, runs, tiles, len(types), n_genes, n_jobs)
    kept, areas = np.flatnonzero(np.asarray(counts.sum(axis=1)).ravel() >= min_counts), runs.areas()
    return Cells(
        types[kept],
        areas[kept],
        (scores / areas)[kept].astype(np.float32),
        counts if len(kept) == len(types) else counts[kept],
        moved(spots.pixel_to_units, np.column_stack(runs.centroids()[::-1])[kept] + 0.5),
        _polygons(runs, spots.pixel_to_units, n_jobs)[kept] if len(kept) else np.empty(0, object),
        sizes.area,
    )


def _tile_runs(result: Spots, smooth: int, tile: Box) -> tuple[Runs, NDArray]:
    """Return a tile's runs of types, and the sum of each one's scores."""
    padded = tile.pad(smooth)
    box = padded.overlap(result.box)
    labels = result.raster("label", box)
    if smooth:
        smoothed = majority(paste([(box, labels)], padded, np.uint16), smooth, len(result.labels))
        labels = smoothed * result.raster("tissue", tile)
    runs = Runs.of(labels, tile)
    return runs, runs.sums(result.raster("score", tile), tile)


def _region_of_cells(cells: Runs, regions: Runs) -> NDArray[np.integer]:
    """Return the region that holds each cell's first spot."""
    first = cells.take(np.diff(np.maximum.accumulate(cells.value), prepend=-1) > 0)
    places = [(runs.row.astype(np.int64) << 32) + runs.start for runs in (regions, first)]
    return regions.value[np.searchsorted(places[0], places[1], side="right") - 1]


def _sum_spots(
    result: Spots, runs: Runs, tiles: list[Box], n_cells: int, n_genes: int, n_jobs: int
) -> tuple[csr_matrix, NDArray]:
    """Return each cell's counts, and the sum of its spots' scores."""

    def in_tile(tile: Box) -> tuple[NDArray, csr_matrix, NDArray]:
        local = runs.within(tile)
        present, numbers = np.unique(local.value, return_inverse=True)
        if not len(present):
            return present, csr_matrix((0, n_genes), dtype=np.float32), np.empty(0)
        # Spots outside all cells go to a first row, which is dropped.
        raster = local.valued(numbers).paint(tile) + 1
        scores = np.bincount(raster.ravel(), result.raster("score", tile).ravel())[1:]
        rows, columns, genes, counts = result.entries(tile)
        cell = raster.ravel()[(rows - tile.y0) * tile.shape[1] + (columns - tile.x0)]
        inside = cell > 0
        entries = counts[inside].astype(np.float32, copy=False), (cell[inside] - 1, genes[inside])
        return present, csr_matrix(entries, (len(present), n_genes)), scores

    cells, counts, scores = zip(*thread_map(in_tile, tiles, n_jobs=n_jobs, description="Summing counts"), strict=True)
    cell = np.concatenate(cells)
    stacked = vstack(counts, format="csr")
    del counts
    # A cell on the edge of a tile has several rows. Once they are next to each other, they are one row.
    stacked = stacked[np.argsort(cell, kind="stable")]
    ends = stacked.indptr[np.r_[0, np.cumsum(np.bincount(cell, minlength=n_cells))]]
    summed = csr_matrix((stacked.data, stacked.indices, ends), (n_cells, n_genes))
    summed.sum_duplicates()
    return summed, np.bincount(cell, np.concatenate(scores), n_cells)


def _polygons(runs: Runs, matrix: Matrix, n_jobs: int) -> NDArray[np.object_]:
    runs = runs.take(np.argsort(runs.value, kind="stable"))
    ends = np.searchsorted(runs.value, np.arange(0, runs.value[-1] + 1 + _CELLS_IN_A_BATCH, _CELLS_IN_A_BATCH))
    batches = [runs.take(slice(*pair)) for pair in pairwise(ends)]
    return np.concatenate(thread_map(partial(outlines, matrix=matrix), batches, n_jobs=n_jobs, description="Outlining"))
