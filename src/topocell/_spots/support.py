"""How far a slide's molecules bear out the reference, as a whole and for each component."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .constants import CONSTANTS
from .gain import with_ambient
from .learn import Learnt, named_ratios
from .mixture import Mixture, best_gains
from .prior import Prior
from .profiles import Floats, normalised
from .sample import Blocks
from .spares import tally_with_spares


class Support(NamedTuple):
    """The gains of a sample's hidden molecules, in nats."""

    gain: float
    """For each molecule, under the learnt profiles."""
    evidence: float
    """For all of them."""
    fit: float
    """The share of the gain on the shared genes that the reference's own profiles achieve."""
    ambient: float
    """As in `Learnt`."""
    ambient_left: float
    """The ambient share that the learnt profiles have not taken in."""
    by_component: Floats
    """The gain under the reference's profiles, of the molecules in each component's windows."""
    named: NDArray[np.bool_]
    """Which components are what their names say."""

    @classmethod
    def none(cls) -> "Support":
        """Return that of a sample too small to be tested."""
        return cls(0, 0, 0, 1, 1, np.zeros(1), np.zeros(1, bool))

    @property
    def most_ambient(self) -> float:
        """An upper bound on the ambient share. The relative error of the rest is about ``1 / √(2 · evidence)``."""
        return 1 - (1 - self.ambient) * max(0, 1 - 4 / float(np.sqrt(2 * self.evidence)))

    @property
    def is_noise(self) -> bool:
        """Whether no window predicts its molecules better than the slide's average does."""
        return self.evidence < CONSTANTS.least_evidence

    @property
    def fits(self) -> bool:
        """Whether the reference describes the slide."""
        return not self.is_noise and self.fit >= CONSTANTS.least_fit


def measure_support(blocks: Blocks, prior: Prior, learnt: Learnt, beliefs: Floats) -> Support:
    """Set the reference's profiles beside the learnt ones, each with the ambient share that suits it."""
    model, shares, least = learnt.model, normalised(blocks.depths @ beliefs), CONSTANTS.least_evidence
    own, given = (model.balanced(ratios, shares) for ratios in (model.ratios, named_ratios(prior, learnt)))

    total, ambient = best_gains(blocks, beliefs, own)
    possible, achieved = (best_gains(blocks, beliefs, ratios, prior.shared)[0] for ratios in (own, given))
    most = max(possible.sum(), _free_gain(blocks, prior) if learnt.mostly_ambient else 0)
    fit = min(1, achieved.sum() / max(most, least)) if achieved.sum() >= least else 0

    named = np.ones(len(shares), bool)
    if fit < CONSTANTS.least_fit:
        # A reference that fails as a whole may still know some components, as one of blood knows a tumour's T cells.
        counts, on_shared = learnt.tally.observed[prior.shared], np.array([own[prior.shared], given[prior.shared]])
        best, kin = (counts * np.log(with_ambient(on_shared, CONSTANTS.ambient))).sum(axis=1)
        possible *= most / max(possible.sum(), least)
        named = (achieved >= np.maximum(possible / 2, least)) & (kin >= best / 2)
    evidence = float(total.sum())
    return Support(
        evidence / max(float(blocks.hidden.sum()), 1), evidence, float(fit), learnt.ambient, ambient, achieved, named
    )


def _free_gain(blocks: Blocks, prior: Prior) -> float:
    """Return the gain on the shared genes of components that start from the slide alone.

    Where most molecules look ambient to the reference, the components that start from it learn little.
    """
    frequencies, strength = prior.frequencies, np.float32(CONSTANTS.prior)
    model = Mixture(
        np.ones((len(frequencies), 1), np.float32), np.ones(1), frequencies, CONSTANTS.ambient, blocks.window_depth
    )
    tally = tally_with_spares(blocks, model)
    for _ in range(CONSTANTS.rounds):
        ratios = (tally.observed + strength) / (tally.expected + strength)
        model = replace(
            model, ratios=ratios / (frequencies @ ratios), shares=normalised(tally.expected.sum(axis=0) + 1)
        )
        beliefs = model.beliefs(blocks)
        tally = model.tally(blocks, beliefs)
    ratios = model.balanced(model.ratios, normalised(blocks.depths @ beliefs))
    return float(best_gains(blocks, beliefs, ratios, prior.shared)[0].sum())
