"""Populations and Mapper nodes as DataFrames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import check_key
from .._cytometry.mapper import node_means
from .._cytometry.scores import full_phenotypes
from .._data.cytometry import keys
from .._data.cytometry.events import clustered_markers, event_values, groups, marker_values, passed
from .._data.cytometry.populations import majority, ranking
from .._data.cytometry.stored import read_result
from .._data.records import PARAMS, record_in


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
        events that pass :func:`topocell.pp.qc`. After :func:`topocell.tl.rare_populations` the rows are ranked, and
        have its other columns too.

    Examples
    --------
    >>> import anndata, pandas as pd
    >>> import topocell as tc
    >>> adata = anndata.AnnData(pd.DataFrame({"CD3": [1.0, 2, 1, 2], "CD34": [0.0, 1, 4, 5]}, index=list("abcd")))
    >>> adata.obs["gate"] = ["other", "other", "stem", "stem"]
    >>> tc.get.populations(adata, "gate")["markers"].to_dict()
    {'other': 'CD34-', 'stem': 'CD34+'}
    """
    labels = groups(events := passed(adata, key), key, "key")
    values, names = marker_values(events, layer, clustered_markers(adata, key, None))
    sizes = np.bincount(labels.codes[labels.codes >= 0])
    table = pd.DataFrame(
        {
            "size": sizes,
            "fraction": sizes / events.n_obs,
            "markers": full_phenotypes(values, labels.codes, names),
        },
        index=labels.categories.rename(key),
    )
    made = record_in(adata, key, "rare_populations", "assign_populations").get(PARAMS, {})
    if made.get("lineage_key") in adata.obs:
        table["lineage"] = majority(labels, groups(events, made["lineage_key"]))
    ranked = ranking(events, key)
    return (
        table
        if ranked is None
        else table.join(ranked.drop(columns=table.columns, errors="ignore").set_axis(table.index))
    )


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
