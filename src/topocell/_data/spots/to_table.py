"""Classifying the tiles on threads, straight into the arrays of one table."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from ..._parallel import thread_map
from ..._spots.grid import Box
from ..._spots.labelling import Labels
from ..._spots.rows import copy_rows, copy_sparse_rows
from ..._spots.tiles import TileResult, classify_tile, wanted_spots
from ..columns import text_index
from ..inputs.limits import check_spots, values_kept
from ..inputs.masks import EMPTY_MASK
from ..objects import install, link
from ..records import PARAMS, SPATIAL, Record, digest
from . import keys as names
from .elements import labels_element, lazy_raster, replace_result, result_uns, types_table
from .fields import label_columns, list_present, raster_values
from .planning import Job
from .record import Run

Pieces = list[tuple[Box, NDArray]]
Classify = Callable[[Box, NDArray[np.bool_]], TileResult | None]

_TILE_BYTES = 48e6


class Rows(NamedTuple):
    """The results of a table's rows."""

    labels: Labels
    confidence: Any
    """Rows × radii × types. A lazy array needs no filling."""

    @classmethod
    def blank(cls, n_rows: int, run: Run, lazy: da.Array | None = None) -> "Rows":
        """Return rows without a label."""
        confidence = np.zeros((n_rows, *_matrix_shape(run)), np.float16) if lazy is None else lazy
        return cls(Labels.blank(n_rows, len(run.labels)), confidence)

    def fill(self, rows: NDArray[np.int64], tile: TileResult, owners: NDArray[np.intp]) -> None:
        """Give each of these rows one of a tile's results."""
        for field in Labels._fields:
            getattr(self.labels, field)[rows] = getattr(tile.labels, field).take(owners)
        if isinstance(self.confidence, np.ndarray):
            copy_rows(tile.matrices(self.confidence.shape[2]), owners, self.confidence, rows)

    def record(self, run: Run, layout: str) -> Record:
        """Return the run's record, with a name for this very result."""
        described = {name: entry for name, entry in run.record.items() if name != PARAMS}
        return run.record | {names.LAYOUT: layout, names.ID: digest(described, self.labels.label, self.labels.score)}


def label_in_memory(data: Any, run: Run, jobs: list[Job], tile_size: int | None, *, copy: bool) -> Any:
    """Classify, and only then change `data` or its copy."""
    if run.source.table is not None:
        return _label_bins(data, run, jobs, tile_size, copy)
    plan, boxes = jobs[0].plan, _tiles(jobs[0], run, tile_size)
    masks = thread_map(partial(wanted_spots, plan), boxes, n_jobs=run.n_jobs, description="Masking")
    return add_spots(data, run, boxes, masks, partial(classify_tile, plan), copy=copy, quick=plan.local is None)


