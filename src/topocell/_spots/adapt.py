"""Fitting the reference's profiles to one slide, from a sample of its blocks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from .blocks import Blocks
from .profiles import (
    Floats,
    gene_frequencies,
    log_likelihood_ratios,
    normalised,
    pooled,
    scores,
    with_ambient,
    within_reach,
)
from .unknown import Group, find_groups

FIRST_AMBIENT = 0.1
# Blocks that straddle two cells look this ambient even on a clean slide.
_BOUNDARY_SHARE = 0.08
_SELF_TRAINING = 0.6
_MOLECULES_PER_GENE = 10
_DAMPING = 1.0
_SHALLOW = 0.2
_MOST_BESIDE_CELLS = 0.55
_FULL_BURSTS = 0.4


class Adapted(NamedTuple):
    """What a slide is like. The classes are the types, then the groups that the reference lacks."""

    weights: Floats
    """Classes × genes: the log-likelihood ratio of one molecule."""
    shares: Floats
    """Each class's share of the tissue."""
    densities: Floats
    """Each class's molecules per spot."""
    depth_weight: float
    """From 0 to 1, how far the number of molecules can be trusted to tell the classes apart."""
    burstiness: float
    """From 0 to 1, how much more a gene's counts vary within one type than sampling explains."""
    ambient: float
    groups: list[Group]


def glass_density(blocks: Blocks, profiles: Floats, density: float) -> float:
    """Return the molecules per spot of the slide's shallow parts if they look like spillage, and 0 if like cells."""
    depths = blocks.depths()
    shallow = depths < _SHALLOW * density * blocks.side**2
    if shallow.sum() < 20 or depths[shallow].mean() <= 1:
        return 0.0
    # Sparse tissue is shallow too, but has cells all through it.
    beside_cells = (blocks.neighbours() @ ~shallow)[shallow] > 0
    if beside_cells.mean() > _MOST_BESIDE_CELLS:
        return 0.0
    frequencies = gene_frequencies(_totals(blocks), profiles)
    types = with_ambient(within_reach(profiles, frequencies), frequencies, FIRST_AMBIENT)
    fits = scores(blocks.counts[shallow], np.log(np.vstack([types, frequencies])))
    shares = softmax(fits[:, :-1], axis=1).mean(axis=0)
    as_cells = logsumexp(fits[:, :-1], b=shares, axis=1).sum()
    if as_cells > max(fits[:, -1].sum(), -np.log(len(frequencies)) * depths[shallow].sum()):
        return 0.0
    mean = level = depths[shallow].mean()
    for _ in range(50):  # empty blocks are not in the sample
        level = mean * -np.expm1(-level)
    return float(level / blocks.side**2)


def adapt(blocks: Blocks, profiles: Floats, density: float, *, flag_unknown: bool) -> Adapted:
    """Estimate the ambient share, the types' shares and depths and any unknown groups, and weigh the genes."""
    depths = blocks.depths()
    blocks = blocks.subset(depths >= min(_SHALLOW * density * blocks.side**2, np.median(depths)))
    depths, totals = blocks.depths(), _totals(blocks)
    damping = _DAMPING * float(depths @ depths / depths.sum())
    frequencies = gene_frequencies(totals, profiles)
    corrected = within_reach(profiles, frequencies)
    first = with_ambient(corrected, frequencies, FIRST_AMBIENT)
    beliefs = softmax(scores(blocks.counts, log_likelihood_ratios(first, frequencies, damping)), axis=1)
    types = beliefs.argmax(axis=1)
    burstiness = _burstiness(blocks, types, depths, frequencies)

    groups = []
    if flag_unknown:
        blended = with_ambient(profiles, beliefs.mean(axis=0) @ profiles, FIRST_AMBIENT)
        # Real types have subtypes and nuclei that differ from their mean, so there a group must differ as a type does.
        groups = find_groups(blocks, blended, _depth_model(types, depths, len(profiles))[1] / 2, 0.6 * burstiness)
    known = ~np.any([np.zeros(len(types), bool), *(group.members for group in groups)], axis=0)
    ambient = _ambient(blocks.subset(known), types[known], profiles, frequencies)

    # Each type moves towards its own blocks as far as their molecules allow, which follows the platform type by type.
    fitted = with_ambient(corrected, frequencies, ambient)
    own = normalised(pooled(blocks.counts, beliefs * known[:, None]) + _MOLECULES_PER_GENE * len(totals) * fitted)
    classes = [(1 - _SELF_TRAINING) * fitted + _SELF_TRAINING * own]
    for number, group in enumerate(groups):
        types[group.members] = len(profiles) + number
        profile = normalised(group.profile * corrected[0] / profiles[0])
        classes.append(with_ambient(profile, frequencies, max(0, ambient - FIRST_AMBIENT))[None])
    weights = log_likelihood_ratios(np.vstack(classes), frequencies, damping)
    means, depth_weight = _depth_model(types, depths, len(weights))
    shares = normalised(np.bincount(types, minlength=len(weights)) + 1.0)
    return Adapted(weights, shares, means / blocks.side**2, depth_weight, burstiness, ambient, groups)


def _totals(blocks: Blocks) -> Floats:
    return blocks.counts.T @ np.ones(len(blocks.places), np.float32)


def _depth_model(types: NDArray[np.intp], depths: Floats, n_classes: int) -> tuple[Floats, float]:
    """Return each class's mean depth, and a weight that falls as depths vary more than a Poisson's within a class."""
    means = (np.bincount(types, depths, n_classes) + 3 * depths.mean()) / (np.bincount(types, minlength=n_classes) + 3)
    dispersion = np.mean((depths - means[types]) ** 2 / means[types])
    return means, float((2.5 / max(2.5, dispersion)) ** 2)


def _burstiness(blocks: Blocks, types: NDArray[np.intp], depths: Floats, frequencies: Floats) -> float:
    """Compare the pairs of molecules of one gene in a block with what the block's type would give by chance."""
    common = np.flatnonzero(frequencies > min(0.002, float(frequencies.max()) / 2))
    counts = blocks.counts[:, common]
    members = types[:, None] == np.arange(types.max() + 1)
    shares = pooled(counts, members) / np.maximum(depths @ members, 1)[:, None]
    expected = np.maximum(depths * (depths - 1), 0) @ members @ shares**2
    observed = np.bincount(counts.indices, counts.data * (counts.data - 1), len(common))
    excess = (observed / frequencies[common]).sum() / max((expected / frequencies[common]).sum(), 1e-9) - 1
    return float(np.clip(excess / _FULL_BURSTS, 0, 1))


def _ambient(blocks: Blocks, types: NDArray[np.intp], profiles: Floats, frequencies: Floats) -> float:
    """Return the share of molecules that the slide's average explains better than their block's type does."""
    counts = blocks.counts
    average = normalised(np.bincount(types, blocks.depths(), len(profiles))).astype(np.float32) @ profiles
    # Against the same mixture of the reference, a gene's platform factor cancels.
    ratios = profiles / average
    ratios /= (ratios @ frequencies)[:, None]
    ratio = ratios[np.repeat(types, np.diff(counts.indptr)), counts.indices]
    share = np.float32(0.3)
    for _ in range(5):
        slope = (1 - ratio) / (share + (1 - share) * ratio)
        weighted = counts.data * slope
        share = np.clip(
            share + weighted.sum() / max((weighted * slope).sum(), 1e-9), np.float32(0.01), np.float32(0.95)
        )
    return float(np.clip(share - _BOUNDARY_SHARE, 0.03, 0.6))
