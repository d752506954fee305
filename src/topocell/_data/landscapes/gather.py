"""Gathering point clouds from an AnnData or a SpatialData."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData

from ..._affine import Frames, image_bounds
from ..._cells.regions import spots_by_type, spots_of_types
from ..._checks import check_key, examples
from ..._log import logger
from ..columns import as_labels, label_text, names_of
from ..frames import as_polygons, placed, positions, rows_within, shapes_in_units, table_frames
from ..objects import linked_elements
from ..records import SPATIAL, record_in, table_name, tables_of
from ..sections import dividing_columns, is_mosaic, lies_within, rows_by, section_column
from ..spots.finding import homes, open_result
from ..spots.keys import LAYOUT, MICRONS_PER_UNIT, STORE
from ..spots.record import read_record
from ..study.keys import STRUCTURES
from ..study.section import types_in
from ..units import microns_of_table
from .describe import describe
from .source import describe_regions, describe_rows, rows_of_type
from .stored import Collection, Data


@dataclass(frozen=True)
class Clouds:
    """Point clouds, wherever they came from."""

    points: Sequence[np.ndarray]  # n × 2 each
    table: pd.DataFrame  # one row a cloud, with unique names as its index
    values: Sequence[np.ndarray] | None = None  # the second parameter, if it is not codensity
    outlines: Sequence[str] | None = None  # each cloud's region as WKT
    counted: bool = False  # the table has the right n_points; adding a column is slow beside a small cloud
    params: Mapping[str, Any] = field(default_factory=dict)  # the arguments as they were resolved
    derived_from: Mapping[str, Any] = field(default_factory=dict)


def gather(
    data: Data,
    cell_type: Any,
    cell_type_key: str,
    table_key: str | None,
    groupby: str | None,
    regions: Any,
    function: str | None,
) -> Clouds:
    """Return one cloud for each group and region."""
    if cell_type is not None:
        cell_type = names_of(cell_type) if pd.api.types.is_list_like(cell_type) else label_text(cell_type)
    params = {"cell_type": cell_type, "cell_type_key": cell_type_key, "table_key": table_key, "groupby": groupby}
    params |= {"regions": regions if isinstance(regions, str) else None, "function": function}
    records = [read_record(table, cell_type_key) for table in tables_of(data, table_key).values()]
    if not isinstance(data, AnnData) and any(record.get(LAYOUT) == STORE for record in records):
        return _gather_from_store(data, regions, params)

    table_key, table = _choose_table(data, table_key, cell_type_key, cell_type is not None, (groupby, function))
    obs, where = table.obs, table_name(table_key)
    if cell_type is not None and cell_type_key == "topact" and "topact" not in obs and "cell_type" in obs:
        logger.info("Taking cell types from obs['cell_type'].")
        params["cell_type_key"] = "cell_type"
    if (
        isinstance(regions, str)
        and regions not in getattr(data, "shapes", ())
        and record_in(table, regions, STRUCTURES)
    ):
        # Each section has its own structures, and each cell the name of its own.
        groupby, regions, params["regions"] = regions, None, None
    xy, chosen = coordinates(data, table, where), rows_of_type(data, table_key, params)
    _check_finite(xy[chosen], f"{where}.obsm['spatial']")
    params |= {"table_key": table_key, "groupby": (groupby := _keep_sections_apart(data, table, groupby, where))}
    params[MICRONS_PER_UNIT] = microns_of_table(data, table_key)
    groups = rows_by(obs, groupby)
    if not groups:
        raise ValueError(f"{where}.obs[{groupby!r}] has no values.")
    if missing := len(obs) - sum(map(len, groups.values())):
        logger.info(f"Left out {missing:,} rows that have no {groupby!r}.")

    shapes = _shapes_of_groups(data, regions, table, groups)
    pools = [
        pool
        for rows, own in zip(groups.values(), shapes, strict=True)
        for pool in rows_within(xy, rows, None if own is None else own.geometry)
    ]
    members = [pool[chosen[pool]] for pool in pools]
    values = None
    if function is not None:
        check_key("function", function, obs.columns, f"{where}.obs")
        column = _numbers(obs[function], f"{where}.obs[{function!r}]")
        values = [column[rows] for rows in members]
        _check_finite(np.concatenate(values), f"{where}.obs[{function!r}]")

    names = None if groupby is None else pd.Index(list(groups))
    described = describe(obs, groupby, names, shapes[0], list(groups.values()), pools, members)
    source = describe_rows(table, params, chosen, groups, described) | describe_regions(data, regions)
    return Clouds([xy[rows] for rows in members], described, values, _outlines(shapes), True, params, source)


def _gather_from_store(sdata: Any, regions: Any, params: dict[str, Any]) -> Clouds:
    """Read only the tiles that the regions touch. The result belongs in the table of types."""
    if params["groupby"] is not None or params["function"] is not None:
        raise ValueError(
            "A store's spots have no columns for groupby= or function=. Pass table_key= to use a table such as the "
            "cells, or make a region's table with get.spots."
        )
    if params["cell_type"] is None and regions is None:
        raise ValueError(
            "All the spots of a store are too many for one cloud. Pass cell_type=, regions= or table_key=."
        )
    if params["table_key"] is None and len(tables := homes(sdata, params["cell_type_key"]).values()) > 1:
        raise ValueError(f"Several stores are concatenated. Choose one with table_key=: {examples(tables)}.")
    result = open_result(sdata, params["cell_type_key"], beside=params["table_key"] or "")
    numbers = None if params["cell_type"] is None else result.numbers_of(params["cell_type"], "cell_type")
    shapes = _shapes(sdata, regions, result.frames)
    x0, x1, y0, y1 = image_bounds(result.pixel_to_units, 0, result.box.x1, 0, result.box.y1)
    points = spots_of_types(result, numbers, [shapely.box(x0, y0, x1, y1)] if shapes is None else shapes.geometry)
    rows = [np.arange(len(xy)) for xy in points]
    described = describe(pd.DataFrame(), None, None, shapes, rows[:1], rows, rows)
    source = {"labels": result.stamp(), "extent": np.array(result.box.shape)} | describe_regions(sdata, regions)
    params |= {"table_key": result.table_key, MICRONS_PER_UNIT: result.grid.get(MICRONS_PER_UNIT)}
    return Clouds(points, described, None, _outlines([shapes]), True, params, source)


def types_within(data: Data, table_key: str | None, stored: Collection, cloud: int, outline: Any) -> dict[str, int]:
    """Count the rows of each type, or a store's spots, that lie within an outline in a cloud's section."""
    table, params = tables_of(data)[table_key], stored.params
    column = str(params.get("cell_type_key"))
    if params.get("joined"):
        return {}
    if table_key is not None and read_record(table, column).get(LAYOUT) == STORE:
        spots = open_result(data, column, beside=table_key)
        counts = pd.Series(spots_by_type(spots, [outline], 1)[0, 1:], spots.labels)
    elif (column := column if column in table.obs else "cell_type") in table.obs and SPATIAL in table.obsm:
        rows = np.arange(table.n_obs)
        if (groupby := params.get("groupby")) is not None:
            # The group is the first column, under a name that storing may have changed.
            rows = np.flatnonzero(as_labels(table.obs[groupby]) == label_text(stored.clouds.iloc[cloud, 0]))
        rows = rows[shapely.contains_xy(outline, *coordinates(data, table, "The table")[rows].T)]
        counts = types_in(data, table_key, column)[rows].value_counts()
    else:
        return {}
    return {str(name): int(count) for name, count in counts.sort_values(ascending=False).items() if count}


def coordinates(data: Data, table: AnnData, where: str) -> np.ndarray:
    """Return the (x, y) of a table's rows, with any fields of view side by side."""
    xy, whole = positions(table, where, finite=False), np.asarray(table.obsm[SPATIAL])
    if (whole[:, 2:] != whole[:1, 2:]).any():
        raise ValueError(
            f"Landscapes need points in a plane, but {where}.obsm['spatial'] has shape {whole.shape}. "
            "To project them, keep its first two columns; for serial sections, pass groupby= as well."
        )
    return placed(data, table, xy)[0] if is_mosaic(data, table) else xy


