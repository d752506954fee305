"""Learning a slide's components by EM: one for each type of the reference, and spares for what those leave out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .constants import CONSTANTS
from .mixture import Mixture, Tally, best_gains
from .prior import Prior
from .profiles import Floats, normalised
from .sample import Blocks
from .spares import tally_with_spares

_MOST = 2 / 3
_NEARLY_ALL = 0.9


class Learnt(NamedTuple):
    """A mixture whose first components began as the reference's types."""

    model: Mixture
    names: Floats
    """Components × types: the belief that the reference gives each name."""
    type_shares: Floats
    """Of the shared genes' molecules."""
    starts: Floats
    """Genes × components: what the reference alone expects of each."""
    tally: Tally
    ambient: float
    """The share of the hidden molecules that the slide's average explains better than the reference's contrasts do."""
    untyped: float
    """The share of the molecules whose windows hold nothing but that average."""
    untyped_regions: float = 0
    """The share of them in the patches where most windows do. Windows that straddle cells are scattered instead."""

    @property
    def mostly_ambient(self) -> bool:
        """Whether most molecules look ambient."""
        return self.ambient > 0.5

    def only(self, kept: NDArray[np.bool_]) -> "Learnt":
        """Drop some components."""
        return self._replace(
            model=self.model.only(kept),
            names=self.names[kept],
            starts=self.starts[:, kept],
            tally=self.tally.take(kept),
        )


def learn_types(blocks: Blocks, prior: Prior) -> Learnt:
    """Start from the reference with equal shares, since another platform's gene totals say little about them."""
    n = len(prior.profiles)
    shares = np.full(n, 1 / n)
    ratios = prior.ratios(shares, CONSTANTS.platform)
    model = Mixture(ratios, shares, prior.frequencies, CONSTANTS.ambient, blocks.window_depth)
    start = Learnt(model, np.eye(n), shares, ratios, Tally(0 * ratios, 0 * ratios), model.ambient, 1 / (n + 1))
    return _improved(blocks, prior, start, CONSTANTS.rounds - 1)


def leaves_more_to_learn(blocks: Blocks, prior: Prior, learnt: Learnt) -> bool:
    """Return whether the learnt profiles have begun to predict better than the reference's, or neither does much."""
    model, beliefs = learnt.model, learnt.model.beliefs(blocks)
    own, given = (
        best_gains(blocks, beliefs, model.balanced(ratios, normalised(blocks.depths @ beliefs)))[0].sum()
        for ratios in (model.ratios, named_ratios(prior, learnt))
    )
    return bool(own > given) or learnt.mostly_ambient


def learn_more(blocks: Blocks, prior: Prior, learnt: Learnt, *, spares: bool) -> Learnt:
    """Go on with other blocks. Spares may try to predict better than the types, and those that do are kept."""
    learnt = learnt._replace(model=(model := replace(learnt.model, window_depth=blocks.window_depth)))
    if not spares:
        return _improved(blocks, prior, learnt, 1)
    learnt = _updated(prior, learnt, tally_with_spares(blocks, model))
    learnt = _improved(blocks, prior, learnt, CONSTANTS.rounds)
    is_type = np.arange(len(learnt.names)) < len(prior.profiles)
    return _improved(blocks, prior, learnt.only(is_type | _novel(blocks, learnt)), CONSTANTS.rounds)


def named_ratios(prior: Prior, learnt: Learnt) -> Floats:
    """Return genes × components: the reference's contrasts between their names, free of the platform."""
    return prior.ratios(learnt.type_shares, 1) @ learnt.names.T.astype(np.float32)


def _improved(blocks: Blocks, prior: Prior, learnt: Learnt, rounds: int) -> Learnt:
    """Run rounds of EM. The slide's average competes too, so that no type is drawn into noise."""
    for _ in range(rounds):
        rivals = learnt.model.with_average(learnt.untyped)
        beliefs = rivals.beliefs(blocks)
        molecules, plain = (np.bincount(blocks.places[0], blocks.depths * part) for part in (1, beliefs[:, -1]))
        untyped, regions = np.clip(
            np.array([plain.sum(), plain @ (plain > _MOST * molecules)]) / molecules.sum(),
            1e-6,
            1 - CONSTANTS.small_share,
        )
        learnt = _updated(prior, learnt, rivals.tally(blocks, beliefs).take(slice(-1)))
        # Measured on the reference's own contrasts, since learnt profiles would take the ambient molecules in.
        beliefs, contrasts = beliefs[:, :-1], named_ratios(prior, learnt)
        beliefs = beliefs / (beliefs @ np.ones(beliefs.shape[1], np.float32))[:, None]
        if (shares := normalised(blocks.depths @ beliefs)).max() > _NEARLY_ALL:
            # Such a type is the average, and the least error in that would outweigh all that the others gain.
            contrasts = learnt.model.balanced(contrasts, shares)
        ambient = best_gains(blocks, beliefs, contrasts, prior.shared)[1]
        # If the profiles were given less than half of the molecules, a poor start could never improve.
        model = replace(learnt.model, ambient=min(ambient, 0.5))
        learnt = learnt._replace(model=model, ambient=ambient, untyped=float(untyped), untyped_regions=float(regions))
    return learnt


def _novel(blocks: Blocks, learnt: Learnt) -> NDArray[np.bool_]:
    """Return which components predict their hidden molecules much better than the reference alone does."""
    model, beliefs = learnt.model, learnt.model.beliefs(blocks)
    own, given = (
        best_gains(blocks, beliefs, model.balanced(ratios, normalised(blocks.depths @ beliefs)), None, model.ambient)[0]
        for ratios in (model.ratios, learnt.starts)
    )
    usual = max(own.sum(), 0) * normalised(blocks.hidden_depths @ beliefs)
    return own - given > CONSTANTS.least_evidence + CONSTANTS.novelty * usual


def _updated(prior: Prior, learnt: Learnt, tally: Tally) -> Learnt:
    """Return the components that a tally gives. It may have more of them than the model."""
    model, names = learnt.model, learnt.names
    n_types, strength = len(prior.profiles), np.float32(CONSTANTS.prior)
    molecules = tally.observed[prior.shared].sum(axis=0)[: len(names)]
    type_shares = normalised(np.bincount(_anchors(names), molecules, n_types) + 1)
    types = prior.ratios(type_shares, CONSTANTS.platform)
    names = prior.names(tally.observed, model, types)

    starts = types[:, _anchors(names)]
    # The reference cannot know how a component's molecules divide between the shared genes and the others.
    parts = np.array([~prior.shared, prior.shared], np.float32)
    starts *= ((parts @ tally.observed + strength) / (parts @ tally.expected + strength))[prior.shared.astype(np.intp)]
    ratios = (tally.observed + strength) / (tally.expected + strength / starts)
    # A spare is held half as firmly, or it could not take over tissue that a wrong type has claimed.
    anchors = CONSTANTS.anchor * np.where(np.arange(len(names)) < n_types, 1, 0.5)
    ratios += np.outer(prior.shared, anchors).astype(np.float32) * (starts - ratios)
    shares = normalised(normalised(tally.expected.sum(axis=0) + 1e-9) + CONSTANTS.small_share / len(names))
    model = replace(model, ratios=ratios / (model.frequencies @ ratios), shares=shares)
    return learnt._replace(model=model, names=names, type_shares=type_shares, starts=starts, tally=tally)


def _anchors(names: Floats) -> NDArray[np.intp]:
    """Return the type that each component is drawn towards: its own, or for a spare its likeliest name."""
    n_types = names.shape[1]
    return np.append(np.arange(n_types), names[n_types:].argmax(axis=1))
