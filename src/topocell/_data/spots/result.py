"""One way to read a TopACT result, whether it is a table in memory or the rasters of a store."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import Frames, Matrix, apply, image_bounds, preceded
from ..._checks import check_key, examples
from ..._spots.grid import Box, tiles_touching
from ..._spots.slide import distinct_rows
from . import keys as names
from .fields import raster_values, type_colors, type_numbers
from .keys import Keys

Entries = tuple[NDArray[np.integer], NDArray[np.integer], NDArray[np.integer], NDArray[np.floating]]
"""The raster row, raster column, gene number and count of the nonzero counts of some spots."""


class Result(ABC):
    """A result on its raster. Boxes count in raster pixels, which are spots, from (0, 0)."""

    def __init__(self, data: Any, keys: Keys, table: AnnData, grid: dict[str, Any]) -> None:
        self.data, self.keys, self.table, self.grid = data, keys, table, grid
        self.record = table.uns[keys.label]
        self.cell_types: list[str] = [str(name) for name in self.record[names.CELL_TYPES]]
        self.radii = tuple(int(radius) for radius in self.record[names.RADII])
        self.box = Box(0, int(grid[names.SHAPE][0]), 0, int(grid[names.SHAPE][1]))
        self.pixel_to_units: Matrix = np.asarray(grid[names.PIXEL_TO_UNITS])

    @property
    def colors(self) -> list[str]:
        """The colour of each type, and last that of unassigned spots."""
        return type_colors(self.table, self.keys, self.cell_types)

    @property
    def frames(self) -> Frames:
        """Where the units of the spots' centres lie."""
        from ..frames import frames_of

        if self.keys.raster not in getattr(self.data, "labels", {}):
            return {"global": np.eye(3)}
        return preceded(frames_of(self.data.labels[self.keys.raster]), np.linalg.inv(self.pixel_to_units))

    def numbers_of(self, cell_types: str | Sequence[str] | None, name: str = "cell_types") -> list[int]:
        """Return the numbers, from 0, of one type, several or all."""
        if cell_types is None:
            return list(range(len(self.cell_types)))
        wanted = [str(name) for name in np.atleast_1d(np.array(cell_types, object))]
        for cell_type in wanted:
            check_key(name, cell_type, self.cell_types, "the cell types")
        return [self.cell_types.index(cell_type) for cell_type in wanted]

    def box_of(self, bounds: Sequence[float] | None, name: str = "crop") -> Box:
        """Return the pixels that touch (x_min, y_min, x_max, y_max), given in the element's units."""
        if bounds is None:
            return self.box
        if np.shape(bounds) != (4,) or not (bounds[0] <= bounds[2] and bounds[1] <= bounds[3]):
            raise ValueError(f"{name} must be (x_min, y_min, x_max, y_max), got {bounds!r}.")
        x0, x1, y0, y1 = image_bounds(np.linalg.inv(self.pixel_to_units), bounds[0], bounds[2], bounds[1], bounds[3])
        return Box(int(np.floor(y0)), int(np.floor(y1)) + 1, int(np.floor(x0)), int(np.floor(x1)) + 1).overlap(self.box)

    def centres(self, rows: NDArray, columns: NDArray) -> NDArray[np.float64]:
        """Return the (x, y) of pixels, in the element's units."""
        return np.column_stack(apply(self.pixel_to_units, columns + 0.5, rows + 0.5))

    def pixels(self, centres: NDArray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the rows and columns of the pixels that hold points."""
        # Bins can lie on the borders of larger spots, where they belong to the later one.
        columns, rows = apply(np.linalg.inv(self.pixel_to_units), centres[:, 0], centres[:, 1])
        return np.floor(rows + 0.02).astype(np.int64), np.floor(columns + 0.02).astype(np.int64)

    @property
    def genes(self) -> Any:
        """The `var` of the spots' counts."""
        return self.table.var

    def occupied(self, size: int) -> list[Box]:
        """Return those tiles of ``box.tiles(size)`` that may hold spots."""
        return self.box.tiles(size)

    @abstractmethod
    def raster(self, field: str, box: Box, step: int = 1) -> NDArray:
        """Return every `step`-th pixel of a box that lies within the raster.

        The fields are "label" (types from 1), "tissue" (whether a spot has a result), "score", "radius" and "unknown"
        (groups from 1). Each is zero where it has no value.
        """

    @abstractmethod
    def entries(self, box: Box) -> Entries:
        """Return the counts of a box."""

    @abstractmethod
    def spots(self, box: Box) -> AnnData:
        """Return a table of a box's spots, which may be a view."""


class TableResult(Result):
    """A table of spots or bins."""

    def __init__(
        self, data: Any, keys: Keys, table: AnnData, grid: dict[str, Any], rows: NDArray[np.intp] | None
    ) -> None:
        super().__init__(data, keys, table, grid)
        self._section_rows = rows

    @cached_property
    def _index(self) -> tuple[NDArray[np.intp], NDArray[np.int64], NDArray[np.int64]]:
        """The table's rows by raster row, with their raster row and column."""
        centres = np.asarray(self.table.obsm[names.SPATIAL])
        order = np.arange(len(centres)) if self._section_rows is None else self._section_rows
        rows, columns = self.pixels(centres if self._section_rows is None else centres[order])
        if (np.diff(rows) < 0).any():
            by_row = np.argsort(rows, kind="stable")
            return order[by_row], rows[by_row], columns[by_row]
        return order, rows, columns

    @cached_property
    def _types(self) -> NDArray[np.unsignedinteger]:
        return raster_values(type_numbers(self.table.obs[self.keys.label], self.cell_types), len(self.cell_types))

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

    def raster(self, field: str, box: Box, step: int = 1) -> NDArray:
        order, rows, columns = self._within(box, step)
        if field == "label":
            values = self._types[order]
        elif field == "tissue":
            values = np.ones(len(order), bool)
        else:
            column = {"score": self.keys.score, "radius": self.keys.radius, "unknown": self.keys.group}[field]
            values = np.nan_to_num(self.table.obs[column].to_numpy()[order])
        raster = np.zeros([-(-length // step) for length in box.shape], values.dtype)
        rows, columns = rows - box.y0, columns - box.x0
        raster[(rows, columns) if step == 1 else (rows // step, columns // step)] = values
        return raster

    def entries(self, box: Box) -> Entries:
        from scipy.sparse import csr_matrix

        order, rows, columns = self._within(box)
        counts = csr_matrix(self.table.X[order])
        lengths = np.diff(counts.indptr)
        return np.repeat(rows, lengths), np.repeat(columns, lengths), counts.indices, counts.data

    def spots(self, box: Box) -> AnnData:
        return self.table[np.sort(self._within(box)[0])]


def holder(data: Any, key: str) -> AnnData:
    """Return the table with a result's record: that of its spots or bins, or else a store's table of types."""
    tables = {"": data} if isinstance(data, AnnData) else getattr(data, "tables", None)
    if tables is None:
        raise TypeError(f"data must be a SpatialData or an AnnData, got {type(data).__name__}.")
    keys = Keys(key)
    found = {name: table for name, table in tables.items() if names.CELL_TYPES in _record(table, key)}
    if not found:
        others = sorted(
            {name for table in tables.values() for name in table.uns if names.RADII in _record(table, name)}
        )
        hint = f"There are results under: {examples(others)}." if others else "Run tl.topact first."
        raise KeyError(f"There is no TopACT result under key={key!r}. {hint}")
    # Of several tables of bins that were labelled under one key, the table of types names the latest.
    latest = _record(found.get(keys.types), key).get(names.PARAMS, {}).get("table_key")
    with_spots = [name for name, table in found.items() if keys.confidence in table.obsm]
    order = [latest] if names.FINGERPRINT not in _record(found.get(keys.types), key) else [keys.types]
    table = found[next(name for name in (*order, key, *with_spots, *found) if name in found)]
    if (version := table.uns[key][names.VERSION]) > names.FORMAT_VERSION:
        raise ValueError(f"The result {key!r} has format version {version}. Upgrade topocell to read it.")
    if names.GRID not in table.uns[key]:
        raise KeyError(f"The result {key!r} has lost its table of spots. Run tl.topact again.")
    return table


def open_result(data: Any, key: str, section: Any = None) -> Result:
    """Return the result `key` of a SpatialData or AnnData, or of one section of a table of bins."""
    keys, table = Keys(key), holder(data, key)
    record = table.uns[key]
    if names.SPATIAL not in table.obsm:
        from .store_result import StoreResult

        if keys.details not in getattr(data, "images", {}):
            raise KeyError(f"The result {key!r} has lost its obsm['spatial'], or its image {keys.details!r}.")
        return StoreResult(data, keys, table, record[names.GRID])
    if (sections := record.get(names.SECTIONS)) is None:
        if section is not None:
            raise ValueError(f"section={section!r} was given, but the result {key!r} has no sections.")
        return TableResult(data, keys, table, record[names.GRID], None)

    column = table.obs[sections["key"]].astype("category")
    present = [
        name for name in column.cat.remove_unused_categories().cat.categories.astype(str) if name in sections["names"]
    ]
    if section is None and len(present) > 1:
        raise ValueError(f"The table holds the sections {examples(present, 20)}. Choose one with section=.")
    name = present[0] if section is None else str(section)
    check_key("section", name, present, f"obs[{sections['key']!r}]")
    number = list(sections["names"]).index(name)
    grid = record[names.GRID] | {
        field: sections[field][number] for field in (names.ORIGIN, names.SHAPE, names.PIXEL_TO_UNITS)
    }
    return TableResult(
        data, keys, table, grid, np.flatnonzero((column.cat.categories.astype(str) == name)[column.cat.codes])
    )


def _record(table: AnnData | None, key: str) -> dict[str, Any]:
    record = None if table is None else table.uns.get(key)
    return record if isinstance(record, dict) else {}
