"""What a landscape measures: barcodes, the bifiltration and loops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.path import Path
from scipy.spatial import KDTree

from ... import tl
from ..._checks import check_integer, check_key, examples
from ..._colors import palette
from ..._data.landscapes import keys
from ..._data.landscapes.stored import Data, load
from .._common import axes, axes_grid, finish, plain, side_legend

_MAX_EDGES = 3_000
_TRIANGLES_A_PATH = 500
_BLUE, _ORANGE = palette(2)
_ABSENT = "#c8c8c8"


def barcode(
    data: "Data | pd.DataFrame",
    *,
    cloud: int | str | None = None,
    max_bars: int = 40,
    ax: Axes | None = None,
    show: bool | None = None,
    **line: Any,
) -> Axes:
    """Draw a barcode. A bar that never dies ends in an arrow.

    Parameters
    ----------
    data
        An object on which :func:`topocell.tl.mph_landscape` has run, or a table of bars from
        :func:`topocell.tl.barcode` or :func:`topocell.tl.persistence`.
    cloud
        The cloud's name or position. Not needed if there is only one.
    max_bars
        Draw only this many of the longest bars of each degree.
    ax
        The axes to draw in.
    show
        Whether to show the figure; by default, unless `ax` is given.
    **line
        The options of :func:`topocell.tl.barcode`, such as `codensity` or `through`.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud("noisy_ring")
    >>> tc.tl.mph_landscape(adata)
    >>> ax = tc.pl.barcode(adata, codensity=30, show=False)
    """
    check_integer("max_bars", max_bars)
    if not isinstance(data, pd.DataFrame):
        bars = tl.barcode(data, cloud=cloud, **line)
    elif line:
        raise TypeError(f"A table of bars is drawn as it is, so {examples(line)} cannot apply.")
    else:
        bars = _one_cloud(data, cloud)
    shown = bars.sort_values("persistence", ascending=False).groupby("degree").head(max_bars)
    shown = shown.sort_values(["degree", "birth", "death"])
    ends = shown[["birth", "death"]].to_numpy(float)
    right = 1.08 * ends[np.isfinite(ends)].max(initial=0) or 1.0
    rows, endless = np.arange(len(shown)), np.isinf(ends[:, 1])
    colors = np.array([_BLUE, _ORANGE])[shown["degree"].to_numpy(int)]

    panel = axes(ax)
    panel.hlines(rows, ends[:, 0], np.minimum(ends[:, 1], right), colors=list(colors), linewidth=2)
    panel.scatter(np.full(endless.sum(), right), rows[endless], c=list(colors[endless]), marker=">")
    count = f"{len(bars)} bars" if len(shown) == len(bars) else f"the {len(shown)} longest of {len(bars):,} bars"
    panel.set(xlabel=keys.RADIUS, ylabel=count, yticks=[], xlim=(0, 1.03 * right), title=plain(_line_title(bars.attrs)))
    panel.set_ylim(len(shown) + 0.5, -1.5)
    if degrees := sorted(set(shown["degree"])):
        side_legend(panel, [("clusters", "loops")[d] for d in degrees], [(_BLUE, _ORANGE)[d] for d in degrees])
    return finish(panel, show=show, ax=ax)


def _one_cloud(bars: pd.DataFrame, cloud: int | str | None) -> pd.DataFrame:
    if "cloud" not in bars:
        return bars
    names = list(bars["cloud"].astype("category").cat.categories if cloud is not None else bars["cloud"].unique())
    if cloud is None and len(names) > 1:
        raise ValueError(f"The table has the bars of {len(names)} clouds ({examples(names)}). Choose one with cloud=.")
    if not names:
        return bars
    name = cloud if isinstance(cloud, str) else names[cloud or 0]
    check_key("cloud", name, names, "the table of bars")
    chosen = bars[bars["cloud"] == name]
    chosen.attrs = {"cloud": name}
    return chosen


def _line_title(attrs: dict[Any, Any]) -> str:
    title = str(attrs.get("cloud", ""))
    if "codensity" in attrs:
        return f"{title}: {attrs['value_name']} ≤ {attrs['codensity']:.3g}"
    if "through" in attrs:
        return "{}: diagonal through {} {:.3g}, radius {:.3g}".format(title, attrs["value_name"], *attrs["through"])
    return title


def bifiltration(
    data: Data,
    *,
    cloud: int | str | None = None,
    codensities: Sequence[float] | None = None,
    radii: Sequence[float] | None = None,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> np.ndarray:
    """Draw a cloud's complex at several codensities (left to right) and radii (bottom to top).

    Each panel states its exact number of loops. To stay legible, it shades only the Delaunay triangles of the
    complex, and draws about 3,000 of its edges at most. Points that have yet to enter are grey.

    Parameters
    ----------
    data, cloud, show
        As in :func:`barcode`.
    codensities, radii
        The columns and the rows. By default, the codensities by which 30, 65, 90 and 100% of the points
        have entered, and three radii spread over the landscape's axis.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.
    ax
        An array of axes, radii × codensities.

    Returns
    -------
    That array of axes, with the largest radius in the first row.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud("noisy_ring")
    >>> tc.tl.mph_landscape(adata)
    >>> tc.pl.bifiltration(adata, show=False).shape
    (3, 4)
    """
    import shapely

    stored = load(data, key, table_key)
    position = stored.position(cloud)
    xy, values = stored.cloud_points(position)
    if codensities is None:
        entering = values if np.isfinite(values).any() else stored.codensity
        codensities = np.unique(np.quantile(entering, [0.3, 0.65, 0.9, 1])).tolist()
    columns = np.sort(codensities, None)
    rows = (np.quantile(stored.radius, [0.12, 0.35, 0.7]) if radii is None else np.sort(radii, None))[::-1]
    barcodes = [
        tl.barcode(data, cloud=position, codensity=value, degree=1, key=key, table_key=table_key) for value in columns
    ]
    panels = axes_grid(ax, len(rows) * len(columns), len(columns), (2.3, 2.4)).reshape(len(rows), -1)

    for column, (value, bars) in enumerate(zip(columns, barcodes, strict=True)):
        entered = xy[values <= value]
        mesh = shapely.delaunay_triangles(shapely.multipoints(entered))
        triangles = shapely.get_coordinates(mesh).reshape(-1, 4, 2)
        longest_sides = np.linalg.norm(np.diff(triangles, axis=1), axis=2).max(axis=1)
        for panel, radius in zip(panels[:, column], rows, strict=True):
            reach = min(radius, stored.max_edge)
            panel.add_collection(_shading(triangles[longest_sides <= reach, :3]), autolim=False)
            panel.add_collection(LineCollection(_edges(entered, reach), color=_BLUE, linewidth=0.3, alpha=0.35))
            _draw_points(panel, xy, values <= value, 0.35)
            n_loops = ((bars["birth"] <= radius) & (bars["death"] > radius)).sum()
            panel.set_title(f"{n_loops} loop{'' if n_loops == 1 else 's'}", fontsize="small")
            panel.set(xticks=[], yticks=[], ylabel=f"radius {radius:.3g}" if column == 0 else "")
        panels[-1, column].set_xlabel(plain(f"{stored.value_name} ≤ {value:.3g}"))
    return finish(panels, show=show, ax=ax)


def _shading(triangles: np.ndarray) -> PathCollection:
    """Return the triangles as a few compound paths, since a path for each is slow to make and to draw."""
    starts = range(0, len(triangles), _TRIANGLES_A_PATH)
    paths = [Path.make_compound_path_from_polys(triangles[start : start + _TRIANGLES_A_PATH]) for start in starts]
    return PathCollection(paths, color="#c6dbef", linewidth=0.3, rasterized=True)


def _edges(xy: np.ndarray, radius: float) -> list[np.ndarray]:
    """Return the edges among the points, or among a random part of them if there are too many."""
    tree = KDTree(xy)
    count = (tree.count_neighbors(tree, radius) - len(xy)) / 2
    if count > _MAX_EDGES:
        xy = np.random.default_rng(0).permutation(xy)[: int(len(xy) * np.sqrt(_MAX_EDGES / count))]
    return list(xy[KDTree(xy).query_pairs(radius, output_type="ndarray")])


def _draw_points(panel: Axes, xy: np.ndarray, entered: np.ndarray, scale: float) -> None:
    size = scale * np.clip(4_000 / max(len(xy), 1), 1, 16)
    for chosen, color in ((~entered, _ABSENT), (entered, "#222222")):
        panel.scatter(xy[chosen, 0], xy[chosen, 1], s=size, c=color, linewidths=0, zorder=3, rasterized=len(xy) > 5_000)
    panel.set_aspect("equal")
    panel.yaxis.set_inverted(True)  # as in an image of the tissue


def landscape_loop(
    data: Data,
    *,
    cloud: int | str | None = None,
    k: int = 1,
    at: tuple[float, float] | None = None,
    color: Any = "#d62728",
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw a cloud with the loop behind its landscape's peak, and name what it encloses. Sparser points are grey.

    Parameters
    ----------
    data, cloud, k, at, key, table_key
        As in :func:`topocell.tl.landscape_loop`.
    color
        The loop's colour.
    ax, show
        As in :func:`barcode`.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud("noisy_ring")
    >>> tc.tl.mph_landscape(adata)
    >>> ax = tc.pl.landscape_loop(adata, show=False)
    """
    loop = tl.landscape_loop(data, cloud=cloud, k=k, at=at, key=key, table_key=table_key)
    stored = load(data, key, table_key)
    xy, values = stored.cloud_points(stored.position(cloud))
    panel = axes(ax, (5, 5))
    _draw_points(panel, xy, values <= max(loop.attrs["codensity"], loop[keys.CODENSITY].max()), 1)
    panel.fill(loop["x"], loop["y"], facecolor=(color, 0.12), edgecolor=color, linewidth=1.8, zorder=2)
    title = "{cloud}: a loop from radius {birth:.3g} to {death:.3g}".format(**loop.attrs)
    if encloses := loop.attrs["encloses"]:
        title += "\naround " + examples((f"{count:,} {name}" for name, count in encloses.items()), 3)
    panel.set(xlabel="x", ylabel="y", title=plain(title))
    return finish(panel, show=show, ax=ax)
