"""Classifying the tiles on threads, straight into the arrays of one table."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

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
from ..inputs.limits import check_spots
from ..inputs.masks import EMPTY_MASK
from . import keys as names
from .fields import label_columns, raster_values, text_index
from .planning import Job
from .record import Run
from .tables import annotate_bins, link, result_uns

Pieces = list[tuple[Box, NDArray]]

_TILE_BYTES = 48e6


class Rows(NamedTuple):
    """The results of a table's rows."""

    labels: Labels
    confidence: NDArray[np.float16]

    @classmethod
    def unassigned(cls, n_rows: int, job: Job) -> "Rows":
        """Return rows without a label."""
        n_types = job.plan.n_types
        none = [np.full(n_rows, n_types, np.int16) for _ in range(2)]
        labels = Labels(
            none[0],
            none[1],
            np.zeros(n_rows, np.float32),
            np.full(n_rows, np.nan, np.float32),
            np.zeros(n_rows, np.int8),
        )
        return cls(labels, np.zeros((n_rows, len(job.plan.windows.radii), n_types), np.float16))

    def fill(self, rows: NDArray[np.int64], tile: TileResult, spots: NDArray[np.int64]) -> None:
        """Give each of these rows the result of one of a tile's wanted spots."""
        for field in Labels._fields:
            getattr(self.labels, field)[rows] = getattr(tile.labels, field)[spots]
        copy_rows(tile.confidence, spots, self.confidence, rows)


def keep_in_memory(data: Any, run: Run) -> None:
    """Classify, and only then change `data`."""
    source, job, keys = run.source, run.jobs[0], run.keys
    types: Pieces = []
    if source.table is None:
        spots: Pieces = []
        table, elements = _classify_points(run, types, spots, lambda: _rasters(run, types, spots))
        labels, annotate = table.obs[keys.label].cat.codes.to_numpy(), lambda: None
        elements[keys.label] = table
    else:
        rows = Rows.unassigned(source.table.n_obs, job)
        for section in run.jobs:
            _classify_bins(section, run, rows, types)
        labels, annotate = rows.labels.label, partial(annotate_bins, source, keys, run.record, *rows)
        if isinstance(data, AnnData):
            return annotate()
        # Sections that overlap have no common raster.
        elements = _rasters(run, types, None) if len(run.jobs) == 1 else {}

    from .elements import present_types, replace_result

    if elements:
        # Only what leads to the table with the whole record, since zarr spends several files on each value.
        brief = {name: run.record[name] for name in (names.VERSION, names.CELL_TYPES)}
        brief[names.PARAMS] = {"table_key": run.record[names.PARAMS].get("table_key", keys.label)}
        elements[keys.types] = present_types(keys, brief, np.bincount(labels, minlength=job.plan.n_types))
    return replace_result(data, keys, elements, annotate)


def _rasters(run: Run, types: Pieces, spots: Pieces | None) -> dict[str, Any]:
    """Return lazy rasters of lists of pieces, which may still be filling."""
    from .elements import labels_element, lazy_raster

    extent, frames, dtype = run.jobs[0].extent, run.raster_frames, np.min_scalar_type(run.jobs[0].plan.n_types)
    rasters = {run.keys.raster: labels_element(lazy_raster(types, extent, dtype), frames)}
    if spots is not None:
        rasters[run.keys.spots] = labels_element(lazy_raster(spots, extent, np.uint32), frames, many_ids=True)
    return rasters


