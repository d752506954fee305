"""One way to read a TopACT result, whether it is a table in memory or the rasters of a store."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import Frames, Matrix, apply, image_bounds, to_pixels
from ..._checks import check_key, examples
from ..._colors import NO_LABEL, palette
from ..._spots.grid import Box
from ..columns import as_labels, names_of
from ..records import KIND, PARAMS, OutOfDateError, Record, digest, tables_of
from . import keys as names
from .keys import Keys
from .naming import Naming

Entries = tuple[NDArray[np.integer], NDArray[np.integer], NDArray[np.integer], NDArray[np.floating]]
"""The raster row, raster column, gene number and count of the nonzero counts of some spots."""


class Result(ABC):
    """A result on its raster. Boxes count in raster pixels, which are spots, from (0, 0)."""

    moved = False
    """Whether the units may no longer be those of the run."""

    def __init__(
        self, data: Any, keys: Keys, table_key: str | None, record: Record, section: str | None = None
    ) -> None:
        self.data, self.keys, self.table_key, self.record = data, keys, table_key, record
        self.table = tables_of(data)[table_key]
        self.cell_types = [str(name) for name in record[names.CELL_TYPES]]  # the axis of the confidence matrices
        self.given = [str(name) for name in record[names.LABELS]]  # the labels as the run named them
        self.radii = tuple(int(radius) for radius in record[names.RADII])
        self.grid, self._section = record[names.GRID], 0
        if section is not None:
            sections = record[names.SECTIONS]
            self._section = list(sections["names"]).index(section)
            self.grid = self.grid | {name: sections[name][self._section] for name in self.grid if name in sections}
        self.box = Box(0, int(self.grid[names.SHAPE][0]), 0, int(self.grid[names.SHAPE][1]))
        self.pixel_to_units: Matrix = np.asarray(self.grid[names.PIXEL_TO_UNITS])
        if keys.label not in self.table.obs:
            raise KeyError(f"The result {keys.label!r} has lost its labels, obs[{keys.label!r}]. Run tl.topact again.")

    @property
    def labels(self) -> list[str]:
        """The present names of the labels, which the rasters number from 1."""
        return self.naming.names

    @property
    def type_names(self) -> list[str]:
        """The present names of the `cell_types`, unless some were merged."""
        renamed = self.naming.renamed[: len(self.cell_types)]
        return renamed if len({*renamed, names.UNASSIGNED}) > len(renamed) else self.cell_types

    @property
    def colors(self) -> list[str]:
        """The colour of each label, and last that of unassigned spots."""
        stored, default = list(self.table.uns.get(self.keys.colors, [])), [*palette(len(self.given)), NO_LABEL]
        given = list(zip([*self.naming.renamed, names.UNASSIGNED], default, strict=True))
        # Renaming may reorder the categories and leave the run's colours behind.
        colors = dict(
            zip(self.labels, palette(len(self.given) + len(self.labels))[len(self.given) :], strict=True)
        ) | dict(given[::-1])
        if stored != default and len(stored) == len(present := as_labels(self.table.obs[self.keys.label]).categories):
            colors |= dict(zip(present, map(str, stored), strict=True))
        return [colors[name] for name in (*self.labels, names.UNASSIGNED)]

    def measured(self, name: str) -> float:
        """Return what the run measured of this section, such as its `scale`."""
        if names.SLIDE not in self.record:
            raise ValueError(
                f"The result {self.keys.label!r} is of tl.{self.record[KIND]}, and this step needs tl.topact's."
            )
        return float(self.record[names.SLIDE][name][self._section])

    def stamp(self) -> Record:
        """Return what a derived result records, to tell later whether these labels have changed."""
        params = self.record[PARAMS]
        run = self.record[names.ID] and digest(self.record[names.ID], params.get("threshold"), params.get("refine"))
        return {"id": run, "names": np.array(self.naming.renamed, object), "edits": self._edits()}

    def renames_since(self, stamp: Record | None, what: str, call: str) -> dict[str, str]:
        """Return the present name of each label since a `stamp`, and refuse `what` after any other change."""
        now, key = self.stamp(), self.keys.label
        stamp = stamp or {"id": "", "names": self.given, "edits": ""}  # format 1, like the labels that it came from
        if stamp["id"] != now["id"]:
            raise OutOfDateError(what, f"the labels {key!r} have changed since, by another run or tl.relabel", call)
        if stamp["edits"] != now["edits"] or (renames := self.naming.since(stamp["names"])) is None:
            new = [name for name in self.labels if name not in stamp["names"]]
            raise OutOfDateError(what, f"obs[{key!r}] has changed since" + f" (new: {examples(new)})" * bool(new), call)
        return renames

    def numbers_of(self, cell_types: Any, name: str = "cell_types") -> list[int]:
        """Return the numbers, from 0, of one label, several or all."""
        wanted = self.labels if cell_types is None else names_of(cell_types)
        for label in wanted:
            check_key(name, label, self.labels, "the cell types")
        return [self.labels.index(label) for label in wanted]

    def pixels(self, centres: NDArray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the rows and columns of the pixels that hold points."""
        # Bins can lie on the borders of larger spots, and their positions are only fitted.
        return to_pixels(np.linalg.inv(self.pixel_to_units), centres[:, 0], centres[:, 1], 0.02)

    def check_whole(self, *, labelled_only: bool = False) -> None:  # noqa: B027
        """Refuse to measure areas if spots, or labelled spots, were taken out from among the others."""

    def _edits(self) -> str:
        return ""

    @property
    @abstractmethod
    def naming(self) -> Naming:
        """What the labels are called now."""

    @property
    @abstractmethod
    def frames(self) -> Frames:
        """Where the units of the spots' centres lie."""

    @property
    @abstractmethod
    def tile_size(self) -> int:
        """The side of the tiles to read."""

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

        The fields are "tissue" (whether a spot has a result) and those of `Labels`, with "label" and "candidate"
        counting `labels` from 1. Each is zero where it has no value.
        """

    @abstractmethod
    def entries(self, box: Box) -> Entries:
        """Return the counts of a box."""

    @abstractmethod
    def spots(self, box: Box) -> AnnData:
        """Return a table of a box's spots, which may be a view."""
