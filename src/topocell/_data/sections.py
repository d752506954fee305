"""The one rule for sections: rows of different sections may share coordinates, and are never pooled."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import check_key, examples
from .objects import LINK, linked_elements
from .records import SPATIAL

SECTION, SAMPLE, IMAGE, PATIENT, BATCH, FIELD = "section", "sample", "image", "patient", "batch", "field"
# What a column stands for, by its name without case or punctuation.
_STEMS = {
    SECTION: "(tissue|brain)?section|slice|slide|library",
    SAMPLE: "sample",
    IMAGE: "image|img|acquisition|roi",
    PATIENT: "patient|donor|subject|participant|individual|animal|mouse|rat|pid|(case|pat|pt)(?=.)",
    BATCH: "batch",
    FIELD: "fov|core",
}
_SUFFIX = "(id|name|number|num|nb|no|nr|code|index|label)?"
_PROBES = 2000


def level_of(column: Any) -> str | None:
    """Return what a column's name says that it tells apart: patients, samples, images and so on."""
    name = re.sub(r"^metadata|[\W_]", "", str(column).lower())
    return next((level for level, stem in _STEMS.items() if re.fullmatch(f"({stem}){_SUFFIX}", name)), None)


def section_columns(columns: Iterable[Any], section_key: str | bool | None = None, where: str = "") -> list[str]:
    """Return the columns that may tell sections apart: the one that is given, none for `False`, or those so named."""
    if section_key is None:
        named = [name for name in columns if level_of(name) not in (None, FIELD)]
        return sorted(named, key=lambda name: level_of(name) not in (SECTION, SAMPLE))
    if section_key is False:
        return []
    check_key("section_key", section_key, list(columns), where)
    return [str(section_key)]


def are_fields_of_view(names: Iterable[str], columns: Iterable[str]) -> bool:
    """Tell whether elements are the fields of one CosMx slide, as spatialdata-io names them."""
    return "fov" in columns and all(re.fullmatch(r"\d+_(points|labels)", name) for name in names)


def is_mosaic(data: Any, table: AnnData) -> bool:
    """Tell whether a table annotates several fields of view, which its SpatialData puts side by side."""
    names = linked_elements(table)
    return not isinstance(data, AnnData) and len(names) > 1 and are_fields_of_view(names, table.obs)


def dividing_columns(data: Any, table: AnnData, section_key: str | bool | None = None, where: str = "") -> list[str]:
    """Return the columns by which a table has several sections, the finest first. Each element is a section too."""
    obs, element = table.obs, table.uns.get(LINK, {}).get("region_key")
    columns = section_columns(obs.columns, section_key, f"{where}.obs")
    if section_key is None:
        # Fields, cores and regions of interest may be parts of one picture, or each have their own coordinates.
        parts = [name for name in obs if level_of(name) == FIELD or (name in columns and "roi" in name.lower())]
        columns = [name for name in columns if name not in parts]
        if not is_mosaic(data, table):
            columns += [element] if element in obs else []
            columns += [name for name in parts if overlap(table, name, columns)]
    sizes = {name: size for name in columns if (size := obs[name].nunique(dropna=False)) > 1}
    return sorted(sizes, key=lambda name: -sizes[name])


def overlap(table: AnnData, column: str, sections: list[str]) -> bool:
    """Tell whether a column's values lie over each other within a section, rather than side by side."""
    from scipy.spatial import cKDTree

    if SPATIAL not in table.obsm:
        return False
    xy, labels = np.asarray(table.obsm[SPATIAL], float)[:, :2], pd.factorize(table.obs[column])[0]
    rows = np.flatnonzero(np.isfinite(xy).all(axis=1) & (labels >= 0))
    if sections and len(rows):
        numbers = table.obs.groupby(sections, observed=True, dropna=False).ngroup().to_numpy()[rows]
        # The section with the most values of the column is the one that tells.
        rows = rows[numbers == pd.Series(labels[rows]).groupby(numbers).nunique().idxmax()]
    xy, labels = xy[rows], labels[rows]
    boxes = pd.DataFrame(xy).groupby(labels)
    areas = (boxes.max() - boxes.min()).prod(axis=1)
    if len(areas) < 2 or areas.sum() < 1.1 * np.ptp(xy, axis=0).prod():
        return False
    # The boxes of winding regions overlap too, but their points mix only along the borders.
    nearest = cKDTree(xy, balanced_tree=False).query(xy[:: 1 + len(xy) // _PROBES], 2)[1]
    return bool(np.mean(labels[nearest[:, 0]] != labels[nearest[:, 1]]) > 0.1)


def lies_within(obs: Any, fine: str, *coarse: str) -> bool:
    """Tell whether each value of the column `fine` has one value of the others."""
    return len(obs[list({fine, *coarse})].drop_duplicates()) == obs[fine].nunique(dropna=False)


def section_column(
    data: Any,
    table: AnnData,
    section_key: str | bool | None = None,
    where: str = "",
    choose: str | None = "section_key",
) -> str | None:
    """Return the finest column that tells a table's sections apart, if it has several.

    Columns that cut across each other are refused, naming the argument `choose`.
    """
    columns = dividing_columns(data, table, section_key, where)
    if len(columns) > 1 and not lies_within(table.obs, *columns):
        raise ValueError(
            f"The columns {examples(columns)} may each tell sections apart. Join them in a column 'section_id'"
            + (f", or choose with {choose}=." if choose else ".")
        )
    return next(iter(columns), None)


def rows_by(obs: Any, column: str | None) -> dict[Any, NDArray[np.intp]]:
    """Return the rows that have each value of a column, or without one all the rows under `None`."""
    if column is None:
        return {None: np.arange(len(obs))}
    labels = pd.Categorical(obs[column])
    order = np.argsort(labels.codes, kind="stable")
    rows = np.split(order, np.searchsorted(labels.codes[order], np.arange(len(labels.categories))))[1:]
    return {value: members for value, members in zip(labels.categories, rows, strict=True) if len(members)}
