"""Events and graph nodes in the plane, coloured by a marker or a label."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patheffects import withStroke
from scipy import sparse

from ... import get
from ..._checks import check_key
from ..._colors import NO_LABEL
from ..._cytometry.mapper import node_means
from ..._data.columns import colors_of
from ..._data.cytometry import keys
from ..._data.cytometry.events import event_values, groups, members
from ..._data.cytometry.stored import cluster_numbers, read_result
from ..._data.records import OutOfDateError
from .._common import axes, finish, plain, side_legend

Values: TypeAlias = np.ndarray | pd.Categorical
_MAX_LEGEND = 48


def group_colors(adata: AnnData, key: str) -> list[str]:
    """Return the colours of the labels in use."""
    return colors_of(adata, key, list(groups(adata, key).categories))


def _values(adata: AnnData, color: str, group: Any, layer: str | None) -> Values:
    """Return what colours each event: with `group`, whether it has that label."""
    return event_values(adata, color, layer, "color") if group is None else members(adata, color, group, "color") * 1.0


def _by_node(membership: Any, values: Values) -> Values:
    """Average numbers over each node's events, or take their commonest label."""
    if not isinstance(values, pd.Categorical):
        return node_means(membership, values[:, None])[:, 0]
    one_hot = _one_hot(values.codes.astype(np.intp) + 1, len(values.categories) + 1)  # Column 0: no label.
    counts = sparse.csr_matrix(membership.T.astype(np.int32) @ one_hot)
    return pd.Categorical.from_codes(np.asarray(counts.argmax(axis=1)).ravel() - 1, values.categories)


def _one_hot(codes: np.ndarray, width: int) -> sparse.csr_matrix:
    rows = np.flatnonzero(codes >= 0)
    return sparse.csr_matrix((np.ones(len(rows), np.int32), (rows, codes[rows])), (len(codes), width))


def _canvas(ax: Axes | None) -> Axes:
    canvas = axes(ax, (7.2, 5.8))
    canvas.set_aspect("equal", "datalim")
    canvas.set_axis_off()
    return canvas


def _scatter(
    canvas: Axes,
    adata: AnnData,
    points: np.ndarray,
    values: Values,
    color: str,
    *,
    sizes: Any,
    cmap: str,
    title: str,
    norm: Normalize | None = None,
    legend: bool = True,
) -> None:
    """Draw points with the highest values, or the rarest labels, on top."""
    style: dict[str, Any] = {"linewidths": 0, "zorder": 2, "rasterized": len(points) > 20_000}
    x, y, areas = points[:, 0], points[:, 1], np.asarray(sizes)
    if not isinstance(values, pd.Categorical):
        order: np.ndarray = np.argsort(np.nan_to_num(values, nan=-np.inf), kind="stable")
        areas = areas[order] if areas.ndim else areas
        dots = canvas.scatter(x[order], y[order], s=areas, c=values[order], cmap=cmap, norm=norm, **style)
        canvas.figure.colorbar(dots, ax=canvas, label=plain(title), shrink=0.6)
        return
    colors = [*group_colors(adata, color), NO_LABEL]
    counts = np.bincount(values.codes[values.codes >= 0], minlength=len(values.categories))
    # One colour to a call lets matplotlib stamp a marker, which is several times faster.
    for code in [-1, *np.argsort(-counts, kind="stable")]:
        if (chosen := values.codes == code).any():
            canvas.scatter(x[chosen], y[chosen], s=areas[chosen] if areas.ndim else areas, color=colors[code], **style)
    if legend and len(counts) <= _MAX_LEGEND:
        side_legend(canvas, list(values.categories), colors[:-1], title)
    elif legend:
        shown = np.flatnonzero(counts)
        _write(canvas, [np.median(points[values.codes == code], axis=0) for code in shown], values.categories[shown])


def _write(canvas: Axes, points: Any, names: Any) -> None:
    halo = [withStroke(linewidth=1.5, foreground="white")]
    for (x, y), name in zip(points, names, strict=True):
        canvas.text(x, y, plain(name), ha="center", va="center", fontsize=7, path_effects=halo, in_layout=False)


