"""The Mapper graph of an AnnData."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..._checks import check_integer, check_key, check_key_added, check_positive
from ..._cytometry import mapper as core
from ..._cytometry.layout import force_layout, principal_components
from ..._data.cytometry import keys
from ..._data.cytometry.events import for_all_events, marker_values, passed, passing
from ..._data.cytometry.stored import record_of
from ..._data.objects import install
from ..._data.records import Seed, seed_of


def mapper(
    adata: AnnData,
    *,
    layer: str | None = None,
    metric: str | Callable[[np.ndarray, np.ndarray], float] = "correlation",
    lens: str | Sequence[str] | np.ndarray | Callable[[np.ndarray], np.ndarray] = "neighbors",
    resolution: int = 51,
    gain: float = 2,
    n_neighbors: int = 15,
    histogram_bins: int = 10,
    markers: Sequence[str] | None = None,
    key_added: str = keys.MAPPER,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Summarise the shape of the data as a graph, with Mapper (Singh et al., 2007).

    Overlapping bins cover a low-dimensional lens. In each bin the events are clustered by single linkage, cut at the
    first gap in the histogram of merge heights. Each cluster is a node, and nodes that share events are linked. Every
    event is in at least one node.

    Parameters
    ----------
    adata
        Transformed events × markers.
    layer
        The layer to use instead of `X`, such as ``"tops"``.
    metric
        ``"correlation"``, ``"cosine"``, ``"angular"`` or ``"euclidean"``, which are fast; any other metric of
        :func:`scipy.spatial.distance.pdist`; or a function of two events.
    lens
        ``"neighbors"``, a force-directed layout of the neighbour graph under `metric`; ``"pca"``; a key of `obsm`,
        such as ``"X_tsne"``; one or more markers or `obs` columns; an array with one row an event; or a function
        from the events × markers array to such an array.
    resolution
        The number of intervals on each axis of the lens.
    gain
        The number of intervals that hold a point. Neighbouring intervals overlap by 1 − 1 / `gain`.
    n_neighbors
        The number of neighbours in the default lens.
    histogram_bins
        The number of bins of the histogram, which runs from the lowest merge to the bin's diameter. More bins cut
        more readily.
    markers
        The markers to use. By default all but time, scatter and the like.
    key_added
        The name of the results.
    rng
        The seed of the default lens.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets

        - ``obsm["mapper"]``: every event's nodes, as a sparse boolean matrix of events × nodes.
        - ``obsm["X_mapper_lens"]``: the lens.
        - ``uns["mapper"]``: the tables ``nodes`` (``size``, ``component``, and the mean lens position ``x``, ``y``) and
          ``edges`` (``source``, ``target``, and the number of ``shared`` events).

    Examples
    --------
    A circle gives a ring, with as many edges as nodes.

    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> angles = np.linspace(0, 2 * np.pi, 200)
    >>> adata = anndata.AnnData(np.column_stack([np.cos(angles), np.sin(angles)]))
    >>> tc.tl.mapper(adata, metric="euclidean", lens=adata.X[:, 0], resolution=5, gain=1.5)
    >>> len(adata.uns["mapper"]["nodes"]), len(adata.uns["mapper"]["edges"])
    (8, 8)
    """
    check_key_added(key_added)
    check_integer("resolution", resolution)
    check_integer("n_neighbors", n_neighbors)
    check_integer("histogram_bins", histogram_bins, 2)
    check_positive("gain", gain)
    if gain < 1:
        raise ValueError(f"gain must be at least 1, or some events would be in no bin; got {gain!r}.")
    values, names = marker_values(passed(adata), layer, markers, distances=True)
    core.check_metric(values, metric)
    seed = seed_of(rng)
    points = core.metric_space(values, metric)
    if isinstance(lens, str) and lens == "neighbors":
        neighbors = core.metric_neighbors(points, metric, n_neighbors, n_jobs)
        coordinates = force_layout(points, neighbors, np.random.default_rng(seed)).astype(np.float64)
    else:
        coordinates = _given_lens(adata, lens, values, layer)

    bins = core.cover(coordinates, resolution, gain)
    membership = core.build_nodes(points, bins, metric=metric, n_bins=histogram_bins, n_jobs=n_jobs)
    edges = core.build_edges(membership)
    # A lens of one dimension is drawn against a second direction, which pulls branches apart.
    plane = coordinates[:, :2] if coordinates.shape[1] > 1 else np.c_[coordinates, _across(points, coordinates[:, 0])]
    x, y = core.node_means(membership, plane).T
    sizes = np.bincount(membership.indices)
    params = {
        "layer": layer,
        "markers": names,
        "metric": _name(metric),
        "lens": _name(lens),
        "resolution": resolution,
        "gain": gain,
        "n_neighbors": n_neighbors,
        "histogram_bins": histogram_bins,
        "rng": seed,
    }
    entry = record_of(
        adata,
        "mapper",
        params,
        nodes=pd.DataFrame(
            {"size": sizes, "component": connected_components(edges, directed=False)[1], "x": x, "y": y}
        ),
        edges=pd.DataFrame({"source": edges.row, "target": edges.col, "shared": edges.data}),
    )
    obsm = {key_added: for_all_events(adata, membership), keys.lens(key_added): for_all_events(adata, coordinates)}
    return install(adata, copy=copy, obsm=obsm, uns={key_added: entry})


def _across(points: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return the direction of greatest variation that a one-dimensional lens does not explain."""
    design = np.c_[axis - axis.mean(), np.ones(len(axis))]
    return principal_components(points - design @ np.linalg.lstsq(design, points)[0])[:, 0]


def _is_names(lens: Any) -> bool:
    return isinstance(lens, list | tuple) and len(lens) > 0 and all(isinstance(name, str) for name in lens)


def _name(option: Any) -> str:
    if isinstance(option, str) or _is_names(option):
        return option if isinstance(option, str) else ", ".join(option)
    return getattr(option, "__name__", "function") if callable(option) else "array"


def _given_lens(adata: AnnData, lens: Any, values: np.ndarray, layer: str | None) -> np.ndarray:
    if isinstance(lens, str) and lens == "pca":
        return principal_components(values)
    if isinstance(lens, str) and lens in adata.obsm:
        lens = adata.obsm[lens]
    elif isinstance(lens, str) or _is_names(lens):
        columns = []
        for name in [lens] if isinstance(lens, str) else lens:
            check_key("lens", name, [*adata.obsm, *adata.obs, *adata.var_names], "adata's obsm, obs or var_names")
            columns.append(adata.obs[name] if name in adata.obs else marker_values(adata, layer, [name])[0])
        lens = np.column_stack(columns)
    elif callable(lens):
        lens = lens(values.copy())
    coordinates = np.array(lens.toarray() if sparse.issparse(lens) else lens, np.float64)
    if coordinates.ndim and len(coordinates) == adata.n_obs:
        coordinates = coordinates[passing(adata)]
    if coordinates.ndim not in (1, 2) or len(coordinates) != len(values) or not coordinates.size:
        raise ValueError(f"lens must have one row for each of the {adata.n_obs} events, got shape {coordinates.shape}.")
    if not np.isfinite(coordinates).all():
        raise ValueError("lens holds NaN or infinity, so some events would be in no bin.")
    return coordinates.reshape(len(values), -1)
