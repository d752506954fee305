"""What all plots share: axes, showing, colours and users' text."""

from collections.abc import Sequence
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.patches import Patch

Drawn = TypeVar("Drawn")

_OURS = "topocell"
_LEGEND_INCHES = 1.2  # that a figure's size allows for


def axes(ax: Axes | None, figsize: tuple[float, float] = (6, 4.5)) -> Axes:
    """Return the caller's axes, or those of a new figure."""
    if ax is None:
        figure, ax = plt.subplots(figsize=figsize, layout="constrained")
        figure.set_gid(_OURS)
    return ax


def axes_grid(ax: Any, count: int, ncols: int, size: tuple[float, float]) -> np.ndarray:
    """Return the caller's `count` axes, or those of a new figure in rows of `ncols`, each of about this size."""
    if ax is None:
        ncols = min(count, ncols)
        nrows = -(-count // ncols)
        figure = plt.figure(figsize=(size[0] * ncols, size[1] * nrows), layout="constrained")
        grid = figure.add_gridspec(nrows, ncols)
        ax = [figure.add_subplot(grid[number]) for number in range(count)]
    if (panels := np.ravel(np.asarray(ax, object))).size != count:
        raise ValueError(f"ax must hold one axes for each of the {count} panels, got {panels.size}.")
    return panels


def finish(drawn: Drawn, *, show: bool | None, ax: object) -> Drawn:
    """Show the figure if asked to, or by default if the caller passed no `ax`, and return what was drawn."""
    if show or (show is None and ax is None):
        plt.show()
    return drawn


def plain(text: Any) -> str:
    """Keep a user's name from being read as mathtext."""
    return str(text).replace("$", r"\$")


def side_legend(ax: Axes, names: Sequence[Any], colors: Sequence[Any], title: str | None = None) -> Legend:
    """Put a legend of colours, or of lines, to the right of the axes. A figure of ours grows to hold it."""
    handles = [color if isinstance(color, Artist) else Patch(facecolor=color) for color in colors]
    legend = ax.legend(
        handles,
        ["name"] * len(handles),
        title=None if title is None else plain(title),
        loc="center left",
        bbox_to_anchor=(1.02, 0.5),
        frameon=False,
        fontsize="small",
        ncols=1 + (len(handles) - 1) // 24,
    )
    # Set afterwards, because matplotlib drops labels that start with an underscore.
    for label, name in zip(legend.get_texts(), names, strict=True):
        label.set_text(plain(name))
    if isinstance(figure := ax.figure, Figure) and figure.get_gid() == _OURS:
        extra = legend.get_window_extent().width / figure.dpi - _LEGEND_INCHES
        figure.set_figwidth(figure.get_figwidth() + max(extra, 0))
    return legend
