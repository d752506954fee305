"""Classifying the tiles on dask, each written straight to its own chunks of a SpatialData store."""

import logging
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anndata
import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from numpy.typing import NDArray
from spatialdata import SpatialData, get_dask_backing_files, read_zarr
from spatialdata.models import Image2DModel, PointsModel

from ... import __version__
from ..._affine import Frames
from ..._elements import preceded, transformations
from ..._keys import topact as names
from ..._keys.topact import Keys
from ..._keys.transcripts import COUNT, GENE, X, Y
from ..._log import logger
from ..._spots.grid import Box
from ..._spots.rows import rows_to_planes
from ..._spots.tiles import TileResult, classify_tile
from ...get._topact.columns import detail_channels, raster_values
from .cluster import cluster_map
from .elements import labels_element, types_table
from .planning import Job
from .source import Source
from .workspace import Workspace

_FAST_CODEC = zarr.codecs.BloscCodec(cname="lz4", clevel=1, shuffle="shuffle")


def check_destination(space: Workspace, sdata: Any, keys: Keys, params: dict[str, Any], overwrite: bool) -> str | None:
    """Refuse a path that must not be written, and return the fingerprint of the result that it holds."""
    path = space.final
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return None
    found = {element.name for kind in path.glob("*/") for element in kind.glob("*/")}
    if not (path / "tables" / keys.types).is_dir() or not (path / "images" / keys.details).is_dir():
        raise FileExistsError(
            f"{path} exists and is not the store of a run with key_added={keys.label!r}. Choose another store=."
        )
    if overwrite:
        read = [
            element
            for _, name, element in getattr(sdata, "gen_spatial_elements", list)()
            if name not in keys.elements()
        ]
        if found - keys.elements().keys() or any(
            Path(file).is_relative_to(path) for e in read for file in get_dask_backing_files(e)
        ):
            raise FileExistsError(
                f"{path} holds other elements too, which overwriting would lose. Choose another store=."
            )
    record = anndata.read_zarr(path / "tables" / keys.types).uns[keys.label] if not overwrite else {}
    for name, value in params.items():
        if (
            record
            and value is not None
            and name != "spot_size"
            and not np.array_equal(record[names.PARAMS].get(name), value)
        ):
            raise _occupied(path)
    return record.get(names.FINGERPRINT)


def tile_size(job: Job) -> int:
    """Return the side of the tiles and chunks, smaller for many types so that memory stays level."""
    values = job.plan.n_types * (len(job.plan.windows.radii) + 5)
    return 512 if values <= 256 else 256 if values <= 2048 else 128


def stream(
    job: Job,
    source: Source,
    keys: Keys,
    record: dict[str, Any],
    var: pd.DataFrame,
    space: Workspace,
    *,
    size: int,
    keep_confidence: bool,
    existing: str | None,
    n_jobs: int | None,
) -> dict[str, Any]:
    """Write the store, or the tiles that it still lacks, and return its elements."""
    plan = job.plan
    mask = None if plan.mask is None else joblib.hash([plan.mask(box) for box in job.tiles(size)])
    fingerprint = joblib.hash([
        __version__, keys, size, keep_confidence, job.section.checksum, source.genes.to_pylist(), source.frames, record,
        replace(plan, slide=replace(plan.slide, batches=[]), mask=None), mask,
    ])  # fmt: skip
    if existing == fingerprint:
        logger.info(f"{space.final} already holds this result.")
        return _reopen(space.final)
    if existing is not None:
        raise _occupied(space.final)

    frames = preceded(source.frames, record[names.GRID][names.PIXEL_TO_UNITS])
    if not space.resumes(fingerprint):
        _write_skeleton(space.store, job, keys, record, frames, source.frames, size, keep_confidence)
        space.begun(fingerprint)
    arrays = {
        name: _array_path(space.store / kind / name)
        for name, kind in keys.elements().items()
        if kind in ("labels", "images") and (space.store / kind / name).exists()
    }
    writer = _Writer(job, keys, space, arrays, source.genes, size)
    boxes = job.tiles(size)
    todo = [box for box in boxes if not writer.marker(box).exists()]
    if len(todo) < len(boxes):
        logger.info(f"Resuming: {len(boxes) - len(todo):,} of {len(boxes):,} tiles are done.")
    cluster_map(writer, todo, "Classifying", n_jobs=n_jobs)

    n_spots = np.sum([np.load(writer.marker(box)) for box in boxes], axis=0)
    if not n_spots.any():
        raise ValueError("The mask holds no spot of the slide. Check that both are in the same coordinate system.")
    _finish(space.store, keys, types_table(keys, record | {names.FINGERPRINT: fingerprint}, n_spots, var))
    space.publish()
    return _reopen(space.final)


