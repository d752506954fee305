"""Labels as the columns of a table and the channels of an image, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from numpy.typing import NDArray

from ..._colors import NO_LABEL, palette
from ..._spots.labelling import Labels
from .keys import UNASSIGNED, Keys


def label_columns(keys: Keys, cell_types: Sequence[str], labels: Labels) -> dict[str, Any]:
    """Return the `obs` columns of some spots."""
    dtype = pd.CategoricalDtype([*cell_types, UNASSIGNED])
    return {
        keys.label: pd.Categorical.from_codes(labels.label, dtype=dtype, validate=False),
        keys.radius: labels.radius,
        keys.score: labels.score,
        keys.candidate: pd.Categorical.from_codes(labels.candidate, dtype=dtype, validate=False),
        keys.unknown: labels.unknown > 0,
        keys.group: labels.unknown,
    }


def type_numbers(column: pd.Series, cell_types: Sequence[str]) -> NDArray[np.int16]:
    """Return each row's number among the types, or their count for any other value."""
    labels = pd.Categorical(column)
    numbers = pd.Index(cell_types).get_indexer(labels.categories)
    return np.append(np.where(numbers < 0, len(cell_types), numbers), len(cell_types)).astype(np.int16)[labels.codes]


def type_colors(table: AnnData, keys: Keys, cell_types: Sequence[str]) -> list[str]:
    """Return the stored or default colour of each type, and last that of unassigned spots."""
    stored = dict(zip(pd.Categorical(table.obs[keys.label]).categories, table.uns.get(keys.colors, []), strict=False))
    defaults = zip([*cell_types, UNASSIGNED], [*palette(len(cell_types)), NO_LABEL], strict=True)
    return [str(stored.get(name, default)) for name, default in defaults]


def raster_values(label: NDArray[np.int16], n_types: int) -> NDArray[np.unsignedinteger]:
    """Return labels as the raster of types holds them: from 1, and 0 for none."""
    return np.append(np.arange(1, n_types + 1), 0).astype(np.min_scalar_type(n_types))[label]


def detail_channels(labels: Labels) -> list[NDArray]:
    """Return the channels of a store's image of details."""
    return [labels.candidate + 1, labels.score, np.nan_to_num(labels.radius, nan=0), labels.unknown]


def from_details(values: NDArray[np.unsignedinteger], channels: NDArray[np.float16], n_types: int) -> Labels:
    """Undo `raster_values` and `detail_channels`."""
    candidate, score, radius, unknown = channels.astype(np.float32)
    label = np.where(values > 0, values.astype(np.int16) - 1, np.int16(n_types))
    return Labels(
        label,
        candidate.astype(np.int16) - 1,
        score,
        np.where(values > 0, radius, np.float32(np.nan)),
        unknown.astype(np.int8),
    )


def text_index(names: pa.Array, *, unique: bool = True) -> pd.Index:
    """Return an index of the string type that this pandas prefers."""
    if pd.Index(["a"]).dtype == object:
        index = pd.Index(names.to_numpy(zero_copy_only=False), dtype=object, copy=False)
    else:
        index = pd.Index(pd.array(names, dtype="str"), copy=False)
    if unique:
        # AnnData would hash every name to find this out, which takes longer than classifying the spots.
        index._cache["is_unique"] = True
    return index
