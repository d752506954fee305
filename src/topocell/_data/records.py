"""The record that every result keeps in ``uns``: how it is made, found, and brought up from an earlier format."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import check_key, examples
from .columns import as_labels

FORMAT_VERSION = 2
KIND, VERSION, PARAMS, DERIVED_FROM = "kind", "format_version", "params", "derived_from"
SPATIAL = "spatial"

Record = dict[str, Any]
Seed = int | np.random.Generator | None

# Format 1 did not name its kinds, except in cytometry. The first of these entries that a record has tells it.
_FORMAT_1_KINDS = {
    "landscapes": "mph_landscape",
    "cell_area": "cells",
    "cell_types": "topact",
    "radius": "ring_profile",
    "min_density": "patches",
}


class OutOfDateError(ValueError):
    """What a result was derived from has changed since."""

    def __init__(self, what: str, cause: str = "", call: str = "") -> None:
        super().__init__(f"{what} is out of date: {cause}. Run {call} again." if call else what)


def make_record(
    kind: str, params: Mapping[str, Any], derived_from: Mapping[str, Any] | None = None, **entries: Any
) -> Record:
    """Return a record. Its `kind` is the function that makes it, and ``params["rng"]`` the seed."""
    kept = {name: _as_array(value) if isinstance(value, list | tuple) else value for name, value in params.items()}
    source = {DERIVED_FROM: dict(derived_from)} if derived_from else {}
    return {KIND: kind, VERSION: FORMAT_VERSION, PARAMS: kept, **source, **entries}


def _as_array(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, object if all(isinstance(value, str) for value in values) else None)


def seed_of(rng: Seed) -> int:
    """Turn `rng` into an integer that can be recorded, and that repeats the result."""
    return int(rng) if isinstance(rng, Integral) else int(np.random.default_rng(rng).integers(2**31))


def check_version(version: Any, where: str, newest: int = FORMAT_VERSION) -> None:
    """Refuse what a later release wrote."""
    if version > newest:
        raise ValueError(f"{where} has format version {version}, from a newer topocell. Upgrade topocell to read it.")


def kind_of(entry: Any) -> str | None:
    """Return the kind of an entry of ``uns``, or `None` if it is no record."""
    if not isinstance(entry, Mapping) or not isinstance(params := entry.get(PARAMS), Mapping):
        return None
    if VERSION not in entry:
        return entry.get("method") if "version" in entry else None
    measured = "patch_counts" if "cells_key" in params else "regions" if "key" in params else None
    told = next((kind for name, kind in _FORMAT_1_KINDS.items() if name in entry), measured)
    return entry.get(KIND, params.get("method", told))


def record_in(table: Any, key: str, *kinds: str) -> Record:
    """Return a shallow copy of a table's record `key` if it is of one of these kinds, and otherwise nothing."""
    entry = None if table is None else table.uns.get(key)
    if entry is None or (kind := kind_of(entry)) not in kinds:
        return {}
    check_version(version := entry.get(VERSION, entry.get("version")), f"uns[{key!r}]")
    return {DERIVED_FROM: {}, **entry, KIND: kind, VERSION: version}


def keys_of(table: Any, *kinds: str) -> list[str]:
    """Return the keys of a table's records of these kinds."""
    return [key for key, entry in table.uns.items() if kind_of(entry) in kinds]


def tables_of(data: Any, table_key: str | None = None) -> dict[Any, AnnData]:
    """Return the tables of a SpatialData, or the one that is named. An AnnData is its own, under `None`."""
    if isinstance(data, AnnData):
        return {None: data}
    if not hasattr(data, "tables"):
        raise TypeError(f"data must be an AnnData or a SpatialData, got {type(data).__name__}.")
    if table_key is not None:
        check_key("table_key", table_key, list(data.tables), "sdata.tables")
    return {name: table for name, table in data.tables.items() if table_key in (None, name)}


def table_name(name: str | None) -> str:
    """Return what messages call one of `tables_of`."""
    return "adata" if name is None else f"tables[{name!r}]"


def find(data: Any, key: str, *kinds: str, table_key: str | None = None, what: str = "") -> dict[Any, AnnData]:
    """Return the tables that hold the result `key`, or say how to get it."""
    tables = tables_of(data, table_key)
    if found := {name: table for name, table in tables.items() if record_in(table, key, *kinds)}:
        return found
    if any(key in table.uns and not kind_of(table.uns[key]) for table in tables.values()):
        raise ValueError(f"uns[{key!r}] is not a result of tl.{kinds[0]}.")
    hint = f"Run tl.{kinds[0]} first."
    if others := sorted({name for table in tables.values() for name in keys_of(table, *kinds)}):
        hint = f"There are results under: {examples(others)}."
    elif any(key in table.obs and key not in table.uns for table in tables.values()):
        hint = f"Only obs[{key!r}] is left of it, as after concatenating tables. Run tl.{kinds[0]} again."
    raise KeyError(f"There is no {what or f'result of tl.{kinds[0]}'} under key={key!r}. {hint}")


def digest(*values: Any) -> str:
    """Return a name for some arrays, tables and plain values, which any change to them changes."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return [value.shape, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
        return value.to_dict("split") if isinstance(value, pd.DataFrame) else value.tolist()

    return hashlib.sha256(json.dumps(values, default=plain, sort_keys=True).encode()).hexdigest()[:16]


def row_hashes(*columns: Any) -> NDArray[np.uint64]:
    """Return a number for each row of some columns. Their sum tells a set of rows from another, in any order."""
    hashes: Any = np.uint64(0)
    for column in columns:
        if pd.api.types.is_float_dtype(column):
            own = np.asarray(column, np.float64).view(np.uint64)
        else:
            labels = as_labels(column)
            own = np.append(pd.util.hash_array(labels.categories.to_numpy(object)), np.uint64(0))[labels.codes]
        hashes = pd.util.hash_array(hashes + own)
    return hashes


def rows_digest(*columns: Any) -> str:
    """Return a name for the rows of some columns, which does not depend on their order."""
    return f"{row_hashes(*columns).sum():016x}"
