"""What has been done to the values already, and the matrices and cofactors to do the rest with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._checks import check_positive, examples
from ..._cytometry import channels, intensities
from ..._log import logger
from ..objects import install
from ..records import PARAMS, record_in
from ..sections import rows_by
from . import keys
from .events import channel_names, marker_columns, matrix, passing

_COFACTOR_EVENTS = 100_000


class AlreadyTransformedError(ValueError):
    """The values are not raw intensities."""


class SpilloverError(ValueError):
    """There is no matrix that the values are known to need."""


def replace_values(
    adata: AnnData, layer: str | None, values: Any, step: str, *, copy: bool, layers: Any = (), **changes: Any
) -> AnnData | None:
    """Give the object, or its copy, a new matrix, without writing into memory that others may share."""
    if adata.isbacked:
        raise ValueError("adata is backed by a file, which must not change. Call adata.to_memory() first.")
    done = _steps(adata, layer) | (np.array(keys.STEPS) == step)
    layers = dict(layers) | ({} if layer is None else {layer: values})
    copied = install(adata, copy=copy, layers=layers, obsm={keys.steps(layer): done}, **changes)
    if layer is None:
        target = copied if copy else adata
        target.X = None
        target.X = values
    return copied


def _steps(adata: AnnData, layer: str | None) -> np.ndarray:
    # An outer join gives NaN to the events of a part without the entry.
    return np.asarray(adata.obsm.get(keys.steps(layer), np.zeros((adata.n_obs, len(keys.STEPS))))) == 1


def has_run(adata: AnnData, step: str, layer: str | None = None) -> bool:
    """Tell whether all events have been through a step, and refuse if only some have."""
    record = record_in(adata, step if layer is None else keys.arcsinh(layer), step)
    n_done = int(_steps(adata, layer)[:, keys.STEPS.index(step)].sum())
    if record and not n_done:
        n_done = min(adata.n_obs, record.get("n_events", adata.n_obs))
    if 0 < n_done < adata.n_obs:
        raise ValueError(
            f"{n_done:,} of the {adata.n_obs:,} events are already "
            f"{'compensated' if step == keys.COMPENSATE else 'transformed'}, and the others may not be, "
            f"as after anndata.concat. Run pp.{step} on each part before concatenating, and not afterwards."
        )
    return n_done > 0


def _has_other_events(adata: AnnData, samples: pd.DataFrame) -> bool:
    named = adata.obs[keys.SAMPLE].isin(samples["sample"]) if keys.SAMPLE in adata.obs else np.ones(1, bool)
    return adata.n_obs > samples["n_events"].sum() or (len(samples) == 1 and 0 < named.sum() < len(named))


def why_transformed(adata: AnnData, values: Any, layer: str | None) -> str:
    """Say why the values are known to be transformed, if they are."""
    if keys.arcsinh(layer) in adata.uns:
        return f"pp.arcsinh has run (see adata.uns[{keys.arcsinh(layer)!r}])"
    if sparse.issparse(values):
        return "pp.arcsinh has run on these events" if has_run(adata, keys.ARCSINH, layer) else ""
    columns = marker_columns(adata, None)
    brightest = (values if len(columns) == adata.n_vars else values[:, columns]).max(axis=1)
    # Unless the user has put the raw values back.
    if has_run(adata, keys.ARCSINH, layer) and not intensities.looks_raw(brightest):
        return "pp.arcsinh has run on these events"
    if not (keys.CHANNEL in adata.var or keys.SAMPLE in adata.obs):
        return ""
    groups = rows_by(adata.obs, None) | (rows_by(adata.obs, keys.SAMPLE) if keys.SAMPLE in adata.obs else {})
    for name, rows in groups.items():
        if intensities.looks_transformed(brightest[rows]):
            where = "" if len(rows) == adata.n_obs else f" in sample {name!r}"
            return f"no marker has a value above 12{where}, as after an arcsinh or logicle transformation"
    if layer is not None:
        return ""
    samples = adata.uns.get(keys.SOURCE, {}).get("samples")
    if samples is not None and len(files := _present(adata, samples).query("transformed")["file"]):
        return f"the keywords of {examples(files)} say that they are transformed"
    if intensities.declared_transformed(adata.uns.get("meta", {})):  # From readfcs.
        return "the file's keywords say that it is transformed"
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


def declares_spillover(adata: AnnData) -> bool:
    """Tell whether any file came with a matrix, whether or not that can be used."""
    if (keywords := adata.uns.get(keys.SOURCE, {}).get("keywords")) is None:
        return isinstance(spill := adata.uns.get("meta", {}).get("spill"), pd.DataFrame) and not spill.empty
    return bool(keywords["value"][keywords["keyword"].isin(["spillover", "spill", "comp"])].str.contains(",").any())


def _file_spillover(adata: AnnData, sample: str) -> pd.DataFrame:
    table = adata.uns.get(keys.SOURCE, {}).get("spillover")
    if table is not None and len(entries := table[table["sample"] == sample]):
        names = list(entries["detector"][: round(len(entries) ** 0.5)])
        return pd.DataFrame(entries["value"].to_numpy().reshape(len(names), -1), index=names, columns=names)
    if isinstance(spill := adata.uns.get("meta", {}).get("spill"), pd.DataFrame):  # From readfcs.
        return spill
    which = "adata" if sample == "all" else f"The file of sample {sample!r}"
    keywords = adata.uns.get(keys.SOURCE, {}).get("keywords")
    if keywords is not None and (keywords["keyword"][keywords["sample"] == sample] == "comp").any():
        raise SpilloverError(
            f"{which} has only the old keyword $COMP, which names no channels, and which some instruments fill with "
            "the matrix that they have applied. If the values still need it, label it and pass it as spillover=."
        )
    raise SpilloverError(
        f"{which} has no spillover matrix. Mass cytometry and data that the instrument compensated need none; "
        "otherwise pass one as spillover=." + " anndata.concat drops the files' matrices." * (sample == "all")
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


def spillover_shares(spill: pd.DataFrame, sample: str) -> np.ndarray:
    """Return a sample's matrix as fractions, if it can be inverted."""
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
    return shares