def add_spots(
    sdata: Any,
    run: Run,
    boxes: list[Box],
    masks: list[NDArray[np.bool_]],
    classify: Classify,
    *,
    copy: bool,
    quick: bool = False,
) -> Any:
    """Add a table of the spots that the masks of some tiles want, in raster order, with its rasters.

    If classifying is `quick`, matrices that would dwarf the rest are not kept, but computed again when they are read.
    """
    keys, n_genes, (firsts, n_spots) = run.keys, len(run.var), _first_rows(boxes, masks)
    if not n_spots:
        raise ValueError(EMPTY_MASK)
    kept = values_kept(n_spots, prod(_matrix_shape(run))) if quick else prod(_matrix_shape(run))
    check_spots(n_spots, run.record[names.GRID][names.SPOT_SIZE], kept, in_memory=True)
    lazy = None if kept else _lazy_confidence(boxes, masks, classify, _matrix_shape(run))
    rows, centres = Rows.blank(n_spots, run, lazy), np.empty((n_spots, 2))
    lengths, ids = np.zeros(n_spots + 1, np.int64), np.arange(1, n_spots + 1, dtype=np.uint32)
    counts: list[tuple[csr_matrix, NDArray[np.int64]]] = []
    types: Pieces = []
    spots: Pieces = []

    def add_tile(box: Box, wanted: NDArray[np.bool_], first_rows: NDArray[np.int64]) -> None:
        if (tile := classify(box, wanted)) is not None:
            places = _places(wanted, first_rows)
            rows.fill(places, tile, tile.owners)
            centres[places, 0], centres[places, 1] = run.grid.centres(tile)
            own = tile.spot_counts(n_genes)
            lengths[places + 1] = np.diff(own.indptr)
            counts.append((own, places))
            types.append(_label_piece(tile, run))
            spots.append((tile.box, tile.raster(ids[places])))

    def rasters() -> dict[str, Any]:
        """Return lazy rasters of the pieces, which may still be filling."""
        of_ids = labels_element(lazy_raster(spots, run.grid.extent, np.uint32), run.raster_frames, many_ids=True)
        return {keys.raster: _label_raster(types, run), keys.spots: of_ids}

    # What cannot be split runs beside the tiles, where it costs no time of its own.
    tasks: list[Callable[[], Any]] = [rasters, lambda: text_index(pa.array(ids).cast(pa.large_string()))]
    tasks[1:1] = [partial(add_tile, *tile) for tile in zip(boxes, masks, firsts, strict=True)]
    elements, *_, index = thread_map(lambda task: task(), tasks, n_jobs=run.n_jobs, description="Classifying")

    np.cumsum(lengths, out=lengths)
    matrix = csr_matrix((n_spots, n_genes), dtype=np.float32)
    matrix.indptr = lengths.astype(np.int32 if lengths[-1] < 2**31 else np.int64)
    matrix.indices, matrix.data = np.empty(lengths[-1], matrix.indptr.dtype), np.empty(lengths[-1], np.float32)
    thread_map(lambda own: copy_sparse_rows(own[0], matrix, own[1]), counts, n_jobs=run.n_jobs, description="Gathering")

    record = rows.record(run, names.SPOTS)
    record[names.GRID] = record[names.GRID] | {names.N_ROWS: n_spots}
    record.pop(names.SECTIONS, None)  # these rows are of one section
    obs = pd.DataFrame(label_columns(keys, run.labels, rows.labels) | {names.SPOT_ID: ids}, index=index, copy=False)
    table = AnnData(matrix, obs, run.var, result_uns(keys, record, run.labels))
    table.obsm[SPATIAL], table.obsm[keys.confidence] = centres, rows.confidence
    list_present(table.obs, table.uns, keys, record)
    link(table, keys.spots, names.SPOT_ID)
    return replace_result(sdata, keys, elements | {keys.table: table, keys.types: _types(run, record, rows)}, copy=copy)


def _label_bins(data: Any, run: Run, jobs: list[Job], tile_size: int | None, copy: bool) -> Any:
    """Add the result to the table of bins that it came from."""
    source, keys = run.source, run.keys
    assert source.table is not None
    rows = Rows.blank(source.table.n_obs, run)
    types: Pieces = []

    def add_tile(job: Job, box: Box) -> None:
        if (tile := classify_tile(job.plan, box)) is not None and (bins := job.bins) is not None:
            spots, numbers, _ = bins.entries(tile.box)
            kept = tile.wanted.ravel()[spots]
            rows.fill(numbers[kept].astype(np.int64), tile, tile.raster(tile.owners).ravel()[spots[kept]])
            types.append(_label_piece(tile, run))

    for job in jobs:
        thread_map(partial(add_tile, job), _tiles(job, run, tile_size), n_jobs=run.n_jobs, description="Classifying")
    record = rows.record(run, names.BINS)
    changes: dict[str, Any] = {
        "obs": label_columns(keys, run.labels, rows.labels),
        "obsm": {keys.confidence: rows.confidence} | ({} if source.centres is None else {SPATIAL: source.centres}),
        "uns": result_uns(keys, record, run.labels),
    }
    list_present(changes["obs"], changes["uns"], keys, record)
    if isinstance(data, AnnData):
        return install(data, copy=copy, **changes)
    # Sections that overlap have no common raster.
    elements = {keys.raster: _label_raster(types, run), keys.types: _types(run, record, rows)} if len(jobs) == 1 else {}
    return replace_result(data, keys, elements, copy=copy, table_key=source.elements[0], **changes)


