"""`tl.cells`."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from ..._affine import Matrix, length_factor
from ..._cells.outline import outlines
from ..._cells.runs import Runs, majority
from ..._cells.sizes import SMALLEST_CELL, Sizes, cell_sizes, cells_in, credible, measure
from ..._cells.split import split
from ..._checks import check_integer, check_positive, examples
from ..._data.spots import keys as topact
from ..._data.spots import regions as rasters
from ..._data.spots.result import Result
from ..._data.spots.tables import link
from ..._data.study import keys
from ..._data.study.section import Section
from ..._data.study.stored import check_free, install, origin, record, shapes_element
from ..._log import logger
from ..._parallel import thread_count, thread_map
from ..._spots.grid import Box, paste

if TYPE_CHECKING:
    from spatialdata import SpatialData

_SMOOTHING = 2  # spots, at a scale of one
_FEWEST_MOLECULES = 0.5  # of those that the smallest cell holds at the slide's usual depth
_CELLS_IN_A_BATCH = 2048


def cells(
    sdata: "SpatialData",
    *,
    cell_types: str | Sequence[str] | None = None,
    cell_area: float | Mapping[str, float] | None = None,
    min_area: float | None = None,
    min_counts: float | None = None,
    smooth: int | None = None,
    key: str = topact.DEFAULT,
    section: Any = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "SpatialData | None":
    r"""Call cells from the spots' labels, with their outlines and summed counts.

    A connected region of one type is one cell if it has no neck and is no larger than that type's lone cells get.
    Any other region of area :math:`A` is split into :math:`\operatorname{round}(A / a)` compact cells, and at least one
    for each lobe, where :math:`a` is the type's usual area. Within a sheet of one type the labels show no borders, so
    cells there have the right size but not their true outlines.

    Parameters
    ----------
    sdata
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store, which is read a tile at a time.
    cell_types
        The types to call; all by default. A type's cells do not depend on which others are called.
    cell_area
        The usual area of a cell in the element's units squared: one number, or a dict for some types. By default it
        is learnt for each type from the cells that lie alone.
    min_area
        Smaller regions are left out. By default those that the slide's depth cannot resolve are, and small ones with a
        low confidence.
    min_counts
        Cells with fewer molecules are left out. By default half of what the smallest resolvable cell should hold.
    smooth
        First give each spot the commonest type within this many spots. By default only unrefined labels are smoothed.
    key, section
        The `key_added` of the run, and the section of a table of bins that holds several.
    key_added
        The name of the table. By default ``"cells"``, preceded by any `key` or `section`, as in ``"left_cells"``.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave `sdata` alone.

    Returns
    -------
    `None`, or the copy. Adds ``shapes["cells_outlines"]``, and ``tables["cells"]``, which annotates it and has

    ``X``
        The sparse counts of each cell's spots, summed.
    ``obs["cell_type"]``, ``obs["area"]``, ``obs["confidence"]``, ``obs["n_counts"]``
        The type, the area in the element's units squared, the mean score of the spots, and the number of molecules.
    ``obsm["spatial"]``
        The centroids, in the element's units.
    ``uns["cells"]``, ``uns["cell_type_colors"]``
        The `params`, and the called `cell_types` with the `cell_area` of each.

    Without any cell the table is empty and there are no outlines.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=200)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.cells(sdata)
    >>> sdata.tables["cells"].obs["cell_type"].mode()[0]
    'PT'
    """
    slide, threads = Section(sdata, key, section), thread_count(n_jobs)
    result, scale = slide.result, slide.scale
    name = slide.name(keys.CELLS) if key_added is None else key_added
    check_free(sdata, name, keys.outlines(name), keys.CELLS)
    chosen = sorted(set(result.numbers_of(cell_types)))
    spot_area = length_factor(result.pixel_to_units) ** 2
    given = _given_areas(result, cell_area, spot_area)
    for option, value in (("min_area", min_area), ("min_counts", min_counts)):
        if value not in (None, 0):
            check_positive(option, value)
    if smooth is None:
        smooth = 0 if result.record[topact.PARAMS]["refine"] else max(1, round(_SMOOTHING * scale))
    check_integer("smooth", smooth, 0)
    if min_counts is None:
        depth = np.min(result.record[topact.SLIDE]["molecules_per_spot"])
        min_counts = float(_FEWEST_MOLECULES * SMALLEST_CELL * scale**2 * depth)

    tiles = result.occupied(rasters.tile_size(result))
    read = partial(_tile_runs, result, int(smooth))
    labels, run_scores = Runs.of_tiles(thread_map(read, tiles, n_jobs=threads, description="Reading labels"))
    regions = labels.regions()
    types, region_scores = regions.lookup(labels.value) - 1, np.bincount(regions.value, run_scores)
    regions = regions.fused()
    forms = measure(regions, scale)
    is_cell = partial(credible, forms.area, region_scores, result.record[topact.PARAMS]["threshold"], scale)
    learnt = cell_sizes(forms, types, is_cell(), len(result.cell_types), scale)
    sizes = Sizes(np.where(np.isnan(given), learnt.area, given), np.where(np.isnan(given), learnt.largest, 1.5))
    wanted = is_cell(sizes.area[types]) if min_area is None else forms.area * spot_area >= min_area
    regions = regions.take((wanted & np.isin(types, chosen))[regions.value])
    runs = split(regions, cells_in(forms, sizes.area[types], sizes.largest[types]))
    type_of_cell = types[_region_of_cells(runs, regions)]
    del labels, run_scores, regions

    counts, scores = _sum_spots(result, runs, tiles, len(type_of_cell), threads)
    totals, areas = np.asarray(counts.sum(axis=1)).ravel(), runs.areas()
    kept = np.flatnonzero(totals >= min_counts)
    ids = np.arange(1, len(kept) + 1)
    found = pd.Categorical.from_codes(type_of_cell[kept], result.cell_types).remove_unused_categories()
    obs = pd.DataFrame(
        {
            keys.CELL_TYPE: found,
            keys.AREA: areas[kept] * spot_area,
            keys.CONFIDENCE: (scores / areas)[kept].astype(np.float32),
            keys.N_COUNTS: totals[kept],
            keys.CELL_ID: ids,
        },
        index=ids.astype(str),
    )
    called = np.array(result.cell_types, object)[chosen]
    uns = {
        keys.CELLS: record(
            origin(slide) | {"min_area": min_area, "min_counts": min_counts, "smooth": int(smooth)},
            cell_types=called,
            cell_area=sizes.area[chosen] * spot_area,
        ),
        f"{keys.CELL_TYPE}_colors": np.array(result.colors, object)[result.numbers_of(list(found.categories))],
    }
    counts = counts if len(kept) == len(totals) else counts[kept]
    obsm: dict[str, Any] = {topact.SPATIAL: result.centres(*runs.centroids())[kept]}
    table = AnnData(counts, obs, result.genes.copy(), uns=uns, obsm=obsm)
    shapes = None
    if len(kept):
        from geopandas import GeoDataFrame

        polygons = _polygons(runs, result.pixel_to_units, threads)[kept]
        shapes = shapes_element(GeoDataFrame(geometry=polygons, index=ids), result.frames)
        link(table, keys.outlines(name), keys.CELL_ID)
        logger.info(f"Called {len(kept):,} cells, with a median area of {obs[keys.AREA].median():.4g}.")
    if missing := [cell_type for cell_type in called if cell_type not in found.categories]:
        (logger.info if len(kept) else logger.warning)(f"Found no cell of {examples(missing, 10)}.")
    return install(sdata, copy=copy, tables={name: table}, shapes={keys.outlines(name): shapes})


def _given_areas(result: Result, cell_area: Any, spot_area: float) -> NDArray[np.float64]:
    """Return the area in spots that the caller set for each type, or NaN."""
    areas = np.full(len(result.cell_types), np.nan)
    if cell_area is not None:
        for cell_type, area in cell_area.items() if isinstance(cell_area, Mapping) else [(None, cell_area)]:
            check_positive("cell_area", area)
            if area < 2 * spot_area:
                raise ValueError(
                    f"cell_area={area:g} is less than two spots, which have {spot_area:g} square units each."
                )
            areas[result.numbers_of(cell_type, "cell_area")] = area / spot_area
    return areas


def _tile_runs(result: Result, smooth: int, tile: Box) -> tuple[Runs, NDArray]:
    """Return a tile's runs of types, and the sum of each one's scores."""
    padded = tile.pad(smooth)
    box = padded.overlap(result.box)
    labels = result.raster("label", box)
    if smooth:
        smoothed = majority(paste([(box, labels)], padded, np.uint16), smooth, len(result.cell_types))
        labels = smoothed * result.raster("tissue", tile)
    runs = Runs.of(labels, tile)
    return runs, runs.sums(result.raster("score", tile), tile)


def _region_of_cells(cells: Runs, regions: Runs) -> NDArray[np.integer]:
    """Return the region that holds each cell's first spot."""
    first = cells.take(np.diff(np.maximum.accumulate(cells.value), prepend=-1) > 0)
    places = [(runs.row.astype(np.int64) << 32) + runs.start for runs in (regions, first)]
    return regions.value[np.searchsorted(places[0], places[1], side="right") - 1]


def _sum_spots(result: Result, runs: Runs, tiles: list[Box], n_cells: int, n_jobs: int) -> tuple[csr_matrix, NDArray]:
    """Return each cell's counts, and the sum of its spots' scores."""
    n_genes = len(result.genes)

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
