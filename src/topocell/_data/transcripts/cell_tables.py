"""MERSCOPE's and CosMx's tables of cells, which spatialdata-io cannot read with the current anndata."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from scipy.sparse import csr_matrix, vstack

from ..frames import shapes_element
from ..platforms import is_control, matching
from ..records import SPATIAL
from . import keys

_ID = "instance_id"
_ROWS_AT_ONCE = 5_000


def merscope_cells(folder: Path, outlines: Any) -> dict[str, Any]:
    """Return the table of cells and, unless there are `outlines`, circles for it to annotate."""
    counts, metadata = _file(folder, "*cell_by_gene"), _file(folder, "*cell_metadata")
    if counts is None or metadata is None:
        return {}
    # Early runs have ids of 39 digits.
    obs = pd.read_csv(metadata, dtype={0: str})
    obs = obs.set_index(obs.columns[0])
    sides = [obs[f"max_{axis}"] - obs[f"min_{axis}"] for axis in "xy"] if "max_x" in obs else [10, 10]
    return _cells(counts, [0], obs, ["center_x", "center_y"], outlines, sum(sides) / 4)


def cosmx_cells(folder: Path) -> dict[str, Any]:
    """Return the table of cells and their outlines, in the slide's pixels."""
    from geopandas import GeoDataFrame

    counts, metadata = _file(folder, "*exprMat_file"), _file(folder, "*metadata_file")
    if counts is None or metadata is None:
        return {}
    obs, outlines = pd.read_csv(metadata, low_memory=False), None
    obs.index = _names(obs[["fov", "cell_ID"]])
    if polygons := _file(folder, "*polygons"):
        corners = pd.read_csv(polygons)
        codes, names = _names(corners[["fov", matching(list(corners), "cellID")[0]]]).factorize()
        order = np.argsort(codes, kind="stable")
        order = order[np.bincount(codes)[codes[order]] >= 3]
        present, rings = np.unique(codes[order], return_inverse=True)
        rings = shapely.linearrings(corners[["x_global_px", "y_global_px"]].to_numpy()[order], indices=rings)
        outlines = GeoDataFrame(geometry=shapely.polygons(rings), index=names[present])
    radius = np.sqrt(obs.get("Area", 5_000) / np.pi)
    return _cells(counts, ["fov", "cell_ID"], obs, ["CenterX_global_px", "CenterY_global_px"], outlines, radius)


def cosmx_pixel(obs: pd.DataFrame) -> float | None:
    """Return the side of a pixel in microns, if the cells' areas are given in both."""
    if not {"Area", "Area.um2"} <= set(obs):
        return None
    return float(f"{np.sqrt(obs['Area.um2'].sum() / obs['Area'].sum()):.5g}")


def _file(folder: Path, stem: str) -> Path | None:
    found = [path for suffix in (".csv", ".csv.gz") for path in folder.glob(stem + suffix) if path.name[0] != "."]
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        raise ValueError(f"it has several files {stem}.csv")
    return next(iter(found), None)


def _names(ids: pd.DataFrame) -> pd.Index:
    first, *others = (column.astype(str) for _, column in ids.items())
    return pd.Index(first.str.cat(others, sep="_") if others else first, dtype=object).rename(None)


def _cells(
    counts: Path, id_columns: list[Any], obs: pd.DataFrame, centre: list[str], outlines: Any, radius: Any
) -> dict[str, Any]:
    """Join a file of cells × genes, whose `id_columns` are names or positions, to the cells' metadata."""
    from geopandas import GeoDataFrame
    from spatialdata.models import TableModel

    names, parts = [], []
    with pd.read_csv(counts, dtype=dict.fromkeys(id_columns, str), chunksize=_ROWS_AT_ONCE) as chunks:
        for chunk in chunks:
            ids = [chunk.columns[column] if isinstance(column, int) else column for column in id_columns]
            genes = chunk.drop(columns=ids).select_dtypes("number")
            genes = genes.loc[:, ~is_control(genes.columns)]
            names += list(_names(chunk[ids]))
            parts.append(csr_matrix(genes.to_numpy(np.float32)))
    rows = pd.Index(names).get_indexer(obs.index)
    if (rows < 0).all():
        raise ValueError(f"none of its cells' metadata belongs to a row of {counts.name}")
    circles = GeoDataFrame({"radius": radius}, geometry=shapely.points(obs[centre].to_numpy(float)), index=obs.index)
    outlines = circles.assign(radius=circles["radius"].clip(lower=1)) if outlines is None else outlines
    outlines.index, outlines.attrs = outlines.index.astype(object).rename(None), {}

    # SpatialData takes no names that differ by case alone, such as cell_ID and cell_id, nor slashes.
    obs = obs.loc[rows >= 0, ~obs.columns.str.lower().duplicated()].rename_axis(None)
    obs.columns = obs.columns.str.replace(r"[^\w.-]", "_", regex=True)
    obs = obs.astype(dict.fromkeys(obs.select_dtypes(exclude=["number", "bool"]), "category"))
    table = AnnData(vstack(parts, "csr")[rows[rows >= 0]], obs.drop(columns=centre), pd.DataFrame(index=genes.columns))
    table.obsm[SPATIAL] = obs[centre].to_numpy(float)
    table.obs[_ID], table.obs["region"] = obs.index.astype(object), pd.Categorical([keys.OUTLINES] * len(obs))
    return {
        keys.OUTLINES: shapes_element(outlines, {"global": np.eye(3)}),
        keys.CELLS: TableModel.parse(table, region=keys.OUTLINES, region_key="region", instance_key=_ID),
    }
