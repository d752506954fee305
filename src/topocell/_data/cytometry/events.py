"""Take the marker values and labels that the cytometry functions work on out of an AnnData."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._checks import check_key, examples
from ..._cytometry import channels
from ..._cytometry.intensities import looks_raw
from ..._log import logger
from ..columns import as_labels, names_of
from ..records import PARAMS, kind_of, record_in
from . import keys
from .stored import read_result

_MAX_DENSE_MARKERS = 2000


def check_adata(adata: Any) -> None:
    """Refuse anything but an AnnData with events."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"adata must be an AnnData, such as io.read_cytometry returns; got {type(adata).__name__}.")
    if not adata.n_obs:
        raise ValueError("adata has no events.")


def passing(adata: AnnData) -> np.ndarray:
    """Tell which events pass the quality checks. Without any checks, all do."""
    check_adata(adata)
    if keys.QC not in adata.obs:
        return np.ones(adata.n_obs, bool)
    column = adata.obs[keys.QC]
    chosen = np.asarray(column.isin([keys.PASS]))
    if not chosen.any():
        if record_in(adata, keys.QC, "qc"):
            raise ValueError(f"No event passes pp.qc. To use them all the same, delete adata.obs[{keys.QC!r}].")
        return ~chosen  # a column of the user's own
    if column.isna().any():
        raise ValueError(f"adata.obs[{keys.QC!r}] is missing for some events, as after anndata.concat. Run pp.qc.")
    return chosen


def passed(adata: AnnData, key: str | None = None) -> AnnData:
    """Return the events that pass the quality checks, or all if those checks are the `key` to describe."""
    return adata if key == keys.QC or (chosen := passing(adata)).all() else adata[chosen]


def for_all_events(adata: AnnData, values: Any, fill: Any = np.nan) -> Any:
    """Give an array with a row for each passing event a row for every event."""
    if values.shape[0] == adata.n_obs:
        return values
    rows = np.flatnonzero(passing(adata))
    if sparse.issparse(values):
        spread = sparse.csr_matrix(
            (np.ones(len(rows), values.dtype), (rows, np.arange(len(rows)))), (adata.n_obs, len(rows))
        )
        return spread @ values
    whole = np.full((adata.n_obs, *values.shape[1:]), fill, values.dtype)
    whole[rows] = values
    return whole


def matrix(adata: AnnData, layer: str | None) -> Any:
    """Return X or a layer as an array or a sparse matrix in memory."""
    check_adata(adata)
    if layer is not None:
        check_key("layer", layer, [name for name in cast(Any, adata.layers) if name is not None], "adata.layers")
        if record_in(adata, layer, "tops") and adata.uns[layer][PARAMS].get("layer") != layer:
            read_result(adata, layer, "tops")
    values = adata.X if layer is None else adata.layers[layer]
    if values is None:
        raise ValueError("adata.X is None. Pass layer= with the layer that holds the marker values.")
    if hasattr(values, "to_memory"):
        return values.to_memory()
    return values if sparse.issparse(values) else np.asarray(values)


def float_type(values: Any) -> type[np.floating]:
    """Single precision stays single, and all else becomes double."""
    return np.float32 if values.dtype in (np.float16, np.float32) else np.float64


def channel_names(adata: AnnData) -> list[str]:
    """Return the channel of each column."""
    has_channels = keys.CHANNEL in adata.var.columns
    return [str(name) for name in (adata.var[keys.CHANNEL] if has_channels else adata.var_names).tolist()]


def marker_columns(adata: AnnData, markers: Sequence[str] | None, parameter: str = "markers") -> np.ndarray:
    """Return the positions of the named markers or channels. By default, all but time, scatter and the like."""
    if markers is not None:
        wanted = [markers] if isinstance(markers, str) else list(markers)
        known = {name: j for j, name in [*enumerate(channel_names(adata)), *enumerate(adata.var_names)]}
        for name in wanted:
            if name not in known:
                check_key(parameter, name, adata.var_names, "adata.var_names")
        chosen = list(dict.fromkeys(known[name] for name in wanted))
    elif keys.SOURCE in adata.uns or adata.n_vars > _MAX_DENSE_MARKERS:
        return np.arange(adata.n_vars)
    else:  # Other readers keep every channel in X.
        reasons = channels.reasons_by_name(channel_names(adata), [str(name) for name in adata.var_names])
        chosen = [j for j, reason in enumerate(reasons) if not reason]
        if keys.CHANNEL in adata.var and isinstance(adata.X, np.ndarray):
            found = channels.reasons_by_value([adata.X[:, j] for j in chosen], list(adata.var_names[chosen]))
            chosen = [j for j, reason in zip(chosen, found, strict=True) if not reason] or chosen
        if len(chosen) < adata.n_vars:
            logger.info(f"Not markers, so left out: {examples(adata.var_names.delete(chosen), 60)}.")
    if not chosen:
        raise ValueError(f"No marker is selected. Choose with {parameter}= from: {examples(adata.var_names, 60)}.")
    return np.array(chosen)


