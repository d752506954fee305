"""Where things lie: pixels, an element's units, and coordinate systems."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._affine import Frames, Matrix, fit_affine, image_bounds, length_factor, moved, preceded, scaling
from .._checks import check_key, examples
from .objects import LINK
from .records import DERIVED_FROM, SPATIAL, keys_of, record_in
from .sections import is_mosaic

_XY = ("x", "y")
_RUNS = "topact", "fixed_bins"
_WINDOW, _MOST_WINDOWS, _MOST_ANCHORS = 192, 64, 200


def frames_of(element: Any) -> Frames:
    """Return an element's transformations as matrices in the plane."""
    from spatialdata.transformations import get_transformation

    frames: Frames = {}
    for system, transformation in get_transformation(element, get_all=True).items():
        # Asking for z as well lets a three-dimensional transformation through.
        matrix = transformation.to_affine_matrix((*_XY, "z"), (*_XY, "z"))
        frames[system] = matrix[np.ix_([0, 1, 3], [0, 1, 3])]
    return frames


def transformations(frames: Frames) -> dict[str, Any]:
    """Return the frames as the transformations of a new element."""
    from spatialdata.transformations import Affine

    return {system: Affine(matrix, input_axes=_XY, output_axes=_XY) for system, matrix in frames.items()}


def shared_systems(*frames: Frames) -> list[str]:
    """Return the coordinate systems that all have, the global one first."""
    return sorted(set(frames[0]).intersection(*frames), key=lambda system: (system != "global", system))


def between(source: Frames, target: Frames, name: str) -> Matrix:
    """Return the matrix from one element's units to another's, through a coordinate system that they share."""
    if not (shared := shared_systems(source, target)):
        raise ValueError(
            f"{name} is in the coordinate systems {examples(source)}, but the data is in {examples(target)}. "
            "Give them a common one with spatialdata.transformations.set_transformation."
        )
    return np.linalg.solve(target[shared[0]], source[shared[0]])


def common_units(frames: Mapping[str, Frames]) -> tuple[Frames, list[Matrix | None]]:
    """Return units for several elements and the map there from each: their own if all agree, else a shared system."""
    first, *others = frames.values()
    if all(other.keys() == first.keys() and all(np.array_equal(other[s], first[s]) for s in first) for other in others):
        return first, [None] * len(frames)
    if not (shared := shared_systems(first, *others)):
        raise ValueError(f"The elements {examples(frames)} share no coordinate system, so they are not one section.")
    back = np.linalg.inv(first[shared[0]])
    return {system: first[system] @ back for system in shared}, [own[shared[0]] for own in frames.values()]


def finest(raster: Any) -> Any:
    """Return an image or labels element at full resolution."""
    from xarray import DataTree

    return next(iter(raster["scale0"].data_vars.values())) if isinstance(raster, DataTree) else raster


def positions(table: AnnData, where: str, *, finite: bool = True) -> NDArray[np.float64]:
    """Return the (x, y) of a table's rows, in its own units."""
    if SPATIAL not in table.obsm:
        raise KeyError(f"{where} has no coordinates in obsm['spatial']; obsm has: {examples(table.obsm) or 'nothing'}.")
    xy = np.asarray(table.obsm[SPATIAL], float)
    if xy.ndim != 2 or xy.shape[1] < 2:
        raise ValueError(f"{where}.obsm['spatial'] must have the columns x and y, but its shape is {xy.shape}.")
    if finite and not np.isfinite(xy[:, :2].sum()):
        raise ValueError(f"{where} has NaN or infinite values in obsm['spatial']. Remove those rows first.")
    return xy[:, :2]