def _graph(canvas: Axes, entry: Any, **style: Any) -> np.ndarray:
    """Draw the edges, and return the nodes' positions."""
    points = entry["nodes"][["x", "y"]].to_numpy()
    canvas.add_collection(LineCollection(points[entry["edges"][["source", "target"]].to_numpy()], zorder=1, **style))
    return points


def _title(color: str, group: Any) -> str:
    return color if group is None else f"Share with {color} = {group}"


def embedding(
    adata: AnnData,
    color: str | None = None,
    *,
    basis: str = "tsne",
    group: Any = None,
    layer: str | None = None,
    size: float | None = None,
    cmap: str = "viridis",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the events in an embedding, with rare labels and high values on top.

    Parameters
    ----------
    adata
        Events with an embedding, as after :func:`topocell.tl.tsne_kmeans`.
    color
        A marker or a column of `obs`; by default the k-means clusters, if there are any.
    basis
        The key in `obsm`, with or without ``X_``: ``"tsne"``, ``"mapper_lens"``, ``"umap"``, ...
    group
        A label of `color`, or a list of them, to highlight among the other events.
    layer
        The layer of the marker, instead of `X`.
    size
        The area of a dot, in square points.
    cmap
        The colour map of numbers.
    ax
        The axes to draw in.
    show
        Whether to show the figure; by default, unless `ax` is given.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).random((50, 4)))
    >>> tc.tl.tsne_kmeans(adata, n_clusters=3)
    >>> ax = tc.pl.embedding(adata, "tsne_kmeans", show=False)
    """
    name = basis if basis in adata.obsm else f"X_{basis.removeprefix('X_')}"
    check_key("basis", name, adata.obsm, "adata.obsm")
    points = np.asarray(adata.obsm[name], float)[:, :2]
    if points.shape[1] < 2:
        raise ValueError(f"adata.obsm[{name!r}] has one dimension, and an embedding needs two.")
    color = color or next((key for key in map(str, adata.obs.columns) if keys.tsne(key) == name), None)
    placed = np.isfinite(points).all(axis=1)
    points, area = points[placed], size or float(np.clip(60_000 / max(int(placed.sum()), 1), 0.5, 25))
    if color is None and group is not None:
        raise ValueError(f"group={group!r} needs color=, the column of adata.obs that has this label.")
    values = None if color is None else _values(adata, color, group, layer)[placed]
    canvas = _canvas(ax)
    if values is None or color is None:
        canvas.scatter(points[:, 0], points[:, 1], s=area, color="0.4", linewidths=0, rasterized=True)
    elif group is not None:
        (x, y), chosen = points.T, values == 1
        canvas.scatter(x[~chosen], y[~chosen], s=area, color=NO_LABEL, linewidths=0, rasterized=True)
        canvas.scatter(x[chosen], y[chosen], s=2 * area, color="tab:red", linewidths=0)
        side_legend(canvas, [group, "other"], ["tab:red", NO_LABEL], color)
    else:
        _scatter(canvas, adata, points, values, color, sizes=area, cmap=cmap, title=color)
    return finish(canvas, show=show, ax=ax)


def xshift_layout(
    adata: AnnData,
    key: str = keys.XSHIFT,
    *,
    color: str | None = None,
    group: Any = None,
    layer: str | None = None,
    size: float | None = None,
    cmap: str = "viridis",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the force-directed layout of a sample of each X-shift cluster.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.xshift_layout`.
    key
        The clustering's `key_added`.
    color
        A marker or a column of `obs`; by default the clusters.
    group, layer, size, cmap, ax, show
        As in :func:`topocell.pl.embedding`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).random((200, 4)))
    >>> tc.tl.xshift(adata)
    >>> tc.tl.xshift_layout(adata)
    >>> ax = tc.pl.xshift_layout(adata, show=False)
    """
    read_result(adata, keys.layout(key), "xshift_layout")
    basis = keys.layout_basis(key)
    return embedding(adata, color or key, basis=basis, group=group, layer=layer, size=size, cmap=cmap, ax=ax, show=show)


