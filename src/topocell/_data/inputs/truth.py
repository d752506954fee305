"""Ground truth, in any of its forms, as batches of positions with types."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import Frames, apply, moved
from ..._checks import check_key, examples
from ..._parallel import progress
from ..._spots.grid import Box
from ..columns import as_labels
from ..frames import between, finest, frames_of, placed, positions
from ..objects import LINK, linked_elements
from ..records import table_name

TILE = 1024
TRUE_CELLS = "true_cells"  # the raster of `datasets.synthetic_tissue`
Batch = tuple[NDArray[np.float64], NDArray[np.integer]]
"""Positions (x, y), and their types from 1."""


class Truth(NamedTuple):
    """Positions of known type."""

    cell_types: list[str]
    batches: Callable[[], Iterator[Batch]]


def numbered_types(column: Any) -> tuple[list[str], NDArray[np.int32]]:
    """Return the names in a column, and each row's number from 1, or 0 if it is missing."""
    labels = as_labels(column)
    return list(labels.categories), labels.codes.astype(np.int32) + 1


def read_truth(data: Any, truth: Any, truth_key: str, frames: Callable[[], Frames]) -> Truth:
    """Return the truth in the units whose `frames` are given."""
    if isinstance(truth, pd.DataFrame):
        columns = {str(name).strip().lower(): name for name in truth.columns}
        if not {"x", "y"} <= columns.keys():
            raise KeyError(f"truth needs the columns x and y, but has: {examples(truth.columns, 20)}.")
        return _points(truth[[columns["x"], columns["y"]]], truth, truth_key, "truth")
    if isinstance(truth, AnnData):
        return _points(positions(truth, "truth", finite=False), truth.obs, truth_key, "truth.obs")
    if truth is not None and not isinstance(truth, str):
        raise TypeError(f"truth must be a name, a DataFrame or an AnnData, got {type(truth).__name__}.")

    labels, tables = getattr(data, "labels", {}), getattr(data, "tables", {})
    name = TRUE_CELLS if truth is None else truth
    if name in labels:
        return _raster(data, name, truth_key, frames())
    if name in tables:
        where = table_name(name)
        xy, own = placed(data, tables[name], positions(tables[name], where, finite=False))
        xy = xy if own is None else moved(between(own, frames(), where), xy)
        return _points(xy, tables[name].obs, truth_key, f"{where}.obs")
    raise KeyError(
        f"There is no ground truth called {name!r}. Pass truth= with a labels element or table "
        f"({examples([*labels, *tables], 20) or 'there are none'}), an obs column beside the labels, "
        f"or a DataFrame with the columns x, y and {truth_key}."
    )


def _points(places: Any, rows: pd.DataFrame, truth_key: str, where: str) -> Truth:
    check_key("truth_key", truth_key, list(rows.columns), where)
    names, types = numbered_types(rows[truth_key])
    xy = pd.DataFrame(places).apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)[types > 0]
    if missing := int((~np.isfinite(xy).all(axis=1)).sum()):
        raise ValueError(f"{missing:,} rows of {where} have a type, but a position that is missing or not a number.")
    return Truth(names, lambda: iter([(xy, types[types > 0])]))


def _raster(sdata: Any, name: str, truth_key: str, frames: Frames) -> Truth:
    element = sdata.labels[name]
    raster = finest(element)
    if raster.ndim != 2:
        raise ValueError(f"labels[{name!r}] has the axes {raster.dims}, but the truth must be two-dimensional.")
    ids, column = _annotation(sdata, name, truth_key)
    names, types = numbered_types(column)
    types = np.append(np.where(ids == 0, 0, types), 0)
    to_units = between(frames_of(element), frames, f"labels[{name!r}]")

    def batches() -> Iterator[Batch]:
        for box in progress(Box(0, raster.shape[0], 0, raster.shape[1]).tiles(TILE), description="Reading the truth"):
            tile = raster.data[box.y0 : box.y1, box.x0 : box.x1].compute(scheduler="threads")
            found = types[ids.get_indexer(tile.ravel())].reshape(tile.shape)
            rows, columns = np.nonzero(found)
            yield np.column_stack(apply(to_units, columns + box.x0 + 0.5, rows + box.y0 + 0.5)), found[rows, columns]

    return Truth(names, batches)


def _annotation(sdata: Any, name: str, truth_key: str) -> tuple[pd.Index, pd.Series]:
    """Return the ids of a labels element, and their types in the one table that gives them."""
    found = {}
    for owner, table in sdata.tables.items():
        link = table.uns.get(LINK, {})
        if name in linked_elements(table) and truth_key in table.obs:
            rows = table.obs[table.obs[link["region_key"]] == name]
            found[owner] = pd.Index(rows[link["instance_key"]].to_numpy(np.int64)), rows[truth_key]
    if not found:
        raise KeyError(f"No table that annotates labels[{name!r}] has the column truth_key={truth_key!r}.")
    if len(found) > 1:
        raise ValueError(
            f"The tables {examples(found)} all give labels[{name!r}] a column {truth_key!r}. "
            "Rename the true one, and pass its name as truth_key."
        )
    return next(iter(found.values()))
