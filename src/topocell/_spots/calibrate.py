"""Choosing the windows and the cascade's weights by their gain on a sample's hidden molecules."""

from dataclasses import replace

import numpy as np

from .blur import blur, hann
from .cascade import SOLID_MOLECULES, SOLID_SPOTS, Cascade, Raster, Step
from .constants import CONSTANTS
from .gain import best_weights
from .mixture import Mixture
from .profiles import Floats
from .sample import Sample
from .tissue import TissueRule

_SIDES = (0, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32)
# A few weights need no more hidden entries than this, nor a raster of more values.
_PROBES = 16_000
_VALUES = 8_000_000
# Windows whose gains differ by this share are about as good.
_CLOSE = 0.02
_MOST_STEPS = 6
# The radius of the tapered window that matches a window of 3 × 3 blocks, in sides of a block.
_TAPER = 2.1
# The weights that a slide of very few molecules gets, and how far slides usually depart from them.
_USUAL = Step(0, genes=0.8, depth=0.2, context=4.0, share=1.1)
_SPREAD = Step(0, genes=0.18, depth=0.1, context=1.0, share=0.14)


def best_side(sample: Sample, model: Mixture, guess: int) -> float:
    """Return the side of the blocks whose windows have the most gain, between those that were tried."""
    sample, gains = sample.first(_PROBES), []
    sides = np.array([side for side in _SIDES if guess // 3 <= side <= 2 * guess + 1] or [guess])
    for side in sides:
        blocks = sample.blocks(side)
        evidence = blocks.around @ replace(model, window_depth=blocks.window_depth).evidence(blocks)
        own = np.repeat(evidence, np.diff(blocks.hidden.indptr), axis=0)
        terms = np.stack([own, np.broadcast_to(np.log(model.shares).astype(np.float32), own.shape)], axis=1)
        start = np.array([_first_weight(blocks.window_depth), 0.5])
        ratios = model.at_hidden(
            sample.hiding, np.repeat(blocks.places[0], np.diff(blocks.hidden.indptr)), blocks.hidden.indices
        )
        gains.append(best_weights(terms, ratios, blocks.hidden.data, start, start)[1])
    if max(gains) <= 0:
        return float(guess)
    found = np.array(gains) - 2 * _leeway(model) * np.log2(sides + 0.5)
    weights = np.exp((found - found.max()) / (_CLOSE * max(gains)))
    return float(np.exp(np.average(np.log(sides + 0.5), weights=weights)) - 0.5)


def ladder(side: float) -> tuple[int, ...]:
    """Return the radii to try, of which the widest tapers as the window of these blocks does."""
    return tuple(np.unique(np.rint(_TAPER * side * CONSTANTS.narrowing ** np.arange(4))).astype(int).tolist())


def calibrate(
    sample: Sample, model: Mixture, densities: Floats, rule: TissueRule, side: float, radii: tuple[int, ...] | None
) -> tuple[Cascade, Floats]:
    """Return the cascade, and its last beliefs at the hidden molecules.

    It goes through all the given `radii`, or else the widest two of the ladder. Each further step takes a narrower
    window or repeats the last, until neither raises the gain.
    """
    log_shares, densities = np.log(model.shares).astype(np.float32), densities.astype(np.float32)
    # The raster's size is limited, and more components would leave too few molecules to try the steps on.
    chief = model.largest(CONSTANTS.many) | (len(model.shares) <= 2 * CONSTANTS.many)
    model = model.only(chief)
    widest, *narrower = (radii or ladder(side))[::-1]
    required = len(radii) if radii else 2
    trial = _Trial(sample.first(_PROBES, _VALUES // (len(model.shares) + 3)), model, rule, widest)
    context_radius = max(1, round(min(side, CONSTANTS.narrowing * widest + 0.5)))
    cascade = Cascade((), context_radius, log_shares[chief], densities[chief])
    # The more ambient a slide, the more its types' shares count, and the less its neighbours.
    first = Step(widest, _first_weight(model.window_depth), _USUAL.depth, 0, _USUAL.share * model.ambient)
    step, gain = trial.best_step(cascade, first, None)
    steps, context = [step], None
    while len(steps) < max(_MOST_STEPS, required):
        beliefs = cascade.beliefs(step, trial.sums(step.radius), context, trial.tissue, bold=True)
        around = cascade.context(_padded(beliefs, context_radius))
        forced, start = len(steps) < required and narrower, first._replace(context=_USUAL.context * (1 - model.ambient))
        choices = narrower[:1] if forced else [step.radius, *narrower[:1]]
        found = [trial.best_step(cascade, start._replace(radius=radius), around) for radius in choices]
        best, best_gain = max(found, key=lambda pair: pair[1] + _leeway(model) * (pair[0].radius < step.radius))
        if not forced and best_gain + (_leeway(model) if best.radius < step.radius else -1) <= gain:
            break
        step, gain, context, narrower = best, best_gain, around, [r for r in narrower if r < best.radius]
        steps.append(step)
    last = np.zeros((len(trial.y), len(chief)), np.float32)
    last[:, chief] = cascade.beliefs(step, trial.sums(step.radius), context, trial.tissue)[trial.y, :, trial.x]
    return Cascade(tuple(steps), context_radius, log_shares, densities), last


class _Trial:
    """The patches of a sample as one raster, on which steps are tried."""

    def __init__(self, sample: Sample, model: Mixture, rule: TissueRule, gap: int) -> None:
        stride, spots, hidden = sample.side + gap, sample.blocks(0), sample.hidden
        patch, y, x = spots.places
        self.raster = np.zeros((stride * len(sample.visible), len(model.shares) + 3, sample.side), np.float32)
        self.raster[patch * stride + y, :-3, x] = model.evidence(spots)
        totals = np.zeros(self.raster[:, 0].shape, np.float32)
        totals[patch * stride + y, x] = spots.depths + spots.hidden_depths
        in_patch = (np.arange(len(totals)) % stride < sample.side)[:, None]
        tissue, solid = (mask & in_patch for mask in rule.masks(np.pad(totals, rule.radius)))
        self.raster[:, -3:] = np.stack([totals, totals * solid, solid], axis=1)
        self.tissue = tissue.astype(np.float32)
        self.y, self.x, self.counts = hidden.patch * stride + hidden.y, hidden.x, hidden.weight
        self.ratios = model.at_hidden(sample.hiding, hidden.patch, hidden.gene)
        self._sums: dict[int, Raster] = {}

    def sums(self, radius: int) -> Raster:
        if radius not in self._sums:
            self._sums = dict(sorted(self._sums.items())[:1]) | {
                radius: blur(_padded(self.raster, radius), hann(radius), self.tissue.shape)
            }
        return self._sums[radius]

    def best_step(self, cascade: Cascade, start: Step, context: Raster | None) -> tuple[Step, float]:
        """Return the weights for a radius that have the most gain, and that gain."""
        own, densities = self.sums(start.radius)[self.y, :, self.x], cascade.densities
        terms = np.zeros((len(own), 4, len(densities)), np.float32)
        terms[:, 0], terms[:, 3] = own[:, :-3], cascade.log_shares
        terms[:, 1] = own[:, [SOLID_MOLECULES]] * np.log(densities) - own[:, [SOLID_SPOTS]] * densities
        if context is not None:
            terms[:, 2] = context[self.y, :, self.x]
        weights, gain = best_weights(
            terms, self.ratios, self.counts, np.array(start[1:]), np.array([_SPREAD.genes * start.genes, *_SPREAD[2:]])
        )
        genes, depth, around, share = weights.tolist()
        return Step(start.radius, max(genes, 0), max(depth, 0), max(around, 0), share), gain


def _leeway(model: Mixture) -> float:
    """Return the gain that a narrower window may lose and still be taken.

    A small slide cannot show what its few small cells need. But the more ambient it is, the less they could be seen.
    """
    return CONSTANTS.least_evidence * (1 - model.ambient) ** 2


def _first_weight(window_depth: float) -> float:
    """Return a weight at which the beliefs are not yet all 0 and 1, where the gain has no slope to follow."""
    return min(_USUAL.genes, 30 / window_depth)


def _padded(raster: Raster, margin: int) -> Raster:
    return np.pad(raster, [(margin, margin), (0, 0), (margin, margin)])
