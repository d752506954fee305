"""Gathering point clouds from an AnnData or a SpatialData."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_key, examples
from ..._log import logger
from ..platforms import SECTION_COLUMNS
from ..spots.keys import FINGERPRINT, Keys
from .describe import describe
from .stored import Data, tables_of

_LABEL_COLUMNS = ("topact", "cell_type")  # the default, and what is tried in a table that lacks it


@dataclass(frozen=True)
class Clouds:
    """Point clouds, wherever they came from."""

    points: Sequence[np.ndarray]  # n × 2 each
    table: pd.DataFrame  # one row a cloud, with unique names as its index
    values: Sequence[np.ndarray] | None = None  # the second parameter, if it is not codensity
    outlines: Sequence[str] | None = None  # each cloud's region as WKT
    counted: bool = False  # the table has the right n_points; adding a column is slow beside a small cloud


def gather(
    data: Data,
    *,
    cell_type: Any,
    cell_type_key: str,
    table_key: str | None,
    groupby: str | None,
    regions: Any,
    function: str | None,
) -> tuple[Clouds, dict[str, Any]]:
    """Return one cloud for each group and region, and the arguments as they were resolved."""
    if cell_type is not None:
        cell_type = [str(name) for name in cell_type] if pd.api.types.is_list_like(cell_type) else str(cell_type)
    if _is_streamed(data, cell_type_key, table_key):
        return _gather_from_store(data, cell_type, cell_type_key, groupby, regions, function)
    table_key, table = _choose_table(data, table_key, cell_type_key, cell_type is not None, (groupby, function))
    where = "adata" if table_key is None else f"tables[{table_key!r}]"
    obs = table.obs
    xy = coordinates(table, where)

    chosen = np.ones(len(xy), bool)
    if cell_type is not None:
        cell_type_key = _label_column(obs, cell_type_key)
        check_key("cell_type_key", cell_type_key, obs.columns, f"{where}.obs")
        chosen = _of_type(obs[cell_type_key], cell_type)
    _check_finite(xy[chosen], f"{where}.obsm['spatial']")

    groupby = _keep_sections_apart(table, groupby)
    groups, group_rows = split(obs, groupby, where)
    shapes = _shapes(data, regions, table)
    pools = [pool for rows in group_rows for pool in rows_within(xy, rows, None if shapes is None else shapes.geometry)]
    members = [pool[chosen[pool]] for pool in pools]

    values = None
    if function is not None:
        check_key("function", function, obs.columns, f"{where}.obs")
        column = _numbers(obs[function], f"{where}.obs[{function!r}]")
        values = [column[rows] for rows in members]
        _check_finite(np.concatenate(values), f"{where}.obs[{function!r}]")
    clouds = Clouds(
        [xy[rows] for rows in members],
        describe(obs, groupby, groups, shapes, group_rows, pools, members),
        values,
        None if shapes is None else list(shapes.geometry.to_wkt(rounding_precision=-1)) * len(group_rows),
        counted=True,
    )
    return clouds, _resolved(cell_type, cell_type_key, table_key, groupby, regions, function)


def _is_streamed(data: Data, key: str, table_key: str | None) -> bool:
    """Whether the labels `key` are those of a store, which has rasters and a table of types but no table of spots."""
    types = Keys(key).types
    table = getattr(data, "tables", {}).get(types)
    return table_key in (None, types) and table is not None and FINGERPRINT in table.uns.get(key, {})


def _gather_from_store(
    sdata: Any, cell_type: Any, key: str, groupby: str | None, regions: Any, function: str | None
) -> tuple[Clouds, dict[str, Any]]:
    """Read only the tiles that the regions touch. The result belongs in the table of types."""
    import shapely

    from ..._affine import image_bounds
    from ..spots.regions import spots_of_types
    from ..spots.result import open_result

    if groupby is not None or function is not None:
        raise ValueError(
            "A store's spots have no columns for groupby= or function=. Pass table_key= to use a table such as the "
            "cells, or make a region's table with get.spots."
        )
    if cell_type is None and regions is None:
        raise ValueError(
            "All the spots of a store are too many for one cloud. Pass cell_type=, regions= or table_key=."
        )
    result = open_result(sdata, key)
    numbers = None if cell_type is None else result.numbers_of(cell_type, "cell_type")
    shapes = _shapes(sdata, regions, result)
    x0, x1, y0, y1 = image_bounds(result.pixel_to_units, 0, result.box.x1, 0, result.box.y1)
    points = spots_of_types(result, numbers, [shapely.box(x0, y0, x1, y1)] if shapes is None else shapes.geometry)
    rows = [np.arange(len(xy)) for xy in points]
    clouds = Clouds(
        points,
        describe(pd.DataFrame(), None, None, shapes, rows[:1], rows, rows),
        outlines=None if shapes is None else list(shapes.geometry.to_wkt(rounding_precision=-1)),
        counted=True,
    )
    return clouds, _resolved(cell_type, key, result.keys.types, None, regions, None)


def _resolved(
    cell_type: Any, cell_type_key: str, table_key: str | None, groupby: str | None, regions: Any, function: str | None
) -> dict[str, Any]:
    return {
        "cell_type": cell_type,
        "cell_type_key": cell_type_key,
        "table_key": table_key,
        "groupby": groupby,
        "regions": regions if isinstance(regions, str) else None,
        "function": function,
    }


def _choose_table(
    data: Data, table_key: str | None, cell_type_key: str, needs_labels: bool, columns: Sequence[str | None]
) -> tuple[str | None, AnnData]:
    if isinstance(data, AnnData):
        return None, data
    tables = tables_of(data)
    if table_key is not None:
        check_key("table_key", table_key, list(tables), "sdata.tables")
        return table_key, tables[table_key]
    names = [name for name, table in tables.items() if "spatial" in table.obsm]
    if not names:
        raise ValueError(f"No table has obsm['spatial'] (tables: {examples(tables) or 'none'}). Run tl.topact first.")
    for column in (cell_type_key if needs_labels else None, *columns):
        names = [name for name in names if column in tables[name].obs] or names
    if cell_type_key in names:
        names = [cell_type_key]
    if len(names) > 1:
        raise ValueError(f"The tables {examples(names)} all have coordinates. Choose one with table_key=.")
    return names[0], tables[names[0]]


def coordinates(table: AnnData, where: str) -> np.ndarray:
    """Return a table's (x, y) as floats."""
    if "spatial" not in table.obsm:
        raise KeyError(f"{where} has no coordinates in obsm['spatial']; obsm has: {examples(table.obsm) or 'nothing'}.")
    xy: np.ndarray = np.asarray(table.obsm["spatial"], dtype=np.float64)
    if xy.ndim != 2 or xy.shape[1] < 2 or (xy[:, 2:] != xy[:1, 2:]).any():
        raise ValueError(
            f"Landscapes need points in a plane, but {where}.obsm['spatial'] has shape {xy.shape}. "
            "To project them, keep its first two columns; for serial sections, pass groupby= as well."
        )
    return xy[:, :2]


