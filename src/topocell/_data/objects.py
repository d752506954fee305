"""Putting a result into the caller's object, whole or not at all."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import examples
from .._log import logger
from .columns import names_of, storable
from .records import kind_of

_SLOTS = ("obs", "obsm", "layers", "uns")
_OF_ROWS = ("obs", "obsm", "layers", "obsp")
LINK, REGION = "spatialdata_attrs", "region"


def copy_of(data: Any) -> Any:
    """Copy an AnnData, or a SpatialData's tables. Its other elements are only ever read, so they are shared."""
    if isinstance(data, AnnData):
        return data.to_memory(copy=True)
    spatial = {kind: dict(getattr(data, kind)) for kind in ("images", "labels", "points", "shapes")}
    tables = {name: table.copy() for name, table in data.tables.items()}
    return type(data)(**spatial, tables=tables, attrs=deepcopy(data.attrs))


def install(data: Any, *, copy: bool = False, table_key: str | None = None, **changes: Mapping[str, Any]) -> Any:
    """Set elements (``tables=``, ``shapes=``, ...) and entries of one table (``obs=``, ``uns=``, ...).

    A value of `None` removes. Return the changed copy, or `None`.
    """
    target = copy_of(data) if copy else data
    table = target if table_key is None or isinstance(target, AnnData) else target.tables[table_key]
    if isinstance(table, AnnData) and table.is_view:
        table.uns = dict(table.uns)  # detaches it, so that nothing is written through to its parent

    def holder(slot: str) -> Any:
        return getattr(table if slot in _SLOTS else target, slot)

    def put(entries: list[tuple[str, str, Any]]) -> None:
        for slot, name, value in entries:
            if name in holder(slot) and (value is None or slot not in _SLOTS):
                del holder(slot)[name]
        # Tables last, since SpatialData checks them against the elements that they annotate.
        for slot, name, value in sorted(entries, key=lambda entry: entry[0] == "tables"):
            if value is not None:
                holder(slot)[name] = value

    new = [(slot, name, value) for slot, entries in changes.items() for name, value in entries.items()]
    earlier = [(slot, name, holder(slot).get(name)) for slot, name, _ in new]
    try:
        put(new)
    except BaseException:
        put(earlier)
        raise
    return target if copy else None


def check_free(sdata: Any, elements: Mapping[str, str], *, earlier: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse names of elements, given with their kinds, that would replace anything but an `earlier` result."""
    from spatialdata import sanitize_name

    for name in elements:
        if sanitize_name(name) != name:
            raise ValueError(f"An element's name holds only letters, digits, '_', '.' and '-', got {name!r}.")
    for kind, name, _ in sdata.gen_elements():
        if name.lower() in map(str.lower, elements) and (not earlier or elements.get(name) != kind or name in inputs):
            raise ValueError(f"The result would replace {kind}[{name!r}]. Choose another key_added, or rename that.")


def link(table: AnnData, element: str, id_column: str) -> None:
    """Make a table annotate an element. TableModel.parse would first search millions of ids for a repeat."""
    table.obs[REGION] = pd.Categorical.from_codes(np.zeros(table.n_obs, np.int8), [element], validate=False)
    table.uns[LINK] = {REGION: element, "region_key": REGION, "instance_key": id_column}


def linked_elements(table: AnnData) -> list[str]:
    """Return the names of the elements that a table annotates."""
    return names_of(table.uns.get(LINK, {}).get(REGION, []))


def analyses_of(table: AnnData, column: str) -> list[str]:
    """Return the entries of ``uns`` that scanpy and squidpy derive from a column of labels."""
    ranked = table.uns.get("rank_genes_groups", {}).get("params", {}).get("groupby") == column
    named = [name for name, entry in table.uns.items() if name.startswith(f"{column}_") and not kind_of(entry)]
    return [*named, f"dendrogram_{column}", *["rank_genes_groups"] * ranked]


def own_entries(table: AnnData, ours: Collection[str]) -> list[tuple[str, str]]:
    """Return the slot and name of what the user added to the rows of a table."""
    return [(slot, name) for slot in _OF_ROWS for name in getattr(table, slot) if name and name not in ours]


def keep_own_entries(old: AnnData, new: AnnData, places: Sequence[Any], ours: Collection[str], where: str) -> None:
    """Give a new table what the user added to the one that it replaces, matching the rows by their (x, y) `places`."""
    ours = {*ours, *new.obs, *new.obsm, *new.layers, LINK, REGION, "log1p"}
    own = own_entries(old, ours)
    rows = matching_rows(*places) if own else np.empty(0, int)
    new.obs = with_own_columns(
        pd.DataFrame(old.obs)[[name for slot, name in own if slot == "obs"]], new.obs, rows, where
    )
    for slot, name in (entry for entry in own if entry[0] != "obs"):
        if (rows < 0).any() or (slot == "layers" and not old.var_names.equals(new.var_names)):
            raise own_entries_lost(where, [f"{slot}[{name!r}]"])
        values = getattr(old, slot)[name]
        values = values.iloc[rows].set_axis(new.obs_names) if isinstance(values, pd.DataFrame) else values[rows]
        getattr(new, slot)[name] = values[:, rows] if slot == "obsp" else values
    if old.var_names.is_unique and new.var_names.isin(old.var_names).all():
        new.var = new.var.assign(**{name: old.var[name] for name in old.var if name not in new.var})
    new.uns.update({name: entry for name, entry in old.uns.items() if name not in ours and name not in new.uns})


def matching_rows(old: Any, new: Any) -> NDArray[np.intp]:
    """Return the old row at each new (x, y), or -1."""
    if np.array_equal(old, new):
        return np.arange(len(new))
    old, new = (pd.Index(np.asarray(xy, float)[:, :2].round(6) @ [1, 1j]) for xy in (old, new))
    first = np.flatnonzero(~old.duplicated())
    return np.append(first, -1)[old[first].get_indexer(new)]


def with_own_columns(own: pd.DataFrame, new: Any, rows: NDArray[np.intp], where: str) -> Any:
    """Add the user's columns to new rows. If old rows gave way to others, only a constant column can be kept."""
    if not own.size:
        return new
    varying = [name for name in own if pd.Series(storable(own[name].array)).nunique(dropna=False) > 1]
    if varying and (n_new := np.count_nonzero(rows < 0)):
        if len(rows) - n_new < len(own):
            raise own_entries_lost(where, [f"the column {name!r}" for name in varying])
        logger.warning(f"{n_new:,} new rows of {where} have no value of your columns {examples(varying)}.")
    return new.assign(
        **{name: own[name].array.take(rows if name in varying else 0 * rows, allow_fill=True) for name in own}
    )


def own_entries_lost(where: str, entries: Sequence[str]) -> ValueError:
    """Return the refusal to replace a table whose new rows cannot take what the user added."""
    return ValueError(
        f"The new result has other rows than {where}, so what you added to it would be lost: {examples(entries)}. "
        "Pass another key_added= to keep both, or delete that first."
    )