def _label_piece(tile: TileResult, run: Run) -> tuple[Box, NDArray]:
    return tile.box, tile.painted(raster_values(tile.labels.label, len(run.labels)))


def _label_raster(pieces: Pieces, run: Run) -> Any:
    return labels_element(lazy_raster(pieces, run.grid.extent, np.min_scalar_type(len(run.labels))), run.raster_frames)


def _types(run: Run, record: Record, rows: Rows) -> AnnData:
    return types_table(run.keys, record, run.labels, np.bincount(rows.labels.label, minlength=len(run.labels)))


def _tiles(job: Job, run: Run, tile_size: int | None) -> list[Box]:
    """Return equal tiles, large beside their padding, but small beside the result and enough for all threads."""
    plan, longer = job.plan, max(job.extent.shape)
    bytes_per_spot = len(plan.named) * (4 * len(plan.windows.radii) + 20) / plan.grain**2 + 60
    largest = np.sqrt(min(_TILE_BYTES / bytes_per_spot, job.survey.area / (4 * max(2, run.n_jobs))))
    return job.tiles(tile_size or -(-longer // int(np.ceil(longer / max(largest, 96, 4 * plan.padding)))))


def _matrix_shape(run: Run) -> tuple[int, int]:
    return len(run.record[names.RADII]), len(run.record[names.CELL_TYPES])


def _lazy_confidence(boxes: list[Box], masks: list[NDArray], classify: Classify, shape: tuple[int, int]) -> da.Array:
    """Return the matrices with a chunk for each band of tiles."""
    chunks = []
    for own_boxes, own_masks in _bands(boxes, masks):
        if n_rows := sum(map(np.count_nonzero, own_masks)):
            task = dask.delayed(partial(_matrices, own_boxes, own_masks, classify, shape), pure=False)
            chunks.append(da.from_delayed(task(), (int(n_rows), *shape), np.float16))
    return da.concatenate(chunks)


def _matrices(boxes: list[Box], masks: list[NDArray], classify: Classify, shape: tuple[int, int]) -> NDArray:
    firsts, n_rows = _first_rows(boxes, masks)
    matrices = np.zeros((n_rows, *shape), np.float16)
    for box, wanted, first_rows in zip(boxes, masks, firsts, strict=True):
        if (tile := classify(box, wanted)) is not None:
            copy_rows(tile.matrices(shape[1]), tile.owners, matrices, _places(wanted, first_rows))
    return matrices


def _places(wanted: NDArray[np.bool_], first_rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the table row of each wanted spot of a tile."""
    sizes = np.count_nonzero(wanted, axis=1)
    return np.arange(sizes.sum()) + np.repeat(first_rows - (np.cumsum(sizes) - sizes), sizes)


def _bands(boxes: list[Box], masks: list[NDArray]) -> Iterator[tuple[list[Box], list[NDArray]]]:
    """Yield the tiles that lie side by side, with their masks."""
    for _, band in groupby(zip(boxes, masks, strict=True), key=lambda pair: pair[0].y0):
        own_boxes, own_masks = zip(*band, strict=True)
        yield list(own_boxes), list(own_masks)


def _first_rows(boxes: list[Box], masks: list[NDArray[np.bool_]]) -> tuple[list[NDArray[np.int64]], int]:
    """Return the table row at which each line of each tile begins, and the number of rows."""
    firsts, total = [], 0
    for _, band in _bands(boxes, masks):
        sizes = np.column_stack([np.count_nonzero(mask, axis=1) for mask in band])
        firsts += list((total + np.cumsum(sizes).reshape(sizes.shape) - sizes).T)
        total += int(sizes.sum())
    return firsts, total
