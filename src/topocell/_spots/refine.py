"""Spatial refinement: mean-field steps of a Potts model, started from the multiscale rule's labels.

Every step looks a fixed distance around a spot, so a tile padded by `Refinement.reach` gives the whole slide's result.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .adapt import Adapted
from .blur import blur, hann
from .softmax import softmax_columns

# Half-widths of Hann windows, in units of the slide's scale. Bursty genes need pooling over more of a cell.
_EVIDENCE_WIDTH = 2.2
_BURSTY_EVIDENCE_WIDTH = 4.0
_NEIGHBOUR_WIDTH = 4.3
# The windows cannot shrink with the scale below this, so deeper spots count for more against their neighbours.
_FINEST_SCALE = 0.6
# At this scale one spot holds evidence enough, and pooling it would only blur.
_DECISIVE_SCALE = 0.25
# From step to step, boundaries first follow the molecules and are then straightened.
_EVIDENCE_WEIGHTS = np.linspace(8.0, 3.0, 4)
_NEIGHBOUR_WEIGHTS = np.linspace(7.5, 9.0, 4)
# Overshooting each step moves a boundary as far as more steps would.
_OVERSHOOT = 0.4
_SEED_SHARE = 0.5
_SEED_EVIDENCE = 25.0
_DEPTH_WEIGHT = 1.3
# Straightening shrinks a small cell among larger ones. A bonus for rare types pays that back.
_RARITY_BONUS = 0.35
# A group's profile is learnt from few molecules, so it explains its own spots less well than it should.
_UNKNOWN_BONUS = 0.8
# Mean-field beliefs are overconfident, the more so with ambient or bursty molecules.
_CALIBRATION = 0.75
_BURSTY_DOUBT = 0.45


@dataclass(frozen=True)
class Refinement:
    """The Potts model of one slide. Its classes are the types, then the groups that the reference lacks."""

    area: float
    """The square of the slide's scale: the spots over which a fixed amount of evidence gathers."""
    near: NDArray[np.float32]
    wide: NDArray[np.float32]
    per_molecule: NDArray[np.float32]
    """With `per_spot`, each class's Poisson log-likelihood of a spot's depth."""
    per_spot: NDArray[np.float32]
    bonus: NDArray[np.float32]
    calibration: float
    """The factor on the last logits that makes their softmax a probability of being right."""

    @classmethod
    def of(cls, slide: Adapted, scale: float) -> "Refinement":
        """Return the model for a slide whose scale is `scale` spots."""
        width = _EVIDENCE_WIDTH + (_BURSTY_EVIDENCE_WIDTH - _EVIDENCE_WIDTH) * slide.burstiness
        weight, mean = _DEPTH_WEIGHT * slide.depth_weight, slide.shares @ slide.densities
        bonus = -_RARITY_BONUS * (1 - slide.burstiness) * np.log(slide.shares + 0.01)
        bonus[len(bonus) - len(slide.groups) :] += _UNKNOWN_BONUS
        per_class = np.array(
            [weight * np.log(slide.densities / mean), weight * (mean - slide.densities), bonus], np.float32
        )
        near, wide = (
            hann(max(1.6 if scale > _DECISIVE_SCALE else 1, width * scale)),
            hann(max(2.6, _NEIGHBOUR_WIDTH * scale)),
        )
        calibration = _CALIBRATION * (1 - slide.ambient) * (1 - _BURSTY_DOUBT * slide.burstiness)
        return cls(max(scale, _FINEST_SCALE) ** 2, near, wide, per_class[0], per_class[1], per_class[2], calibration)

    @property
    def margin(self) -> int:
        """How far one step looks."""
        return len(self.wide) - 1

    @property
    def reach(self) -> int:
        """How far a seed label acts."""
        return len(_EVIDENCE_WEIGHTS) * self.margin

    def run(
        self,
        projected: NDArray[np.float32],
        tissue: NDArray[np.bool_],
        solid: NDArray[np.bool_],
        seeds: NDArray[np.int16],
    ) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
        """Return rasters of the most likely class and its probability.

        Around the box of the result, `seeds` extends by `reach`, the masks by `margin` more, and `projected` at least
        as far. Depth counts only in `solid`, since the tissue's fringe is shallow whatever its type.
        """
        inside = tissue.astype(np.float32)
        own = _own_evidence(
            projected, solid.astype(np.float32), self.per_molecule, self.per_spot, np.float32(self.area)
        )
        evidence, belief = blur(own, self.near), blur(own, self.wide)
        del own
        _seed(belief, inside, seeds, np.float32(_SEED_SHARE), np.float32(_SEED_EVIDENCE))
        field = np.empty_like(belief)
        for step, weights in enumerate(zip(_EVIDENCE_WEIGHTS, _NEIGHBOUR_WEIGHTS, strict=True), 1):
            factors = [
                *weights,
                _OVERSHOOT if step > 1 else 0,
                self.calibration if step == len(_EVIDENCE_WEIGHTS) else 1,
            ]
            belief = blur(belief, self.wide)
            _step(belief, evidence, field, inside, self.bonus, np.array(factors, np.float32))
        return _most_believed(belief)


