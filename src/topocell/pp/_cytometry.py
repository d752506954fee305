"""Compensation and the arcsinh transformation, each applied once only."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._checks import check_positive, examples
from .._cytometry import channels
from .._data.cytometry import keys
from .._data.cytometry.events import channel_names, float_type, marker_columns, matrix
from .._log import logger

_FLOW_COFACTOR, _MASS_COFACTOR = 150.0, 5.0
_BLOCK = 2**16


def compensate(
    adata: AnnData, *, spillover: pd.DataFrame | None = None, force: bool = False, copy: bool = False
) -> AnnData | None:
    r"""Remove the light that each dye spills into the other detectors.

    With :math:`S_{ij}` the share of dye :math:`i` that detector :math:`j` sees, :math:`X` becomes :math:`X S^{-1}`.
    Each sample is compensated with its own file's matrix, matched by channel name. Channels that the matrix does not
    cover keep their values. So do samples that are already compensated, with a warning.

    Parameters
    ----------
    adata
        Untransformed events from :func:`topocell.io.read_cytometry`, readfcs or pytometry.
    spillover
        A matrix to use for all samples: dyes × detectors, in fractions, labelled with channel or marker names.
    force
        Compensate even values that seem to be compensated or transformed already.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    AnnData or None
        Replaces ``X``, and sets ``uns["compensate"]``, whose table ``spillover`` holds the matrices applied.

    Examples
    --------
    >>> import anndata, numpy as np, pandas as pd
    >>> import topocell as tc
    >>> adata = anndata.AnnData(pd.DataFrame({"FITC": [100.0], "PE": [20.0]}, index=["0"]))
    >>> spillover = pd.DataFrame([[1, 0.2], [0, 1]], index=adata.var_names, columns=adata.var_names)
    >>> tc.pp.compensate(adata, spillover=spillover)
    >>> adata.X.round(6).tolist()
    [[100.0, 0.0]]
    """
    values = matrix(adata, None)
    done = keys.COMPENSATE in adata.uns or _compensated_by_pytometry(adata, values)
    if done and not force:
        warnings.warn("adata is already compensated, and stays as it is.", stacklevel=2)
        return adata.copy() if copy else None
    if not force and (reason := _transformed(adata, values, None)):
        raise ValueError(
            f"Compensation needs untransformed values, but {reason}. Compensate first, or pass force=True."
        )

    matrices, skipped = _matrices(adata, spillover, force)
    if skipped:
        warnings.warn(f"Already compensated, and left as they are: {examples(skipped)}.", stacklevel=2)
    result = values.toarray() if sparse.issparse(values) else values
    result = result.astype(float_type(values))
    in_obs: dict[str, np.ndarray] = {}
    applied = []
    for sample, (rows, spill) in matrices.items():
        columns = [_detector(adata, result, in_obs, name) for name in spill.columns]
        unmixing = _invert(spill, sample)
        for block in np.array_split(rows, 1 + len(rows) // _BLOCK):
            unmixed = np.column_stack([column[block] for column in columns]) @ unmixing
            for column, new in zip(columns, unmixed.T, strict=True):
                column[block] = new
        names = list(map(str, spill.columns))
        applied += [(sample, names[i], names[j], v) for (i, j), v in np.ndenumerate(spill.to_numpy(float))]

    adata = _replace(adata, None, result, copy)
    for name, column in in_obs.items():
        adata.obs[name] = column
    tables = {"spillover": pd.DataFrame(applied, columns=["sample", "dye", "detector", "value"])} if applied else {}
    adata.uns[keys.COMPENSATE] = keys.record("compensate", {"from_file": spillover is None, "force": force}, **tables)
    return adata if copy else None


def arcsinh(
    adata: AnnData,
    *,
    cofactor: float | Sequence[float] | Mapping[str, float] | None = None,
    layer: str | None = None,
    force: bool = False,
    copy: bool = False,
) -> AnnData | None:
    r"""Transform intensities to :math:`\operatorname{arcsinh}(x / c)`: linear near zero and logarithmic above.

    A second call with the same cofactors changes nothing, with a warning. Values that are transformed in any other
    way are refused.

    Parameters
    ----------
    adata
        Compensated events.
    cofactor
        The cofactor :math:`c`: one number, one for each column, or a mapping from every marker or channel name to its
        own. By default 5 for mass cytometry (channels named after metals, or mostly empty) and 150 for flow.
    layer
        The layer to transform instead of `X`.
    force
        Transform even values that seem to be transformed already.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    AnnData or None
        Replaces ``X`` or the layer, and sets ``uns["arcsinh"]`` (``uns["arcsinh_{layer}"]``) with the ``markers`` and
        their ``cofactor``. Time and scatter columns that another reader left in `X` keep their values.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.array([[0.0, 150.0], [-150.0, 1500.0]]))
    >>> tc.pp.arcsinh(adata, cofactor=150)
    >>> adata.X.round(2).tolist()
    [[0.0, 0.88], [-0.88, 3.0]]
    """
    values = matrix(adata, layer)
    columns, cofactors = _cofactors(adata, values, cofactor)
    names = [str(name) for name in adata.var_names[columns]]
    if not force:
        earlier = adata.uns.get(keys.arcsinh(layer), {}).get("params", {})
        used = dict(zip(earlier.get("markers", []), earlier.get("cofactor", []), strict=True))
        if used and (cofactor is None or all(used.get(n) == c for n, c in zip(names, cofactors, strict=True))):
            warnings.warn("adata is already arcsinh-transformed, and stays as it is.", stacklevel=2)
            return adata.copy() if copy else None
        if reason := _transformed(adata, values, layer):
            raise ValueError(f"The values are already transformed: {reason}. Pass force=True to transform them again.")
    if cofactor is None:
        logger.info(
            f"Using cofactor={cofactors[0]:g}, for {'flow' if cofactors[0] == _FLOW_COFACTOR else 'mass'} cytometry."
        )

    result = values.astype(float_type(values))
    divisors = np.full(adata.n_vars, np.nan, result.dtype)
    divisors[columns] = cofactors
    if sparse.issparse(result):
        result = result.tocsr()
        result.sum_duplicates()
        entries, divisors = result.data, divisors[result.indices]
    else:
        entries = result
    chosen = True if len(columns) == adata.n_vars else np.isfinite(divisors)
    np.arcsinh(np.divide(entries, divisors, out=entries, where=chosen), out=entries, where=chosen)

    adata = _replace(adata, layer, result, copy)
    adata.uns[keys.arcsinh(layer)] = keys.record("arcsinh", {"layer": layer, "markers": names, "cofactor": cofactors})
    return adata if copy else None


def _replace(adata: AnnData, layer: str | None, values: Any, copy: bool) -> AnnData:
    """Give the object, or its copy, a new matrix, without writing into memory that others may share."""
    if adata.isbacked:
        raise ValueError("adata is backed by a file, which must not change. Call adata.to_memory() first.")
    if copy:
        adata = adata.copy()
    elif adata.is_view:
        adata.uns = dict(adata.uns)  # Detaches the view; setting X would write through to its parent.
    if layer is None:
        adata.X = None
        adata.X = values
    else:
        adata.layers[layer] = values
    return adata


def _transformed(adata: AnnData, values: Any, layer: str | None) -> str:
    """Say why the values are known to be transformed, if they are."""
    if keys.arcsinh(layer) in adata.uns:
        return f"pp.arcsinh has run (see adata.uns[{keys.arcsinh(layer)!r}])"
    if layer is not None or keys.CHANNEL not in adata.var or sparse.issparse(values):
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


def _compensated_by_pytometry(adata: AnnData, values: Any) -> bool:
    """Pytometry keeps the values from before its compensation in a layer."""
    return "meta" in adata.uns and "original" in adata.layers and not np.array_equal(adata.layers["original"], values)


def _matrices(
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


def _detector(adata: AnnData, values: np.ndarray, in_obs: dict[str, np.ndarray], name: Any) -> np.ndarray:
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


def _invert(spill: pd.DataFrame, sample: str) -> np.ndarray:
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


def _cofactors(adata: AnnData, values: Any, cofactor: Any) -> tuple[np.ndarray, np.ndarray]:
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
        cofactors = [_MASS_COFACTOR if mass else _FLOW_COFACTOR] * len(columns)
    elif np.ndim(cofactor) == 0:
        cofactors = [cofactor] * len(columns)
    elif len(cofactor) == adata.n_vars:
        cofactors = [cofactor[j] for j in columns]
    else:
        raise ValueError(f"cofactor must have one value for each of the {adata.n_vars} columns, got {len(cofactor)}.")
    for value in cofactors:
        check_positive("cofactor", value)
    return columns, np.array(cofactors, float)