def xshift_tree(
    adata: AnnData,
    key: str = keys.XSHIFT,
    *,
    color: str | None = None,
    group: Any = None,
    layer: str | None = None,
    cmap: str = "viridis",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the minimum spanning tree of X-shift's clusters. A node's area grows with the root of its size.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.xshift`.
    key
        Its `key_added`.
    color
        A marker or a column of `obs`, for each cluster's mean or commonest label; by default the clusters.
    group
        A label of `color`, or a list of them, for its share of each cluster.
    layer, cmap, ax, show
        As in :func:`topocell.pl.embedding`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).random((200, 4)))
    >>> tc.tl.xshift(adata)
    >>> ax = tc.pl.xshift_tree(adata, show=False)
    """
    entry = read_result(adata, key, "xshift")
    labels, sizes = groups(adata, key, "key"), entry["nodes"]["size"].to_numpy()
    if ((numbers := cluster_numbers(labels, sizes)) < 0).any():
        raise OutOfDateError(
            f"The tree {key!r}", f"adata.obs[{key!r}] no longer has its {len(sizes)} clusters", "tl.xshift"
        )
    color = color or key
    values = _by_node(_one_hot(np.append(numbers, -1)[labels.codes], len(sizes)), _values(adata, color, group, layer))
    canvas = _canvas(ax)
    points = _graph(canvas, entry, colors="0.55", linewidths=1)
    areas = (70 + 800 * np.sqrt(sizes / sizes.max())) * min(1, 40 / len(sizes))
    _scatter(
        canvas, adata, points, values, color, sizes=areas, cmap=cmap, title=_title(color, group), legend=color != key
    )
    _write(canvas, points[numbers], labels.categories)
    canvas.margins(0.08)
    return finish(canvas, show=show, ax=ax)


def mapper(
    adata: AnnData,
    key: str = keys.MAPPER,
    *,
    color: str = "size",
    group: Any = None,
    layer: str | None = None,
    min_size: int = 1,
    cmap: str = "viridis",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the Mapper graph, with each node at its events' mean position in the lens.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.mapper`.
    key
        Its `key_added`.
    color
        ``"size"``, or a marker or a column of `obs`, for each node's mean or commonest label.
    group
        A label of `color`, or a list of them, for its share of each node: ``color="gate", group="stem"``.
    min_size
        Hide the nodes with fewer events.
    layer, cmap, ax, show
        As in :func:`topocell.pl.embedding`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).random((200, 4)))
    >>> tc.tl.mapper(adata, resolution=6)
    >>> ax = tc.pl.mapper(adata, show=False)
    """
    entry, sizes = read_result(adata, key, "mapper"), get.mapper_nodes(adata, key)["size"].to_numpy()
    shown = sizes >= max(min_size, 1)
    if not shown.any():
        raise ValueError(f"min_size={min_size} hides every node: the largest has {sizes.max()} events.")
    by_size = color == "size" and group is None
    values = sizes if by_size else _by_node(adata.obsm[key], _values(adata, color, group, layer))
    edges = entry["edges"][shown[entry["edges"]["source"]] & shown[entry["edges"]["target"]]]
    canvas = _canvas(ax)
    if np.asarray(adata.obsm[keys.lens(key)]).shape[1] == 1:  # The axes have different units.
        canvas.set_aspect("auto")
    crowding = min(1, (300 / shown.sum()) ** 0.5)
    points = _graph(canvas, {"nodes": entry["nodes"], "edges": edges}, colors="0.7", linewidths=max(crowding, 0.3))
    areas = crowding * (6 + 150 * np.sqrt(sizes[shown] / sizes.max()))
    title, norm = ("Events", LogNorm(1, max(sizes.max(), 2))) if by_size else (_title(color, group), None)
    _scatter(canvas, adata, points[shown], values[shown], color, sizes=areas, cmap=cmap, title=title, norm=norm)
    return finish(canvas, show=show, ax=ax)