def _keep_sections_apart(data: Data, table: AnnData, groupby: str | None, where: str) -> str | None:
    """Return the column of clouds: that of the sections, whose coordinates may overlap, unless `groupby` is finer."""
    obs = table.obs
    if groupby is not None:
        check_key("groupby", groupby, obs.columns, f"{where}.obs")
        columns = dividing_columns(data, table)
        grouped = obs.loc[obs[groupby].notna(), list({groupby, *columns})]
        if not columns or lies_within(grouped, groupby, *columns):
            return groupby
        if not lies_within(obs, columns[0], groupby, *columns):
            both = list(dict.fromkeys([groupby, *columns]))
            raise ValueError(
                f"groupby={groupby!r} would lay several sections over each other in one cloud. Pass a column that "
                f"tells them apart too: obs['cloud'] = obs.groupby({both}, observed=True).ngroup()."
            )
    if (sections := section_column(data, table, choose=None)) is not None:
        logger.info(f"Each value of the column {sections!r} gets its own clouds.")
    return sections


def _shapes_of_groups(data: Data, regions: Any, table: AnnData, groups: Mapping[Any, np.ndarray]) -> list[Any]:
    """Return the regions in the units of each group's rows, which may annotate elements that lie differently."""
    if isinstance(regions, str) and len(linked_elements(table)) > 1 and not is_mosaic(data, table):
        return [_shapes(data, regions, table_frames(data, table, rows[0])) for rows in groups.values()]
    frames = placed(data, table, positions(table, "The table", finite=False))[1] if isinstance(regions, str) else None
    return [_shapes(data, regions, frames)] * len(groups)


