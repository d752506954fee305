"""`pl.cell`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.transforms import Affine2D

from ..._affine import image_bounds
from ..._cells.evidence import damped
from ..._checks import check_integer, examples
from ..._data.columns import label_text
from ..._data.frames import finest, frames_of, shared_systems
from ..._data.inputs.images import channel_signal, image_with
from ..._data.records import PARAMS, keys_of, table_name
from ..._data.spots import keys as names
from ..._data.study import keys
from ..._data.study.molecules import elements_of, molecules_of, spot_counts
from ..._data.study.section import Section
from ..._data.transcripts.keys import COUNT, GENE, X, Y
from ..._spots.grid import Box
from .._common import axes, finish, plain
from .._topact.canvas import Canvas
from .maps import draw_outlines, in_view

if TYPE_CHECKING:
    from spatialdata import SpatialData

_FOR, _AGAINST, _NEITHER = "#d55e00", "#0072b2", "#999999"
_TELLING = 0.5  # nats of one molecule


def cell(
    sdata: "SpatialData",
    cell: int | str,
    *,
    n_genes: int = 6,
    image: str | bool | None = None,
    channel: int | str | None = None,
    cells_key: str = keys.CELLS,
    key: str = names.DEFAULT,
    section: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw one cell's molecules and outline, with the genes for and against its type.

    A real cell has several genes for its type, whose molecules gather within its outline. An unassigned cell is drawn
    with the type that was tested.

    Parameters
    ----------
    sdata
        An object on which :func:`topocell.tl.cells` has run.
    cell
        Its name in the table. Cell 12 is also ``12`` and ``"cell_12"``.
    n_genes
        The most genes to list on either side.
    image, channel
        What to draw underneath: by default the first channel of the first image that lies there. `False` is none.
    cells_key
        The table of cells.
    key, section, ax, show
        As in :func:`topact`.

    Returns
    -------
    The axes of the map, in the element's units. Those of the genes are its inset.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.cells(sdata)
    >>> ax = tc.pl.cell(sdata, 12, show=False)
    """
    check_integer("n_genes", n_genes)
    slide = Section(sdata, key, section)
    cells, result = slide.cells(cells_key, keys.CELL_TYPE), slide.result
    if keys.WEIGHTS not in cells.table.varm:
        raise KeyError(f"{table_name(cells.name)} holds no evidence for its types. Run tl.cells again.")
    row, polygons = _row(cells.table, cell), slide.outlines(cells)
    obs, record, outline = cells.table.obs.iloc[row], cells.table.uns[keys.CELLS], polygons[row]
    (left, top, right, bottom), labels = outline.bounds, list(record[names.LABELS])
    reach = max(right - left, bottom - top, np.sqrt(np.median(cells.table.obs[keys.AREA])))
    view = np.tile([(left + right) / 2, (top + bottom) / 2], 2) + reach * np.array([-1, -1, 1, 1])
    picture, box = _picture(slide, image, channel, view), result.box_of(tuple(view))

    # A store's points are in no order, and its spots are.
    exact = elements_of(result) and result.record[names.LAYOUT] != names.STORE
    canvas = Canvas.of(result, tuple(view), axes(ax, (8.5, 4.8)))
    molecules = pd.concat(molecules_of(result, box=box) if exact else [spot_counts(result, box)])
    weights = pd.Series(0.0, cells.table.var_names)
    if tested := obs[keys.CANDIDATE] in labels:
        weights[:] = cells.table.varm[keys.WEIGHTS][:, labels.index(obs[keys.CANDIDATE])]
    weights = weights.groupby(level=0).first().reindex(molecules[GENE].cat.categories, fill_value=0)

    panel = canvas.ax
    canvas.draw(np.zeros((*box.shape, 4)), scalebar=True, microns_per_unit=None)
    panel.set(xlim=view[[0, 2]], ylim=view[[3, 1]], anchor="W")
    if picture is not None:
        panel.imshow(picture[0], cmap="gray_r", alpha=0.7, extent=picture[1], transform=picture[2] + panel.transData)
    says = weights.to_numpy()[molecules[GENE].cat.codes]
    size = np.clip(6000 / (len(molecules) + 1), 3, 25) * np.sqrt(molecules[COUNT].to_numpy(float))
    for own, color, factor in (
        (abs(says) < _TELLING, _NEITHER, 0.4),
        (says <= -_TELLING, _AGAINST, 1),
        (says >= _TELLING, _FOR, 1),
    ):
        panel.scatter(molecules[X][own], molecules[Y][own], factor * size[own], color=color, linewidths=0)
    draw_outlines(panel, polygons[in_view(panel, polygons)], linewidths=0.5, alpha=0.4)
    draw_outlines(panel, polygons[[row]], linewidths=1.8)

    title = f"Cell {obs.name}: {names.UNASSIGNED if pd.isna(cells.types[row]) else cells.types[row]}"
    facts = f"{obs[keys.N_COUNTS]:,.0f} molecules"
    if tested:
        title += f" (not shown to be {obs[keys.CANDIDATE]})" * bool(obs[keys.Q_VALUE] > record[PARAMS]["fdr"])
        q_value = f"q = {obs[keys.Q_VALUE]:.2g}" if obs[keys.Q_VALUE] >= 1e-6 else "q < 1e-06"
        facts = f"{q_value}, purity {obs[keys.PURITY]:.0%}, {facts}"
    panel.set_title(plain(f"{title}\n{facts}"), fontsize="medium")
    inside = molecules[shapely.intersects_xy(outline, molecules[X], molecules[Y])]
    counts = inside.groupby(GENE, observed=True)[COUNT].sum()
    _genes(panel.inset_axes((1.08, 0, 0.45, 1)), counts, weights[counts.index] if tested else None, n_genes)
    return finish(panel, show=show, ax=ax)


