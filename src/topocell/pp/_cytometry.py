"""Compensation and the arcsinh transformation, each applied once only."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._checks import examples
from .._cytometry.intensities import looks_compensated
from .._data.cytometry import keys
from .._data.cytometry.events import float_type, matrix
from .._data.cytometry.preprocessing import (
    AlreadyTransformedError,
    SpilloverError,
    choose_cofactors,
    compensated_by_pytometry,
    detector_column,
    has_run,
    replace_values,
    spillover_matrices,
    spillover_shares,
    why_transformed,
)
from .._data.cytometry.stored import step_record
from .._log import logger

_BLOCK = 2**16


def compensate(
    adata: AnnData, *, spillover: pd.DataFrame | None = None, force: bool = False, copy: bool = False
) -> AnnData | None:
    r"""Remove the light that each dye spills into the other detectors.

    With :math:`S_{ij}` the share of dye :math:`i` that detector :math:`j` sees, :math:`X` becomes :math:`X S^{-1}`.
    Each sample is compensated with its own file's matrix, matched by channel name. Channels that the matrix does not
    cover keep their values. So do samples that are known to be compensated, with a warning. Values that only seem to
    be so are refused.

    Parameters
    ----------
    adata
        Untransformed events from :func:`topocell.io.read_cytometry`, readfcs or pytometry.
    spillover
        A matrix to use for all samples: dyes × detectors, in fractions, labelled with channel or marker names.
    force
        Compensate even values that seem to be compensated or transformed already.
    copy
        Return a copy with the result, and leave the object alone.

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
    if not force and (has_run(adata, keys.COMPENSATE) or compensated_by_pytometry(adata, values)):
        logger.warning("adata is already compensated, and stays as it is.")
        return adata.copy() if copy else None
    if not force and (reason := why_transformed(adata, values, None)):
        raise AlreadyTransformedError(
            f"Compensation needs untransformed values, but {reason}. Compensate first, or pass force=True."
        )

    matrices, skipped = spillover_matrices(adata, spillover, force)
    if skipped:
        logger.warning(f"Already compensated, and left as they are: {examples(skipped)}.")
    result = values.toarray() if sparse.issparse(values) else values
    result = result.astype(float_type(values))
    in_obs: dict[str, np.ndarray] = {}
    applied = []
    for sample, (rows, spill) in matrices.items():
        columns = [detector_column(adata, result, in_obs, name) for name in spill.columns]
        unmixing = np.linalg.inv(shares := spillover_shares(spill, sample))
        some = rows[:: 1 + len(rows) // 10_000]
        if not force and len(some) and looks_compensated(np.column_stack([c[some] for c in columns]), shares):
            raise SpilloverError(
                f"The values of {'adata' if sample == 'all' else repr(sample)} seem to be compensated already, as on "
                "export: the matrix would push bright events far below zero. Skip this step, or pass force=True."
            )
        for block in np.array_split(rows, 1 + len(rows) // _BLOCK):
            unmixed = np.column_stack([column[block] for column in columns]) @ unmixing
            for column, new in zip(columns, unmixed.T, strict=True):
                column[block] = new
        names = list(map(str, spill.columns))
        applied += [(sample, names[i], names[j], v) for (i, j), v in np.ndenumerate(spill.to_numpy(float))]

    tables = {"spillover": pd.DataFrame(applied, columns=["sample", "dye", "detector", "value"])} if applied else {}
    record = step_record(adata, "compensate", {"from_file": spillover is None, "force": force}, **tables)
    return replace_values(adata, None, result, keys.COMPENSATE, copy=copy, obs=in_obs, uns={keys.COMPENSATE: record})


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
        own. By default each channel of light gets 2.5 times the spread of its noise, as its negative values show it
        among the events that pass :func:`qc`, or 150 if there are under 500 events. Ion counts (channels named after
        metals, or mostly empty) have the same noise in every channel, and get 5.
    layer
        The layer to transform instead of `X`.
    force
        Transform even values that seem to be transformed already.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Replaces ``X`` or the layer, and sets ``uns["arcsinh"]`` (``uns["arcsinh_{layer}"]``) with the ``markers`` and
        their ``cofactor``. What ``X`` held goes to ``layers["raw"]``, unless there is such a layer.
        Time and scatter columns that another reader left in `X` keep their values.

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
    columns, cofactors = choose_cofactors(adata, values, cofactor)
    names = [str(name) for name in adata.var_names[columns]]
    if not force:
        record = adata.uns.get(keys.arcsinh(layer), {})
        # After a concatenation, the record is of one part only.
        whole = record and has_run(adata, keys.ARCSINH, layer) and adata.n_obs <= record.get("n_events", adata.n_obs)
        earlier = record.get("params", {}) if whole else {}
        used = dict(zip(earlier.get("markers", []), earlier.get("cofactor", []), strict=True))
        if used and (cofactor is None or all(used.get(n) == c for n, c in zip(names, cofactors, strict=True))):
            logger.warning("adata is already arcsinh-transformed, and stays as it is.")
            return adata.copy() if copy else None
        if reason := why_transformed(adata, values, layer):
            raise AlreadyTransformedError(
                f"The values are already transformed: {reason}. Pass force=True to transform them again."
            )
    if cofactor is None:
        each = ", ".join(f"{name} {value:g}" for name, value in zip(names, cofactors, strict=True))
        logger.info(f"Using cofactor={cofactors[0]:g}." if np.ptp(cofactors) == 0 else f"Using the cofactors: {each}.")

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

    keep = layer is None and keys.RAW not in adata.layers
    record = step_record(adata, "arcsinh", {"layer": layer, "markers": names, "cofactor": cofactors}, kept_raw=keep)
    layers, uns = {keys.RAW: values.copy()} if keep else {}, {keys.arcsinh(layer): record}
    return replace_values(adata, layer, result, keys.ARCSINH, copy=copy, layers=layers, uns=uns)
