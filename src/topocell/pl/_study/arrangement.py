"""The overview of `tl.compare_arrangement`, and the tissue behind each of its rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from ..._cells.structures import Rule
from ..._checks import check_key, check_positive
from ..._data.columns import label_text
from ..._data.records import PARAMS
from ..._data.study import keys
from ..._data.study.structures import outlines_by
from ..._data.study.tissues import tissues_of
from .._common import axes, axes_grid, finish, plain, side_legend
from .groups import compare_groups
from .structures import draw_tissue

_LARGEST_EFFECT = 3


def compare_arrangement(
    result: pd.DataFrame, *, fdr: float = 0.05, ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Draw every type's effect in every measure, with the clearest types first.

    A dot's colour is the effect, and its size grows as the q-value falls. Findings have a black rim, and a dash marks
    what could not be tested. Of more than two groups, the colour is the effect's size, and each finding names its pair.

    Parameters
    ----------
    result
        What :func:`topocell.tl.compare_arrangement` returned, or some of its rows.
    fdr
        The largest q-value of a finding.
    ax, show
        The axes to draw on, and whether to show the figure; by default only a new one.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement(n_samples=3)
    >>> ax = tc.pl.compare_arrangement(tc.tl.compare_arrangement(adata, "condition", around="tumour"), show=False)
    """
    _check(result)
    check_positive("fdr", fdr)
    types = pd.Index(result.sort_values("p_value", kind="stable")["cell_type"].unique())
    measures = pd.Index([name for name in keys.MEASURES if name in set(result["measure"])])
    tested = result["q_value"].notna().to_numpy()
    pairs = result.loc[tested, ["group", "reference"]].drop_duplicates()
    panel = axes(ax, (3.2 + 0.62 * len(measures), max(3, 1.6 + (0.3 + 0.12 * (len(pairs) > 1)) * len(types))))
    x, y = measures.get_indexer(result["measure"]), types.get_indexer(result["cell_type"])
    rows, found = result[tested], (result["q_value"] <= fdr).to_numpy()
    # Groups without spread have no finite effect.
    effects, signed = rows["effect"].fillna(_LARGEST_EFFECT * np.sign(rows["difference"])), len(pairs) == 1
    dots = panel.scatter(
        x[tested],
        y[tested],
        s=25 + 70 * np.minimum(-np.log10(rows["q_value"].clip(1e-300)), 3),
        c=effects if signed else effects.abs(),
        cmap="RdBu_r" if signed else "Reds",
        norm=Normalize(-_LARGEST_EFFECT * signed, _LARGEST_EFFECT),
        edgecolors=np.where(found[tested], "black", "#cccccc").tolist(),
        linewidths=np.where(found[tested], 1.5, 0.5).tolist(),
    )
    panel.scatter(x[~tested], y[~tested], marker="_", color="#bbbbbb", linewidths=1)
    label = "effect (Hedges' g)"
    if signed:
        label += "\nhigher in {1}  ←  →  higher in {0}".format(*map(plain, pairs.iloc[0]))
    else:
        for number in np.flatnonzero(found):
            row = result.iloc[number]
            names = [plain(row["group"]), plain(row["reference"])][:: 1 if row["difference"] > 0 else -1]
            place: dict[str, Any] = {"xytext": (0, -9), "textcoords": "offset points", "ha": "center", "va": "top"}
            panel.annotate(" >\n".join(names), (x[number], y[number]), fontsize=6, **place)
    bar = panel.figure.colorbar(
        dots, ax=panel, extend="both" if signed else "max", shrink=min(1, 12 / len(types)), aspect=30
    )
    bar.set_label(label, fontsize="small")
    panel.set_xticks(range(len(measures)), measures, rotation=40, ha="right", rotation_mode="anchor")
    panel.set_yticks(range(len(types)), list(map(plain, types)))
    panel.set(xlim=(-0.7, len(measures) - 0.3), ylim=(len(types) - 0.2, -0.7))
    panel.set_title(f"{found.sum()} of {tested.sum()} tests have q ≤ {fdr:g} (black rims)", fontsize="medium")
    return finish(panel, show=show, ax=ax)


def arrangement(
    data: Any,
    result: pd.DataFrame,
    *,
    cell_type: str | None = None,
    measure: str | None = None,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
) -> np.ndarray:
    """Draw one row of a comparison: each patient's value, and a typical image of each of its two groups.

    Parameters
    ----------
    data, result
        What :func:`topocell.tl.compare_arrangement` was given, and what it returned.
    cell_type, measure
        The row. Of those that fit, the one with the least p-value is drawn.
    ax, show
        Three axes to draw on, and whether to show the figure; by default only a new one.

    Returns
    -------
    The axes: the values, the reference's image and the group's.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement(n_samples=3)
    >>> result = tc.tl.compare_arrangement(adata, "condition", around="tumour")
    >>> tc.pl.arrangement(adata, result, cell_type="immune", measure="enclosure", show=False).shape
    (3,)
    """
    _check(result)
    if "values" not in result.attrs:
        raise ValueError("result has lost its attrs, as in a CSV file. Run tl.compare_arrangement again.")
    rows, params, rule = result, result.attrs[PARAMS], Rule(**result.attrs["rule"])
    for column, wanted in {"cell_type": cell_type, "measure": measure}.items():
        if wanted is not None:
            check_key(column, label_text(wanted), list(rows[column].unique()), "the result")
            rows = rows[rows[column] == label_text(wanted)]
    row = rows.sort_values("p_value", kind="stable").iloc[0]
    name, what = row["cell_type"], row["measure"]
    values = pd.DataFrame(result.attrs["values"])
    if (values := values[(values["cell_type"] == name) & (values["measure"] == what)]).empty:
        raise ValueError(f"No sample has a value of {what} for {name!r}. {row['note']}")
    where = {option: params[option] for option in ("cell_type_key", "cells_key", "section_key", "key", "also")}
    tissues = tissues_of(data, **where)[0]
    sections = {side: section for side in ("reference", "group") if pd.notna(section := row[f"section_{side}"])}
    for section in sections.values():
        check_key("The section", section, list(tissues), "the data")
    found = outlines_by({section: tissues[section] for section in sections.values()}, params["around"], rule)

    panels = axes_grid(ax, 3, 3, (4.4, 4.2))
    groups = [group for group in params["groups"] if group in set(values["group"])]
    compare_groups(values, "value", result=False, groupby="group", groups=groups, sample_key=False, ax=panels[0])
    verdict = "no test" if np.isnan(row["q_value"]) else f"q = {row['q_value']:.2g}"
    panels[0].set(ylabel=what, title=plain(f"{name}: {verdict}"))
    for panel, side in zip(panels[1:], ("reference", "group"), strict=True):
        if (section := sections.get(side)) is None:
            panel.set_axis_off()
            continue
        legend = draw_tissue(panel, tissues[section], found[section], rule.width, params["around"], [name])
        panel.set_title(plain(f"{row[side]}: {section}"))
        if side == list(sections)[-1]:
            side_legend(panel, *legend)
    return finish(panels, show=show, ax=ax)


def _check(result: Any) -> None:
    if not isinstance(result, pd.DataFrame) or not {"cell_type", "measure", "q_value"} <= set(result):
        raise TypeError("result must be the DataFrame that tl.compare_arrangement returned.")
    if result.empty:
        raise ValueError("result has no rows.")
