"""Reading the result of a run with ``store=``, a box at a time."""

from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from spatialdata import get_dask_backing_files
from xarray import DataArray

from ..._affine import Frames, image_bounds, length_factor, preceded
from ..._spots.grid import Box
from ..._spots.labelling import Labels
from ..columns import as_labels, text_index
from ..frames import frames_of, shared_systems
from ..inputs.genes import places
from ..records import SPATIAL, OutOfDateError, Record
from ..transcripts.keys import COUNT, GENE, X, Y
from . import keys as names
from .fields import from_details, label_columns, raster_values
from .keys import Keys
from .naming import Naming
from .result import Entries, Result

MAX_SPOTS_IN_A_TABLE = 25_000_000


class StoreResult(Result):
    """Lazy rasters, and counts in parquet files whose own statistics say where they lie."""

    def __init__(self, data: Any, keys: Keys, table_key: str | None, record: Record) -> None:
        super().__init__(data, keys, table_key, record)
        if keys.details not in getattr(data, "images", {}) or keys.raster not in data.labels:
            raise KeyError(f"The result {keys.label!r} has lost its elements {keys.raster!r} or {keys.details!r}.")
        self._raster, self.details = data.labels[keys.raster], data.images[keys.details]
        self.channels = [str(name) for name in self.details.coords["c"].to_numpy()]
        self._check_not_replaced()

        # The counts are in the spots' units, so their transformation tells where a crop of the rasters lies.
        own, counts = frames_of(self.details), frames_of(data.points[keys.counts]) if keys.counts in data.points else {}
        found = [np.linalg.solve(counts[system], own[system]) for system in shared_systems(own, counts)]
        close = partial(np.allclose, rtol=0, atol=1e-6 * length_factor(self.pixel_to_units))
        self.whole = self._raster.shape == self.box.shape and any(
            close(m, self.pixel_to_units) for m in found or [self.pixel_to_units]
        )
        if self._raster.shape != self.details.shape[1:] or not (
            self.whole or (found and close(found[0][:2, :2], self.pixel_to_units[:2, :2]))
        ):
            raise ValueError(
                f"The rasters of {keys.label!r} were resampled, or transformed or cropped apart from its counts. "
                "Use the store as it was opened or a crop of all of it, and transform afterwards."
            )
        if not self.whole:
            self.box, self.pixel_to_units = Box(0, self._raster.shape[0], 0, self._raster.shape[1]), found[0]

    @cached_property
    def folder(self) -> Path | None:
        """The folder of the image of details, if it is read from a store."""
        corner = self.details.data[:1, :1, :1]  # SpatialData would search the tasks of every chunk
        corner = da.Array(corner.dask.cull({(corner.name, 0, 0, 0)}), corner.name, corner.chunks, corner.dtype)
        paths = [Path(file) for file in get_dask_backing_files(DataArray(corner))]
        return next(
            (folder for path in paths for folder in (path, *path.parents) if folder.parent.name == "images"), None
        )

    def _check_not_replaced(self) -> None:
        if (folder := self.folder) is None:
            return
        table = folder.parents[1] / "tables" / Keys(self.keys.label, folder.name.rpartition("_details")[2]).types
        stored, entry = table / "uns" / self.keys.label, "fingerprint" if "fingerprint" in self.record else names.ID
        same = (stored / entry).exists() and zarr.open_array(stored / entry, mode="r")[()] == self.record[entry]
        if not folder.exists() or (table.exists() and not same):
            raise OutOfDateError(
                f"The store {folder.parents[1]} was replaced or moved since this object was opened. "
                "Reopen it with spatialdata.read_zarr."
            )

    @cached_property
    def naming(self) -> Naming:
        obs = self.table.obs
        return Naming.of(self.given, obs[names.TYPE_ID].to_numpy() - 1, as_labels(obs[self.keys.label]))

    @property
    def frames(self) -> Frames:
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

    def confidence(self) -> Any:
        """Return the lazy array (row, column, radius, type)."""
        if self.keys.planes not in self.data.images:
            raise KeyError("The store has no confidence matrices. Run tl.topact with keep_confidence=True.")
        image = self.data.images[self.keys.planes].data.astype(np.float16)
        return image.reshape(len(self.radii), len(self.cell_types), *self.box.shape).transpose(2, 3, 0, 1)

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
        """The counts of a cropped or moved result, which its files no longer describe."""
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
            obsm[self.keys.confidence] = _load(self.confidence()[window])[tissue]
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
        if self.keys.counts not in self.data.points:
            raise KeyError(f"The result has lost its counts, points[{self.keys.counts!r}].")
        folders = [Path(path) for path in get_dask_backing_files(self.data.points[self.keys.counts]) if self.whole]
        paths = {path for folder in folders for path in (folder.rglob("*.parquet") if folder.is_dir() else [folder])}
        bounds = {}
        for path in sorted(filter(Path.is_file, paths)):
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
        return bounds


def _load(array: Any) -> NDArray:
    # Not on an open cluster, which would send every chunk here and back.
    return np.asarray(array.compute(scheduler="threads"))
