"""Moving between the units of SpatialData elements."""

from typing import Any

import numpy as np
from anndata import AnnData
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.transformations import Affine, get_transformation

from .._affine import Frames, Matrix, preceded
from .._checks import check_key, examples
from .spots.keys import GRID, PIXEL_TO_UNITS, Keys

_XY = ("x", "y")


def frames_of(element: Any) -> Frames:
    """Return an element's transformations as matrices in the plane."""
    frames: Frames = {}
    for system, transformation in get_transformation(element, get_all=True).items():
        # Asking for z as well lets a three-dimensional transformation through.
        matrix = transformation.to_affine_matrix((*_XY, "z"), (*_XY, "z"))
        frames[system] = matrix[np.ix_([0, 1, 3], [0, 1, 3])]
    return frames


def transformations(frames: Frames) -> dict[str, Affine]:
    """Return the frames as the transformations of a new element."""
    return {system: Affine(matrix, input_axes=_XY, output_axes=_XY) for system, matrix in frames.items()}


def between(source: Frames, target: Frames, name: str) -> Matrix:
    """Return the matrix from one element's units to another's, through a coordinate system that they share."""
    shared = sorted(source.keys() & target.keys(), key=lambda system: (system != "global", system))
    if not shared:
        raise ValueError(
            f"{name} is in the coordinate systems {examples(source)}, but the data is in {examples(target)}. "
            "Give them a common one with spatialdata.transformations.set_transformation."
        )
    return np.linalg.solve(target[shared[0]], source[shared[0]])


def table_frames(sdata: SpatialData, table: AnnData, row: int = 0) -> Frames | None:
    """Return where a row of a table's ``obsm["spatial"]`` lies, or `None` if it annotates no element."""
    column = table.uns.get("spatialdata_attrs", {}).get("region_key")
    region = str(table.obs[column].iloc[row]) if column in table.obs and table.n_obs else None
    element = sdata.get(region)
    if element is None:
        return None
    frames = frames_of(element)
    for key, record in table.uns.items():
        # The raster of spots counts in spots, while its table keeps the units of the molecules.
        if Keys(key).spots == region:
            return preceded(frames, np.linalg.inv(record[GRID][PIXEL_TO_UNITS]))
    return frames


def shapes_in_units(sdata: SpatialData, shapes_key: str, frames: Frames | None) -> GeoDataFrame:
    """Return a shapes element as polygons in the units of `frames`, with all its columns."""
    check_key("shapes", shapes_key, list(sdata.shapes), "sdata.shapes")
    shapes = sdata.shapes[shapes_key]
    geometry = shapes.geometry
    if "radius" in shapes and (geometry.geom_type == "Point").all():
        geometry = geometry.buffer(shapes["radius"].to_numpy(), 32)
    if frames is not None:
        matrix = between(frames_of(shapes), frames, f"shapes[{shapes_key!r}]")
        if not np.allclose(matrix, np.eye(3), rtol=0, atol=1e-9):
            geometry = geometry.affine_transform([*matrix[:2, :2].ravel(), *matrix[:2, 2]])
    moved = shapes.copy()
    moved.attrs = {}
    moved["geometry"] = geometry
    return moved


def shapes_in_table_units(sdata: SpatialData, shapes_key: str, table: AnnData) -> GeoDataFrame:
    """Return a shapes element as polygons in the units of a table's ``obsm["spatial"]``."""
    return shapes_in_units(sdata, shapes_key, table_frames(sdata, table))
