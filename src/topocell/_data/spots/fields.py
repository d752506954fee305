"""Each field of `Labels` as a column of a table and as a channel of a store's image, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._checks import check_key, examples
from ..._colors import UNASSIGNED
from ..._spots.labelling import Labels
from ..columns import as_labels, numbers_among
from ..records import OutOfDateError, Record
from .keys import CELL_TYPES, LABELS, Keys

DETAILS = Labels._fields[1:]
"""The channels of a store's image of details. The candidate is 1 + its number, and 0 outside the tissue."""


def label_columns(keys: Keys, names: Sequence[str], labels: Labels) -> dict[str, Any]:
    """Return the `obs` columns of some spots."""
    dtype = pd.CategoricalDtype([*names, UNASSIGNED])
    columns = {keys.column(field): values for field, values in labels._asdict().items()}
    for column in (keys.label, keys.candidate):
        columns[column] = pd.Categorical.from_codes(columns[column], dtype=dtype, validate=False)
    return columns | {keys.unknown: labels.unknown > 0, keys.number: raster_values(labels.label, len(names))}


def list_present(obs: Any, uns: Any, keys: Keys, record: Record) -> None:
    """Beside broader types, keep only the labels that occur and their colours.

    Their members may never be a label, and scanpy's plots fail on an empty category.
    """
    if len(record[LABELS]) > len(record[CELL_TYPES]):
        labels = pd.Categorical(obs[keys.label])
        present = np.isin(np.arange(len(labels.categories)), pd.unique(labels.codes))
        numbers = np.append(np.cumsum(present) - 1, -1).astype(labels.codes.dtype)
        obs[keys.label] = pd.Categorical.from_codes(numbers[labels.codes], labels.categories[present], validate=False)
        uns[keys.colors] = np.asarray(uns[keys.colors])[present]


def candidates_in(obs: pd.DataFrame, keys: Keys, names: Sequence[str]) -> pd.Categorical:
    """Return the candidates under the run's own names, if they were only renamed in place."""
    candidates, given = as_labels(obs[keys.candidate]), [*names, UNASSIGNED]
    now = list(candidates.categories)
    in_place = len(now) == len(given) and all(
        new == old or new not in given for old, new in zip(given, now, strict=True)
    )
    return candidates.rename_categories(given) if in_place else candidates


def labels_in(obs: pd.DataFrame, keys: Keys, names: Sequence[str]) -> Labels:
    """Undo `label_columns`, whatever the column of labels says now."""
    for column in (keys.candidate, keys.score):
        check_key("column", column, obs.columns, f"the table of {keys.label!r}")
    candidates = candidates_in(obs, keys, names)
    if strange := [name for name in candidates.categories if name not in (*names, UNASSIGNED)]:
        raise OutOfDateError(f"obs[{keys.candidate!r}]", f"it was changed to hold {examples(strange)}", "tl.topact")
    stored = {field: obs[keys.column(field)].to_numpy() for field in DETAILS[1:] if keys.column(field) in obs}
    labels = Labels.blank(len(obs), len(names))._replace(candidate=numbers_among(candidates, names), **stored)
    return labels._replace(label=given_numbers(obs, keys, names))


def given_numbers(obs: pd.DataFrame, keys: Keys, names: Sequence[str]) -> NDArray[np.int16]:
    """Return the number of the label that the run gave each spot."""
    if keys.number in obs:
        return np.roll(np.arange(len(names) + 1, dtype=np.int16), 1)[obs[keys.number].to_numpy()]
    if keys.candidate not in obs or keys.radius not in obs:
        return numbers_among(obs[keys.label], names)
    # In format 1 a spot with a radius has its candidate's label.
    candidates = numbers_among(candidates_in(obs, keys, names), names)
    return np.where(np.isnan(obs[keys.radius].to_numpy()), np.int16(len(names)), candidates)


def raster_values(label: NDArray[np.int16], n_labels: int) -> NDArray[np.unsignedinteger]:
    """Return labels as their raster holds them: from 1, and 0 for none."""
    return np.append(np.arange(1, n_labels + 1), 0).astype(np.min_scalar_type(n_labels))[label]


def detail_channels(labels: Labels) -> list[NDArray]:
    """Return the channels of a store's image of details."""
    return [labels.candidate + 1, *(np.nan_to_num(getattr(labels, field)) for field in DETAILS[1:])]


def from_details(values: NDArray[np.unsignedinteger], channels: Mapping[str, NDArray], n_labels: int) -> Labels:
    """Undo `raster_values` and `detail_channels`. A field that an earlier store lacks is blank."""
    blank = Labels.blank(len(values), n_labels)
    stored = {field: channels[field].astype(getattr(blank, field).dtype) for field in DETAILS if field in channels}
    labels = blank._replace(**stored)
    return labels._replace(
        label=np.where(values > 0, values.astype(np.int16) - 1, blank.label),
        candidate=labels.candidate - 1,
        radius=np.where(values > 0, labels.radius, blank.radius),
    )
