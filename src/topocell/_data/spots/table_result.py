"""Reading a result that is a table of spots or bins, which the user may have cropped, filtered or edited."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from ..._affine import Frames, length_factor, moved, preceded, scaling
from ..._spots.grid import Box, tiles_touching
from ..._spots.slide import distinct_rows
from ..columns import as_labels, numbers_among
from ..frames import finest, frames_of, positions, table_frames
from ..inputs.matrices import Counts, slide_counts
from ..platforms import LATTICE
from ..records import SPATIAL, OutOfDateError, Record, rows_digest, table_name
from . import keys as names
from .fields import candidates_in, given_numbers, raster_values
from .keys import Keys
from .naming import Naming, naming_of
from .result import Entries, Result

_MOST_GAPS = 0.01


class TableResult(Result):
    """The table's rows are the truth, so a crop of it has a smaller raster."""

    tile_size = 512

    def __init__(self, data: Any, keys: Keys, table_key: str | None, record: Record, section: str | None) -> None:
        super().__init__(data, keys, table_key, record, section)
        self.rows: Any = slice(None)
        if section is not None:
            self.rows = np.flatnonzero(as_labels(self.table.obs[record[names.SECTIONS]["key"]]) == section)
        self._where, n_rows = table_name(table_key), self.table.n_obs if section is None else len(self.rows)
        if SPATIAL not in self.table.obsm:
            raise KeyError(f"The result {keys.label!r} has lost its obsm['spatial']. Run tl.topact again.")
        # Format 1 did not count its rows, but numbered its spots.
        recorded = self.grid.get(names.N_ROWS) or int(self.table.obs.get(names.SPOT_ID, pd.Series(n_rows)).max())
        if n_rows > recorded:
            raise OutOfDateError(
                f"The result {keys.label!r}", f"{self._where} has gained rows, as by concatenating several", "tl.topact"
            )
        self._subset = n_rows < recorded
        if n_rows and (self._subset or names.N_ROWS not in self.grid):
            order, rows, columns = self._index
            top, left = int(rows[0]), int(columns.min())
            self._index = order, rows - top, columns - left
            self.box = Box(0, int(rows[-1]) + 1 - top, 0, int(columns.max()) + 1 - left)
            self.pixel_to_units = self.pixel_to_units @ scaling(1, left, top)

    @cached_property
    def _index(self) -> tuple[NDArray[np.intp], NDArray[np.int64], NDArray[np.int64]]:
        """The table's rows by raster row, with their raster row and column."""
        centres, order = positions(self.table, self._where)[self.rows], np.arange(self.table.n_obs)[self.rows]
        if names.LATTICE_TO_UNITS in self.grid and set(LATTICE) <= set(self.table.obs):
            # Bins were labelled by their place in the lattice, from which their centres stray in perspective.
            upright = moved(self.grid[names.LATTICE_TO_UNITS], self.table.obs[LATTICE].to_numpy(float)[self.rows])
            near = np.abs(upright - centres).max(initial=0) <= 10 * length_factor(self.grid[names.LATTICE_TO_UNITS])
            centres = upright if near else centres
        rows, columns = self.pixels(centres)
        if len(rows) and not self._as_labelled(centres, rows, columns):
            cause = f"the positions in {self._where}.obsm['spatial'] have changed since, or are repeated"
            raise OutOfDateError(f"The result {self.keys.label!r}", cause, "tl.topact")
        if (np.diff(rows) < 0).any():
            by_row = np.argsort(rows, kind="stable")
            return order[by_row], rows[by_row], columns[by_row]
        return order, rows, columns

    def _as_labelled(self, centres: NDArray, rows: NDArray, columns: NDArray) -> bool:
        """Tell whether the rows lie on the run's grid: spots once at its centres, and all the bins across all of it."""
        found = Box(rows.min(), rows.max() + 1, columns.min(), columns.max() + 1)
        if self.record[names.LAYOUT] == names.BINS:
            whole = not self._subset and names.N_ROWS in self.grid
            return max(abs(np.subtract(found, self.box if whole else found.overlap(self.box)))) <= 1
        some = slice(None, None, 1 + len(rows) // 1000)
        error = np.abs(self.centres(rows[some], columns[some]) - centres[some]).max()
        repeated = self._subset and not np.diff(np.sort(rows * found.x1 + columns)).all()
        return not repeated and found.overlap(self.box) == found and error < 0.1 * length_factor(self.pixel_to_units)

    @cached_property
    def naming(self) -> Naming:
        return naming_of(self.table.obs, self.keys, self.given, self.rows)

    def _edits(self) -> str:
        if not len(edited := self.naming.edited):
            return ""
        xy = positions(self.table, self._where)[self.rows][edited]
        return rows_digest(*xy.T, as_labels(self.table.obs[self.keys.label])[self.rows][edited])

    @cached_property
    def frames(self) -> Frames:
        own = table_frames(self.data, self.table, 0 if isinstance(self.rows, slice) else self.rows[0])
        raster = getattr(self.data, "labels", {}).get(self.keys.raster)
        if raster is None or finest(raster).shape != tuple(self.grid[names.SHAPE]):
            return own or {"global": np.eye(3)}
        # The raster of labels may have been given coordinate systems of its own.
        through = preceded(frames_of(raster), np.linalg.inv(self.grid[names.PIXEL_TO_UNITS]))
        return through | (own or {})

    def check_whole(self, *, labelled_only: bool = False) -> None:
        if (
            self._subset
            and labelled_only
            and (types := getattr(self.data, "tables", {}).get(self.keys.types)) is not None
        ):
            labelled = np.count_nonzero(given_numbers(self.table.obs, self.keys, self.given) < len(self.given))
            if labelled == types.obs[names.N_SPOTS].sum():
                return
        if self._subset:
            _, rows, columns = self._index
            steps = np.diff(np.sort(rows * (self.box.x1 + 4) + columns))
            if np.count_nonzero((steps == 2) | (steps == 3)) > _MOST_GAPS * len(rows):
                raise ValueError(
                    f"Spots were removed from among the others of {self._where}, as by filtering, and their gaps would "
                    "be taken for glass. Filter after this step, or run tl.topact again."
                )

    def _within(self, box: Box, step: int = 1) -> tuple[NDArray[np.intp], NDArray[np.int64], NDArray[np.int64]]:
        band = slice(*np.searchsorted(self._index[1], [box.y0, box.y1]))
        order, rows, columns = (values[band] for values in self._index)
        kept = (columns >= box.x0) & (columns < box.x1)
        if step > 1:
            kept &= ((rows - box.y0) % step == 0) & ((columns - box.x0) % step == 0)
        return (order, rows, columns) if kept.all() else (order[kept], rows[kept], columns[kept])

    def occupied(self, size: int) -> list[Box]:
        if self.box.area <= 4 * len(self._index[0]):
            return super().occupied(size)
        return tiles_touching(distinct_rows(np.column_stack(self._index[1:]) // size) * size, 1, 0, self.box, size)

    @cached_property
    def _label_values(self) -> NDArray[np.unsignedinteger]:
        return raster_values(numbers_among(self.table.obs[self.keys.label], self.labels), len(self.labels))

    @cached_property
    def _candidate_values(self) -> NDArray[np.unsignedinteger]:
        numbers = numbers_among(candidates_in(self.table.obs, self.keys, self.given), self.given)
        return raster_values(self.naming.numbers[numbers], len(self.labels))

    def raster(self, field: str, box: Box, step: int = 1) -> NDArray:
        if field in ("label", "candidate"):
            return self.paint(self._label_values if field == "label" else self._candidate_values, box, step)
        if field == "tissue":
            return self.paint(np.broadcast_to(True, self.table.n_obs), box, step)
        return np.nan_to_num(self.paint(self.table.obs[self.keys.column(field)].to_numpy(), box, step), copy=False)

    def paint(self, values: NDArray, box: Box, step: int = 1) -> NDArray:
        """Return the raster of a value for each row of the table."""
        order, rows, columns = self._within(box, step)
        raster = np.zeros([-(-length // step) for length in box.shape], values.dtype)
        rows, columns = rows - box.y0, columns - box.x0
        raster[(rows, columns) if step == 1 else (rows // step, columns // step)] = values[order]
        return raster

    @cached_property
    def _counts(self) -> Counts:
        """The matrix that was labelled, wherever it has been kept since."""
        whole = float(self.record.get(names.GENES, {}).get("n_molecules", 0)).is_integer()
        return slide_counts(self.table, self.record["params"].get("counts_layer"), self._where, whole=whole)

    @property
    def genes(self) -> pd.DataFrame:
        return self._counts.var

    def entries(self, box: Box) -> Entries:
        order, rows, columns = self._within(box)
        counts = self._counts.linear(csr_matrix(self._counts.matrix[order]))
        lengths = np.diff(counts.indptr)
        return np.repeat(rows, lengths), np.repeat(columns, lengths), counts.indices, counts.data

    def spots(self, box: Box) -> AnnData:
        return self.table[np.sort(self._within(box)[0])]
