"""Where the tissue is, from the density of molecules."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtrik

from .grid import Box, Mapper, hull
from .slide import Slide
from .windows import Windows, window_sums

_SPARSEST_TISSUE = 0.04
_SOLID_TISSUE = 0.3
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


def typical_density(slide: Slide, tiles: list[Box], radius: int, run: Mapper) -> float:
    """Return the median over the molecules of the molecules per spot around them, to within a percent."""
    histogram = np.sum(run(partial(_depth_histogram, slide, radius), tiles, "Measuring depth"), axis=0)
    median = np.searchsorted(np.cumsum(histogram), histogram.sum() / 2)
    return float(2 ** (median / _BINS_PER_OCTAVE - 8) / (2 * radius + 1) ** 2)


def tissue_extent(slide: Slide, tiles: list[Box], rule: TissueRule, run: Mapper) -> tuple[Box, int] | None:
    """Return the smallest box around the tissue's molecules, and about how many spots the tissue has."""
    found = [pair for pair in run(partial(_tile_extent, slide, rule), tiles, "Finding tissue") if pair[0] is not None]
    if not found:
        return None
    extent = hull(box for box, _ in found)
    return extent, min(extent.area, sum(area for _, area in found))


def _depth_histogram(slide: Slide, radius: int, tile: Box) -> NDArray:
    padded = tile.pad(radius)
    totals = slide.totals(padded)
    own = np.minimum(totals[tile.within(padded)], _MOST_VOTES)
    depth = window_sums(totals, Windows((radius,), "square"))[:, 0]
    bins = np.rint(_BINS_PER_OCTAVE * (np.log2(np.clip(depth, 2**-8, 2 ** (_OCTAVES - 9))) + 8)).astype(np.intp)
    return np.bincount(bins.ravel(), own.ravel(), _OCTAVES * _BINS_PER_OCTAVE)


def _tile_extent(slide: Slide, rule: TissueRule, tile: Box) -> tuple[Box | None, int]:
    padded = tile.pad(rule.radius)
    totals = slide.totals(padded)
    tissue, _ = rule.masks(totals)
    return tile.around(tissue & (totals[tile.within(padded)] > 0)), int(np.count_nonzero(tissue))
