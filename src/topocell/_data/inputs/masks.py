"""Users' masks, as functions from a box of spots to the spots inside."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ..._affine import Frames, Matrix, apply, image_bounds, scaling, to_pixels
from ..._checks import check_key
from ..._spots.grid import Box
from ..._spots.slide import Slide
from ..frames import between, finest, frames_of, shapes_in_units

EMPTY_MASK = "The mask covers no molecule of the slide. Check that both are in the same coordinate system."


@dataclass(frozen=True)
class Mask:
    """The spots whose centre lies in a geometry, on a label's pixel, or anywhere."""

    region: Any
    """A shapely geometry, a (y, x) dask array, or `None` for everything."""
    to_region: Matrix
    """From a spot's (column, row) to the region's units."""

    def bounds(self, limit: Box) -> Box:
        """Return a part of `limit` that holds all the mask's spots."""
        if self.region is None:
            return limit
        if isinstance(self.region, shapely.Geometry):
            left, top, right, bottom = self.region.bounds
        else:
            left, top, (bottom, right) = 0, 0, self.region.shape
        x0, x1, y0, y1 = image_bounds(np.linalg.inv(self.to_region), left, right, top, bottom)
        return Box(int(np.floor(y0)), int(np.ceil(y1)) + 1, int(np.floor(x0)), int(np.ceil(x1)) + 1).overlap(limit)

    def area(self, bounds: Box) -> float:
        """Return about how many spots of a box are inside, from a coarse grid."""
        step = max(bounds.shape) / 200
        coarse = replace(self, to_region=self.to_region @ scaling(step, bounds.x0 / step, bounds.y0 / step))
        return bounds.area * float(
            coarse(Box(0, int(bounds.shape[0] / step) + 1, 0, int(bounds.shape[1] / step) + 1)).mean()
        )

    def __call__(self, box: Box) -> NDArray[np.bool_]:
        """Return the raster of the box's spots that are inside."""
        if self.region is None:
            return np.ones(box.shape, bool)
        spots = np.arange(box.x0, box.x1), np.arange(box.y0, box.y1)[:, None]
        if isinstance(self.region, shapely.Geometry):
            x, y = apply(self.to_region, *spots)
            # A piece of its own, because a prepared geometry must not be shared between threads.
            piece = shapely.intersection(self.region, shapely.box(x.min() - 1, y.min() - 1, x.max() + 1, y.max() + 1))
            shapely.prepare(piece)
            return shapely.intersects_xy(piece, x, y)
        row, column = to_pixels(self.to_region, *spots)
        inside = (row >= 0) & (row < self.region.shape[0]) & (column >= 0) & (column < self.region.shape[1])
        if inside.any():
            row, column = row[inside], column[inside]
            (rows, row), (columns, column) = (np.unique(axis, return_inverse=True) for axis in (row, column))
            inside[inside] = self.region[rows][:, columns].compute(scheduler="synchronous")[row, column] != 0
        return inside


@dataclass(frozen=True)
class BinMask:
    """The spots that hold a row of a table of bins, within a user's mask if there is one."""

    bins: Slide
    mask: Mask | None

    def __call__(self, box: Box) -> NDArray[np.bool_]:
        """Return the raster of the box's spots that are inside."""
        present = self.bins.totals(box) > 0
        return present if self.mask is None else present & self.mask(box)


def read_mask(mask: Any, data: Any, frames: Frames) -> Mask:
    """Return a user's mask, with `to_region` starting from the units of the molecules."""
    if mask is False:
        return Mask(None, np.eye(3))
    if isinstance(mask, str):
        labels, shapes = getattr(data, "labels", {}), getattr(data, "shapes", {})
        check_key("mask", mask, [*shapes, *labels], "the shapes and labels")
        if mask in labels:
            raster = finest(labels[mask])
            to_raster = np.linalg.inv(between(frames_of(labels[mask]), frames, f"labels[{mask!r}]"))
            return Mask((raster.max("z") if "z" in raster.dims else raster).data, to_raster)
        mask = shapes_in_units(data, mask, frames)
    geometry = getattr(mask, "geometry", mask)
    if not isinstance(geometry, shapely.Geometry) and not hasattr(geometry, "union_all"):
        raise TypeError(
            "mask must be the name of a shapes or labels element, a shapely geometry, a GeoDataFrame, False or None, "
            f"got {type(mask).__name__}."
        )
    region = shapely.union_all(shapely.make_valid(np.atleast_1d(np.asarray(geometry))))
    if not region.area > 0:
        raise ValueError("The mask has no area.")
    return Mask(region, np.eye(3))
