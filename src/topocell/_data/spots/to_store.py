"""Classifying the tiles on dask, each written straight to its own chunks of a SpatialData store."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anndata
import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from numpy.typing import NDArray
from spatialdata import get_dask_backing_files

from ... import __version__
from ..._cluster import cluster_map
from ..._log import logger
from ..._spots.grid import Box
from ..._spots.rows import rows_to_planes
from ..._spots.tiles import TileResult, classify_tile
from ..inputs.masks import EMPTY_MASK
from ..outputs import holds_only, is_marked, mark
from ..records import PARAMS, digest
from ..transcripts.keys import COUNT, GENE, X, Y
from . import keys as names
from .elements import check_droppable, replace_result, types_table
from .fields import detail_channels, raster_values
from .keys import Keys
from .planning import Job
from .record import Grid, Run, read_record
from .store_layout import array_paths, counts_folder, read_quietly, write_elements, write_skeleton
from .workspace import Workspace


def check_destination(space: Workspace, sdata: Any, keys: Keys, params: dict[str, Any], overwrite: bool) -> str | None:
    """Refuse a path that must not be written, and return the id of the result that it holds."""
    path = space.final
    check_droppable(sdata, keys)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return None
    if not (path / "tables" / keys.types).is_dir() or not (path / "images" / keys.details).is_dir():
        raise FileExistsError(
            f"{path} exists and is not the store of a run with key_added={keys.label!r}. Choose another store=."
        )
    if overwrite:
        others = (element for _, name, element in sdata.gen_spatial_elements() if name not in keys.elements())
        read = any(Path(file).is_relative_to(path) for element in others for file in get_dask_backing_files(element))
        of_format_1 = (path / "tables" / keys.types / "uns" / keys.label / "fingerprint").exists()
        if read or not (holds_only(path, keys.elements()) if of_format_1 else is_marked(path)):
            raise FileExistsError(
                f"{path} holds other elements too, or later changes, which overwriting would lose. "
                "Choose another store=."
            )
        return None
    record = read_record(anndata.read_zarr(path / "tables" / keys.types), keys.label)
    if not record or any(
        value is not None and name != "rng" and not np.array_equal(record[PARAMS].get(name), value)
        for name, value in params.items()
    ):
        raise _occupied(path)
    return record[names.ID]


def stream(
    sdata: Any,
    run: Run,
    job: Job,
    space: Workspace,
    tile_size: int | None,
    *,
    keep_confidence: bool,
    existing: str | None,
    copy: bool,
) -> Any:
    """Write the store, or the tiles that it still lacks, and add its lazy elements to `sdata` or its copy."""
    size = tile_size or _tile_size(job)
    fingerprint = _fingerprint(run, job, size, keep_confidence)
    if existing == fingerprint:
        logger.info(f"{space.final} already holds this result.")
    elif existing is not None:
        raise _occupied(space.final)
    else:
        if not space.resumes(fingerprint):
            write_skeleton(space.store, run, size, keep_confidence)
            space.begun(fingerprint)
        n_spots = _write_tiles(run, job, space, size)
        if not any(counts_folder(space.store, run.keys).iterdir()):
            raise ValueError(EMPTY_MASK)
        record = run.record | {names.LAYOUT: names.STORE, names.ID: fingerprint}
        name, table = run.keys.types, types_table(run.keys, record, run.labels, n_spots, run.var)
        write_elements(space.store, {name: table}, {name: space.store / "tables" / name})
        mark(space.store)
        space.publish()
    stored = {name: element for _, name, element in read_quietly(space.final).gen_elements()}
    return replace_result(sdata, run.keys, stored, copy=copy)


def _tile_size(job: Job) -> int:
    """Return the side of the tiles and chunks, smaller for many types so that memory stays level."""
    values = job.plan.n_types * (len(job.plan.windows.radii) + 5)
    return 512 if values <= 256 else 256 if values <= 2048 else 128


def _fingerprint(run: Run, job: Job, size: int, keep_confidence: bool) -> str:
    """Hash all that decides the store's content, which the order and partitions of the molecules do not."""
    plan = job.plan
    mask = None if plan.mask is None else [digest(plan.mask(box)) for box in job.tiles(size)]
    # Each on its own, since a pickle also tells which equal values are one object. They show what the seed decided.
    model = [joblib.hash(part) for part in (*plan.scorers, plan.local)]
    record = run.record | {PARAMS: run.record[PARAMS] | {"rng": None}}
    return digest(__version__, run.keys.label, size, keep_confidence, run.source.frames, record, mask, model)


