"""Box plots of groups, and their radial profiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ... import get, tl
from ..._colors import palette
from ..._data.records import PARAMS, record_in
from ..._data.samples import Grouping, check_values, sample_means
from ..._data.spots.finding import renames_since
from ..._data.study import keys
from ..._data.study.cohort import Cohort, Design, naming, sections_of
from ..._data.study.patches import measured
from .._common import axes, finish, plain, side_legend

_MOST_STRIP_POINTS = 2000
_BOX: dict[str, Any] = {
    "widths": 0.6,
    "showfliers": False,
    "manage_ticks": False,
    "patch_artist": True,
    "medianprops": {"color": "black"},
}
_ROW_DOTS: dict[str, Any] = {"s": 7, "alpha": 0.4, "linewidths": 0}
_UNIT_DOTS: dict[str, Any] = {"s": 32, "edgecolors": "black"}


def compare_groups(
    table: pd.DataFrame,
    value: str,
    *,
    result: pd.DataFrame | bool | None = None,
    groupby: str = keys.CONDITION,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    within: str | bool | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw a box and a strip for each group, with marks of significance.

    The boxes and large dots are what is tested: the samples' means, if there are samples. Small dots are single rows.
    The marks are ``*`` for a significant difference, ``**`` and ``***`` for corrected p below 0.01 and 0.001, ``ns``
    for none, and ``too few`` where no test was possible.

    Parameters
    ----------
    table, groupby, groups, sample_key, within
        As in :func:`topocell.tl.compare_groups`.
    value
        The column to draw.
    result
        What :func:`topocell.tl.compare_groups` returned, for the marks. By default its default test of this column;
        `False` for no marks.
    ax, show
        The axes to draw on, and whether to show the figure; by default only a new one.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import pandas as pd, topocell as tc
    >>> table = pd.DataFrame({"condition": ["treated"] * 4 + ["control"] * 4, "IMMUNE": [9, 12, 8, 10, 2, 3, 1, 2]})
    >>> ax = tc.pl.compare_groups(table, "IMMUNE", show=False)
    """
    grouping = Grouping.of(table, groupby, groups, sample_key, within)
    check_values(table, value)
    if result is None and len(grouping.groups) > 1:
        result = tl.compare_groups(table, value, groupby=groupby, groups=groups, sample_key=sample_key, within=within)
    strata, n_groups = grouping.strata(table), len(grouping.groups)
    panel = axes(ax, (max(3.5, 1.5 + 0.8 * len(strata) * n_groups), 4.2))
    jitter, ticks, marks = np.random.default_rng(0), {}, []
    for number, (level, rows) in enumerate(strata):
        places = dict(zip(grouping.groups, number * (n_groups + 0.6) + np.arange(n_groups), strict=True))
        for (group, place), color in zip(places.items(), palette(n_groups), strict=True):
            units = grouping.units(rows, value, group).to_numpy()
            ticks[place] = f"{plain(group)}\nn = {len(units)}"
            panel.boxplot([units], positions=[place], boxprops={"facecolor": (color, 0.25)}, **_BOX)
            strips = [(units, _UNIT_DOTS if grouping.sample_key or len(units) <= 30 else _ROW_DOTS)]
            if grouping.sample_key:
                strips.insert(0, (rows.loc[rows[groupby] == group, value].astype(float), _ROW_DOTS))
            for heights, dots in strips:
                across = place + jitter.uniform(-0.2, 0.2, len(heights))
                panel.scatter(
                    across, heights, color=color, zorder=3, rasterized=len(heights) > _MOST_STRIP_POINTS, **dots
                )
        if level is not None:
            middle = np.mean(list(places.values()))
            panel.text(middle, 1.02, plain(level), transform=panel.get_xaxis_transform(), ha="center")
        if isinstance(result, pd.DataFrame):
            marks.append(_marks(result, value, grouping, level, places))
    _draw_marks(panel, marks)
    panel.set_xticks(list(ticks), list(ticks.values()), fontsize="small")
    panel.set(ylabel=plain(value), xlim=(-0.6, max(ticks, default=0) + 0.6))
    panel.spines[["top", "right"]].set_visible(False)
    return finish(panel, show=show, ax=ax)


def _marks(
    result: pd.DataFrame, value: str, grouping: Grouping, level: Any, places: dict[Any, float]
) -> list[tuple[float, float, str]]:
    """Return the ends and the text of each bracket, the shortest first."""
    rows = result[(result["value"] == value) & result["group"].isin(places) & result["reference"].isin(places)]
    strata = list(result.columns[1 : result.columns.get_loc("group")])
    if not len(rows) or strata != [grouping.within] * (grouping.within is not None):
        raise ValueError(f"result has no tests of {value!r} for these groups. Pass both calls the same options.")
    marks = []
    for _, row in (rows if level is None else rows[rows[grouping.within] == level]).iterrows():
        stars = "*" * (1 + int(row["p_adjusted"] < 0.01) + int(row["p_adjusted"] < 0.001))
        text = "too few" if np.isnan(row["p_adjusted"]) else stars if row["significant"] else "ns"
        left, right = sorted([places[row["group"]], places[row["reference"]]])
        marks.append((left, right, text))
    return sorted(marks, key=lambda mark: mark[1] - mark[0])


