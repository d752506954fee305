"""Leaving out of the cascade the components of a large reference that no window of the slide calls for."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from .blur import blur, hann
from .confidence import Scorer
from .constants import CONSTANTS
from .cores import SQUARE
from .grid import Box, Mapper, tiles_touching
from .slide import Slide

_TILE = 384
_LEAST_BELIEF = 0.3


def screened(scorer: Scorer, slide: Slide, squares: NDArray[np.int64], extent: Box, run: Mapper) -> Scorer:
    """Look through the whole core on a coarse grid, since the sample may have missed a rare type."""
    shares = np.exp(scorer.cascade.log_shares)
    if len(shares) <= CONSTANTS.many:
        return scorer
    tiles = tiles_touching(squares, SQUARE, 0, extent, _TILE)
    peaks = np.max(run(partial(_peaks, scorer, slide, extent), tiles, "Screening types"), axis=0)
    # A component that the sample did not bear out has just the share that is spread over all.
    return scorer.only((peaks >= _LEAST_BELIEF) | (shares > 2 * CONSTANTS.small_share / len(shares)))


def _peaks(scorer: Scorer, slide: Slide, extent: Box, tile: Box) -> NDArray[np.float32]:
    """Return each component's highest bold belief in the widest window."""
    step = scorer.cascade.steps[0]._replace(depth=0)
    grain = max(1, (step.radius + 1) // 2)
    box, weights = tile.snapped(extent, grain), hann(step.radius, grain)
    around, shape = box.pad(grain * (len(weights) - 1)), (box.shape[0] // grain, box.shape[1] // grain)
    sums = blur(scorer.project(slide.counts(around), np.zeros(around.shape, bool), grain), weights, shape)
    return scorer.cascade.beliefs(step, sums, None, np.ones(shape, np.float32), bold=True).max(axis=0).max(axis=1)