def _label_column(obs: pd.DataFrame, cell_type_key: str) -> str:
    default, fallback = _LABEL_COLUMNS
    if cell_type_key == default and default not in obs and fallback in obs:
        logger.info(f"Taking cell types from obs[{fallback!r}].")
        return fallback
    return cell_type_key


def _of_type(labels: pd.Series, cell_type: str | list[str]) -> np.ndarray:
    categorical = pd.Categorical(labels)
    names = [str(name) for name in categorical.categories]
    wanted = [cell_type] if isinstance(cell_type, str) else cell_type
    for name in wanted:
        check_key("cell_type", name, names, f"obs[{labels.name!r}]")
    return np.array([name in wanted for name in names] + [False])[categorical.codes]


def _keep_sections_apart(table: AnnData, groupby: str | None) -> str | None:
    """Return the column of clouds: by default the finest that names sections, whose coordinates may overlap."""
    obs, element = table.obs, table.uns.get("spatialdata_attrs", {}).get("region_key")
    found = [
        name for name in obs if (name == element or str(name).lower() in SECTION_COLUMNS) and obs[name].nunique() > 1
    ]
    if not found:
        return groupby
    finest = max(found, key=lambda name: obs[name].nunique())
    if groupby is None:
        if len(obs[found].drop_duplicates()) > obs[finest].nunique(dropna=False):
            raise ValueError(f"The columns {examples(found)} may each tell sections apart. Choose with groupby=.")
        logger.info(f"Each value of the column {finest!r} gets its own clouds.")
        return finest
    if groupby in obs and obs.groupby(groupby, observed=True)[finest].nunique().max() > 1:
        logger.warning(f"groupby={groupby!r} lays several values of {finest!r} over each other in one cloud.")
    return groupby


