"""Which types are taken for which."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.ticker import EngFormatter, PercentFormatter

from .._checks import check_choice
from .._colors import UNASSIGNED, palette
from .._stats.tally import GOOD_RECALL
from ._common import axes, finish, plain, side_legend

if TYPE_CHECKING:
    from .._stats.tally import LabelScores

_MOST_ANNOTATED = 25
_MOST_CURVES = 18
_LARGEST_SIDE = 16


def confusion(
    scores: "LabelScores",
    *,
    normalize: str | None = "true",
    cmap: str | Colormap = "Blues",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the confusion matrix of scored labels.

    Parameters
    ----------
    scores
        The result of :func:`~topocell.tl.score_labels`.
    normalize
        ``"true"`` for shares of each true type, which puts the recall on the diagonal; ``"label"`` for shares of each
        label, and the precision; or `None` for counts.
    cmap
        The colour map.
    ax
        Where to draw.
    show
        Whether to show the figure; by default unless `ax` is given.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.fixed_bins(sdata)
    >>> tc.pl.confusion(tc.tl.score_labels(sdata, key="fixed_bins"), show=False).get_ylabel()
    'True type'
    """
    _check_result("scores", scores, "accuracy", "score_labels")
    check_choice("normalize", normalize, ("true", "label", None))
    counts = scores.confusion
    shown = {"true": counts.div(counts.sum(axis=1), axis=0), "label": counts / counts.sum(), None: counts}[normalize]
    caption = {"true": "Share of the true type", "label": "Share of the label", None: "Positions"}[normalize]
    side = _side(counts.shape[1])
    drawn = axes(ax, (side + 1, side))
    _heatmap(drawn, shown.fillna(0), caption, cmap, shares=normalize is not None)
    drawn.set_title(f"Accuracy {scores.accuracy:.1%}, balanced {scores.balanced_accuracy:.1%}")
    return finish(drawn, show=show, ax=ax)


def reference_check(
    check: Any,
    *,
    cmap: str | Colormap = "Blues",
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
) -> tuple[Axes, Axes]:
    """Draw which types of a reference are taken for which, and how their recall grows with depth.

    Of more than 18 types, those with the lowest recall get a colour and a name among the curves.

    Parameters
    ----------
    check
        The result of :func:`~topocell.tl.check_reference`.
    cmap
        The colour map of the matrix.
    ax
        Two axes to draw on.
    show
        Whether to show the figure; by default unless `ax` is given.

    Returns
    -------
    The axes of the matrix and of the curves.

    Examples
    --------
    >>> import topocell as tc
    >>> check = tc.tl.check_reference(tc.datasets.made_up_profiles(), depth=20)
    >>> matrix, curves = tc.pl.reference_check(check, show=False)
    """
    _check_result("check", check, "by_depth", "check_reference")
    if ax is not None and np.shape(np.array(ax, object)) != (2,):
        raise ValueError("ax must be two axes: one for the matrix and one for the curves.")
    side = _side(len(check.confusion))
    layout: dict[str, Any] = {"figsize": (side + 6.5, side), "width_ratios": [side - 1, 4], "layout": "constrained"}
    matrix, curves = plt.subplots(1, 2, **layout)[1] if ax is None else ax

    shown = check.confusion if check.confusion[UNASSIGNED].any() else check.confusion.drop(columns=UNASSIGNED)
    _heatmap(matrix, shown, "Share of the true type", cmap, shares=True)
    matrix.set_title(f"{check.n_genes:,} genes, {check.depth:,.0f} molecules a window")

    recall = check.per_type["recall"]
    named = recall.index[recall.rank(method="first") <= _MOST_CURVES]
    colors = dict(zip(named, palette(len(named)), strict=True))
    for name, curve in check.by_depth.items():
        curves.plot(curve.index, curve.to_numpy(), color=colors.get(name, "0.85"), zorder=2 if name in colors else 1)
    curves.axvline(check.depth, color="0.3", linestyle="--", linewidth=1)
    curves.axhline(GOOD_RECALL, color="0.3", linestyle=":", linewidth=1)
    curves.set(xscale="log", xlabel="Molecules a window", ylabel="Recall", ylim=(0, 1.02), title="Recall by depth")
    curves.xaxis.set_major_formatter("{x:,g}")
    curves.yaxis.set_major_formatter(PercentFormatter(1))
    side_legend(curves, list(colors), list(colors.values()))
    return finish((matrix, curves), show=show, ax=ax)


def _check_result(name: str, value: Any, attribute: str, function: str) -> None:
    if not hasattr(value, attribute):
        raise TypeError(f"{name} must be the result of tl.{function}, got {type(value).__name__}.")


def _side(n_types: int) -> float:
    return min(2.5 + 0.3 * n_types, _LARGEST_SIDE)


def _heatmap(ax: Axes, matrix: pd.DataFrame, caption: str, cmap: str | Colormap, *, shares: bool) -> None:
    values = matrix.to_numpy(float)
    image = ax.imshow(values, cmap=cmap, vmin=0, vmax=1 if shares else None, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=caption, shrink=0.7, format=PercentFormatter(1) if shares else None)
    ax.set_xticks(range(matrix.shape[1]), map(plain, matrix.columns), rotation=90, fontsize="small")
    ax.set_yticks(range(len(matrix)), map(plain, matrix.index), fontsize="small")
    ax.set(xlabel="Label", ylabel="True type")
    if matrix.shape[1] > _MOST_ANNOTATED:
        return
    dark = image.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
    for row, column in np.argwhere(values >= 0.005):
        value = values[row, column]
        text = f"{100 * value:.0f}" if shares else EngFormatter(sep="")(float(f"{value:.3g}"))
        color = "white" if dark[row, column] else "black"
        ax.text(column, row, text, color=color, ha="center", va="center", fontsize="small" if shares else "xx-small")
