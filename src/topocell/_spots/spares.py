"""Where spare components start: in the windows that depart most from the model, each in a direction of its own."""

from itertools import pairwise

import numpy as np

from .constants import CONSTANTS
from .gain import with_ambient
from .mixture import Mixture, Tally, plain_tally
from .profiles import Floats
from .sample import Blocks

# Rarer genes would add more noise than signal to the search for directions.
_SEARCHED_GENES = 1000
_ITERATIONS = 6


def tally_with_spares(blocks: Blocks, model: Mixture) -> Tally:
    """Return the tally of the model's components, followed by that of the spares."""
    beliefs = model.beliefs(blocks)
    own, spare = model.tally(blocks, beliefs), _seeds(blocks, model, beliefs)
    return Tally(np.hstack([own.observed, spare.observed]), np.hstack([own.expected, spare.expected]))


def _seeds(blocks: Blocks, model: Mixture, beliefs: Floats) -> Tally:
    """Tally the windows at the far end of each direction in which neighbours depart from the model together."""
    frequencies, depths, patches = model.frequencies, blocks.depths, blocks.places[0]
    profiles = with_ambient(model.ratios, model.ambient) * frequencies[:, None]
    molecules = beliefs * depths[:, None] / (blocks.visible @ profiles + np.float32(1e-6))[patches]

    common = np.sort(np.argsort(-frequencies, kind="stable")[:_SEARCHED_GENES])
    units = 1 / np.sqrt(frequencies[common] + np.float32(CONSTANTS.prior) / depths.sum())[:, None]
    scores = _shared_departures(blocks, _Residuals(blocks, molecules, profiles, common), units)

    scores = blocks.around @ scores / np.sqrt(blocks.around @ depths + np.float32(model.window_depth / 2))[:, None]
    scores *= np.sign((scores**2 * scores).sum(axis=0))
    members = (scores > np.quantile(scores, 1 - CONSTANTS.small_share, axis=0)).astype(np.float32)
    return plain_tally(blocks, frequencies, members)


class _Residuals:
    """Blocks × some genes, the counts less what the model expects. As a matrix it would be dense."""

    def __init__(self, blocks: Blocks, molecules: Floats, profiles: Floats, genes: Floats) -> None:
        self.counts = blocks.counts[:, genes]
        self.profiles = profiles[genes]
        ends = pairwise(blocks.patch_starts)
        self.patches = [
            (molecules[a:b], shown[genes, None], slice(a, b))
            for (a, b), shown in zip(ends, blocks.visible, strict=True)
        ]

    def along(self, directions: Floats) -> Floats:
        expected = [molecules @ (self.profiles.T @ (shown * directions)) for molecules, shown, _ in self.patches]
        return self.counts @ directions - np.vstack(expected)

    def summed(self, scores: Floats) -> Floats:
        expected = (shown * (self.profiles @ (molecules.T @ scores[rows])) for molecules, shown, rows in self.patches)
        return self.counts.T @ scores - sum(expected)


def _shared_departures(blocks: Blocks, residuals: _Residuals, units: Floats) -> Floats:
    """Return the blocks' scores on the leading eigenvectors of the covariance between neighbours."""

    def beside(scores: Floats) -> Floats:
        # A block's covariance with itself is mostly sampling noise, unless it is deep enough to be its own window.
        return blocks.around @ scores - scores if blocks.around.nnz > len(scores) else scores

    directions = np.random.default_rng(0).normal(size=(len(units), CONSTANTS.spares + 4)).astype(np.float32)
    scores = residuals.along(units * directions)
    for _ in range(_ITERATIONS):
        scores = residuals.along(units * np.linalg.qr(units * residuals.summed(beside(scores)))[0])
    return scores @ np.linalg.eigh(scores.T @ beside(scores))[1][:, : -CONSTANTS.spares - 1 : -1]
