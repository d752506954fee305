"""Reading the result of a run with ``store=``, a box at a time."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from spatialdata import get_dask_backing_files

from ..._affine import image_bounds
from ..._spots.grid import Box
from ..transcripts.keys import COUNT, GENE, X, Y
from . import keys as names
from .fields import from_details, label_columns, text_index
from .result import Entries, Result

MAX_SPOTS_IN_A_TABLE = 25_000_000


class StoreResult(Result):
    """Lazy rasters, and counts in parquet files whose own statistics say where they lie."""

    def raster(self, field: str, box: Box, step: int = 1) -> NDArray:
        window = slice(box.y0, box.y1, step), slice(box.x0, box.x1, step)
        if field == "label":
            return _load(self.data.labels[self.keys.raster].data[window])
        channel = names.DETAILS.index("candidate" if field == "tissue" else field)
        values = _load(self.data.images[self.keys.details].data[(channel, *window)])
        return values.astype({"tissue": bool, "unknown": np.int8}.get(field, np.float32))

    def confidence(self) -> Any:
        """Return the lazy array (row, column, radius, type)."""
        if self.keys.confidence not in self.data.images:
            raise KeyError("The store has no confidence matrices. Run tl.topact with keep_confidence=True.")
        image = self.data.images[self.keys.confidence].data
        return image.reshape(len(self.radii), len(self.cell_types), *self.box.shape).transpose(2, 3, 0, 1)

    def entries(self, box: Box) -> Entries:
        x0, x1, y0, y1 = image_bounds(self.pixel_to_units, box.x0, box.x1, box.y0, box.y1)
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))]
        for path, (left, right, top, bottom) in self._files.items():
            if left <= x1 and right >= x0 and top <= y1 and bottom >= y0:
                with pq.ParquetFile(path, read_dictionary=[GENE]) as file:
                    table = file.read([X, Y, GENE, COUNT], use_threads=False)
                for batch in table.to_batches():
                    rows, columns = self.pixels(np.column_stack([batch[X], batch[Y]]))
                    kept = (rows >= box.y0) & (rows < box.y1) & (columns >= box.x0) & (columns < box.x1)
                    numbers = (
                        pc.index_in(batch[GENE].dictionary.cast(pa.string()), self._gene_names).fill_null(-1).to_numpy()
                    )
                    found.append(
                        (
                            rows[kept],
                            columns[kept],
                            numbers[batch[GENE].indices.to_numpy()[kept]],
                            batch[COUNT].to_numpy()[kept],
                        )
                    )
        rows, columns, genes, counts = (np.concatenate(values) for values in zip(*found, strict=True))
        return rows, columns, genes, counts

    def spots(self, box: Box) -> AnnData:
        if box.area > MAX_SPOTS_IN_A_TABLE:
            raise MemoryError(
                f"The region covers {box.area:,} spots, and a table is made for at most {MAX_SPOTS_IN_A_TABLE:,}. "
                "Pass a smaller region=."
            )
        box = box if box.area else Box(0, 0, 0, 0)
        window = box.within(self.box)
        details = _load(self.data.images[self.keys.details].data[(slice(None), *window)])
        tissue = details[0] > 0
        labels = from_details(self.raster("label", box)[tissue], details[:, tissue], len(self.cell_types))
        rows, columns = np.nonzero(tissue)
        rows, columns = rows + box.y0, columns + box.x0
        # Named by their place in the raster, so that the tables of two regions agree.
        index = text_index(pa.array(rows * self.box.x1 + columns).cast(pa.string()))
        obs = pd.DataFrame(label_columns(self.keys, self.cell_types, labels), index=index)

        numbers = np.cumsum(tissue).reshape(tissue.shape) - 1
        y, x, genes, counts = self.entries(box)
        matrix = csr_matrix((counts, (numbers[y - box.y0, x - box.x0], genes)), (len(obs), len(self.genes)))
        obsm = {names.SPATIAL: self.centres(rows, columns)}
        if self.keys.confidence in self.data.images:
            obsm[self.keys.confidence] = _load(self.confidence()[window])[tissue]
        uns = {self.keys.label: deepcopy(self.record), self.keys.colors: np.array(self.colors, object)}
        return AnnData(matrix, obs=obs, var=self.genes.copy(), obsm=obsm, uns=uns)

    @cached_property
    def _gene_names(self) -> pa.Array:
        return pa.array(self.genes.index.to_numpy(object), pa.string())

    @cached_property
    def _files(self) -> dict[Path, tuple[float, float, float, float]]:
        """Each file of counts, with its least and greatest x and y."""
        if self.keys.counts not in self.data.points:
            raise KeyError(f"The result has lost its counts, points[{self.keys.counts!r}].")
        folders = [Path(path) for path in get_dask_backing_files(self.data.points[self.keys.counts])]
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
