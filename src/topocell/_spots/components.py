"""A core's components and their names: from a reference, from marker lists, or from the slide alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .calibrate import best_side
from .constants import CONSTANTS
from .discover import Found, Search, discover, grow, settle
from .kinship import kin_by_markers, kin_by_profile, shows_markers, through_relatives
from .learn import learn_more, learn_types, leaves_more_to_learn
from .mixture import Mixture
from .prior import Prior, tied_sets
from .profiles import Floats, Types, normalised
from .sample import Blocks, Sample
from .splits import misfits
from .support import Support, measure_support
from .untyped import share_without_type

# The rest of a whole transcriptome's larger sample is needed only if there is something to learn from it.
_FIRST_HIDDEN = 150_000
_LEAST_AMBIENT = 0.3


class Components(NamedTuple):
    """A mixture that describes a core, and what the reference calls its parts."""

    model: Mixture
    names: Floats
    """Components × types. What a row lacks of one is the belief that the component is none of the types."""
    new: NDArray[np.bool_]
    """Which components are of types that the reference lacks."""
    ties: NDArray[np.int32]
    """For each type, the number of the set of types that it cannot be told from."""
    side: float
    """Of the blocks whose windows predict best."""
    densities: Floats
    """The molecules per spot in each component's windows."""
    support: Support
    no_type: float = 0
    """The prior that a window holds nothing but the slide's average."""

    @property
    def fits(self) -> bool:
        """Whether the reference describes the core, if only as one type throughout."""
        return self.support.fits or (len(self.names) == 1 and bool(self.names.any()))

    def named_only(self, types: NDArray[np.bool_]) -> "Components":
        """Take away the names of the other types, and the components that chiefly have those."""
        names, totals = self.names * types, self.names.sum(axis=1, keepdims=True)
        kept = names.sum(axis=1) >= totals[:, 0] / 2
        names *= totals / (names.sum(axis=1, keepdims=True) + 1e-30)
        return self._replace(
            model=self.model.only(kept),
            names=names[kept],
            new=self.new[kept],
            densities=self.densities[kept],
            support=self.support._replace(by_component=self.support.by_component[kept]),
        )


def from_reference(sample: Sample, types: Types, guess: int) -> Components:
    """Start one component from each set of tied types, learn them, and see which the reference can name."""
    whole, ties = Prior.of(types, sample.genes, sample.frequencies), np.arange(len(types.profiles), dtype=np.int32)
    if not all(whole.shared[part.gene].any() for part in (sample.seen, sample.hidden)):
        return _patternless(sample, whole.sole_type(), ties, guess, Support.none())
    blocks = sample.first(_FIRST_HIDDEN).blocks(guess)
    ties = whole.ties(blocks.window_depth)
    prior, sets = whole.merged(ties), tied_sets(ties)

    learnt = learn_types(blocks, prior)
    side = best_side(sample, replace(learnt.model, ambient=learnt.ambient), guess)
    spares = leaves_more_to_learn(blocks, prior, learnt)
    blocks = (sample if spares else sample.first(_FIRST_HIDDEN)).blocks(_whole(side))
    learnt = learn_more(blocks, prior, learnt, spares=spares)
    beliefs = learnt.model.beliefs(blocks)
    support = measure_support(blocks, prior, learnt, beliefs)
    if support.is_noise:
        return _patternless(sample, prior.sole_type() @ sets, ties, guess, support)

    names = learnt.names @ sets * support.named[:, None]
    if learnt.mostly_ambient and support.fits:
        ties = whole.ties(blocks.window_depth, support.most_ambient)
        names = names @ tied_sets(ties)[ties]
    model, new = replace(learnt.model, ambient=support.ambient_left), np.zeros(len(names), bool)
    return Components(model, names, new, ties, side, _densities(blocks, beliefs), support, share_without_type(learnt))


def with_missing_types(sample: Sample, types: Types, guess: int, given: Components) -> Components:
    """Free the reference's components and split them once, to see whether some tissue is none of its types."""
    if not given.support.fits or given.support.ambient > 0.5:
        return given
    blocks, search = sample.blocks(_whole(given.side)), Search().given(given.support.gain / 2)
    start = Found.on(blocks, given.model.only(given.model.largest(search.most)))
    prior = Prior.of(types, sample.genes, sample.frequencies)
    # In turn, since two kinds of split at once spoil each other.
    for by_fit in (False, True)[: 1 + search.faint]:
        found = grow(blocks, start, search, CONSTANTS.least_lead, misfits(blocks, *start) if by_fit else None)
        kin = through_relatives(found, kin_by_profile(blocks, found, prior))
        if kin.any() and not kin.any(axis=1).all():
            joined = _joined(sample, types, guess, blocks, found, _as_found(blocks, found, kin, given.side))
            support = given.support._replace(by_component=joined.support.by_component)
            return joined._replace(ties=given.ties, support=support)
    return given