@dataclass(frozen=True)
class _Writer:
    """Computes and writes one tile. Doing so twice, or at once on two workers, does no harm."""

    job: Job
    keys: Keys
    space: Workspace
    arrays: dict[str, Path]
    genes: pa.Array
    size: int

    def marker(self, box: Box) -> Path:
        return self.space.done / f"{self._number(box)}.npy"

    def __call__(self, box: Box) -> None:
        n_types = self.job.plan.n_types
        n_spots = np.zeros(n_types + 1, np.int64)
        if (tile := classify_tile(self.job.plan, box)) is not None:
            wanted = np.zeros(box.shape, bool)
            wanted[tile.box.within(box)] = tile.wanted
            self._put(
                self.keys.raster,
                box,
                _planes([raster_values(tile.labels.label, n_types)], wanted, np.min_scalar_type(n_types))[0],
            )
            self._put(self.keys.details, box, _planes(detail_channels(tile.labels), wanted, np.float16))
            if self.keys.confidence in self.arrays:
                self._put(self.keys.confidence, box, rows_to_planes(tile.confidence, wanted))
            self._write_counts(tile, box)
            n_spots = np.bincount(tile.labels.label, minlength=n_types + 1)
        self._whole(self.marker(box), lambda file: np.save(file, n_spots))

    def _number(self, box: Box) -> int:
        extent = self.job.extent
        return (box.y0 - extent.y0) // self.size * -(-extent.shape[1] // self.size) + (box.x0 - extent.x0) // self.size

    def _put(self, name: str, box: Box, values: NDArray) -> None:
        array = zarr.open_array(self.arrays[name], mode="r+").with_config({"write_empty_chunks": True})
        array[(..., *box.within(self.job.extent))] = values

    def _write_counts(self, tile: TileResult, box: Box) -> None:
        counts = tile.spot_counts(len(self.genes))
        if counts.nnz:
            x, y = (np.repeat(axis, np.diff(counts.indptr)) for axis in self.job.centres(tile))
            table = pa.table(
                {
                    X: x,
                    Y: y,
                    GENE: pa.DictionaryArray.from_arrays(counts.indices, self.genes, safe=False),
                    COUNT: counts.data,
                }
            )
            path = _parquet_folder(self.space.store, self.keys) / f"part.{self._number(box)}.parquet"
            self._whole(
                path,
                lambda file: pq.write_table(
                    table, file, compression="lz4", use_dictionary=[GENE], write_statistics=[X, Y]
                ),
            )

    def _whole(self, path: Path, write: Callable[[Any], None]) -> None:
        scratch = self.space.molecules / uuid.uuid4().hex
        with scratch.open("wb") as file:
            write(file)
        scratch.replace(path)


def _planes(channels: list[NDArray], wanted: NDArray[np.bool_], dtype: Any) -> NDArray:
    planes = np.zeros((len(channels), *wanted.shape), dtype)
    for plane, values in zip(planes, channels, strict=True):
        plane[wanted] = values
    return planes


def _write_skeleton(
    path: Path,
    job: Job,
    keys: Keys,
    record: dict[str, Any],
    frames: Frames,
    units: Frames,
    size: int,
    keep_confidence: bool,
) -> None:
    """Let SpatialData write the metadata around arrays of one pixel, then put empty arrays of full size in their place."""
    n_types = job.plan.n_types
    channels = {keys.details: list(names.DETAILS)}
    if keep_confidence:
        channels[keys.confidence] = [
            f"{name} (radius {r})" for r in record[names.RADII] for name in record[names.CELL_TYPES]
        ]
    images = {
        name: Image2DModel.parse(
            da.zeros((len(c), 1, 1), dtype=np.float16), ("c", "y", "x"), c, transformations(frames)
        )
        for name, c in channels.items()
    }
    molecule = pd.DataFrame({X: [0.0], Y: [0.0], GENE: pd.Categorical(["gene"]), COUNT: np.ones(1, np.float32)})
    points = PointsModel.parse(molecule, feature_key=GENE, transformations=transformations(units))
    raster = labels_element(da.zeros((1, 1), dtype=np.min_scalar_type(n_types)), frames)
    SpatialData(images=images, labels={keys.raster: raster}, points={keys.counts: points}).write(
        path, consolidate_metadata=False
    )

    for file in _parquet_folder(path, keys).iterdir():
        file.unlink()
    depths = {keys.raster: (), keys.details: (1,), keys.confidence: (n_types,)}
    for name in (keys.raster, *images):
        small = zarr.open_array(folder := _array_path(path / keys.elements()[name] / name), mode="r")
        zarr.create_array(
            folder,
            shape=(*small.shape[:-2], *job.extent.shape),
            chunks=(*depths[name], size, size),
            dtype=small.dtype,
            fill_value=0,
            compressors=_FAST_CODEC,
            dimension_names=("c", "y", "x")[-small.ndim :],
            overwrite=True,
        )


def _finish(path: Path, keys: Keys, table: Any) -> None:
    """Add the table of types."""
    if not any(_parquet_folder(path, keys).iterdir()):
        raise ValueError("The mask holds no molecule of the slide. Check that both are in the same coordinate system.")
    shutil.rmtree(path / "tables", ignore_errors=True)
    sdata = _read_quietly(path, ("labels",))
    sdata.tables[keys.types] = table
    sdata.write_element(keys.types)
    sdata.write_consolidated_metadata()


def _array_path(element: Path) -> Path:
    return next(element.glob("*/"))


def _parquet_folder(path: Path, keys: Keys) -> Path:
    return path / "points" / keys.counts / "points.parquet"


def _read_quietly(path: Path, selection: Any = None) -> SpatialData:
    """Read a store without ome-zarr's remark that labels have no parent image."""
    chatty = logging.getLogger("ome_zarr.reader")
    was_disabled, chatty.disabled = chatty.disabled, True
    try:
        return read_zarr(path, selection=selection)
    finally:
        chatty.disabled = was_disabled


def _reopen(path: Path) -> dict[str, Any]:
    return {name: element for _, name, element in _read_quietly(path).gen_elements()}


def _occupied(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} holds a result of other data or parameters. Choose another store=, or pass overwrite=True."
    )
