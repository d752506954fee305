"""Maps of the labels, their confidence and the deciding radius."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba_array

from ..._data.spots import keys as names
from ..._data.spots.finding import open_result
from .._common import finish, plain, side_legend
from .canvas import Canvas

if TYPE_CHECKING:
    from spatialdata import SpatialData

_UNKNOWN_COLOR = "#222222"


def topact(
    data: "SpatialData | AnnData",
    *,
    cell_types: str | Sequence[str] | None = None,
    crop: Sequence[float] | None = None,
    section: str | None = None,
    key: str = names.DEFAULT,
    legend: bool = True,
    scalebar: bool = True,
    microns_per_unit: float | None = None,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the map of cell types.

    Unassigned spots are grey, spots that fit no type are black and the glass is left clear. Colours come from
    ``uns["topact_colors"]``. A slide more than 2,000 spots wide is thinned; crop it to see every spot.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store.
    cell_types
        Colour only these types, and the rest of the tissue grey.
    crop
        ``(x_min, y_min, x_max, y_max)`` in the element's units.
    section
        Which section, for a table of bins that holds several.
    key
        The `key_added` of the run.
    legend, scalebar
        Whether to draw them.
    microns_per_unit
        For the scale bar, if the reader did not record it. Without either, the bar is in the element's units.
    title
        The title.
    ax
        The axes to draw on.
    show
        Whether to show the figure; by default only a new one.

    Returns
    -------
    The axes, in the element's units.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> ax = tc.pl.topact(sdata, cell_types=["PT", "ENDO"], crop=(0, 0, 60, 60), show=False)
    """
    result = open_result(data, key, section)
    chosen = result.numbers_of(cell_types)
    canvas = Canvas.of(result, crop, ax)
    *type_colors, grey = result.colors
    entries = [(result.labels[number], type_colors[number]) for number in chosen]
    entries.append((names.UNASSIGNED if cell_types is None else "other", grey))

    entry_of_value = np.full(len(result.labels) + 1, len(chosen), np.int16)
    entry_of_value[np.array(chosen, int) + 1] = np.arange(len(chosen))
    image = entry_of_value[canvas.raster("label")]
    # In format 1, tissue that the reference lacks has a flag and no type.
    flagged = names.TYPES not in result.record and len(result.record.get(names.UNKNOWN, {}).get("gene", []))
    if cell_types is None and flagged:
        image[canvas.raster("unknown") > 0] = len(entries)
        entries.append(("fits no type", _UNKNOWN_COLOR))
    image[~canvas.raster("tissue")] = len(entries)
    labels, colors = zip(*entries, strict=True)
    palette = np.rint(255 * to_rgba_array([*colors, (1, 1, 1, 0)])).astype(np.uint8)
    canvas.draw(palette[image], scalebar=scalebar, microns_per_unit=microns_per_unit, interpolation="auto")
    if legend:
        side_legend(canvas.ax, labels, colors)
    canvas.ax.set_title(plain(title or ""))
    return finish(canvas.ax, show=show, ax=ax)


def topact_score(
    data: "SpatialData | AnnData",
    *,
    crop: Sequence[float] | None = None,
    section: str | None = None,
    key: str = names.DEFAULT,
    cmap: str = "viridis",
    scalebar: bool = True,
    microns_per_unit: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the map of each spot's confidence, ``obs["topact_score"]``.

    Parameters
    ----------
    data, crop, section, key, scalebar, microns_per_unit, ax, show
        As in :func:`~topocell.pl.topact`.
    cmap
        A matplotlib colour map.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> ax = tc.pl.topact_score(sdata, show=False)
    """
    canvas = Canvas.of(open_result(data, key, section), crop, ax)
    scores = np.ma.masked_array(canvas.raster("score"), ~canvas.raster("tissue"))
    image = canvas.draw(scores, scalebar=scalebar, microns_per_unit=microns_per_unit, cmap=cmap, vmin=0, vmax=1)
    canvas.ax.figure.colorbar(image, ax=canvas.ax, label="confidence", shrink=0.7)
    return finish(canvas.ax, show=show, ax=ax)


def topact_radius(
    data: "SpatialData | AnnData",
    *,
    crop: Sequence[float] | None = None,
    section: str | None = None,
    key: str = names.DEFAULT,
    cmap: str = "plasma",
    scalebar: bool = True,
    microns_per_unit: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the map of the radius that decided each label, ``obs["topact_radius"]``. Unassigned spots are left clear.

    Parameters
    ----------
    data, crop, section, key, scalebar, microns_per_unit, ax, show
        As in :func:`~topocell.pl.topact`.
    cmap
        A matplotlib colour map.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> ax = tc.pl.topact_radius(sdata, show=False)
    """
    canvas = Canvas.of(open_result(data, key, section), crop, ax)
    radii = canvas.result.radii
    windows = np.ma.masked_array(np.searchsorted(radii, canvas.raster("radius")), canvas.raster("label") == 0)
    colors = ListedColormap(colormaps[cmap](np.linspace(0, 0.9, len(radii))))
    image = canvas.draw(
        windows, scalebar=scalebar, microns_per_unit=microns_per_unit, cmap=colors, vmin=-0.5, vmax=len(radii) - 0.5
    )
    bar = canvas.ax.figure.colorbar(image, ax=canvas.ax, label="deciding radius (spots)", shrink=0.7)
    bar.set_ticks(range(len(radii)), labels=[str(radius) for radius in radii])
    return finish(canvas.ax, show=show, ax=ax)
