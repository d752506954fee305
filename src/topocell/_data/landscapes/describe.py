"""The table with one row a cloud."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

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
        for name in shapes.columns[shapes.dtypes != "geometry"]:
            put(name, shapes[name].array[shape_of], "shape")
    for name in obs.columns:
        if name == groupby:
            continue
        values = obs[name].array
        if (rows := _constant_rows(values, group_rows)) is not None:
            rows = rows[group_of]
        elif (rows := _constant_rows(values, pools)) is None:
            rows = _constant_rows(values, members)
        if rows is not None:
            put(name, values.take(rows, allow_fill=True), "obs")
    columns[keys.N_POINTS] = np.array([len(rows) for rows in members])
    names = ["_".join(map(str, name)) for name in zip(*parts, strict=True)] or ["all"]
    return pd.DataFrame(columns, index=unique_names(names), copy=False)


def _constant_rows(values: Any, row_sets: Sequence[np.ndarray]) -> np.ndarray | None:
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


def storable(values: Any) -> Any:
    """Keep numbers, and turn anything else into categories of text, which h5ad and zarr can hold."""
    if isinstance(values, pd.Categorical):
        return values if values.categories.dtype.kind in "iufb" else values.rename_categories(str)
    if values.dtype.kind in "iufb":
        return values.to_numpy(float, na_value=np.nan) if pd.isna(values).any() else np.asarray(values)
    return pd.Categorical(pd.Series(values, dtype=object).map(str, na_action="ignore"))


def unique_names(names: Sequence[str]) -> pd.Index:
    """Return the names as an index, numbered if any occurs twice."""
    if len(set(names)) < len(names):
        names = [f"{name}_{position}" for position, name in enumerate(names)]
    return pd.Index(names, dtype=object)
