"""Finding types that the reference lacks, so that they become components without a name.

A group is grown from the worst-fitting blocks by classification EM. Each block is scored without its own molecules,
and the platform's gene factors come from the blocks outside the group. A group counts only if it is rich in genes that
no mixture of the types explains, which tells a missing type from a boundary or from diffusion.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.special import bdtrc, expit

from .cores import Core
from .prior import Prior
from .profiles import Floats, mixture, normalised, scores
from .sample import Sample
from .tissue import SHALLOW

_LEAST_GAIN = 0.6
_GAIN_PER_MISFIT = 2.0
_FULL_BURSTS = 0.4
_STARTS = 3
_ROUNDS = 10
_FEWEST_BLOCKS = 4
_FEWEST_GENES = 2
_LEAST_SURPRISE = 7.0
_NEIGHBOUR_BONUS = 3.0
_ENTRY_COST = 1.0
# A type that the reference lacks spends more molecules than the average type on genes that are rare in all of them.
_FLATTENING = 0.7
# It also holds the genes of which the slide has more than the reference accounts for.
_SURPLUS_WEIGHT = 0.7


class _Group(NamedTuple):
    """Blocks that share a profile of their own."""

    members: NDArray[np.bool_]
    profile: Floats
    """On the reference's platform, so that it stands beside the types."""
    gain: float
    """The nats per molecule by which its own profile beats the best type."""
    n_genes: int
    """How many genes it is significantly rich in."""


