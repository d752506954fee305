"""Events on pairs of channels: the quality checks, and a population against the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from ..._checks import check_integer, check_key
from ..._colors import palette
from ..._cytometry.scores import telling_markers
from ..._data.columns import label_text, names_of
from ..._data.cytometry import keys
from ..._data.cytometry.events import clustered_markers, groups, marker_values, members, passed
from ..._data.cytometry.populations import nearest_of
from ..._data.cytometry.quality import REASONS, Channels
from ..._data.records import find, record_in
from .._common import axes_grid, finish, plain

_GREYS = LinearSegmentedColormap.from_list("events", ["0.82", "0.25"])
_OWN, _RIVAL = "#d62728", "#1f77b4"
_BINS, _MAX_DOTS, _MAX_SAMPLE_NAMES = 110, 4000, 30


def _limits(*groups: np.ndarray) -> tuple[float, float]:
    """Return a range that shows nearly all events of each group."""
    ends = np.array([np.quantile(group, [0.001, 0.999]) for group in groups if len(group)])
    low, high = ends.min(), ends.max()
    margin = 0.05 * (high - low) or 0.5
    return low - margin, high + margin


def _biaxial(ax: Axes, x: np.ndarray, y: np.ndarray, chosen: np.ndarray, color: str, names: Sequence[str]) -> None:
    """Draw the density of the events in grey, and the chosen ones as dots on top."""
    limits = _limits(x, x[chosen]), _limits(y, y[chosen])
    counts = np.histogram2d(x[~chosen], y[~chosen], _BINS, limits)[0].T
    shown, norm = np.ma.masked_equal(counts, 0), LogNorm(1, max(counts.max(), 2))
    ax.imshow(shown, _GREYS, norm, aspect="auto", origin="lower", extent=(*limits[0], *limits[1]))
    rows = np.flatnonzero(chosen)[:: 1 + chosen.sum() // _MAX_DOTS]
    ax.scatter(x[rows], y[rows], s=float(np.clip(1500 / max(len(rows), 1), 1.5, 14)), color=color, linewidths=0)
    ax.set(xlim=limits[0], ylim=limits[1], xlabel=plain(names[0]), ylabel=plain(names[1]))
    ax.tick_params(labelsize="small")


def backgate(
    adata: AnnData,
    population: Any,
    *,
    key: str = keys.POPULATION,
    markers: Sequence[str] | None = None,
    n_markers: int = 6,
    layer: str | None = None,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
) -> np.ndarray:
    """Show a population among all events, on the markers that set it apart.

    The upper row has a biaxial plot for each two markers, and one of scatter or DNA if there is any. The lower row has
    a histogram of each marker, with the nearest larger population for comparison.

    Parameters
    ----------
    adata
        Clustered or gated events.
    population
        A label, or a list of labels to show as one.
    key
        The column of `obs` with the labels.
    markers
        The markers to show. By default each is the one that best rules out the events that the earlier ones leave.
    n_markers
        How many markers to choose.
    layer
        The layer to show instead of `X`.
    ax, show
        As in :func:`topocell.pl.embedding`, with one axes for each panel.

    Returns
    -------
    numpy.ndarray
        The axes of the biaxial plots, then those of the histograms.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(np.repeat([[0, 0], [3, 3]], [500, 20], axis=0), 0.3))
    >>> adata.obs["gate"] = ["other"] * 500 + ["stem"] * 20
    >>> len(tc.pl.backgate(adata, "stem", key="gate", show=False))
    3
    """
    check_integer("n_markers", n_markers)
    events = passed(adata, key)
    own, rival = members(events, key, population, "key"), nearest_of(events, key, population)
    values, names = marker_values(events, layer, clustered_markers(adata, key, markers))
    shown = list(range(len(names))) if markers is not None else telling_markers(values, own, n_markers)
    # An odd marker out is drawn against the first.
    pairs = list(zip(shown[::2], [*shown[1::2], shown[0]], strict=False)) if len(shown) > 1 else []
    planes = [(values[:, i], values[:, j], (names[i], names[j])) for i, j in pairs]
    found = Channels(events, with_x=False)
    if (size := found.size()) and (side := found.side()) and np.isfinite(found[size] + found[side]).all():
        planes.append((found[size], found[side], (size, side)))

    panels = axes_grid(ax, len(planes) + len(shown), 1, (1, 1)) if ax is not None else _rows(len(planes), len(shown))
    for panel, (x, y, titles) in zip(panels, planes, strict=False):
        _biaxial(panel, x, y, own, _OWN, titles)
    name = ", ".join(names_of(population))
    curves = [("all others", ~own, "0.8"), (name, own, _OWN)]
    if rival is not None:
        curves.insert(1, (f"nearest: {rival}", members(events, key, rival), _RIVAL))
    for panel, j in zip(panels[len(planes) :], shown, strict=True):
        limits = _limits(values[:, j], values[own, j])
        for label, rows, color in curves:
            counts, edges = np.histogram(values[rows, j], int(np.clip(3 * np.sqrt(rows.sum()), 20, 60)), limits)
            panel.stairs(
                counts / np.maximum(counts.max(), 1), edges, color=color, fill=color == "0.8", label=f" {plain(label)}"
            )
        panel.set(xlabel=plain(names[j]), yticks=[], xlim=limits)
        panel.tick_params(labelsize="small")
        panel.spines[["left", "top", "right"]].set_visible(False)
    if ax is None:
        figure = panels[0].figure.figure
        figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        figure.suptitle(plain(f"{key} {name}: {own.sum():,} events, {100 * own.mean():.2g}%"))
    return finish(panels, show=show, ax=ax)


def _rows(n_planes: int, n_histograms: int) -> np.ndarray:
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(max(3.2 * n_planes, 1.7 * n_histograms, 4), 5), layout="constrained")
    counts = [n for n in (n_planes, n_histograms) if n]
    rows = figure.subfigures(len(counts), 1, squeeze=False, height_ratios=[2, 1][: len(counts)])[:, 0]
    return np.concatenate([np.ravel(row.subplots(1, n)) for row, n in zip(rows, counts, strict=True)])


def qc(adata: AnnData, *, sample: Any = None, ax: Sequence[Axes] | None = None, show: bool | None = None) -> np.ndarray:
    """Show each decision of :func:`topocell.pp.qc`, and what each sample lost.

    A panel has the events that reached its check, with those that failed it in colour and each sample's bound as a
    line. Stains are on an arcsinh scale.

    Parameters
    ----------
    adata
        Events after :func:`topocell.pp.qc`.
    sample
        The sample to show. By default all together, but for the flow over time, which is that of the least stable.
    ax, show
        As in :func:`topocell.pl.embedding`, with one axes for each check that was made and one for the samples.

    Returns
    -------
    numpy.ndarray
        The axes.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(0, 50, (500, 2)))
    >>> adata.obs["FSC-A"] = np.random.default_rng(1).normal(80_000, 6000, 500)
    >>> tc.pp.qc(adata)
    >>> axes = tc.pl.qc(adata, show=False)
    """
    find(adata, keys.QC, "qc", what="result of pp.qc")
    table = record_in(adata, keys.QC, "qc").get("table", pd.DataFrame(columns=["sample", "reason"]))
    verdicts, found = groups(adata, keys.QC), Channels(adata)
    samples = groups(adata, keys.SAMPLE) if keys.SAMPLE in adata.obs else pd.Categorical(["all"] * adata.n_obs)
    remaining = np.ones(adata.n_obs, bool)
    if sample is not None:
        check_key("sample", sample := label_text(sample), samples.categories, f"adata.obs[{keys.SAMPLE!r}]")
        remaining, table = np.asarray(samples == sample), table[table["sample"] == sample]
    reasons = [reason for reason in REASONS if reason in set(table["reason"])]
    colors = dict(zip(REASONS, palette(len(REASONS)), strict=True))
    panels, total = axes_grid(ax, len(reasons) + 1, 3, (3.9, 3.3)), remaining.sum()
    for panel, reason in zip(panels, reasons, strict=False):
        made, failed = table[table["reason"] == reason], np.asarray(verdicts == reason) & remaining
        worst, rows = made.loc[made["n_failed"].idxmax()], remaining.copy()
        title = f"{reason}: {failed.sum() / total:.1%}"
        if reason == "unstable" and len(made) > 1 and worst["sample"] in samples.categories:
            rows, title = rows & np.asarray(samples == worst["sample"]), f"{title} (shown: {worst['sample']})"
        if {worst["x"], worst["y"]} <= found.labels.keys():
            rows &= np.isfinite(found[worst["x"]] + found[worst["y"]])
            (x, scale), (y, _) = (_scaled(found, worst[axis], rows) for axis in "xy")
            _biaxial(panel, x, y, failed[rows], colors[reason], [worst["x"], worst["y"]])
            for bound in filter(np.isfinite, [*made["low"], *made["high"]]):
                panel.axvline(np.arcsinh(bound / scale) if scale else bound, color="black", linewidth=0.6)
            panel.locator_params(nbins=5)
        panel.set_title(plain(title), fontsize="medium")
        remaining &= ~failed
    _losses(panels[-1], pd.crosstab(samples, verdicts, normalize="index"), colors)
    return finish(panels, show=show, ax=ax)


def _scaled(found: Channels, name: str, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a channel's values as they are drawn, and their cofactor, or 0 for a linear scale."""
    values = found[name][rows]
    if found.kinds[name] in ("scatter", "time", "pulse shape"):
        return values, 0
    return np.arcsinh(values / (cofactor := found.cofactor(values))), cofactor


def _losses(ax: Axes, shares: pd.DataFrame, colors: dict[str, str]) -> None:
    left = np.zeros(len(shares))
    for reason in shares.columns:
        color = colors.get(reason, "0.8" if reason == keys.PASS else "black")
        ax.barh(range(len(shares)), 100 * shares[reason], left=left, color=color, label=plain(reason))
        left = left + 100 * shares[reason].to_numpy()
    named = shares.index if len(shares) <= _MAX_SAMPLE_NAMES else []
    ax.set_yticks(range(len(named)), [plain(name) for name in named], fontsize="x-small")
    ax.set(xlim=(0, 100), xlabel="% of events", ylim=(len(shares) - 0.5, -0.5))
    ax.legend(fontsize="x-small", ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
