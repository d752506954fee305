"""The SpatialData elements of a result, and putting them in place all at once."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike, NDArray

from ..._affine import Frames
from ..._colors import NO_LABEL, palette
from ..._spots.grid import Box, paste
from ..._spots.labelling import Labels
from ..frames import transformations
from ..objects import REGION, analyses_of, check_free, install, keep_own_entries, link, own_entries, own_entries_lost
from ..records import KIND, PARAMS, SPATIAL, Record, kind_of, make_record, record_in, table_name
from . import keys as names
from .fields import label_columns
from .keys import Keys

_CHUNK = 2048
_MOST_CHUNKS_A_SIDE = 64


class _Mosaic:
    """Reads a raster from its pieces, so that the space between them costs nothing."""

    def __init__(self, pieces: list[tuple[Box, NDArray]], extent: Box, dtype: DTypeLike) -> None:
        self.pieces, self.extent, self.dtype = pieces, extent, dtype

    def __call__(self, block_info: Any) -> NDArray:
        (y0, y1), (x0, x1) = block_info[None]["array-location"]
        top, left = self.extent.y0, self.extent.x0
        return paste(self.pieces, Box(top + y0, top + y1, left + x0, left + x1), self.dtype)


def lazy_raster(pieces: list[tuple[Box, NDArray]], extent: Box, dtype: DTypeLike) -> da.Array:
    """Return the raster of `extent` that is zero but for the pieces."""
    sides = [max(_CHUNK, -(-length // _MOST_CHUNKS_A_SIDE)) for length in extent.shape]
    chunks = da.core.normalize_chunks(tuple(sides), extent.shape)
    name = f"topocell-raster-{uuid.uuid4().hex}"
    return da.map_blocks(
        _Mosaic(pieces, extent, dtype), chunks=chunks, dtype=dtype, meta=np.empty((0, 0), dtype), name=name
    )


def labels_element(raster: da.Array, frames: Frames, *, many_ids: bool = False) -> Any:
    """Return a labels element. SpatialData lists the ids of a single-scale one when writing, which is slow for many."""
    from spatialdata.models import Labels2DModel

    scales = [2] if many_ids and min(raster.shape) >= 2 else None
    chunks = raster.chunksize if scales else None
    return Labels2DModel.parse(
        raster, dims=("y", "x"), transformations=transformations(frames), scale_factors=scales, chunks=chunks
    )


def result_uns(keys: Keys, record: Record, labels: Sequence[str]) -> dict[str, Any]:
    """Return the `uns` entries of a result."""
    return {keys.label: record, keys.colors: np.array([*palette(len(labels)), NO_LABEL], object)}


def types_table(
    keys: Keys, record: Record, labels: Sequence[str], n_spots: NDArray[np.integer], var: pd.DataFrame | None = None
) -> AnnData:
    """Return the table that names the values of the raster of labels.

    Beside a table of spots it only points there, since zarr spends several files on each value of a record, and lists
    only the labels that occur, since older spatialdata-plot fails on a row without pixels.
    """
    ids = np.arange(1, len(labels) + 1)
    columns = {keys.label: pd.Categorical(labels, [*labels, names.UNASSIGNED]), names.TYPE_ID: ids}
    obs = pd.DataFrame(columns | {names.N_SPOTS: n_spots[: len(labels)]}, index=ids.astype(str))
    if record[names.LAYOUT] != names.STORE:
        home = record[PARAMS].get("table_key") if record[names.LAYOUT] == names.BINS else keys.label
        record = make_record(record[KIND], {"table_key": home}, layout=names.POINTER)
        obs = obs[obs[names.N_SPOTS] > 0].copy() if obs[names.N_SPOTS].any() else obs
    table = AnnData(obs=obs, var=var, uns=result_uns(keys, record, labels))
    link(table, keys.raster, names.TYPE_ID)
    return table


def keep_own_type_entries(sdata: Any, keys: Keys, table: AnnData) -> AnnData:
    """Give a new table of types the columns, by name, and the results that were added to the one that it replaces."""
    if (old := sdata.tables.get(keys.types)) is not None and keys.label in old.obs:
        own = old.obs.set_index(old.obs[keys.label].astype(str)).drop(columns=table.obs.columns, errors="ignore")
        own = own[~own.index.duplicated()].reindex(table.obs[keys.label].astype(str))
        table.obs = table.obs.assign(**{name: own[name].array for name in own})
        # Results that were kept here for want of a table of spots would hide those in the new one.
        streamed = table.uns[keys.label][names.LAYOUT] == names.STORE
        table.uns.update(
            {
                name: entry
                for name, entry in old.uns.items()
                if name not in table.uns and (streamed or not kind_of(entry))
            }
        )
    return table


def check_names(sdata: Any, keys: Keys, inputs: list[str]) -> None:
    """Refuse a key whose elements would replace anything but an earlier result."""
    holders = [name for name, table in sdata.tables.items() if record_in(table, keys.label, *names.KINDS)]
    check_free(sdata, keys.elements(), earlier=bool(holders), inputs=[*inputs, *set(sdata.tables).difference(holders)])


def check_droppable(sdata: Any, keys: Keys) -> None:
    """Refuse to remove a table of spots that the user has added to."""
    ours = [*label_columns(keys, [], Labels.blank(0, 0)), keys.confidence, names.SPOT_ID, REGION, SPATIAL]
    if keys.table in sdata.tables and (own := own_entries(sdata.tables[keys.table], ours)):
        raise own_entries_lost(table_name(keys.table), [f"{slot}[{name!r}]" for slot, name in own])


def replace_result(sdata: Any, keys: Keys, elements: Mapping[str, Any], **options: Any) -> Any:
    """Swap an earlier result's elements for new ones, which keep what the user added. `options` go to `install`."""
    if (new := elements.get(keys.table)) is None:
        check_droppable(sdata, keys)
    elif (old := sdata.tables.get(keys.table)) is not None and SPATIAL in old.obsm:
        keep_own_entries(
            old, new, (old.obsm[SPATIAL], new.obsm[SPATIAL]), analyses_of(old, keys.label), table_name(keys.table)
        )
    if keys.types in elements:
        keep_own_type_entries(sdata, keys, elements[keys.types])
    for name, kind in keys.elements().items():
        options.setdefault(kind, {})[name] = elements.get(name)
    return install(sdata, **options)
