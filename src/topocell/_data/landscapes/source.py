"""Which rows of a table some clouds were made of, and what has become of them since."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._checks import check_key
from ..columns import label_text, names_of, plain_columns, storable
from ..frames import positions
from ..objects import linked_elements
from ..records import (
    DERIVED_FROM,
    PARAMS,
    SPATIAL,
    OutOfDateError,
    Record,
    row_hashes,
    rows_digest,
    table_name,
    tables_of,
)
from ..sections import rows_by
from ..spots.finding import renames_since
from ..spots.record import read_record
from ..study.section import check_regions, renames_in, types_in
from .describe import constant_rows


def rows_of_type(data: Any, name: str | None, params: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Return which rows of a table are points."""
    if params.get("cell_type") is None:
        renames_in(data, name)
        return np.ones(tables_of(data)[name].n_obs, bool)
    types, wanted = types_in(data, name, params["cell_type_key"]), names_of(params["cell_type"])
    for label in wanted:
        check_key("cell_type", label, types.categories, f"obs[{params['cell_type_key']!r}]")
    return np.append(types.categories.isin(wanted), False)[types.codes]


def describe_rows(
    table: AnnData,
    params: Mapping[str, Any],
    chosen: NDArray[np.bool_],
    groups: Mapping[Any, NDArray],
    clouds: pd.DataFrame,
) -> Record:
    """Return, for each cloud, its group with a digest of that group's points and the values that it has in `obs`."""
    copied = [name for name in clouds if name in table.obs]
    values = _group_values(table.obs, copied, chosen, groups)
    columns = {name: _as_text(column) for name, column in values.items() if column is not None}
    others = [name for name in copied if name not in columns and name != params["cell_type_key"]]
    digests = _digests(table, [*filter(None, [params["function"]]), *others], chosen, groups)
    described = {"groups": list(digests), "digests": list(digests.values())}
    group_of = np.arange(len(clouds)) // (len(clouds) // len(groups))
    rows = {name: np.array(entry, object)[group_of] for name, entry in described.items()}
    rows["values"] = np.array(list(columns.values()), object).reshape(len(columns), len(groups)).T[group_of]
    return {"rows": rows, "columns": np.array(list(columns), object), "hashed": np.array(others, object)}


def describe_regions(sdata: Any, name: Any, columns: Sequence[str] | None = None) -> Record:
    """Return what tells whether a shapes element has changed."""
    if not isinstance(name, str) or name not in getattr(sdata, "shapes", {}):
        return {}
    check_regions(sdata, name)
    shapes = sdata.shapes[name]
    columns = list(map(str, plain_columns(shapes))) if columns is None else [c for c in columns if c in shapes]
    values = [shapes.index, shapes.area, *shapes.bounds.to_numpy().T, *(storable(shapes[c].array) for c in columns)]
    return {"regions": rows_digest(*values), "region_columns": np.array(columns, object)}


def for_clouds(source: Mapping[str, Any], clouds: Any) -> Record:
    """Return the description of the source of some of the clouds."""
    return dict(source) | (
        {"rows": {name: np.asarray(v)[clouds] for name, v in source["rows"].items()}} if "rows" in source else {}
    )


def compare_with_source(
    data: Any, name: str | None, key: str, params: Mapping[str, Any], source: Mapping[str, Any], points: NDArray
) -> tuple[NDArray[np.bool_] | None, dict[str, Any]]:
    """Return the clouds whose rows are still there (`None` for all) and their columns that have changed, or refuse."""
    table = tables_of(data)[name]
    call = "tl.landscape_subsample" if params.get("n_repeats") else "tl.mph_landscape"
    stale = partial(OutOfDateError, f"uns[{key!r}]", call=call)
    if "regions" in source:
        shapes = describe_regions(data, params["regions"], source["region_columns"])
        if shapes and shapes["regions"] != source["regions"]:
            raise stale(f"shapes[{params['regions']!r}] has changed since")
    labels = read_record(table, str(params.get("cell_type_key")))
    if SPATIAL not in table.obsm or not source.keys() & {"rows", "format"}:
        if labels and source and name is not None:  # of a store
            renames_since(data, name, {PARAMS: {}, DERIVED_FROM: source}, "tl.mph_landscape", params["cell_type_key"])
            raster = data.labels.get(next(iter(linked_elements(table)), None))
            if raster is not None and raster.shape != tuple(source.get("extent", raster.shape)):
                raise stale("the labels were cropped or resampled since")
        return None, {}

    changed = stale(f"the points that it was made of have changed in {table_name(name)}")
    xy, groupby = positions(table, table_name(name), finite=False), params.get("groupby")
    try:
        chosen = rows_of_type(data, name, params)
    except KeyError:  # renamed, so the stored points tell the new names
        if params["cell_type_key"] not in table.obs:
            raise changed from None
        types = types_in(data, name, params["cell_type_key"])
        chosen = types.isin(types[np.isin(row_hashes(*xy.T), row_hashes(*points[:, :2].T))].unique())
    if "rows" not in source:  # format 1 kept only the points themselves
        if labels.get("id") or not np.isin(row_hashes(*points[:, :2].T), row_hashes(*xy[chosen].T)).all():
            raise changed
        return None, {}

    hashed = [*filter(None, [params["function"]]), *source["hashed"]]
    if not {*hashed, *filter(None, [groupby])} <= set(table.obs.columns):
        raise changed
    groups, rows = rows_by(table.obs, groupby), source["rows"]
    digests = _digests(table, hashed, chosen, groups)
    # A group is known by its name and points, or if it was renamed by its points alone.
    known = set(rows["groups"])
    numbers: dict[Any, int] = {pair[1]: number for number, pair in enumerate(digests.items()) if pair[0] not in known}
    numbers |= {pair: number for number, pair in enumerate(digests.items())}
    group_of = np.array(
        [numbers.get(pair, numbers.get(pair[1], -1)) for pair in zip(rows["groups"], rows["digests"], strict=True)]
    )
    if not groups or len(set(group_of) - {-1}) < len(groups):
        raise changed
    kept = group_of >= 0
    values = _group_values(table.obs, [c for c in source["columns"] if c in table.obs], chosen, groups)
    columns = {}
    for number, column in enumerate(source["columns"]):
        now = values.get(column)
        now = None if now is None else now[group_of[kept]]
        if column in values and (now is None or _as_text(now) != list(rows["values"][kept, number])):
            columns[column] = now
    return None if kept.all() else kept, columns


def _digests(
    table: AnnData, columns: Sequence[str], chosen: NDArray[np.bool_], groups: Mapping[Any, NDArray]
) -> dict[str, str]:
    rows, hashes = np.flatnonzero(chosen), np.zeros(len(chosen), np.uint64)
    xy = positions(table, "The table", finite=False)[rows]
    hashes[rows] = row_hashes(*xy.T, *(storable(table.obs[name].array.take(rows)) for name in columns))
    return {label_text(name): f"{hashes[members].sum():x}" for name, members in groups.items()}


def _group_values(
    obs: Any, columns: Sequence[str], chosen: NDArray[np.bool_], groups: Mapping[Any, NDArray]
) -> dict[str, Any]:
    """Return each group's value of each column, or `None` for a column that varies among a group's points."""
    row_sets = [points if len(points := rows[chosen[rows]]) else rows[:1] for rows in groups.values()]
    found = {name: constant_rows(obs[name].array, row_sets) for name in columns}
    return {name: None if rows is None else storable(obs[name].array.take(rows)) for name, rows in found.items()}


def _as_text(values: Any) -> list[str]:
    return [label_text(value) for value in values]