def split(obs: pd.DataFrame, groupby: str | None, where: str) -> tuple[pd.Index | None, list[np.ndarray]]:
    """Return the values of a column and the rows that have each."""
    if groupby is None:
        return None, [np.arange(len(obs))]
    check_key("groupby", groupby, obs.columns, f"{where}.obs")
    labels = pd.Categorical(obs[groupby]).remove_unused_categories()
    if not len(labels.categories):
        raise ValueError(f"{where}.obs[{groupby!r}] has no values.")
    order = np.argsort(labels.codes, kind="stable")
    missing, *rows = np.split(order, np.searchsorted(labels.codes[order], np.arange(len(labels.categories))))
    if len(missing):
        logger.info(f"Left out {len(missing):,} rows that have no {groupby!r}.")
    return labels.categories, rows


def _shapes(data: Data, regions: Any, source: Any) -> Any:
    """Return the regions as a GeoDataFrame of polygons in the units of a table, or of a store's result."""
    if regions is None:
        return None
    import geopandas

    if isinstance(regions, str):
        if isinstance(data, AnnData):
            raise TypeError("An AnnData has no shapes to name. Pass regions= a GeoDataFrame or a list of polygons.")
        from ..frames import shapes_in_table_units, shapes_in_units

        check_key("regions", regions, list(data.shapes), "sdata.shapes")
        if isinstance(source, AnnData):
            shapes = shapes_in_table_units(data, regions, source)
        else:
            shapes = shapes_in_units(data, regions, source.frames)
    else:
        is_frame = isinstance(regions, geopandas.GeoDataFrame)
        shapes = regions if is_frame else geopandas.GeoDataFrame(geometry=geopandas.GeoSeries(regions))
        if "radius" in shapes and (shapes.geom_type == "Point").all():
            shapes = shapes.set_geometry(shapes.buffer(shapes["radius"].to_numpy(), 32))
    if not len(shapes) or not shapes.geom_type.isin(["Polygon", "MultiPolygon"]).all():
        found = examples(shapes.geom_type.unique()) or "no shapes"
        raise ValueError(f"regions must hold polygons, or points with a column 'radius'; got {found}.")
    return shapes


def rows_within(xy: np.ndarray, rows: np.ndarray, polygons: Sequence[Any] | None) -> list[np.ndarray]:
    """Return those of `rows` that lie in each polygon or on its border; all of them if there are no polygons."""
    if polygons is None:
        return [rows]
    import shapely

    rows = rows[np.argsort(xy[rows, 0])]
    x, y = xy[rows, 0], xy[rows, 1]
    found = []
    for polygon in polygons:
        left, bottom, right, top = polygon.bounds
        start, stop = np.searchsorted(x, left), np.searchsorted(x, right, side="right")
        near = start + np.flatnonzero((y[start:stop] >= bottom) & (y[start:stop] <= top))
        found.append(np.sort(rows[near[shapely.intersects_xy(polygon, x[near], y[near])]]))
    return found


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    try:
        return column.astype("float64").to_numpy()
    except (TypeError, ValueError):
        raise ValueError(f"function= needs numbers, but {name} holds {examples(column.unique())}.") from None


def _check_finite(values: np.ndarray, name: str) -> None:
    if not np.isfinite(values).all():
        count = np.count_nonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1))
        raise ValueError(f"{name} is missing or infinite in {count:,} of the chosen rows. Remove or fill them first.")
