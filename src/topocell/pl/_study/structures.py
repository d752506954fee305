"""Structures among their cells, and the profiles across their borders."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes

from ... import get
from ..._checks import check_key, examples
from ..._colors import NO_LABEL, palette
from ..._data.columns import label_text, names_of
from ..._data.samples import Grouping
from ..._data.study import keys
from ..._data.study.cohort import Design
from ..._data.study.structures import load_structures, stored_params, stored_tissues
from ..._data.study.tissues import Tissue, types_of
from .._common import axes, finish, plain, side_legend
from .._topact.canvas import scale_bar
from .groups import draw_curves
from .maps import draw_outlines

_OF_STRUCTURES = "#9fb4c7"
_MOST_VECTOR_POINTS = 5000


def structures(
    data: Any,
    *,
    section: Any = None,
    cell_types: str | Sequence[str] | None = None,
    structure: Any = None,
    structures_key: str = keys.STRUCTURES,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw a section's cells with the outlines of its structures, and their margins as dotted lines.

    Parameters
    ----------
    data, structures_key, key
        As in :func:`topocell.get.structures`. :func:`patches` draws the outlines over TopACT's spots.
    section
        The name of the section or image, if there are several.
    cell_types
        The types to colour. The structures' own are blue-grey, and all others grey.
    structure
        Show only the surroundings of the structure of this name.
    ax, show
        The axes to draw on, and whether to show the figure; by default only a new one.

    Returns
    -------
    The axes, in the units of ``obsm["spatial"]``.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement("ring", n_samples=1, shape="branched")
    >>> tc.tl.structures(adata, of="tumour")
    >>> ax = tc.pl.structures(adata, cell_types="immune", show=False)
    """
    tissues = stored_tissues(data, None, structures_key, key)[0]
    if section is None and len(tissues) > 1:
        raise ValueError(f"There are several sections. Choose one with section=: {examples(tissues, 10)}.")
    name = next(iter(tissues)) if section is None else label_text(section)
    check_key("section", name, list(tissues), "the sections")
    shown = types_of(tissues, [] if cell_types is None else cell_types)
    rule, polygons, names = load_structures(tissues[name], structures_key)
    if structure is not None:
        check_key("structure", label_text(structure), list(names), f"the structures of {name!r}")
    panel, of = axes(ax, (6.8, 5.5)), names_of(stored_params(data, structures_key)["of"])
    view = None
    if structure is not None:
        view = shapely.bounds(polygons[list(names).index(label_text(structure))]) + rule.width * np.r_[-2, -2, 2, 2]
    side_legend(panel, *draw_tissue(panel, tissues[name], polygons, rule.width, of, shown, view))
    panel.set_title(plain(name) * (len(tissues) > 1))
    return finish(panel, show=show, ax=ax)


def draw_tissue(
    panel: Axes, tissue: Tissue, polygons: np.ndarray, width: float, of: list[str], shown: list[str], view: Any = None
) -> tuple[list[str], list[str]]:
    """Draw a section within the bounds `view`, and return the names and colours for a legend."""
    xy, types = tissue.xy, tissue.types
    if view is None:
        everything = np.r_[xy, shapely.get_coordinates(polygons)]
        view = np.r_[everything.min(axis=0), everything.max(axis=0)] if len(everything) else np.r_[0, 0, 1, 1]
    visible = ((xy >= view[:2]) & (xy <= view[2:])).all(axis=1)
    size = np.clip(25_000 / (visible.sum() + 1), 0.05, 30)
    colors = ["#d62728", *(color for color in palette(len(shown) + 1)[1:] if color != "#d62728"), "#000000"]
    layers = [(~types.isin(of), NO_LABEL, size), (types.isin(of), _OF_STRUCTURES, size)]
    layers += [(types == name, color, max(1.5 * size, 3)) for name, color in zip(shown, colors, strict=False)]
    for chosen, color, area in layers:
        places = xy[visible & chosen]
        panel.scatter(
            places[:, 0], places[:, 1], s=area, color=color, linewidths=0, rasterized=len(places) > _MOST_VECTOR_POINTS
        )
    if len(polygons):
        draw_outlines(panel, polygons, linewidths=1)
        margins = shapely.union_all(shapely.buffer(polygons, width))
        draw_outlines(panel, np.array([margins]), linewidths=0.5, linestyles="dotted")
    panel.set(xlim=(view[0], view[2] + 1e-9), ylim=(view[3] + 1e-9, view[1]), aspect="equal", xticks=[], yticks=[])
    panel.add_artist(scale_bar(tissue.microns, ""))
    members = [examples(of, 3)] * bool(types.isin(of).any() and not set(of) <= set(shown))
    return [*shown, *members], [*colors[: len(shown)], *[_OF_STRUCTURES] * len(members)]


def infiltration(
    data: Any,
    design: Design = None,
    *,
    cell_types: str | Sequence[str],
    groupby: str | None = None,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    relative: bool = False,
    bins: Sequence[float] | None = None,
    structures_key: str = keys.STRUCTURES,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the density of types across the structures' borders, with a band of one standard error over samples.

    Parameters
    ----------
    data, design, bins, structures_key, key
        As in :func:`topocell.get.infiltration`.
    cell_types
        The type, or types. Each has its own curve or, with `groupby`, they are taken together.
    groupby, groups, sample_key
        As in :func:`topocell.tl.compare_groups`.
    relative
        Divide each sample's curve by its density over all the bands, which takes out abundance.
    ax, show
        The axes to draw on, and whether to show the figure; by default only a new one.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement(n_samples=2)
    >>> tc.tl.structures(adata, of="tumour")
    >>> ax = tc.pl.infiltration(adata, cell_types="immune", groupby="condition", show=False)
    """
    types = names_of(cell_types)
    table = get.infiltration(data, design, cell_types=types, bins=bins, structures_key=structures_key, key=key)
    grouping = Grouping.of(table, groupby or keys.CELL_TYPE, groups, sample_key, False)
    microns = next(iter(stored_tissues(data, design, structures_key, key)[0].values())).microns
    distances, curves = np.unique(table["distance"]), {}
    for group in grouping.groups:
        rows = table[table[grouping.groupby] == group]
        sums = rows.groupby([grouping.sample_key or keys.SECTION, "distance"], observed=True)[["n_cells", "area"]].sum()
        counts, areas = (pd.DataFrame(sums[column].unstack()).reindex(columns=distances) for column in sums)
        if areas.isna().any(axis=None):
            raise ValueError("The sections' margins differ in width. Pass bins=, or run tl.structures on the cohort.")
        areas = areas.where(areas > 0) / (len(types) if groupby else 1)
        usual = counts.sum(axis=1) / areas.sum(axis=1) if relative else 1e-6 * (microns or 1) ** 2
        curves[group] = (counts / areas).div(usual, axis=0)
    panel = axes(ax)
    draw_curves(panel, distances * (microns or 1), curves, groupby)
    panel.axvline(0, color="black", linewidth=0.8)
    what = "relative density" if relative else "cells in a mm²" if microns else "cells in 10⁶ square units"
    panel.set(xlabel=f"distance from the border{' (µm)' * bool(microns)}, negative inside", ylabel=what, ylim=(0, None))
    panel.set_title(plain(examples(types)) if groupby else "")
    return finish(panel, show=show, ax=ax)