def _tiles(job: Job, run: Run) -> list[Box]:
    """Return equal tiles, large beside their padding, but small beside the result and enough for all threads."""
    plan, longer = job.plan, max(job.extent.shape)
    bytes_per_spot = plan.n_types * (4 * len(plan.windows.radii) + 20) + 60
    largest = np.sqrt(min(_TILE_BYTES / bytes_per_spot, job.survey.area / (4 * max(2, run.n_jobs))))
    return job.tiles(run.tile_size or -(-longer // int(np.ceil(longer / max(largest, 96, 4 * plan.padding)))))


def _type_raster(tile: TileResult, n_types: int) -> tuple[Box, NDArray]:
    return tile.box, tile.raster(raster_values(tile.labels.label, n_types))


def _classify_bins(job: Job, run: Run, rows: Rows, types: Pieces) -> None:
    """Fill in one section's rows of a table of bins, and the pieces of its raster of types."""
    bins = job.bins
    assert bins is not None

    def classify(box: Box) -> None:
        if (tile := classify_tile(job.plan, box)) is not None:
            spots, numbers, _ = bins.entries(tile.box)
            kept = tile.wanted.ravel()[spots]
            rows.fill(numbers[kept].astype(np.int64), tile, (np.cumsum(tile.wanted) - 1)[spots[kept]])
            types.append(_type_raster(tile, job.plan.n_types))

    thread_map(classify, _tiles(job, run), n_jobs=run.n_jobs, description="Classifying")


def _classify_points(run: Run, types: Pieces, spots: Pieces, meanwhile: Callable[[], Any]) -> tuple[AnnData, Any]:
    """Return the table of spots in raster order and the value of `meanwhile`, and fill the pieces of the rasters."""
    job, keys, n_genes = run.jobs[0], run.keys, len(run.var)
    plan, boxes = job.plan, _tiles(job, run)
    masks = thread_map(partial(wanted_spots, plan), boxes, n_jobs=run.n_jobs, description="Masking")
    firsts, n_spots = _first_rows(boxes, masks)
    if not n_spots:
        raise ValueError(EMPTY_MASK)
    check_spots(n_spots, job.spot_size, plan.n_types * len(plan.windows.radii), in_memory=True)
    rows, centres = Rows.unassigned(n_spots, job), np.empty((n_spots, 2))
    lengths, ids = np.zeros(n_spots + 1, np.int64), np.arange(1, n_spots + 1, dtype=np.uint32)
    counts: list[tuple[csr_matrix, NDArray[np.int64]]] = []

    def classify(box: Box, wanted: NDArray[np.bool_], first_rows: NDArray[np.int64]) -> None:
        if (tile := classify_tile(plan, box, wanted)) is not None:
            places = (np.cumsum(wanted, axis=1) + (first_rows[:, None] - 1))[wanted]
            rows.fill(places, tile, np.arange(len(places)))
            centres[places, 0], centres[places, 1] = job.centres(tile)
            own = tile.spot_counts(n_genes)
            lengths[places + 1] = np.diff(own.indptr)
            counts.append((own, places))
            types.append(_type_raster(tile, plan.n_types))
            spots.append((tile.box, tile.raster(ids[places])))

    # What cannot be split runs beside the tiles, where it costs no time of its own.
    tasks: list[Callable[[], Any]] = [meanwhile, lambda: text_index(pa.array(ids).cast(pa.large_string()))]
    tasks[1:1] = [partial(classify, *tile) for tile in zip(boxes, masks, firsts, strict=True)]
    other, *_, index = thread_map(lambda task: task(), tasks, n_jobs=run.n_jobs, description="Classifying")

    np.cumsum(lengths, out=lengths)
    matrix = csr_matrix((n_spots, n_genes), dtype=np.float32)
    matrix.indptr = lengths.astype(np.int32 if lengths[-1] < 2**31 else np.int64)
    matrix.indices, matrix.data = np.empty(lengths[-1], matrix.indptr.dtype), np.empty(lengths[-1], np.float32)
    thread_map(lambda own: copy_sparse_rows(own[0], matrix, own[1]), counts, n_jobs=run.n_jobs, description="Gathering")

    columns = label_columns(keys, list(run.record[names.CELL_TYPES]), rows.labels) | {names.SPOT_ID: ids}
    table = AnnData(matrix, pd.DataFrame(columns, index=index, copy=False), run.var, result_uns(keys, run.record))
    table.obsm[names.SPATIAL], table.obsm[keys.confidence] = centres, rows.confidence
    link(table, keys.spots, names.SPOT_ID)
    return table, other


def _first_rows(boxes: list[Box], masks: list[NDArray[np.bool_]]) -> tuple[list[NDArray[np.int64]], int]:
    """Return the table row at which each line of each tile begins, and the number of rows."""
    firsts, total = [], 0
    for _, band in groupby(zip(boxes, masks, strict=True), key=lambda pair: pair[0].y0):
        sizes = np.column_stack([np.count_nonzero(mask, axis=1) for _, mask in band])
        firsts += list((total + np.cumsum(sizes).reshape(sizes.shape) - sizes).T)
        total += int(sizes.sum())
    return firsts, total
