"""Classifying one tile. The in-memory, streamed and distributed runs all call this."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .grid import Box, centre, coarsened, paste
from .labelling import Labels
from .owners import choose_owners
from .plan import Plan
from .slide import SpotCounts
from .tissue import tissue_masks, tissue_reach


class TileResult(NamedTuple):
    """The results of a tile's wanted spots, of which neighbours may share one."""

    box: Box
    wanted: NDArray[np.bool_]
    labels: Labels
    confidence: NDArray[np.float16]
    owners: NDArray[np.intp]
    """For each wanted spot in raster order, its row of `labels` and `confidence`."""
    counts: SpotCounts
    """Of a box that holds the tile."""
    named: NDArray[np.intp] | None = None
    """The types that `confidence` has, if not all."""

    def matrices(self, n_types: int) -> NDArray[np.float16]:
        """Return `confidence` on all the types."""
        if self.named is None or len(self.named) == n_types:
            return self.confidence
        matrices = np.zeros((*self.confidence.shape[:2], n_types), np.float16)
        matrices[..., self.named] = self.confidence
        return matrices

    def raster(self, values: NDArray) -> NDArray:
        """Return the raster of `box` with a value at each wanted spot, and zero elsewhere."""
        raster = np.zeros(self.box.shape, values.dtype)
        raster[self.wanted] = values
        return raster

    def painted(self, values: NDArray) -> NDArray:
        """Return the `raster` of a value for each row of `labels`."""
        return self.raster(values[self.owners])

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

    box = tile.snapped(plan.extent, plan.grain)
    counts, around = plan.slide.counts(box.pad(plan.padding)), box.pad(plan.reach)
    tissue, solid = tissue_masks(plan.tissue, around, counts.totals())
    inside = np.zeros_like(tissue)
    if (shared := plan.extent.overlap(around)).area:
        inside[shared.within(around)] = True
    tissue &= inside
    if wanted is None:
        wanted = tissue[tile.within(around)].copy()
        if not wanted.any():
            return None
    confidence, owners = _confidence(plan, box, counts, tissue, solid & inside, paste([(tile, wanted)], box, bool))
    return TileResult(tile, wanted, plan.rule.apply(confidence, plan.named), confidence, owners, counts, plan.named)


def _confidence(
    plan: Plan,
    box: Box,
    counts: SpotCounts,
    tissue: NDArray[np.bool_],
    solid: NDArray[np.bool_],
    wanted: NDArray[np.bool_],
) -> tuple[NDArray[np.float16], NDArray[np.intp]]:
    """Return the wanted spots' matrices and `TileResult.owners`, each spot by the model of its own core."""
    windows, refined, grain = plan.windows, plan.rule.refined, plan.grain
    if (local := plan.local) is not None:
        if refined:
            found = local.refined(counts, tissue, wanted, windows, plan.local_cascade)
        else:
            found = local.confidence(counts, wanted, windows)
        return found, np.arange(len(found))

    # The first matrix is that of the spots off the tissue.
    parts, owners = [np.zeros((1, len(windows.radii), len(plan.named)), np.float16)], np.zeros(box.shape, np.intp)
    judged = wanted & centre(tissue, box.shape) if refined else wanted
    for (region, _), scorer in zip(plan.tissue, plan.scorers, strict=True):
        if (own := judged & region.mask(box)).any():
            pixels = np.ascontiguousarray(coarsened(centre(tissue, box.pad(grain).shape), grain)) if grain > 1 else own
            if refined:
                found = scorer.refined(counts, tissue, solid, pixels, windows.radii)
            else:
                found = scorer.confidence(counts, own, windows)
            last = windows.radii.index(scorer.cascade.steps[-1].radius) if grain > 1 else None
            rows = np.arange(len(found)) if last is None else choose_owners(found, pixels, own, grain, last)
            owners[own] = rows + sum(map(len, parts))
            parts.append(found)
    return np.concatenate(parts), owners[wanted]
