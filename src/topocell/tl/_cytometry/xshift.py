"""X-shift clustering and its layout."""

from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_integer, check_key_added
from ..._cytometry import xshift as core
from ..._cytometry.groups import by_size, moments, sample_groups
from ..._cytometry.layout import cluster_tree, force_layout, tree_layout
from ..._cytometry.neighbors import EXACT_LIMIT, nearest, unit_rows
from ..._data.cytometry import keys
from ..._data.cytometry.events import clustered_markers, for_all_events, groups, marker_values, passed
from ..._data.cytometry.stored import read_result, record_of, store_clusters
from ..._data.objects import install
from ..._data.records import PARAMS, Seed, kind_of, seed_of
from ..._log import logger

_MIN_SWEEP = 5


def xshift(
    adata: AnnData,
    *,
    layer: str | None = None,
    n_neighbors: int | Iterable[int] | None = None,
    markers: Sequence[str] | None = None,
    noise_threshold: float | None = None,
    scale: bool = False,
    max_events: int | None = None,
    exact: bool | None = None,
    key_added: str = keys.XSHIFT,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    r"""Cluster events by climbing their density, with X-shift (Samusik et al., 2016).

    The distance :math:`\delta` between events is the angle between their marker vectors, and the density at :math:`p`
    is :math:`\rho(p) = -\sum \delta(p, x)` over its :math:`K` nearest events. Events climb to a peak, peaks without a
    valley between them are joined, and clusters less than two standard deviations apart are merged. One neighbour
    search serves every :math:`K`.

    A duplicate event follows its first copy. All-zero events, which have no direction, form one cluster.

    Parameters
    ----------
    adata
        Transformed events × markers.
    layer
        The layer to cluster instead of `X`, such as ``"tops"``.
    n_neighbors
        :math:`K`. By default 5, 10, ..., 150 are tried, and the elbow of the cluster counts is taken. An integer
        fixes it, and five or more integers are another sweep.
    markers
        The markers to cluster on. By default all but time, scatter and the like.
    noise_threshold
        Replace each value :math:`v` by :math:`\max(v - t, 0)` first. The paper has 1, which erases most TopS values.
    scale
        Then divide each marker by its standard deviation, as the paper does.
    max_events
        Cluster a random sample of this size. Other events take the cluster of their nearest clustered event. A
        sample thins rare populations too.
    exact
        Whether the neighbour search is exact, which takes quadratic time. By default up to 100,000 events.
    key_added
        The name of the results.
    rng
        The seed of the sample, with `max_events`.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets

        - ``obs["xshift"]``: the clusters, numbered from the largest, and ``uns["xshift_colors"]``.
        - ``obsm["xshift_sweep"]``: after a sweep, the clusters for each :math:`K`, in columns ``K5``, ``K10``, ...
        - ``uns["xshift"]``: the chosen ``n_neighbors``, the table ``sweep`` (``n_neighbors``, ``n_clusters``), and the
          minimum spanning tree of the cluster means as the tables ``nodes`` (``size``, ``x``, ``y``) and ``edges``
          (``source``, ``target``, ``angle``).

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> centers = np.repeat([[4, 1] * 5, [1, 4] * 5], [300, 100], axis=0)
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(centers, 0.3))
    >>> tc.tl.xshift(adata, n_neighbors=30)
    >>> adata.obs["xshift"].value_counts().tolist()
    [300, 100]
    """
    check_key_added(key_added)
    if noise_threshold is not None and not (isinstance(noise_threshold, Real) and np.isfinite(noise_threshold)):
        raise ValueError(f"noise_threshold must be a number or None, got {noise_threshold!r}.")
    if max_events is not None:
        check_integer("max_events", max_events)
    values, names = marker_values(passed(adata), layer, markers, distances=True)
    seed = seed_of(rng)
    values = core.prepare(values, noise_threshold=noise_threshold, scale=scale)
    n_clustered = min(len(values), max_events or len(values))
    ks = _neighbor_counts(n_neighbors, n_clustered)
    if n_clustered < len(values):
        labels = _sweep_sample(values, ks, n_clustered, seed, exact, n_jobs)
    else:
        labels = core.sweep(values, ks, exact=exact, n_jobs=n_jobs)
    counts = labels.max(axis=1) + 1
    chosen = core.elbow(np.array(ks), counts)
    if len(ks) > 1:
        logger.info(f"X-shift chose K = {ks[chosen]}, which gives {counts[chosen]} clusters.")

    sizes, means, _ = moments(values, labels[chosen])
    edges, angles = cluster_tree(means)
    x, y = tree_layout(len(sizes), edges, angles).T
    params = {
        "layer": layer,
        "markers": names,
        "n_neighbors": None if n_neighbors is None else ks[0] if len(ks) == 1 else ks,
        "noise_threshold": noise_threshold,
        "scale": scale,
        "max_events": max_events,
        "exact": n_clustered <= EXACT_LIMIT if exact is None else exact,
        "rng": seed,
    }
    entry = record_of(
        adata,
        "xshift",
        params,
        n_neighbors=ks[chosen],
        sweep=pd.DataFrame({"n_neighbors": ks, "n_clusters": counts}),
        nodes=pd.DataFrame({"size": sizes, "x": x, "y": y}),
        edges=pd.DataFrame({"source": edges[:, 0], "target": edges[:, 1], "angle": angles}),
    )
    labels = for_all_events(adata, labels.T, -1).T
    columns = {f"K{k}": row.astype(np.min_scalar_type(-int(n))) for k, row, n in zip(ks, labels, counts, strict=True)}
    obsm = {keys.sweep(key_added): pd.DataFrame(columns, index=adata.obs_names)} if len(ks) > 1 else {}
    return store_clusters(adata, key_added, labels[chosen], entry, copy=copy, obsm=obsm)


def _neighbor_counts(n_neighbors: int | Iterable[int] | None, n_events: int) -> list[int]:
    if n_neighbors is None:
        return core.default_sweep(n_events)
    ks = list(n_neighbors) if isinstance(n_neighbors, Iterable) else [n_neighbors]
    for k in ks:
        check_integer("n_neighbors", k, 2)
        if k > n_events:
            raise ValueError(f"n_neighbors must be at most the number of events, {n_events}; got {k}.")
    if len(set(ks)) != 1 and len(set(ks)) < _MIN_SWEEP:
        raise ValueError(f"n_neighbors must be one integer, or at least {_MIN_SWEEP} to find an elbow; got {ks}.")
    return sorted({int(k) for k in ks})


def _sweep_sample(
    values: np.ndarray, ks: list[int], size: int, seed: int, exact: bool | None, n_jobs: int | None
) -> np.ndarray:
    rows = np.sort(np.random.default_rng(seed).choice(len(values), size, replace=False))
    units = unit_rows(values)
    source = nearest(units[rows], 1, queries=units, exact=exact, n_jobs=n_jobs)[0][:, 0]
    source[rows] = np.arange(size)
    return np.array([by_size(labels[source]) for labels in core.sweep(values[rows], ks, exact=exact, n_jobs=n_jobs)])


def xshift_layout(
    adata: AnnData,
    key: str = keys.XSHIFT,
    *,
    events_per_cluster: int = 1000,
    n_neighbors: int = 10,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Lay out a sample of each cluster by the forces of its neighbour graph, so that rare clusters get room.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.xshift`, whose layer, markers and preparation are used again.
    key
        The clustering's `key_added`. Any other column of labels works too.
    events_per_cluster
        The most events to draw from each cluster.
    n_neighbors
        The number of edges from each event, to those at the smallest angles.
    rng
        The seed of the sample and the forces.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``obsm["X_xshift_layout"]``, which is NaN for events outside the sample, and ``uns["xshift_layout"]``.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> centers = np.repeat([[4, 1] * 5, [1, 4] * 5], [300, 100], axis=0)
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(centers, 0.3))
    >>> tc.tl.xshift(adata, n_neighbors=30)
    >>> tc.tl.xshift_layout(adata, events_per_cluster=50)
    >>> int(np.isfinite(adata.obsm["X_xshift_layout"][:, 0]).sum())
    100
    """
    check_integer("events_per_cluster", events_per_cluster)
    check_integer("n_neighbors", n_neighbors)
    labels = groups(events := passed(adata), key, "key")
    used = read_result(adata, key, kind)[PARAMS] if (kind := kind_of(adata.uns.get(key))) else {}
    values, _ = marker_values(events, used.get("layer"), clustered_markers(adata, key, None), distances=True)
    values = core.prepare(values, noise_threshold=used.get("noise_threshold"), scale=used.get("scale", False))
    seed = seed_of(rng)
    generator = np.random.default_rng(seed)
    rows = sample_groups(labels.codes, events_per_cluster, generator)
    units = unit_rows(values[rows])
    positions = np.full((events.n_obs, 2), np.nan, np.float32)
    positions[rows] = force_layout(units, nearest(units, n_neighbors, n_jobs=n_jobs)[0], generator)

    params = {"key": key, "events_per_cluster": events_per_cluster, "n_neighbors": n_neighbors, "rng": seed}
    record = record_of(adata, "xshift_layout", params | {"layer": used.get("layer")})
    return install(
        adata,
        copy=copy,
        obsm={keys.layout_basis(key): for_all_events(adata, positions)},
        uns={keys.layout(key): record},
    )
