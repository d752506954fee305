"""Classifying one tile. The in-memory, streamed and distributed runs all call this."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .grid import Box, centre
from .labelling import Labels
from .plan import Plan
from .slide import SpotCounts
from .tissue import tissue_masks, tissue_reach


class TileResult(NamedTuple):
    """The results of a tile's wanted spots, in raster order."""

    box: Box
    wanted: NDArray[np.bool_]
    labels: Labels
    confidence: NDArray[np.float16]
    counts: SpotCounts
    """Of a box that holds the tile."""

    def raster(self, values: NDArray) -> NDArray:
        """Return the raster of `box` with a value at each wanted spot, and zero elsewhere."""
        raster = np.zeros(self.box.shape, values.dtype)
        raster[self.wanted] = values
        return raster

    def spot_counts(self, n_genes: int) -> csr_matrix:
        """Return wanted spots × genes."""
        chosen = np.zeros(self.counts.box.shape, bool)
        chosen[self.box.within(self.counts.box)] = self.wanted
        return self.counts.matrix(n_genes)[np.flatnonzero(chosen)]


def wanted_spots(plan: Plan, tile: Box) -> NDArray[np.bool_]:
    """Return which spots of a tile get a result."""
    if plan.mask is not None:
        return plan.mask(tile)
    return tissue_masks(plan.tissue, tile, plan.slide.totals(tile.pad(tissue_reach(plan.tissue))))[0]


def classify_tile(plan: Plan, tile: Box, wanted: NDArray[np.bool_] | None = None) -> TileResult | None:
    """Classify the spots that `wanted_spots` gives, or return `None` if there are none."""
    if wanted is None and plan.mask is not None:
        wanted = plan.mask(tile)
    if wanted is not None:
        if (box := tile.around(wanted)) is None:
            return None
        tile, wanted = box, np.ascontiguousarray(wanted[box.within(tile)])

    counts, around = plan.slide.counts(tile.pad(plan.padding)), tile.pad(plan.reach)
    tissue, solid = tissue_masks(plan.tissue, around, counts.totals())
    inside = np.zeros_like(tissue)
    if (shared := plan.extent.overlap(around)).area:
        inside[shared.within(around)] = True
    tissue &= inside
    if wanted is None:
        wanted = centre(tissue, tile.shape).copy()
        if not wanted.any():
            return None
    confidence = _confidence(plan, tile, counts, tissue, solid & inside, wanted)
    return TileResult(tile, wanted, plan.rule.apply(confidence), confidence, counts)


def _confidence(
    plan: Plan,
    tile: Box,
    counts: SpotCounts,
    tissue: NDArray[np.bool_],
    solid: NDArray[np.bool_],
    wanted: NDArray[np.bool_],
) -> NDArray[np.float16]:
    """Return the wanted spots' matrices, each spot by the model of its own core."""
    windows, refined = plan.windows, plan.rule.refined
    if plan.local is not None:
        if refined:
            return plan.local.refined(counts, tissue, wanted, windows, plan.local_cascade)
        return plan.local.confidence(counts, wanted, windows)

    parts = []
    for (region, _), scorer in zip(plan.tissue, plan.scorers, strict=True):
        if (own := wanted & region.mask(tile)).any():
            found = (
                scorer.refined(counts, tissue, solid, own, windows.radii)
                if refined
                else scorer.confidence(counts, own, windows)
            )
            if np.array_equal(own, wanted):
                return found
            parts.append((own[wanted], found))
    confidence = np.zeros((np.count_nonzero(wanted), len(windows.radii), plan.n_types), np.float16)
    for rows, matrices in parts:
        confidence[rows] = matrices
    return confidence
