"""Columns of tables: labels as text, their colours, and what h5ad and zarr can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from .._colors import palette


def label_text(label: Any) -> str:
    """Write a label as text. Missing values turn a column of integers into floats, and 5.0 is still "5"."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def names_of(labels: Any) -> list[str]:
    """Return one label or several as a list of text."""
    return list(dict.fromkeys(map(label_text, labels if pd.api.types.is_list_like(labels) else [labels])))


def as_labels(column: Any) -> pd.Categorical:
    """Return a column as categories of text."""
    labels = pd.Categorical(column)
    if labels.categories.inferred_type == "string":
        return labels
    numbers, names = pd.factorize(np.array([label_text(label) for label in labels.categories], object))
    return pd.Categorical.from_codes(np.append(numbers, -1)[labels.codes], names.tolist())


def numbers_among(column: Any, names: Sequence[str]) -> NDArray[np.int16]:
    """Return each row's number among some names, or their count for any other value."""
    labels = as_labels(column)
    numbers = np.append(pd.Index(names).get_indexer(labels.categories), -1)
    return np.where(numbers < 0, len(names), numbers).astype(np.int16)[labels.codes]


def colors_of(table: Any, key: str, names: Sequence[str]) -> list[str]:
    """Return the colours of some labels of a column: those that scanpy keeps in ``uns``, or else the default ones."""
    known = list(as_labels(table.obs[key]).categories) if key in table.obs else []
    stored = dict(zip(known, map(str, table.uns.get(f"{key}_colors", [])), strict=False))
    known = list(dict.fromkeys([*known, *names]))
    colors = dict(zip(known, palette(len(known)), strict=True)) | (stored if set(names) <= set(stored) else {})
    return [colors[name] for name in names]


def plain_columns(shapes: Any) -> pd.DataFrame:
    """Return a GeoDataFrame without its geometry."""
    return pd.DataFrame(shapes.loc[:, shapes.dtypes != "geometry"])


def storable(values: Any) -> Any:
    """Keep numbers, and turn anything else into categories of text, which h5ad and zarr can hold."""
    if isinstance(values, pd.Categorical):
        return values if values.categories.dtype.kind in "iufb" else values.rename_categories(str)
    if values.dtype.kind in "iufb":
        return values.to_numpy(float, na_value=np.nan) if pd.isna(values).any() else np.asarray(values)
    return pd.Categorical(pd.Series(values, dtype=object).map(str, na_action="ignore"))


def unique_names(names: Sequence[str]) -> pd.Index:
    """Return the names as an index, numbered if any occurs twice."""
    if len(set(names)) < len(names):
        names = [f"{name}_{position}" for position, name in enumerate(names)]
    return pd.Index(names, dtype=object)


def text_index(names: pa.Array, *, unique: bool = True) -> pd.Index:
    """Return an index of the string type that this pandas prefers."""
    if pd.Index(["a"]).dtype == object:
        index = pd.Index(names.to_numpy(zero_copy_only=False), dtype=object, copy=False)
    else:
        index = pd.Index(pd.array(names, dtype="str"), copy=False)
    if unique:
        # AnnData would hash every name to find this out, which takes longer than classifying the spots.
        # This is the one use of a private name of pandas.
        index._cache["is_unique"] = True
    return index
