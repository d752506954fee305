"""The topological score as a layer."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..._checks import check_choice, check_key_added
from ..._cytometry.tops import NEGATIVE_RULES, tops_dense, tops_sparse
from ..._data.cytometry import keys
from ..._data.cytometry.events import float_type, groups, marker_columns, matrix, passing
from ..._data.cytometry.stored import step_record
from ..._data.objects import install


def tops(
    adata: AnnData,
    *,
    layer: str | None = None,
    negative: str = "clip",
    groupby: str | None = None,
    markers: Sequence[str] | None = None,
    key_added: str = keys.TOPS,
    copy: bool = False,
) -> AnnData | None:
    r"""Score how far each value exceeds what its event's and its marker's totals predict.

    The topological score (Sardiu et al., 2021) of the value :math:`Q_{ij}` of event :math:`i` and marker :math:`j` is

    .. math:: \mathrm{TopS}_{ij} = Q_{ij} \ln \frac{Q_{ij}}{E_{ij}}, \qquad
              E_{ij} = \frac{\sum_k Q_{ik} \sum_l Q_{lj}}{\sum_{lk} Q_{lk}},

    and 0 where :math:`Q_{ij} = 0`.

    Parameters
    ----------
    adata
        Events × markers, usually after :func:`topocell.pp.arcsinh`, or any dense or sparse table of amounts.
    layer
        The layer to score instead of `X`.
    negative
        ``"clip"`` takes negative values as no signal, ``"shift"`` subtracts the table's minimum if it is negative,
        and ``"raise"`` refuses them.
    groupby
        A column of `obs`, such as ``"sample"``. Each group is then a table of its own.
    markers
        The columns that make up the table; the others score 0. By default all but time, scatter and the like.
    key_added
        The name of the new layer.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``layers["tops"]``, which is sparse if the input is, and ``uns["tops"]``, whose ``n_negative`` counts the
        negative values.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.array([[4.0, 0.0], [1.0, 3.0]]))
    >>> tc.tl.tops(adata)
    >>> adata.layers["tops"].round(2).tolist()
    [[1.88, 0.0], [-0.92, 2.08]]
    """
    check_choice("negative", negative, NEGATIVE_RULES)
    check_key_added(key_added)
    values = matrix(adata, layer)
    columns = marker_columns(adata, markers)
    everything = len(columns) == adata.n_vars
    codes = None if groupby is None else groups(adata, groupby).codes
    if codes is not None and codes.min() < 0:
        raise ValueError(f"adata.obs[{groupby!r}] is missing for {(codes < 0).sum():,} events, which need a group.")
    if not (chosen := passing(adata)).all():  # The events that fail form a table of their own.
        codes = np.unique(np.where(chosen, 0 if codes is None else codes, -1), return_inverse=True)[1]

    if sparse.issparse(values):
        if not everything:
            values = values @ sparse.diags(np.isin(np.arange(adata.n_vars), columns), dtype=values.dtype)
        tables = np.zeros(adata.n_obs, np.int64) if codes is None else codes.astype(np.int64)
        scores, n_negative = tops_sparse(values, tables, float_type(values), negative=negative)
    else:
        scores = (np.empty if everything else np.zeros)(values.shape, float_type(values))
        n_negative = sum(
            tops_dense(values, scores, negative=negative, rows=rows, columns=None if everything else columns)
            for rows in ([None] if codes is None else (np.flatnonzero(codes == c) for c in range(codes.max() + 1)))
        )

    used = None if everything else list(adata.var_names[columns])
    params = {"layer": layer, "negative": negative, "groupby": groupby, "markers": used}
    record = step_record(adata, "tops", params, n_negative=n_negative)
    uns, obsm = {key_added: record, keys.arcsinh(key_added): None}, {keys.steps(key_added): None}
    return install(adata, copy=copy, layers={key_added: scores}, obsm=obsm, uns=uns)
