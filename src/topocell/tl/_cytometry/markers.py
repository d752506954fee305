"""Markers against each other, against clusters, and clusters against gates."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_choice, check_integer, check_key_added
from ..._cytometry.panel import find_panel
from ..._cytometry.scores import auroc, contrasts, marker_products, match_gates
from ..._data.cytometry import keys
from ..._data.cytometry.events import clustered_markers, groups, marker_values, members, passed
from ..._data.cytometry.stored import record_of
from ..._data.objects import install
from ..._data.records import Seed, seed_of


def marker_correlation(
    adata: AnnData,
    *,
    layer: str | None = None,
    markers: Sequence[str] | None = None,
    key_added: str = keys.MARKER_CORRELATION,
    copy: bool = False,
) -> AnnData | None:
    """Correlate the markers over the events, and cluster them by Ward's method on their Euclidean distances.

    Parameters
    ----------
    adata
        Events × markers.
    layer
        The layer to use instead of `X`, such as ``"tops"``.
    markers
        The markers to use. By default all but time, scatter and the like.
    key_added
        The name of the result.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``uns["marker_correlation"]``: the ``markers``, their Pearson ``correlation`` matrix, in which a constant
        marker has 0 with every other, and the ``linkage`` in SciPy's format.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.array([[1.0, 2, 3], [2, 4, 2], [3, 6, 1]]))
    >>> tc.tl.marker_correlation(adata)
    >>> adata.uns["marker_correlation"]["correlation"][0].round(2).tolist()
    [1.0, 1.0, -1.0]
    """
    from scipy.cluster.hierarchy import linkage

    check_key_added(key_added)
    values, names = marker_values(passed(adata), layer, markers)
    if len(names) < 2:
        raise ValueError(f"A correlation needs at least two markers, got only {names[0]!r}.")
    correlation, distances = marker_products(values)
    tree = linkage(distances[np.triu_indices(len(names), 1)], "ward")
    record = record_of(
        adata, "marker_correlation", {"layer": layer}, markers=np.array(names), correlation=correlation, linkage=tree
    )
    return install(adata, copy=copy, uns={key_added: record})


def rank_markers(
    adata: AnnData,
    groupby: str,
    *,
    layer: str | None = None,
    markers: Sequence[str] | None = None,
    key_added: str = keys.RANK_MARKERS,
    copy: bool = False,
) -> AnnData | None:
    r"""Rank the markers by how well each tells a cluster from all other events, whether it is high or low.

    The order is that of :math:`|d|`, with :math:`d = (m_1 - m_2) / \sqrt{(s_1^2 + s_2^2) / 2}` from the means and
    standard deviations inside and outside the cluster. There are no p-values, since the clusters come from the same
    markers.

    Parameters
    ----------
    adata
        Events × markers.
    groupby
        The column of `obs` with the clusters or gates.
    layer
        The layer to use instead of `X`.
    markers
        The markers to rank. By default those that made the clustering.
    key_added
        The name of the result.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``uns["rank_markers"]``, whose ``table`` has a row for each ``group`` and ``marker``: its ``rank`` from 1,
        ``mean``, ``mean_rest``, ``effect_size`` (:math:`d`) and ``auroc`` (1 if always higher, 0 if always lower).

    Examples
    --------
    >>> import anndata, pandas as pd
    >>> import topocell as tc
    >>> adata = anndata.AnnData(pd.DataFrame({"CD3": [1.0, 2, 1, 2], "CD34": [0.0, 1, 4, 5]}, index=list("abcd")))
    >>> adata.obs["gate"] = ["other", "other", "stem", "stem"]
    >>> tc.tl.rank_markers(adata, "gate")
    >>> adata.uns["rank_markers"]["table"].query("group == 'stem'")["marker"].tolist()
    ['CD34', 'CD3']
    """
    check_key_added(key_added)
    labels = groups(events := passed(adata, groupby), groupby)
    values, names = marker_values(events, layer, clustered_markers(adata, groupby, markers))
    means, rest, effects = contrasts(values, labels.codes)
    order = np.argsort(-abs(effects), axis=1, kind="stable")
    columns = {"mean": means, "mean_rest": rest, "effect_size": effects, "auroc": auroc(values, labels.codes)}
    table = pd.DataFrame(
        {
            "group": np.repeat(labels.categories.to_numpy(), len(names)),
            "marker": np.array(names)[order].ravel(),
            "rank": np.tile(np.arange(1, len(names) + 1), len(order)),
            **{name: np.take_along_axis(column, order, axis=1).ravel() for name, column in columns.items()},
        }
    )
    record = record_of(adata, "rank_markers", {"groupby": groupby, "layer": layer}, table=table)
    return install(adata, copy=copy, uns={key_added: record})


def marker_panel(
    adata: AnnData,
    groupby: str,
    group: Any,
    *,
    layer: str | None = None,
    markers: Sequence[str] | None = None,
    max_markers: int = 8,
    tolerance: float = 0.02,
    n_folds: int = 5,
    key_added: str = keys.MARKER_PANEL,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the smallest panel that recovers a population, and a gate on it that a sorter can apply.

    Markers are added one at a time, each with a lower and an upper bound, to raise the gate's F1 as far as possible,
    and then removed one at a time in case that gives a better panel of some size. The whole search is repeated in each
    fold, so the scores are of events that chose neither markers nor bounds.

    Parameters
    ----------
    adata
        Events × markers.
    groupby
        The column of `obs` with the clusters or gates.
    group
        The population's label, or a list of labels.
    layer
        The layer to use instead of `X`. TopS values depend on every marker, so a smaller panel cannot measure them.
    markers
        The markers to choose from. By default all but time, scatter and the like.
    max_markers
        The largest panel to try.
    tolerance
        The chosen panel is the smallest whose F1 is within this of the best.
    n_folds
        The number of folds of the stratified cross-validation.
    key_added
        The name of the result.
    rng
        The seed of the folds.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``uns["marker_panel"]``: the chosen ``panel``; its ``gate``, a table of ``marker``, ``low`` and ``high``;
        and the ``table`` of each size ``n_markers``, with the markers ``added`` to and ``dropped`` from the size
        before, and the cross-validated ``f1``, ``f1_sd``, ``precision`` and ``recall``.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(size=(2000, 4)))
    >>> adata.var_names = ["CD3", "CD34", "CD38", "CD45"]
    >>> adata.obs["stem"] = (adata.X[:, 1] > 1) & (adata.X[:, 2] < 0)
    >>> tc.tl.marker_panel(adata, "stem", True)
    >>> adata.uns["marker_panel"]["panel"].tolist()
    ['CD34', 'CD38']
    """
    check_key_added(key_added)
    check_integer("max_markers", max_markers)
    check_integer("n_folds", n_folds, 2)
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and below 1, got {tolerance!r}.")
    wanted = members(events := passed(adata, groupby), groupby, group)
    if min(wanted.sum(), (~wanted).sum()) < n_folds:
        raise ValueError(
            f"n_folds={n_folds} needs that many events inside and outside group={group!r}, which has {wanted.sum()} of "
            f"the {len(wanted)}."
        )
    values, names = marker_values(events, layer, markers)
    seed, size = seed_of(rng), min(max_markers, len(names))
    found = find_panel(values, wanted, size=size, n_folds=n_folds, rng=np.random.default_rng(seed), n_jobs=n_jobs)
    f1, steps = found.f1.mean(axis=0), list(pairwise([{}, *found.gates]))
    table = pd.DataFrame(
        {
            "n_markers": np.arange(1, size + 1),
            "added": [", ".join(names[j] for j in new if j not in old) for old, new in steps],
            "dropped": [", ".join(names[j] for j in old if j not in new) for old, new in steps],
            "f1": f1,
            "f1_sd": found.f1.std(axis=0, ddof=1),
            "precision": found.precision.mean(axis=0),
            "recall": found.recall.mean(axis=0),
        }
    )
    chosen = found.gates[int(np.argmax(f1 >= f1.max() - tolerance))]
    gate = pd.DataFrame([(names[j], *bounds) for j, bounds in chosen.items()], columns=["marker", "low", "high"])
    params = {
        "groupby": groupby,
        "group": list(groups(events, groupby)[wanted].unique()),
        "layer": layer,
        "markers": names,
        "max_markers": max_markers,
        "tolerance": tolerance,
        "n_folds": n_folds,
        "rng": seed,
    }
    record = record_of(adata, "marker_panel", params, panel=np.array(list(gate["marker"])), gate=gate, table=table)
    return install(adata, copy=copy, uns={key_added: record})


