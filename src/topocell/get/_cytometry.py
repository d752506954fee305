"""Populations and Mapper nodes as DataFrames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import check_key
from .._cytometry.mapper import node_means
from .._cytometry.scores import contrasts, phenotypes
from .._data.cytometry import keys
from .._data.cytometry.events import clustered_markers, event_values, groups, marker_values
from .._data.cytometry.stored import cluster_numbers, read_result
from .._data.records import record_in


def populations(adata: AnnData, key: str = keys.POPULATION, *, layer: str | None = None) -> pd.DataFrame:
    """Tabulate the populations of any clustering.

    Parameters
    ----------
    adata
        Clustered or gated events.
    key
        The column of `obs` with the labels.
    layer
        The layer that describes the populations, instead of `X`.

    Returns
    -------
    pandas.DataFrame
        A row for each population, with its ``size``, ``fraction`` and characteristic ``markers`` among the present
        events. After :func:`topocell.tl.rare_populations` the rows are ranked, and have its other columns too.

    Examples
    --------
    >>> import anndata, pandas as pd
    >>> import topocell as tc
    >>> adata = anndata.AnnData(pd.DataFrame({"CD3": [1.0, 2, 1, 2], "CD34": [0.0, 1, 4, 5]}, index=list("abcd")))
    >>> adata.obs["gate"] = ["other", "other", "stem", "stem"]
    >>> tc.get.populations(adata, "gate")["markers"].to_dict()
    {'other': 'CD34-', 'stem': 'CD34+'}
    """
    labels = groups(adata, key, "key")
    values, names = marker_values(adata, layer, clustered_markers(adata, key, None))
    sizes = np.bincount(labels.codes[labels.codes >= 0])
    table = pd.DataFrame(
        {
            "size": sizes,
            "fraction": sizes / adata.n_obs,
            "markers": phenotypes(contrasts(values, labels.codes)[2], names),
        },
        index=labels.categories.rename(key),
    )
    if not record_in(adata, key, "rare_populations"):
        return table
    ranked = read_result(adata, key, "rare_populations")["table"]
    numbers = cluster_numbers(labels, ranked["size"].to_numpy()).astype(str)
    ranked = ranked.drop(columns=table.columns).reindex(numbers).set_axis(table.index)
    renamed = dict(zip(numbers, table.index, strict=True))
    return table.join(ranked.assign(nearest=[renamed.get(name, name) for name in ranked["nearest"]]))


def mapper_nodes(
    adata: AnnData, key: str = keys.MAPPER, *, values: str | Sequence[str] = (), layer: str | None = None
) -> pd.DataFrame:
    """Tabulate the nodes of a Mapper graph, with averages over their events.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.mapper`. The events of node `i` are ``adata.obsm[key][:, i].nonzero()[0]``.
    key
        The graph's `key_added`.
    values
        Markers or columns of `obs`. Numbers give their mean. Labels give a column ``"{name}={label}"`` with the share
        of each.
    layer
        The layer of the markers, instead of `X`.

    Returns
    -------
    pandas.DataFrame
        A row for each node: its ``size`` among the present events, ``component``, ``x``, ``y``, and the averages.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.array([[0.0], [1], [8], [9]]))
    >>> adata.var_names = ["CD34"]
    >>> tc.tl.mapper(adata, metric="euclidean", lens="CD34", resolution=2, gain=1)
    >>> tc.get.mapper_nodes(adata, values="CD34")["CD34"].tolist()
    [0.5, 8.5]
    """
    nodes = read_result(adata, key, "mapper")["nodes"].reset_index(drop=True).rename_axis("node")
    check_key("key", key, adata.obsm, "adata.obsm")
    membership: Any = adata.obsm[key]
    nodes["size"] = np.asarray(membership.sum(axis=0)).ravel()
    averages = [nodes]
    for name in [values] if isinstance(values, str) else values:
        column = event_values(adata, name, layer, "values")
        if isinstance(column, pd.Categorical):
            frame = pd.get_dummies(column, prefix=name, prefix_sep="=")
        else:
            frame = pd.DataFrame({name: column})
        averages.append(pd.DataFrame(node_means(membership, frame.to_numpy()), nodes.index, frame.columns))
    return pd.concat(averages, axis=1)
