"""The records of the cytometry tools, which know the values that they were derived from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._checks import examples
from ..._colors import palette
from ..._log import logger
from ..objects import install
from ..records import DERIVED_FROM, KIND, PARAMS, OutOfDateError, Record, digest, find, keys_of, make_record, record_in
from . import keys


def values_stamp(adata: AnnData, layer: str | None) -> str:
    """Name the steps that have changed X or a layer, or chosen the events. It is the same for a subset."""
    steps = [(layer, "tops") if layer else (keys.COMPENSATE, "compensate"), (keys.arcsinh(layer), "arcsinh")]
    steps.append((keys.QC, "qc"))
    return "".join(record_in(adata, key, kind).get("id", "") for key, kind in steps)


def record_of(adata: AnnData, kind: str, params: Mapping[str, Any], **entries: Any) -> Record:
    """Return the record of a result that was derived from X, or from ``params["layer"]``."""
    return make_record(kind, params, {"values": values_stamp(adata, params.get("layer"))}, **entries)


def step_record(adata: AnnData, kind: str, params: Mapping[str, Any], **entries: Any) -> Record:
    """Return the record of a step that makes or changes values."""
    record = record_of(adata, kind, params, n_events=adata.n_obs, **entries)
    return record | {"id": digest(record)}


def is_current(adata: AnnData, record: Record) -> bool:
    """Tell whether the values are still those that a result was derived from."""
    layer = record[PARAMS].get("layer")
    if layer is not None and layer not in adata.layers:
        return True
    earlier = record_in(adata, layer, "tops") if layer and record[KIND] != "tops" else {}
    return record[DERIVED_FROM].get("values", "") == values_stamp(adata, layer) and (
        not earlier or is_current(adata, earlier)
    )


def read_result(adata: AnnData, key: str, kind: str) -> Record:
    """Return the record that `tl.<kind>` wrote, unless the values have changed since."""
    find(adata, key, kind)
    if not is_current(adata, record := record_in(adata, key, kind)):
        raise OutOfDateError(
            f"The result {key!r}",
            "the values have been compensated, checked, transformed or scored since",
            f"tl.{kind}",
        )
    return record


def derived_from_labels(adata: AnnData, key: str, column: pd.Categorical) -> dict[str, Any]:
    """Return, for removal, the entries of `uns` that describe labels which are about to change."""
    kinds = keys.RANK_MARKERS, keys.MARKER_PANEL
    derived = [name for name in keys_of(adata, *kinds) if adata.uns[name][PARAMS]["groupby"] == key]
    if derived := [] if key in adata.obs and column.equals(adata.obs[key].array) else derived:
        logger.warning(f"Removed {examples(derived)} from uns, since obs[{key!r}] has changed. Run those steps again.")
    return dict.fromkeys(derived)


def store_clusters(
    adata: AnnData,
    key: str,
    labels: np.ndarray,
    record: Record,
    *,
    copy: bool,
    obs: Any = (),
    obsm: Any = (),
    uns: Any = (),
) -> AnnData | None:
    """Write labels 0, 1, ... (-1 for none) as scanpy does, and remove what was derived from earlier ones."""
    count = int(labels.max()) + 1
    column = pd.Categorical.from_codes(labels, [str(number) for number in range(count)])
    derived = derived_from_labels(adata, key, column)
    return install(
        adata,
        copy=copy,
        obs={keys.stability(key): None, key: column, **dict(obs)},
        obsm={keys.layout_basis(key): None, keys.sweep(key): None, **dict(obsm)},
        uns=derived | {keys.layout(key): None, key: record, keys.colors(key): np.array(palette(count)), **dict(uns)},
    )


def cluster_numbers(
    labels: pd.Categorical, sizes: NDArray[np.integer], names: list[str] | None = None
) -> NDArray[np.intp]:
    """Return the number that a clustering of these sizes gave each present label, or -1 for another group."""
    now = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories))
    numbers = pd.Index(names or np.arange(len(sizes)).astype(str)).get_indexer(labels.categories)
    if len(labels) < sizes.sum():  # a subset of the events keeps its numbers, and renaming in place their order
        numbers = np.arange(len(now)) if len(now) == len(sizes) and (numbers < 0).any() else numbers
        return np.where(now <= sizes[numbers], numbers, -1)
    if np.array_equal(now, sizes) and (numbers < 0).any():
        return np.arange(len(now))
    numbers[now != sizes[numbers]] = -1
    for label in np.flatnonzero(numbers < 0):  # renamed clusters are known by their sizes
        alike = np.setdiff1d(np.flatnonzero(sizes == now[label]), numbers)
        numbers[label] = alike[0] if len(alike) == 1 == np.count_nonzero(now[numbers < 0] == now[label]) else -1
    return numbers
