"""The table with one row a cloud."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..columns import plain_columns, storable, unique_names
from . import keys


def describe(
    obs: pd.DataFrame,
    groupby: str | None,
    groups: pd.Index | None,
    shapes: Any,
    group_rows: Sequence[np.ndarray],
    pools: Sequence[np.ndarray],
    members: Sequence[np.ndarray],
) -> pd.DataFrame:
    """Give each cloud its group, its region's columns, and each column of `obs` that is constant within clouds.

    `group_rows` has the rows of each group; `pools` those of each group in each region; `members` those of
    each cloud. A value is taken from the widest of these, so that an empty cloud keeps its sample and condition.
    """
    n_shapes = 1 if shapes is None else len(shapes)
    group_of, shape_of = np.divmod(np.arange(len(members)), n_shapes)
    columns: dict[str, Any] = {}
    parts = []

    def put(name: Any, values: Any, origin: str) -> None:
        name = str(name).replace("/", "_")  # a slash would start a group in h5ad and zarr
        columns[f"{origin}_{name}" if name in columns or name == keys.N_POINTS else name] = storable(values)

    if groups is not None:
        put(groupby, pd.Categorical.from_codes(group_of, groups), "obs")
        parts.append(groups[group_of])
    if shapes is not None:
        put(keys.REGION, shapes.index.to_flat_index().array[shape_of], "shape")
        parts.append(shapes.index[shape_of])
        for name in plain_columns(shapes):
            put(name, shapes[name].array[shape_of], "shape")
    for name in obs.columns:
        if name == groupby:
            continue
        values = obs[name].array
        if (rows := constant_rows(values, group_rows)) is not None:
            rows = rows[group_of]
        elif (rows := constant_rows(values, pools)) is None:
            rows = constant_rows(values, members)
        if rows is not None:
            put(name, values.take(rows, allow_fill=True), "obs")
    columns[keys.N_POINTS] = np.array([len(rows) for rows in members])
    names = ["_".join(map(str, name)) for name in zip(*parts, strict=True)] or ["all"]
    return pd.DataFrame(columns, index=unique_names(names), copy=False)


def constant_rows(values: Any, row_sets: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return a row of each set (-1 if it is empty) if the values are constant within every set."""
    rows = np.concatenate(row_sets)
    sizes = np.array([len(members) for members in row_sets])
    if not len(rows):
        return None
    # Most columns vary within a few rows, and need not be read in full.
    if len(pd.unique(storable(values.take(max(row_sets, key=len)[:64])))) > 1:
        return None
    starts = np.minimum(np.cumsum(sizes) - sizes, len(rows) - 1)
    codes = pd.factorize(storable(values.take(rows)))[0]
    return np.where(sizes > 0, rows[starts], -1) if (codes == np.repeat(codes[starts], sizes)).all() else None