@kernel
def _own_evidence(
    projected: NDArray, solid: NDArray, per_molecule: NDArray, per_spot: NDArray, area: np.float32
) -> NDArray:
    """Return each class's log-likelihood of a spot's own genes and depth, per unit of area."""
    pad = (len(projected) - len(solid)) // 2
    own = np.empty((len(solid), len(per_spot), solid.shape[1]), np.float32)
    for y in range(len(own)):
        depth, counted = projected[y + pad, -1, pad:], solid[y]
        for c in range(len(per_spot)):
            genes, out, a, b = projected[y + pad, c, pad:], own[y, c], per_molecule[c], per_spot[c]
            for x in range(len(out)):
                out[x] = area * (genes[x] + (a * depth[x] + b) * counted[x])
    return own


@kernel
def _seed(belief: NDArray, inside: NDArray, seeds: NDArray, share: np.float32, weight: np.float32) -> None:
    """Turn regional evidence, which also speaks for unknown groups, into beliefs, and mix in the seed labels."""
    pad, (height, n_classes, width) = (len(inside) - len(seeds)) // 2, belief.shape
    scratch = np.empty((2, width), np.float32)
    for y in range(height):
        tissue, seed = inside[y + pad, pad:], seeds[y]
        for c in range(n_classes):
            row = belief[y, c]
            for x in range(width):
                row[x] *= weight
        softmax_columns(belief[y], tissue, scratch)
        for c in range(n_classes):
            row = belief[y, c]
            for x in range(width):
                row[x] += share * (tissue[x] * np.float32(seed[x] == c) - row[x])


@kernel
def _step(
    belief: NDArray, evidence: NDArray, field: NDArray, inside: NDArray, bonus: NDArray, factors: NDArray
) -> None:
    """Turn the neighbours' mean beliefs into the next beliefs, keeping the logits in `field`. All share a centre."""
    evidence_weight, neighbour_weight, overshoot, sharpness = factors[0], factors[1], factors[2], factors[3]
    height, n_classes, width = belief.shape
    e, f, i = (len(evidence) - height) // 2, (len(field) - height) // 2, (len(inside) - height) // 2
    scratch = np.empty((2, width), np.float32)
    for y in range(height):
        for c in range(n_classes):
            own, row, last, base = evidence[y + e, c, e:], belief[y, c], field[y + f, c, f:], bonus[c]
            for x in range(width):
                logit = evidence_weight * own[x] + neighbour_weight * row[x] + base
                last[x] = logit + overshoot * (logit - last[x]) if overshoot else logit
                row[x] = sharpness * last[x]
        softmax_columns(belief[y], inside[y + i, i:], scratch)


@kernel
def _most_believed(belief: NDArray) -> tuple[NDArray, NDArray]:
    height, n_classes, width = belief.shape
    best, top = np.zeros((height, width), np.int16), np.zeros((height, width), np.float32)
    for y in range(height):
        chosen, score = best[y], top[y]
        for c in range(n_classes):
            row = belief[y, c]
            for x in range(width):
                chosen[x] = c if row[x] > score[x] else chosen[x]
                score[x] = row[x] if row[x] > score[x] else score[x]
    return best, top