def table_frames(sdata: Any, table: AnnData, row: int = 0) -> Frames | None:
    """Return where ``obsm["spatial"]`` lies for the rows that annotate the same element as `row`, if it annotates one.

    A table need not be in its element's units: vendors give cells in microns on a raster in pixels, and cropping or
    transforming an element leaves its table as it was. So the rows are compared with the instances that they name.
    """
    link = table.uns.get(LINK, {})
    if isinstance(sdata, AnnData) or link.get("region_key") not in table.obs or not table.n_obs:
        return None
    # Without their index: looking up an attribute of a Series can make pandas hash millions of row names.
    regions = table.obs[link["region_key"]].array
    if (element := sdata.get(name := str(regions[row]))) is None:
        return None
    frames = frames_of(element)
    if SPATIAL not in table.obsm or link["instance_key"] not in table.obs:
        return frames
    xy, ids = positions(table, "The table", finite=False), pd.Index(table.obs[link["instance_key"]].array)
    # The units of another element or of a coordinate system are likelier than any others.
    others = [frames_of(other) for other in islice(chain(sdata.points.values(), sdata.shapes.values()), 20)]
    others += [{system: np.eye(3)} for system in frames]
    guesses: list[Matrix] = [np.eye(3)]
    slack = 0.0
    for key in keys_of(table, *_RUNS):
        if name.startswith(f"{key}_spots"):
            run, shape = record_in(table, key, *_RUNS), finest(element).shape
            guesses = [np.linalg.inv(run["grid"]["pixel_to_units"])]
            recorded = dict(zip(run[DERIVED_FROM].get("systems", []), run[DERIVED_FROM].get("frames", []), strict=True))
            if shared_systems(recorded, frames) and _was_resampled(
                between(recorded, frames, name), guesses[0], xy, run["grid"]["shape"], shape
            ):
                return preceded(frames, between(recorded, frames, name))
            # SpatialData places a cropped raster up to a pixel off.
            others, slack = [recorded, *others], 1.5 * (shape != tuple(run["grid"]["shape"]))
    guesses += [between(other, frames, name) for other in others if shared_systems(other, frames)]

    middle = len(xy) // 2 if regions[len(xy) // 2] == regions[row] else row
    found = _instances(element, np.nan_to_num(moved(guesses[0], xy[[middle]])))
    rows = np.flatnonzero(ids.isin(found.index))
    rows = rows[np.asarray(regions[rows] == regions[row], bool) & np.isfinite(xy[rows]).all(axis=1)]
    matrix = _best_map(xy[rows], found.loc[ids[rows]].to_numpy(), guesses, slack) if len(rows) else guesses[0]
    if matrix is None:
        raise ValueError(
            f"The positions in obsm['spatial'] do not follow {name!r}, which their table annotates. If that was "
            "resampled by a transformation, use the object from before it or run the step that made it again. "
            "Otherwise set them to its centroids (spatialdata.get_centroids)."
        )
    return preceded(frames, matrix)


def _was_resampled(now: Matrix, before: Matrix, xy: NDArray, grid: Sequence[int], shape: Sequence[int]) -> bool:
    """Tell whether a raster of spot ids is the image of its grid, or of the rows `xy`, under a new map to its pixels.

    Its content cannot tell, since SpatialData interpolates the ids of a multiscale raster.
    """
    if np.allclose(now[:2, :2], before[:2, :2]):
        return False
    step, pixels = now @ np.linalg.inv(before), moved(before, xy)
    boxes = (0, grid[1], 0, grid[0]), np.ravel([pixels.min(axis=0) - 0.5, pixels.max(axis=0) + 0.5], "F")
    error = min(np.abs(np.subtract(image_bounds(step, *box), [0, shape[1], 0, shape[0]])).max() for box in boxes)
    return bool(error <= 2 + 2 * length_factor(step))