def _row(table: AnnData, cell: Any) -> int:
    for name in (label_text(cell), label_text(cell).removeprefix("cell_")):
        if name in table.obs_names:
            return int(np.argmax(table.obs_names == name))
    raise KeyError(f"There is no cell {cell!r}. The cells are: {examples(table.obs_names) or 'none'}.")


def _picture(slide: Section, image: Any, channel: Any, view: np.ndarray) -> tuple[Any, Any, Affine2D] | None:
    """Return the pixels of an image within a view, their extent and their map to the view's units."""
    sdata, frames = slide.sdata, slide.result.frames
    if (image is None and channel is None) or image is True:
        runs = [names.Keys(key) for table in sdata.tables.values() for key in keys_of(table, names.DEFAULT)]
        own = tuple(name for run in runs for name in (run.details, run.planes))
        choices = [
            name
            for name, element in sdata.images.items()
            if not name.startswith(own)
            and shared_systems(frames_of(element), frames)
            and "z" not in finest(element).dims
        ]
    else:
        choices = [] if image is False else [image_with(sdata, image, channel)]
    for name in choices:
        read, extent, matrix, _ = channel_signal(sdata, name, 0 if channel is None else channel, frames)
        x0, x1, y0, y1 = map(int, image_bounds(np.linalg.inv(matrix), *view[[0, 2, 1, 3]]))
        if (box := Box(y0, y1, x0, x1).pad(2 + (x1 - x0) // 8).overlap(extent)).area:
            return read(box), (box.x0, box.x1, box.y1, box.y0), Affine2D(matrix)
    return None


def _genes(ax: Axes, counts: pd.Series, weights: pd.Series | None, n_genes: int) -> None:
    """Draw the genes with the most evidence or, without a type to test, the commonest."""
    if weights is None:
        shown, colors, label = counts.nlargest(2 * n_genes)[::-1], [_NEITHER], "molecules"
    else:
        evidence = (weights * damped(counts.to_numpy(float))).sort_values()
        shown, label = (
            pd.concat([evidence[evidence < 0][:n_genes], evidence[evidence > 0][-n_genes:]]),
            "against | for (nats)",
        )
        colors = [_FOR if value > 0 else _AGAINST for value in shown]
    ax.barh(range(len(shown)), shown.to_numpy(), color=colors or None)
    ax.set_yticks(range(len(shown)), [plain(f"{gene} ×{counts[gene]:g}") for gene in shown.index])
    ax.tick_params(labelsize="small", left=False, labelleft=False, labelright=True)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.set_xlabel(label)