def _draw_marks(panel: Axes, marks: list[list[tuple[float, float, str]]]) -> None:
    low, high = panel.get_ylim()
    step = 0.08 * (high - low)
    for stratum in marks:
        for tier, (left, right, text) in enumerate(stratum):
            top = high + (tier + 0.3) * step
            panel.plot(
                [left, left, right, right], top - step * np.array([0.2, 0, 0, 0.2]), color="black", linewidth=0.8
            )
            panel.text((left + right) / 2, top, text, ha="center", va="bottom", fontsize="small")
    panel.set_ylim(low, high + step * (0.3 + max(map(len, marks), default=0)))


def ring_profile(
    cohort: Cohort,
    design: Design = None,
    *,
    groupby: str | None = None,
    groups: Sequence[Any] | None = None,
    kind: str | None = None,
    sample_key: str | bool | None = None,
    regions: str = keys.PATCHES,
    ring_key: str = keys.RING,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw each group's mean radial profile, with a band of one standard error over samples.

    Parameters
    ----------
    cohort, design, regions, key
        One section or many on which :func:`topocell.tl.ring_profile` has run, as in :func:`topocell.get.cohort_table`.
    groupby
        A column of that table. By default `condition` if there are several, or else `kind`.
    groups
        The groups to draw.
    kind
        Take only the patches of this kind. By default the structures, unless `groupby` is `kind`.
    sample_key
        As in :func:`topocell.tl.compare_groups`. With one sample in a group, the band is over its patches.
    ring_key
        The `key_added` of the ring check.
    ax, show
        The axes to draw on, and whether to show the figure; by default only a new one.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_cohort("ring", n_samples=1, size=420)["ring_1"]
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.patches(sdata, around="PODS", size=150)
    >>> tc.tl.ring_profile(sdata, cell_type="IMMUNE")
    >>> ax = tc.pl.ring_profile(sdata, show=False)
    """
    table = get.cohort_table(cohort, design, regions=regions, key=key)
    radius, profiles, signal = _profiles(cohort, design, regions, ring_key, key)
    if groupby is None:
        several = keys.CONDITION in table and table[keys.CONDITION].nunique() > 1
        groupby = keys.CONDITION if several else keys.KIND if keys.KIND in table else keys.SECTION
    if kind is None and groupby != keys.KIND and keys.STRUCTURE in list(table.get(keys.KIND, [])):
        kind = keys.STRUCTURE
    if kind is not None:
        table = table[table[keys.KIND] == Grouping.of(table, keys.KIND, [kind], False, False).groups[0]]
    grouping = Grouping.of(table, groupby, groups, sample_key, False)

    panel = axes(ax)
    curves = {}
    for group in grouping.groups:
        rows = table[table[groupby] == group]
        curves[group] = pd.DataFrame(profiles[rows.index])
        if grouping.sample_key is not None and rows[grouping.sample_key].nunique() > 1:
            curves[group] = sample_means(curves[group], rows[grouping.sample_key].to_numpy())
    draw_curves(panel, radius, curves, groupby)
    panel.set(xlabel="distance from the centre", ylabel=plain(signal), xlim=(0, None))
    return finish(panel, show=show, ax=ax)


def draw_curves(panel: Axes, x: np.ndarray, curves: dict[Any, pd.DataFrame], title: str | None) -> None:
    """Draw the mean of each group's rows, with a band of one standard error."""
    colors = palette(len(curves))
    for rows, color in zip(curves.values(), colors, strict=True):
        mean, error = rows.mean(), rows.sem()
        panel.plot(x, mean, color=color)
        panel.fill_between(x, mean - error, mean + error, color=color, alpha=0.25, linewidth=0)
    side_legend(panel, list(curves), colors, title)


def _profiles(
    cohort: Cohort, design: Design, regions: str, ring_key: str, key: str | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the longest axis of any section, every patch's profile on it, and what was measured."""
    found, signals = [], set()
    for name, slide in sections_of(cohort, design, key)[0].items():
        with naming(name):
            if not (table := measured(slide, regions)).n_obs:
                continue
            if not (record := record_in(table, ring_key, "ring_profile")):
                raise KeyError(f"There is no ring check under {ring_key!r}. Run tl.ring_profile first.")
        found += [(record[keys.RADIUS], profile) for profile in np.asarray(table.obsm[keys.ring_profile(ring_key)])]
        params = record[PARAMS]
        if params.get("channel") is not None:
            signals.add(f"mean {params['channel']}")
        else:
            renames = renames_since(slide.sdata, slide.regions_name(regions), record, "tl.ring_profile")
            signals.add("share of " + ", ".join(renames.get(label, label) for label in params["cell_type"]))
    if len(signals) > 1:
        raise ValueError(f"The sections' ring checks measured different things: {'; '.join(sorted(signals))}.")
    radius = max((axis for axis, _ in found), key=lambda axis: axis[-1])
    return radius, np.array([np.interp(radius - 1e-9, *pair, right=np.nan) for pair in found]), signals.pop()
