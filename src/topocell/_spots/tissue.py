"""Where the tissue is, from the density of molecules."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.special import logsumexp, pdtrik, softmax

from .cores import SQUARE, Core, Region, find_cores
from .grid import Box, Mapper, centre, hull
from .profiles import Floats, blended, scores
from .slide import Slide
from .windows import Windows, window_sums

_SPARSEST_TISSUE = 0.04
_SOLID_TISSUE = 0.3
SHALLOW = 0.2
_MOST_BESIDE_CELLS = 0.55
_BINS_PER_OCTAVE = 64
_OCTAVES = 32
# One spot with thousands of molecules must not pass for the typical tissue.
_MOST_VOTES = 16


@dataclass(frozen=True)
class TissueRule:
    """A spot is in the tissue if the disk around it holds enough molecules."""

    radius: int
    typical: float
    """The molecules in the disk around a typical molecule."""
    minimum: float

    @classmethod
    def of(cls, density: float, scale: float) -> "TissueRule":
        """Return the rule that keeps all but the emptiest places, and never a lone molecule."""
        radius = max(1, round(5 * scale))
        typical = density * float(Windows((radius,)).areas()[0])
        return cls(radius, typical, max(_SPARSEST_TISSUE * typical, min(2.0, typical / 2)))

    def above(self, glass_density: float) -> "TissueRule":
        """Also leave out what chance would give at the density of the glass around the tissue."""
        chance = pdtrik(1 - 1e-4, glass_density * Windows((self.radius,)).areas()[0]) + 1
        return replace(self, minimum=max(self.minimum, min(float(chance), _SOLID_TISSUE * self.typical)))

    def masks(self, totals: NDArray[np.float32]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the tissue, and the tissue without its fringe, from the totals of a box padded by `radius`."""
        depth = window_sums(totals, Windows((self.radius,)))[:, 0]
        return depth >= self.minimum, depth >= max(self.minimum, _SOLID_TISSUE * self.typical)


Tissue = list[tuple[Region, TissueRule]]
"""The rule of each core."""


def measure_depth(slide: Slide, tiles: list[Box], radius: int, run: Mapper) -> list[Core]:
    """Return the slide's cores. The depth of a lone one is the median over its molecules, to within a percent."""
    histograms, squares, sums = zip(*run(partial(_tile_depths, slide, radius), tiles, "Measuring depth"), strict=True)
    histogram, area = np.sum(histograms, axis=0), (2 * radius + 1) ** 2
    median = np.searchsorted(np.cumsum(histogram), histogram.sum() / 2)
    distinct, numbers = np.unique(np.concatenate(squares), axis=0, return_inverse=True)
    molecules, bins = (np.bincount(numbers.ravel(), column) for column in np.concatenate(sums).T)
    log_depths = np.log(2) * (bins / _BINS_PER_OCTAVE - 8 * molecules) - np.log(area) * molecules
    cores = find_cores(distinct, molecules, log_depths, float(2 ** (median / _BINS_PER_OCTAVE - 8) / area))
    return [core._replace(molecules=core.molecules * max(1, core.density / _MOST_VOTES)) for core in cores]


def glass_depth(counts: csr_matrix, neighbours: csr_matrix, profiles: Floats, typical: float) -> float:
    """Return the molecules in a shallow block if such blocks look like spillage, and 0 if like cells."""
    depths = counts @ np.ones(counts.shape[1])
    shallow = depths < SHALLOW * typical
    if shallow.sum() < 20 or depths[shallow].mean() <= 1:
        return 0.0
    # Sparse tissue is shallow too, but has cells all through it.
    if ((neighbours @ ~shallow)[shallow] > 0).mean() > _MOST_BESIDE_CELLS:
        return 0.0
    types, frequencies = blended(profiles, counts.T @ np.ones(len(depths), np.float32))
    fits = scores(counts[shallow], np.log(np.vstack([types, frequencies])))
    shares = softmax(fits[:, :-1], axis=1).mean(axis=0)
    as_cells = logsumexp(fits[:, :-1], b=shares, axis=1).sum()
    if as_cells > max(fits[:, -1].sum(), -np.log(len(frequencies)) * depths[shallow].sum()):
        return 0.0
    mean = level = depths[shallow].mean()
    for _ in range(50):  # empty blocks are not in the sample
        level = mean * -np.expm1(-level)
    return float(level)


def tissue_masks(parts: Tissue, box: Box, totals: NDArray[np.float32]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return `TissueRule.masks` of a box, each core by its own rule, from totals that reach far enough around it."""
    tissue, solid = np.zeros((2, *box.shape), bool)
    for region, rule in parts:
        if (inside := region.mask(box)).any():
            own = rule.masks(centre(totals, box.pad(rule.radius).shape))
            tissue |= own[0] & inside
            solid |= own[1] & inside
    return tissue, solid


def tissue_reach(parts: Tissue) -> int:
    """Return how far the rules look."""
    return max(rule.radius for _, rule in parts)


def tissue_extent(slide: Slide, tiles: list[Box], parts: Tissue, run: Mapper) -> tuple[Box, int] | None:
    """Return the smallest box around the tissue's molecules, and about how many spots the tissue has."""
    found = [pair for pair in run(partial(_tile_extent, slide, parts), tiles, "Finding tissue") if pair[0] is not None]
    if not found:
        return None
    extent = hull(box for box, _ in found)
    return extent, min(extent.area, sum(area for _, area in found))


def _tile_depths(slide: Slide, radius: int, tile: Box) -> tuple[NDArray, NDArray, NDArray]:
    """Return the histogram of the molecules' log depths, and the squares with their molecules and summed log depth."""
    padded = tile.pad(radius)
    totals = slide.totals(padded)
    own = np.minimum(totals[tile.within(padded)], _MOST_VOTES)
    depth = window_sums(totals, Windows((radius,), "square"))[:, 0]
    bins = np.rint(_BINS_PER_OCTAVE * (np.log2(np.clip(depth, 2**-8, 2 ** (_OCTAVES - 9))) + 8)).astype(np.intp)
    y, x = np.nonzero(own)
    votes, bins = own[y, x], bins[y, x]
    width = (tile.x1 - 1) // SQUARE - tile.x0 // SQUARE + 1
    squares = ((y + tile.y0) // SQUARE - tile.y0 // SQUARE) * width + (x + tile.x0) // SQUARE - tile.x0 // SQUARE
    sums = np.column_stack([np.bincount(squares, votes), np.bincount(squares, votes * bins)])
    filled = np.flatnonzero(sums[:, 0])
    corners = (np.column_stack(np.divmod(filled, width)) + np.array([tile.y0, tile.x0]) // SQUARE) * SQUARE
    return np.bincount(bins, votes, _OCTAVES * _BINS_PER_OCTAVE), corners, sums[filled]


def _tile_extent(slide: Slide, parts: Tissue, tile: Box) -> tuple[Box | None, int]:
    padded = tile.pad(tissue_reach(parts))
    totals = slide.totals(padded)
    tissue, _ = tissue_masks(parts, tile, totals)
    return tile.around(tissue & (totals[tile.within(padded)] > 0)), int(np.count_nonzero(tissue))
