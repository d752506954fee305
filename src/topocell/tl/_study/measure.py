"""Counts in patches, and distances between cells."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._affine import length_factor
from ..._cells.distances import nearest_of_types
from ..._cells.regions import spots_by_type
from ..._checks import check_key
from ..._data.columns import names_of
from ..._data.frames import placed, rows_within
from ..._data.objects import install
from ..._data.records import make_record, table_name
from ..._data.sections import is_mosaic, rows_by, section_column
from ..._data.spots import keys as topact
from ..._data.study import keys
from ..._data.study.keys import valid
from ..._data.study.patches import editable_patch_table
from ..._data.study.section import Section
from ..._log import logger

if TYPE_CHECKING:
    from spatialdata import SpatialData


def patch_counts(
    sdata: "SpatialData",
    *,
    regions: str = keys.PATCHES,
    cells_key: str = keys.CELLS,
    cell_type_key: str = keys.CELL_TYPE,
    key: str = topact.DEFAULT,
    section: Any = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "SpatialData | None":
    """Count the cells of each type in each patch.

    A cell counts in every patch that holds its centroid, borders included.

    Parameters
    ----------
    sdata
        An object with cells and patches.
    regions
        The name of a shapes element: the patches, or your own polygons or circles in any shared coordinate system.
    cells_key, cell_type_key
        The table of cells, which may come from another segmentation, and its column of types.
    key, section
        As in :func:`cells`. Names preceded by them, such as ``"left_patches"``, are looked for first.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. ``tables["patches_table"]``, named after `regions`, gets one variable for each type, and

    ``X``
        The number of cells.
    ``obs["tissue_area"]``, ``layers["density"]``
        The area of the patch's tissue (of the whole patch, without TopACT labels), and the cells per square unit of it.
    ``layers["fraction"]``
        The share of the tissue's spots that have the type, if the types are TopACT's.
    ``uns["patch_counts"]``
        The `params`.

    A patch without tissue has NaN densities and fractions. :func:`~topocell.get.cohort_table` gives a flat table.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_cohort("ring", n_samples=1, size=420)["ring_1"]
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.cells(sdata)
    >>> tc.tl.patches(sdata, around="PODS", size=150)
    >>> tc.tl.patch_counts(sdata)
    >>> (sdata.tables["patches_table"].to_df()["IMMUNE"] > 6).tolist()
    [True, True, False, False]
    """
    slide = Section(sdata, key, section)
    cells = slide.cells(cells_key, cell_type_key)
    name, earlier, polygons = editable_patch_table(slide, regions)
    if not len(polygons):
        return install(sdata, copy=copy)
    types = cells.types
    found = rows_within(slide.centroids(cells, regions), np.flatnonzero(types.codes >= 0), polygons)
    counts = np.array([np.bincount(types.codes[rows], minlength=len(types.categories)) for rows in found])
    var = pd.DataFrame(index=types.categories.astype(str))
    table = AnnData(counts.reshape(len(polygons), -1), earlier.obs, var, uns=earlier.uns, obsm=dict(earlier.obsm))

    area = table.obs[keys.AREA].to_numpy()
    if slide.labelled:
        spots = spots_by_type(slide.whole_result, polygons, n_jobs)
        tissue = spots.sum(axis=1)
        area = tissue * length_factor(slide.result.pixel_to_units) ** 2
        if set(var.index) <= set(slide.result.labels):
            own = spots[:, 1:][:, slide.result.numbers_of(list(var.index))]
            table.layers[keys.FRACTION] = own / np.where(tissue > 0, tissue, np.nan)[:, None]
    if empty := np.count_nonzero(area == 0):
        logger.warning(f"{empty:,} of the {len(area):,} patches hold no tissue, so their densities are NaN.")
    table.obs[keys.TISSUE_AREA] = area
    table.layers[keys.DENSITY] = table.X / np.where(area > 0, area, np.nan)[:, None]
    table.uns[keys.COUNTS] = slide.record(keys.COUNTS, {"cells_key": cells.name, "cell_type_key": cell_type_key}, cells)
    return install(sdata, copy=copy, tables={name: table})


def nearest_distance(
    sdata: "SpatialData",
    *,
    to: str | Sequence[str] | None = None,
    cells_key: str = keys.CELLS,
    cell_type_key: str = keys.CELL_TYPE,
    key: str = topact.DEFAULT,
    section: Any = None,
    key_added: str | None = None,
    copy: bool = False,
) -> "SpatialData | None":
    """Measure each cell's distance to the nearest cell of another type, between centroids.

    Parameters
    ----------
    sdata
        An object with cells.
    to
        The type, or types, to measure to; a cell is never its own neighbour. By default any type but the cell's own.
    cells_key, cell_type_key, key, section
        As in :func:`patch_counts`. Cells of different sections are never neighbours.
    key_added
        The column of the distance.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. The table of cells gets

    ``obs["distance_to_other"]``, or ``obs["distance_to_PODS"]`` for ``to="PODS"``
        The distance in the units of ``obsm["spatial"]``, or NaN if there is no such cell.
    ``obs["nearest_type"]``
        Without `to`, that cell's type.
    ``uns["nearest_distance"]``
        The `params` of each column.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=200)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.cells(sdata)
    >>> tc.tl.nearest_distance(sdata, to="ENDO")
    >>> bool(sdata.tables["cells"].obs["distance_to_ENDO"].min() > 0)
    True
    """
    cells = Section(sdata, key, section).cells(cells_key, cell_type_key)
    table, types, targets = cells.table, cells.types, None if to is None else names_of(to)
    for target in targets or []:
        check_key("to", target, types.categories, f"the types of {table_name(cells.name)}")
    column = keys.distance_to(targets) if key_added is None else key_added
    if column != valid(column):
        raise ValueError(f"key_added must hold only letters, digits, '_', '.' and '-', got {column!r}.")

    xy = placed(sdata, table, cells.xy)[0] if is_mosaic(sdata, table) else cells.xy
    numbers = None if targets is None else types.categories.get_indexer(targets)
    distance, nearest = np.full(table.n_obs, np.nan), np.full(table.n_obs, -1)
    for rows in rows_by(table.obs, section_column(sdata, table, choose=None)).values():
        distance[rows], nearest[rows] = nearest_of_types(xy[rows], types.codes[rows], numbers)
    if alone := np.count_nonzero(nearest < 0):
        logger.warning(f"{alone:,} cells have no such neighbour, so their {column} is NaN.")

    obs = {column: distance}
    if targets is None:
        obs[keys.NEAREST_TYPE] = pd.Categorical.from_codes(nearest, types.categories).remove_unused_categories()
    record = make_record(keys.DISTANCES, {"to": targets, "cell_type_key": cell_type_key}, {"cells": cells.digest()})
    uns = {keys.DISTANCES: table.uns.get(keys.DISTANCES, {}) | {column: record}}
    return install(sdata, copy=copy, table_key=cells.name, obs=obs, uns=uns)
