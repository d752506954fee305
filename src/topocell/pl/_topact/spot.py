"""One spot's confidence matrix."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ..._checks import check_key
from ..._data.records import SPATIAL
from ..._data.spots import keys as names
from ..._data.spots.finding import open_result
from ..._spots.grid import Box
from .._common import axes, finish, plain

if TYPE_CHECKING:
    from spatialdata import SpatialData


def spot_confidence(
    data: "SpatialData | AnnData",
    spot: str | Sequence[float],
    *,
    section: str | None = None,
    key: str = names.DEFAULT,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw one spot's confidence in each type at each radius, with a frame on the label and its deciding radius.

    Parameters
    ----------
    data, section, key, ax, show
        As in :func:`~topocell.pl.topact`.
    spot
        A position ``(x, y)`` in the element's units, or the name of a row of the table.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=60)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> ax = tc.pl.spot_confidence(sdata, (30, 20), show=False)
    """
    result = open_result(data, key, section)
    keys = result.keys
    if isinstance(spot, str):
        check_key("spot", spot, result.table.obs_names, "the table's rows")
        table = result.table[spot]
    elif np.shape(spot) == (2,):
        row, column = (int(value[0]) for value in result.pixels(np.array([spot], float)))
        table = result.spots(Box(row, row + 1, column, column + 1).overlap(result.box))
    else:
        raise ValueError(f"spot must be a position (x, y) or the name of a row, got {spot!r}.")
    if not table.n_obs:
        raise ValueError(f"There is no spot of the tissue at {spot!r}.")
    if keys.confidence not in table.obsm:
        raise KeyError("The store has no confidence matrices. Run tl.topact with keep_confidence=True.")

    matrix, obs = np.asarray(table.obsm[keys.confidence][0], float).T, table.obs.iloc[0]
    drawn = axes(ax, (3.5 + 0.4 * matrix.shape[1], 1.6 + 0.3 * len(matrix)))
    image = drawn.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for t, r in np.argwhere(matrix >= 0.05):
        drawn.text(
            r,
            t,
            f"{matrix[t, r]:.2f}",
            ha="center",
            va="center",
            size="x-small",
            color="w" if matrix[t, r] > 0.6 else "k",
        )
    if obs[keys.candidate] in result.cell_types and not np.isnan(obs[keys.radius]):
        corner = result.radii.index(int(obs[keys.radius])) - 0.5, result.cell_types.index(obs[keys.candidate]) - 0.5
        drawn.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="#d62728", linewidth=2, clip_on=False))
    drawn.set_xticks(range(len(result.radii)), [str(radius) for radius in result.radii])
    drawn.set_yticks(range(len(matrix)), [plain(name) for name in result.type_names])
    x, y = np.asarray(table.obsm[SPATIAL])[0, :2]
    drawn.set(xlabel="radius (spots)", title=f"({x:.7g}, {y:.7g}): {plain(obs[keys.label])}")
    drawn.figure.colorbar(image, ax=drawn, label="confidence")
    return finish(drawn, show=show, ax=ax)
