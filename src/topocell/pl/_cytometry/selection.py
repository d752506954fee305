"""The curves behind a choice: X-shift's K, and the size of a panel."""

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..._data.cytometry import keys
from ..._data.cytometry.stored import read_result
from .._common import axes, finish, plain


def _mark(curve: Axes, x: float, label: str) -> None:
    curve.axvline(x, color="tab:red", linestyle="--", linewidth=1, label=label)
    curve.legend(frameon=False)
    curve.spines[["top", "right"]].set_visible(False)


def xshift_elbow(adata: AnnData, key: str = keys.XSHIFT, *, ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Draw X-shift's number of clusters against K, and the chosen K.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.xshift`.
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
    >>> adata = anndata.AnnData(np.random.default_rng(0).random((200, 4)))
    >>> tc.tl.xshift(adata)
    >>> ax = tc.pl.xshift_elbow(adata, show=False)
    """
    entry = read_result(adata, key, "xshift")
    counts, k = entry["sweep"].set_index("n_neighbors")["n_clusters"], entry["n_neighbors"]
    curve = axes(ax, (5.5, 3.8))
    curve.plot(counts.index, counts, "o-", markersize=4)
    curve.set(xlabel="Nearest neighbours, K", ylabel="Clusters", ylim=(0, 1.08 * counts.max()))
    curve.yaxis.set_major_locator(MaxNLocator(integer=True))
    _mark(curve, k, f"K = {k}: {counts[k]} clusters")
    return finish(curve, show=show, ax=ax)


def marker_panel(
    adata: AnnData, key: str = keys.MARKER_PANEL, *, ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Draw the cross-validated F1, with its deviation over the folds, as markers are added to a panel.

    Parameters
    ----------
    adata
        Events after :func:`topocell.tl.marker_panel`.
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
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(size=(500, 4)))
    >>> adata.obs["stem"] = adata.X[:, 1] > 1
    >>> tc.tl.marker_panel(adata, "stem", True)
    >>> ax = tc.pl.marker_panel(adata, show=False)
    """
    entry = read_result(adata, key, "marker_panel")
    table, params = entry["table"], entry["params"]
    curve = axes(ax, (5.5, 4))
    curve.errorbar(table["n_markers"], table["f1"], table["f1_sd"], fmt="o-", capsize=3, label="F1", zorder=3)
    for name, style in (("precision", ":"), ("recall", "-.")):
        curve.plot(table["n_markers"], table[name], style, color="0.5", linewidth=1, label=name.capitalize())
    labels = [
        plain(f"{row.n_markers}: +{row.added}" + (f"\n−{row.dropped}" if row.dropped else ""))
        for row in table.itertuples()
    ]
    curve.set_xticks(table["n_markers"], labels, rotation=45, ha="right", rotation_mode="anchor")
    curve.set(xlabel="Panel size and markers added", ylabel="Cross-validated score", ylim=(0, 1.03))
    curve.set_title(plain(f"{params['groupby']}: {', '.join(params['group'])}"))
    _mark(curve, len(entry["panel"]), "Chosen panel")
    return finish(curve, show=show, ax=ax)
