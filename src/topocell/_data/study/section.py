"""Finding the cells and patches of one section."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._affine import Frames
from ..._checks import check_key, examples
from ..spots import keys as topact
from ..spots.result import Result, open_result
from . import keys


def topact_keys(sdata: Any) -> list[str]:
    """Return the key of each TopACT result in a SpatialData."""
    records = (pair for table in sdata.tables.values() for pair in table.uns.items())
    found = (key for key, record in records if isinstance(record, dict) and {topact.GRID, topact.RADII} <= set(record))
    return list(dict.fromkeys(found))


def read_record(table: AnnData, name: str) -> dict[str, Any]:
    """Return a record of ``uns``, or nothing."""
    record = table.uns.get(name)
    if not isinstance(record, dict) or keys.VERSION not in record:
        return {}
    if record[keys.VERSION] > keys.FORMAT_VERSION:
        raise ValueError(f"uns[{name!r}] has format version {record[keys.VERSION]}. Upgrade topocell to read it.")
    return record


def names_of(cell_types: str | Sequence[str]) -> list[str]:
    """Return one type or several as a list."""
    return list(dict.fromkeys(str(name) for name in np.atleast_1d(np.array(cell_types, object))))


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
    def labelled(self) -> bool:
        """Whether there are labels. Cells and images of other origins need none."""
        return self.key != topact.DEFAULT or self.key in topact_keys(self.sdata)

    @property
    def scale(self) -> float:
        """The slide's natural length, in spots."""
        record = self.result.record
        sections = list(record.get(topact.SECTIONS, {}).get("names", []))
        return float(
            record[topact.SLIDE]["scale"][sections.index(str(self.section)) if self.section is not None else 0]
        )

    @property
    def frames(self) -> Frames | None:
        """Where the units of all measurements lie."""
        return self.result.frames if self.labelled else None

    def name(self, default: str) -> str:
        """Return this section's version of an element's name."""
        return keys.of_section(default, self.key, self.section)

    def _existing(self, name: str, elements: Any, kind: str, maker: str) -> str:
        for candidate in (self.name(name), name):
            if candidate in elements:
                return candidate
        raise KeyError(
            f"There is no {kind}[{self.name(name)!r}], only: {examples(elements) or 'none'}. Run {maker} first."
        )

    def cells(self, cells_key: str, cell_type_key: str) -> tuple[str, AnnData]:
        """Return the name of a table of cells, and the table."""
        name = self._existing(cells_key, self.sdata.tables, "tables", "tl.cells")
        table = self.sdata.tables[name]
        read_record(table, keys.CELLS)
        check_key("cell_type_key", cell_type_key, table.obs.columns, f"tables[{name!r}].obs")
        if topact.SPATIAL not in table.obsm:
            raise KeyError(f"tables[{name!r}] has no centroids in obsm['spatial'].")
        return name, table

    def regions_name(self, regions: str) -> str:
        """Return the name of a shapes element."""
        return self._existing(regions, self.sdata.shapes, "shapes", "tl.patches")

    def shapes(self, regions: str) -> Any:
        """Return a shapes element as polygons in the section's units."""
        from ..frames import shapes_in_units

        return shapes_in_units(self.sdata, self.regions_name(regions), self.frames)

    def patch_table(self, regions: str) -> AnnData | None:
        """Return the measurements of some shapes, unless there are none or the shapes have changed since."""
        table = self.sdata.tables.get(keys.patch_table(self.regions_name(regions)))
        if table is None or not read_record(table, keys.PATCHES):
            return None
        now = geometry_columns(self.shapes(regions))
        same = table.obs_names.tolist() == now.index.tolist() and np.allclose(table.obs[now.columns], now, rtol=1e-9)
        return table if same else None


def geometry_columns(shapes: Any) -> pd.DataFrame:
    """Return the centroid and area of each shape."""
    import shapely

    polygons = shapes.geometry.to_numpy()
    x, y = shapely.get_coordinates(shapely.centroid(polygons)).T
    return pd.DataFrame(
        {keys.X: x, keys.Y: y, keys.AREA: shapely.area(polygons)}, shapes.index.astype(str).rename(None)
    )
