"""What has been done to the values already, and the matrices and cofactors to do the rest with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._checks import check_positive, examples
from ..._cytometry import channels
from ..._log import logger
from ..objects import install
from ..records import KIND, record_in
from . import keys
from .events import channel_names, marker_columns

FLOW_COFACTOR, _MASS_COFACTOR = 150.0, 5.0


class AlreadyTransformedError(ValueError):
    """The values are not raw intensities."""


def replace_values(adata: AnnData, layer: str | None, values: Any, *, copy: bool, **changes: Any) -> AnnData | None:
    """Give the object, or its copy, a new matrix, without writing into memory that others may share."""
    if adata.isbacked:
        raise ValueError("adata is backed by a file, which must not change. Call adata.to_memory() first.")
    copied = install(adata, copy=copy, layers={} if layer is None else {layer: values}, **changes)
    if layer is None:
        target = copied if copy else adata
        target.X = None
        target.X = values
    return copied


def check_not_concatenated(adata: AnnData, key: str) -> None:
    """Refuse a record of a step that covers only some of the events."""
    record = record_in(adata, key, "compensate", "arcsinh")
    if adata.n_obs > record.get("n_events", adata.n_obs):
        done = "compensated" if record[KIND] == "compensate" else "transformed"
        raise ValueError(
            f"{record['n_events']:,} of the {adata.n_obs:,} events are already {done}, and the others may not be, "
            f"as after anndata.concat. Run pp.{record[KIND]} on each part before concatenating, and not afterwards."
        )


def _has_other_events(adata: AnnData, samples: pd.DataFrame) -> bool:
    named = adata.obs[keys.SAMPLE].isin(samples["sample"]) if keys.SAMPLE in adata.obs else np.ones(1, bool)
    return adata.n_obs > samples["n_events"].sum() or (len(samples) == 1 and 0 < named.sum() < len(named))


def why_transformed(adata: AnnData, values: Any, layer: str | None) -> str:
    """Say why the values are known to be transformed, if they are."""
    if keys.arcsinh(layer) in adata.uns:
        return f"pp.arcsinh has run (see adata.uns[{keys.arcsinh(layer)!r}])"
    if layer is not None or not (keys.CHANNEL in adata.var or keys.SAMPLE in adata.obs) or sparse.issparse(values):
        return ""
    samples = adata.uns.get(keys.SOURCE, {}).get("samples")
    if samples is not None and len(files := _present(adata, samples).query("transformed")["file"]):
        return f"the keywords of {examples(files)} say that they are transformed"
    if channels.declared_transformed(adata.uns.get("meta", {})):  # From readfcs.
        return "the file's keywords say that it is transformed"
    columns = marker_columns(adata, None)
    if channels.looks_transformed(values if len(columns) == adata.n_vars else values[:, columns]):
        return "no marker has a value above 12, as after an arcsinh or logicle transformation"
    return ""


def _present(adata: AnnData, samples: pd.DataFrame) -> pd.DataFrame:
    """Return the files whose events are still in the object."""
    if len(samples) == 1:
        return samples
    if keys.SAMPLE not in adata.obs or not adata.obs[keys.SAMPLE].isin(samples["sample"]).all():
        return samples
    return samples[samples["sample"].isin(adata.obs[keys.SAMPLE].unique())]


def compensated_by_pytometry(adata: AnnData, values: Any) -> bool:
    """Pytometry keeps the values from before its compensation in a layer."""
    return "meta" in adata.uns and "original" in adata.layers and not np.array_equal(adata.layers["original"], values)


def spillover_matrices(
    adata: AnnData, spillover: pd.DataFrame | None, force: bool
) -> tuple[dict[str, tuple[np.ndarray, pd.DataFrame]], list[str]]:
    """Return the rows and matrix of each sample to compensate, and the samples that need none."""
    if spillover is not None and not isinstance(spillover, pd.DataFrame):
        raise TypeError(f"spillover must be a DataFrame labelled with channel names, got {type(spillover).__name__}.")
    source = adata.uns.get(keys.SOURCE, {})
    if "samples" in source:
        samples = _present(adata, source["samples"])
        states = dict(zip(samples["sample"], samples["compensated"], strict=True))
    else:
        states = {"all": channels.named_compensated(channel_names(adata))}
    if "samples" in source and spillover is None and _has_other_events(adata, source["samples"]):
        raise ValueError(
            f"adata has more events than those of {examples(source['samples']['sample'])}, whose spillover it holds, "
            "as after anndata.concat. Compensate before concatenating, or pass all the files to io.read_cytometry."
        )
    several = len(source.get("samples", "")) > 1
    if several and not (keys.SAMPLE in adata.obs and adata.obs[keys.SAMPLE].isin(list(states)).all()):
        raise ValueError(
            f"adata.obs[{keys.SAMPLE!r}] no longer names the files ({examples(states)}). Compensate first."
        )

    skipped = [sample for sample, compensated in states.items() if compensated and not force]
    matrices = {}
    for sample in (sample for sample in states if sample not in skipped):
        spill = _file_spillover(adata, sample) if spillover is None else spillover
        if set(spill.index) == set(spill.columns) and spill.index.is_unique:
            spill = spill.loc[spill.columns]
        elif len(spill) != spill.shape[1] or not (
            isinstance(spill.index, pd.RangeIndex) or spill.index.equals(spill.columns)
        ):
            raise ValueError(
                f"spillover must have the same names on both axes; its rows are {examples(spill.index)} and its "
                f"columns {examples(spill.columns)}."
            )
        matrices[sample] = (
            np.flatnonzero(adata.obs[keys.SAMPLE] == sample) if several else np.arange(adata.n_obs),
            spill,
        )
    return matrices, skipped


def _file_spillover(adata: AnnData, sample: str) -> pd.DataFrame:
    table = adata.uns.get(keys.SOURCE, {}).get("spillover")
    if table is not None and len(entries := table[table["sample"] == sample]):
        names = list(entries["detector"][: round(len(entries) ** 0.5)])
        return pd.DataFrame(entries["value"].to_numpy().reshape(len(names), -1), index=names, columns=names)
    if isinstance(spill := adata.uns.get("meta", {}).get("spill"), pd.DataFrame):  # From readfcs.
        return spill
    which = "adata" if sample == "all" else f"The file of sample {sample!r}"
    raise ValueError(
        f"{which} has no spillover matrix. Mass cytometry and data that the instrument compensated need none; "
        "otherwise pass one as spillover=."
    )


def detector_column(adata: AnnData, values: np.ndarray, in_obs: dict[str, np.ndarray], name: Any) -> np.ndarray:
    """Return a writable column for a name of the matrix: of `values`, or for a channel that is no marker, of `obs`."""
    title = channels.column_name(str(name))
    for labels in (channel_names(adata), adata.var_names):
        found = [j for j, label in enumerate(labels) if channels.column_name(label) == title]
        if len(found) > 1:
            raise ValueError(f"The spillover matrix names {name!r}, which {len(found)} channels are called.")
        if found:
            return values[:, found[0]]
    if title in adata.obs:
        return in_obs.setdefault(title, np.array(adata.obs[title], float))
    raise ValueError(
        f"The spillover matrix needs the channel {name!r}, but adata has only {examples(channel_names(adata), 30)}. "
        "Compensate before dropping channels."
    )


def invert_spillover(spill: pd.DataFrame, sample: str) -> np.ndarray:
    """Return the matrix that unmixes a sample."""
    shares = spill.to_numpy(float)
    if not spill.columns.is_unique:
        raise ValueError(
            f"The spillover matrix of {sample!r} repeats {examples(spill.columns[spill.columns.duplicated()])}."
        )
    if not np.isfinite(shares).all() or np.linalg.matrix_rank(shares) < len(shares):
        raise ValueError(f"The spillover matrix of {sample!r} is singular or has missing values.")
    if np.allclose(np.diag(shares), 100):
        logger.info("The spillover matrix has 100 on its diagonal, so it is taken as percentages.")
        shares = shares / 100
    return np.linalg.inv(shares)


def choose_cofactors(adata: AnnData, values: Any, cofactor: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns to transform and the cofactor of each."""
    columns = marker_columns(adata, None)
    if isinstance(cofactor, Mapping | pd.Series):
        given = {int(marker_columns(adata, [name], "cofactor")[0]): c for name, c in cofactor.items()}
        if missing := [adata.var_names[j] for j in columns if j not in given]:
            raise ValueError(f"cofactor must cover every marker, but lacks {examples(missing)}.")
        columns, cofactors = np.array(sorted(given)), [given[j] for j in sorted(given)]
    elif cofactor is None:
        sample = values[:: 1 + adata.n_obs // 10_000][:, columns]
        sample = sample.toarray() if sparse.issparse(sample) else sample
        # Ion counts are zero in many channels, where fluorescence has noise of tens of units.
        mass = channels.is_mass(channel_names(adata)) or (abs(sample) <= 1).mean() > 0.25
        cofactors = [_MASS_COFACTOR if mass else FLOW_COFACTOR] * len(columns)
    elif np.ndim(cofactor) == 0:
        cofactors = [cofactor] * len(columns)
    elif len(cofactor) == adata.n_vars:
        cofactors = [cofactor[j] for j in columns]
    else:
        raise ValueError(f"cofactor must have one value for each of the {adata.n_vars} columns, got {len(cofactor)}.")
    for value in cofactors:
        check_positive("cofactor", value)
    return columns, np.array(cofactors, float)
