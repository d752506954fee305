"""Heat maps and the dendrogram of markers."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ..._checks import check_choice, check_integer
from ..._cytometry.groups import moments, spread
from ..._data.cytometry import keys
from ..._data.cytometry.events import clustered_markers, groups, marker_values, passed
from ..._data.cytometry.stored import read_result
from .._common import axes, finish, plain
from .graphs import group_colors

_ROW_INCHES, _COLUMN_INCHES = 0.19, 0.26
_MAX_ROWS = 300


def _label_cells(ax: Axes, columns: Sequence[str], rows: Sequence[str]) -> None:
    ax.set_xticks(range(len(columns)), [plain(name) for name in columns], rotation=90, fontsize="small")
    ax.set_yticks(range(len(rows)), [plain(name) for name in rows], fontsize="small")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def populations(
    adata: AnnData,
    key: str = keys.POPULATION,
    *,
    layer: str | None = None,
    markers: Sequence[str] | None = None,
    scale: str | None = "range",
    n_populations: int | None = None,
    cmap: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw each population's mean marker values as a heat map, with its size beside it.

    Parameters
    ----------
    adata
        Clustered or gated events.
    key
        The column of `obs` with the labels, such as ``"population"`` or ``"xshift"``.
    layer
        The layer to show instead of `X`.
    markers
        The markers to show, in order. By default those that made the clustering.
    scale
        ``"range"`` maps each marker's lowest and highest population to 0 and 1, ``"zscore"`` gives standard deviations
        from the mean of all events, and `None` the means themselves.
    n_populations
        Show only the first so many, which after :func:`topocell.tl.rare_populations` are the highest ranked.
    cmap
        The colour map.
    ax, show
        As in :func:`topocell.pl.embedding`.

    Returns
    -------
    matplotlib.axes.Axes
        The heat map's axes. The bars are in its first inset.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.array([[0.0, 3], [1, 4], [5, 0]]))
    >>> adata.obs["gate"] = ["T", "T", "B"]
    >>> ax = tc.pl.populations(adata, "gate", show=False)
    """
    check_choice("scale", scale, ("range", "zscore", None))
    if n_populations is not None:
        check_integer("n_populations", n_populations)
    labels = groups(adata := passed(adata, key), key, "key")
    values, names = marker_values(adata, layer, clustered_markers(adata, key, markers))
    sizes, means, _ = moments(values, labels.codes)
    if scale == "range":
        # A marker whose means differ less than its events do stays dark, instead of having its noise stretched.
        means = (means - means.min(axis=0)) / np.maximum(np.ptp(means, axis=0), spread(values))
    elif scale == "zscore":
        means = (means - values.mean(axis=0, dtype=np.float64)) / spread(values)
    sizes, means = sizes[:n_populations], means[:n_populations]
    if len(sizes) > _MAX_ROWS:
        raise ValueError(f"adata.obs[{key!r}] has {len(sizes):,} populations. Pass n_populations={_MAX_ROWS} or fewer.")

    width = _COLUMN_INCHES * max(len(names), 6)
    heat = axes(ax, (4.2 + width, max(2.8, 1.5 + _ROW_INCHES * len(sizes))))
    limits = {"range": (0, 1), "zscore": (-3, 3), None: (None, None)}[scale]
    colors = cmap or ("RdBu_r" if scale == "zscore" else "viridis")
    image = heat.imshow(means, aspect="auto", cmap=colors, vmin=limits[0], vmax=limits[1], interpolation="nearest")
    _label_cells(heat, names, list(labels.categories[: len(sizes)]))
    heat.set_ylabel(plain(key))

    # Beside the heat map, in widths that come to the same inches whatever the number of markers.
    unit = 1 / (width + 0.8)
    bars = heat.inset_axes((1 + 0.08 * unit, 0, 1.7 * unit, 1))
    drawn = bars.barh(range(len(sizes)), sizes, color=group_colors(adata, key)[: len(sizes)], log=True)
    bars.bar_label(drawn, [f"{size:,}" for size in sizes], padding=2, fontsize="x-small")
    bars.set(ylim=heat.get_ylim(), yticks=[], xlim=(1, max(sizes.max(), 2) ** 1.45), xlabel="Events")
    bars.xaxis.set_minor_locator(NullLocator())
    bars.tick_params(labelsize="small")
    bars.spines[["top", "right"]].set_visible(False)
    title = {"range": "Mean, scaled", "zscore": "Mean, z-score", None: "Mean"}[scale]
    height = min(1, 10 / len(sizes))
    scale_bar = heat.inset_axes((1 + 1.95 * unit, 1 - height, 0.12 * unit, height))
    heat.figure.colorbar(image, cax=scale_bar, label=title if layer is None else f"{title} ({plain(layer)})")
    if ax is None:  # Insets shrink with their parent, so the layout takes a few rounds to make room for them.
        for _ in range(2):
            heat.figure.figure.draw_without_rendering()
    return finish(heat, show=show, ax=ax)


def marker_correlation(
    adata: AnnData,
    key: str = keys.MARKER_CORRELATION,
    *,
    cluster: bool = True,
    annotate: bool | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the markers' correlations as a heat map.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.marker_correlation`.
    key
        Its `key_added`.
    cluster
        Order the markers as the dendrogram does.
    annotate
        Write the values in the cells; by default for up to 15 markers.
    ax, show
        As in :func:`topocell.pl.embedding`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).random((50, 4)))
    >>> tc.tl.marker_correlation(adata)
    >>> ax = tc.pl.marker_correlation(adata, show=False)
    """
    from scipy.cluster.hierarchy import leaves_list

    entry = read_result(adata, key, "marker_correlation")
    order = leaves_list(entry["linkage"]) if cluster else np.arange(len(entry["markers"]))
    correlation, names = entry["correlation"][np.ix_(order, order)], [entry["markers"][j] for j in order]
    side = min(20, max(5.2, 1.5 + _ROW_INCHES * len(names)))
    heat = axes(ax, (side + 1, side))
    image = heat.imshow(correlation, aspect="auto", cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    _label_cells(heat, names, names)
    if len(names) <= 15 if annotate is None else annotate:
        for (i, j), value in np.ndenumerate(correlation):
            color = "white" if abs(value) > 0.6 else "black"
            heat.text(j, i, f"{value:.2f}", ha="center", va="center", fontsize=6, color=color, in_layout=False)
    heat.figure.colorbar(image, ax=heat, label="Pearson correlation", shrink=0.6)
    heat.set_title(plain(entry["params"].get("layer") or ""))
    return finish(heat, show=show, ax=ax)


def marker_dendrogram(
    adata: AnnData, key: str = keys.MARKER_CORRELATION, *, ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Draw the Ward clustering of the markers.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.marker_correlation`.
    key
        Its `key_added`.
    ax, show
        As in :func:`topocell.pl.embedding`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).random((50, 4)))
    >>> tc.tl.marker_correlation(adata)
    >>> ax = tc.pl.marker_dendrogram(adata, show=False)
    """
    from scipy.cluster.hierarchy import dendrogram

    entry = read_result(adata, key, "marker_correlation")
    names = [plain(name) for name in entry["markers"]]
    tree = axes(ax, (min(20, max(5, 1 + _ROW_INCHES * len(names))), 3.8))
    dendrogram(
        entry["linkage"], labels=names, ax=tree, leaf_rotation=90, leaf_font_size=9, link_color_func=lambda _: "0.2"
    )
    tree.set(ylabel="Ward distance", title=plain(entry["params"].get("layer") or ""))
    tree.spines[["top", "right", "bottom"]].set_visible(False)
    return finish(tree, show=show, ax=ax)
