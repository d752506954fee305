"""Classifying one tile. The in-memory, streamed and distributed runs all call this."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .grid import Box
from .labelling import Labels, accept, multiscale_rule, seeds
from .plan import Plan
from .slide import SpotCounts
from .softmax import to_half_bits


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
    return plan.rule.masks(plan.slide.totals(tile.pad(plan.rule.radius)))[0]


def classify_tile(plan: Plan, tile: Box, wanted: NDArray[np.bool_] | None = None) -> TileResult | None:
    """Classify the spots that `wanted_spots` gives, or return `None` if there are none."""
    if wanted is None and plan.mask is not None:
        wanted = plan.mask(tile)
    if wanted is not None:
        if (box := tile.around(wanted)) is None:
            return None
        tile, wanted = box, np.ascontiguousarray(wanted[box.within(tile)])

    refinement, windows = plan.refinement, plan.windows
    reach, margin = (0, 0) if refinement is None else (refinement.reach, refinement.margin)
    seed_box, mask_box = tile.pad(reach), tile.pad(reach + margin)
    counts = plan.slide.counts(tile.pad(plan.padding))
    tissue, solid = plan.rule.masks(counts.totals()[mask_box.pad(plan.rule.radius).within(counts.box)])
    inside = np.zeros_like(tissue)
    if (shared := plan.extent.overlap(mask_box)).area:
        inside[shared.within(mask_box)] = True
    tissue &= inside
    if wanted is None:
        wanted = tissue[tile.within(mask_box)].copy()
        if not wanted.any():
            return None

    projected = plan.multinomial.project(counts) if refinement is not None or plan.model.local is None else None
    if refinement is None:
        confidence = _confidence(plan, counts, projected, wanted)
        return TileResult(tile, wanted, multiscale_rule(confidence, windows.radii, plan.threshold), confidence, counts)

    assert projected is not None
    chosen = np.zeros(seed_box.shape, bool)
    chosen[tile.within(seed_box)] = wanted
    needed = chosen | tissue[seed_box.within(mask_box)]
    confidence = _confidence(plan, counts, projected, needed)
    start = np.full(seed_box.shape, -1, np.int16)
    first = seeds(confidence)
    start[needed] = np.where(first < plan.n_types, first, -1)
    confidence = np.take(confidence, np.flatnonzero(chosen[needed]), axis=0)

    best, score = (raster[wanted] for raster in refinement.run(projected, tissue, solid & inside, start))
    evidence = tissue[tile.within(mask_box)][wanted] & (start[chosen] >= 0)
    unknown = (np.maximum(best - plan.n_types + 1, 0) * evidence).astype(np.int8)
    typed = evidence & (unknown == 0)
    candidate = np.where(typed, best, np.int16(plan.n_types))
    score = (score * typed).astype(np.float16).astype(np.float32)  # the precision that a store keeps
    labels = accept(confidence, windows.radii, plan.threshold, candidate, score, unknown)
    return TileResult(tile, wanted, labels, confidence, counts)


def _confidence(
    plan: Plan, counts: SpotCounts, projected: NDArray[np.float32] | None, wanted: NDArray[np.bool_]
) -> NDArray[np.float16]:
    model = plan.model
    if model.local is None:
        assert projected is not None
        return plan.multinomial.confidence(projected, wanted, plan.windows)
    assert model.local_numbers is not None
    spare = (counts.box.shape[0] - len(wanted)) // 2 - plan.windows.reach
    own_genes = counts.renumbered(model.local_numbers, model.n_local_genes)
    confidence = model.local.confidence(own_genes, np.pad(wanted, spare), plan.windows)
    bits = np.empty(confidence.shape, np.uint16)
    to_half_bits(confidence.reshape(-1), bits.reshape(-1))
    return bits.view(np.float16)
