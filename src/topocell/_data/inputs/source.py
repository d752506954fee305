"""What TopACT reads: the choice of element, and the form that points and bins are brought to."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from anndata import AnnData

from ..._affine import Frames
from ..._checks import check_key, examples
from ..platforms import column_for
from ..records import SPATIAL, keys_of
from ..sections import are_fields_of_view
from ..spots.keys import SPOT_ID, Keys
from ..transcripts import keys as transcripts
from .genes import Identifiers
from .molecules import Section

if TYPE_CHECKING:
    from spatialdata import SpatialData

_BINNED_TABLE = re.compile(r"(?:square_0*(\d+)um|bin(\d+)_table)$")


class Reading(NamedTuple):
    """How to read an element."""

    min_quality: float | None
    section_key: str | bool | None
    section: Any
    folder: Path | None
    """Where the sorted molecules go, if not to memory."""
    n_jobs: int | None
    counts_layer: str | None = None


@dataclass(frozen=True)
class Source:
    """Molecules ready to classify."""

    where: str
    sections: list[Section]
    identifiers: Identifiers
    dropped: Counter[str]
    frames: Frames
    """Where the element's units lie."""
    elements: list[str]
    """The points elements, or the table of a SpatialData, that were read."""
    section_key: str | None = None
    table: AnnData | None = None
    """The table of bins, which takes the results itself."""
    centres: np.ndarray | None = None
    """Its rows' (x, y), if it does not hold them."""
    units: tuple[str, float | None] = ("", None)
    """The name of the element's unit, and its length in microns."""

    @property
    def genes(self) -> pa.Array:
        """The genes' names."""
        return next(iter(self.identifiers.values()))

    @property
    def totals(self) -> np.ndarray:
        """Each gene's molecules in all the sections."""
        return np.sum([section.totals for section in self.sections], axis=0)


def gene_column(points: Any) -> str | None:
    """Return the column of a points element that names the gene."""
    declared = points.attrs.get("spatialdata_attrs", {}).get("feature_key")
    return (
        declared if declared in points.columns else next(iter(column_for(transcripts.GENE, list(points.columns))), None)
    )


def choose_elements(
    sdata: "SpatialData", points_key: str | Sequence[str] | None, table_key: str | None
) -> tuple[list[str], str | None]:
    """Return the names of the points elements to read, or else of the table of bins."""
    if points_key is not None and table_key is not None:
        raise ValueError("Pass points_key or table_key, not both.")
    if table_key is not None:
        check_key("table_key", table_key, list(sdata.tables), "sdata.tables")
        return [], table_key
    if points_key is not None:
        names = [points_key] if isinstance(points_key, str) else list(points_key)
        for name in names or [""]:
            check_key("points_key", name, list(sdata.points), "sdata.points")
        return names, None

    names = [name for name, points in sdata.points.items() if gene_column(points) is not None]
    own = tuple(Keys(key).counts for table in sdata.tables.values() for key in keys_of(table, "topact"))
    if not all(name.startswith(own) for name in names) or _tables_of_bins(sdata):
        names = [name for name in names if not name.startswith(own)]
    if len(names) > 1 and not all(are_fields_of_view([name], sdata.points[name].columns) for name in names):
        raise ValueError(
            f"Several points elements hold molecules: {examples(names, 20)}. "
            "Pass points_key= with one of them, or with a list of those that make up one section."
        )
    return (names, None) if names else ([], _choose_table(sdata))


def _tables_of_bins(sdata: "SpatialData") -> list[str]:
    sizes = {name: int(found[1] or found[2]) for name in sdata.tables if (found := _BINNED_TABLE.search(name))}
    finest = [name for name, size in sizes.items() if size == min(sizes.values())]
    return finest or [
        name
        for name, table in sdata.tables.items()
        if (SPATIAL in table.obsm or "array_row" in table.obs)
        and SPOT_ID not in table.obs
        and not keys_of(table, "cells")
    ]


def _choose_table(sdata: "SpatialData") -> str:
    names = _tables_of_bins(sdata)
    if len(names) > 1:
        raise ValueError(f"Several tables could hold bins: {examples(names, 20)}. Pass table_key= with one of them.")
    if not names:
        raise ValueError(
            "There are no molecules to label: no points element has a feature key or a column 'gene', "
            "and no table has obsm['spatial']."
        )
    return names[0]


def read_source(data: Any, points: list[str], table_key: str | None, reading: Reading) -> Source:
    """Read the named points elements, the named table of bins, or an AnnData."""
    from .bins import read_bins
    from .points import read_points

    if points and reading.counts_layer is not None:
        raise ValueError(f"counts_layer names a matrix of a table of bins, but points[{points[0]!r}] is being read.")
    return read_points(data, points, reading) if points else read_bins(data, table_key, reading)