def missing_types(
    sample: Sample, core: Core, prior: Prior, shares: Floats, depth_weight: float, misfit: float
) -> Floats:
    """Return the profiles of groups that resemble no type much more than they do the average.

    Where a type's own cells vary, a group must also differ as a type does, and the more so the larger the `misfit`:
    the share of the gain that the reference leaves unexplained.
    """
    counts, neighbours = sample.whole_blocks(core.block_side, prior.shared)
    deep = counts @ np.ones(counts.shape[1]) >= SHALLOW * core.density * prior.overlap * core.block_side**2
    if deep.sum() < 10 * _FEWEST_BLOCKS:
        return np.empty(0)
    profiles = np.float32(0.9) * prior.profiles + np.float32(0.1) * (shares.astype(np.float32) @ prior.profiles)
    search = _Search(counts[deep], neighbours[deep][:, deep], profiles, min(depth_weight, 0.5))
    least_gain = search.variation() * max(_LEAST_GAIN, _GAIN_PER_MISFIT * misfit)
    groups: list[_Group] = []
    tried = np.zeros(deep.sum(), bool)
    for _ in range(_STARTS):
        worst = np.argsort(np.where(tried, np.inf, -search.misfit), kind="stable")[: max(12, len(tried) // 60)]
        tried[worst] = True
        if (group := search.grow(worst)) is None:
            break
        tried |= group.members
        kinship = (np.log(profiles / profiles.mean(axis=0)) @ group.profile).max()
        repeated = any((group.members & other.members).sum() > group.members.sum() / 3 for other in groups)
        if group.gain >= least_gain and kinship < 0.4 * group.gain and not repeated:
            groups.append(group)
    return np.array([group.profile for group in groups], np.float32)


class _Search:
    def __init__(self, counts: csr_matrix, neighbours: csr_matrix, profiles: Floats, depth_weight: float) -> None:
        self.counts, self.profiles, self.depth_weight = counts, profiles, depth_weight
        self.depths, self.neighbours = counts @ np.ones(counts.shape[1]), neighbours
        self.totals = self.counts.T @ np.ones(len(self.depths), np.float32)
        self.known = scores(self.counts, np.log(profiles))
        self.types = self.known.argmax(axis=1)

        excess = _FLATTENING * (self.counts @ np.log(profiles.mean(axis=0))) - self.known.max(axis=1)
        molecules = np.bincount(self.types, self.depths, len(profiles))
        surplus = np.log((self.totals + 2) / (molecules.astype(np.float32) @ profiles + 2))
        excess += _SURPLUS_WEIGHT * (self.counts @ surplus)
        excess -= self.depths * np.median(excess / self.depths)
        # Half of a type's own misfit is put down to the noise in its profile.
        excess -= (
            self.depths * (np.bincount(self.types, excess, len(profiles)) / np.maximum(molecules, 1))[self.types] / 2
        )
        self.misfit = (excess + self.neighbours @ excess) / np.sqrt(
            self.depths + self.neighbours.power(2) @ self.depths
        )

    def variation(self) -> float:
        """Return from 0 to 1 how much more often a block has one gene twice than its type would give by chance."""
        frequencies = normalised(self.totals)
        common = np.flatnonzero(frequencies > min(0.002, float(frequencies.max()) / 2))
        counts, members = self.counts[:, common], self.types[:, None] == np.unique(self.types)
        shares = (counts.T @ members.astype(np.float32)) / np.maximum(self.depths @ members, 1)
        expected = shares**2 @ (np.maximum(self.depths * (self.depths - 1), 0) @ members)
        observed = np.bincount(counts.indices, counts.data * (counts.data - 1), len(common))
        excess = (observed / frequencies[common]).sum() / max((expected / frequencies[common]).sum(), 1e-9) - 1
        return float(np.clip(excess / _FULL_BURSTS, 0, 1))

    def grow(self, start: NDArray[np.intp]) -> _Group | None:
        members = np.zeros(len(self.depths), bool)
        members[start], most = True, 0.0
        for step in range(_ROUNDS):
            group, members, surprise = self._fit(members)
            most = max(most, surprise if group.n_genes >= _FEWEST_GENES else 0)
            if step >= 2 and not group.n_genes:
                return None
            if not _FEWEST_BLOCKS <= members.sum() <= len(members) - _FEWEST_BLOCKS:
                return None
        return group if most >= _LEAST_SURPRISE and group.n_genes >= _FEWEST_GENES else None

    def _fit(self, members: NDArray[np.bool_]) -> tuple[_Group, NDArray[np.bool_], float]:
        """Return the group of these blocks, the blocks that belong to it next, and its genes' total surprise."""
        counts, depths, profiles = self.counts, self.depths, self.profiles
        own = counts[members].tocoo()
        inside = np.bincount(own.col, own.data, counts.shape[1]).astype(np.float32)
        outside, size = np.maximum(self.totals - inside, 0), float(depths[members].sum())
        molecules = np.bincount(self.types[~members], depths[~members], len(profiles))
        expected_outside = molecules.astype(np.float32) @ profiles
        factors = (outside + 1) / (expected_outside + 1)
        scales = profiles @ factors
        blend = (mixture(profiles * factors / scales[:, None], inside / size) / scales) @ profiles
        base = blend * factors
        prior = max(len(base), 100)

        # A block is taken out of whichever estimate it went into: the group's counts, or the factors.
        rate = np.log(inside * (outside + 1) / (base * np.maximum(outside, 1)) + prior) - np.log(size + prior)
        fits = counts @ (rate + np.log(blend)).astype(np.float32)
        ratios = np.log(np.maximum(inside[own.col] - own.data, 0) / base[own.col] + prior)
        pull = own.data * (ratios - np.log(size - depths[members] + prior)[own.row])
        fits[members] = np.bincount(own.row, pull + own.data * np.log(blend[own.col]))

        means = (molecules + 3 * depths.mean()) / (np.bincount(self.types[~members], minlength=len(profiles)) + 3)
        known = self.known - depths[:, None] * np.log(scales) + self._depth_scores(means)
        gains = fits + self._depth_scores(depths[members].mean(keepdims=True))[:, 0] - known.max(axis=1)

        odds = gains
        for _ in range(3):
            odds = gains + _NEIGHBOUR_BONUS * (self.neighbours @ expit(odds)) - _ENTRY_COST

        # A gene is not credited with the blocks that belong only because they hold it.
        credited = np.bincount(own.col, own.data * (odds[members][own.row] > pull), len(base))
        expected = base * size
        rich = np.flatnonzero((credited >= 3) & (credited > 2 * expected))
        # Given a gene's total, its share inside the group does not depend on the platform.
        share = expected[rich] / (expected[rich] + (expected_outside * factors)[rich])
        tail = bdtrc(
            np.rint(credited[rich]).astype(int) - 1,
            np.rint(credited[rich] + outside[rich]).astype(int),
            share.astype(float),
        )
        surprise = -np.log(len(base) * tail + 1e-300)
        profile = normalised((inside + prior * base) / factors)
        group = _Group(members, profile, float(gains[members].sum() / size), int((surprise > 0).sum()))
        return group, odds > 0, float(surprise[surprise > 0].sum())

    def _depth_scores(self, means: Floats) -> Floats:
        return self.depth_weight * (self.depths[:, None] * np.log(means) - means)
