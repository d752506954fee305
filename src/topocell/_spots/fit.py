"""Fitting the model to one section, or to one core of it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .calibrate import best_side, calibrate, ladder
from .cascade import Cascade, Step
from .cores import Core
from .learn import learn_more, learn_types, leaves_more_to_learn
from .mixture import Mixture
from .prior import Prior, tied_sets
from .profiles import Floats, Types, normalised
from .sample import Blocks, Sample
from .support import Support, measure_support
from .tissue import TissueRule
from .unknown import missing_types
from .untyped import Unknown, share_without_type, unknown_groups

# The molecules in a window, until the slide has shown its own size.
_FIRST_WINDOW = 50
# The rest of a whole transcriptome's larger sample is needed only if there is something to learn from it.
_FIRST_HIDDEN = 150_000


class Fit(NamedTuple):
    """The components of a core, what they are called, and how a spot is weighed."""

    genes: NDArray[np.intp]
    """The slide's numbers of the genes that the model knows."""
    model: Mixture
    names: Floats
    """Components × types. What a row lacks of one is the belief that the component is none of the types."""
    ties: NDArray[np.int32]
    """For each type, the number of the set of types that it cannot be told from."""
    groups: NDArray[np.int8]
    """Each component's number, from 1, among `unknown`, or 0."""
    unknown: list[Unknown]
    side: float
    """Of the blocks whose windows predict best."""
    cascade: Cascade
    support: Support
    confidence: Floats
    """Molecules × types: the cascade's last beliefs at a sample of the molecules."""

    @property
    def fits(self) -> bool:
        """Whether the reference describes the core, if only as one type throughout."""
        return self.support.fits or (len(self.names) == 1 and bool(self.names.any()))


def fit_core(
    sample: Sample, core: Core, types: Types, rule: TissueRule, radii: tuple[int, ...] | None, *, flag: bool
) -> Fit:
    """Learn the components, see which the reference can name, and choose the windows unless `radii` does."""
    prior, guess = (
        Prior.of(types, sample.genes, sample.frequencies),
        int(np.sqrt(_FIRST_WINDOW / core.density) / 2 + 0.5),
    )
    guess, ties = min(guess, sample.side // 3), np.arange(len(types.profiles), dtype=np.int32)
    if not all(prior.shared[part.gene].any() for part in (sample.seen, sample.hidden)):
        return _patternless(sample, prior, ties, radii or ladder(guess)[-1:], guess, Support.none())

    blocks = sample.first(_FIRST_HIDDEN).blocks(guess)
    ties = prior.ties(blocks.window_depth)
    fit = _fit(sample, blocks, guess, prior, ties, rule, radii)
    if flag and fit.support.fits and fit.support.ambient <= 0.5:
        shares = normalised(fit.model.shares @ fit.names + 1e-9)
        lacking = missing_types(sample, core, prior, shares, fit.cascade.steps[0].depth, fit.support.unexplained)
        if len(lacking):
            return _fit(sample, blocks, guess, prior, ties, rule, radii, lacking)
    return fit


def _fit(
    sample: Sample,
    blocks: Blocks,
    guess: int,
    whole: Prior,
    ties: NDArray[np.int32],
    rule: TissueRule,
    radii: tuple[int, ...] | None,
    lacking: Floats | None = None,
) -> Fit:
    """Start one component from each set of tied types, and from each profile that the reference is `lacking`."""
    prior = whole.merged(ties, lacking)
    learnt = learn_types(blocks, prior)
    side = best_side(sample, replace(learnt.model, ambient=learnt.ambient), guess)
    spares = leaves_more_to_learn(blocks, prior, learnt)
    blocks = (sample if spares else sample.first(_FIRST_HIDDEN)).blocks(int(side + 0.75))
    learnt = learn_more(blocks, prior, learnt, spares=spares)
    beliefs = learnt.model.beliefs(blocks)
    support = measure_support(blocks, prior, learnt, beliefs)
    if support.is_noise:
        return _patternless(sample, whole.merged(ties), ties, radii or ladder(guess)[-1:], guess, support)

    sets = tied_sets(ties)
    flagged = ~support.named | (learnt.names.argmax(axis=1) >= len(sets))
    names = learnt.names[:, : len(sets)] @ sets * ~flagged[:, None]
    if learnt.mostly_ambient and support.fits:
        ties = whole.ties(blocks.window_depth, support.most_ambient)
        names = names @ tied_sets(ties)[ties]
    groups, unknown = unknown_groups(learnt, flagged, sample.genes)

    model = replace(learnt.model, ambient=support.ambient_left)
    cascade, last = calibrate(sample, model, _densities(blocks, beliefs), rule, side, radii)
    confidence = last @ names
    if no_type := share_without_type(learnt):
        densities = np.append(cascade.densities, np.float32(model.shares @ cascade.densities))
        cascade = cascade._replace(log_shares=np.pad(cascade.log_shares, (0, 1)), densities=densities, no_type=no_type)
        model, names, groups = model.with_average(no_type), np.pad(names, [(0, 1), (0, 0)]), np.pad(groups, (0, 1))
    return Fit(sample.genes, model, names, ties, groups, unknown, side, cascade, support, confidence)


def _patternless(
    sample: Sample, prior: Prior, ties: NDArray[np.int32], radii: tuple[int, ...], side: int, support: Support
) -> Fit:
    """Return one component, the slide's average, which has a name only if the average is that of one type."""
    names = (prior.sole_type() @ tied_sets(ties))[None]
    one = np.ones(1, np.float32)
    model = Mixture(np.ones((len(sample.genes), 1), np.float32), one, prior.frequencies, 1, 1)
    cascade = Cascade(tuple(Step(radius, 0, 0, 0, 0) for radius in radii[::-1]), 0, 0 * one, one)
    support = support._replace(by_component=0 * one, named=np.count_nonzero(names, axis=1) > 0)
    return Fit(sample.genes, model, names, ties, np.zeros(1, np.int8), [], side, cascade, support, names)


def _densities(blocks: Blocks, beliefs: Floats) -> Floats:
    """Return the molecules per spot in each component's windows."""
    molecules = blocks.around @ (blocks.depths + blocks.hidden_depths)
    areas = blocks.around @ np.full(len(molecules), blocks.side**2, np.float32)
    return (molecules @ beliefs + molecules.mean()) / (areas @ beliefs + areas.mean())
