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

# Fields of view are not listed: they share one coordinate system, whereas sections overlap.
SECTION_COLUMNS = (
    *(
        stem + suffix
        for stem in ("section", "slice", "sample", "slide", "library")
        for suffix in ("", "_id", "id", "_name")
    ),
    "tissue_section",
    "brain_section_label",
)


def section_columns(columns: Iterable[Any], section_key: str | bool | None = None, where: str = "") -> list[str]:
    """Return the columns that may tell sections apart: the one that is given, none for `False`, or those so named."""
    if section_key is None:
        return [name for name in columns if str(name).lower() in SECTION_COLUMNS]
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


def section_column(
    data: Any,
    table: AnnData,
    section_key: str | bool | None = None,
    where: str = "",
    choose: str | None = "section_key",
) -> str | None:
    """Return the finest column that tells a table's sections apart, if it has several. Each element is a section too.

    Columns that cut across each other are refused, naming the argument `choose`.
    """
    obs, element = table.obs, table.uns.get(LINK, {}).get("region_key")
    columns = section_columns(obs.columns, section_key, f"{where}.obs")
    if section_key is None and element in obs and not is_mosaic(data, table):
        columns = list(dict.fromkeys([*columns, element]))
    sizes = {name: size for name in columns if (size := obs[name].nunique(dropna=False)) > 1}
    finest = max(sizes, key=lambda name: sizes[name], default=None)
    if choose and len(sizes) > 1 and len(obs[list(sizes)].drop_duplicates()) > max(sizes.values()):
        raise ValueError(f"The columns {examples(sizes)} may each tell sections apart. Choose with {choose}=.")
    return finest


def rows_by(obs: Any, column: str | None) -> dict[Any, NDArray[np.intp]]:
    """Return the rows that have each value of a column, or without one all the rows under `None`."""
    if column is None:
        return {None: np.arange(len(obs))}
    labels = pd.Categorical(obs[column])
    order = np.argsort(labels.codes, kind="stable")
    rows = np.split(order, np.searchsorted(labels.codes[order], np.arange(len(labels.categories))))[1:]
    return {value: members for value, members in zip(labels.categories, rows, strict=True) if len(members)}