def gate_scores(
    adata: AnnData, groupby: str, gate_key: str, *, matching: str = "best", ignore_ungated: bool = False
) -> pd.DataFrame:
    """Score any clustering against manual gates, by the precision, recall and F1 of each gate's cluster.

    Parameters
    ----------
    adata
        Events with both labels in `obs`.
    groupby
        The column with the clusters.
    gate_key
        The column with the gates. A missing value is an ungated event.
    matching
        ``"best"`` gives each gate the cluster with the highest F1. ``"one_to_one"`` lets no two gates share a cluster,
        and maximises the sum of F1.
    ignore_ungated
        Leave ungated events out, instead of counting them against a cluster's precision.

    Returns
    -------
    pandas.DataFrame
        A row for each gate: ``n_events``, the matched ``cluster``, ``cluster_size``, ``precision``, ``recall`` and
        ``f1``. Nothing is stored.

    Examples
    --------
    >>> import anndata, pandas as pd
    >>> import topocell as tc
    >>> obs = pd.DataFrame({"cluster": list("0001"), "gate": ["T", "T", None, "B"]}, index=list("abcd"))
    >>> tc.tl.gate_scores(anndata.AnnData(obs=obs), "cluster", "gate")["f1"].to_dict()
    {'B': 1.0, 'T': 0.8}
    """
    check_choice("matching", matching, ("best", "one_to_one"))
    events = passed(adata, keys.QC if keys.QC in (groupby, gate_key) else None)
    clusters, gates = groups(events, groupby), groups(events, gate_key, "gate_key")
    codes = np.where(gates.codes < 0, -1, clusters.codes) if ignore_ungated else clusters.codes
    table = match_gates(gates.codes, codes, len(clusters.categories), one_to_one=matching == "one_to_one")
    table["cluster"] = pd.Categorical.from_codes(table["cluster"], clusters.categories)
    return table.set_axis(gates.categories.rename(gate_key))
