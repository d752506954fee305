"""How much of a signal lies near the centre of each shape."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from .._affine import Matrix, apply
from .._spots.grid import Box
from .regions import GLASS, Reader, Spots, map_shapes, types_reader

Signal = tuple[Reader, Box, Matrix, int]
"""What reads a raster (NaN where there is nothing to measure), its extent, its place and the size of its tiles."""


def type_signal(spots: Spots, numbers: Sequence[int]) -> Signal:
    """Return the signal that is 1 at the tissue's spots of some types, and 0 at its others."""
    signal, read = np.zeros(len(spots.labels) + 2), types_reader(spots)
    signal[np.array(numbers, int) + 1], signal[GLASS] = 1, np.nan
    return lambda box: signal[read(box)], spots.box, spots.pixel_to_units, spots.tile_size


def ring_sums(
    signal: Signal, polygons: NDArray, core: float, n_bins: int, n_jobs: int | None
) -> tuple[NDArray, NDArray, float]:
    """Return each shape's signal and pixels in each annulus, the corners and the core; and the annuli's width."""
    read, extent, to_units, size = signal
    x, y = shapely.get_coordinates(shapely.centroid(polygons)).T
    radius = np.sqrt(shapely.area(polygons) / np.pi)
    width = radius.max() / n_bins

    def sums(patch: int, rows: NDArray, columns: NDArray, values: NDArray) -> NDArray[np.float64]:
        known = ~np.isnan(values)
        across, down = apply(to_units, columns[known] + 0.5, rows[known] + 0.5)
        distance, values = np.hypot(across - x[patch], down - y[patch]), values[known]
        annulus, central = np.minimum(distance / width, n_bins).astype(int), distance <= core * radius[patch]
        return np.array(
            [np.r_[np.bincount(annulus, w, n_bins + 1), w[central].sum()] for w in (values, 0 * values + 1)]
        )

    parts = map_shapes(sums, list(polygons), read, extent, to_units, size=size, n_jobs=n_jobs)
    totals, pixels = np.stack([sum(part, np.zeros((2, n_bins + 2))) for part in parts], axis=1)
    return totals, pixels, width


def ring_ratios(totals: NDArray, pixels: NDArray, pseudocount: float) -> tuple[NDArray, NDArray]:
    """Return each shape's ring ratio, and its mean signal in each annulus."""
    with np.errstate(divide="ignore", invalid="ignore"):
        expected = totals[:, :-1].sum(axis=1) / pixels[:, :-1].sum(axis=1) * pixels[:, -1]
        ratio = (expected + pseudocount) / (totals[:, -1] + pseudocount)
        return np.where(pixels[:, -1] > 0, ratio, np.nan), (totals / pixels)[:, :-2]
