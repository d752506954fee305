"""The SpatialData elements of a result, and putting them in place all at once."""

import uuid
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike, NDArray
from spatialdata import SpatialData
from spatialdata._core.validation import check_valid_name
from spatialdata.models import Labels2DModel

from ..._affine import Frames
from ..._spots.grid import Box, paste
from ..frames import transformations
from . import keys as names
from .keys import Keys
from .tables import link, result_uns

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
    scales = [2] if many_ids and min(raster.shape) >= 2 else None
    chunks = raster.chunksize if scales else None
    return Labels2DModel.parse(
        raster, dims=("y", "x"), transformations=transformations(frames), scale_factors=scales, chunks=chunks
    )


def types_table(
    keys: Keys, record: dict[str, Any], n_spots: NDArray[np.integer], var: pd.DataFrame | None = None
) -> AnnData:
    """Return the table that names the values of the raster of types."""
    cell_types = list(record[names.CELL_TYPES])
    obs = pd.DataFrame(
        {
            keys.label: pd.Categorical(cell_types, [*cell_types, names.UNASSIGNED]),
            names.TYPE_ID: np.arange(1, len(cell_types) + 1),
            names.N_SPOTS: n_spots[: len(cell_types)],
        },
        index=[str(number + 1) for number in range(len(cell_types))],
    )
    table = AnnData(obs=obs, var=var, uns=result_uns(keys, deepcopy(record)))
    link(table, keys.raster, names.TYPE_ID)
    return table


def present_types(keys: Keys, record: dict[str, Any], n_spots: NDArray[np.integer]) -> AnnData:
    """Return the table of the types that are on the raster. Older spatialdata-plot fails on a row without pixels."""
    table = types_table(keys, record, n_spots)
    present = table.obs[table.obs[names.N_SPOTS] > 0]
    return AnnData(obs=present.copy(), uns=table.uns) if len(present) else table


def check_names(sdata: SpatialData, keys: Keys, sources: list[str]) -> None:
    """Refuse a key whose elements would replace anything but an earlier result."""
    check_valid_name(keys.label)
    earlier = any(keys.label in sdata.tables[name].uns for name in (keys.label, keys.types) if name in sdata.tables)
    wanted = {name.lower(): name for name in keys.elements()}
    for kind, name, _ in sdata.gen_elements():
        if name.lower() in wanted and not (earlier and keys.elements().get(name) == kind and name not in sources):
            raise ValueError(f"key_added={keys.label!r} would replace {kind}[{name!r}]. Choose another key_added.")


def replace_result(
    sdata: SpatialData, keys: Keys, elements: dict[str, Any], then: Callable[[], None] = lambda: None
) -> None:
    """Swap an earlier result's elements for new ones, and swap them back if anything fails."""
    kinds = keys.elements()

    def install(new: dict[str, Any]) -> None:
        for name, kind in kinds.items():
            getattr(sdata, kind).pop(name, None)
        for name in sorted(new, key=lambda name: kinds[name] == "tables"):
            getattr(sdata, kinds[name])[name] = new[name]

    earlier = {name: getattr(sdata, kind)[name] for name, kind in kinds.items() if name in getattr(sdata, kind)}
    try:
        install(elements)
        then()
    except BaseException:
        install(earlier)
        raise
