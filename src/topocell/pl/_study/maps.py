"""Cells and patches over the map of labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from ..._checks import check_integer, check_key
from ..._data.columns import names_of
from ..._data.landscapes import keys as landscapes
from ..._data.landscapes.stored import load
from ..._data.objects import linked_elements
from ..._data.records import PARAMS
from ..._data.spots import keys as names
from ..._data.study import keys
from ..._data.study.section import Section
from .._common import axes_grid, finish, plain, side_legend
from .._landscapes.maps import mph_landscape
from .._topact.maps import topact

if TYPE_CHECKING:
    from spatialdata import SpatialData

_MOST_OUTLINES = 20_000
_MOST_NAMES = 60
_DASHES: tuple[Any, ...] = ("solid", "dashed", "dotted", "dashdot")


def cells(
    sdata: "SpatialData",
    *,
    cell_types: str | Sequence[str] | None = None,
    crop: Sequence[float] | None = None,
    cells_key: str = keys.CELLS,
    key: str = names.DEFAULT,
    section: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **style: Any,
) -> Axes:
    """Draw the called cells' outlines and centroids over the map of labels.

    With more than 20,000 cells in view only the centroids are drawn.

    Parameters
    ----------
    sdata
        An object on which :func:`topocell.tl.cells` has run.
    cell_types
        Draw only these types.
    cells_key
        The table of cells.
    crop, key, section, ax, show, **style
        As in :func:`topact`.

    Returns
    -------
    The axes, in the element's units.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.cells(sdata)
    >>> ax = tc.pl.cells(sdata, show=False)
    """
    slide = Section(sdata, key, section)
    _, table, types, xy = found = slide.cells(cells_key, keys.CELL_TYPE)
    panel = topact(sdata, cell_types=cell_types, crop=crop, key=key, section=section, ax=ax, show=False, **style)
    panel.autoscale(False)
    chosen = np.ones(table.n_obs, bool) if cell_types is None else types.isin(names_of(cell_types))
    xy = xy[chosen]
    if keys.CELL_ID in table.obs and next(iter(linked_elements(table)), None) in sdata.shapes:
        polygons = slide.outlines(found)[chosen]
        visible = in_view(panel, polygons)
        xy = xy[visible]
        if len(xy) <= _MOST_OUTLINES:
            draw_outlines(panel, polygons[visible], linewidths=np.clip(14 / np.sqrt(len(xy) + 1), 0.15, 1))
    size = np.clip(1500 / (len(xy) + 1), 0.05, 8)
    panel.scatter(xy[:, 0], xy[:, 1], s=size, color="black", linewidths=0, rasterized=len(xy) > _MOST_OUTLINES)
    return finish(panel, show=show, ax=ax)


def patches(
    sdata: "SpatialData",
    *,
    regions: str = keys.PATCHES,
    cell_types: str | Sequence[str] | None = None,
    crop: Sequence[float] | None = None,
    key: str = names.DEFAULT,
    section: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **style: Any,
) -> Axes:
    """Draw the patches over the map of labels, with a style of line for each `kind`, and their names if few.

    Parameters
    ----------
    sdata
        An object labelled by :func:`topocell.tl.topact`.
    regions
        The name of a shapes element: the patches, or your own.
    cell_types, crop, key, section, ax, show, **style
        As in :func:`topact`.

    Returns
    -------
    The axes, in the element's units.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_cohort("ring", n_samples=1, size=420)["ring_1"]
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.patches(sdata, around="PODS", size=150)
    >>> ax = tc.pl.patches(sdata, cell_types=["PODS", "IMMUNE"], show=False)
    """
    shapes = Section(sdata, key, section).shapes(regions)
    panel = topact(sdata, cell_types=cell_types, crop=crop, key=key, section=section, ax=ax, show=False, **style)
    panel.autoscale(False)
    shapes = shapes[in_view(panel, shapes.geometry.to_numpy())]
    kinds = pd.Categorical(shapes[keys.KIND] if keys.KIND in shapes else [regions] * len(shapes))
    few, lines = len(shapes) <= _MOST_NAMES, []
    for code in np.unique(kinds.codes):
        dashes = _DASHES[code % len(_DASHES)]
        draw_outlines(
            panel, shapes.geometry.to_numpy()[kinds.codes == code], linestyles=dashes, linewidths=1.5 if few else 0.5
        )
        if code >= 0:
            lines.append(Line2D([], [], color="black", linestyle=dashes, label=str(kinds.categories[code])))
    if few:
        halo = [withStroke(linewidth=2, foreground="white")]
        for name, corner in zip(shapes.index, shapes.bounds.to_numpy()[:, :2], strict=True):
            place: dict[str, Any] = {"xytext": (2, -2), "textcoords": "offset points", "va": "top"}
            panel.annotate(plain(name), corner, fontsize="small", path_effects=halo, **place)
    if (legend := panel.get_legend()) is not None:
        names_shown = [text.get_text().replace(r"\$", "$") for text in legend.get_texts()] + [
            line.get_label() for line in lines
        ]
        side_legend(panel, names_shown, [*legend.legend_handles, *lines])
    return finish(panel, show=show, ax=ax)


def patch_gallery(
    sdata: "SpatialData",
    *,
    patches: Sequence[Any] | None = None,
    kind: str | None = None,
    n_patches: int = 6,
    cell_types: str | Sequence[str] | None = None,
    k: int = 1,
    ncols: int = 2,
    landscape_key: str = landscapes.DEFAULT_KEY,
    table_key: str | None = None,
    key: str = names.DEFAULT,
    section: Any = None,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
) -> np.ndarray:
    """Draw patches beside their landscapes, on one colour scale.

    Parameters
    ----------
    sdata
        An object on which :func:`topocell.tl.mph_landscape` has run with `regions`.
    patches
        The names of the patches. By default the `n_patches` with the highest landscapes.
    kind
        Choose among the patches of this kind only.
    cell_types
        The types to colour. By default those of the landscapes, and those that the patches were cut around.
    k
        Which landscape, counted from 1.
    ncols
        The number of patches in a row.
    landscape_key, table_key
        The landscapes' key in ``uns`` and, if several tables have it, the table.
    key, section, show
        As in :func:`topact`.
    ax
        Two axes for each patch.

    Returns
    -------
    The axes, with a row (map, landscape) for each patch.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_cohort("ring", n_samples=1, size=420)["ring_1"]
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.patches(sdata, around="PODS", size=150)
    >>> tc.tl.mph_landscape(sdata, cell_type="IMMUNE", regions="patches")
    >>> tc.pl.patch_gallery(sdata, show=False).shape
    (4, 2)
    """
    check_integer("n_patches", n_patches)
    check_integer("ncols", ncols)
    slide, stored = Section(sdata, key, section), load(sdata, landscape_key, table_key)
    if not all(stored.outlines):
        raise ValueError("These landscapes are not of patches. Run tl.mph_landscape with regions=.")
    clouds, heights = stored.clouds, stored.kth(k).max(axis=(1, 2))
    if patches is not None:
        chosen = [stored.position(name) for name in names_of(patches)]
    else:
        order = np.argsort(-heights, kind="stable")
        if kind is not None:
            check_key(
                "kind", kind, list(clouds[keys.KIND].unique()) if keys.KIND in clouds else [], "the patches' kinds"
            )
            order = order[clouds[keys.KIND].to_numpy()[order] == kind]
        chosen = order[:n_patches].tolist()
    if cell_types is None and stored.params.get("cell_type") is not None:
        table = sdata.tables.get(slide.beside(str(stored.params.get("regions")), "table"), AnnData())
        around = table.uns.get(keys.PATCHES, {}).get(PARAMS, {}).get("around", [])
        shown = names_of([*names_of(stored.params["cell_type"]), *around])
        cell_types = [name for name in shown if name in slide.result.labels] or None

    if not chosen:
        raise ValueError("patches is empty, so there is nothing to draw.")
    panels = axes_grid(ax, 2 * len(chosen), 2 * ncols, (3.1, 2.8)).reshape(-1, 2)
    for position, (left, right) in zip(chosen, panels, strict=True):
        outline = shapely.from_wkt(stored.outlines[position])
        if slide.result.box_of(outline.bounds).area:
            view: dict[str, Any] = {
                "crop": outline.bounds,
                "key": key,
                "section": section,
                "legend": False,
                "show": False,
            }
            topact(sdata, cell_types=cell_types, scalebar=position == chosen[0], ax=left, **view)
            draw_outlines(left, np.array([outline]), linewidths=1)
        title = str(clouds.index[position]) + (f": {clouds[keys.KIND].iloc[position]}" if keys.KIND in clouds else "")
        left.set(title=plain(title), xlabel="", ylabel="", xticks=[], yticks=[])
        scale: dict[str, Any] = {"k": k, "vmax": heights[chosen].max(), "key": landscape_key, "table_key": table_key}
        mph_landscape(sdata, cloud=position, ax=right, show=False, **scale)
        right.set_title(f"{clouds[landscapes.N_POINTS].iloc[position]:,} points")
    return finish(panels, show=show, ax=ax)


def in_view(ax: Axes, polygons: np.ndarray) -> np.ndarray:
    """Tell which polygons reach into the axes."""
    (left, right), (top, bottom) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
    x0, y0, x1, y1 = shapely.bounds(polygons).T
    return (x1 > left) & (x0 < right) & (y1 > top) & (y0 < bottom)


def draw_outlines(ax: Axes, polygons: np.ndarray, **style: Any) -> None:
    """Draw polygons in black, and leave the limits alone."""
    xy, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(polygons)), return_index=True)
    lines = np.split(xy, np.flatnonzero(np.diff(ring)) + 1)
    ax.add_collection(LineCollection(lines, colors="black", **style), autolim=False)
