"""Putting new labels, or new names for them, in place of a result's."""

from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._affine import preceded
from ..._checks import check_key
from ..._colors import NO_LABEL
from ..._spots.labelling import Labels
from ..columns import as_labels, numbers_among
from ..objects import install
from ..records import FORMAT_VERSION, PARAMS, VERSION, Record, tables_of
from . import keys as names
from .elements import keep_own_type_entries, labels_element, lazy_raster, types_table
from .fields import DETAILS, detail_channels, from_details, label_columns, labels_in, list_present, raster_values
from .finding import homes, open_result
from .keys import Keys
from .record import read_record
from .result import Result
from .table_result import TableResult

Decide = Callable[[NDArray[np.float16], Labels], Labels]
"""Returns some spots' new labels from their confidence matrices and old labels."""


def replace_labels(data: Any, key: str, params: Mapping[str, Any], decide: Decide, *, suffix: str) -> None:
    """Relabel every section of one table or store, and record the new `params`."""
    table_key = homes(data, key)[suffix]
    table, keys = tables_of(data)[table_key], Keys(key, suffix)
    record = read_record(table, key)
    record |= {
        VERSION: FORMAT_VERSION,
        PARAMS: record[PARAMS] | dict(params),
        names.ID: record[names.ID] or "relabelled",
    }
    if record[names.LAYOUT] == names.STORE:
        changes = _of_store(open_result(data, key, beside=suffix), decide)
    else:
        changes = _of_table(data, keys, table_key, record, decide)
    changes.setdefault("uns", {})[key] = record
    install(data, table_key=table_key, **changes)


def rename_labels(data: Any, results: list[Result], renames: Mapping[str, str]) -> None:
    """Give the labels of some results new names, in every table that lists them. A merged type has its first colour."""
    changes: dict[str | None, dict[str, Any]] = {}
    for result in results:
        keys, new = result.keys, dict(renames)
        present = np.array([renames.get(name, name) for name in result.naming.renamed], object)
        for label, members in zip(result.naming.renamed, result.record.get(names.MEMBERS, []), strict=False):
            if len(shared := set(present[np.flatnonzero(members)])) == 1:
                new.setdefault(label, shared.pop())
        colors = dict(zip([*result.labels, names.UNASSIGNED], result.colors, strict=True))
        for name in {result.table_key, keys.types} & set(tables_of(data)):
            labels = as_labels(tables_of(data)[name].obs[keys.label])
            after = [new.get(label, label) for label in labels.categories]
            order = sorted(dict.fromkeys(after), key=lambda label: label == names.UNASSIGNED)
            codes = np.append(numbers_among(after, order), -1)[labels.codes]
            before = [label if label == names.UNASSIGNED else labels.categories[after.index(label)] for label in order]
            changes[name] = {
                "obs": {keys.label: pd.Categorical.from_codes(codes, order)},
                "uns": {keys.colors: np.array([colors.get(label, NO_LABEL) for label in before], object)},
            }
    for name, entries in changes.items():
        install(data, table_key=name, **entries)


def _of_table(data: Any, keys: Keys, table_key: str | None, record: Record, decide: Decide) -> dict[str, Any]:
    n_rows = tables_of(data)[table_key].n_obs  # of all its sections
    result = TableResult(
        data, keys, table_key, record | {names.GRID: record[names.GRID] | {names.N_ROWS: n_rows}}, None
    )
    table, naming = result.table, result.naming
    check_key("obsm", keys.confidence, table.obsm, f"the table of {keys.label!r}")
    labels = decide(np.asarray(table.obsm[keys.confidence]), labels_in(table.obs, keys, result.given))
    numbers = naming.numbers[labels.label]
    numbers[naming.edited] = numbers_among(table.obs[keys.label].iloc[naming.edited], naming.names)
    obs = label_columns(keys, result.given, labels)
    obs[keys.label] = pd.Categorical.from_codes(numbers, [*naming.names, names.UNASSIGNED], validate=False)
    changes: dict[str, Any] = {"obs": obs, "uns": {keys.colors: np.array(result.colors, object)}}
    list_present(obs, changes["uns"], keys, record)

    if keys.raster in getattr(data, "labels", {}):
        drawn: Any = open_result(data, keys.label, beside=keys.suffix)
        values = raster_values(numbers, len(naming.names))
        pieces = [(box, drawn.paint(values, box)) for box in drawn.occupied(1024)]
        frames = preceded(drawn.frames, drawn.pixel_to_units)
        types = types_table(keys, record, naming.names, np.bincount(numbers, minlength=len(naming.names)))
        changes["labels"] = {keys.raster: labels_element(lazy_raster(pieces, drawn.box, values.dtype), frames)}
        changes["tables"] = {keys.types: keep_own_type_entries(data, keys, types)}
    return changes


def _of_store(result: Any, decide: Decide) -> dict[str, Any]:
    keys, fields, n_labels = result.keys, result.channels, len(result.given)

    def relabel_block(channels: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        tissue = channels[0] > 0
        stored = dict(zip(fields, channels[:, tissue], strict=True))
        new = decide(confidence[tissue], from_details(np.zeros(tissue.sum(), np.uint8), stored, n_labels))
        stored |= dict(zip(DETAILS, detail_channels(new), strict=True))
        planes = np.zeros((len(channels) + 1, *tissue.shape), np.float32)
        planes[:, tissue] = [*(stored[field] for field in fields), raster_values(new.label, n_labels)]
        return planes

    shape: dict[str, Any] = {"new_axes": {"k": len(fields) + 1}, "meta": np.empty((0, 0, 0), np.float32)}
    planes = da.blockwise(
        relabel_block, "kyx", result.details.data, "cyx", result.confidence(), "yxrt", concatenate=True, **shape
    )
    raster = labels_element(
        planes[-1].astype(np.min_scalar_type(n_labels)), preceded(result.frames, result.pixel_to_units)
    )
    return {
        "labels": {keys.raster: raster},
        "images": {keys.details: result.details.copy(data=planes[:-1])},
        "obs": {names.N_SPOTS: None},  # the new counts would take a pass over the slide
    }