def _instances(element: Any, near: NDArray) -> pd.DataFrame:
    """Return the x, y and width of some of an element's instances, by their ids."""
    if hasattr(element, "geometry"):
        shapes = as_polygons(element.iloc[:: 1 + len(element) // (10 * _MOST_ANCHORS)])
        shapes = shapes[~shapes.is_empty]
        found = shapes.centroid.get_coordinates().assign(width=np.sqrt(shapes.area))
    elif hasattr(element, "partitions"):
        found = pd.DataFrame(element[list(_XY)].partitions[0].compute())
        found = found.assign(width=np.sqrt((found.max() - found.min() + 1).prod() / max(1, len(found))))
        found = found.iloc[:: 1 + len(found) // _MOST_ANCHORS]
    else:
        found = _labelled_instances(finest(element), near)
    return found[~found.index.duplicated()]


def _labelled_instances(raster: Any, near: NDArray) -> pd.DataFrame:
    """Measure the instances in a window about a place, and in random windows until there are enough."""
    size, found = np.array(raster.shape[-2:]), [pd.DataFrame(columns=[*_XY, "width"], dtype=float)]
    centres = np.vstack([near[:, ::-1], np.random.default_rng(0).random((_MOST_WINDOWS, 2)) * size])
    corners = np.clip(centres - _WINDOW // 2, 0, np.maximum(size - _WINDOW, 0)).astype(int)
    for top, left in dict.fromkeys(map(tuple, corners)):
        window = raster.data[..., top : top + _WINDOW, left : left + _WINDOW]
        window = np.asarray(window.compute(scheduler="synchronous")).reshape(-1, *window.shape[-2:]).max(axis=0)
        y, x = np.nonzero(window)
        ids, number, area = np.unique(window[y, x], return_inverse=True, return_counts=True)
        x, y = (np.bincount(number, axis) / area + start + 0.5 for axis, start in ((x, left), (y, top)))
        whole = (area == 1) | ~np.isin(ids, np.r_[window[0], window[-1], window[:, 0], window[:, -1]])
        found.append(pd.DataFrame({"x": x, "y": y, "width": np.sqrt(area)}, ids)[whole])
        if sum(map(len, found)) >= _MOST_ANCHORS:
            break
    instances = pd.concat([part for part in found if len(part)] or found[:1])
    return instances.iloc[np.random.default_rng(0).permutation(len(instances))[: 10 * _MOST_ANCHORS]]


def _best_map(xy: NDArray, anchors: NDArray, guesses: list[Matrix], slack: float) -> Matrix | None:
    """Return the first guess that takes `xy` to the anchors about as well as any map does, or else the fitted map."""

    def error(matrix: Matrix) -> float:
        return float(np.median(np.hypot(*(moved(matrix, xy) - anchors[:, :2]).T)))

    width, fitted = float(np.median(anchors[:, 2])), fit_affine(xy, anchors[:, :2])
    enough = width / 4 if fitted is None or len(xy) < 6 else min(3 * error(fitted) + width / 1000, 2 * width)
    if good := [guess for guess in guesses[bool(slack) :] if error(guess) <= max(enough, slack)]:
        return good[0]
    if fitted is None:  # too few to tell more than a shift
        fitted = scaling(1, *np.mean(anchors[:, :2] - moved(guesses[0], xy), axis=0)) @ guesses[0]
    return fitted if error(fitted) <= width else None


def placed(sdata: Any, table: AnnData, xy: NDArray) -> tuple[NDArray[np.float64], Frames | None]:
    """Return the positions `xy` of one section's rows in common units, and where those lie."""
    if not is_mosaic(sdata, table):
        return xy, table_frames(sdata, table)
    fields = table.obs.groupby(table.uns[LINK]["region_key"], observed=True).indices
    frames, matrices = common_units({name: table_frames(sdata, table, rows[0]) or {} for name, rows in fields.items()})
    xy = xy.copy()
    for rows, matrix in zip(fields.values(), matrices, strict=True):
        xy[rows] = xy[rows] if matrix is None else moved(matrix, xy[rows])
    return xy, frames


def as_polygons(shapes: Any) -> Any:
    """Return a GeoDataFrame with its circles as polygons."""
    if "radius" in shapes and (shapes.geom_type == "Point").all():
        return shapes.set_geometry(shapes.buffer(shapes["radius"].to_numpy(), 32))
    return shapes


def shapes_in_units(sdata: Any, name: str, frames: Frames | None, parameter: str = "regions") -> Any:
    """Return a shapes element as polygons in the units of `frames`, with all its columns."""
    check_key(parameter, name, list(getattr(sdata, "shapes", [])), "the shapes")
    shapes = as_polygons(sdata.shapes[name]).copy()
    shapes.attrs = {}
    matrix = np.eye(3) if frames is None else between(frames_of(sdata.shapes[name]), frames, f"shapes[{name!r}]")
    if not np.allclose(matrix, np.eye(3), rtol=0, atol=1e-9):
        shapes["geometry"] = shapes.affine_transform([*matrix[:2, :2].ravel(), *matrix[:2, 2]])
    return shapes


def shapes_element(shapes: Any, frames: Frames) -> Any:
    """Return a GeoDataFrame as a shapes element."""
    from spatialdata.models import ShapesModel

    return ShapesModel.parse(shapes, transformations=transformations(frames))


def rows_within(xy: np.ndarray, rows: np.ndarray, polygons: Any) -> list[np.ndarray]:
    """Return those of `rows` that lie in each polygon or on its border; all of them if there are no polygons."""
    if polygons is None:
        return [rows]
    import shapely

    rows = rows[np.argsort(xy[rows, 0])]
    x, y = xy[rows, 0], xy[rows, 1]
    found = []
    for polygon in polygons:
        left, bottom, right, top = polygon.bounds
        start, stop = np.searchsorted(x, left), np.searchsorted(x, right, side="right")
        near = start + np.flatnonzero((y[start:stop] >= bottom) & (y[start:stop] <= top))
        found.append(np.sort(rows[near[shapely.intersects_xy(polygon, x[near], y[near])]]))
    return found
