"""Landscapes, their means and differences, and their profiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from ... import get
from ..._data.columns import colors_of
from ..._data.landscapes import keys
from ..._data.landscapes.stored import Collection, Data, holder, load
from ..._data.records import PARAMS
from ..._topology.grid import step
from .._common import axes, axes_grid, finish, plain, side_legend

_MAX_PANELS = 48


def mph_landscape(
    data: Data,
    *,
    groupby: str | None = None,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    cloud: int | str | None = None,
    k: int = 1,
    cmap: Any = None,
    vmax: float | None = None,
    ncols: int = 4,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Draw one cloud's landscape, or the mean landscape of each group on one colour scale.

    Parameters
    ----------
    data
        An object on which :func:`topocell.tl.mph_landscape` has run.
    groupby, groups, sample_key
        One panel for each group, as in :func:`topocell.get.landscape_means`.
    cloud
        The name or position of one cloud. With neither this nor `groupby`, the mean of all clouds is drawn.
    k
        Which landscape, counted from 1.
    cmap, vmax
        The colour map, and the top of its scale.
    ncols
        The number of panels in a row.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.
    ax
        The axes to draw in; one for each group with `groupby`.
    show
        Whether to show the figure; by default, unless `ax` is given.

    Returns
    -------
    The axes; a list of them with `groupby`.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud()
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> len(tc.pl.mph_landscape(adata, groupby="kind", show=False))
    4
    """
    stored = load(data, key, table_key)
    if cloud is not None and groupby is not None:
        raise ValueError("Pass either cloud= or groupby=, not both.")
    if groupby is None and (cloud is not None or len(stored.clouds) == 1):
        position = stored.position(cloud)
        maps = stored.kth(k)[[position]]
        titles = [f"{stored.clouds.index[position]} ({stored.clouds[keys.N_POINTS].iloc[position]:,} points)"]
    else:
        labels = stored.groups(groupby, groups)
        units = stored.units(stored.kth(k), labels, groupby, sample_key)
        maps = units.group_means()
        titles = [f"{name} (n = {n})" for name, n in zip(labels.categories, np.bincount(units.groups), strict=True)]

    if ax is None and len(maps) > _MAX_PANELS:
        raise ValueError(f"{len(maps)} groups are too many to draw. Choose at most {_MAX_PANELS} with groups=.")
    panels = list(axes_grid(ax, len(maps), ncols, (3.4 + 1 / min(len(maps), ncols), 3.4)))
    signed = stored.params.get("null") == "excess"
    top = np.abs(maps).max() if vmax is None else vmax
    for panel, values, title in zip(panels, maps, titles, strict=True):
        image = _draw_map(panel, stored, values, top, cmap, signed=signed)
        panel.set_title(plain(title))
    panels[0].figure.colorbar(image, ax=panels, label=_height_label(stored, k))
    return finish(panels if groupby is not None else panels[0], show=show, ax=ax)


