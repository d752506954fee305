"""What all plots share: axes, showing, colours and users' text."""

from collections.abc import Sequence
from typing import Any, TypeVar

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.patches import Patch

Drawn = TypeVar("Drawn")


def axes(ax: Axes | None, figsize: tuple[float, float] = (6, 4.5)) -> Axes:
    """Return the caller's axes, or those of a new figure."""
    return ax if ax is not None else plt.subplots(figsize=figsize, layout="constrained")[1]


def finish(drawn: Drawn, *, show: bool | None, ax: object) -> Drawn:
    """Show the figure if asked to, or by default if the caller passed no `ax`, and return what was drawn."""
    if show or (show is None and ax is None):
        plt.show()
    return drawn


def plain(text: Any) -> str:
    """Keep a user's name from being read as mathtext."""
    return str(text).replace("$", r"\$")


def side_legend(ax: Axes, names: Sequence[Any], colors: Sequence[Any], title: str | None = None) -> Legend:
    """Put a legend of colour patches to the right of the axes."""
    handles = [Patch(facecolor=color) for color in colors]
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
    return legend
