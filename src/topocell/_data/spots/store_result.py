"""Reading the result of a run with ``store=``, a box at a time."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from anndata import AnnData
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from spatialdata import get_dask_backing_files
from xarray import DataArray

from ..._affine import Frames, image_bounds, preceded, scaling
from ..._spots.grid import Box, paste
from ..._spots.labelling import Labels
from ..columns import as_labels, text_index
from ..frames import between, frames_of
from ..inputs.genes import places
from ..records import SPATIAL, OutOfDateError, Record
from ..transcripts.keys import COUNT, GENE, X, Y
from . import keys as names
from .fields import from_details, label_columns, raster_values
from .keys import Keys
from .naming import Naming
from .result import Entries, Result
from .store_layout import counts_folder

MAX_SPOTS_IN_A_TABLE = 25_000_000
_SEARCHED = 3  # pixels each way
REVISION = "revision"  # in the record: how often new labels were saved over the first


class StoreResult(Result):
    """Lazy rasters, and counts in parquet files whose own statistics say where they lie."""

    def __init__(self, data: Any, keys: Keys, table_key: str | None, record: Record) -> None:
        super().__init__(data, keys, table_key, record)
        if keys.details not in getattr(data, "images", {}) or keys.raster not in data.labels:
            raise KeyError(f"The result {keys.label!r} has lost its elements {keys.raster!r} or {keys.details!r}.")
        self._raster, self.details = data.labels[keys.raster], data.images[keys.details]
        self.channels = [str(name) for name in self.details.coords["c"].to_numpy()]
        self._check_not_replaced()

        self.moved = any("affine_transform" in layer for layer in self.details.data.dask.layers)
        self.whole = self._raster.shape == self.box.shape and not self.moved
        if not self.whole or self._raster.shape != self.details.shape[1:]:
            self._place()

    def _place(self) -> None:
        """Find where cropped or moved rasters lie, by the counts, which are in the spots' units."""
        shape, counts = self._raster.shape, self.data.points.get(self.keys.counts)
        if counts is not None and shape == self.details.shape[1:]:
            to_units = between(frames_of(self.details), frames_of(counts), f"images[{self.keys.details!r}]")
            step = np.linalg.solve(self.pixel_to_units, to_units)
            if np.allclose(step[:2, :2], np.eye(2)) and (shape == self.box.shape or not self.moved):
                if not self.moved:
                    to_units = self.pixel_to_units @ scaling(1, *self._corner_on_disk(step[1::-1, 2])[::-1])
                self.box, self.pixel_to_units = Box(0, shape[0], 0, shape[1]), to_units
                return
        raise self._resampled()

    def _corner_on_disk(self, near: NDArray) -> NDArray:
        """Return the first row and column of a crop in its store. SpatialData's own translation can be a pixel off."""
        stored: Any = self.folder and zarr.open_array(min(self.folder.glob("*/")), mode="r")
        refusal = ValueError(
            f"This crop of the rasters of {self.keys.label!r} cannot be placed exactly: it was saved apart from its "
            "store, or shows nothing to place it by. Crop the original store again, and use that crop as it is."
        )
        if stored is None or stored.shape[1:] != self.box.shape:
            raise refusal
        channel = self.channels.index("score")
        for tile in Box(0, self._raster.shape[0], 0, self._raster.shape[1]).tiles(256):
            if np.ptp(scores := _load(self.details.data[channel, tile.y0 : tile.y1, tile.x0 : tile.x1])):
                break
        top, left = np.add(near.round(), [tile.y0, tile.x0]).astype(int) - _SEARCHED
        around = Box(top, top + tile.shape[0] + 2 * _SEARCHED, left, left + tile.shape[1] + 2 * _SEARCHED)
        inside = around.overlap(self.box)
        original = paste([(inside, stored[(channel, *inside.within(self.box))])], around, np.float32)
        matches = (sliding_window_view(original, scores.shape) == scores).sum(axis=(2, 3))
        if len(best := np.argwhere(matches == matches.max())) > 1:
            raise refusal
        return near.round() + best[0] - _SEARCHED

    def _resampled(self) -> ValueError:
        return ValueError(
            f"The rasters of {self.keys.label!r} were resampled by a transformation, or cropped apart from its counts. "
            "Use the store as it was opened or a crop of all of it, and transform afterwards."
        )

    @cached_property
    def folder(self) -> Path | None:
        """The folder of the image of details, if it is read from a store."""
        corner = self.details.data[:1, :1, :1]  # SpatialData would search the tasks of every chunk
        corner = da.Array(corner.dask.cull({(corner.name, 0, 0, 0)}), corner.name, corner.chunks, corner.dtype)
        paths = [Path(file) for file in get_dask_backing_files(DataArray(corner))]
        return next(
            (folder for path in paths for folder in (path, *path.parents) if folder.parent.name == "images"), None
        )

    @property
    def _keys_on_disk(self) -> Keys:
        return Keys(self.keys.label, self.folder.name.rpartition("_details")[2] if self.folder else "")

    def _check_not_replaced(self) -> None:
        if (folder := self.folder) is None:
            return
        table = folder.parents[1] / "tables" / self._keys_on_disk.types
        stored = table / "uns" / self.keys.label
        entries = "fingerprint" if "fingerprint" in self.record else names.ID, REVISION
        on_disk = [
            zarr.open_array(stored / name, mode="r")[()] if (stored / name).exists() else None for name in entries
        ]
        same = on_disk == [self.record.get(name) for name in entries]
        if not folder.exists() or (table.exists() and not same):
            raise OutOfDateError(
                f"The store {folder.parents[1]} was replaced, changed or moved since this object was opened. "
                "Reopen it with spatialdata.read_zarr."
            )

    @cached_property
    def naming(self) -> Naming:
        obs = self.table.obs
        return Naming.of(self.given, obs[names.TYPE_ID].to_numpy() - 1, as_labels(obs[self.keys.label]))

    @property
    def frames(self) -> Frames:
        if not self.whole:
            return frames_of(self.data.points[self.keys.counts])
        return preceded(frames_of(self._raster), np.linalg.inv(self.pixel_to_units))

    @property
    def tile_size(self) -> int:
        chunk = int(self._raster.data.chunksize[0])  # so that each chunk is decoded once
        return chunk * max(1, 1024 // chunk)

    def raster(self, field: str, box: Box, step: int = 1) -> NDArray:
        window = slice(box.y0, box.y1, step), slice(box.x0, box.x1, step)
        present = raster_values(self.naming.numbers, len(self.labels))
        if field == "label":
            values = _load(self._raster.data[window])
            return values if self.labels == self.naming.renamed else np.roll(present, 1)[values]
        values = _load(self.details.data[(self.channels.index("candidate" if field == "tissue" else field), *window)])
        if field == "candidate":
            return np.append(0, present)[values.astype(np.intp)]
        return values.astype(bool if field == "tissue" else getattr(Labels.blank(0, 0), field).dtype)

    def confidence(self, box: Box | None = None) -> Any:
        """Return the lazy array (row, column, radius, type)."""
        if self.keys.planes not in self.data.images:
            raise KeyError("The store has no confidence matrices. Run tl.topact with keep_confidence=True.")
        rows, columns = (box or self.box).within(self.box)
        image = self.data.images[self.keys.planes].data[:, rows, columns].astype(np.float16)
        return image.reshape(len(self.radii), len(self.cell_types), *image.shape[1:]).transpose(2, 3, 0, 1)

    def entries(self, box: Box) -> Entries:
        x0, x1, y0, y1 = image_bounds(self.pixel_to_units, box.x0, box.x1, box.y0, box.y1)
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))]
        for path, (left, right, top, bottom) in self._files.items():
            if left <= x1 and right >= x0 and top <= y1 and bottom >= y0:
                with pq.ParquetFile(path, read_dictionary=[GENE]) as file:
                    found += map(self._entries_of, file.read([X, Y, GENE, COUNT], use_threads=False).to_batches())
        parts = []
        for rows, columns, genes, counts in found + ([] if self._files else self._loaded):
            kept = (rows >= box.y0) & (rows < box.y1) & (columns >= box.x0) & (columns < box.x1) & (genes >= 0)
            parts.append((rows[kept], columns[kept], genes[kept], counts[kept]))
        rows, columns, genes, counts = map(np.concatenate, zip(*parts, strict=True))
        return rows, columns, genes, counts

    def _entries_of(self, batch: pa.RecordBatch) -> Any:
        numbers = places(batch[GENE].dictionary.cast(pa.string()), self._gene_names)
        pixels = self.pixels(np.column_stack([batch[X], batch[Y]]))
        return *pixels, numbers[batch[GENE].indices.to_numpy()], batch[COUNT].to_numpy()

    @cached_property
    def _loaded(self) -> list[Any]:
        """The counts of a result that was moved or is in memory, which no files describe."""
        if self.keys.counts not in self.data.points:
            raise KeyError(f"The result has lost its counts, points[{self.keys.counts!r}].")
        frame = pd.DataFrame(self.data.points[self.keys.counts][[X, Y, GENE, COUNT]].compute())
        table = pa.table(
            {name: pa.array(frame[name].astype("category") if name == GENE else frame[name]) for name in frame}
        )
        return [self._entries_of(batch) for batch in table.to_batches()]

    def spots(self, box: Box) -> AnnData:
        if box.area > MAX_SPOTS_IN_A_TABLE:
            raise MemoryError(
                f"The region covers {box.area:,} spots, and a table is made for at most {MAX_SPOTS_IN_A_TABLE:,}. "
                "Pass a smaller region=."
            )
        box = box if box.area else Box(0, 0, 0, 0)
        window = box.within(self.box)
        details = _load(self.details.data[(slice(None), *window)])
        tissue = details[0] > 0
        channels = dict(zip(self.channels, details[:, tissue], strict=True))
        labels = from_details(_load(self._raster.data[window])[tissue], channels, len(self.given))
        rows, columns = np.nonzero(tissue)
        rows, columns = rows + box.y0, columns + box.x0
        # Named by their place in the raster, so that the tables of two regions agree.
        index = text_index(pa.array(rows * self.box.x1 + columns).cast(pa.string()))
        obs = pd.DataFrame(label_columns(self.keys, self.given, labels), index=index)
        obs[self.keys.label] = pd.Categorical.from_codes(
            self.naming.numbers[labels.label], [*self.labels, names.UNASSIGNED]
        )

        numbers = np.cumsum(tissue).reshape(tissue.shape) - 1
        y, x, genes, counts = self.entries(box)
        matrix = csr_matrix((counts, (numbers[y - box.y0, x - box.x0], genes)), (len(obs), len(self.genes)))
        obsm = {SPATIAL: self.centres(rows, columns)}
        if self.keys.planes in self.data.images:
            obsm[self.keys.confidence] = _load(self.confidence(box))[tissue]
        grid = {
            names.PIXEL_TO_UNITS: self.pixel_to_units,
            names.SHAPE: np.array(self.box.shape),
            names.N_ROWS: self.box.area,
        }
        record = deepcopy(self.record) | {names.LAYOUT: names.SPOTS, names.GRID: self.grid | grid}
        record.pop(names.SECTIONS, None)
        uns = {self.keys.label: record, self.keys.colors: np.array(self.colors, object)}
        return AnnData(matrix, obs=obs, var=self.genes.copy(), obsm=obsm, uns=uns)

    @cached_property
    def _gene_names(self) -> pa.Array:
        return pa.array(self.genes.index.to_numpy(object), pa.string())

    @cached_property
    def _files(self) -> dict[Path, tuple[float, float, float, float]]:
        """Each file of counts, with its least and greatest x and y."""
        folder = None if self.moved else self.folder
        paths = [] if folder is None else counts_folder(folder.parents[1], self._keys_on_disk).glob("*.parquet")
        bounds = {}
        for path in sorted(paths):
            meta = pq.read_metadata(path)
            groups = [
                meta.row_group(number) for number in range(meta.num_row_groups) if meta.row_group(number).num_rows
            ]
            x, y = ([group.column(meta.schema.names.index(axis)).statistics for group in groups] for axis in (X, Y))
            if groups:
                bounds[path] = (
                    min(s.min for s in x),
                    max(s.max for s in x),
                    min(s.min for s in y),
                    max(s.max for s in y),
                )
        x0, x1, y0, y1 = image_bounds(
            np.asarray(self.grid[names.PIXEL_TO_UNITS]), 0, self.grid[names.SHAPE][1], 0, self.grid[names.SHAPE][0]
        )
        if any(left < x0 or right > x1 or top < y0 or bottom > y1 for left, right, top, bottom in bounds.values()):
            raise self._resampled()
        return bounds


def _load(array: Any) -> NDArray:
    # Not on an open cluster, which would send every chunk here and back.
    return np.asarray(array.compute(scheduler="threads"))
