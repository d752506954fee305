"""How wide the cells of a slide are, from its pattern. A width is the square root of the area for each cell."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter
from skimage.measure import label

from .._parallel import thread_map
from .._spots.grid import Box
from .centres import CLEAR
from .regions import Spots, molecules_in
from .runs import Floats, Ints

MICRONS = (9.0, 15.0)  # the least and the greatest width
USUAL_MICRONS, USUAL_SPOTS = 14.0, 20.0  # without any pattern
_WIDTH_OF_A_LUMP = 0.685  # fitted to published cells
_ROOM, _NARROWEST = 1.25, 0.4  # the width of a small type over that of its islands, and over the slide's at the least
_CONTRASTS = (0.06, 0.3)  # the faintest lumps that count, and the sharpest that widen a cell
_TILT, _FALLEN = 0.6, 0.6  # the power of the diameter that favours cells over structures, and where its peak ends
_GLASS = (0.25, 0.05)  # smoothed over this share of a lump, it has under this share of the usual density
_FEWEST_ISLANDS, _ISLAND_MOLECULES = 3, 20
_TYPICAL = 0.03  # islands with less of the area are rare cells, which say nothing of the others
_SPECK = 0.2  # of the upper quartile of the islands
_VAGUE = 0.5  # with this share of ambient molecules, the islands of a label are not those of its cells
_PATCH, _PATCHES, _LAGS = 512, 16, 160


def cell_widths(spots: Spots, microns_per_spot: float | None, ambient: float, n_jobs: int) -> tuple[Floats, str]:
    """Return the width in spots of a cell without a label and with each label, and what told the first.

    That is the lumps in the molecules' density or, where that is flat, the islands of one label. A label whose islands
    are smaller has smaller cells.
    """
    each, patches = partial(thread_map, n_jobs=n_jobs, description="Measuring cells"), spots.occupied(_PATCH)
    totals, *found = zip(*each(partial(_islands, spots), patches), strict=True)
    labels, areas, molecules, whole = map(np.concatenate, found)
    whole &= ambient < _VAGUE
    fullest = [patches[number] for number in np.argsort(totals, kind="stable")[-_PATCHES:] if totals[number]]
    lump = _lump_width(each(lambda box: molecules_in(box, *spots.entries(box)), fullest), each) if fullest else np.inf
    island = np.inf
    if len(lone := areas[whole]) >= _FEWEST_ISLANDS and lone.sum() >= _TYPICAL * areas.sum():
        island = np.sqrt(np.median(lone[lone > _SPECK * np.quantile(lone, 0.75, method="lower")]))

    if lump < 2 * island:  # lumps that hold several islands are uneven depth
        width, source = lump, "density"
    elif np.isfinite(island):
        width, source = island, "labels"
    else:
        width, source = USUAL_MICRONS / microns_per_spot if microns_per_spot else USUAL_SPOTS, "default"
    widths = np.full(
        len(spots.labels) + 1, np.clip(width, *np.divide(MICRONS, microns_per_spot)) if microns_per_spot else width
    )
    clear = molecules >= CLEAR
    for number in np.unique(labels[clear & whole]):
        own = areas[clear & (labels == number)]
        small = np.sqrt(np.quantile(own, 0.3, weights=own, method="inverted_cdf"))
        widths[number] = np.clip(_ROOM * small, _NARROWEST * widths[0], widths[0])
    return np.maximum(widths.round(3), 1), source


def _islands(spots: Spots, box: Box) -> tuple[float, Ints, Floats, Floats, Floats]:
    """Return a box's molecules, and its islands' labels, areas and molecules, and whether they lie wholly in it."""
    density, labels = molecules_in(box, *spots.entries(box)), spots.raster("label", box)
    islands = label(labels, connectivity=1)
    areas, molecules, sums = (np.bincount(islands.ravel(), v) for v in (None, density.ravel(), labels.ravel()))
    kept = 1 + np.flatnonzero(molecules[1:] >= _ISLAND_MOLECULES)
    whole = ~np.isin(kept, np.r_[islands[0], islands[-1], islands[:, 0], islands[:, -1]])
    return density.sum(), sums[kept].astype(int) // areas[kept], areas[kept], molecules[kept], whole


def _lump_width(densities: list[Floats], each: Callable[..., list[Any]]) -> float:
    def pairs_in(rasters: list[Floats]) -> Floats:
        return np.sum(each(_pairs, rasters), axis=0)

    pairs = pairs_in(densities)
    lump, contrast = lumps(pairs, pairs_in([np.ones_like(density) for density in densities]))
    if np.isfinite(lump):  # again without the glass, whose edges pass for large lumps
        smooth = each(partial(gaussian_filter, sigma=_GLASS[0] * lump), densities)
        usual = sum(map(np.vdot, smooth, densities)) / sum(map(np.sum, densities))
        lump, contrast = min((lump, contrast), lumps(pairs, pairs_in([own > _GLASS[1] * usual for own in smooth])))
    # The sharper a lump, the less of its cell's room it fills.
    return float(lump * _WIDTH_OF_A_LUMP * np.exp(min(contrast, _CONTRASTS[1])))


def _pairs(raster: Floats) -> Floats:
    """Return the sum of the products of two pixels, for each offset between them."""
    shape = [fft.next_fast_len(max(length, _LAGS) + _LAGS + 1, real=True) for length in raster.shape]
    lags = np.arange(-_LAGS, _LAGS + 1)
    return fft.irfft2(np.abs(fft.rfft2(raster.astype(float), shape)) ** 2, shape)[np.ix_(lags, lags)]


def lumps(pairs: Floats, places: Floats) -> tuple[float, float]:
    """Fit discs to the logarithm of the pair correlation, to which depth only adds a constant.

    Return the diameter at which they first explain clearly less than smaller ones, or inf, and the most they explain.
    Lumps within a cell move the best diameter, but hardly this one.
    """
    distance = np.hypot(*np.indices(pairs.shape) - _LAGS)
    used = (distance > 0) & (distance <= _LAGS)
    ring = np.rint(2 * distance[used]).astype(int)
    n, lengths, products = (np.bincount(ring, values[used]) for values in (places, places * distance, pairs))
    if (kept := (products > 0.5) & (n > 0.5)).sum() < 20:
        return np.inf, 0.0
    distances, correlation = lengths[kept] / n[kept], np.log(products[kept] / n[kept])

    apart = np.linspace(0.3, 2.5, 100)
    diameters, within = np.geomspace(3, distances[-1] / apart[-1], 400), np.minimum(apart, 1)
    # Two points of a disc are this often so far apart. A parabola takes up all that is larger than the disc.
    overlap = 2 / np.pi * (np.arccos(within) - within * np.sqrt(1 - within**2))
    weights = np.linalg.pinv(np.column_stack([overlap, np.vander(apart, 3)]))[0]
    heights = np.interp(np.outer(diameters, apart), distances, correlation) @ weights
    highest, tilted = np.maximum.accumulate(heights), heights / diameters**_TILT
    fallen = np.flatnonzero((highest >= _CONTRASTS[0]) & (tilted < _FALLEN * np.maximum.accumulate(tilted)))
    return (float(diameters[fallen[0]]), float(highest[fallen[0]])) if len(fallen) else (np.inf, 0.0)