def from_slide(sample: Sample, types: Types, guess: int, fewest: int) -> Components:
    """Learn at least `fewest` components from the slide. The `types` are marker lists, which take those that fit."""
    prior, frequencies, n = Prior.of(types, sample.genes, sample.frequencies), sample.frequencies, len(types.profiles)
    nameless = np.zeros(n), np.arange(n, dtype=np.int32), guess
    if not len(sample.seen.gene) or not len(sample.hidden.gene):
        return _patternless(sample, *nameless, Support.none())
    search, blocks = Search(1, max(Search().most, fewest, n)), sample.first(_FIRST_HIDDEN // 3).blocks(guess)
    start = settle(blocks, frequencies, prior.marked(blocks.window_depth).beliefs(blocks), search, 2)
    first = grow(blocks, start, search, CONSTANTS.least_lead / 2)
    search = search._replace(fewest=fewest).given(first.gains(blocks)[0].sum() / blocks.hidden.sum())
    # Windows that predict best still mix small cells with their neighbours, which would blur the profiles.
    side = best_side(sample, first.model, guess)
    blocks = sample.blocks(_whole(side * (0.6 + search.faintness / 10)))
    found = discover(blocks, Found.on(blocks, first.model), search)

    kin = through_relatives(found, kin_by_markers(blocks, found, prior))
    own = _as_found(blocks, found, kin, side * (0.75 + search.faintness / 16))
    if own.support.is_noise or len(kin) == 1:
        return _patternless(sample, *nameless, own.support._replace(evidence=0))
    if not kin.any() or n == 1:
        return own
    # A list whose type the slide lacks would take whatever tissue the others fit worst.
    joined = _joined(sample, types, guess, blocks, found, own)
    shown = shows_markers(blocks, Found.on(blocks, joined.model).beliefs @ joined.names, prior)
    return joined.named_only(shown) if shown.any() else own


def _as_found(blocks: Blocks, found: Found, kin: Floats, side: float) -> Components:
    """Name each component after the type that it is most akin to, if any."""
    (gains, ambient), n_types = found.gains(blocks), kin.shape[1]
    new, evidence = np.count_nonzero(kin, axis=1) == 0, float(gains.sum())
    names = normalised((kin == kin.max(axis=1, keepdims=True, initial=0)) + 1e-30) * ~new[:, None]
    support = Support(evidence / float(blocks.hidden.sum()), evidence, 1, ambient, ambient, gains, ~new)
    # These profiles have taken in the usual spill, but a small cell beside a large one has far more.
    model = replace(found.model, ambient=max(ambient, _LEAST_AMBIENT))
    ties = np.arange(n_types, dtype=np.int32)
    return Components(model, names, new, ties, side, _densities(blocks, found.beliefs), support)


def _joined(sample: Sample, types: Types, guess: int, blocks: Blocks, found: Found, own: Components) -> Components:
    """Fit the reference to the tissue outside the new components, and add those. If it does not fit there, keep all."""
    new = own.new
    rest = sample.without(blocks, found.beliefs[:, new].sum(axis=1) > 0.5)
    if not (known := from_reference(rest, types, guess)).support.fits:
        return own
    ratios = known.model.ratios * (rest.frequencies / sample.frequencies)[:, None]
    model = replace(
        known.model,
        ratios=np.hstack([ratios, own.model.ratios[:, new]]),
        shares=np.append(known.model.shares * own.model.shares[~new].sum(), own.model.shares[new]),
        frequencies=sample.frequencies,
    )
    gains = np.append(known.support.by_component, own.support.by_component[new])
    return known._replace(
        model=model,
        names=np.vstack([known.names, own.names[new]]),
        new=np.append(known.new, new[new]),
        densities=np.append(known.densities, own.densities[new]),
        support=known.support._replace(by_component=gains),
    )


def _patternless(sample: Sample, names: Floats, ties: NDArray[np.int32], side: int, support: Support) -> Components:
    """Return one component, the slide's average. It is a new type only if there are no others."""
    one = np.ones(1, np.float32)
    model = Mixture(np.ones((len(sample.genes), 1), np.float32), one, sample.frequencies, 1, 1)
    support = support._replace(by_component=0 * one, named=np.array([names.any()]))
    return Components(model, names[None], np.array([not len(names)]), ties, side, one, support)


def _whole(side: float) -> int:
    return int(side + 0.75)


def _densities(blocks: Blocks, beliefs: Floats) -> Floats:
    molecules = blocks.around @ (blocks.depths + blocks.hidden_depths)
    areas = blocks.around @ np.full(len(molecules), blocks.side**2, np.float32)
    return (molecules @ beliefs + molecules.mean()) / (areas @ beliefs + areas.mean())
