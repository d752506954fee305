"""Patches, and the table of measurements that annotates them or the user's own shapes."""

from typing import Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import Frames
from ..columns import plain_columns, storable
from ..frames import shapes_element, shapes_in_units
from ..objects import REGION, check_free, install, keep_own_entries, link, matching_rows, with_own_columns
from ..records import DERIVED_FROM, PARAMS, VERSION, OutOfDateError, Record, keys_of, make_record, record_in, table_name
from ..spots.finding import renames_since
from . import keys
from .keys import KIND
from .section import Section

_KINDS = keys.PATCHES, "regions", keys.STRUCTURES  # of the record ``uns["patches"]``; "regions" are the user's shapes
_GEOMETRY = [keys.X, keys.Y, keys.AREA]


def check_free_for_patches(slide: Section, name: str, kind: str = keys.PATCHES) -> None:
    """Refuse a name whose elements would replace anything but earlier patches, or structures."""
    table = slide.beside(name, "table")
    earlier = bool(record_in(slide.sdata.tables.get(table), keys.PATCHES, kind))
    check_free(slide.sdata, {table: "tables", name: "shapes"}, earlier=earlier)


def store_patches(slide: Section, name: str, shapes: Any, record: Record, frames: Frames, *, copy: bool) -> Any:
    """Put patches in place of earlier ones, keeping what the user added to those and none of their measurements."""
    sdata, owner = slide.sdata, slide.beside(name, "table")
    centres = _geometry(shapes).to_numpy()
    if name in sdata.shapes:
        old = shapes_in_units(sdata, name, frames)
        own = plain_columns(old).drop(columns=shapes.columns, errors="ignore")
        shapes = with_own_columns(own, shapes, matching_rows(_geometry(old).to_numpy(), centres), f"shapes[{name!r}]")
    table = _new_table(name, shapes, record)
    if (old := sdata.tables.get(owner)) is not None:
        keep_own_entries(old, table, (old.obs[_GEOMETRY].to_numpy(), centres), _measurements(old), table_name(owner))
    element = shapes_element(shapes, frames) if len(shapes) else None  # SpatialData holds no empty shapes
    return install(sdata, copy=copy, tables={owner: table}, shapes={name: element})


def editable_patch_table(slide: Section, regions: str) -> tuple[str, AnnData, NDArray]:
    """Return the name of the table of some shapes, a copy of it, and the polygons. Changed shapes get a new table."""
    name, shapes = slide.regions_name(regions), slide.shapes(regions)
    old = slide.sdata.tables.get(owner := slide.beside(name, "table"))
    record = record_in(old, keys.PATCHES, *_KINDS)
    check_free(slide.sdata, {owner: "tables"}, earlier=bool(record))
    if record and _describes(old, shapes):
        return owner, old.copy(), shapes.geometry.to_numpy()
    table = _new_table(name, shapes, record or make_record(_KINDS[1], {}))
    if record:
        names = old.obs_names.union(table.obs_names)
        places = [np.c_[names.get_indexer(each.obs_names), np.zeros(each.n_obs)] for each in (old, table)]
        keep_own_entries(old, table, places, _measurements(old), table_name(owner))
    return owner, table, shapes.geometry.to_numpy()


def measured(slide: Section, regions: str) -> AnnData:
    """Return a section's table of patches, once all its measurements are known to be of the present data."""
    name, sdata = slide.regions_name(regions), slide.sdata
    table = sdata.tables.get(owner := slide.beside(name, "table"))
    if not record_in(table, keys.PATCHES, *_KINDS) or not _describes(table, slide.shapes(regions)):
        raise ValueError(
            f"shapes[{name!r}] has not been measured, or has changed since. Run tl.patch_counts or tl.ring_profile."
        )
    for key in keys_of(table, keys.COUNTS, "ring_profile"):
        record = record_in(table, key, keys.COUNTS, "ring_profile")
        what, call, params = f"uns[{key!r}] of {table_name(owner)}", f"tl.{record[KIND]}", record[PARAMS]
        if params.get("channel") is None:
            if not slide.made(record):
                raise OutOfDateError(what, "it was measured on another run or section", call)
            renames_since(sdata, owner, record, call)
        if record[KIND] == keys.COUNTS and not _same_cells(slide, record):
            raise OutOfDateError(what, f"the cells {params['cells_key']!r} have changed since", call)
    return table


def _same_cells(slide: Section, record: Record) -> bool:
    try:
        cells = slide.cells(record[PARAMS]["cells_key"], record[PARAMS]["cell_type_key"])
    except KeyError:  # the counts stand alone
        return True
    if record[VERSION] == 1:
        return record_in(cells.table, keys.CELLS, keys.CELLS).get(VERSION, 1) == 1
    return cells.digest() == record[DERIVED_FROM]["cells"]


def _measurements(table: AnnData) -> list[str]:
    """Return the names of all that the measuring steps put into a table."""
    rings = [
        name for key in keys_of(table, "ring_profile") for name in (key, keys.ring_ratio(key), keys.ring_profile(key))
    ]
    return [keys.COUNTS, keys.TISSUE_AREA, keys.DENSITY, keys.FRACTION, *rings]


def _geometry(shapes: Any) -> pd.DataFrame:
    polygons = shapes.geometry.to_numpy()
    values = np.c_[shapely.get_coordinates(shapely.centroid(polygons)), shapely.area(polygons)]
    return pd.DataFrame(values, shapes.index.astype(str).rename(None), _GEOMETRY)


def _describes(table: AnnData, shapes: Any) -> bool:
    now = _geometry(shapes)
    return table.obs_names.tolist() == now.index.tolist() and np.allclose(
        table.obs[_GEOMETRY].astype(float), now, rtol=1e-9
    )


def _new_table(name: str, shapes: Any, record: Record) -> AnnData:
    if not shapes.index.is_unique:
        raise ValueError(f"The index of shapes[{name!r}] repeats a value. Give each shape its own, as by reset_index.")
    obs = _geometry(shapes)
    for column, values in plain_columns(shapes).items():
        if keys.valid(column).lower() not in (*obs.columns.str.lower(), REGION, keys.PATCH_ID):
            obs[keys.valid(column)] = storable(values.array)
    obs[keys.PATCH_ID] = shapes.index
    table = AnnData(obs=obs, uns={keys.PATCHES: record})
    if table.n_obs:
        link(table, name, keys.PATCH_ID)
    return table