def _shapes(data: Data, regions: Any, frames: Frames | None) -> Any:
    """Return the regions as a GeoDataFrame of polygons."""
    if regions is None:
        return None
    from geopandas import GeoDataFrame, GeoSeries

    if not isinstance(regions, str):
        shapes = as_polygons(
            regions if isinstance(regions, GeoDataFrame) else GeoDataFrame(geometry=GeoSeries(regions))
        )
    elif isinstance(data, AnnData):
        raise TypeError("An AnnData has no shapes to name. Pass regions= a GeoDataFrame or a list of polygons.")
    else:
        shapes = shapes_in_units(data, regions, frames)
    if not len(shapes) or not shapes.geom_type.isin(["Polygon", "MultiPolygon"]).all():
        found = examples(shapes.geom_type.unique()) or "no shapes"
        raise ValueError(f"regions must hold polygons, or points with a column 'radius'; got {found}.")
    return shapes


def _outlines(shapes: list[Any]) -> list[str] | None:
    return (
        None if shapes[0] is None else [text for own in shapes for text in own.geometry.to_wkt(rounding_precision=-1)]
    )


def _choose_table(
    data: Data, table_key: str | None, cell_type_key: str, needs_labels: bool, columns: Sequence[str | None]
) -> tuple[str | None, AnnData]:
    if isinstance(data, AnnData):
        return None, data
    tables = tables_of(data, table_key)
    if table_key is not None:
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


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    try:
        return column.astype("float64").to_numpy()
    except (TypeError, ValueError):
        raise ValueError(f"function= needs numbers, but {name} holds {examples(column.unique())}.") from None


def _check_finite(values: np.ndarray, name: str) -> None:
    if not np.isfinite(values).all():
        count = np.count_nonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1))
        raise ValueError(f"{name} is missing or infinite in {count:,} of the chosen rows. Remove or fill them first.")
