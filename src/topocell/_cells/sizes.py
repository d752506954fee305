"""How large a cell of each type is, and how many cells a region of one type holds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from .._jit import kernel
from .runs import Floats, Ints, Runs

# Areas in spots, on a slide whose scale is one.
SMALLEST_CELL = 20
_LARGEST_SPECK = 64
_USUAL_CELL = 400
_LARGEST_CELL = 2500

_PROFILE_BINS = 24
_NECK = 0.78
# The share of the ellipse with the same moments that a convex region fills. A triangle fills 0.83 and a square 0.95.
_CONVEX = 0.9
_LARGEST_CONCAVE = 2.2  # of the type's usual area, as is the next
_SMALLEST_LOBE = 0.4
_FEWEST_LONE_CELLS = 3
# How far from the labels' threshold to the slide's mean score a region must be, at the two areas of small ones.
_CONFIDENT = (0.93, 0.82)
_SLIVER = 0.25  # of the type's usual area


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
    """Count the places where a region narrows and widens again, which a convex one never does."""
    before, after = np.maximum.accumulate(widths, axis=1), np.maximum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    lesser = np.minimum(before, after)
    neck = (widths < _NECK * lesser) & (lesser > 0.5 * before[:, -1:])
    return 1 + (neck[:, 1:] & ~neck[:, :-1]).sum(axis=1)


def _largest_cell(scale: float) -> float:
    return _LARGEST_CELL * max(scale, 1) ** 2


def credible(area: Floats, score: Floats, threshold: float, scale: float, usual_area: Floats | float = 0) -> NDArray:
    """Tell cells from specks of noise, given the regions' summed scores. A small region must be a confident one."""
    mean = score.sum() / max(area.sum(), 1)
    needed = np.interp(area / scale**2, (SMALLEST_CELL, _LARGEST_SPECK), _CONFIDENT)
    confident = score >= area * np.minimum(mean, threshold + needed * (mean - threshold))
    large = area >= np.maximum(_LARGEST_SPECK * scale**2, _SLIVER * usual_area)
    return large | (confident & (area >= SMALLEST_CELL * scale**2))


def cell_sizes(forms: Forms, types: Ints, trusted: NDArray[np.bool_], n_types: int, scale: float) -> Sizes:
    """Learn the sizes from the cells that lie alone or in short chains. A type with too few takes the slide's."""
    each = forms.area / forms.lobes
    clear = trusted & (forms.convex | (forms.lobes > 1))
    clear &= (each >= 2 * SMALLEST_CELL * scale**2) & (each <= _largest_cell(scale))

    def examples(among: NDArray[np.bool_], fewest: int) -> Floats:
        lone = among & (forms.lobes == 1)
        return each[lone] if lone.sum() >= fewest else np.repeat(each[among], forms.lobes[among])

    usual, usual_spread = _size_of(examples(clear, 20)) if clear.any() else (_USUAL_CELL * scale**2, 0.3)
    areas, spreads = np.full(n_types, usual), np.full(n_types, usual_spread)
    for number in range(n_types):
        # A much larger round region is a structure, such as a glomerulus.
        own = examples(clear & (types == number) & (each <= 4 * usual), _FEWEST_LONE_CELLS)
        if len(own) >= _FEWEST_LONE_CELLS:
            area, spread = _size_of(own)
            # The type's own estimate counts as far as it differs from the slide's by more than chance.
            noise = 1.6 * (len(own) * spread**2 + 4 * usual_spread**2) / (len(own) + 4) / len(own)
            trust = 1 - 4 * noise / max(np.log(area / usual) ** 2, 5 * noise, 1e-9)
            areas[number] = area**trust * usual ** (1 - trust)
            spreads[number] = trust * spread + (1 - trust) * usual_spread
    return Sizes(areas, np.clip(np.exp(2.2 * spreads), 1.55, 3))


def _size_of(areas: Floats) -> tuple[float, float]:
    """Return the median area and the spread of its logarithm, without fragments."""
    rough = np.quantile(areas, 0.5, weights=np.sqrt(areas), method="inverted_cdf")
    low, middle, high = np.quantile(np.log(areas[areas >= 0.2 * rough]), [0.2, 0.5, 0.7])
    # Clumps widen only the upper side, and fragments only the lower.
    return float(np.exp(middle)), float(min((middle - low) / 0.84, (high - middle) / 0.52))


def cells_in(forms: Forms, area: Floats, largest: Floats) -> Ints:
    """Return the number of cells in each region, given the `Sizes` of its type."""
    multiple = forms.area / area
    one = (forms.lobes == 1) & (multiple <= np.where(forms.convex, largest, np.minimum(largest, _LARGEST_CONCAVE)))
    by_necks = np.minimum(forms.lobes, np.floor(multiple / _SMALLEST_LOBE))
    return np.where(one, 1, np.maximum(1, np.maximum(np.rint(multiple), by_necks))).astype(int)
