"""The files of a SpatialData store whose rasters and counts are written a tile at a time."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from spatialdata import SpatialData, read_zarr
from spatialdata.models import Image2DModel, PointsModel

from ..frames import transformations
from ..outputs import replacing
from ..transcripts.keys import COUNT, GENE, X, Y
from . import keys as names
from .elements import labels_element
from .fields import DETAILS
from .keys import Keys
from .record import Run

# Shuffling bits leaves nothing of the unused half of each single-precision value.
_FAST_CODEC = zarr.codecs.BloscCodec(cname="lz4", clevel=1, shuffle="bitshuffle")


def write_skeleton(path: Path, run: Run, size: int, keep_confidence: bool) -> None:
    """Let SpatialData write its metadata around arrays of one pixel, then swap in empty arrays of full size."""
    keys, frames, cell_types = run.keys, run.raster_frames, run.record[names.CELL_TYPES]
    channels = {keys.details: list(DETAILS)}
    if keep_confidence:
        channels[keys.planes] = [f"{name} (radius {r})" for r in run.record[names.RADII] for name in cell_types]
    # The values are of half precision, but SpatialData can transform no image of that type.
    images = {
        name: Image2DModel.parse(
            da.zeros((len(c), 1, 1), dtype=np.float32), ("c", "y", "x"), c, transformations(frames)
        )
        for name, c in channels.items()
    }
    molecule = pd.DataFrame({X: [0.0], Y: [0.0], GENE: pd.Categorical(["gene"]), COUNT: np.ones(1, np.float32)})
    points = PointsModel.parse(molecule, feature_key=GENE, transformations=transformations(run.source.frames))
    raster = labels_element(da.zeros((1, 1), dtype=np.min_scalar_type(len(run.labels))), frames)
    sdata = SpatialData(images=images, labels={keys.raster: raster}, points={keys.counts: points})
    sdata.write(path, consolidate_metadata=False)

    for file in counts_folder(path, keys).iterdir():
        file.unlink()
    depths = {keys.raster: (), keys.details: (1,), keys.planes: (len(cell_types),)}
    for name, folder in array_paths(path, keys).items():
        small = zarr.open_array(folder, mode="r")
        zarr.create_array(
            folder,
            shape=(*small.shape[:-2], *run.grid.extent.shape),
            chunks=(*depths[name], size, size),
            dtype=small.dtype,
            fill_value=0,
            compressors=_FAST_CODEC,
            dimension_names=("c", "y", "x")[-small.ndim :],
            overwrite=True,
        )


def array_paths(path: Path, keys: Keys) -> dict[str, Path]:
    """Return the zarr array of each raster."""
    folders = {name: path / kind / name for name, kind in keys.elements().items() if kind in ("labels", "images")}
    return {name: next(folder.glob("*/")) for name, folder in folders.items() if folder.exists()}


def counts_folder(path: Path, keys: Keys) -> Path:
    """Return the folder of the counts' parquet files."""
    return path / "points" / keys.counts / "points.parquet"


def write_elements(root: Path, elements: Mapping[str, Any], places: Mapping[str, Path]) -> None:
    """Write the elements beside the store and move them in. A place without an element is emptied."""
    with replacing(list(places.values()), beside=root) as drafts, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The table is annotating")  # elements that are in the store already
        if elements:
            SpatialData.init_from_elements(elements).write(
                scratch := drafts[0].with_name("store"), consolidate_metadata=False
            )
        for (name, place), draft in zip(places.items(), drafts, strict=True):
            if name in elements:
                zarr.open_group(root, mode="r+", use_consolidated=False).require_group(place.parent.name)
                (scratch / place.relative_to(root)).replace(draft)
    whole = SpatialData()
    whole.path = root
    whole.write_consolidated_metadata()


def read_quietly(path: Path, selection: Any = None) -> SpatialData:
    """Read a store without ome-zarr's remark that labels have no parent image."""
    chatty = logging.getLogger("ome_zarr.reader")
    was_disabled, chatty.disabled = chatty.disabled, True
    try:
        return read_zarr(path, selection=selection)
    finally:
        chatty.disabled = was_disabled
