"""The table of cells and their outlines."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._cells.calling import Cells
from ..._cells.verdict import Verdict
from ..columns import plain_columns
from ..frames import shapes_element
from ..objects import analyses_of, check_free, install, keep_own_entries, link, matching_rows, with_own_columns
from ..records import SPATIAL, keys_of, record_in, table_name
from ..spots import keys as topact
from ..spots.result import Result
from . import keys
from .section import Section


def check_free_for_cells(slide: Section, name: str, inputs: list[str]) -> None:
    """Refuse a name whose elements would replace anything but earlier cells."""
    earlier = bool(record_in(slide.sdata.tables.get(name), keys.CELLS, keys.CELLS))
    check_free(slide.sdata, {name: "tables", slide.beside(name, "outlines"): "shapes"}, earlier=earlier, inputs=inputs)


def label_profiles(result: Result) -> NDArray[np.float64]:
    """Return the fitted genes × present labels from 1, with zeros where the run fitted none."""
    profiles, record = np.zeros((len(result.genes), len(result.labels) + 1)), result.record
    if topact.PROFILES in record:
        present = result.naming.numbers[:-1, None] == np.arange(len(result.labels))
        members = np.asarray(record[topact.MEMBERS], float)
        # A broader label that was merged with its members must not bring in other types.
        weights = (
            members / members.sum(axis=1, keepdims=True) ** 4 * (record[topact.TYPES]["share"] + 1e-9)
        ).T @ present
        fitted = pd.DataFrame(record[topact.PROFILES]["values"] @ weights, record[topact.PROFILES]["genes"])
        profiles[:, 1:] = fitted.groupby(level=0).sum().reindex(result.genes.index, fill_value=0)
    return profiles


def cells_table(
    result: Result, cells: Cells, verdict: Verdict, weights: NDArray, ids: pd.Index | None, origin: str
) -> AnnData:
    """Return the table of cells. Those that were given keep their `ids`, and have this `origin`."""
    names = [*result.labels, topact.UNASSIGNED]
    types, candidates = (
        pd.Categorical.from_codes((labels - 1) % len(names), names).remove_unused_categories()
        for labels in (verdict.label, verdict.candidate)
    )
    ids = _ids(cells.given, pd.Index([], int) if ids is None else ids)
    obs = {
        keys.CELL_TYPE: types,
        keys.AREA: cells.areas,
        keys.CONFIDENCE: cells.confidence.astype(np.float32),
        keys.N_COUNTS: cells.sums.totals,
        keys.CANDIDATE: candidates,
        keys.EVIDENCE: verdict.evidence,
        keys.Q_VALUE: verdict.q_value,
        keys.PURITY: verdict.purity,
        keys.ORIGIN: pd.Categorical.from_codes(
            (cells.given >= 0).astype(np.int8), [*dict.fromkeys([keys.MOLECULES, origin])]
        ),
        keys.CELL_ID: ids,
    }
    colors = np.array(result.colors, object)[pd.Index(names).get_indexer(types.categories)]
    return AnnData(
        cells.sums.counts,
        pd.DataFrame(obs, ids.astype(str)),
        result.genes.copy(),
        {f"{keys.CELL_TYPE}_colors": colors},
        obsm={SPATIAL: cells.centroids},
        varm={keys.WEIGHTS: weights[:, 1:].astype(np.float32)},
        layers={keys.CLEAN: verdict.clean},
    )


def _ids(given: NDArray[np.integer], ids: pd.Index) -> NDArray:
    """Return the given cells' ids, and further numbers or names for the others."""
    numbers = np.arange(1, np.count_nonzero(given < 0) + 1)
    if pd.api.types.is_integer_dtype(ids):
        known = ids.to_numpy(np.int64)
        return np.r_[known[given[given >= 0]], known.max(initial=0) + numbers]
    prefix = "added_"
    while (ids := ids.astype(str)).str.startswith(prefix).any():
        prefix += "_"
    return np.array([*ids[given[given >= 0]], *(f"{prefix}{number}" for number in numbers)], object)


def store_cells(slide: Section, name: str, table: AnnData, polygons: NDArray, *, copy: bool) -> Any:
    """Put the cells in place of earlier ones, keeping what the user added to those."""
    from geopandas import GeoDataFrame

    sdata, outlines, centroids = slide.sdata, slide.beside(name, "outlines"), table.obsm[SPATIAL]
    shapes = GeoDataFrame(geometry=polygons, index=table.obs[keys.CELL_ID].to_numpy())
    if (old := sdata.tables.get(name)) is not None:
        measured = [
            keys.DISTANCES,
            keys.NEAREST_TYPE,
            *old.uns.get(keys.DISTANCES, {}),
            *analyses_of(old, keys.CELL_TYPE),
            *(column for key in keys_of(old, keys.STRUCTURES) for column in keys.structure_columns(key)),
        ]
        keep_own_entries(old, table, (old.obsm[SPATIAL], centroids), measured, table_name(name))
        if (
            outlines in sdata.shapes
            and (own := plain_columns(sdata.shapes[outlines]).reindex(old.obs[keys.CELL_ID])).size
        ):
            shapes = with_own_columns(own, shapes, matching_rows(old.obsm[SPATIAL], centroids), f"shapes[{outlines!r}]")
    if table.n_obs:
        link(table, outlines, keys.CELL_ID)
    shapes = shapes_element(shapes, slide.result.frames) if table.n_obs else None
    return install(sdata, copy=copy, tables={name: table}, shapes={outlines: shapes})
