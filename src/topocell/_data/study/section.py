"""Finding the cells and patches of one section, and refusing those that are out of date."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import Frames, length_factor, moved
from ..._checks import check_key, examples
from ..columns import as_labels, label_text
from ..frames import between, frames_of, placed, positions, shapes_in_units
from ..objects import linked_elements
from ..records import (
    DERIVED_FROM,
    KIND,
    PARAMS,
    VERSION,
    OutOfDateError,
    Record,
    make_record,
    record_in,
    rows_digest,
    table_name,
    tables_of,
)
from ..sections import is_mosaic, section_column
from ..spots import keys as topact
from ..spots.finding import open_result, renames_since
from ..spots.result import Result
from ..transcripts.keys import MICRONS_PER_UNIT
from . import keys


def renames_in(data: Any, name: str | None) -> dict[str, str]:
    """Return the labels' new names since a table of cells or patches was made from them, or refuse the table."""
    for key in (keys.CELLS, keys.PATCHES):
        if record := record_in(tables_of(data)[name], key, key, keys.STRUCTURES):
            return renames_since(data, name, record, f"tl.{record[KIND]}")
    return {}


def types_in(data: Any, name: str | None, column: str) -> pd.Categorical:
    """Return a column of a table as labels. Called cells follow the spots' names, and list the types without a cell."""
    table, renames = tables_of(data)[name], renames_in(data, name)
    check_key("cell_type_key", column, table.obs.columns, f"{table_name(name)}.obs")
    types = as_labels(table.obs[column])
    if column != keys.CELL_TYPE or not (record := record_in(table, keys.CELLS, keys.CELLS)):
        return types
    if topact.UNASSIGNED in types.categories:  # which is no type
        types = types.remove_categories(topact.UNASSIGNED)
    # Once a type has a new name, its old one must not be counted as a type without cells.
    called, present = list(record[topact.CELL_TYPES]), list(types.categories)
    known = called if set(present) <= set(called) else [*present, *record.get("absent", [])]
    now = pd.Index([renames.get(label, label) for label in (*present, *known)])
    categories = now[len(present) :].unique()
    return pd.Categorical.from_codes(
        np.append(categories.get_indexer(now[: len(present)]), -1)[types.codes], categories
    )


def cells_stamp(xy: NDArray, types: pd.Categorical, of: Any) -> str:
    """Return what structures record of their cells: all their places and, unless those were renamed, their types'."""
    members = rows_digest(*xy[types.isin(list(of))].T) if set(of) <= set(types.categories) else ""
    return f"{rows_digest(*xy.T)}:{members}"


def stamp_holds(stamp: str, now: str) -> bool:
    """Tell whether two of `cells_stamp` are of the same cells."""
    return stamp.startswith(now) or now.startswith(stamp)


def check_regions(sdata: Any, name: str, beside: str | None = None) -> None:
    """Refuse the shapes of cells, patches or structures that are out of date. Their table may be named in `beside`."""
    for owner, table in sdata.tables.items():
        if owner == beside or name in linked_elements(table):
            renames_in(sdata, owner)
            record = record_in(table, keys.PATCHES, keys.STRUCTURES)
            if record and (source := record[DERIVED_FROM].get("table")) in sdata.tables:
                cells, params = sdata.tables[source], record[PARAMS]
                xy, types = positions(cells, table_name(source)), types_in(sdata, source, params["cell_type_key"])
                xy = placed(sdata, cells, xy)[0] if is_mosaic(sdata, cells) else xy
                if not stamp_holds(record[DERIVED_FROM]["cells"][0], cells_stamp(xy, types, params["of"])):
                    raise OutOfDateError(f"shapes[{name!r}]", "the cells have changed since", "tl.structures")


class TypedCells(NamedTuple):
    """A table of cells, with their types and their centroids in its own units."""

    name: str
    table: AnnData
    types: pd.Categorical
    xy: NDArray[np.float64]

    def digest(self) -> str:
        """Return what a measurement of them records."""
        return rows_digest(*self.xy.T, self.types)