def landscape_difference(
    data: Data,
    groupby: str | None = None,
    *,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    k: int | None = None,
    alpha: float = 0.05,
    cmap: Any = None,
    vmax: float | None = None,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw one group's mean landscape minus another's, and outline where they differ significantly.

    The outline and the p-value appear if :func:`topocell.tl.landscape_test` has compared these two groups.

    Parameters
    ----------
    data, cmap, vmax, key, table_key, ax, show
        As in :func:`mph_landscape`.
    groupby, groups, sample_key, k
        As in :func:`topocell.get.landscape_difference`. The defaults are those of the stored test.
    alpha
        Outline the points whose corrected p-value is at most this.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud(["noisy_ring", "disc"], n_clouds=6)
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> tc.tl.landscape_test(adata, "kind", n_permutations=999)
    >>> ax = tc.pl.landscape_difference(adata, show=False)
    """
    stored = load(data, key, table_key)
    test = stored.test
    if test is not None and groupby in (None, test[PARAMS]["groupby"]):
        tested_samples, tested_k = test[PARAMS].get("sample_key") or False, test[PARAMS]["k"]
        groupby, groups = test[PARAMS]["groupby"], list(test["groups"]) if groups is None else groups
        sample_key, k = tested_samples if sample_key is None else sample_key, tested_k if k is None else k
        if (sample_key, k, set(map(str, groups))) != (tested_samples, tested_k, set(test["groups"])):
            test = None
    elif groupby is None:
        raise ValueError("Pass groupby=, or run tl.landscape_test first.")
    else:
        test = None
    k = 1 if k is None else k
    stored.kth(k)
    difference = get.landscape_difference(
        data, groupby, groups=groups, sample_key=sample_key, key=key, table_key=table_key
    )
    values = difference.sel(k=k).to_numpy()

    panel = axes(ax, (5.6, 4.5))
    image = _draw_map(panel, stored, values, np.abs(values).max() if vmax is None else vmax, cmap, signed=True)
    panel.figure.colorbar(image, ax=panel, label=f"Difference in {_height_label(stored, k)}")
    title = " − ".join(difference.attrs["groups"])
    if test is not None:
        significant = test["p_adjusted"] <= alpha
        title += f"\np = {test['p_value']:.2g}; "
        title += f"outlined: corrected p ≤ {alpha:g}" if significant.any() else f"no point has corrected p ≤ {alpha:g}"
        if significant.any():
            # A border of zeros closes the outline along the edge of the plot.
            x, y = (np.r_[axis[0] - step(axis), axis, axis[-1] + step(axis)] for axis in stored.grid)
            panel.contour(x, y, np.pad(significant, 1).T.astype(float), [0.5], colors="black", linewidths=1)
            panel.axis(image.get_extent())
    panel.set_title(plain(title))
    return finish(panel, show=show, ax=ax)


def landscape_profile(
    data: Data,
    groupby: str | None = None,
    *,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    along: str = "radius",
    limits: tuple[float, float] | None = None,
    k: int = 1,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw each group's mean radius profile, with a band of one standard error.

    Parameters
    ----------
    data, groupby, groups, sample_key, k, key, table_key, ax, show
        As in :func:`mph_landscape`.
    along, limits
        As in :func:`topocell.get.landscape_profile`.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud(n_clouds=3)
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> ax = tc.pl.landscape_profile(adata, "kind", show=False)
    """
    stored = load(data, key, table_key)
    profiles = get.landscape_profile(data, along=along, limits=limits, k=k, key=key, table_key=table_key)
    labels = stored.groups(groupby, groups)
    units = stored.units(profiles.to_numpy(), labels, groupby, sample_key)
    colors = colors_of(holder(data, key, table_key)[1], str(groupby), list(labels.categories))
    panel, axis = axes(ax), profiles.columns.to_numpy()
    for group, (mean, color) in enumerate(zip(units.group_means(), colors, strict=True)):
        panel.plot(axis, mean, color=color)
        if len(members := units.values[units.groups == group]) > 1:
            error = members.std(axis=0, ddof=1) / np.sqrt(len(members))
            panel.fill_between(axis, mean - error, mean + error, color=color, alpha=0.25, linewidth=0)
    shown, summed = (keys.RADIUS, stored.value_name)[:: 1 if along == keys.RADIUS else -1]
    panel.set(
        xlabel=plain(stored.axis_label(shown)), ylabel=f"{_height_label(stored, k)}, integrated over {plain(summed)}"
    )
    panel.margins(x=0)
    if groupby is not None:
        side_legend(panel, list(labels.categories), colors, groupby)
    return finish(panel, show=show, ax=ax)


def _draw_map(panel: Axes, stored: Collection, values: np.ndarray, top: float, cmap: Any, *, signed: bool) -> AxesImage:
    (left, right), (low, high) = ((axis[0] - step(axis) / 2, axis[-1] + step(axis) / 2) for axis in stored.grid)
    top = top or 1.0
    panel.set(xlabel=plain(stored.axis_label(stored.value_name)), ylabel=stored.axis_label(keys.RADIUS))
    panel.grid(False)
    return panel.imshow(
        values.T,
        origin="lower",
        extent=(left, right, low, high),
        aspect="auto",
        interpolation="nearest",
        cmap=cmap or ("RdBu_r" if signed else "magma"),
        vmin=-top if signed else 0,
        vmax=top,
    )


def _height_label(stored: Collection, k: int) -> str:
    suffix = {None: "", "mean": " by chance", "excess": " above chance"}[stored.params.get("null")]
    return rf"$\lambda_{{{k}}}$ of $H_{stored.params['degree']}${suffix}"
