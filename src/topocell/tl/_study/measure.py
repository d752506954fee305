"""Counts in patches, and distances between cells."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ..._affine import apply, length_factor
from ..._checks import check_key
from ..._data.objects import copy_of
from ..._data.spots import keys as topact
from ..._data.spots import regions as rasters
from ..._data.spots.result import Result
from ..._data.study import keys
from ..._data.study.section import Section, names_of, read_record
from ..._data.study.stored import editable_patch_table, install, origin, record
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
        Return a copy with the result, and leave `sdata` alone.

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
    cells_name, cells = slide.cells(cells_key, cell_type_key)
    name, earlier = editable_patch_table(slide, regions)
    polygons = slide.shapes(regions).geometry.to_numpy()
    labels = pd.Categorical(cells.obs[cell_type_key]).rename_categories(str)
    if cell_type_key == keys.CELL_TYPE:
        # A type that was looked for and not found has a count of zero.
        called = read_record(cells, keys.CELLS).get(topact.CELL_TYPES, [])
        labels = labels.set_categories(list(dict.fromkeys([*called, *labels.categories])))
    typed = np.flatnonzero(labels.codes >= 0)
    centroids = shapely.points(_centroids(slide, regions, cells, cells_name)[typed])
    patch, cell = shapely.STRtree(centroids).query(polygons, predicate="intersects")
    counts = np.zeros((len(polygons), len(labels.categories)), np.int64)
    np.add.at(counts, (patch, labels.codes[typed[cell]]), 1)

    var = pd.DataFrame(index=labels.categories.astype(str))
    table = AnnData(counts, earlier.obs, var, uns=earlier.uns, obsm=dict(earlier.obsm))
    area = table.obs[keys.AREA].to_numpy()
    if slide.labelled:
        spots = _spots_by_type(slide.result, polygons, n_jobs)
        tissue = spots.sum(axis=1)
        area = tissue * length_factor(slide.result.pixel_to_units) ** 2
        if set(var.index) <= set(slide.result.cell_types):
            own = spots[:, 1:][:, slide.result.numbers_of(list(var.index))]
            table.layers[keys.FRACTION] = own / np.where(tissue > 0, tissue, np.nan)[:, None]
    if empty := np.count_nonzero(area == 0):
        logger.warning(f"{empty:,} of the {len(area):,} patches hold no tissue, so their densities are NaN.")
    table.obs[keys.TISSUE_AREA] = area
    table.layers[keys.DENSITY] = counts / np.where(area > 0, area, np.nan)[:, None]
    table.uns[keys.COUNTS] = record(origin(slide) | {"cells_key": cells_name, "cell_type_key": cell_type_key})
    return install(sdata, copy=copy, tables={name: table})


def _centroids(slide: Section, regions: str, cells: AnnData, name: str) -> NDArray[np.float64]:
    """Return the cells' centroids in the units of the section's shapes."""
    from ..._data.frames import between, frames_of, table_frames

    xy = _coordinates(cells, name)
    if (_elements_of(cells) > 0).any():
        raise ValueError(f"tables[{name!r}] annotates several elements. Give each section's cells their own table.")
    if (frames := table_frames(slide.sdata, cells)) is None:
        return xy
    target = slide.frames or frames_of(slide.sdata.shapes[slide.regions_name(regions)])
    return np.column_stack(apply(between(frames, target, f"tables[{name!r}]"), *xy.T))


def _coordinates(cells: AnnData, name: str) -> NDArray[np.float64]:
    xy = np.asarray(cells.obsm[topact.SPATIAL], float)[:, :2]
    if not np.isfinite(xy).all():
        raise ValueError(f"tables[{name!r}].obsm['spatial'] has missing or infinite values. Remove those cells first.")
    return xy


def _elements_of(cells: AnnData) -> NDArray[np.intp]:
    """Return the number of the element that each row annotates. Elements are separate sections."""
    column = cells.uns.get("spatialdata_attrs", {}).get("region_key")
    return pd.factorize(cells.obs[column])[0] if column in cells.obs else np.zeros(cells.n_obs, np.intp)


def _spots_by_type(result: Result, polygons: Sequence[Any], n_jobs: int | None) -> NDArray[np.int64]:
    """Return polygons × (unassigned, then each type)."""
    n_values = len(result.cell_types) + 1
    parts = rasters.map_shapes(
        lambda _, rows, columns, values: np.bincount(values[values != rasters.GLASS], minlength=n_values),
        polygons,
        rasters.types_reader(result),
        result.box,
        result.pixel_to_units,
        size=rasters.tile_size(result),
        n_jobs=n_jobs,
    )
    return np.array([sum(counts, np.zeros(n_values, np.int64)) for counts in parts])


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
        As in :func:`patch_counts`. Cells that annotate different elements are never neighbours.
    key_added
        The column of the distance.
    copy
        Return a copy with the result, and leave `sdata` alone.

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
    name, cells = Section(sdata, key, section).cells(cells_key, cell_type_key)
    xy, elements = _coordinates(cells, name), _elements_of(cells)
    labels = pd.Categorical(cells.obs[cell_type_key]).rename_categories(str)
    targets = None if to is None else names_of(to)
    known = dict.fromkeys([*labels.categories, *read_record(cells, keys.CELLS).get(topact.CELL_TYPES, [])])
    for target in targets or []:
        check_key("to", target, known, f"the types of tables[{name!r}]")
    column = keys.distance_to(targets) if key_added is None else key_added
    if column != keys.valid(column):
        raise ValueError(f"key_added must hold only letters, digits, '_', '.' and '-', got {column!r}.")

    distance, nearest = np.full(cells.n_obs, np.inf), np.full(cells.n_obs, -1)
    for element in np.unique(elements):
        here = elements == element
        for code in np.unique(labels.codes[here & (labels.codes >= 0)]):
            if targets is not None and labels.categories[code] not in targets:
                continue
            own = labels.codes == code
            tree = cKDTree(xy[here & own])
            found = np.full(cells.n_obs, np.inf)
            found[here & ~own] = tree.query(xy[here & ~own])[0]
            if targets is not None:
                found[here & own] = tree.query(xy[here & own], [2])[0][:, 0]
            nearest[found < distance] = code
            distance = np.minimum(distance, found)
    if alone := np.count_nonzero(nearest < 0):
        logger.warning(f"{alone:,} cells have no such neighbour, so their {column} is NaN.")

    target_data = copy_of(sdata) if copy else sdata
    cells = target_data.tables[name]
    cells.obs[column] = np.where(nearest < 0, np.nan, distance)
    if targets is None:
        cells.obs[keys.NEAREST_TYPE] = pd.Categorical.from_codes(nearest, labels.categories)
    cells.uns.setdefault(keys.DISTANCES, {})[column] = record({"to": targets, "cell_type_key": cell_type_key})
    return target_data if copy else None