@dataclass
class Section:
    """One section of a SpatialData: a TopACT result, if there is one, and the elements made from it."""

    sdata: Any
    key: str = topact.DEFAULT
    section: Any = None

    def __post_init__(self) -> None:
        if not hasattr(self.sdata, "shapes"):
            raise TypeError(
                f"Cells and patches need a SpatialData, got {type(self.sdata).__name__}. "
                "Wrap an AnnData of bins: SpatialData(tables={'bins': adata})."
            )

    @cached_property
    def result(self) -> Result:
        """The labels."""
        return open_result(self.sdata, self.key, self.section)

    @property
    def whole_result(self) -> Result:
        """The labels, for a step that measures areas."""
        self.result.check_whole()
        return self.result

    @property
    def labelled(self) -> bool:
        """Whether there are labels. Cells and images of other origins need none."""
        return self.key != topact.DEFAULT or any(
            record_in(table, self.key, *topact.KINDS) for table in self.sdata.tables.values()
        )

    @property
    def scale(self) -> float:
        """The slide's natural length, in spots."""
        return self.result.measured("scale")

    @property
    def depth(self) -> float | None:
        """The molecules in a square micron of tissue, or in a square unit where the scale is not known."""
        if not self.labelled or topact.SLIDE not in self.result.record or self.result.record[VERSION] == 1:
            return None
        spot = length_factor(self.result.pixel_to_units) * self.result.grid.get(topact.MICRONS_PER_UNIT, 1)
        return float(self.result.measured("molecules_per_spot") / spot**2)

    @property
    def _suffix(self) -> str:
        return self.result.keys.suffix if self.labelled else ""

    def name(self, default: str) -> str:
        """Return an element's name for this run and section."""
        parts = [] if self.key == topact.DEFAULT else [self.key]
        if self.section is not None and f"-{self.section}" != self._suffix:
            parts.append(keys.valid(self.section))
        return "_".join([*parts, default]) + self._suffix

    def beside(self, name: str, role: str) -> str:
        """Return the name of the "outlines" of a table of cells, or of the "table" of some shapes."""
        return f"{name.removesuffix(self._suffix)}_{role}{self._suffix if name.endswith(self._suffix) else ''}"

    def record(self, kind: str, params: dict[str, Any], cells: TypedCells | None = None, **entries: Any) -> Record:
        """Return the record of a result that is derived from this section's labels, and perhaps from cells."""
        source: dict[str, Any] = {"labels": self.result.stamp()} if self.labelled else {}
        source |= {} if cells is None else {"cells": cells.digest()}
        origin = {"key": self.key, "section": None if self.section is None else label_text(self.section)}
        if self.labelled and (microns := self.result.grid.get(MICRONS_PER_UNIT)):
            entries[MICRONS_PER_UNIT] = microns
        return make_record(kind, origin | params, source, **entries)

    def made(self, record: Record) -> bool:
        """Tell whether a record is of this section, rather than of another run or section of the object."""
        key, section = record[PARAMS]["key"], record[PARAMS].get("section")
        return not self.labelled or (
            key == self.key and (None in (section, self.section) or section == label_text(self.section))
        )

    def _existing(self, name: str, kind: str, maker: str) -> str:
        elements = getattr(self.sdata, kind)
        for candidate in (self.name(name), name + self._suffix, name):
            if candidate in elements:
                return candidate
        raise KeyError(
            f"There is no {kind}[{self.name(name)!r}], only: {examples(elements) or 'none'}. Run {maker} first."
        )

    def cells(self, cells_key: str, cell_type_key: str) -> TypedCells:
        """Return a table of cells."""
        name = self._existing(cells_key, "tables", "tl.cells")
        table = self.sdata.tables[name]
        if name == keys.CELLS and (record := record_in(table, keys.CELLS, keys.CELLS)) and not self.made(record):
            raise KeyError(
                f"There is no tables[{self.name(name)!r}], and tables[{name!r}] is of other labels. Run tl.cells first."
            )
        return TypedCells(name, table, types_in(self.sdata, name, cell_type_key), positions(table, table_name(name)))

    def outlines(self, cells: TypedCells) -> NDArray[np.object_]:
        """Return the cells' polygons in the section's units."""
        if not cells.table.n_obs:
            return np.empty(0, object)
        name = next(iter(linked_elements(cells.table)), self.beside(cells.name, "outlines"))
        if name not in self.sdata.shapes:
            raise KeyError(f"{table_name(cells.name)} has lost its outlines, shapes[{name!r}]. Run tl.cells again.")
        return self.shapes(name).geometry.loc[cells.table.obs[keys.CELL_ID]].to_numpy()

    def centroids(self, cells: TypedCells, regions: str) -> NDArray[np.float64]:
        """Return the cells' centroids in the units of the section's shapes."""
        if column := section_column(self.sdata, cells.table, choose=None):
            raise ValueError(
                f"{table_name(cells.name)} holds several sections or elements, by obs[{column!r}]. "
                "Give each section's cells their own table."
            )
        if (
            self.labelled
            and not self.result.moved
            and (record := record_in(cells.table, keys.CELLS, keys.CELLS))
            and self.made(record)
        ):
            return cells.xy
        xy, frames = placed(self.sdata, cells.table, cells.xy)
        return xy if frames is None else moved(between(frames, self.frames_for(regions), table_name(cells.name)), xy)

    def regions_name(self, regions: str) -> str:
        """Return the name of a shapes element. Structures stand in for patches, and a section may have none."""
        try:
            return self._existing(regions, "shapes", "tl.patches or tl.structures")
        except KeyError:
            name = self.name(keys.STRUCTURES if regions == keys.PATCHES else regions)
            table = self.sdata.tables.get(self.beside(name, "table"))
            if record_in(table, keys.PATCHES, keys.STRUCTURES) and (name in self.sdata.shapes or not table.n_obs):
                return name
            raise

    def frames_for(self, regions: str) -> Frames:
        """Return where the units of the measurements lie: those of the labels, or else of the shapes."""
        return self.result.frames if self.labelled else frames_of(self.sdata.shapes[self.regions_name(regions)])

    def shapes(self, regions: str) -> Any:
        """Return a shapes element as polygons in the section's units."""
        from geopandas import GeoDataFrame

        name = self.regions_name(regions)
        check_regions(self.sdata, name, self.beside(name, "table"))
        if name not in self.sdata.shapes:
            return GeoDataFrame({keys.KIND: pd.Categorical([], keys.KINDS)}, geometry=[])
        return shapes_in_units(self.sdata, name, self.frames_for(regions))