def _write_tiles(run: Run, job: Job, space: Workspace, size: int) -> NDArray[np.int64]:
    """Write the missing tiles, and return the number of spots of each label."""
    boxes = job.tiles(size)
    writer = _Writer(
        job, run.grid, len(run.labels), run.keys, space, array_paths(space.store, run.keys), run.source.genes, size
    )
    todo = [box for box in boxes if not writer.marker(box).exists()]
    if len(todo) < len(boxes):
        logger.info(f"Resuming: {len(boxes) - len(todo):,} of {len(boxes):,} tiles are done.")
    cluster_map(writer, todo, "Classifying", n_jobs=run.n_jobs)
    return np.sum([np.load(writer.marker(box)) for box in boxes], axis=0)


@dataclass(frozen=True)
class _Writer:
    """Computes and writes one tile. Doing so twice, or at once on two workers, does no harm."""

    job: Job
    grid: Grid
    n_labels: int
    keys: Keys
    space: Workspace
    arrays: dict[str, Path]
    genes: pa.Array
    size: int

    def marker(self, box: Box) -> Path:
        return self.space.done / f"{self._number(box)}.npy"

    def __call__(self, box: Box) -> None:
        n_spots = np.zeros(self.n_labels + 1, np.int64)
        if (tile := classify_tile(self.job.plan, box)) is not None:
            self._put(self.keys.raster, tile, tile.painted(raster_values(tile.labels.label, self.n_labels)), box)
            details = [tile.painted(channel.astype(np.float32)) for channel in detail_channels(tile.labels)]
            self._put(self.keys.details, tile, np.stack(details), box)
            if self.keys.planes in self.arrays:
                planes = rows_to_planes(tile.matrices(self.job.plan.n_types), tile.owners, tile.wanted)
                self._put(self.keys.planes, tile, planes, box)
            self._write_counts(tile, box)
            n_spots = np.bincount(tile.labels.label[tile.owners], minlength=self.n_labels + 1)
        self._whole(self.marker(box), lambda file: np.save(file, n_spots))

    def _number(self, box: Box) -> int:
        extent = self.job.extent
        return (box.y0 - extent.y0) // self.size * -(-extent.shape[1] // self.size) + (box.x0 - extent.x0) // self.size

    def _put(self, name: str, tile: TileResult, values: NDArray, box: Box) -> None:
        """Write whole chunks, so that nothing is read back from an earlier try."""
        if tile.box != box:
            values, given = np.zeros((*values.shape[:-2], *box.shape), values.dtype), values
            values[(..., *tile.box.within(box))] = given
        array = zarr.open_array(self.arrays[name], mode="r+").with_config({"write_empty_chunks": True})
        array[(..., *box.within(self.job.extent))] = values

    def _write_counts(self, tile: TileResult, box: Box) -> None:
        counts = tile.spot_counts(len(self.genes))
        if counts.nnz:
            x, y = (np.repeat(axis, np.diff(counts.indptr)) for axis in self.grid.centres(tile))
            table = pa.table(
                {
                    X: x,
                    Y: y,
                    GENE: pa.DictionaryArray.from_arrays(counts.indices, self.genes, safe=False),
                    COUNT: counts.data,
                }
            )
            # Without pandas' metadata, dask would take the genes for a categorical with no categories.
            table = table.replace_schema_metadata(
                pa.Schema.from_pandas(table.schema.empty_table().to_pandas(), False).metadata
            )
            path = counts_folder(self.space.store, self.keys) / f"part.{self._number(box)}.parquet"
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


def _occupied(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} holds a result of other data or parameters. Choose another store=, or pass overwrite=True."
    )
