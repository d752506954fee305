"""Moving between the units of SpatialData elements."""

from typing import Any

import numpy as np
from anndata import AnnData
from geopandas import GeoDataFrame
from numpy.typing import NDArray
from spatialdata import SpatialData
from spatialdata.transformations import Affine, get_transformation

from ._checks import check_key, examples
from ._keys.topact import GRID

Matrix = NDArray[np.float64]
Frames = dict[str, Matrix]
"""For each coordinate system, the 3 × 3 matrix that takes some (x, y, 1) there."""

_XY = ("x", "y")


def frames_of(element: Any) -> Frames:
    """Return an element's transformations as matrices in the plane."""
    frames = {}
    for system, transformation in get_transformation(element, get_all=True).items():
        # Asking for z as well lets a three-dimensional transformation through.
        matrix = transformation.to_affine_matrix((*_XY, "z"), (*_XY, "z"))
        frames[system] = matrix[np.ix_([0, 1, 3], [0, 1, 3])]
    return frames


def transformations(frames: Frames, first: Matrix | None = None) -> dict[str, Affine]:
    """Return the transformations of a new element whose coordinates `first` takes to the frames' units."""
    return {
        system: Affine(matrix if first is None else matrix @ first, input_axes=_XY, output_axes=_XY)
        for system, matrix in frames.items()
    }


def between(source: Frames, target: Frames, name: str) -> Matrix:
    """Return the matrix from one element's units to another's, through a coordinate system that they share."""
    shared = sorted(source.keys() & target.keys(), key=lambda system: (system != "global", system))
    if not shared:
        raise ValueError(
            f"{name} is in the coordinate systems {examples(source)}, but the data is in {examples(target)}. "
            "Give them a common one with spatialdata.transformations.set_transformation."
        )
    return np.linalg.solve(target[shared[0]], source[shared[0]])


def table_frames(sdata: SpatialData, table: AnnData) -> Frames | None:
    """Return where a table's ``obsm["spatial"]`` lies, or `None` if it annotates no element."""
    regions = np.atleast_1d(table.uns.get("spatialdata_attrs", {}).get("region", []))
    element = sdata.get(str(regions[0])) if len(regions) else None
    if element is None:
        return None
    frames = frames_of(element)
    if str(regions[0]) in sdata.labels:
        # A raster that topocell made counts in spots, while its table keeps the units of the molecules.
        for record in table.uns.values():
            if isinstance(record, dict) and isinstance(record.get(GRID), dict) and "pixel_to_units" in record[GRID]:
                to_pixels = np.linalg.inv(record[GRID]["pixel_to_units"])
                return {system: matrix @ to_pixels for system, matrix in frames.items()}
    return frames


def shapes_in_units(sdata: SpatialData, shapes_key: str, frames: Frames | None) -> GeoDataFrame:
    """Return a shapes element as polygons in the units of `frames`, with all its columns."""
    check_key("shapes", shapes_key, list(sdata.shapes), "sdata.shapes")
    shapes = sdata.shapes[shapes_key]
    geometry = shapes.geometry
    if "radius" in shapes and (geometry.geom_type == "Point").all():
        geometry = geometry.buffer(shapes["radius"].to_numpy(), resolution=32)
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
