"""Classifying the tiles on threads, straight into the arrays of one table."""

from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from ..._keys import topact as names
from ..._keys.topact import Keys
from ..._parallel import thread_count, thread_map
from ..._spots.grid import Box
from ..._spots.labelling import Labels
from ..._spots.rows import copy_rows, copy_sparse_rows
from ..._spots.tiles import TileResult, classify_tile, wanted_spots
from ...get._topact.columns import label_columns, raster_values, text_index
from .limits import check_spots
from .planning import Job
from .tables import link, result_uns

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
        for column, values in zip(self.labels, tile.labels, strict=True):
            column[rows] = values[spots]
        copy_rows(tile.confidence, spots, self.confidence, rows)


def tile_size(job: Job, n_jobs: int | None) -> int:
    """Return a size at which padding costs little, the threads get equal shares and a tile is small beside the result."""
    plan, threads = job.plan, thread_count(n_jobs)
    bytes_per_spot = plan.n_types * (4 * len(plan.windows.radii) + 20) + 60
    largest = min(np.sqrt(_TILE_BYTES / bytes_per_spot), np.sqrt(job.survey.area / (4 * max(2, threads))))
    return even_tiles(job.extent, max(largest, 96, 4 * plan.padding))


def even_tiles(extent: Box, largest: float) -> int:
    """Return the tile size, at most `largest`, that cuts the longer side into equal parts."""
    return -(-max(extent.shape) // int(np.ceil(max(extent.shape) / largest)))


def type_raster(tile: TileResult, n_types: int) -> tuple[Box, NDArray]:
    """Return a tile's piece of the raster of types."""
    values = raster_values(tile.labels.label, n_types)
    raster = np.zeros(tile.box.shape, values.dtype)
    raster[tile.wanted] = values
    return tile.box, raster


def classify_bins(job: Job, rows: Rows, size: int, n_jobs: int | None) -> Pieces:
    """Fill in one section's rows of a table of bins, and return the pieces of its raster of types."""
    bins = job.bins
    assert bins is not None

    def classify(box: Box) -> tuple[Box, NDArray] | None:
        if (tile := classify_tile(job.plan, box)) is None:
            return None
        spots, numbers, _ = bins.entries(tile.box)
        kept = tile.wanted.ravel()[spots]
        rows.fill(numbers[kept].astype(np.int64), tile, (np.cumsum(tile.wanted) - 1)[spots[kept]])
        return type_raster(tile, job.plan.n_types)

    pieces = thread_map(classify, job.tiles(size), n_jobs=n_jobs, description="Classifying")
    return [piece for piece in pieces if piece is not None]


def classify_points(
    job: Job, keys: Keys, record: dict[str, Any], var: pd.DataFrame, size: int, n_jobs: int | None
) -> tuple[AnnData, Pieces, Pieces]:
    """Return the table of spots in raster order, and the pieces of the rasters of spot ids and of types."""
    plan, boxes = job.plan, job.tiles(size)
    if plan.mask is not None:
        check_spots(
            job.extent.area / 4,
            record[names.GRID][names.SPOT_SIZE],
            plan.n_types * len(plan.windows.radii),
            in_memory=True,
        )
    masks = thread_map(partial(wanted_spots, plan), boxes, n_jobs=n_jobs, description="Masking")
    firsts, n_spots = _first_rows(boxes, masks)
    if not n_spots:
        raise ValueError("The mask holds no spot of the slide. Check that both are in the same coordinate system.")
    check_spots(n_spots, record[names.GRID][names.SPOT_SIZE], plan.n_types * len(plan.windows.radii), in_memory=True)
    rows, centres = Rows.unassigned(n_spots, job), np.empty((n_spots, 2))
    lengths, ids = np.zeros(n_spots + 1, np.int64), np.arange(1, n_spots + 1, dtype=np.uint32)

    def classify(number: int) -> tuple[NDArray[np.uint32], csr_matrix, tuple[Box, NDArray], tuple[Box, NDArray]] | None:
        box, wanted = boxes[number], masks[number]
        if (tile := classify_tile(plan, box, wanted)) is None:
            return None
        spot_ids = ((np.cumsum(wanted, axis=1) + firsts[number][:, None]) * wanted).astype(np.uint32)
        places = spot_ids[wanted].astype(np.int64) - 1
        rows.fill(places, tile, np.arange(len(places)))
        counts = tile.spot_counts(len(var))
        lengths[places + 1] = np.diff(counts.indptr)
        centres[places, 0], centres[places, 1] = job.centres(tile)
        return spot_ids, counts, (box, spot_ids), type_raster(tile, plan.n_types)

    # The spots' names are made beside the tiles, where they cost no time of their own.
    tasks = [
        lambda: text_index(pa.array(ids).cast(pa.large_string())),
        *(partial(classify, number) for number in range(len(boxes))),
    ]
    index, *done = thread_map(lambda task: task(), tasks, n_jobs=n_jobs, description="Classifying")
    done = [tile for tile in done if tile is not None]

    np.cumsum(lengths, out=lengths)
    starts = lengths.astype(np.int32 if lengths[-1] < 2**31 else np.int64)
    matrix = csr_matrix((n_spots, len(var)), dtype=np.float32)
    matrix.indptr, matrix.indices, matrix.data = (
        starts,
        np.empty(starts[-1], starts.dtype),
        np.empty(starts[-1], np.float32),
    )
    thread_map(
        lambda tile: copy_sparse_rows(tile[1], matrix, tile[0][tile[0] > 0] - 1),
        done,
        n_jobs=n_jobs,
        description="Gathering counts",
    )

    columns = label_columns(keys, list(record[names.CELL_TYPES]), rows.labels) | {names.SPOT_ID: ids}
    table = AnnData(matrix, pd.DataFrame(columns, index=index, copy=False), var, result_uns(keys, record))
    table.obsm[names.SPATIAL], table.obsm[keys.confidence] = centres, rows.confidence
    link(table, keys.spots, names.SPOT_ID)
    return table, [tile[2] for tile in done], [tile[3] for tile in done]


def _first_rows(boxes: list[Box], masks: list[NDArray[np.bool_]]) -> tuple[list[NDArray[np.int64]], int]:
    """Return the table row at which each line of each tile begins, and the number of rows."""
    firsts, total = [], 0
    for _, band in groupby(zip(boxes, masks, strict=True), key=lambda pair: pair[0].y0):
        sizes = np.column_stack([np.count_nonzero(mask, axis=1) for _, mask in band])
        firsts += list((total + np.cumsum(sizes).reshape(sizes.shape) - sizes).T)
        total += int(sizes.sum())
    return firsts, total
