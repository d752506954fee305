"""How large a cell of each type is, and how many cells a region of one type holds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from ._jit import kernel
from .cells_runs import Floats, Ints, Runs

# Areas in spots, on a slide whose scale is one.
SMALLEST_CELL = 24
_USUAL_CELL = 400
_LARGEST_CELL = 2500

_PROFILE_BINS = 24
_NECK = 0.78
# The share of the ellipse with the same moments that a convex region fills. A triangle fills 0.83 and a square 0.95.
_CONVEX = 0.9
_FEWEST_LONE_CELLS = 3


class Forms(NamedTuple):
    """What is measured of each region."""

    area: Floats
    convex: NDArray[np.bool_]
    lobes: Ints
    """One more than the number of necks along the long axis."""


class Sizes(NamedTuple):
    """The cells of each type."""

    area: Floats
    largest: Floats
    """The area up to which a convex region is one cell, as a multiple of `area`."""


def long_axis(yy: Floats, xx: Floats, xy: Floats) -> tuple[Floats, Floats]:
    """Return the (y, x) direction of the most variance, given the second moments."""
    angle = np.arctan2(2 * xy, xx - yy) / 2
    return np.sin(angle), np.cos(angle)


def measure(regions: Runs, scale: float) -> Forms:
    """Measure regions that are numbered from 0."""
    area, (y, x), number = regions.areas(), regions.centroids(), regions.value
    length = (regions.stop - regions.start).astype(float)
    dy, dx = regions.row - y[number], (regions.start + regions.stop - 1) / 2 - x[number]
    yy, xx, xy = (
        np.bincount(number, length * product) / area for product in (dy**2 + 1 / 12, dx**2 + length**2 / 12, dx * dy)
    )
    fill = area / (4 * np.pi * np.sqrt(yy * xx - xy**2))

    lobes = np.ones(len(area), int)
    few_cells = np.flatnonzero((area >= 2 * SMALLEST_CELL * scale**2) & (area <= 4 * _largest_cell(scale)))
    slot = np.full(len(area), -1)
    slot[few_cells] = np.arange(len(few_cells))
    along_y, along_x = long_axis(yy, xx, xy)
    deviation = np.sqrt((yy + xx) / 2 + np.hypot((xx - yy) / 2, xy))
    bins_per_spot = np.minimum(1, _PROFILE_BINS / (4.4 * deviation))
    widths = np.zeros((len(few_cells), _PROFILE_BINS))
    _add_widths(*regions, slot, y, x, along_y * bins_per_spot, along_x * bins_per_spot, widths)
    lobes[few_cells] = _count_lobes(gaussian_filter1d(widths, 0.7, mode="constant"))
    return Forms(area, fill >= _CONVEX, lobes)


@kernel
def _add_widths(
    row: Ints,
    start: Ints,
    stop: Ints,
    region: Ints,
    slot: Ints,
    y: Floats,
    x: Floats,
    dy: Floats,
    dx: Floats,
    out: Floats,
) -> None:
    """Count each region's spots along its long axis, sharing a spot between the two nearest bins."""
    last = out.shape[1] - 1
    for run in range(len(row)):
        r = region[run]
        if slot[r] >= 0:
            for column in range(start[run], stop[run]):
                place = (row[run] - y[r]) * dy[r] + (column - x[r]) * dx[r] + last / 2
                if 0 <= place < last:
                    out[slot[r], int(place)] += 1 - (place - int(place))
                    out[slot[r], int(place) + 1] += place - int(place)


def _count_lobes(widths: Floats) -> Ints:
    """A convex region never narrows and widens again, so each place where one does is a neck between cells."""
    before, after = np.maximum.accumulate(widths, axis=1), np.maximum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    lesser = np.minimum(before, after)
    neck = (widths < _NECK * lesser) & (lesser > 0.5 * before[:, -1:])
    return 1 + (neck[:, 1:] & ~neck[:, :-1]).sum(axis=1)


def _largest_cell(scale: float) -> float:
    return _LARGEST_CELL * max(scale, 1) ** 2


def cell_sizes(forms: Forms, types: Ints, n_types: int, scale: float) -> Sizes:
    """Learn the sizes from the cells that lie alone or in short chains. A type with too few takes the slide's."""
    each = forms.area / forms.lobes
    clear = (forms.convex | (forms.lobes > 1)) & (each >= SMALLEST_CELL * scale**2) & (each <= _largest_cell(scale))
    lone = clear & (forms.lobes == 1)
    usual = _size_of(each[lone if lone.sum() >= 20 else clear]) if clear.any() else (_USUAL_CELL * scale**2, 0.3)
    sizes = np.tile(usual, (n_types, 1))
    # A much larger round region is a structure, such as a glomerulus.
    clear &= each <= 4 * usual[0]
    for number in range(n_types):
        own = each[clear & (types == number)]
        if len(own) >= _FEWEST_LONE_CELLS:
            area, spread = _size_of(own)
            # The mean of the two estimates, each weighted by its precision. Types differ by about a quarter.
            noise = 1.6 * max(spread, usual[1] / np.sqrt(len(own))) ** 2 / len(own)
            differ = max(0.25**2, np.log(area / usual[0]) ** 2 - noise)
            trust = differ / (differ + 4 * noise)
            sizes[number] = area**trust * usual[0] ** (1 - trust), trust * spread + (1 - trust) * usual[1]
    return Sizes(sizes[:, 0], np.clip(np.exp(2.2 * sizes[:, 1]), 1.55, 3))


def _size_of(areas: Floats) -> tuple[float, float]:
    """Return the typical area and the spread of its logarithm. Weighting by width keeps specks from deciding."""
    low, middle, high = np.log(np.quantile(areas, [0.2, 0.5, 0.7], weights=np.sqrt(areas), method="inverted_cdf"))
    # Clumps widen only the upper side, and specks only the lower.
    return float(np.exp(middle)), float(min((middle - low) / 0.84, (high - middle) / 0.52))


def cells_in(forms: Forms, area: Floats, largest: Floats) -> Ints:
    """Return the number of cells in each region, given the `Sizes` of its type."""
    multiple = forms.area / area
    one = (forms.lobes == 1) & (multiple <= np.where(forms.convex, largest, np.minimum(largest, 1.8)))
    by_necks = np.minimum(forms.lobes, np.floor(multiple / 0.4))
    return np.where(one, 1, np.maximum(1, np.maximum(np.rint(multiple), by_necks))).astype(int)
