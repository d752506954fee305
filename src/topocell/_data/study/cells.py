"""The table of cells and their outlines."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._affine import length_factor
from ..._cells.calling import Cells
from ..columns import plain_columns
from ..frames import shapes_element
from ..objects import analyses_of, check_free, install, keep_own_entries, link, matching_rows, with_own_columns
from ..records import SPATIAL, Record, record_in, table_name
from . import keys
from .section import Section


def check_free_for_cells(slide: Section, name: str) -> None:
    """Refuse a name whose elements would replace anything but earlier cells."""
    earlier = bool(record_in(slide.sdata.tables.get(name), keys.CELLS, keys.CELLS))
    check_free(slide.sdata, {name: "tables", slide.beside(name, "outlines"): "shapes"}, earlier=earlier)


def store_cells(slide: Section, name: str, cells: Cells, record: Record, *, copy: bool) -> Any:
    """Put the cells in place of earlier ones, keeping what the user added to those."""
    from geopandas import GeoDataFrame

    sdata, result, outlines = slide.sdata, slide.result, slide.beside(name, "outlines")
    ids, types = (
        np.arange(1, len(cells.types) + 1),
        pd.Categorical.from_codes(cells.types, result.labels).remove_unused_categories(),
    )
    obs = {
        keys.CELL_TYPE: types,
        keys.AREA: cells.areas * length_factor(result.pixel_to_units) ** 2,
        keys.CONFIDENCE: cells.confidence,
        keys.N_COUNTS: np.asarray(cells.counts.sum(axis=1)).ravel(),
        keys.CELL_ID: ids,
    }
    colors = np.array(result.colors, object)[result.numbers_of(list(types.categories))]
    uns = {keys.CELLS: record, f"{keys.CELL_TYPE}_colors": colors}
    table = AnnData(
        cells.counts, pd.DataFrame(obs, ids.astype(str)), result.genes.copy(), uns, obsm={SPATIAL: cells.centroids}
    )
    shapes = GeoDataFrame(geometry=cells.polygons, index=ids)

    if (old := sdata.tables.get(name)) is not None:
        measured = [
            keys.DISTANCES,
            keys.NEAREST_TYPE,
            *old.uns.get(keys.DISTANCES, {}),
            *analyses_of(old, keys.CELL_TYPE),
        ]
        keep_own_entries(old, table, (old.obsm[SPATIAL], cells.centroids), measured, table_name(name))
        if (
            outlines in sdata.shapes
            and (own := plain_columns(sdata.shapes[outlines]).reindex(old.obs[keys.CELL_ID])).size
        ):
            shapes = with_own_columns(
                own, shapes, matching_rows(old.obsm[SPATIAL], cells.centroids), f"shapes[{outlines!r}]"
            )
    if len(ids):
        link(table, outlines, keys.CELL_ID)
    shapes = shapes_element(shapes, result.frames) if len(ids) else None
    return install(sdata, copy=copy, tables={name: table}, shapes={outlines: shapes})