def cofactors_of(adata: AnnData, layer: str | None = None) -> dict[str, float]:
    """Return the cofactor of each marker that `pp.arcsinh` has transformed."""
    params = record_in(adata, keys.arcsinh(layer), "arcsinh").get(PARAMS, {})
    return dict(zip(params.get("markers", []), params.get("cofactor", []), strict=True))


def raw_values(adata: AnnData) -> np.ndarray:
    """Return X as a dense array, as it was before any `pp.arcsinh`."""
    kept = keys.RAW in adata.layers and _steps(adata, None)[:, keys.STEPS.index(keys.ARCSINH)].all()
    cofactors = cofactors_of(adata)
    kept = kept and record_in(adata, keys.ARCSINH, "arcsinh").get("kept_raw", not cofactors)
    values = matrix(adata, keys.RAW if kept else None)
    values = values.toarray() if sparse.issparse(values) else values
    if kept or not cofactors:
        return values
    divisors = np.array([cofactors.get(name, np.nan) for name in adata.var_names])
    return np.where(np.isnan(divisors), values, divisors * np.sinh(np.where(np.isnan(divisors), 0, values)))


def choose_cofactors(adata: AnnData, values: Any, cofactor: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns to transform and the cofactor of each."""
    columns = marker_columns(adata, None)
    if isinstance(cofactor, Mapping | pd.Series):
        given = {int(marker_columns(adata, [name], "cofactor")[0]): c for name, c in cofactor.items()}
        if missing := [adata.var_names[j] for j in columns if j not in given]:
            raise ValueError(f"cofactor must cover every marker, but lacks {examples(missing)}.")
        columns, cofactors = np.array(sorted(given)), [given[j] for j in sorted(given)]
    elif cofactor is None:
        rows = np.flatnonzero(passing(adata))
        sample = values[rows[:: 1 + len(rows) // _COFACTOR_EVENTS]][:, columns]
        sample = sample.toarray() if sparse.issparse(sample) else sample
        # Ion counts are zero in many channels, where fluorescence has noise of tens of units.
        light = any(channels.reason(str(name), "") == "scatter" for name in [*adata.obs.columns, *adata.var_names])
        mass = channels.is_mass(channel_names(adata)) or (not light and (abs(sample) <= 1).mean() > 0.25)
        cofactors = [intensities.MASS_COFACTOR if mass else intensities.noise_cofactor(column) for column in sample.T]
    elif np.ndim(cofactor) == 0:
        cofactors = [cofactor] * len(columns)
    elif len(cofactor) == adata.n_vars:
        cofactors = [cofactor[j] for j in columns]
    else:
        raise ValueError(f"cofactor must have one value for each of the {adata.n_vars} columns, got {len(cofactor)}.")
    for value in cofactors:
        check_positive("cofactor", value)
    return columns, np.array(cofactors, float)