def marker_values(
    adata: AnnData, layer: str | None, markers: Sequence[str] | None, *, distances: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Return finite, dense marker values, which may be the object's own, and the markers' names.

    With `distances`, warn of untransformed intensities.
    """
    values = matrix(adata, layer)
    columns = marker_columns(adata, markers)
    if len(columns) > _MAX_DENSE_MARKERS:
        raise ValueError(
            f"adata has {len(columns):,} variables, and the cytometry tools take at most {_MAX_DENSE_MARKERS:,}. "
            "Choose some with markers=."
        )
    if not np.array_equal(columns, np.arange(adata.n_vars)):
        values = values[:, columns]
    values = np.ascontiguousarray(values.toarray() if sparse.issparse(values) else values, float_type(values))
    names = adata.var_names[columns]
    where = "adata.X" if layer is None else f"adata.layers[{layer!r}]"
    if not np.isfinite(values.sum(dtype=np.float64)):
        raise ValueError(f"{where} holds NaN or infinity in {examples(names[~np.isfinite(values).all(axis=0)])}.")
    if layer is None and (cofactors := _common_cofactors(adata, values, columns)) is not None:
        logger.warning(
            "The parts of adata were transformed with different cofactors, so their medians are applied to "
            f"layers[{keys.RAW!r}] instead. To set X right, join the parts before pp.arcsinh."
        )
        values = np.arcsinh(matrix(adata, keys.RAW)[:, columns] / cofactors).astype(values.dtype)
    if distances and (raw := looks_raw(values)).any():
        logger.warning(
            f"{where} looks like untransformed intensities in {examples(names[raw])}, so the brightest events will "
            "decide every distance. Run pp.arcsinh first."
        )
    return values, [str(name) for name in names]


def _common_cofactors(adata: AnnData, values: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
    """Return one cofactor for each marker, if parts of the events were transformed with cofactors of their own."""
    whole = adata.n_obs <= record_in(adata, keys.ARCSINH, "arcsinh").get("n_events", 0)
    if whole or keys.steps(None) not in adata.obsm or not isinstance(raw := adata.layers.get(keys.RAW), np.ndarray):
        return None
    step = 1 + len(values) // 20_000
    with np.errstate(all="ignore"):
        implied = pd.DataFrame(raw[::step][:, columns] / np.sinh(values[::step].astype(float)))
    ratios = (implied.ffill() / implied.ffill().shift() - 1).abs()
    # Estimates have two digits, which tells them from the quotients of values that were changed in another way.
    digits = implied / 10 ** np.floor(np.log10(implied.abs() + 1e-30) - 1)
    if not (ratios > 1e-3).any(axis=None) or ((digits - digits.round()).abs() > 0.01).mean(axis=None) > 0.01:
        return None
    return implied.median().fillna(1).to_numpy()


def groups(adata: AnnData, key: str, parameter: str = "groupby") -> pd.Categorical:
    """Return an `obs` column as categories named by text, without the unused ones."""
    check_adata(adata)
    check_key(parameter, key, adata.obs.columns, "adata.obs")
    labels = pd.Categorical(adata.obs[key]).remove_unused_categories()
    if not len(labels.categories):
        raise ValueError(f"adata.obs[{key!r}] has no labels: every value is missing.")
    if labels.categories.dtype.kind == "f" and (labels.categories % 1 != 0).any() and len(labels.categories) > 100:
        raise ValueError(f"{parameter}={key!r} must name a column of labels, but it holds measurements.")
    return as_labels(labels)


def members(adata: AnnData, key: str, group: Any, parameter: str = "groupby") -> np.ndarray:
    """Tell which events have one label, or one of a list of labels."""
    labels = groups(adata, key, parameter)
    wanted = names_of(group)
    for label in wanted:
        check_key("group", label, labels.categories, f"adata.obs[{key!r}]")
    return np.asarray(labels.isin(wanted))


def clustered_markers(adata: AnnData, key: str, markers: Sequence[str] | None) -> Sequence[str] | None:
    """Describe a clustering by the markers that made it, unless others are asked for."""
    if markers is not None or not kind_of(adata.uns.get(key)) or not adata.var_names.is_unique:
        return markers
    used = adata.uns[key][PARAMS].get("markers")
    return [name for name in ([] if used is None else used) if name in adata.var_names] or None


def event_values(adata: AnnData, name: str, layer: str | None, parameter: str) -> np.ndarray | pd.Categorical:
    """Return a marker or a column of `obs`, as numbers or as labels."""
    check_key(parameter, name, [*adata.obs.columns, *adata.var_names], "adata.obs or adata.var_names")
    if name not in adata.obs:
        return marker_values(adata, layer, [name])[0][:, 0]
    if adata.obs[name].dtype.kind in "iufb":
        return pd.Series(adata.obs[name]).to_numpy(float, na_value=np.nan)
    return groups(adata, name, parameter)
